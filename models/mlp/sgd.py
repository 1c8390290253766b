"""`sgd`: a fixed network trained by plain gradient descent. Both papers measure themselves against it.

>>> SGDMLP(seed=0).partial_fit([[0.0], [1.0]] * 100, ["low", "high"] * 100).predict([[0.9]]).tolist()
['high']
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from driftline.models.base.learner import Learner
from driftline.models.base.segment import Change, EncodedSegment
from driftline.models.base.settings import Settings, between
from driftline.models.mlp.network import Network, Pass, add_outer, pass_through, squared_norm
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree

_LONGEST_GRADIENT = 20.0  # of one row, so that the weights cannot run away


@dataclass(frozen=True, kw_only=True)
class SGDSettings(Settings):
    nodes: int = between(1, 4_096, default=100)
    rate: float = between(0, 10, default=0.01)
    batch: int = between(1, 1_000_000, default=1)  # labels whose mean gradient makes one step


class SGDMLP(Learner):
    """A fixed network of one hidden layer, trained by stochastic gradient descent."""

    name = "sgd"
    settings_type = SGDSettings
    settings: SGDSettings

    def _start(self) -> None:
        self._network = Network.empty(self.settings.nodes)
        self._gradient = Network.empty(self.settings.nodes)

    def _widen(self, inputs: int, classes: int) -> None:
        self._network = self._network.widened(inputs, classes, self._generator)
        self._gradient = self._gradient.padded(inputs, classes)

    def _advance(self, piece: EncodedSegment) -> Iterable[Change]:
        work = Pass.through(self._network)
        _take_steps(piece, self._network, self._gradient, work, self.settings.rate, self.settings.batch)
        return ()

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        return self._network.shape()

    def _state(self) -> Tree:
        return {"weights": self._network._asdict(), "gradient": self._gradient._asdict()}

    def _restore(self, state: Tree) -> None:
        self._network, self._gradient = Network(**state["weights"]), Network(**state["gradient"])


@kernel
def add_gradient(total: Network, factor: float, work: Pass) -> None:
    """After `pass_through`, add the row's gradient times `factor`."""
    length = math.sqrt(
        squared_norm(work.inputs) * squared_norm(work.node_errors)
        + squared_norm(work.nodes) * squared_norm(work.output_errors)
    )
    factor *= _LONGEST_GRADIENT / max(length, _LONGEST_GRADIENT)
    add_outer(total.hidden, factor, work.inputs, work.node_errors)
    add_outer(total.head, factor, work.nodes, work.output_errors)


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
    piece: EncodedSegment, network: Network, gradient: Network, work: Pass, rate: float, batch: int
) -> None:
    learned = piece.version
    for step in range(len(piece.label)):
        if not pass_through(piece, step, network, work):
            continue
        learned += 1
        if batch == 1:
            add_gradient(network, -rate, work)
        else:
            add_gradient(gradient, 1.0 / batch, work)
            if learned % batch == 0:
                descend(network, gradient, rate)
