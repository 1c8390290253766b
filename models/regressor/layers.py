"""A layer of rectified nodes h = max(0, Vᵀ[1, x]), with a Kalman head on the features [h, 1, x].

The head learns each label as it comes. The nodes learn from rows that are drawn at random from the window, because
on rows in order they would follow the hour of the day and forget the rest of it.

A node's *significance* is its squared weight over that weight's variance. A layer grows while most of its nodes are
significant. Otherwise it loses the least significant one, whose part the others take over.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.kalman_adl.head_filter import pull_to_zero, saliency
from driftline.models.kalman_adl.stored.limits import read_floats
from driftline.models.numeric.arrays import Flags, Floats32, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import normal, uniform
from driftline.models.numeric.simd import (
    WIDTH,
    broadcast,
    lane_sum,
    load,
    maximum,
    padded,
    sqrt,
    store,
    where_less,
)
from driftline.models.regressor.heads import Head, ask_head, reset_features
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

CORRELATED_INPUTS = 128  # later ones go to the filter's tail
KEEP, GROW, PRUNE = range(3)
_MOST_INPUTS = 3  # of a new node
_SIGNIFICANT, _USELESS = 1.0, 0.05
_RMS_SHARE = 0.01
_LONGEST_NODE = 8.0


class Layer(NamedTuple):
    hidden: Floats32  # [1 + input, place for a node]. An empty place has no weights, so it gives 0.
    taken: Flags  # per place
    mean_squares: Floats32  # per place, of the loss's slope by the node's sum
    head: Head
    features: Floats32  # of the row in hand

    @classmethod
    def empty(cls, max_nodes: int, first_variance: float) -> Self:
        places = padded(max_nodes)
        hidden, mean_squares = np.zeros((1, places), np.float32), np.zeros(places, np.float32)
        head = Head.empty(places + CORRELATED_INPUTS, first_variance)
        return cls(hidden, np.zeros(places, bool), mean_squares, head, mean_squares[:0])

    def widened(self, inputs: int) -> "Layer":
        places = len(self.taken)
        head = self.head.widened(places + 1 + inputs)
        features = grown(self.features[:0], head.work.shape)
        features[places] = 1.0
        return self._replace(hidden=grown(self.hidden, (1 + inputs, places)), head=head, features=features)

    def reset_input(self, column: int) -> None:
        feature = len(self.taken) + 1 + column
        self.hidden[1 + column] = 0.0
        reset_features(self.head, feature, feature + 1)

    def state(self) -> Tree:
        arrays = {"hidden": self.hidden, "taken": self.taken, "mean_squares": self.mean_squares}
        return arrays | {"head": self.head.state()}

    def restore(self, stored: Stored) -> None:
        """Fill a layer of the right size."""
        self.hidden[:] = read_floats(stored["hidden"], *self.hidden.shape)
        self.taken[:] = stored["taken"].array(np.bool_, len(self.taken))
        self.mean_squares[:] = read_floats(stored["mean_squares"], len(self.taken), least=0.0, most=1e38)
        self.head.restore(stored["head"])


@inner_kernel
def ask_layer(layer: Layer, inputs: Floats32) -> float:
    """Leaves the row's features in the layer."""
    hidden, features, places = layer.hidden, layer.features, len(layer.taken)
    for i in range(len(inputs)):
        features[places + 1 + i] = inputs[i]
    for j in range(0, places, WIDTH):
        sums = load(hidden, 0, j)
        for i in range(len(inputs)):
            sums += inputs[i] * load(hidden, 1 + i, j)
        store(maximum(sums, 0.0), features, j)
    return ask_head(layer.head, features)


@inner_kernel
def move_nodes(layer: Layer, error: float, rate: float) -> None:
    """After `ask_layer`, a step like RMSprop's. `error` is the log likelihood's slope by the layer's output."""
    hidden, features, places, squares = layer.hidden, layer.features, len(layer.taken), broadcast(0.0)
    for i in range(places, len(features), WIDTH):
        squares += load(features, i) * load(features, i)
    stride = rate / math.sqrt(lane_sum(squares))
    for j in range(0, places, WIDTH):
        slopes = where_less(0.0, load(features, j), error * load(layer.head.weights, 0, j), 0.0)
        means = load(layer.mean_squares, j)
        means = (
            where_less(means, 1e-29, slopes * slopes, means + _RMS_SHARE * (slopes * slopes - means)) + 1e-30
        )
        store(means, layer.mean_squares, j)
        steps = stride * slopes / sqrt(means)
        for i in range(len(hidden)):
            store(load(hidden, i, j) + features[places + i] * steps, hidden, i, j)


@inner_kernel
def shorten_nodes(layer: Layer) -> None:
    """On noise, steps of a fixed size would let the nodes stray without limit."""
    hidden = layer.hidden
    for j in range(0, len(layer.taken), WIDTH):
        squares = broadcast(0.0)
        for i in range(len(hidden)):
            squares += load(hidden, i, j) * load(hidden, i, j)
        shares = _LONGEST_NODE / maximum(sqrt(squares), _LONGEST_NODE)
        for i in range(len(hidden)):
            store(load(hidden, i, j) * shares, hidden, i, j)


@inner_kernel
def count_nodes(layer: Layer) -> int:
    nodes = 0
    for is_taken in layer.taken:
        nodes += is_taken
    return int(nodes)


@inner_kernel
def judge_width(layer: Layer, noise: float, max_nodes: int) -> tuple[int, int]:
    """KEEP, GROW or PRUNE, and the least significant node. `noise` is a label's variance, in the filter's terms."""
    weakest, least, significant, nodes = 0, math.inf, 0, count_nodes(layer)
    for node in range(len(layer.taken)):
        if layer.taken[node] and layer.head.covariance[node, node] > 0.0:
            significance = saliency(layer.head.weights, layer.head.covariance, node) / noise
            significant += significance > _SIGNIFICANT
            if significance < least:
                weakest, least = node, significance
    if 2 * significant >= nodes:
        return (GROW if nodes < max_nodes else KEEP), weakest
    return (PRUNE if least < _USELESS else KEEP), weakest


@inner_kernel
def add_node(layer: Layer, inputs: Floats32, generator: Keys) -> int:
    """One that bends at this row. The layer must have an empty place, and the row an input. Returns the place."""
    node = np.int64(0)
    while layer.taken[node]:
        node += 1
    layer.hidden[0, node] = 0.1 * normal(generator)
    count = 1 + int(_MOST_INPUTS * uniform(generator))
    for _ in range(count):
        i, weight = int(len(inputs) * uniform(generator)), normal(generator) / math.sqrt(count)
        layer.hidden[1 + i, node] += weight
        layer.hidden[0, node] -= weight * inputs[i]
    layer.taken[node], layer.mean_squares[node] = True, 0.0
    return int(node)


@inner_kernel
def prune_node(layer: Layer, node: int) -> None:
    head = layer.head
    pull_to_zero(head.weights, head.covariance, node, 1e-3 * head.covariance[node, node] + 1e-12, head.work)
    for i in range(len(layer.hidden)):
        layer.hidden[i, node] = 0.0
    layer.taken[node] = False
