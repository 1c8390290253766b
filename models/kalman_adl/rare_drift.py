"""Drift tests for rare classes, whose changes barely move the share of wrong answers.

Each is ADL's test, run on the labels of the rare classes alone. Their "errors" are:

- a *miss*: the row was not told apart from the rest when it arrived. More of these mean a new pattern.
- a short *gap*: the label came soon after the last rare one. More of these mean a higher rate.

A reported label counts when it comes, and a default counts only towards the gaps. So a default that is later
revised misleads neither test.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.detectors.drift import DRIFT, STABLE, DriftTest, new_drift_test
from driftline.models.kalman_adl.dispersion import DISPERSION, check_with_caution, count_outcome
from driftline.models.numeric.arrays import Floats, Records
from driftline.models.numeric.jit import inner_kernel

_COMMON = 0.8  # the share of a class from which the others are watched
_TOLD_APART = 2.0  # times the class's prior
_MEDIAN_GAP = 0.7  # in rare labels that the prior expects
_WINDOW, _BLOCK, _PERIOD = 1_000, 25, 5  # in rare labels
_FIRST_BLOCKS = 4  # that only measure the dispersion


class RareTests(NamedTuple):
    misses: DriftTest
    gaps: DriftTest
    dispersions: Records  # a DISPERSION for each test
    gap: Floats  # one number: the rare labels that the prior has expected since the last

    @classmethod
    def empty(cls, warning_alpha: float, drift_alpha: float) -> Self:
        dispersions = np.zeros(2, DISPERSION)
        dispersions["dispersion"] = 1.0
        misses, gaps = (new_drift_test(_WINDOW, warning_alpha, drift_alpha) for _ in range(2))
        return cls(misses, gaps, dispersions, np.zeros(1))


@inner_kernel
def watch_rare_classes(tests: RareTests, commonest: float, prior: float, chance: float) -> int:
    """STABLE, WARNING or DRIFT, for a label that has this `prior`, and was given `chance` when its row arrived."""
    if commonest < _COMMON:
        return STABLE
    tests.gap[0] += max(1.0 - commonest, 0.0)
    if prior > 0.5:
        return STABLE
    of_misses, of_gaps = tests.dispersions[0], tests.dispersions[1]
    count_outcome(tests.misses, of_misses, chance < _TOLD_APART * prior, _BLOCK)
    count_outcome(tests.gaps, of_gaps, tests.gap[0] < _MEDIAN_GAP, _BLOCK)
    tests.gap[0] = 0.0
    if of_gaps.blocks < _FIRST_BLOCKS or of_gaps.block_labels % _PERIOD:
        return STABLE
    level = max(check_with_caution(tests.misses, of_misses)[0], check_with_caution(tests.gaps, of_gaps)[0])
    if level == DRIFT:
        restart_rare_tests(tests)
    return level


@inner_kernel
def restart_rare_tests(tests: RareTests) -> None:
    """So that one change is announced once."""
    tests.misses.seen[0] = tests.misses.totals[0] = tests.gaps.seen[0] = tests.gaps.totals[0] = 0
