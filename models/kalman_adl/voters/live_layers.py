"""The three layers of `kalman-adl` that learn from every label: a steady, a middling and a quick one.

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
from driftline.models.numeric.jit import inlined, kernel_without_refcounts
from driftline.models.numeric.simd import WIDTH, lane_sum, load, root, spread, store, where_less

LIVE = 3
MEDIUM_RATE = 1
_NOISES = (1e-6, 5e-5, 1e-2)
_RATES = (0.0, 0.02, 0.02)
_FIRST_VARIANCE = 0.4
_UNFILTERED_VARIANCES = (0.003, 0.03, 0.3)  # with the filter off, these are the heads' fixed rates

_CORRELATED_INPUTS = 128  # later ones go to the filter's tail
_SMALL_ERROR = 0.05
_LEAST_CURVATURE = 0.04
_LONGEST_WAIT = 20.0  # in labels, for which a head is given its noise at once
_RMS_SHARE = 0.01
_LONGEST_NODE = 4.0

LayerSettings = Any  # one record of _PACE
_PACE = np.dtype([(name, "<f8") for name in ("noise", "rate", "first_variance", "skipped_error", "waited")])


class Training(NamedTuple):
    """What the live layers keep besides their weights. Each array's first axis is the layer."""

    paces: Records
    covariances: Floats32
    tails: Floats32
    mean_squares: Floats32  # per node, of δ
    taken: Flags  # per place for a node
    trends: Records  # of the bias, and of the variance

    @classmethod
    def empty(cls, room: int, filtered: bool) -> Self:
        paces = np.zeros(LIVE, _PACE)
        paces["noise"] = _NOISES if filtered else 0.0
        paces["first_variance"] = _FIRST_VARIANCE if filtered else _UNFILTERED_VARIANCES
        paces["rate"] = _RATES
        return cls(
            paces=paces,
            covariances=np.zeros((LIVE, 0, 0), np.float32),
            tails=np.zeros((LIVE, 0), np.float32),
            mean_squares=np.zeros((LIVE, room), np.float32),
            taken=np.zeros((LIVE, room), bool),
            trends=np.zeros((LIVE, 2), TREND),
        )

    def widened(self, inputs: int) -> "Training":
        room, first_variances = self.taken.shape[1], self.paces["first_variance"][:, None]
        full = feature_count(room, min(inputs, _CORRELATED_INPUTS))
        covariances = grown(self.covariances, (LIVE, full, full))
        fresh = np.arange(self.covariances.shape[1], full)
        covariances[:, fresh, fresh] = first_variances
        tails = grown(self.tails, (LIVE, feature_count(room, inputs) - full))
        tails[:, self.tails.shape[1] :] = TAIL_SHARE * first_variances
        return self._replace(covariances=covariances, tails=tails)


@inlined
def importance(pace: LayerSettings, error: float) -> float:
    """A row's weight. Rows with small errors are skipped, and now and then one stands in for them all."""
    pace.waited = min(pace.waited + 1.0, _LONGEST_WAIT)
    if error >= _SMALL_ERROR:
        return 1.0
    pace.skipped_error += error
    if pace.skipped_error < _SMALL_ERROR or error == 0.0:
        return 0.0
    pace.skipped_error -= _SMALL_ERROR
    return _SMALL_ERROR / error


@inlined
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
    pace, errors, top = training.paces[layer], output, 0.0
    for c in range(len(output)):
        top = max(top, output[c])
        errors[c] = weight * (output[c] - (c == label))
    if pace.rate > 0.0:
        _move_nodes(hidden, head, training.mean_squares[layer], pace.rate, features, errors)
    curvature = max(2.0 * weight * top * (1.0 - top), _LEAST_CURVATURE)
    noise, pace.waited = pace.noise * pace.waited, 0.0
    correct(
        head, training.covariances[layer], training.tails[layer], features, errors, curvature, noise, work
    )


@kernel_without_refcounts
def _move_nodes(
    hidden: Floats32, head: Floats32, mean_squares: Floats32, rate: float, features: Floats32, errors: Floats
) -> None:
    room, squares = hidden.shape[1], spread(0.0)
    for i in range(room, len(features), WIDTH):
        squares += load(features, i) * load(features, i)
    stride = rate / math.sqrt(lane_sum(squares))
    for j in range(0, room, WIDTH):
        slopes = spread(0.0)
        for c in range(len(errors)):
            slopes += errors[c] * load(head, c, j)
        slopes = where_less(0.0, load(features, j), slopes, 0.0)
        means = load(mean_squares, j) + _RMS_SHARE * (slopes * slopes + 1e-12 - load(mean_squares, j))
        store(means, mean_squares, j)
        steps = stride * slopes / root(means)
        for i in range(len(hidden)):
            store(load(hidden, i, j) - features[room + i] * steps, hidden, i, j)


@kernel_without_refcounts
def restrain_nodes(hidden: Floats32) -> None:
    """Shorten overlong nodes. On noise, steps of a fixed size would let them stray without limit."""
    layers, inputs, room = hidden.shape
    for layer in range(layers):
        for j in range(room):
            squared_length = 0.0
            for i in range(inputs):
                squared_length += hidden[layer, i, j] * hidden[layer, i, j]
            if squared_length > _LONGEST_NODE * _LONGEST_NODE:
                for i in range(inputs):
                    hidden[layer, i, j] *= _LONGEST_NODE / math.sqrt(squared_length)
