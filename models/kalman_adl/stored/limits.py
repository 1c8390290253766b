"""Checks that the parts of the stored form share. They keep out numbers that would overflow in a kernel."""

import numpy as np

from driftline.models.numeric.arrays import Floats32
from driftline.models.storage.stored import Stored

LARGEST = 1e6  # far beyond any weight or loss that learning reaches
LARGEST_COUNT = 2**62


def read_floats(
    stored: Stored, *shape: int | None, least: float = -LARGEST, most: float = LARGEST
) -> Floats32:
    return stored.array(np.float32, *shape, least=least, most=most)


def read_covariances(stored: Stored, *shape: int) -> Floats32:
    """Symmetric and positive, up to rounding. The last of `shape` is the size of each."""
    covariances = read_floats(stored, *shape, shape[-1], least=-100.0, most=100.0)
    stored.require(np.allclose(covariances, covariances.swapaxes(-1, -2), atol=1e-6), "must be symmetric")
    stored.require((np.linalg.eigvalsh(covariances.astype(float)) > -1e-3).all(), "must be positive definite")
    return covariances
