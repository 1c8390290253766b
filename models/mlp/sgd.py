"""`sgd`: a fixed network trained by plain gradient descent. Both papers measure themselves against it.

>>> SGDMLP(seed=0).partial_fit([[0.0], [1.0]] * 100, ["low", "high"] * 100).predict([[0.9]]).tolist()
['high']
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from driftline.models.base.network_learner import NetworkLearner
from driftline.models.base.segment import Change, EncodedSegment
from driftline.models.base.settings import Settings, between
from driftline.models.mlp.network import Network, PassBuffers, add_outer, pass_through, squared_norm
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import SGD_NETWORK
from driftline.models.storage.stored import Stored

_LONGEST_GRADIENT = 20.0  # of one row, so that the weights cannot run away


@dataclass(frozen=True, kw_only=True)
class SGDSettings(Settings):
    nodes: int = between(1, 4_096, default=100)
    rate: float = between(0, 10, default=0.01, adjustable=True)
    batch: int = between(1, 1_000_000, default=1, adjustable=True)  # labels whose mean gradient is a step


class SGDMLP(NetworkLearner):
    """A fixed network of one hidden layer, trained by stochastic gradient descent."""

    name = "sgd"
    settings_type = SGDSettings
    settings: SGDSettings
    schema = SGD_NETWORK

    def _start(self) -> None:
        self._network = Network.empty(self.settings.nodes)
        self._gradient = Network.empty(self.settings.nodes)

    def _widen(self, inputs: int, classes: int) -> None:
        self._network = self._network.widened(inputs, classes, self._generator)
        self._gradient = self._gradient.padded(inputs, classes)

    def _reset_input(self, column: int) -> None:
        self._network.reset_input(column)

    def _advance(self, segment: EncodedSegment) -> Iterable[Change]:
        buffers = PassBuffers.of(self._network)
        _take_steps(segment, self._network, self._gradient, buffers, self.settings.rate, self.settings.batch)
        return ()

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        return self._network.shape()

    def _state(self) -> Tree:
        return {"weights": self._network.state(), "gradient": self._gradient.state()}

    def _restore(self, stored: Stored) -> None:
        sizes = self._encoder.width, self.settings.nodes, len(self.classes)
        self._network = Network.read(stored["weights"], *sizes)
        self._gradient = Network.read(stored["gradient"], *sizes)


@kernel
def add_gradient(total: Network, factor: float, buffers: PassBuffers) -> None:
    """After `pass_through`, add the row's gradient times `factor`."""
    length = math.sqrt(
        squared_norm(buffers.inputs) * squared_norm(buffers.node_errors)
        + squared_norm(buffers.nodes) * squared_norm(buffers.output_errors)
    )
    factor *= _LONGEST_GRADIENT / max(length, _LONGEST_GRADIENT)
    add_outer(total.hidden, factor, buffers.inputs, buffers.node_errors)
    add_outer(total.head, factor, buffers.nodes, buffers.output_errors)


@kernel
def descend(network: Network, gradient: Network, rate: float) -> None:
    """Take a step against the gradient, and clear it."""
    for weights, slopes in ((network.hidden, gradient.hidden), (network.head, gradient.head)):
        for i in range(weights.shape[0]):
            for j in range(weights.shape[1]):
                weights[i, j] -= rate * slopes[i, j]
                slopes[i, j] = 0.0


@kernel
def _take_steps(
    segment: EncodedSegment,
    network: Network,
    gradient: Network,
    buffers: PassBuffers,
    rate: float,
    batch: int,
) -> None:
    learned = segment.version
    for step in range(len(segment.label)):
        if not pass_through(segment, step, network, buffers):
            continue
        learned += 1
        if batch == 1:
            add_gradient(network, -rate, buffers)
        else:
            add_gradient(gradient, 1.0 / batch, buffers)
            if learned % batch == 0:
                descend(network, gradient, rate)
