"""The trees of `kalman-adl`, and the rest that a part takes when it earns nothing."""

import numpy as np

from driftline.models import KalmanADL
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.kalman_adl.trees.forest import TREES
from tests.models.streams import plane, play


def thresholds(count, seed=0):
    """Long-tailed columns, and four classes that a few thresholds decide."""
    features = np.exp(1.5 * np.random.default_rng(seed).normal(size=(count, 8)))
    a, b, c, d = features.T[:4]
    return features, np.select([a > 30, (b > 2) & (c > 2), (d > 0.8) & (d < 1.1)], [1, 2, 3], 0)


def trees_grown(learner):
    return learner.snapshot()["network"]["trees"]["boosting"]["grown"].item()


def test_thresholds_are_found_in_long_tails():
    stream = thresholds(15_000)
    assert play(KalmanADL(), *stream, delay=200).accuracy(10_000) > 98
    assert play(KalmanADL(trees=False), *stream, delay=200).accuracy(10_000) < 96


def test_a_full_forest_and_a_window_that_shrinks_continue_bit_for_bit():
    features, labels = thresholds(30_000)
    labels ^= np.random.default_rng(1).random(30_000) < 0.1
    rows = [dict(enumerate(row)) for row in features.tolist()]
    rows[-3_000] |= {f"extra {i}": 1.0 for i in range(150)} | {"shop": "new"}
    learner = KalmanADL()
    played = play(learner, rows, labels)
    restored = play(
        KalmanADL(), rows, labels, sizes=[4_001], between=lambda it: learner_from_snapshot(it.snapshot())
    )
    np.testing.assert_array_equal(played.probabilities, restored.probabilities)
    assert trees_grown(learner) > TREES and len(learner._model.window.labels) == 4_000
    assert played.accuracy(-3_000) > 87


def test_trees_that_earn_nothing_go_dormant_and_wake_when_they_would_pay():
    features, _ = plane(60_000)
    labels = np.random.default_rng(1).logistic(size=60_000) < features[:, 0]
    learner = KalmanADL().partial_fit(features[:20_000], labels[:20_000])
    before = trees_grown(learner)
    assert trees_grown(learner.partial_fit(features[20_000:40_000], labels[20_000:40_000])) - before < 15
    stripes = (4 * features[40_000:, 1]).astype(int) % 2 == 0
    assert play(learner, features[40_000:], stripes).accuracy(17_500) > 98.5
    assert learner.snapshot()["network"]["gains"]["trees"] > 50
