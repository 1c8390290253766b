"""ADL's drift test (equations 4.9 to 4.12): has the error rate risen within the last window of labels?

The cut is where the Hoeffding bound on the error rate so far is lowest. The test is one-sided, and compares
the whole window with the part before the cut.
"""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.numeric.jit import inlined, inner_kernel
from driftline.models.storage.stored import Stored

STABLE = -1
WARNING, DRIFT = 0, 1  # as in steps.DRIFT_LEVELS
_CUT_MASK = (1 << 20) - 1  # no window is longer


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


@inner_kernel
def _lowest_bound(totals: Ints, earlier: int, margins: Floats, skipped: int) -> int:
    """The bound's bits, which order as it does. Its last bits say which cut has it, so that the loop vectorises."""
    lowest = 2**63 - 1
    for n in range(len(totals)):
        bound = np.float64((totals[n] - earlier) / (skipped + n + 1) + margins[n])
        lowest = min(lowest, (int(bound.view(np.int64)) | _CUT_MASK) - (skipped + n + 1))
    return lowest


@inner_kernel
def check_drift(test: DriftTest) -> tuple[int, int]:
    """STABLE, WARNING or DRIFT, and how many labels ago the cut lies. A drift empties the test."""
    totals, margins = test.totals, test.margins
    size = min(test.seen[0], len(margins))
    first = (test.seen[0] - size) % len(totals)
    rate = (totals[test.seen[0] % len(totals)] - totals[first]) / max(size, 1)
    before_end = min(size, len(totals) - 1 - first)  # of the ring
    lowest = min(
        _lowest_bound(totals[first + 1 : first + 1 + before_end], totals[first], margins, 0),
        _lowest_bound(totals[: size - before_end], totals[first], margins[before_end:], before_end),
    )
    cut = _CUT_MASK - (lowest & _CUT_MASK)
    cut_rate = (totals[(first + cut) % len(totals)] - totals[first]) / max(cut, 1)
    if cut == size or rate <= cut_rate:
        return STABLE, 0
    evidence = (rate - cut_rate) ** 2 * 2.0 * cut * size / (size - cut)
    if evidence >= test.drift_log:
        test.seen[0] = totals[0] = 0
        return DRIFT, size - cut
    return (WARNING if evidence >= test.warning_log else STABLE), size - cut
