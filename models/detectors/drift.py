"""ADL's drift test (equations 4.9 to 4.12): has the error rate risen within the last window of labels?

The cut is where the Hoeffding bound on the error rate so far is lowest. The test is one-sided, and compares
the whole window with the part before the cut.
"""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.storage.stored import Stored

STABLE = -1
WARNING, DRIFT = 0, 1  # as in steps.DRIFT_LEVELS


class DriftTest(NamedTuple):
    totals: Ints  # a ring: slot n, modulo its length, holds the errors among the first n labels
    seen: Ints  # one number: labels since the test was last emptied
    margins: Floats  # per cut, Hoeffding's bound
    warning_log: float  # ln(1/α)
    drift_log: float


def new_drift_test(
    window: int = 1_000, warning_alpha: float = 0.0005, drift_alpha: float = 0.0001
) -> DriftTest:
    """Only `totals` and `seen` change afterwards."""
    drift_log = -math.log(drift_alpha)
    margins = np.sqrt(drift_log / (2.0 * np.arange(1, window + 1)))
    totals = np.zeros(window + 1, np.int64)
    return DriftTest(totals, np.zeros(1, np.int64), margins, -math.log(warning_alpha), drift_log)


def recent_errors(test: DriftTest) -> Flags:
    """The test's whole state: whether each label in its window was predicted wrongly, oldest first."""
    slots = np.arange(max(test.seen[0] - len(test.margins), 0), test.seen[0] + 1) % len(test.totals)
    return np.asarray(np.diff(test.totals[slots]) > 0)


def restore_errors(test: DriftTest, stored: Stored) -> None:
    """Fill a new test with what `recent_errors` gave."""
    errors = stored.array(np.bool_, None)[-len(test.margins) :]
    test.totals[1 : 1 + len(errors)], test.seen[0] = errors.cumsum(), len(errors)


@inlined
def record_error(totals: Ints, seen: Ints, wrong: bool) -> None:
    slot = seen[0] % len(totals)
    totals[slot + 1 if slot + 1 < len(totals) else 0] = totals[slot] + wrong
    seen[0] += 1


@kernel
def check_drift(test: DriftTest) -> tuple[int, int]:
    """STABLE, WARNING or DRIFT, and how many labels ago the cut lies. A drift empties the test."""
    totals, margins = test.totals, test.margins
    size = min(test.seen[0], len(margins))
    first = (test.seen[0] - size) % len(totals)
    rate = (totals[test.seen[0] % len(totals)] - totals[first]) / max(size, 1)
    cut, cut_rate, count = size, rate, size - 1
    while count > 0:
        slot = first + count if first + count < len(totals) else first + count - len(totals)
        errors = totals[slot] - totals[first]
        excess = errors - max((cut_rate + margins[cut - 1] - margins[count - 1]) * count, 0.0)
        if excess < 0.0:
            cut, cut_rate = count, errors / count
        count -= max(int(excess), 1)  # a label less is at most an error less, so no cut between is lower
    if cut == size or rate <= cut_rate:
        return STABLE, 0
    evidence = (rate - cut_rate) ** 2 * 2.0 * cut * size / (size - cut)
    if evidence >= test.drift_log:
        test.seen[0] = totals[0] = 0
        return DRIFT, size - cut
    return (WARNING if evidence >= test.warning_log else STABLE), size - cut
