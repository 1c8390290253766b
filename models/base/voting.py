"""Votes that follow recent errors: the better voter wins, and an old one can win again.

A voter's *loss* is its squared error, summed with a decay. Its vote goes as exp(−sharpness · loss).
"""

import math

from driftline.models.numeric.arrays import Flags, Floats
from driftline.models.numeric.jit import inlined

DECAY = 0.999
SHARPNESS = 0.05


@inlined
def weigh_votes(losses: Floats, voting: Flags, sharpness: float, votes: Floats) -> None:
    """Fill `votes` so that they sum to 1. At least one voter must be voting; the others get 0."""
    least, total = math.inf, 0.0
    for voter in range(len(losses)):
        if voting[voter]:
            least = min(least, losses[voter])
    for voter in range(len(losses)):
        votes[voter] = math.exp(max(sharpness * (least - losses[voter]), -40.0)) if voting[voter] else 0.0
        total += votes[voter]
    for voter in range(len(losses)):
        votes[voter] /= total
