"""Gradient-boosted trees that are grown on the stream, in two forests of the same kind.

The *long-term* forest is fitted to many rows, and predicts by itself. The *recent* forest is fitted to few, and
corrects a `blend` of that and the steady layer.
"""
