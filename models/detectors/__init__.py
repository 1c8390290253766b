"""Statistical tests: for drift, for a node's bias and variance, and for redundant layers."""
