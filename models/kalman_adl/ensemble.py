"""How the live voters of `kalman-adl` become one answer. All is earned by what each said when a row arrived.

The *pool* multiplies the voters' opinions, p ∝ Π (pᵥ + ε)^wᵥ, so that separate pieces of evidence add up. Its
powers w are the state of one more Kalman filter. Then the pool and the voters are averaged by ADL's vote,
which hands over to a single voter whenever that one does better.

    vote ∝ exp(−SHARPNESS · loss),    loss = the voter's squared errors, summed with DECAY

*Opinions* are [class, lane]: a row's memo without its first line, padded to a vector.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import softmax
from driftline.models.kalman_adl.head_filter import correct
from driftline.models.numeric.arrays import Flags, Floats, Floats32
from driftline.models.numeric.jit import kernel_without_refcounts
from driftline.models.numeric.simd import WIDTH, lane_min, lane_sum, load, spread, store
from driftline.models.numeric.simd_math import exp, log

# A memo's lanes, after that of the answer sent. The live layers have three, from LAYERS on.
LAYERS, NEAR, WIDE, RECENT, MARKOV, POOL, RECALL, LANES = 1, 4, 5, 6, 7, 8, 9, 10

DECAY = 0.9995
SHARPNESS = 0.035
_HANDICAP = 70.0  # in loss, of all but the pool: with little to tell them apart, the pool has most of the say
_BARRED = 1e6  # the handicap of a lane that does not vote

_FIRST_POWERS = (0.25, 0.25, 0.05, 0.25, 0.25)  # from LAYERS on; the rest are 0
_FIRST_VARIANCE = 0.05
_NOISE = 1e-6
_EPSILON = 0.01
_HALVING_DELAY = 100.0  # a label this late counts half: the voters that it favours may have had their day


class EnsembleWeights(NamedTuple):
    """Each array is by lane."""

    voting: Flags
    pooled: Floats32  # 1 or 0
    handicaps: Floats32
    losses: Floats32
    votes: Floats32
    powers: Floats32  # [1, lane], as a head of one class
    covariance: Floats32

    @classmethod
    def among(cls, neighbours: bool, history: bool) -> Self:
        voting = np.isin(np.arange(WIDTH), range(LAYERS, RECALL))
        voting[[NEAR, WIDE]], voting[[RECENT, MARKOV]] = neighbours, history
        pooled, handicaps = 1.0 * voting, np.where(voting, _HANDICAP, _BARRED)
        pooled[POOL] = handicaps[POOL] = 0.0
        votes = np.exp(-SHARPNESS * handicaps)
        powers = pooled * np.pad([_FIRST_POWERS], [(0, 0), (LAYERS, WIDTH - RECENT)])
        covariance = _FIRST_VARIANCE * np.eye(WIDTH)
        arrays = pooled, handicaps, handicaps, votes / votes.sum(), powers / powers.sum(), covariance
        return cls(voting, *(array.astype(np.float32) for array in arrays))


class Tally(NamedTuple):
    """Room for the pool to work in."""

    logs: Floats32  # [class, lane]
    contrast: Floats32  # per lane
    work: Floats32
    error: Floats  # one number

    @classmethod
    def of(cls, classes: int) -> Self:
        contrast, work = np.zeros((2, WIDTH), np.float32)
        return cls(np.zeros((classes, WIDTH), np.float32), contrast, work, np.zeros(1))


@kernel_without_refcounts
def pool(ballot: EnsembleWeights, opinions: Floats32, logs: Floats32, output: Floats) -> None:
    for c in range(len(output)):
        evidence = load(ballot.pooled, 0) * log(1.0 + load(opinions, c, 0) * (1.0 / _EPSILON))
        store(evidence, logs, c, 0)
        output[c] = lane_sum(load(ballot.powers, 0, 0) * evidence)
    softmax(output, len(output))


@kernel_without_refcounts
def average(votes: Floats32, opinions: Floats32, output: Floats) -> None:
    for c in range(len(output)):
        output[c] = lane_sum(load(votes, 0) * load(opinions, c, 0))


@kernel_without_refcounts
def renew_votes(ballot: EnsembleWeights, opinions: Floats32, label: int) -> None:
    losses = DECAY * load(ballot.losses, 0) + (1.0 - DECAY) * load(ballot.handicaps, 0)
    for c in range(len(opinions)):
        errors = load(opinions, c, 0) - int(c == label)
        losses += errors * errors
    store(losses, ballot.losses, 0)
    votes = exp(SHARPNESS * (lane_min(losses) - losses))
    store(votes / lane_sum(votes), ballot.votes, 0)


@kernel_without_refcounts
def train_pool(
    ballot: EnsembleWeights, opinions: Floats32, label: int, delay: int, tally: Tally, output: Floats
) -> None:
    """To the filter, a label is a contest between the true class and the rest."""
    logs, contrast, work, error = tally
    pool(ballot, opinions, logs, output)
    miss = 1.0 - output[label]
    if miss < 1e-6:
        return
    gaps = spread(0.0)
    for c in range(len(output)):
        gaps += output[c] / miss * (load(logs, label, 0) - load(logs, c, 0))
    store(gaps, contrast, 0)
    weight = 1.0 / (1.0 + delay / _HALVING_DELAY)
    error[0], curvature = -weight * miss, weight * miss * max(1.0 - miss, 0.1)
    correct(ballot.powers, ballot.covariance, work[:0], contrast, error, curvature, _NOISE, work)


@kernel_without_refcounts
def squared_error(probabilities: Floats | Floats32, label: int) -> float:
    total = 0.0
    for c in range(len(probabilities)):
        total += (probabilities[c] - (c == label)) ** 2
    return total
