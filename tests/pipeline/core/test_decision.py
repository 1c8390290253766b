from dataclasses import replace

import numpy as np
import pytest

from driftline.models.errors import BadInputError
from driftline.pipeline.core.decision import FixedFlagRate, FlagRate, decide
from driftline.pipeline.core.settings import TaskSettings
from tests.pipeline.core.driver import Row, arrive, labelled_stream, new_task, restarted


def test_an_unflagged_row_gets_the_likeliest_of_the_other_known_classes():
    probabilities = np.array([[0.7, 0.1, 0.2], [0.1, 0.8, 0.1], [1.0, 0, 0], [0, 0, 0], [1.0, 0, 0]])
    known, flagged = np.array([3, 3, 1, 0, 2]), np.array([False, True, False, False, False])
    assert decide(probabilities, known, 0, flagged).tolist() == [2, 0, 0, -1, 1]


def test_a_threshold_decides_what_is_sent_and_scored():
    task = new_task(positive_label="up", threshold=0.1)
    predictions = arrive(task, *labelled_stream(2_000)).predictions
    up = predictions.classes.index("up")
    scores, flagged = predictions.probabilities[50:, up], predictions.predicted[50:] == up
    assert (flagged == (scores >= 0.1)).all()
    assert (flagged & (scores < 0.5)).sum() > 200
    status = task.status()
    assert (
        status.overall.confusion[:, status.classes.index("up")].sum() == (predictions.predicted == up).sum()
    )


@pytest.mark.parametrize("rate", [0.002, 0.05, 0.6])
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_the_flag_rate_holds_after_the_scores_shift_however_many_are_equal(rate, distinct):
    generator, flag_rate = np.random.default_rng(0), FlagRate()
    scores = (1 + generator.integers(distinct, size=400_000)) / (distinct + 1)
    flag_rate.flag(scores[:50_000] / 100, rate)
    flagged = flag_rate.flag(scores, rate)[100_000:]
    assert flagged.mean() == pytest.approx(rate, rel=0.12)
    assert scores[100_000:][flagged].mean() >= scores.mean()


def test_the_flag_rate_s_threshold_is_stored():
    messages = labelled_stream(3_000)
    whole, parted = (new_task(positive_label="up", flag_rate=0.05) for _ in range(2))
    expected = arrive(whole, *messages).sent[1_501:]
    arrive(parted, *messages[:3_002])
    parted = restarted(parted)
    assert arrive(parted, *messages[3_002:]).sent.tolist() == expected.tolist()
    assert parted.threshold == whole.threshold > 0.6


def test_with_a_positive_label_only_flagged_rows_have_reasons():
    predictions = arrive(new_task(positive_label="up", reasons=1), *labelled_stream(1_000)).predictions
    flagged = (predictions.predicted == predictions.classes.index("up")).tolist()
    assert [reasons is not None for reasons in predictions.reasons[50:]] == flagged[50:]
    assert {reasons[0][0] for reasons in predictions.reasons[-100:] if reasons} == {"0"}


@pytest.mark.parametrize(
    "given", [{"threshold": 0.5}, {"positive_label": "a", "threshold": 0.5, "flag_rate": 0.1}]
)
def test_settings_that_cannot_decide_are_refused(given):
    with pytest.raises(BadInputError, match="--threshold and --flag-rate"):
        TaskSettings(**given)


@pytest.mark.parametrize("change", ["model", "class"])
def test_the_flag_rate_holds_from_the_first_row_after_the_model_or_the_positive_label_changes(change):
    task = new_task(window=10**6, positive_label="up", flag_rate=0.02)
    arrive(task, *labelled_stream(6_000, delay=2_000)[:10_000])
    if change == "model":
        timid = new_task()
        arrive(timid, *labelled_stream(30))
        task.replace_learner(timid.learner)
    else:
        task.settings = replace(task.settings, positive_label="down")
    task = restarted(task)
    rows = np.random.default_rng(1).normal(size=(2_000, 2)).tolist()
    sent = arrive(task, *(Row(f"new{row}", 7_000, values) for row, values in enumerate(rows))).sent
    assert np.mean(sent == task.classes.find(task.settings.positive_label)) == pytest.approx(0.02, rel=0.35)


def test_a_replica_keeps_the_rate_where_the_top_scores_crowd_into_one_bin():
    draw = np.random.default_rng(0)
    scores = np.where(
        draw.random(40_000) < 0.05, 0.99990 + 1e-8 * draw.random(40_000), draw.random(40_000) / 2
    )
    stream, replica = FlagRate(), FixedFlagRate()
    stream.flag(scores, 0.01)
    replica.fixed_threshold = stream.threshold
    assert replica.flag(scores, 0.01).mean() == pytest.approx(0.01, rel=0.15)
