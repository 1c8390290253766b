"""The state topic: writing a partition's snapshots and changelog, and reading them back."""
