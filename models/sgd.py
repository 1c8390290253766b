"""Where pickles made with the first release look for `SGDMLP`."""

from driftline.models.mlp.sgd import SGDMLP

__all__ = ["SGDMLP"]
