"""How the voters' opinions become one answer. Every weight is earned by what was said when a row arrived.

The *pool* multiplies the opinions, so that separate pieces of evidence add up. With the class prior π,

    p ∝ π^w₀ · Π (pᵥ/π + ε)^wᵥ

The powers w are the state of a Kalman filter on the log loss, which also calibrates the result. Then the pool
and the voters are averaged by ADL's vote, which hands over to a single voter whenever that one does better:

    vote ∝ exp(−sharpness · loss),    loss = the voter's log loss, summed with a decay

*Opinions* are probabilities, as [class, voter], with the voters padded to one vector.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import softmax
from driftline.models.kalman_adl.head_filter import correct
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, lane_min, lane_sum, load, store
from driftline.models.numeric.simd_math import exp, log

# Those before CLASS_PRIOR are both pooled and voted on. RECALL is the result of the frozen layers' quick vote.
STEADY, MEDIUM, QUICK, NEAR, WIDE, RECENT, MARKOV, BOOSTED, LONG_TERM, CLASS_PRIOR, POOL, RECALL, VOTERS = (
    range(13)
)
POOLED, VOTING = [*range(CLASS_PRIOR), CLASS_PRIOR], [*range(CLASS_PRIOR), POOL]

_FIRST_POWERS = (0.1, 0.15, 0.05, 0.2, 0.2, 0.0, 0.0, 0.2, 0.1, 1.0)  # by POOLED
_FIRST_VARIANCE = 0.02
_NOISE = 1e-8
_SHARPNESS = 0.03
_FADING = 5e-4
_SMALLEST_MISS = 1e-7  # that the pool learns from

_LANES = np.arange(WIDTH)
_IS_OPINION, _IS_PRIOR = (_LANES < CLASS_PRIOR).astype(np.float32), (_LANES == CLASS_PRIOR).astype(np.float32)
_EPSILON = 0.02
# These voters count a few dozen labels, so their 0 says next to nothing of a rare class. They are smoothed.
_IS_COUNT = np.isin(_LANES, [NEAR, WIDE, RECENT, MARKOV]).astype(np.float32)
_EPSILONS = np.select(
    [_IS_COUNT > 0, np.isin(_LANES, [BOOSTED, LONG_TERM])], [0.0, 0.1 * _EPSILON], _EPSILON
).astype(np.float32)
# What the losses fade towards. With little to tell the voters apart, the pool has most of the vote.
_HANDICAPS = np.select([_LANES < CLASS_PRIOR, _LANES == POOL], [80.0, 0.0], 1e6).astype(np.float32)


class Ensemble(NamedTuple):
    """Each array is by voter."""

    losses: Floats32  # beyond the pool's
    votes: Floats32
    powers: Floats32  # [1, voter], as the head of one class
    covariance: Floats32

    @classmethod
    def empty(cls) -> Self:
        votes, powers = np.zeros(WIDTH, np.float32), np.zeros((1, WIDTH), np.float32)
        powers[0, POOLED] = _FIRST_POWERS
        return cls(_HANDICAPS.copy(), votes, powers, _FIRST_VARIANCE * np.eye(WIDTH, dtype=np.float32))


class PoolSpace(NamedTuple):
    """Scratch arrays for the pool."""

    evidence: Floats32  # [class, voter]
    contrast: Floats32  # per voter, like the next
    work: Floats32
    error: Floats  # one number
    changes: Floats32  # of the covariance

    @classmethod
    def of(cls, classes: int) -> Self:
        (contrast, work), changes = np.zeros((2, WIDTH), np.float32), np.zeros((WIDTH, WIDTH), np.float32)
        return cls(np.zeros((classes, WIDTH), np.float32), contrast, work, np.zeros(1), changes)


@inner_kernel
def pool(ensemble: Ensemble, opinions: Floats32, evidence: Floats32, output: Floats) -> None:
    is_opinion, is_prior = load(_IS_OPINION, 0), load(_IS_PRIOR, 0)
    smoothing = load(_IS_COUNT, 0) * (_EPSILON / len(output))
    for c in range(len(output)):
        prior = max(opinions[c, CLASS_PRIOR], np.float32(1e-9))
        ratios = (load(opinions, c, 0) + smoothing) / (prior + smoothing) + load(_EPSILONS, 0)
        logs = (is_opinion + is_prior) * log((1.0 - is_prior) * ratios + is_prior * prior)
        store(logs, evidence, c, 0)
        output[c] = lane_sum(load(ensemble.powers, 0, 0) * logs)
    softmax(output, len(output))


@inner_kernel
def average(votes: Floats32, opinions: Floats32, output: Floats) -> None:
    for c in range(len(output)):
        output[c] = lane_sum(load(votes, 0) * load(opinions, c, 0))


@inner_kernel
def renew_votes(
    ensemble: Ensemble, opinions: Floats32, label: int, floor: float, weight: float, space: PoolSpace
) -> float:
    """Returns the pool's log loss. `floor` is what will be added to the label's probability.

    A label of little `weight` fades the past less. A negative one takes the label back.
    """
    fresh = 0.0 - log(load(opinions, label, 0) + floor + _EPSILON * max(opinions[label, CLASS_PRIOR], 1e-9))
    store(fresh, space.work, 0)
    sign = math.copysign(1.0, weight)
    losses = load(ensemble.losses, 0) + sign * (fresh - space.work[POOL])
    fading = sign * _FADING * max(abs(weight), 0.2) * _surprise(1.0 - opinions[label, POOL])
    store(losses + fading * (load(_HANDICAPS, 0) - losses), ensemble.losses, 0)
    count_votes(ensemble)
    return max(float(space.work[POOL]), 0.0)


@inner_kernel
def count_votes(ensemble: Ensemble) -> None:
    """Derive the votes from the losses."""
    ensemble.losses[CLASS_PRIOR] = ensemble.losses[RECALL] = _HANDICAPS[RECALL]
    for lane in range(VOTERS, WIDTH):
        ensemble.losses[lane] = _HANDICAPS[lane]
    losses = load(ensemble.losses, 0)
    votes = exp(_SHARPNESS * (lane_min(losses) - losses))
    store(votes / lane_sum(votes), ensemble.votes, 0)


@inner_kernel
def _surprise(miss: float) -> float:
    """About 1 for an ordinary label. Time is counted in this, since easy rows say little about who is right."""
    return 0.02 + 4.0 * max(miss, 0.0)


@inner_kernel
def contrast_label(
    ensemble: Ensemble, opinions: Floats32, label: int, space: PoolSpace, output: Floats
) -> float:
    """To the filter, a label is a contest between the true class and the rest.

    Fills in each voter's evidence in that contest, and returns the probability that the pool gives the rest.
    """
    pool(ensemble, opinions, space.evidence, output)
    miss, gaps = 1.0 - output[label], broadcast(0.0)
    for c in range(len(output)):
        gaps += output[c] / max(miss, 1e-9) * (load(space.evidence, label, 0) - load(space.evidence, c, 0))
    store(gaps, space.contrast, 0)
    return float(miss)


@inner_kernel
def train_pool(ensemble: Ensemble, space: PoolSpace, miss: float, floor: float, weight: float) -> None:
    """After `contrast_label`. The pool answers only for its share of the label's probability, beside `floor`."""
    if miss > _SMALLEST_MISS:
        share = 1.0 - floor / (1.0 - miss + floor + 1e-12)
        space.error[0], curvature = -weight * miss * share, abs(weight) * miss * max(1.0 - miss, 0.1)
        noise, work = _NOISE * _surprise(miss) * weight * max(weight, 0.0), space.work
        correct(
            ensemble.powers,
            ensemble.covariance,
            work[:0],
            space.contrast,
            space.error,
            curvature,
            noise,
            work,
        )


@inner_kernel
def age_pool(ensemble: Ensemble, labels: int, learned: int, space: PoolSpace) -> None:
    """Let the pool forget, for the last `labels` of all those `learned`. Its voters were poorer at first.

    The information beyond the prior's decays, so that a label counts as the square of its place in the stream.
    """
    covariance, changes, share, trace = (
        ensemble.covariance,
        space.changes,
        2.0 * labels / (learned + 500.0),
        0.0,
    )
    for i in range(WIDTH):
        trace += covariance[i, i]
    scale = 1.0 / max(_FIRST_VARIANCE, share * trace)  # so that no variance can fall below 0
    for i in range(WIDTH):
        for j in range(i + 1):
            square = lane_sum(load(covariance, i, 0) * load(covariance, j, 0))
            changes[i, j] = changes[j, i] = share * (covariance[i, j] - scale * square)
    for i in range(WIDTH):
        store(load(covariance, i, 0) + load(changes, i, 0), covariance, i, 0)


@inner_kernel
def pooled_gain(ensemble: Ensemble, contrast: Floats32, first: int, last: int, miss: float) -> float:
    """The loss that the pool would add without one voter or two, once the others had taken over their part."""
    powers, covariance = ensemble.powers[0], ensemble.covariance
    variance = max(covariance[first, first], 1e-9)
    along_first = lane_sum(load(covariance, first, 0) * load(contrast, 0))
    shift = powers[first] * along_first / variance
    if last != first:
        share = covariance[first, last] / variance
        along_last = lane_sum(load(covariance, last, 0) * load(contrast, 0)) - share * along_first
        variance = max(covariance[last, last] - share * covariance[first, last], 1e-9)
        shift += (powers[last] - share * powers[first]) * along_last / variance
    shift = min(max(shift, -2.0), 4.0)  # of the log odds; the expansion below holds only for small ones
    return float(miss * shift * (1.0 + 0.5 * (1.0 - miss) * shift))
