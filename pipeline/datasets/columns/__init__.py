"""Interprets a table's columns as features, labels and times."""
