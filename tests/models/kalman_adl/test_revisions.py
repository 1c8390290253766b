"""`kalman-adl` on labels that replace earlier ones, and on rows that it said nothing about."""

import numpy as np
import pytest

from driftline.models import KalmanADL
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.base.steps import NOT_REVISED, NOTHING_SAVED, Steps
from driftline.models.storage.container import pack
from tests.models.streams import as_rows, plane, play


def three_classes(count, seed=0):
    """Features, the chance of each class, and labels."""
    features, _ = plane(count, seed=seed)
    odds = np.exp(np.c_[np.ones(count), 2 * features[:, 0], 2 * (features[:, 1] > 0.5) - 1])
    chances = odds / odds.sum(axis=1, keepdims=True)
    return (
        features,
        chances,
        (np.random.default_rng(1).random((count, 1)) > chances.cumsum(axis=1)).sum(axis=1),
    )


@pytest.mark.parametrize(("wrong", "delay"), [("the default", 12_000), ("the next class", 200)])
def test_labels_that_were_revised_leave_each_class_calibrated(wrong, delay):
    features, chances, labels = three_classes(70_000)
    is_revised = np.random.default_rng(2).random(len(labels)) < 0.3
    provisional = np.where(is_revised, 0 if wrong == "the default" else (labels + 1) % 3, labels)
    learner = KalmanADL()
    played = play(learner, features, labels, delay=delay, provisional=provisional)
    for label in range(3):
        said, true = played.chances(learner, label)[45_000:], chances[45_000:, label]
        for third in np.array_split(np.argsort(true), 3):
            assert said[third].mean() == pytest.approx(true[third].mean(), abs=0.04)


def test_a_revised_row_is_in_the_window_once_with_its_true_label():
    features, _, labels = three_classes(3_000)
    learner = KalmanADL()
    play(learner, features, labels, delay=400, provisional=labels * (np.arange(3_000) % 2))
    window = learner.snapshot()["network"]["long_term"]["window"]
    counts = window["weights"] > 0
    rows = window["ids"][counts].astype(int) - 1
    assert len(set(rows)) == len(rows) and set(np.flatnonzero(labels)) <= set(rows)
    assert (np.array(learner.classes, int)[window["labels"][counts]] == labels[rows]).all()


def test_revisions_give_the_same_model_however_the_steps_are_cut():
    features, _, labels = three_classes(9_000)
    rows = [[*row, f"shop {n % 40}", f"till {n % 7}"] for n, row in enumerate(features.tolist())]
    stream = {"delay": 600, "provisional": labels * (np.arange(9_000) % 2)}
    whole, restored = KalmanADL(), [KalmanADL()]

    def restore(learner):
        restored.append(learner_from_snapshot(learner.snapshot()))
        return restored[-1]

    played = play(whole, rows, labels, **stream)
    in_parts = play(restored[0], rows, labels, sizes=[1, 5, 2_501], between=restore, **stream)
    np.testing.assert_array_equal(played.probabilities, in_parts.probabilities)
    assert pack(restored[-1].snapshot()) == pack(whole.snapshot())
    assert whole.version == 9_000 + np.count_nonzero(labels[::2])


def test_to_replace_a_class_that_was_never_learned_is_just_to_learn():
    features, labels = plane(300)
    snapshots = []
    for previous in (2, NOT_REVISED):
        learner, names = KalmanADL(), ["no", "yes", "unheard of"]
        learner.run(
            Steps(as_rows(features), NOTHING_SAVED, np.arange(300), labels, names, np.full(300, previous))
        )
        snapshots.append(pack(learner.snapshot()))
    assert snapshots[0] == snapshots[1]


def test_rows_that_an_empty_model_predicted_teach_the_trees_and_the_calibration():
    features, _ = plane(60_000)
    chances = np.where((features[:, 0] > 1.5) & (abs(features[:, 1]) < 0.3), 0.7, 0.01)
    labels = np.random.default_rng(1).random(60_000) < chances
    learner = KalmanADL()
    said = play(learner, features, labels, delay=35_000).chances(learner, True)[50_000:]
    assert said.mean() == pytest.approx(chances.mean(), rel=0.15)
    assert said[chances[50_000:] > 0.5].mean() > 0.5


def test_a_class_that_comes_after_a_long_run_of_another_starts_rare():
    features, _ = plane(6_000)
    labels = (np.random.default_rng(1).random(6_000) < 0.004) & (np.arange(6_000) > 1_000)
    learner = KalmanADL()
    said = play(learner, features, labels).chances(learner, True)
    assert said.sum() < 1.5 * labels.sum()
