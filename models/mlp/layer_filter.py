"""A Kalman filter for one layer's weights, with one covariance P over the layer's inputs for all its outputs.

For an input a, and the loss's derivative δ by the layer's sums:

    k = P·a        s = aᵀ·k + noise        W −= step · k ⊗ δ / s        P −= k ⊗ k / s

and then P += q·(I − P). That process noise keeps the layer learning, and holds P's eigenvalues between q
and 1 whatever the inputs are. Only P's lower triangle is kept, row after row. Its update waits for the next
product with it, so that each label takes one sweep over the memory, not two.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.mlp.network import add_outer
from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

_FEWEST_INPUTS = 50  # a narrower layer has the noise of one this wide, or its steps overshoot
_DENORMAL_GUARD = np.float32(1e-16)  # keeps entries that fade away from turning denormal, which is slow


class FilterSettings(NamedTuple):
    step: float
    noise: float  # per input, since aᵀ·k grows with their number
    process_noise: float


class Covariance(NamedTuple):
    triangle: Floats32
    pending: Floats32  # k / √s of the last label

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(0, np.float32), np.zeros(0, np.float32))

    def widened(self, size: int) -> "Covariance":
        """New inputs have a variance of 1, and no correlation."""
        triangle, new = grown(self.triangle, (size * (size + 1) // 2,)), np.arange(len(self.pending), size)
        triangle[new * (new + 3) // 2] = 1.0
        return Covariance(triangle, grown(self.pending, (size,)))

    def state(self) -> Tree:
        return {"triangle": self.triangle, "pending": self.pending}

    @classmethod
    def read(cls, stored: Stored, size: int) -> Self:
        triangle = stored["triangle"].array(np.float32, size * (size + 1) // 2)
        return cls(triangle, stored["pending"].array(np.float32, size))


@kernel
def reset(covariance: Covariance) -> None:
    triangle, pending = covariance
    for place in range(len(triangle)):
        triangle[place] = 0.0
    for i in range(len(pending)):
        triangle[i * (i + 3) // 2], pending[i] = 1.0, 0.0


@kernel
def correct(
    weights: Floats32,
    covariance: Covariance,
    inputs: Floats32,
    errors: Floats32,
    gain: Floats32,
    settings: FilterSettings,
) -> None:
    """Filter one label into `weights`. `gain` is a buffer for k."""
    _sweep(covariance, np.float32(settings.process_noise), inputs, gain)
    variance = 0.0
    for i in range(len(inputs)):
        variance += float(inputs[i]) * gain[i]
    if not 0.0 <= variance < np.inf:  # rounding, with huge unscaled inputs
        reset(covariance)
        return
    variance += settings.noise * max(len(inputs), _FEWEST_INPUTS)
    add_outer(weights, -settings.step / variance, gain[: len(inputs)], errors)
    for i in range(len(inputs)):
        covariance.pending[i] = gain[i] / np.sqrt(variance)


@kernel
def _sweep(covariance: Covariance, process_noise: np.float32, inputs: Floats32, product: Floats32) -> None:
    """Bring P up to date, and multiply it by `inputs`."""
    triangle, pending = covariance
    kept = np.float32(1.0) - process_noise
    for i in range(len(inputs)):
        row = triangle[i * (i + 1) // 2 :]
        share, value, total = kept * pending[i], inputs[i], np.float32(0.0)
        for j in range(i):
            entry = kept * row[j] + _DENORMAL_GUARD - share * pending[j]
            row[j] = entry
            total += entry * inputs[j]
            product[j] += entry * value
        row[i] = kept * row[i] + process_noise - share * pending[i]
        product[i] = total + row[i] * value
