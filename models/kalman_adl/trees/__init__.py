"""Gradient-boosted trees that are grown on the stream."""
