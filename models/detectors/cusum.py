"""A quick test for an abrupt rise in the error rate: a cumulative sum of log-likelihood ratios.

It weighs the running error rate p against p + 0.4·(1 − p). The sum rests at 0 while p fits.
"""

import math
from typing import Any

import numpy as np

from driftline.models.detectors.drift import DRIFT, STABLE, WARNING
from driftline.models.numeric.arrays import Records
from driftline.models.numeric.jit import inlined
from driftline.models.storage.stored import Stored

EVIDENCE_ROWS = 20  # the fewest labels between the sum's leaving 0 and a drift
_RISE = 0.4
_WARNING_LEVEL, _DRIFT_LEVEL = 9.0, 13.0
_MEMORY = 200.0  # of the running rate, in labels

Cusum = Any  # one record of CUSUM; all zeros is a fresh one
CUSUM = np.dtype([("rate", "<f8"), ("count", "<f8"), ("total", "<f8"), ("rows", "<i8"), ("warned", "<i8")])


def read_cusum(stored: Stored) -> Records:
    """The one checked record that `columns_of` stored."""
    return stored.columns(CUSUM, 1, rate=(0, 1), count=(0, math.inf), total=(0, math.inf), rows=(0, 2**62))


@inlined
def log_likelihood_ratio(rate: float, errors: int, rows: int) -> float:
    """The evidence that so many errors come from a risen rate, and not from `rate`."""
    usual = max(rate, 0.02)
    return errors * math.log(1.0 + _RISE * (1.0 - usual) / usual) + (rows - errors) * math.log(1.0 - _RISE)


@inlined
def update_cusum(cusum: Cusum, wrong: bool) -> int:
    """Take in one label's outcome, and give STABLE, WARNING (once a climb) or DRIFT."""
    if cusum.count >= EVIDENCE_ROWS:
        cusum.total = max(cusum.total + log_likelihood_ratio(cusum.rate, int(wrong), 1), 0.0)
    cusum.count = min(cusum.count + 1.0, _MEMORY)
    cusum.rate += (wrong - cusum.rate) / cusum.count
    if cusum.total == 0.0:
        cusum.rows = cusum.warned = 0
        return STABLE
    cusum.rows += 1
    if cusum.total > _DRIFT_LEVEL and cusum.rows >= EVIDENCE_ROWS:
        return DRIFT
    if cusum.total > _WARNING_LEVEL and not cusum.warned:
        cusum.warned = 1
        return WARNING
    return STABLE
