"""The history of each card, user or merchant, as features for the models."""
