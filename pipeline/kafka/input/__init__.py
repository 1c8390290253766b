"""Fetching and buffering the two input topics."""
