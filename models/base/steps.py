"""What a learner is given and what it gives back.

A learner gets a list of steps, each "predict this row" or "learn this row's label", and takes them strictly
in order. So its results never depend on how a stream was cut into batches.

A predict step may write a line of *saved outputs*, such as what each voter said. The caller keeps the line
while the row waits, and gives it back with the row's label. Only the learner knows what its numbers mean.
Lines may grow as the learner does: an older one is padded with zeros on the right. A line of zeros means that
nothing was said about the row.

A learner that `revises` may be given a row's label a second time, with the label that it replaces and the same
saved outputs. It must cope with a row that it never learned, and with a replaced class that it does not know.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys

PREDICT = -1
NOT_REVISED = -1
NOTHING_SAVED: Floats32 = np.zeros((0, 0), np.float32)

DRIFT_LEVELS = ("warning", "drift")
STRUCTURE_CHANGES = ("node_added", "node_pruned", "layer_added", "layer_pruned", "concept_recalled")
OVERFLOWS = ("features", "categories", "classes")


@dataclass(frozen=True, slots=True)
class Steps:
    rows: Rows
    saved: Floats32  # a line for each of the first len(saved) rows, which earlier calls predicted
    row: Ints  # per step, an index into `rows`
    label: Ints  # per step, PREDICT or an index into `names`
    names: Sequence[str]
    previous: Ints | None = (
        None  # per step, NOT_REVISED or the index into `names` of the label that it replaces
    )
    ids: Keys | None = None  # per row, a hash of its id, by which a learner can find a row that it holds


@dataclass(frozen=True, slots=True)
class Signal:
    """A drift, a warning or a change of structure, with the network's size just after it."""

    step: int
    kind: str  # one of DRIFT_LEVELS or STRUCTURE_CHANGES
    version: int
    layers: int
    nodes: int


@dataclass(frozen=True, slots=True)
class Outcome:
    probabilities: Floats  # per predict step, over the learner's classes as they are after the last step
    known: Ints  # per predict step, how many classes were known; 0 means no prediction
    versions: Ints  # per predict step, how many rows had been learned and labels revised
    saved: Floats32  # a line for each row of `Steps.rows`
    signals: list[Signal]


@dataclass(frozen=True, slots=True)
class Structure:
    """A learner's present shape."""

    layers: int  # those that vote
    nodes: int
    parameters: int
    layer_nodes: tuple[int, ...]  # per layer, voting or not
    layer_votes: tuple[float, ...]  # per layer; they sum to 1
    overflow: Mapping[str, int]  # per kind in OVERFLOWS, the values that a cap left unlearned
