"""The weights of several `kalman-adl` layers, which stand side by side, and a row's way through one.

A layer has rectified nodes h = max(0, Vᵀ[1, x]) and a softmax head on the features φ = [h, 1, x]. Every layer
has room for the same number of nodes, in whole vectors. An empty place has no weights, so it gives 0.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import softmax
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel_without_refcounts
from driftline.models.numeric.simd import WIDTH, lane_sum, load, maximum, padded, spread, store


def feature_count(room: int, inputs: int) -> int:
    return padded(room + 1 + inputs)


class Stack(NamedTuple):
    hidden: Floats32  # [layer, 1 + input, node]
    heads: Floats32  # [layer, class, feature]
    nodes: Ints  # per layer, how many places are taken

    @classmethod
    def empty(cls, layers: int, room: int) -> Self:
        heads = np.zeros((layers, 0, feature_count(room, 0)), np.float32)
        return cls(np.zeros((layers, 1, room), np.float32), heads, np.zeros(layers, np.int64))

    def widened(self, inputs: int, classes: int) -> "Stack":
        layers, _, room = self.hidden.shape
        heads = grown(self.heads, (layers, classes, feature_count(room, inputs)))
        return Stack(grown(self.hidden, (layers, 1 + inputs, room)), heads, self.nodes)

    def parameters(self, layer: int) -> int:
        inputs, classes = self.hidden.shape[1], self.heads.shape[1]
        return int(self.nodes[layer] * (inputs + classes) + inputs * classes)


@kernel_without_refcounts
def forward(hidden: Floats32, heads: Floats32, layer: int, features: Floats32, output: Floats) -> None:
    """Given [1, x] at the end of `features`, fill in the nodes before it, and the probabilities."""
    _, inputs, room = hidden.shape
    for j in range(0, room, WIDTH):
        sums = spread(0.0)
        for i in range(inputs):
            sums += features[room + i] * load(hidden, layer, i, j)
        store(maximum(sums, 0.0), features, j)
    for c in range(len(output)):
        sums = spread(0.0)
        for j in range(0, len(features), WIDTH):
            sums += load(heads, layer, c, j) * load(features, j)
        output[c] = lane_sum(sums)
    softmax(output, len(output))


@kernel_without_refcounts
def copy_layer(source: Stack, layer: int, target: Stack, place: int) -> None:
    for weights, copies in ((source.hidden, target.hidden), (source.heads, target.heads)):
        for i in range(weights.shape[1]):
            for j in range(weights.shape[2]):
                copies[place, i, j] = weights[layer, i, j]
    target.nodes[place] = source.nodes[layer]
