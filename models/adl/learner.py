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
from typing import NamedTuple

import numpy as np

from driftline.models.adl.network import Stack, fan_in, pass_up
from driftline.models.adl.training import train_layer
from driftline.models.adl.votes import Votes
from driftline.models.base.learner import Learner
from driftline.models.base.segment import (
    DRIFT,
    LAYER_ADDED,
    LAYER_PRUNED,
    NODE_ADDED,
    WARNING,
    Change,
    EncodedSegment,
    said,
    send,
)
from driftline.models.base.settings import Settings, between, one_of
from driftline.models.base.steps import PREDICT
from driftline.models.detectors.drift import DriftTest, check_drift, new_drift_test, record_error
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree

Event = tuple[int, int, int]  # a Change without its step

_ERA_LANE = 1  # a memo's note of the era in which its row was predicted; each drift starts an era
_PAPER_RATE = 0.01
_FEWEST_ROWS_TO_COMPARE = 10  # any two outputs are correlated over two rows


@dataclass(frozen=True, kw_only=True)
class ADLSettings(Settings):
    chunk: int = between(1, 100_000, default=500)
    max_nodes: int = between(1, 1_024, default=32)  # per layer
    max_layers: int = between(1, 64, default=8)
    drift_window: int = between(1, 100_000, default=1_000)
    drift_alpha: float = between(1e-300, 1, default=0.0001)
    warning_alpha: float = between(1e-300, 1, default=0.0005)
    redundancy: float = between(0, 1, default=0.05)
    wiring: str = one_of("inputs", "paper")
    rate: str = one_of("falling", "paper")
    vote: str = one_of("error", "paper")


class Chunk(NamedTuple):
    inputs: Floats32
    labels: Ints


class ADL(Learner):
    """Autonomous Deep Learning: grows and prunes its nodes, and adds a layer at each drift."""

    name = "adl"
    settings_type = ADLSettings
    settings: ADLSettings

    @property
    def lanes(self) -> int:
        return 2

    def _start(self) -> None:
        settings = self.settings
        self._stack = Stack.empty(settings.max_nodes, inputs_to_all=settings.wiring == "inputs")
        self._votes = Votes(paper=settings.vote == "paper")
        self._test = new_drift_test(settings.drift_window, settings.warning_alpha, settings.drift_alpha)
        self._chunk = Chunk(np.zeros((settings.chunk, 0), np.float32), np.zeros(settings.chunk, np.int64))
        self._warned = _copied(self._chunk, 0)  # the last chunk, if it gave a warning
        self._sums: Floats = np.zeros((2, 0))  # over whole chunks, of each input and of its square
        self._era = 1

    def _widen(self, inputs: int, classes: int) -> None:
        self._stack = self._stack.widened(inputs, classes, class_bias=-min(math.log1p(self.version), 5.0))
        self._sums = grown(self._sums, (2, inputs))
        self._chunk, self._warned = (
            Chunk(grown(chunk.inputs, (len(chunk.labels), inputs)), chunk.labels)
            for chunk in (self._chunk, self._warned)
        )

    def _advance(self, piece: EncodedSegment) -> Iterator[Change]:
        learns = (piece.label != PREDICT).nonzero()[0]
        first, learned = 0, self.version
        while first < len(piece.label):
            due = self._next_lesson(learned)
            reached = due - piece.version <= len(learns)
            last = int(learns[due - piece.version - 1]) + 1 if reached else len(piece.label)
            asked = piece.inputs[first:last].compress(piece.label[first:last] == PREDICT, axis=0)
            outputs = pass_up(self._stack, asked, len(self._stack.nodes), False)[0]
            _take_steps(
                piece, first, last, outputs, self._votes.shares, self._chunk, learned, self._test, self._era
            )
            if reached:
                events = self._learn_chunk(due) if due >= self.settings.chunk else self._learn_early(due)
                yield from ((last - 1, *event) for event in events)
            first, learned = last, due

    def _next_lesson(self, learned: int) -> int:
        """At the end of each chunk. Within the first, four times for each doubling of the labels."""
        chunk = self.settings.chunk
        period = chunk if learned >= chunk else 1 << max(learned.bit_length() - 3, 0)
        due = (learned // period + 1) * period
        return due if learned >= chunk else min(due, chunk)

    def _learn_early(self, learned: int) -> Iterator[Event]:
        if not len(self._stack.nodes):
            self._add_layer()
        chunk = _copied(self._chunk, learned)
        return self._train(chunk, _sums_of(chunk.inputs) / learned)

    def _learn_chunk(self, learned: int) -> Iterator[Event]:
        if not len(self._stack.nodes):
            self._add_layer()
        chunk, warned = self._chunk, self._warned
        self._sums += _sums_of(chunk.inputs)
        outputs = pass_up(self._stack, chunk.inputs, len(self._stack.nodes), False)[0]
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
            if len(self._stack.nodes) < self.settings.max_layers:
                self._add_layer()
                yield self._event(LAYER_ADDED)
                chunk = Chunk(
                    np.vstack((warned.inputs, chunk.inputs)), np.append(warned.labels, chunk.labels)
                )
        yield from self._train(chunk, self._sums / learned)

    def _add_layer(self) -> None:
        self._stack = self._stack.deepened(self._generator)
        self._votes.add_layer()

    def _prune_layer(self, layer: int) -> Event:
        self._stack = self._stack.lowest(self._votes.mute(layer))
        return self._event(LAYER_PRUNED)

    def _train(self, chunk: Chunk, moments: Floats) -> Iterator[Event]:
        rows = len(chunk.labels)
        falling = 2.0 * (1.0 - np.arange(rows) / rows)
        rates = _PAPER_RATE * (falling if self.settings.rate == "falling" else np.ones(rows))
        mean, variance = moments[0], np.maximum(moments[1] - moments[0] ** 2, 0.0)
        typical = (mean / np.sqrt(1.0 + np.pi * variance / 8.0)).astype(np.float32)
        _, layers, nodes = self._event(NODE_ADDED)
        for change in train_layer(self._stack, self._votes.winner, *chunk, rates, typical, self._generator):
            nodes += 1 if change == NODE_ADDED else -1
            yield change, layers, nodes

    def _event(self, kind: int) -> Event:
        return kind, sum(self._votes.voting.tolist()), sum(self._stack.nodes.tolist())

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        nodes, voting = self._stack.nodes, self._votes.voting
        hidden = sum(count * (1 + fan_in(self._stack, layer)) for layer, count in enumerate(nodes))
        return voting.sum(), nodes, self._votes.shares, hidden + (1 + nodes[voting]).sum() * len(self.classes)

    def _state(self) -> Tree:
        return {
            "stack": self._stack._asdict(),
            "votes": self._votes.state(),
            "errors": {"totals": self._test.totals, "seen": self._test.seen},
            "chunk": self._chunk._asdict(),
            "warned": self._warned._asdict(),
            "sums": self._sums,
            "era": self._era,
        }

    def _restore(self, state: Tree) -> None:
        self._stack = Stack(**state["stack"])
        self._votes.restore(state["votes"])
        self._test = self._test._replace(**state["errors"])
        self._chunk, self._warned = Chunk(**state["chunk"]), Chunk(**state["warned"])
        self._sums, self._era = state["sums"], state["era"]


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
    piece: EncodedSegment,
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
    memos, probabilities, asked = piece.memos, piece.probabilities, 0
    for step in range(first, last):
        row, label = piece.row[step], piece.label[step]
        if label == PREDICT:
            for layer in range(len(shares)):
                for c in range(piece.classes):
                    probabilities[step, c] += shares[layer] * outputs[layer, asked, c]
            send(memos, row, probabilities, step, piece.classes)
            memos[row, 0, _ERA_LANE] = era
            asked += 1
            continue
        # What was predicted before the last drift would raise the same alarm again.
        if memos[row, 0, _ERA_LANE] == era:
            record_error(test.totals, test.seen, said(memos, row, 0, piece.classes) != label)
        place = learned % len(chunk.labels)
        chunk.labels[place] = label
        for i in range(piece.inputs.shape[1]):
            chunk.inputs[place, i] = piece.inputs[step, i]
        learned += 1
