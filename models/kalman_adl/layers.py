"""The weights of several `kalman-adl` layers, which stand side by side, and a row's way through one.

A layer has rectified nodes h = max(0, Vᵀ[1, x]) and a softmax head on the features φ = [h, 1, x]. Every layer
has places for the same number of nodes, in whole vectors. An empty place has no weights, so it gives 0.
The effects of the row's categories are added to the head's scores, times the layer's *reliance* on them.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import softmax
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, lane_sum, load, maximum, padded, store


def feature_count(capacity: int, inputs: int) -> int:
    return padded(capacity + 1 + inputs)


class Layers(NamedTuple):
    hidden: Floats32  # [layer, 1 + input, node]
    heads: Floats32  # [layer, class, feature]
    nodes: Ints  # per layer, how many places are taken
    reliances: Floats32  # per layer, the weight of the effects

    @classmethod
    def empty(cls, layers: int, capacity: int) -> Self:
        heads = np.zeros((layers, 0, feature_count(capacity, 0)), np.float32)
        return cls(
            np.zeros((layers, 1, capacity), np.float32),
            heads,
            np.zeros(layers, np.int64),
            np.ones(layers, np.float32),
        )

    def widened(self, inputs: int, classes: int) -> "Layers":
        layers, _, capacity = self.hidden.shape
        heads = grown(self.heads, (layers, classes, feature_count(capacity, inputs)))
        return Layers(grown(self.hidden, (layers, 1 + inputs, capacity)), heads, self.nodes, self.reliances)

    @property
    def inputs(self) -> int:
        return int(self.hidden.shape[1] - 1)

    def reset_input(self, column: int) -> None:
        self.hidden[:, 1 + column] = 0.0
        self.heads[:, :, self.hidden.shape[2] + 1 + column] = 0.0

    def parameters(self, layer: int) -> int:
        inputs, classes = self.hidden.shape[1], self.heads.shape[1]
        return int(self.nodes[layer] * (inputs + classes) + inputs * classes)


class LayerRow(NamedTuple):
    """The row in hand, as every layer sees it."""

    features: Floats32  # [h, 1, x], where h is that of the layer that ran last
    offsets: Floats32  # per class, the effects of its categories


@inner_kernel
def forward(layers: Layers, layer: int, row: LayerRow, output: Floats) -> None:
    """Fill in the nodes of `row.features`, and the probabilities."""
    hidden, heads, features = layers.hidden, layers.heads, row.features
    _, inputs, capacity = hidden.shape
    for j in range(0, capacity, WIDTH):
        sums = broadcast(0.0)
        for i in range(inputs):
            sums += features[capacity + i] * load(hidden, layer, i, j)
        store(maximum(sums, 0.0), features, j)
    for c in range(len(output)):
        sums = broadcast(0.0)
        for j in range(0, len(features), WIDTH):
            sums += load(heads, layer, c, j) * load(features, j)
        output[c] = lane_sum(sums) + layers.reliances[layer] * row.offsets[c]
    softmax(output, len(output))


@inner_kernel
def copy_layer(source: Layers, layer: int, target: Layers, place: int) -> None:
    for weights, copies in ((source.hidden, target.hidden), (source.heads, target.heads)):
        for i in range(weights.shape[1]):
            for j in range(weights.shape[2]):
                copies[place, i, j] = weights[layer, i, j]
    target.nodes[place], target.reliances[place] = source.nodes[layer], source.reliances[layer]
