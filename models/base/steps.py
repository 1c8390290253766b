"""What a learner is given and what it gives back.

A learner gets a list of steps, each "predict this row" or "learn this row's label", and takes them strictly
in order. So its results never depend on how a stream was cut into batches.

While a row waits for its label it keeps a *memo* of what was said about it: float32, of shape
(1 + classes, lanes). Lane 0 is the same for every learner: `memo[0, 0]` is the number of classes known at the
time, and `memo[1 + c, 0]` the probability sent for class c. The other lanes are the learner's own, for its
voters, but of the first line only `memo[0, 1]` is kept. A memo from a time of fewer classes is padded with
zeros, and one of all zeros means "nothing said".
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Floats32, Ints

PREDICT = -1

DRIFT_LEVELS = ("warning", "drift")
STRUCTURE_CHANGES = ("node_added", "node_pruned", "layer_added", "layer_pruned", "concept_recalled")
OVERFLOWS = ("features", "categories", "classes")


@dataclass(frozen=True, slots=True)
class Steps:
    rows: Rows
    memos: Floats32  # of the first len(memos) rows, which earlier calls predicted; may have fewer classes
    row: Ints  # per step, an index into `rows`
    label: Ints  # per step, PREDICT or an index into `names`
    names: Sequence[str]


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
    versions: Ints  # per predict step, how many labels had been learned
    memos: Floats32  # per row of `Steps.rows`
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
