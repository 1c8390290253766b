"""The `adl` learner: a network that grows and prunes its own nodes and layers."""
