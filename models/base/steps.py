"""What a learner is given and what it gives back.

A learner gets a list of steps, each "predict this row" or "learn this row's label", and takes them strictly
in order. So its results never depend on how a stream was cut into batches.

A predict step may write a line of *saved outputs*, such as what each voter said. The caller keeps the line
while the row waits, and gives it back with the row's label. Only the learner knows what its numbers mean.
Lines may grow as the learner does: an older one is padded with zeros on the right. A line of zeros means that
nothing was said about the row.

A learner that `revises` may be given a row's label a second time, with the label that it replaces and the same
saved outputs. It must cope with a row that it never learned, and with a replaced class that it does not know.

A label that is a number travels as the bits of its float64. PREDICT and NOT_REVISED are then the bits of a NaN,
and other negative values are ordinary labels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys

PREDICT = -1
NOT_REVISED = -1
NOTHING_SAVED: Floats32 = np.zeros((0, 0), np.float32)

QUANTILES = (0.1, 0.5, 0.9)
NUMBER_OUTPUTS = 1 + len(QUANTILES)  # the expected value comes first

DRIFT_LEVELS = ("warning", "drift")
STRUCTURE_CHANGES = ("node_added", "node_pruned", "layer_added", "layer_pruned", "concept_recalled")
OVERFLOWS = ("features", "categories", "classes")


def number_labels(numbers: ArrayLike) -> Ints:
    """Finite numbers as `Steps.label` holds them."""
    return np.array(numbers, np.float64).view(np.int64)


def label_numbers(labels: ArrayLike) -> Floats:
    """The reverse of `number_labels`. PREDICT gives NaN."""
    return np.array(labels, np.int64).view(np.float64)


@dataclass(frozen=True, slots=True)
class Steps:
    rows: Rows
    saved: Floats32  # a line for each of the first len(saved) rows, which earlier calls predicted
    row: Ints  # per step, an index into `rows`
    label: Ints  # per step, PREDICT, or an index into `names`, or a number's bits
    names: Sequence[str]
    previous: Ints | None = None  # per step, NOT_REVISED or the label that it replaces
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
    """For a number, a line of `probabilities` is the NUMBER_OUTPUTS, and `known` is their count or 0."""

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
