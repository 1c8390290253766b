"""Kafka's clients: their settings, their requests, transactions and errors."""
