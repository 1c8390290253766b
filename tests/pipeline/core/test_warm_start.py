"""A stream that continues a model file's history learns what `evaluate` had not, and nothing twice."""

from dataclasses import replace

import numpy as np
import pytest

from driftline.models.files import save_models
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.evaluation import Evaluation
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import FeatureBatch
from tests.pipeline.core.driver import Label, Row, arrive, columns, labelled_stream, new_task, restarted
from tests.pipeline.core.reported import DAY, START, reported, reported_task, scores_by_day


def between(batch, first, last):
    return batch[int(batch.times.searchsorted(first)) : int(batch.times.searchsorted(last))]


def evaluated(task, features, labels):
    evaluation = Evaluation(task)
    list(evaluation.run([(features, labels)]))
    list(evaluation.finish(has_label_times=True))
    return evaluation


def loaded(evaluation, path, continues=True):
    save_models(path, [evaluation.task.learner], None, evaluation.warm_start().state())
    return restarted(
        Task.start(LearnerChoice(model_file=path), evaluation.task.settings, continues=continues)
    )


@pytest.mark.parametrize("learner", ["kalman-adl", "sgd"])
def test_reports_and_defaults_go_on_where_the_file_ended(learner, tmp_path):
    features, labels, _ = reported(80, 300, 0.1)
    history = [between(one, 0, START + 50 * DAY) for one in (features, labels)]
    evaluation, whole = evaluated(reported_task(learner), *history), reported_task(learner)
    assert abs(evaluation.continues_at - (START + 20 * DAY)) < DAY / 10

    task = loaded(evaluation, tmp_path / "model")
    rest = [between(one, evaluation.continues_at, 2 * START) for one in (features, labels)]
    results = list(run_offline(task, [rest]))
    list(run_offline(whole, [(features, labels)]))
    assert task.learner.version == pytest.approx(
        whole.learner.version, rel=0.005 if whole.learner.revises else 0
    )
    assert task.status().overall.scored == len(features) - len(history[0]), (
        "rows that it had met are not scored"
    )
    if whole.learner.revises:
        scores = scores_by_day(results, replace(rest[0], times=rest[0].times - rest[0].times[0] + START))
        assert np.reshape(scores, (-1, 3)).mean(axis=1) == pytest.approx([0.1] * 20, rel=0.25)


@pytest.mark.parametrize("learner", ["kalman-adl", "sgd"])
def test_nothing_is_lost_when_the_labels_were_exported_days_before_the_rows(learner, tmp_path):
    features, labels, _ = reported(65, 300, 0.1)
    history = between(features, 0, START + 50 * DAY), between(labels, 0, START + 47 * DAY)
    evaluation = evaluated(reported_task(learner, keep_outcomes=True), *history)
    task, first = loaded(evaluation, tmp_path / "model"), evaluation.continues_at
    results = list(run_offline(task, [[between(one, first, 2 * START) for one in (features, labels)]]))
    if task.learner.revises:
        reports = [
            one.take(one.is_learned & ~one.is_default & ~one.settles)
            for one in (r.outcomes.updates for r in results)
        ]
        assert sum(map(len, reports)) == pytest.approx(len(labels) - len(history[1]), abs=3)
        assert task.learner.version > len(features)
    else:
        assert task.learner.version == len(features)


def test_rows_that_still_waited_for_a_label_are_learned_by_the_stream(tmp_path):
    features, labels = columns(labelled_stream(1_000, delay=60))
    evaluation = evaluated(new_task(), between(features, 0, 500), between(labels, 0, 500))
    assert (evaluation.continues_at, evaluation.task.learner.version) == (440, 440)
    task = loaded(evaluation, tmp_path / "model")
    list(run_offline(task, [[between(one, 440, 2_000) for one in (features, labels)]]))
    assert task.learner.version == 1_000


def test_without_start_at_the_same_times_are_learned_as_any_others(tmp_path):
    pair = columns(labelled_stream(300, delay=10))
    task = loaded(evaluated(new_task(), *pair), tmp_path / "model", continues=False)
    list(run_offline(task, [pair]))
    assert (task.learner.version, task.status().overall.scored) == (600, 300)


@pytest.mark.parametrize("ahead", [365 * DAY, 20 * DAY])
@pytest.mark.parametrize("row", [5_000, -1])
def test_one_misdated_row_ends_no_window_and_does_not_move_the_start(row, ahead):
    features, labels, _ = reported(40, 500, 0.05)
    times = features.times.copy()
    times[row] += ahead
    right, wrong = (
        evaluated(reported_task("sgd"), one, labels) for one in (features, replace(features, times=times))
    )
    assert abs(wrong.continues_at - right.continues_at) < DAY / 50
    assert wrong.task.learner.version == pytest.approx(right.task.learner.version, abs=10)


def test_a_backfill_from_before_the_files_end_teaches_neither_its_reports_nor_its_defaults(tmp_path):
    features, labels, _ = reported(80, 300, 0.05)
    first, then = (
        [between(one, *span) for one in (features, labels)]
        for span in ((START, START + 45 * DAY), (START + 45 * DAY, START + 50 * DAY))
    )
    task = loaded(evaluated(reported_task(keep_outcomes=True), *first), tmp_path / "model")
    list(run_offline(task, [then], end_windows=False))
    old = [replace(one, ids=[f"old {id}" for id in one.ids], times=one.times - 100 * DAY) for one in first]
    later = [between(one, START + 50 * DAY, START + 80 * DAY) for one in (features, labels)]
    results = [result for pair in (old, later) for result in run_offline(task, [pair], end_windows=False)]
    learned = np.concatenate([one.outcomes.updates.times[one.outcomes.updates.is_learned] for one in results])
    assert len(learned) > 1_000 and learned.min() > START


def test_rows_dated_in_the_future_at_the_end_of_a_sorted_history_end_no_window():
    features, labels, _ = reported(40, 500, 0.05)
    odd = FeatureBatch(
        [f"odd{row}" for row in range(300)], features.times[:18_000:60] + 36_500 * DAY, features.rows[:300]
    )
    right, wrong = (
        evaluated(reported_task("sgd"), one, labels)
        for one in (features, FeatureBatch.concatenate([features, odd]))
    )
    assert wrong.continues_at == right.continues_at
    assert wrong.task.learner.version == pytest.approx(right.task.learner.version, abs=10)


def test_the_baselines_of_a_model_that_answers_from_the_first_row_are_not_all_wrong():
    task = new_task(window=10_000)
    task.replace_learner(evaluated(new_task(), *columns(labelled_stream(100))).task.learner)
    labels = np.where(np.arange(100) % 10 == 5, "up", "down").tolist()
    arrive(task, *(Row(f"r{row}", row, [0.0, 0.0]) for row in range(100)))
    arrive(task, *(Label(f"r{row}", 100, label) for row, label in enumerate(labels)))
    assert task.status().overall.majority_accuracy == 0.9
