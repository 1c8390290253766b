"""`adl`: Autonomous Deep Learning (Ashfahani and Pratama), a network that builds itself.

Labels are gathered into chunks. For each chunk it updates the layers' votes, prunes redundant layers, tests
for drift, adds a layer if there is one, and trains the winning layer, whose nodes grow and are pruned as it
goes. Between chunks the network stands still.

>>> ADL(seed=0).partial_fit([[0.0], [1.0]] * 100, ["low", "high"] * 100).predict([[0.9]]).tolist()
['high']
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from driftline.models.adl.network import Network, fan_in, forward
from driftline.models.adl.training import train_layer
from driftline.models.adl.votes import Votes
from driftline.models.base.network_learner import NetworkLearner
from driftline.models.base.segment import (
    DRIFT,
    LAYER_ADDED,
    LAYER_PRUNED,
    NODE_ADDED,
    WARNING,
    Change,
    EncodedSegment,
)
from driftline.models.base.settings import Settings, between, one_of
from driftline.models.base.steps import PREDICT
from driftline.models.detectors.drift import (
    DriftTest,
    check_drift,
    new_drift_test,
    recent_errors,
    record_error,
    restore_errors,
)
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import ADL_NETWORK, FORMAT_1, adl_saved_from_1
from driftline.models.storage.stored import Stored

Event = tuple[int, int, int]  # a Change without its step

_ERA, _PREDICTED = range(2)  # the saved outputs: 1 more than the drifts so far, and 1 more than the class
_PAPER_RATE = 0.01
_FEWEST_ROWS_TO_COMPARE = 10  # any two outputs are correlated over two rows


@dataclass(frozen=True, kw_only=True)
class ADLSettings(Settings):
    chunk: int = between(1, 100_000, default=500)
    max_nodes: int = between(1, 1_024, default=32, adjustable=True)  # per layer
    max_layers: int = between(1, 64, default=8, adjustable=True)
    drift_window: int = between(1, 100_000, default=1_000, adjustable=True)
    drift_alpha: float = between(1e-300, 1, default=0.0001, adjustable=True)
    warning_alpha: float = between(1e-300, 1, default=0.0005, adjustable=True)
    redundancy: float = between(0, 1, default=0.05, adjustable=True)
    wiring: str = one_of("inputs", "paper")
    rate: str = one_of("falling", "paper", adjustable=True)
    vote: str = one_of("error", "paper", adjustable=True)


class Chunk(NamedTuple):
    inputs: Floats32
    labels: Ints

    def state(self) -> Tree:
        return {"inputs": self.inputs, "labels": self.labels}

    @classmethod
    def read(cls, stored: Stored, rows: int | None, inputs: int, classes: int) -> Self:
        labels = stored["labels"].array(np.int64, rows, least=0, most=classes - 1)
        return cls(stored["inputs"].array(np.float32, len(labels), inputs), labels)


class ADL(NetworkLearner):
    """Autonomous Deep Learning: grows and prunes its nodes, and adds a layer at each drift."""

    name = "adl"
    settings_type = ADLSettings
    settings: ADLSettings
    schema = ADL_NETWORK
    saved_layout = "era-and-class"

    def _saved_width(self, classes: int) -> int:
        return 2

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        return adl_saved_from_1(saved) if layout == FORMAT_1 else super().upgrade_saved(layout, saved)

    def _start(self) -> None:
        settings = self.settings
        self._network = Network.empty(settings.max_nodes, inputs_to_all=settings.wiring == "inputs")
        self._votes = Votes(paper=settings.vote == "paper")
        self._test = new_drift_test(settings.drift_window, settings.warning_alpha, settings.drift_alpha)
        self._chunk = Chunk(np.zeros((settings.chunk, 0), np.float32), np.zeros(settings.chunk, np.int64))
        self._warned = _copied(self._chunk, 0)  # the last chunk, if it gave a warning
        self._sums: Floats = np.zeros((2, 0))  # over whole chunks, of each input and of its square
        self._era = 1

    def _widen(self, inputs: int, classes: int) -> None:
        self._network = self._network.widened(inputs, classes, class_bias=-min(math.log1p(self.version), 5.0))
        self._sums = grown(self._sums, (2, inputs))
        self._chunk, self._warned = (
            Chunk(grown(chunk.inputs, (len(chunk.labels), inputs)), chunk.labels)
            for chunk in (self._chunk, self._warned)
        )

    def _reset_input(self, column: int) -> None:
        self._network.weights[..., 1 + column] = 0.0
        self._sums[:, column] = 0.0

    def _advance(self, segment: EncodedSegment) -> Iterator[Change]:
        learns = (segment.label != PREDICT).nonzero()[0]
        first, learned = 0, self.version
        while first < len(segment.label):
            due = self._next_training(learned)
            reached = due - segment.version <= len(learns)
            last = int(learns[due - segment.version - 1]) + 1 if reached else len(segment.label)
            asked = segment.inputs[first:last].compress(segment.label[first:last] == PREDICT, axis=0)
            outputs = forward(self._network, asked, len(self._network.nodes), False)[0]
            _take_steps(
                segment, first, last, outputs, self._votes.shares, self._chunk, learned, self._test, self._era
            )
            if reached:
                events = self._learn_chunk(due) if due >= self.settings.chunk else self._learn_early(due)
                yield from ((last - 1, *event) for event in events)
            first, learned = last, due

    def _next_training(self, learned: int) -> int:
        """The version at the end of this chunk. The first chunk also trains four times for each doubling."""
        chunk = self.settings.chunk
        period = chunk if learned >= chunk else 1 << max(learned.bit_length() - 3, 0)
        due = (learned // period + 1) * period
        return due if learned >= chunk else min(due, chunk)

    def _learn_early(self, learned: int) -> Iterator[Event]:
        if not len(self._network.nodes):
            self._add_layer()
        chunk = _copied(self._chunk, learned)
        return self._train(chunk, _sums_of(chunk.inputs) / learned)

    def _learn_chunk(self, learned: int) -> Iterator[Event]:
        if not len(self._network.nodes):
            self._add_layer()
        chunk, warned = self._chunk, self._warned
        self._sums += _sums_of(chunk.inputs)
        outputs = forward(self._network, chunk.inputs, len(self._network.nodes), False)[0]
        self._votes.score(outputs, chunk.labels)
        threshold = self.settings.redundancy if len(chunk.labels) >= _FEWEST_ROWS_TO_COMPARE else 0.0
        while (layer := self._votes.redundant_layer(outputs, threshold)) is not None:
            yield self._prune_layer(layer)
        level = check_drift(self._test)[0]
        self._warned = _copied(chunk, len(chunk.labels) if level == WARNING else 0)
        if level in (WARNING, DRIFT):
            yield self._event(level)
        if level == DRIFT:
            self._era += 1
            if len(self._network.nodes) < self.settings.max_layers:
                self._add_layer()
                yield self._event(LAYER_ADDED)
                chunk = Chunk(
                    np.vstack((warned.inputs, chunk.inputs)), np.append(warned.labels, chunk.labels)
                )
        yield from self._train(chunk, self._sums / learned)

    def _add_layer(self) -> None:
        self._network = self._network.deepened(self._generator)
        self._votes.add_layer()

    def _prune_layer(self, layer: int) -> Event:
        self._network = self._network.lowest(self._votes.remove_vote(layer))
        return self._event(LAYER_PRUNED)

    def _train(self, chunk: Chunk, moments: Floats) -> Iterator[Event]:
        rows = len(chunk.labels)
        falling = 2.0 * (1.0 - np.arange(rows) / rows)
        rates = _PAPER_RATE * (falling if self.settings.rate == "falling" else np.ones(rows))
        mean, variance = moments[0], np.maximum(moments[1] - moments[0] ** 2, 0.0)
        typical = (mean / np.sqrt(1.0 + np.pi * variance / 8.0)).astype(np.float32)
        _, layers, nodes = self._event(NODE_ADDED)
        for change in train_layer(self._network, self._votes.winner, *chunk, rates, typical, self._generator):
            nodes += 1 if change == NODE_ADDED else -1
            yield change, layers, nodes

    def _event(self, kind: int) -> Event:
        return kind, sum(self._votes.voting.tolist()), sum(self._network.nodes.tolist())

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        nodes, voting = self._network.nodes, self._votes.voting
        hidden = sum(count * (1 + fan_in(self._network, layer)) for layer, count in enumerate(nodes))
        return voting.sum(), nodes, self._votes.shares, hidden + (1 + nodes[voting]).sum() * len(self.classes)

    def _state(self) -> Tree:
        return {
            "layers": self._network.state(),
            "votes": self._votes.state(),
            "errors": recent_errors(self._test),
            "chunk": _copied(self._chunk, self.version % self.settings.chunk).state(),
            "warned": self._warned.state(),
            "sums": self._sums,
            "era": self._era,
        }

    def _restore(self, stored: Stored) -> None:
        inputs, classes, filled = self._encoder.width, len(self.classes), self.version % self.settings.chunk
        layers = stored["layers"].items(min(self.version, 1), self.settings.max_layers)
        self._widen(inputs, classes)
        self._network = self._network.with_layers(layers)
        self._votes.restore(stored["votes"], len(layers))
        restore_errors(self._test, stored["errors"])
        self._chunk.inputs[:filled], self._chunk.labels[:filled] = Chunk.read(
            stored["chunk"], filled, inputs, classes
        )
        self._warned = Chunk.read(stored["warned"], None, inputs, classes)
        self._sums, self._era = stored["sums"].array(np.float64, 2, inputs), stored["era"].integer(least=1)


def _copied(chunk: Chunk, rows: int) -> Chunk:
    return Chunk(chunk.inputs[:rows].copy(), chunk.labels[:rows].copy())


@kernel
def _sums_of(inputs: Floats32) -> Floats:
    sums = np.zeros((2, inputs.shape[1]))
    for row in inputs:
        for i, value in enumerate(row):
            sums[0, i] += value
            sums[1, i] += np.float64(value) ** 2
    return sums


@kernel
def _take_steps(
    segment: EncodedSegment,
    first: int,
    last: int,
    outputs: Floats,
    shares: Floats,
    chunk: Chunk,
    learned: int,
    test: DriftTest,
    era: int,
) -> None:
    """Mix the layers' `outputs` for each predict step, and put each label into the chunk."""
    saved, probabilities, asked = segment.saved, segment.probabilities, 0
    for step in range(first, last):
        row, label = segment.row[step], segment.label[step]
        if label == PREDICT:
            for layer in range(len(shares)):
                for c in range(segment.classes):
                    probabilities[step, c] += shares[layer] * outputs[layer, asked, c]
            predicted = 0
            for c in range(segment.classes):
                predicted = c if probabilities[step, c] > probabilities[step, predicted] else predicted
            saved[row, _ERA], saved[row, _PREDICTED] = era, 1 + predicted
            asked += 1
            continue
        # What was predicted before the last drift would raise the same alarm again.
        if saved[row, _ERA] == era:
            record_error(test.totals, test.seen, saved[row, _PREDICTED] != 1 + label)
        place = learned % len(chunk.labels)
        chunk.labels[place] = label
        for i in range(segment.inputs.shape[1]):
            chunk.inputs[place, i] = segment.inputs[step, i]
        learned += 1
