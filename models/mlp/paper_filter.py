"""Algorithm 1 of the Kalman modifier's paper (Li, Ganz, Enshaeifar and Barnaghi, 2018), as printed.

For each weight w with gradient g on a batch:

    z = w − rate·g        K = P / (P + |g|)        w += K·(z − w)        P *= 1 − K

P starts as the size of the pre-trained network's mean gradient. A stream cannot be read twice, so it passes
through three phases: plain gradient descent, then labels that only measure that mean, then the filter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from driftline.models.base.segment import EncodedSegment
from driftline.models.mlp.network import Network, PassBuffers, pass_through
from driftline.models.mlp.sgd import add_gradient, descend
from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored


class Phases(NamedTuple):
    measure_from: int  # a version
    filter_from: int
    rate: float
    batch: int


class PaperFilter:
    def __init__(self, nodes: int, phases: Phases) -> None:
        self._phases = phases
        self._gradient = Network.empty(nodes)
        self._variance = Network.empty(nodes)  # P; while it is measured, with its sign

    def widen(self, inputs: int, classes: int) -> None:
        self._gradient = self._gradient.padded(inputs, classes)
        self._variance = self._variance.padded(inputs, classes)

    def reset_input(self, column: int) -> None:
        """Nothing to do: P is measured once, and the algorithm never raises it."""

    def advance(self, network: Network, segment: EncodedSegment) -> Iterator[tuple[int, int]]:
        _take_steps(segment, network, self._gradient, self._variance, PassBuffers.of(network), self._phases)
        return iter(())

    def state(self) -> Tree:
        return {"gradient": self._gradient.state(), "variance": self._variance.state()}

    def restore(self, stored: Stored, sizes: tuple[int, int, int]) -> None:
        """`sizes` are the network's inputs, nodes and classes."""
        self._gradient = Network.read(stored["gradient"], *sizes)
        self._variance = Network.read(stored["variance"], *sizes)


@kernel
def _take_steps(
    segment: EncodedSegment,
    network: Network,
    gradient: Network,
    variance: Network,
    buffers: PassBuffers,
    phases: Phases,
) -> None:
    learned = segment.version
    for step in range(len(segment.label)):
        if not pass_through(segment, step, network, buffers):
            continue
        learned += 1
        if phases.measure_from < learned <= phases.filter_from:
            add_gradient(variance, 1.0 / (phases.filter_from - phases.measure_from), buffers)
            continue
        add_gradient(gradient, 1.0 / phases.batch, buffers)
        if learned <= phases.measure_from:
            if learned % phases.batch == 0 or learned == phases.measure_from:
                descend(network, gradient, phases.rate)
        elif (learned - phases.filter_from) % phases.batch == 0:
            _filter(network.hidden, gradient.hidden, variance.hidden, phases.rate)
            _filter(network.head, gradient.head, variance.head, phases.rate)


@kernel
def _filter(weights: Floats32, gradient: Floats32, variance: Floats32, rate: float) -> None:
    for i in range(weights.shape[0]):
        for j in range(weights.shape[1]):
            prior, noise = abs(variance[i, j]), abs(gradient[i, j])
            gain = prior / (prior + noise) if prior > 0.0 else np.float32(0.0)
            weights[i, j] -= gain * rate * gradient[i, j]
            variance[i, j], gradient[i, j] = (1.0 - gain) * prior, 0.0
