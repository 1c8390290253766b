"""What the recent trees start from: a geometric mean of the steady layer and the long-term trees.

The trees' *share* in it takes online Newton steps on the log loss.
"""

from typing import Any

from driftline.models.base.segment import softmax
from driftline.models.kalman_adl.trees.forest import log_chance
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel

_FIRST_INFORMATION = 10.0
_FADING = 2e-4  # of the information, for each unit of a label's miss


@inner_kernel
def blend(share: float, steady: Floats32, long_term: Floats32, work: Floats, start: Floats32) -> None:
    """Fill `start`."""
    for c in range(len(work)):
        work[c] = (1.0 - share) * log_chance(steady[c]) + share * log_chance(long_term[c])
    softmax(work, len(work))
    for c in range(len(work)):
        start[c] = work[c]


@inner_kernel
def learn_share(
    progress: Any, steady: Floats32, long_term: Floats32, start: Floats32, label: int, sign: float
) -> float:
    """After `blend`. Returns the loss that the blend saved. A `sign` of −1 takes the label back."""
    slope = 0.0
    for c in range(len(steady)):
        slope += ((c == label) - start[c]) * (log_chance(long_term[c]) - log_chance(steady[c]))
    if sign > 0.0:
        progress.blend_information += (
            slope * slope - _FADING * (1.0 - start[label]) * progress.blend_information
        )
    step = sign * slope / (progress.blend_information + _FIRST_INFORMATION)
    progress.blend_share = min(max(progress.blend_share + step, 0.0), 1.0)
    return log_chance(start[label]) - log_chance(steady[label])
