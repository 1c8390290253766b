"""The streaming form of the Kalman modifier: filtered layers, a drift test, and recall of old concepts.

Whenever the drift test's sum leaves 0, the network is copied. If that climb ends in a drift, the copy still
holds the old concept, and is stored. The stored networks are then tried on the latest labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.segment import CONCEPT_RECALLED, EncodedSegment
from driftline.models.detectors.cusum import (
    CUSUM,
    EVIDENCE_ROWS,
    log_likelihood_ratio,
    read_cusum,
    update_cusum,
)
from driftline.models.detectors.drift import DRIFT, STABLE
from driftline.models.mlp.layer_filter import Covariance, FilterSettings, correct, reset
from driftline.models.mlp.network import (
    Network,
    PassBuffers,
    copy_weights,
    forward,
    likeliest_class,
    pass_through,
)
from driftline.models.numeric.arrays import Floats32, Ints, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_RETRIES = (50, 100, 150, 200)  # labels after a drift that recalled nothing
_NEVER = -1


class DriftState(NamedTuple):
    cusum: Records  # one
    before: Network  # as it was when the sum left 0
    rate_before: Floats32  # one: the error rate then
    inputs: Floats32  # a ring of the latest rows
    labels: Ints
    errors: Ints  # the active network's, before it learned each


@dataclass(frozen=True)
class Concept:
    network: Network
    rate: float  # of errors

    def state(self) -> Tree:
        return {"weights": self.network.state(), "rate": self.rate}

    @classmethod
    def read(cls, stored: Stored, sizes: tuple[int, int, int]) -> Self:
        return cls(Network.read(stored["weights"], *sizes), stored["rate"].number(0, 1))


class StreamFilter:
    def __init__(self, nodes: int, settings: FilterSettings, max_concepts: int) -> None:
        self._settings, self._max_concepts = settings, max_concepts
        self._covariances = Covariance.empty(), Covariance.empty().widened(1 + nodes)
        self._drift = DriftState(
            cusum=np.zeros(1, CUSUM),
            before=Network.empty(nodes),
            rate_before=np.zeros(1, np.float32),
            inputs=np.zeros((EVIDENCE_ROWS, 0), np.float32),
            labels=np.zeros(EVIDENCE_ROWS, np.int64),
            errors=np.zeros(EVIDENCE_ROWS, np.int64),
        )
        self._concepts: list[Concept] = []  # the one that was active longest ago comes first
        self._retries: list[int] = []  # the versions at which to try them again

    def widen(self, inputs: int, classes: int) -> None:
        self._covariances = self._covariances[0].widened(1 + inputs), self._covariances[1]
        ring = grown(self._drift.inputs, (EVIDENCE_ROWS, inputs))
        self._drift = self._drift._replace(before=self._drift.before.padded(inputs, classes), inputs=ring)
        self._concepts = [Concept(old.network.padded(inputs, classes), old.rate) for old in self._concepts]

    def reset_input(self, column: int) -> None:
        """Its variance needs no reset: process noise has been raising it while the input was idle."""
        for network in (self._drift.before, *(concept.network for concept in self._concepts)):
            network.reset_input(column)

    def advance(self, network: Network, segment: EncodedSegment) -> Iterator[tuple[int, int]]:
        """Take the steps, and yield the step and the kind of each signal."""
        buffers, step, version = PassBuffers.of(network), 0, segment.version
        while step < len(segment.label):
            retry_at = self._retries[0] if self._retries else _NEVER
            state = network, buffers, self._covariances, self._drift, self._settings
            step, version, level = _take_steps(segment, step, version, retry_at, *state)
            if level != STABLE:
                yield step - 1, level
            drifted = level == DRIFT
            if (drifted or version == retry_at) and self._try_recall(network, buffers, version, drifted):
                yield step - 1, CONCEPT_RECALLED

    def _try_recall(self, network: Network, buffers: PassBuffers, version: int, drifted: bool) -> bool:
        """Called at a drift and at each retry. Returns whether a stored concept replaced the network."""
        drift, recalled = self._drift, self._take_best_concept(buffers)
        self._retries = [version + wait for wait in _RETRIES] if drifted else self._retries[1:]
        if drifted:
            ended = Network(drift.before.hidden.copy(), drift.before.head.copy())
            self._concepts.append(Concept(ended, float(drift.rate_before[0])))
            del self._concepts[: max(len(self._concepts) - self._max_concepts, 0)]
            drift.cusum.fill(0)
        if recalled:
            network.hidden[:], network.head[:] = recalled.network
            drift.cusum[0] = recalled.rate, EVIDENCE_ROWS, 0, 0, 0
            self._retries = []
        elif drifted:
            for covariance in self._covariances:
                reset(covariance)
        return recalled is not None

    def _take_best_concept(self, buffers: PassBuffers) -> Concept | None:
        """The best on the latest labels, if it beats the active network and does as well as it used to."""
        errors = [_count_errors(concept.network, self._drift, buffers) for concept in self._concepts]
        if not errors or min(errors) >= self._drift.errors.sum():
            return None
        best = errors.index(min(errors))
        fits = log_likelihood_ratio(self._concepts[best].rate, errors[best], EVIDENCE_ROWS) < 0
        return self._concepts.pop(best) if fits else None

    def state(self) -> Tree:
        drift = self._drift
        return {
            "covariances": [covariance.state() for covariance in self._covariances],
            "concepts": [concept.state() for concept in self._concepts],
            "retries": self._retries,
            "cusum": columns_of(drift.cusum),
            "before_drift": Concept(drift.before, float(drift.rate_before[0])).state(),
            "recent": {"inputs": drift.inputs, "labels": drift.labels, "errors": drift.errors},
        }

    def restore(self, stored: Stored, sizes: tuple[int, int, int]) -> None:
        """`sizes` are the network's inputs, nodes and classes."""
        inputs, nodes, classes = sizes
        hidden, head = stored["covariances"].items(2, 2)
        self._covariances = (
            Covariance.read(hidden, 1 + inputs if classes else 0),
            Covariance.read(head, 1 + nodes),
        )
        self._concepts = [Concept.read(concept, sizes) for concept in stored["concepts"]]
        self._retries = [version.integer() for version in stored["retries"]]
        before, recent = Concept.read(stored["before_drift"], sizes), stored["recent"]
        self._drift = DriftState(
            cusum=read_cusum(stored["cusum"]),
            before=before.network,
            rate_before=np.array([before.rate], np.float32),
            inputs=recent["inputs"].array(np.float32, EVIDENCE_ROWS, inputs),
            labels=recent["labels"].array(np.int64, EVIDENCE_ROWS, least=0, most=max(classes - 1, 0)),
            errors=recent["errors"].array(np.int64, EVIDENCE_ROWS, least=0, most=1),
        )


@kernel
def _count_errors(network: Network, drift: DriftState, buffers: PassBuffers) -> int:
    errors = 0
    for row in range(len(drift.labels)):
        forward(network, drift.inputs[row], buffers)
        errors += likeliest_class(buffers) != drift.labels[row]
    return errors


@kernel
def _take_steps(
    segment: EncodedSegment,
    first: int,
    version: int,
    retry_at: int,
    network: Network,
    buffers: PassBuffers,
    covariances: tuple[Covariance, Covariance],
    drift: DriftState,
    settings: FilterSettings,
) -> tuple[int, int, int]:
    """Go on until a signal, or until the version is `retry_at`. Returns the next step, version and signal."""
    cusum, gain = drift.cusum[0], np.empty(max(len(buffers.inputs), len(buffers.nodes)), np.float32)
    for step in range(first, len(segment.label)):
        label = segment.label[step]
        if not pass_through(segment, step, network, buffers):
            continue
        wrong, place = likeliest_class(buffers) != label, version % EVIDENCE_ROWS
        if wrong and cusum.total == 0.0:
            copy_weights(network, drift.before)
            drift.rate_before[0] = cusum.rate
        drift.labels[place], drift.errors[place] = label, wrong
        for i in range(segment.inputs.shape[1]):
            drift.inputs[place, i] = segment.inputs[step, i]
        correct(network.hidden, covariances[0], buffers.inputs, buffers.node_errors, gain, settings)
        correct(network.head, covariances[1], buffers.nodes, buffers.output_errors, gain, settings)
        version += 1
        level = update_cusum(cusum, wrong)
        if level != STABLE or version == retry_at:
            return step + 1, version, level
    return len(segment.label), version, STABLE
