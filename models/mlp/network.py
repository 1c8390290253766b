"""The fixed network of `sgd` and `kalman`: one hidden layer of rectified nodes and a softmax head.

A layer's weights are [1 + input, output], and row 0 is the bias. So what goes into a layer starts with a 1.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import EncodedSegment, softmax
from driftline.models.base.steps import PREDICT
from driftline.models.numeric.arrays import Floats, Floats32, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.numeric.randomness import normals
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored


class Network(NamedTuple):
    hidden: Floats32
    head: Floats32

    @classmethod
    def empty(cls, nodes: int) -> Self:
        return cls(np.zeros((1, nodes), np.float32), np.zeros((1 + nodes, 0), np.float32))

    def padded(self, inputs: int, classes: int, value: float = 0.0) -> "Network":
        nodes = self.hidden.shape[1]
        return Network(
            grown(self.hidden, (1 + inputs, nodes), value), grown(self.head, (1 + nodes, classes), value)
        )

    def widened(self, inputs: int, classes: int, generator: Keys) -> "Network":
        """With random weights for the new inputs and classes: smaller in a wide layer, for less noise."""
        wider = self.padded(inputs, classes)
        for fresh, fan_in in (
            (wider.hidden[len(self.hidden) :], inputs),
            (wider.head[1:, self.head.shape[1] :], len(self.head)),
        ):
            fresh[:] = normals(generator, *fresh.shape) / max(math.sqrt(fan_in), fan_in / 10, 1.0)
        return wider

    def reset_input(self, column: int) -> None:
        self.hidden[1 + column] = 0.0

    def state(self) -> Tree:
        return {"hidden": self.hidden, "head": self.head}

    @classmethod
    def read(cls, stored: Stored, inputs: int, nodes: int, classes: int) -> "Network":
        hidden = stored["hidden"].array(np.float32, 1 + inputs, nodes)
        return cls(hidden, stored["head"].array(np.float32, 1 + nodes, classes)).padded(inputs, classes)

    def shape(self) -> tuple[int, list[int], list[float], int]:
        return 1, [self.hidden.shape[1]], [1.0], self.hidden.size + self.head.size


class PassBuffers(NamedTuple):
    """The values and derivatives of one row's forward and backward pass."""

    inputs: Floats32  # after a 1
    nodes: Floats32  # after a 1
    output: Floats
    node_errors: Floats32  # the loss's derivative by each node's sum
    output_errors: Floats32

    @classmethod
    def of(cls, network: Network) -> Self:
        (inputs, nodes), classes = network.hidden.shape, network.head.shape[1]
        vectors = (np.ones(size, np.float32) for size in (inputs, 1 + nodes, nodes, classes))
        return cls(next(vectors), next(vectors), np.empty(classes), *vectors)


@kernel
def forward(network: Network, inputs: Floats32, buffers: PassBuffers) -> None:
    """Leave the class probabilities in `buffers.output`."""
    hidden, head = network
    x, nodes, output = buffers.inputs, buffers.nodes, buffers.output
    for i in range(len(inputs)):
        x[1 + i] = inputs[i]
    for j in range(hidden.shape[1]):
        nodes[1 + j] = 0.0
    for i in range(len(x)):
        value = x[i]
        if value != 0.0:
            for j in range(hidden.shape[1]):
                nodes[1 + j] += value * hidden[i, j]
    for j in range(len(nodes)):
        nodes[j] = max(nodes[j], 0.0)
    for c in range(len(output)):
        score = 0.0
        for j in range(len(nodes)):
            score += nodes[j] * head[j, c]
        output[c] = score
    softmax(output, len(output))


@inlined
def likeliest_class(buffers: PassBuffers) -> int:
    best = 0
    for c in range(len(buffers.output)):
        best = c if buffers.output[c] > buffers.output[best] else best
    return best


@kernel
def copy_weights(source: Network, target: Network) -> None:
    for original, copy in ((source.hidden, target.hidden), (source.head, target.head)):
        for i in range(original.shape[0]):
            for j in range(original.shape[1]):
                copy[i, j] = original[i, j]


@kernel
def _backward(network: Network, label: int, buffers: PassBuffers) -> None:
    """After `forward`, find the derivatives of the cross-entropy."""
    head, nodes, node_errors, errors = network.head, buffers.nodes, buffers.node_errors, buffers.output_errors
    for c in range(len(errors)):
        errors[c] = buffers.output[c] - (c == label)
    for j in range(len(node_errors)):
        total = np.float32(0.0)
        for c in range(len(errors)):
            total += head[1 + j, c] * errors[c]
        node_errors[j] = total if nodes[1 + j] > 0.0 else 0.0


@inlined
def pass_through(segment: EncodedSegment, step: int, network: Network, buffers: PassBuffers) -> bool:
    """Answer a predict step, or leave a learn step's derivatives in `buffers`. Returns whether it was a learn step."""
    forward(network, segment.inputs[step], buffers)
    if segment.label[step] != PREDICT:
        _backward(network, segment.label[step], buffers)
        return True
    for c in range(segment.classes):
        segment.probabilities[step, c] = buffers.output[c]
    return False


@kernel
def add_outer(weights: Floats32, factor: float, left: Floats32, right: Floats32) -> None:
    """weights += factor · left ⊗ right"""
    for i in range(len(left)):
        value = np.float32(factor * left[i])
        if value != 0.0:
            for j in range(len(right)):
                weights[i, j] += value * right[j]


@inlined
def squared_norm(vector: Floats32) -> float:
    total = 0.0
    for i in range(len(vector)):
        total += vector[i] * vector[i]
    return total
