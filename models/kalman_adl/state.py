"""All that `kalman-adl` holds, as arrays that its kernels can take. Snapshots store them by these names."""

from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.base.segment import note
from driftline.models.detectors.drift import DriftTest
from driftline.models.kalman_adl.ensemble import EnsembleWeights, Tally
from driftline.models.kalman_adl.layers import Stack
from driftline.models.kalman_adl.voters.frozen_layers import Copies, Frozen
from driftline.models.kalman_adl.voters.label_history import History
from driftline.models.kalman_adl.voters.live_layers import Training
from driftline.models.kalman_adl.voters.neighbours import Memory, Search
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints, Records
from driftline.models.numeric.growing import aligned_zeros
from driftline.models.numeric.jit import kernel_without_refcounts
from driftline.models.numeric.simd import WIDTH

State = Any  # one record of STATE
STATE = np.dtype(
    [
        ("learned", "<i8"),  # labels; the next two are times in that count
        ("next_warning_at", "<i8"),  # at the earliest
        ("next_recall_at", "<i8"),
        ("recalled", "<i8"),  # the frozen layer last announced, for as long as it has a say
        ("recall_lead", "<f8"),  # in loss, of the quick vote's result over the live answer
        ("trust", "<f8"),  # the slow vote for that result
    ]
)


class ModelState(NamedTuple):
    state: Records  # one STATE
    live: Stack
    training: Training
    memory: Memory
    history: History
    ballot: EnsembleWeights
    copies: Copies
    frozen: Frozen
    drift_test: DriftTest

    def widened(self, inputs: int, classes: int) -> "ModelState":
        return self._replace(
            live=self.live.widened(inputs, classes),
            training=self.training.widened(inputs),
            memory=self.memory.widened(inputs),
            history=self.history.widened(classes),
            copies=self.copies.widened(inputs, classes),
            frozen=self.frozen.widened(inputs, classes),
        )


class Workspace(NamedTuple):
    """Room to work in. Nothing here outlasts a step."""

    features: Floats32
    inputs: Floats32  # a part of `features`
    work: Floats32
    opinions: Floats32
    output: Floats
    answer: Floats  # of the live voters together
    search: Search
    tally: Tally

    @classmethod
    def of(cls, parts: ModelState) -> Self:
        (_, with_bias, room), (_, classes, width) = parts.live.hidden.shape, parts.live.heads.shape
        features, work = aligned_zeros((2, width), np.float32)
        opinions = aligned_zeros((classes, WIDTH), np.float32)
        features[room] = 1.0
        output, answer = np.zeros((2, classes))
        inputs = features[room + 1 : room + with_bias]
        return cls(
            features, inputs, work, opinions, output, answer, Search.within(parts.memory), Tally.of(classes)
        )


class ChangeLog(NamedTuple):
    """Where changes are noted, with what it takes to tell the network's size."""

    log: Ints
    live_nodes: Ints
    frozen_nodes: Ints
    frozen_voting: Flags


@kernel_without_refcounts
def announce(journal: ChangeLog, step: int, kind: int) -> None:
    layers = nodes = 0
    for layer in range(len(journal.live_nodes)):
        layers, nodes = layers + 1, nodes + journal.live_nodes[layer]
    for place in range(len(journal.frozen_nodes)):
        layers, nodes = layers + journal.frozen_voting[place], nodes + journal.frozen_nodes[place]
    note(journal.log, step, kind, layers, nodes)
