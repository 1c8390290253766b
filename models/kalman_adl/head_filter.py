"""A Kalman filter whose state is the weights W[class, feature] of a softmax head.

All classes share one covariance P over the features φ. A label with errors e = p − y and curvature r gives

    k = Pφ / (1 + r·φᵀPφ)        W −= e ⊗ k        P −= r·k ⊗ Pφ

and between labels the weights are taken to wander: P += q·I. So q sets how fast the head forgets.

A full P costs features² a label, so it may cover only the first features. The rest, the *tail*, have a
variance each and no covariances. Both parts come in whole vectors.
"""

import math

import numpy as np

from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import (
    WIDTH,
    broadcast,
    lane_sum,
    load,
    maximum,
    minimum,
    store,
    where_less,
)

TAIL_SHARE = 0.1  # of the noise and of the first variance: tail features that move together overshoot
_MAX_VARIANCE = 4.0
_NEGLIGIBLE = 1e-12  # products of less would become denormal numbers, which are slow


@inner_kernel
def correct(
    head: Floats32,
    covariance: Floats32,
    tail: Floats32,
    features: Floats32,
    errors: Floats,
    curvature: float,
    noise: float,
    work: Floats32,
) -> None:
    """Learn one label, then let the weights wander. A `noise` of 0 turns the filter off: P stays as it is."""
    damping = 1.0 / (1.0 + curvature * _project(covariance, tail, features, work))
    for c in range(len(head)):
        step = errors[c] * damping
        for j in range(0, len(features), WIDTH):
            store(load(head, c, j) - step * load(work, j), head, c, j)
    if noise == 0.0:
        return
    _shrink(covariance, work, curvature * damping)
    for j in range(0, len(tail), WIDTH):
        gain = load(work, len(covariance) + j)
        left = maximum(load(tail, j) - curvature * damping * gain * gain, 0.0)
        store(minimum(left + TAIL_SHARE * noise, _MAX_VARIANCE), tail, j)
    for j in range(len(covariance)):
        covariance[j, j] += np.float32(noise)
        # What the data never shows, such as the gap between two equal columns, would wander for ever.
        if covariance[j, j] > _MAX_VARIANCE:
            pull_to_zero(head, covariance, j, _MAX_VARIANCE, work)


@inner_kernel
def pull_to_zero(head: Floats32, covariance: Floats32, feature: int, doubt: float, work: Floats32) -> None:
    """Observe that a feature's weights are 0, with variance `doubt`. Correlated features take over."""
    share = 1.0 / (covariance[feature, feature] + doubt)
    for j in range(len(covariance)):
        work[j] = covariance[feature, j]
    for c in range(len(head)):
        step = np.float32(head[c, feature] * share)
        for j in range(len(covariance)):
            head[c, j] -= step * work[j]
    _shrink(covariance, work, share)


@inner_kernel
def saliency(head: Floats32, covariance: Floats32, feature: int) -> float:
    """Twice the loss that dropping a feature would add, after the others have taken over."""
    total = 0.0
    for c in range(len(head)):
        total += head[c, feature] ** 2
    return float(total / covariance[feature, feature])


@inner_kernel
def forget(head: Floats32, covariance: Floats32, feature: int, variance: float) -> None:
    """Make a feature new: no weight, and nothing known of it."""
    for c in range(len(head)):
        head[c, feature] = 0.0
    for j in range(len(covariance)):
        covariance[feature, j] = covariance[j, feature] = 0.0
    covariance[feature, feature] = variance


@inner_kernel
def _project(covariance: Floats32, tail: Floats32, features: Floats32, work: Floats32) -> float:
    """Leave Pφ in `work`, and return φᵀPφ."""
    full, products = len(covariance), broadcast(0.0)
    for j in range(0, len(features), WIDTH):
        if j < full:
            a = b = c = d = broadcast(0.0)  # four sums, so that none waits for the last
            for i in range(0, full, 4):
                a += features[i] * load(covariance, i, j)
                b += features[i + 1] * load(covariance, i + 1, j)
                c += features[i + 2] * load(covariance, i + 2, j)
                d += features[i + 3] * load(covariance, i + 3, j)
            gain = (a + b) + (c + d)
        else:
            gain = load(tail, j - full) * load(features, j)
        store(gain, work, j)
        products += gain * load(features, j)
    return max(lane_sum(products), 0.0)


@inner_kernel
def _shrink(covariance: Floats32, direction: Floats32, factor: float) -> None:
    """P −= factor · direction ⊗ direction. Each side takes the root of the factor, so P stays symmetric."""
    for j in range(0, len(covariance), WIDTH):
        along = load(direction, j) * math.sqrt(factor)
        store(where_less(maximum(along, 0.0 - along), _NEGLIGIBLE, 0.0, along), direction, j)
    for j in range(0, len(covariance), WIDTH):
        along = load(direction, j)
        for i in range(len(covariance)):
            store(load(covariance, i, j) - direction[i] * along, covariance, i, j)
