"""The three layers of `kalman-adl` that keep learning: a steady, a medium and a quick one.

They differ in their filter's process noise, and in how fast their nodes move. The steady one wins when labels
are late or noisy, and the quick one when the concept moves and labels are prompt.

A head is corrected by its Kalman filter, with curvature r = 2·p̂(1 − p̂) for the top probability p̂. A node
steps along the row by rate · δ / (rms δ · ‖[1, x]‖), δ being the loss's derivative by the node's sum.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.detectors.significance import TREND
from driftline.models.kalman_adl.head_filter import TAIL_SHARE, correct
from driftline.models.kalman_adl.layers import feature_count
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, lane_sum, load, sqrt, store, where_less

LIVE = 3
_NOISES = (1e-6, 2e-5, 1e-2)
_RATES = (0.0, 0.02, 0.02)
_FIRST_VARIANCE = 0.4
_UNFILTERED_VARIANCES = (0.003, 0.03, 0.3)  # with the filter off, these are the heads' fixed rates

_CORRELATED_INPUTS = 128  # later ones go to the filter's tail
_SMALL_ERROR = 0.05
_LEAST_CURVATURE = 0.04
_LONGEST_WAIT = 20.0  # in labels, for which a head is given its noise at once
_RELIANCE_RATE = 0.003
_EARLY_NOISE = 2.0
_RMS_SHARE = 0.01
_LONGEST_NODE = 4.0

Filter = Any  # one record of _FILTER
_FILTER = np.dtype(
    [
        ("noise", "<f8"),  # this and the next two are constants
        ("rate", "<f8"),  # of the nodes
        ("first_variance", "<f8"),
        ("skipped_error", "<f8"),  # of the rows that were skipped, and not yet made up for
        ("waited", "<f8"),  # labels since the last correction
        ("information", "<f8"),  # the curvatures so far, summed
    ]
)


class Training(NamedTuple):
    """What the live layers keep besides their weights. Each array's first axis is the layer."""

    filters: Records
    covariances: Floats32
    tails: Floats32
    mean_squares: Floats32  # per node, of δ
    taken: Flags  # per place for a node
    trends: Records  # of the bias, and of the variance

    @classmethod
    def empty(cls, capacity: int, filtered: bool) -> Self:
        filters = np.zeros(LIVE, _FILTER)
        filters["noise"] = _NOISES if filtered else 0.0
        filters["first_variance"] = _FIRST_VARIANCE if filtered else _UNFILTERED_VARIANCES
        filters["rate"] = _RATES
        return cls(
            filters=filters,
            covariances=np.zeros((LIVE, 0, 0), np.float32),
            tails=np.zeros((LIVE, 0), np.float32),
            mean_squares=np.zeros((LIVE, capacity), np.float32),
            taken=np.zeros((LIVE, capacity), bool),
            trends=np.zeros((LIVE, 2), TREND),
        )

    def widened(self, known: int, inputs: int) -> "Training":
        """From `known` inputs to `inputs`."""
        capacity = self.taken.shape[1]
        full = feature_count(capacity, min(inputs, _CORRELATED_INPUTS))
        covariances = grown(self.covariances, (LIVE, full, full))
        fresh = np.arange(self.covariances.shape[1], full)
        covariances[:, fresh, fresh] = self.filters["first_variance"][:, None]
        tails = grown(self.tails, (LIVE, feature_count(capacity, inputs) - full))
        wider = self._replace(covariances=covariances, tails=tails)
        wider.reset_inputs(known, inputs)
        return wider

    def reset_inputs(self, first: int, last: int) -> None:
        """Give the filters their first uncertainty about these inputs."""
        features, full = self.taken.shape[1] + 1 + np.arange(first, last), self.covariances.shape[1]
        correlated, variances = features[features < full], self.filters["first_variance"][:, None]
        self.covariances[:, correlated] = self.covariances[:, :, correlated] = 0.0
        self.covariances[:, correlated, correlated] = variances
        self.tails[:, features[features >= full] - full] = TAIL_SHARE * variances


@inner_kernel
def importance(own: Filter, error: float, pace: float) -> float:
    """A row's weight. Rows with small errors are skipped, and now and then one stands in for them all.

    `pace` is the share of its process noise that the filter gets for this row.
    """
    own.waited = min(own.waited + pace, _LONGEST_WAIT)
    if error >= _SMALL_ERROR:
        return 1.0
    own.skipped_error += error
    if own.skipped_error < _SMALL_ERROR or error == 0.0:
        return 0.0
    own.skipped_error -= _SMALL_ERROR
    return _SMALL_ERROR / error


@inner_kernel
def learn_reliance(
    reliances: Floats32, layer: int, offsets: Floats32, output: Floats, label: int, weight: float
) -> None:
    """A step of gradient descent. A quick layer follows by itself what some effects say, and needs less of them."""
    slope = offsets[label]
    for c in range(len(output)):
        slope -= output[c] * offsets[c]
    reliances[layer] = min(
        max(reliances[layer] + _RELIANCE_RATE * min(max(weight * slope, -2.0), 2.0), 0.0), 1.5
    )


@inner_kernel
def train(
    hidden: Floats32,
    head: Floats32,
    training: Training,
    layer: int,
    features: Floats32,
    output: Floats,
    label: int,
    weight: float,
    work: Floats32,
) -> None:
    """Learn a row that has just gone forward through this layer. `output` is used up."""
    own, errors, top = training.filters[layer], output, 0.0
    for c in range(len(output)):
        top = max(top, output[c])
        errors[c] = weight * (output[c] - (c == label))
    if own.rate > 0.0:
        _move_nodes(hidden, head, training.mean_squares[layer], own.rate, features, errors)
    curvature = max(2.0 * weight * top * (1.0 - top), _LEAST_CURVATURE)
    own.information += curvature
    # The first labels were learned around poor weights. Noise that dies away lets the filter get over them.
    early = _EARLY_NOISE * curvature / (own.information + 20.0) ** 2
    noise, own.waited = own.noise * own.waited + early * (own.noise > 0.0), 0.0
    correct(
        head, training.covariances[layer], training.tails[layer], features, errors, curvature, noise, work
    )


@inner_kernel
def _move_nodes(
    hidden: Floats32, head: Floats32, mean_squares: Floats32, rate: float, features: Floats32, errors: Floats
) -> None:
    capacity, squares = hidden.shape[1], broadcast(0.0)
    for i in range(capacity, len(features), WIDTH):
        squares += load(features, i) * load(features, i)
    stride = rate / math.sqrt(lane_sum(squares))
    for j in range(0, capacity, WIDTH):
        slopes = broadcast(0.0)
        for c in range(len(errors)):
            slopes += errors[c] * load(head, c, j)
        slopes = where_less(0.0, load(features, j), slopes, 0.0)
        means = load(mean_squares, j) + _RMS_SHARE * (slopes * slopes + 1e-12 - load(mean_squares, j))
        store(means, mean_squares, j)
        steps = stride * slopes / sqrt(means)
        for i in range(len(hidden)):
            store(load(hidden, i, j) - features[capacity + i] * steps, hidden, i, j)


@inner_kernel
def restrain_nodes(hidden: Floats32) -> None:
    """Shorten overlong nodes. On noise, steps of a fixed size would let them stray without limit."""
    layers, inputs, capacity = hidden.shape
    for layer in range(layers):
        for j in range(capacity):
            squared_length = 0.0
            for i in range(inputs):
                squared_length += hidden[layer, i, j] * hidden[layer, i, j]
            if squared_length > _LONGEST_NODE * _LONGEST_NODE:
                for i in range(inputs):
                    hidden[layer, i, j] *= _LONGEST_NODE / math.sqrt(squared_length)
