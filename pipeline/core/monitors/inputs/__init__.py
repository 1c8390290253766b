"""The input monitors: what each feature usually looks like, and when it stops looking like that."""
