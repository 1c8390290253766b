"""The drift tests of `kalman-adl` on a class of 1 row in 100."""

import numpy as np
import pytest

from driftline.models import KalmanADL
from tests.models.streams import plane, play

ROWS, CHANGE = 90_000, 60_000


def drifts(log_odds_after):
    features, _ = plane(ROWS)
    log_odds = np.where(np.arange(ROWS) < CHANGE, 2 * features[:, 0] - 6.4, log_odds_after(*features.T[:2]))
    random = np.random.default_rng(1)
    labels = random.logistic(size=ROWS) < log_odds
    provisional = labels & (random.random(ROWS) < 0.5)
    return play(KalmanADL(), features, labels, delay=8_000, provisional=provisional).versions("drift")


@pytest.mark.parametrize(
    "log_odds_after",
    [lambda a, b: 2 * b - 6.4, lambda a, b: 2 * a - 4.9],
    ids=["another pattern", "a higher rate"],
)
def test_a_change_in_a_rare_class_is_a_drift(log_odds_after):
    found = drifts(log_odds_after)
    assert 1 <= len(found) <= 2 and CHANGE < found[0] < CHANGE + 12_000


def test_a_steady_rare_class_gives_no_drift_though_half_of_its_labels_are_revisions():
    assert drifts(lambda a, b: 2 * a - 6.4) == []
