"""The two drift tests."""

import math

import numpy as np
import pytest

from driftline.models.detectors.cusum import CUSUM, EVIDENCE_ROWS, update_cusum
from driftline.models.detectors.drift import DRIFT, STABLE, WARNING, check_drift, new_drift_test, record_error


def errors(seed, *stretches):
    random = np.random.default_rng(seed)
    return np.concatenate([random.random(rows) < rate for rate, rows in stretches])


def filled(wrongs, window=1_000):
    test = new_drift_test(window)
    for wrong in wrongs.tolist():
        record_error(test.totals, test.seen, wrong)
    return test


def by_the_formulas(wrongs):
    size, cuts = len(wrongs), np.arange(1, len(wrongs) + 1)
    rates = wrongs.cumsum() / cuts
    cut = 1 + np.argmin(rates + np.sqrt(math.log(1 / 0.0001) / (2 * cuts)))
    for level, alpha in ((DRIFT, 0.0001), (WARNING, 0.0005)):
        bound = math.sqrt((size - cut) * math.log(1 / alpha) / (2 * cut * size))
        if cut < size and rates[-1] - rates[cut - 1] >= bound:
            return level
    return STABLE


def test_hoeffdings_test_follows_its_formulas_over_the_last_window():
    streams = [errors(seed, (0.2, 500 + seed), (0.42, 150)) for seed in range(60)]
    levels = [check_drift(filled(wrongs, window=400))[0] for wrongs in streams]
    assert levels == [by_the_formulas(wrongs[-400:]) for wrongs in streams]
    assert set(levels) == {STABLE, WARNING, DRIFT}


def test_a_drift_is_located_and_empties_the_test():
    test = filled(errors(0, (0.1, 1_500), (0.6, 200)))
    level, age = check_drift(test)
    assert level == DRIFT and 190 < age < 300
    assert check_drift(test)[0] == STABLE


def test_a_falling_error_rate_is_no_drift():
    assert check_drift(filled(errors(0, (0.6, 500), (0.1, 500))))[0] == STABLE


def watched(wrongs):
    cusum = np.zeros(1, CUSUM).view(np.recarray)[0]
    return [update_cusum(cusum, wrong) for wrong in wrongs.tolist()]


def test_the_cusum_warns_once_and_then_signals_soon_after_a_jump():
    levels = watched(errors(0, (0.1, 1_000), (0.9, 100)))
    drift = levels.index(DRIFT)
    assert 1_000 + EVIDENCE_ROWS // 2 < drift < 1_040
    assert levels[:drift].count(WARNING) == 1


@pytest.mark.parametrize("rate", [0.0, 0.05, 0.5, 1.0])
def test_the_cusum_is_quiet_at_any_steady_rate(rate):
    assert DRIFT not in watched(errors(0, (rate, 20_000)))
