"""ADL's network (equation 4.1): stacked sigmoid layers, each with a softmax head of its own.

A layer's input is a 1, the scaled inputs, and the nodes of the layer below. In the paper's wiring only the
first layer sees the scaled inputs, so the others get zeros there. Node arrays have room for `max_nodes`, layer
inputs are padded to whole vectors, and the weights of the unused places are 0.
"""

import math
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from driftline.models.detectors.significance import TREND, read_trends
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.numeric.randomness import normal, normals
from driftline.models.numeric.simd import WIDTH, broadcast, load, maximum, padded, store
from driftline.models.numeric.simd_math import exp, sigmoid
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_TILE = 4 * WIDTH


class Network(NamedTuple):
    weights: Floats32  # [layer, node, place in the layer's input]
    heads: Floats  # [layer, class, 1 + node]
    nodes: Ints  # per layer
    trends: Records  # [layer, 2], of the bias and of the variance
    inputs: int
    inputs_to_all: bool

    @classmethod
    def empty(cls, max_nodes: int, inputs_to_all: bool) -> Self:
        weights = np.zeros((0, max_nodes, padded(1 + max_nodes)), np.float32)
        heads = np.zeros((0, 0, 1 + max_nodes))
        return cls(weights, heads, np.zeros(0, np.int64), np.zeros((0, 2), TREND), 0, inputs_to_all)

    def widened(self, inputs: int, classes: int, class_bias: float) -> "Network":
        """New inputs have no effect until they are trained. A new class has only `class_bias`."""
        layers, capacity, _ = self.weights.shape
        weights = grown(
            self.weights[..., : 1 + self.inputs], (layers, capacity, padded(1 + inputs + capacity))
        )
        weights[..., 1 + inputs :][..., :capacity] = self.weights[..., 1 + self.inputs :][..., :capacity]
        heads = grown(self.heads, (len(self.nodes), classes, self.heads.shape[2]))
        heads[:, self.heads.shape[1] :, 0] = class_bias
        return self._replace(weights=weights, heads=heads, inputs=inputs)

    def deepened(self, generator: Keys) -> "Network":
        """A copy with a new top layer of one node."""
        deeper = self._with_depth(len(self.nodes) + 1)
        deeper.heads[-1, :, 0] = normals(generator, self.heads.shape[1])
        add_node(deeper, len(self.nodes), generator)
        return deeper

    def lowest(self, layers: int) -> "Network":
        arrays = self.weights[:layers], self.heads[:layers], self.nodes[:layers], self.trends[:layers]
        return Network(*arrays, self.inputs, self.inputs_to_all)

    def state(self) -> list[Tree]:
        return [
            {
                "weights": self.weights[layer, :nodes, : 1 + self.inputs + below],
                "head": self.heads[layer, :, : 1 + nodes],
                "trends": columns_of(self.trends[layer]),
            }
            for layer, (below, nodes) in enumerate(pairwise([0, *self.nodes.tolist()]))
        ]

    def with_layers(self, stored: list[Stored]) -> "Network":
        """This network of no layers, with the checked layers that `state` gave."""
        network, below = self._with_depth(len(stored)), 0
        for layer, part in enumerate(stored):
            weights = part["weights"].array(np.float32, None, 1 + self.inputs + below)
            nodes = below = network.nodes[layer] = len(weights)
            part["weights"].require(1 <= nodes <= self.weights.shape[1], "must have from 1 to max_nodes rows")
            network.weights[layer, :nodes, : weights.shape[1]] = weights
            network.heads[layer, :, : 1 + nodes] = part["head"].array(
                np.float64, self.heads.shape[1], 1 + nodes
            )
            network.trends[layer] = read_trends(part["trends"], 2)
        return network

    def _with_depth(self, layers: int) -> "Network":
        return self._replace(
            weights=grown(self.weights, (layers, *self.weights.shape[1:])),
            heads=grown(self.heads, (layers, *self.heads.shape[1:])),
            nodes=grown(self.nodes, (layers,)),
            trends=grown(self.trends, (layers, 2)),
        )


@inlined
def fan_in(network: Network, layer: int) -> int:
    if layer == 0:
        return network.inputs
    return int(network.nodes[layer - 1]) + (network.inputs if network.inputs_to_all else 0)


@inlined
def input_length(network: Network, layer: int) -> int:
    return 1 + network.inputs + (int(network.nodes[layer - 1]) if layer else 0)


@kernel
def add_node(network: Network, layer: int, generator: Keys) -> None:
    node, length, sources = network.nodes[layer], input_length(network, layer), fan_in(network, layer)
    for place in range(length):
        if place == 0 or place >= length - sources:
            network.weights[layer, node, place] = normal(generator) * math.sqrt(2.0 / (sources + 1))
    for c in range(network.heads.shape[1]):
        network.heads[layer, c, 1 + node] = normal(generator)
    network.nodes[layer] += 1


@kernel
def remove_node(weights: Floats32, head: Floats, node: int, last: int) -> None:
    """Put a layer's last node in the place of `node`."""
    for place in range(weights.shape[1]):
        weights[node, place] = weights[last, place]
        weights[last, place] = 0.0
    remove_column(head, 1 + node, 1 + last)


@kernel
def remove_column(matrix: Floats | Floats32, column: int, last: int) -> None:
    for row in range(len(matrix)):
        matrix[row, column] = matrix[row, last]
        matrix[row, last] = 0.0


@kernel
def forward(network: Network, inputs: Floats32, layers: int, square_first: bool) -> tuple[Floats, Floats32]:
    """The outputs of the lowest `layers`, as [layer, row, class], and each row's input to the next layer.

    Rows go through a whole tile at a time, so each gets the same arithmetic however many there are.
    """
    weights, heads, nodes, width = network.weights, network.heads, network.nodes, network.inputs
    outputs = np.empty((layers, len(inputs), heads.shape[1]))
    length = input_length(network, layers) if layers < len(nodes) else 0
    layer_inputs = np.zeros((len(inputs), weights.shape[2] if length else 0), np.float32)
    layer_input, active, scores = _tile(weights.shape[2]), _tile(heads.shape[2]), _tile(heads.shape[1])
    for first in range(0, len(inputs), _TILE):
        rows = min(_TILE, len(inputs) - first)
        for row in range(rows):
            for i in range(width):
                layer_input[1 + i, row] = inputs[first + row, i]
        for layer in range(layers):
            _multiply(weights[layer, : nodes[layer]], layer_input[: input_length(network, layer)], active[1:])
            _activate(active[1 : 1 + nodes[layer]])
            _multiply(heads[layer], active[: 1 + nodes[layer]], scores)
            _classify(scores, outputs[layer, first : first + rows])
            _copy_to_next_layer(
                active[1 : 1 + nodes[layer]], square_first and layer == 0, layer_input[1 + width :]
            )
            if not network.inputs_to_all:
                layer_input[1 : 1 + width] = 0.0
        for row in range(rows):
            for place in range(length):
                layer_inputs[first + row, place] = layer_input[place, row]
    return outputs, layer_inputs


@kernel
def _tile(lines: int) -> Floats32:
    """A tile of ones that starts on a cache line."""
    space = np.ones(lines * _TILE + WIDTH, np.float32)
    first = (WIDTH - np.int64(space.ctypes.data) // 4 % WIDTH) % WIDTH
    return space[first : first + lines * _TILE].reshape(lines, _TILE)


@inlined
def _multiply(weights: Floats | Floats32, tile: Floats32, product: Floats32) -> None:
    for node in range(len(weights)):
        a = b = c = d = broadcast(0.0)
        for place in range(len(tile)):
            weight = broadcast(weights[node, place])
            a += weight * load(tile, place, 0)
            b += weight * load(tile, place, WIDTH)
            c += weight * load(tile, place, 2 * WIDTH)
            d += weight * load(tile, place, 3 * WIDTH)
        for quarter, sums in enumerate((a, b, c, d)):
            store(sums, product, node, quarter * WIDTH)


@inlined
def _activate(tile: Floats32) -> None:
    for node in range(len(tile)):
        for row in range(0, _TILE, WIDTH):
            store(sigmoid(load(tile, node, row)), tile, node, row)


@inlined
def _classify(scores: Floats32, outputs: Floats) -> None:
    """The softmax of each row. It is finished in double precision, so that it sums to 1."""
    for row in range(0, _TILE, WIDTH):
        top = load(scores, 0, row)
        for c in range(len(scores)):
            top = maximum(top, load(scores, c, row))
        for c in range(len(scores)):
            store(exp(load(scores, c, row) - top), scores, c, row)
    for row in range(len(outputs)):
        total = 0.0
        for c in range(len(scores)):
            total += scores[c, row]
        for c in range(len(scores)):
            outputs[row, c] = scores[c, row] / total


@inlined
def _copy_to_next_layer(active: Floats32, squared: bool, layer_input: Floats32) -> None:
    for node in range(len(active)):
        for row in range(0, _TILE, WIDTH):
            values = load(active, node, row)
            store(values * values if squared else values, layer_input, node, row)
