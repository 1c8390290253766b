"""From nested records to rows of features: one reading for topics, files and Python callers."""
