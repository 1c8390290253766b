"""A floor under each class's probability, for the share of its cases that no feature explains.

Adding log odds takes the least likely rows of a rare class far below their true rate. So, with the prior π,

    p ∝ p + height · π(1 − π)

The height takes online Newton steps on the log loss. It falls to 0 where the answers need no floor.
"""

from typing import Any

from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel

FIRST_HEIGHT = 0.7
_FIRST_LOOK, _COMMON, _RARE_HEIGHT = 200, 0.8, 0.2  # in labels, the share of a class, and a height
_STEEPEST = 20.0
_FADING = 2e-3  # of the information, for each unit of Σ π(1 − π)
_FIRST_INFORMATION = 4.0


@inner_kernel
def apply_floor(height: float, prior: Floats32, probabilities: Floats) -> None:
    """In place. They need not sum to 1 before."""
    total = 0.0
    for c in range(len(prior)):
        probabilities[c] += height * floor_shape(prior[c])
        total += probabilities[c]
    for c in range(len(prior)):
        probabilities[c] /= total


@inner_kernel
def learn_floor(progress: Any, prior: Floats32, label: int, chance: float, sign: float) -> None:
    """`chance` is what the label was given before the floor. A `sign` of −1 takes the label back."""
    height, own, total = progress.floor, floor_shape(prior[label]), 0.0
    for c in range(len(prior)):
        total += floor_shape(prior[c])
    slope = min(own / max(chance + height * own, 1e-12), _STEEPEST) - total / (1.0 + height * total)
    if sign > 0.0:
        progress.floor_information += slope * slope - _FADING * min(total, 1.0) * progress.floor_information
    progress.floor = min(
        max(height + sign * slope / (progress.floor_information + _FIRST_INFORMATION), 0.0), 1.0
    )


@inner_kernel
def lower_first_floor(progress: Any, commonest: float) -> None:
    """The floor adds its height to a rare class's scores as a share, and few labels come that could correct that."""
    if progress.learned == _FIRST_LOOK and commonest >= _COMMON:
        progress.floor = min(progress.floor, _RARE_HEIGHT)


@inner_kernel
def floor_shape(prior: float) -> float:
    return max(prior * (1.0 - prior), 0.0)
