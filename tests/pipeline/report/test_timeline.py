import numpy as np
import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.pipeline.report.charts import rare_reliability
from driftline.pipeline.report.timeline import MAX_POINTS, Timeline
from tests.pipeline.core.driver import Label, Row, arrive
from tests.pipeline.status_examples import event, number_status_changes, status


def test_a_long_run_is_thinned_and_keeps_its_shape():
    timeline = Timeline("adl")
    for batch in range(1, 5_001):  # all right up to label 250,000, then all wrong
        confusion = ((min(batch, 2_500) * 100, max(batch - 2_500, 0) * 100), (0, 0))
        events = [event("warning", batch * 100)] + [event("drift", 250_050)] * (batch == 2_501)
        timeline.record(status(confusion), events)

    assert MAX_POINTS / 2 <= len(timeline.points) <= MAX_POINTS
    assert timeline.points[-1].labels == 500_000
    assert len(timeline.marks("warning")) <= MAX_POINTS
    assert [mark.position for mark in timeline.marks("drift")] == [250_050]
    curves = timeline.curves()
    accuracy = curves.figures["accuracy"]
    assert set(accuracy[curves.labels <= 250_000]) == {1}
    assert set(accuracy[curves.labels > 250_000 + 2 * curves.window]) == {0}
    assert set(curves.figures["majority_accuracy"]) == {0.5}
    assert set(curves.figures["last_label_accuracy"]) == {0.25}


def test_a_loaded_model_starts_at_zero():
    timeline = Timeline("adl")
    timeline.record(status(model_version=9_100), [event("drift", 9_040)])
    assert (timeline.points[0].labels, timeline.marks("drift")) == (100, [(40, 0)])


def test_a_number_has_its_error_beside_the_baselines():
    timeline = Timeline("kalman-adl")
    timeline.record(status(**number_status_changes()), [])
    figures = timeline.curves().figures
    assert [figures[name].tolist() for name in ("rmse", "baseline_rmse", "covered")] == [[2], [5], [0.79]]


@pytest.fixture(scope="module")
def rare():
    """A row a second, labelled 4,000 s later. From row 16,000 on, as many positives again cannot be foreseen."""
    random, timeline = np.random.default_rng(0), Timeline("sgd")
    x = random.normal(size=24_000)
    is_positive = (x > 1.9) | ((np.arange(len(x)) >= 16_000) & (random.random(len(x)) < 0.03))
    task = Task.start(LearnerChoice("sgd"), TaskSettings(positive_label="True", threshold=0.3))
    for start in range(0, len(x) + 4_000, 250):
        messages = []
        for n in range(start, start + 250):
            messages += [Row(str(n), 1_000 * n, {"x": x[n]})] if n < len(x) else []
            messages += [Label(str(n - 4_000), 1_000 * n, str(is_positive[n - 4_000]))] if n >= 4_000 else []
        events = arrive(task, *messages).events
        timeline.record(task.status(), events)
    return timeline


def test_recall_falls_at_the_time_of_the_rows_that_were_missed_and_not_of_their_labels(rare):
    curves = rare.curves()
    seconds, recall, reach = curves.times / 1_000, curves.figures["recall"], curves.window / 2 + 250
    assert curves.window * 0.03 > 100  # enough positives to tell
    assert recall[(seconds > 12_000) & (seconds < 16_000 - reach)].min() > 0.8
    assert recall[seconds > 16_000 + reach].max() < 0.6
    assert seconds[-1] == pytest.approx(24_000 - curves.window / 2, abs=250)


def test_the_high_scores_of_a_rare_class_get_points_of_their_own(rare):
    ranking = rare.status.monitors.overall_ranking
    scores, shares = rare_reliability(ranking)
    assert (scores > 0.1).sum() >= 3 > (ranking.reliability_curve()[1] > 0.1).sum()
    assert (np.diff(scores) > 0).all() and shares[-1] > 0.8
