"""The streaming form of the Kalman modifier: filtered layers, a drift test, and recall of old concepts.

Whenever the drift test's sum leaves 0, the network is copied. If that climb ends in a drift, the copy is the
old concept, unspoilt, and is stored. The stored networks are then tried on the latest labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from driftline.models.base.segment import CONCEPT_RECALLED, EncodedSegment
from driftline.models.detectors.cusum import CUSUM, EVIDENCE_ROWS, watch, weigh
from driftline.models.detectors.drift import DRIFT, STABLE
from driftline.models.mlp.layer_filter import Covariance, Tuning, correct, reset
from driftline.models.mlp.network import Network, Pass, copy_weights, favourite, forward, pass_through
from driftline.models.numeric.arrays import Floats32, Ints, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree

_SECOND_LOOKS = (50, 100, 150, 200)  # labels after a drift that recalled nothing
_NEVER = -1


class Watch(NamedTuple):
    cusum: Records  # one
    calm: Network  # as it was when the sum left 0
    calm_rate: Floats32  # one: the error rate then
    inputs: Floats32  # a ring of the latest rows
    labels: Ints
    errors: Ints  # the active network's, before it learned each


@dataclass(frozen=True)
class Concept:
    network: Network
    rate: float


class StreamFilter:
    def __init__(self, nodes: int, tuning: Tuning, max_concepts: int) -> None:
        self._tuning, self._max_concepts = tuning, max_concepts
        self._covariances = Covariance.empty(), Covariance.empty().widened(1 + nodes)
        self._watch = Watch(
            cusum=np.zeros(1, CUSUM),
            calm=Network.empty(nodes),
            calm_rate=np.zeros(1, np.float32),
            inputs=np.zeros((EVIDENCE_ROWS, 0), np.float32),
            labels=np.zeros(EVIDENCE_ROWS, np.int64),
            errors=np.zeros(EVIDENCE_ROWS, np.int64),
        )
        self._concepts: list[Concept] = []  # the one that was active longest ago comes first
        self._looks: list[int] = []  # the versions at which to try them again

    def widen(self, inputs: int, classes: int) -> None:
        self._covariances = self._covariances[0].widened(1 + inputs), self._covariances[1]
        ring = grown(self._watch.inputs, (EVIDENCE_ROWS, inputs))
        self._watch = self._watch._replace(calm=self._watch.calm.padded(inputs, classes), inputs=ring)
        self._concepts = [Concept(old.network.padded(inputs, classes), old.rate) for old in self._concepts]

    def advance(self, network: Network, piece: EncodedSegment) -> Iterator[tuple[int, int]]:
        """Take the steps, and yield the step and the kind of each signal."""
        work, step, version = Pass.through(network), 0, piece.version
        while step < len(piece.label):
            look = self._looks[0] if self._looks else _NEVER
            state = network, work, self._covariances, self._watch, self._tuning
            step, version, level = _take_steps(piece, step, version, look, *state)
            if level != STABLE:
                yield step - 1, level
            drifted = level == DRIFT
            if (drifted or version == look) and self._reconsider(network, work, version, drifted):
                yield step - 1, CONCEPT_RECALLED

    def _reconsider(self, network: Network, work: Pass, version: int, drifted: bool) -> bool:
        """After a drift, or at a later look. Whether a concept was recalled."""
        latest, recalled = self._watch, self._take_best_concept(work)
        self._looks = [version + wait for wait in _SECOND_LOOKS] if drifted else self._looks[1:]
        if drifted:
            calm = Network(latest.calm.hidden.copy(), latest.calm.head.copy())
            self._concepts.append(Concept(calm, float(latest.calm_rate[0])))
            del self._concepts[: max(len(self._concepts) - self._max_concepts, 0)]
            latest.cusum.fill(0)
        if recalled:
            network.hidden[:], network.head[:] = recalled.network
            latest.cusum[0] = recalled.rate, EVIDENCE_ROWS, 0, 0, 0
            self._looks = []
        elif drifted:
            for covariance in self._covariances:
                reset(covariance)
        return recalled is not None

    def _take_best_concept(self, work: Pass) -> Concept | None:
        """The best on the latest labels, if it beats the active network and does as well as it used to."""
        errors = [_count_errors(concept.network, self._watch, work) for concept in self._concepts]
        if not errors or min(errors) >= self._watch.errors.sum():
            return None
        best = errors.index(min(errors))
        fits = weigh(self._concepts[best].rate, errors[best], EVIDENCE_ROWS) < 0
        return self._concepts.pop(best) if fits else None

    def state(self) -> Tree:
        return {
            "covariances": [covariance._asdict() for covariance in self._covariances],
            "watch": {**self._watch._asdict(), "calm": self._watch.calm._asdict()},
            "concepts": [{"weights": old.network._asdict(), "rate": old.rate} for old in self._concepts],
            "looks": self._looks,
        }

    def restore(self, state: Tree) -> None:
        hidden, head = (Covariance(**covariance) for covariance in state["covariances"])
        self._covariances = hidden, head
        self._watch = Watch(**{**state["watch"], "calm": Network(**state["watch"]["calm"])})
        self._concepts = [Concept(Network(**old["weights"]), old["rate"]) for old in state["concepts"]]
        self._looks = state["looks"]


@kernel
def _count_errors(network: Network, latest: Watch, work: Pass) -> int:
    errors = 0
    for row in range(len(latest.labels)):
        forward(network, latest.inputs[row], work)
        errors += favourite(work) != latest.labels[row]
    return errors


@kernel
def _take_steps(
    piece: EncodedSegment,
    first: int,
    version: int,
    look: int,
    network: Network,
    work: Pass,
    covariances: tuple[Covariance, Covariance],
    latest: Watch,
    tuning: Tuning,
) -> tuple[int, int, int]:
    """Go on until a signal, or until the version is `look`. Gives the next step, version and signal."""
    cusum, gain = latest.cusum[0], np.empty(max(len(work.inputs), len(work.nodes)), np.float32)
    for step in range(first, len(piece.label)):
        label = piece.label[step]
        if not pass_through(piece, step, network, work):
            continue
        wrong, place = favourite(work) != label, version % EVIDENCE_ROWS
        if wrong and cusum.total == 0.0:
            copy_weights(network, latest.calm)
            latest.calm_rate[0] = cusum.rate
        latest.labels[place], latest.errors[place] = label, wrong
        for i in range(piece.inputs.shape[1]):
            latest.inputs[place, i] = piece.inputs[step, i]
        correct(network.hidden, covariances[0], work.inputs, work.node_errors, gain, tuning)
        correct(network.head, covariances[1], work.nodes, work.output_errors, gain, tuning)
        version += 1
        level = watch(cusum, wrong)
        if level != STABLE or version == look:
            return step + 1, version, level
    return len(piece.label), version, STABLE
