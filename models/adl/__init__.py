"""The `adl` learner: a network that grows and prunes its own nodes and layers."""

# Pickles made with the first release look for the class here.
from driftline.models.adl.learner import ADL

__all__ = ["ADL"]
