"""ADL's drift test takes errors to be independent, but a real stream has good and bad hours.

Their *dispersion* is how many times more the error rate varies, from one block of labels to the next, than chance
would make it. The test asks for more evidence in proportion, so a drift is a change that is unusual for the stream.
"""

from typing import Any

import numpy as np

from driftline.models.detectors.drift import DriftTest, check_drift, record_error
from driftline.models.numeric.jit import inner_kernel

_CAUTION = 0.7
_LEAST_SHARE = 0.03  # of a block in the dispersion

Dispersion = Any  # one record of DISPERSION
DISPERSION = np.dtype(
    [
        ("blocks", "<i8"),
        ("block_labels", "<i8"),  # so far in this block, like the next
        ("block_errors", "<i8"),
        ("last_error_rate", "<f8"),  # in the block before
        ("dispersion", "<f8"),
    ]
)


@inner_kernel
def count_outcome(test: DriftTest, own: Dispersion, wrong: bool, block: int) -> None:
    """One large step between blocks, such as a drift, adds little to the dispersion."""
    record_error(test.totals, test.seen, wrong)
    own.block_errors += wrong
    own.block_labels += 1
    if own.block_labels < block:
        return
    rate, last = own.block_errors / own.block_labels, own.last_error_rate
    if own.blocks > 0:
        mean = (rate + last) / 2.0
        by_chance = 2.0 * (mean * (1.0 - mean) + 0.01) / block
        ratio = min((rate - last) ** 2 / by_chance, 5.0 * own.dispersion)
        share = max(1.0 / (own.blocks + 6), _LEAST_SHARE)
        own.dispersion = max(own.dispersion + share * (ratio - own.dispersion), 0.5)
    own.last_error_rate, own.block_errors, own.block_labels = rate, 0, 0
    own.blocks += 1


@inner_kernel
def check_with_caution(test: DriftTest, own: Dispersion) -> tuple[int, int]:
    """As `check_drift`."""
    caution = max(_CAUTION * (own.dispersion - 0.5), 1.0)
    warning_log, drift_log = caution * test.warning_log, caution * test.drift_log
    return check_drift(DriftTest(test.totals, test.seen, test.margins, warning_log, drift_log))
