"""What a learner's kernel is given: a run of encoded steps during which no input or class is added."""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.base.steps import DRIFT_LEVELS, STRUCTURE_CHANGES
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.numeric.jit import inlined

KINDS = DRIFT_LEVELS + STRUCTURE_CHANGES
WARNING, DRIFT, NODE_ADDED, NODE_PRUNED, LAYER_ADDED, LAYER_PRUNED, CONCEPT_RECALLED = range(len(KINDS))

Change = tuple[int, int, int, int]  # a step, an index into KINDS, and the layers and nodes after it


class EncodedSegment(NamedTuple):
    """`probabilities` and `saved` may have room for classes still to come: loop over `classes` only."""

    inputs: Floats32  # [step, input], with no NaN; there may be no input at all
    label: Ints  # per step, PREDICT or a class
    previous: Ints  # per step, NOT_REVISED or the class that its label replaces
    row: Ints  # per step, an index into `saved`, `ids` and `starts`
    probabilities: Floats  # [step, class]
    saved: Floats32  # [row, place], the saved outputs; at least as wide as the learner asked for
    ids: Keys  # per row, a hash of its id; 0 if there is none
    classes: int  # at least 1, unless the labels are numbers
    version: int  # labels learned before the first step
    starts: Ints  # the raw cells, as in `Rows`
    keys: Keys
    values: Floats


@inlined
def softmax(scores: Floats, classes: int) -> None:
    """Turn the first `classes` scores into probabilities, in place."""
    if classes == 2:  # the same, without a branch that the processor would often guess wrongly
        gap = scores[1] - scores[0]
        less = math.exp(max(-abs(gap), -40.0))
        scores[0], scores[1] = (
            (less if gap > 0.0 else 1.0) / (1.0 + less),
            (1.0 if gap > 0.0 else less) / (1.0 + less),
        )
        return
    top, total = scores[0], 0.0
    for c in range(1, classes):
        top = max(top, scores[c])
    for c in range(classes):
        # The floor keeps denormal numbers, which are slow, out of everything downstream.
        scores[c] = math.exp(max(scores[c] - top, -40.0)) if scores[c] < top else 1.0
        total += scores[c]
    for c in range(classes):
        scores[c] /= total


def new_log(capacity: int) -> Ints:
    """A table in which a kernel logs up to `capacity` changes. Row 0 holds their count."""
    log = np.empty((1 + capacity, 4), np.int64)
    log[0, 0] = 0
    return log


@inlined
def log_change(log: Ints, step: int, kind: int, layers: int, nodes: int) -> None:
    if log[0, 0] + 1 < len(log):
        log[0, 0] += 1
        line = log[0, 0]
        log[line, 0], log[line, 1], log[line, 2], log[line, 3] = step, kind, layers, nodes


def read_log(log: Ints) -> list[Change]:
    return [tuple(line) for line in log[1 : 1 + log[0, 0]].tolist()]
