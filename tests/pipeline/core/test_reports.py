"""Where only one class is reported, a report is learned when it comes, and the defaults at the reports' pace."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.evaluation import Evaluation
from driftline.pipeline.core.history.relearn import provisional_rows, relearn_in_task
from driftline.pipeline.core.join.index import WAITING
from driftline.pipeline.core.join.order import CAUGHT_UP
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.stored import changelog_record, redo_all
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import LabelBatch
from tests.pipeline.core.driver import Label, Row, arrive, details_of, new_task, outcomes, outputs, restarted
from tests.pipeline.core.reported import (
    DAY,
    HOUR,
    START,
    label_events,
    learned_rates,
    reported,
    reported_task,
    run,
    scores_by_day,
)

OUTAGE = START + 40 * DAY, START + 47.5 * DAY


def held_back(times):
    return np.where((times > OUTAGE[0]) & (times < OUTAGE[1]), OUTAGE[1], times)


def nightly(times, period=DAY):
    return START + ((times - START) // period + 1) * period


@cache
def served(delays="weeks", arrival=None, days=65, rows_a_day=1_000, rate=0.06):
    features, labels, is_positive = reported(days, rows_a_day, rate, delays, arrival=arrival)
    task = reported_task(keep_outcomes=True, threshold=0.08)
    return task, run(task, features, labels), features, is_positive


def test_every_row_ends_with_its_true_label_and_each_revision_names_the_label_before():
    features, labels, _ = reported(40, 200, 0.2, classes=("fraud", "refund", "abuse"))
    task = reported_task(keep_outcomes=True)
    held, steps = {}, Counter()
    for processed in run_offline(task, [(features, labels)]):
        batch = processed.outcomes
        for details, label, previous in zip(
            details_of(batch), batch.updates.labels, batch.updates.previous, strict=True
        ):
            assert held.get(details.id) == (batch.classes[previous] if previous >= 0 else None)
            held[details.id] = batch.classes[label]
            steps["learned" if previous < 0 else "revised"] += label != previous
    assert held == dict.fromkeys(features.ids, "ok") | dict(zip(labels.ids, labels.labels, strict=True))
    assert steps["learned"] == len(features) and steps["revised"] > 100
    assert task.learner.version == steps.total()


def test_a_model_that_has_learned_only_reports_gives_no_answer():
    features, labels, _ = reported(10, 500, 1, "days", classes=("fraud", "refund"))
    withheld = 0
    for processed in run(reported_task(), features, labels):
        sent = processed.predictions
        for value, known, version in zip(sent.values(), sent.known, sent.versions, strict=True):
            assert (value is not None) == ("ok" in sent.classes[:known])
            withheld += value is None and version > 0
    assert withheld and sent.values()[-1] is not None


def test_a_report_is_learned_before_the_next_row_is_predicted():
    task = restarted(served()[0])
    now, version = task.join.stream_time, task.learner.version
    processed = arrive(task, Row("new", now), Label("new", now, "fraud"), Row("next", now))
    assert processed.predictions.versions.tolist() == [version, version + 1]


@pytest.mark.parametrize("days", [1, 3, 10])
def test_reports_that_go_on_without_rows_leave_the_scores_true_and_give_no_drift(days):
    """The model of any one moment can be off by a quarter, so the scores are the mean of five streams."""
    later, served, finished = np.random.default_rng(0).normal(size=(2_000, 1)), [], []
    for seed in range(5):
        features, labels, _ = reported(45 + days, 2_000, 0.01, seed=seed)
        evaluation = Evaluation(task := reported_task())
        results = list(evaluation.run([(features[: features.times.searchsorted(START + 45 * DAY)], labels)]))
        fraud = list(task.learner.classes_).index("fraud")
        served.append(task.learner.predict_proba(later)[:, fraud])
        results += evaluation.finish(has_label_times=True)
        finished.append(task.learner.predict_proba(later)[:, fraud])

        drifts = [one.event_time for processed in results for one in processed.events if one.type == "drift"]
        assert max(drifts, default=0) < START + 44 * DAY
        waiting = np.concatenate([part.entries for part in task.join.store.scan(WAITING)])
        reports = waiting[waiting["label"] >= 0]
        assert len(reports) and (reports["learned"] == reports["label"]).all()
    assert [np.mean(served), np.mean(finished)] == pytest.approx([0.01, 0.01], rel=0.3)


def run_of_reports(features, labels, first_row):
    """For 30 rows that have none yet, half a day after the last row."""
    ids = [one for one in features.ids[first_row : first_row + 60] if one not in labels.ids][:30]
    return [Label(one, int(features.times[-1]) + 12 * HOUR + place, "fraud") for place, one in enumerate(ids)]


def labels_learned(processed, since):
    """Those that are new to their rows, and dated at or after this time."""
    batch, updates = processed.outcomes, processed.outcomes.updates
    is_new = updates.is_learned & (updates.labels != updates.previous) & ~updates.is_default
    return [batch.classes[label] for label in updates.labels[is_new & (updates.label_times >= since)]]


def test_a_report_that_waits_for_stream_time_is_learned_before_its_row_is_evicted():
    features, labels, _ = reported(20, 1_000, 0.02, "days")
    run(task := reported_task(keep_outcomes=True, max_pending_rows=5_000), features, labels)
    reports = run_of_reports(features, labels, len(features) - 5_000)
    start = reports[0].time
    at_once = labels_learned(arrive(task, *reports), start)
    later = labels_learned(arrive(task, *(Row(f"n{row}", start + 99 + row) for row in range(300))), start)
    assert len(at_once) < 10 and at_once + later == ["fraud"] * 30


def test_a_run_of_reports_that_a_saved_model_has_learned_can_be_corrected_after_a_warm_start():
    features, labels, _ = reported(20, 1_000, 0.02, "days")
    reports, settings = run_of_reports(features, labels, 10_000), {"keep_outcomes": True, "label_settle": DAY}
    run_of = LabelBatch([one.id for one in reports], np.array([one.time for one in reports]), ["fraud"] * 30)
    evaluation = Evaluation(reported_task(**settings))
    list(evaluation.run([(features, labels := LabelBatch.concatenate([labels, run_of]))]))
    list(evaluation.finish(has_label_times=True))

    evaluation.warm_start().apply(task := reported_task(**settings), continues=True)
    run(task, features, labels)
    corrections = [Label(one.id, one.time + HOUR, "ok") for one in reports[-10:]]
    results = [arrive(task, *corrections), *task.end_windows()]
    since = corrections[0].time
    assert [label for one in results for label in labels_learned(one, since)] == ["ok"] * 10


def test_predictions_begin_after_a_few_reports_and_never_from_reports_alone():
    _, results, features, _ = served()
    known = np.concatenate([processed.predictions.known for processed in results])
    assert features.times[np.argmax(known > 0)] < START + 5 * DAY
    assert set(known) == {0, 2}


@pytest.mark.parametrize(
    ("delays", "first_day", "error"), [("weeks", 14, 0.2), ("days", 14, 0.2), ("mostly an hour", 1, 0.2)]
)
def test_the_share_of_positives_that_is_learned_is_the_true_one_long_before_a_window_ends(
    delays, first_day, error
):
    days, rows_a_day = (8, 5_000) if delays == "mostly an hour" else (65, 1_000)
    task, results, _, _ = served(delays, None, days, rows_a_day)
    rates = [rate for day, rate in learned_rates(task, results, 10_000).items() if day >= first_day]
    assert rates == pytest.approx([0.06] * (days - first_day), rel=error)
    assert not label_events(results)


def test_an_outage_opens_a_finding_holds_the_defaults_and_leaves_the_scores_true():
    task, results, features, _ = served("weeks", held_back)
    (silence, opened), (recovery, closed) = label_events(results)
    assert (silence, recovery) == ("label_silence", "recovered") and 40 < opened < 42 and 47.3 < closed < 48
    versions = np.concatenate([processed.predictions.versions for processed in results])
    assert len(set(versions[(features.times > START + 42 * DAY) & (features.times < OUTAGE[1])])) == 1
    assert scores_by_day(results, features)[30:] == pytest.approx([0.06] * 35, rel=0.3)
    assert task.status().labels["unmatched"] == task.status().pending_labels == 0


def test_a_finding_is_in_the_status_while_it_lasts_and_after_a_restart():
    features, labels, _ = reported(44, 500, 0.1, "days", arrival=held_back)
    task = reported_task("sgd")
    run(task, features, labels)
    (finding,) = restarted(task).status().monitors.findings
    assert finding.kind == "label_silence" and abs(finding.since - OUTAGE[0]) < DAY
    assert finding.detail.startswith("Only ")


def test_reports_that_come_in_a_nightly_file_open_no_finding():
    task, results, _, _ = served("weeks", nightly)
    assert not label_events(results)
    rates = [rate for day, rate in learned_rates(task, results, 10_000).items() if day >= 30]
    assert rates == pytest.approx([0.06] * 35, rel=0.2)


def test_a_weekly_file_soon_opens_no_finding_and_leaves_the_estimate_right():
    features, labels, _ = reported(112, 150, 0.1, "days", arrival=lambda times: nightly(times, 7 * DAY))
    task = reported_task("sgd")
    assert all(
        day < 36 and change != "label_flood" for change, day in label_events(run(task, features, labels))
    )
    assert task.join.reports.delays(30 * DAY).rates.sum() == pytest.approx(0.1, rel=0.2)


def test_a_rewind_gives_a_row_back_the_default_that_a_false_report_had_revised():
    task = restarted(served()[0])
    waiting = task.join.store.index.entries[task.join.store.slots(WAITING)]
    row = int(waiting["number"][waiting["learned"] == task.classes.find("ok")].max())
    now = task.join.stream_time + DAY // 4
    arrive(task, Label(f"r{row}", now, "fraud"))
    assert task.ignore_waiting_labels([(now, now)]) == 1
    updates = arrive(restarted(task), Label(f"r{row}", now + 1, "fraud")).outcomes.updates
    assert updates.previous[updates.numbers == row].tolist() == [task.classes.find("ok")]


def test_a_challenger_that_revises_catches_up_on_the_waiting_rows_of_a_stream_that_did_not():
    features, labels, _ = reported(25, 200, 0.1, "days")
    task = reported_task("sgd", keep_outcomes=True)
    assert not any(len(processed.outcomes) for processed in run(task, features, labels))
    task.configure(LearnerChoice("sgd", challengers={"new": LearnerChoice("kalman-adl")}))
    relearn_in_task(task, "new", task.models.learners["new"], provisional_rows(task), 0)
    list(task.end_windows())
    assert task.models.learners["new"].version == task.learner.version == len(features)


def test_a_lasting_fall_of_the_rate_becomes_the_new_normal():
    def a_tenth(times):
        return np.where((times > START + 20 * DAY) & (np.arange(len(times)) % 10 > 0), np.nan, times)

    features, labels, _ = reported(45, 500, 0.1, "days", arrival=a_tenth)
    task = reported_task("sgd")
    results = run(task, features, labels)
    assert [change for change, _ in label_events(results)] == ["label_silence", "recovered"]
    assert task.join.window_time == task.join.stream_time


def test_3000_false_chargebacks_in_an_hour_open_a_finding():
    features, labels, is_positive = reported(45, 1_000, 0.03, "days")
    victims = np.flatnonzero(~is_positive & (features.times < START + 40 * DAY))[-3_000:]
    false = replace(
        labels[:0],
        ids=[features.ids[row] for row in victims],
        times=START + 40 * DAY + np.arange(3_000) * HOUR // 3_000,
        labels=["fraud"] * 3_000,
    )
    both = type(labels).concatenate([labels, false])
    order = np.argsort(both.times, kind="stable")
    labels = replace(both, ids=[both.ids[place] for place in order], times=both.times[order])
    (flood, opened), (recovery, _) = label_events(run(reported_task("sgd"), features, labels))
    assert (flood, recovery) == ("label_flood", "recovered") and 39.8 < opened < 40.1


def test_quality_is_known_for_rows_whose_windows_are_still_open():
    task, results, features, is_positive = served("days")
    corrected = task.status().monitors.corrected
    assert features.times[-1] - corrected.time < 8 * DAY and corrected.positives >= 200
    recent = features.times > features.times[-1] - 10 * DAY
    sent = np.concatenate([processed.sent for processed in results])[recent] == task.classes.find("fraud")
    assert corrected.precision == pytest.approx(is_positive[recent][sent].mean(), rel=0.15)
    assert corrected.recall == pytest.approx(sent[is_positive[recent]].mean(), rel=0.15)
    assert corrected.calibration_ratio == pytest.approx(1, abs=0.2)


def test_labels_that_are_coin_tosses_cannot_be_ranked():
    features, labels, _ = reported(60, 500, 0.2, "days")
    noise = np.random.default_rng(1).normal(size=len(features))
    task = reported_task()
    run(task, replace(features, rows=replace(features.rows, values=noise)), labels)
    assert task.status().monitors.overall_ranking.auc == pytest.approx(0.5, abs=0.02)


def test_a_learner_that_cannot_revise_waits_for_the_window_beside_one_that_does_not():
    features, labels, _ = reported(35, 200, 0.1, "days")
    choice = LearnerChoice("sgd", challengers={"early": LearnerChoice("kalman-adl")})
    task = Task.start(choice, reported_task().settings)
    run(task, features, labels)
    status = task.status()
    assert status.model_version == status.rows["joined"] + status.rows["defaulted"] < 1_000
    assert status.challengers[0].model_version > 5_000


def test_a_settling_label_is_learned_at_once_and_a_correction_revises_it():
    task = new_task("kalman-adl", label_settle=50)
    arrive(task, Row("a", 1), Label("a", 2, "yes"))
    assert (task.learner.version, task.learner.classes) == (1, ["yes"])
    arrive(task, Label("a", 3, "no"), Label("a", 4, "no"))
    assert task.learner.version == 2
    list(task.end_windows())
    assert (task.learner.version, task.status().rows["joined"]) == (2, 1)


@pytest.mark.parametrize("learner", ["sgd", "kalman-adl"])
def test_a_row_that_is_sent_again_after_it_was_learned_as_the_default_is_not_learned_again(learner):
    task = new_task(learner, default_label="no")
    arrive(task, Row("a", 0), Row("b", 90), Row("c", 150))
    task = restarted(task)
    arrive(task, Row("a", 151))
    list(task.end_windows())
    assert outcomes(task) == {"row defaulted": 3, "row repeated": 1} and task.learner.version == 3


def test_batches_snapshots_and_crashes_change_nothing_even_in_an_outage_of_either_input():
    features, labels, _ = reported(55, 200, 0.3, arrival=held_back)
    features = features.take(np.flatnonzero(abs(features.times - START - 20 * DAY) > DAY))
    calm = reported_task()
    expected = [outputs(processed) for processed in run(calm, features, labels)]
    assert "label" in {event[0] for _, events in expected for event in events}
    random, task, actual = np.random.default_rng(0), reported_task(), []
    stored, log = restarted(task), []
    while batch := task.next_batch(
        features, labels, (CAUGHT_UP, CAUGHT_UP), limit=random.choice([1, 40, 700])
    ):
        processed = task.process(replace(batch, max_bytes=int(random.choice([1 << 24, 20_000]))))
        features, labels = features[len(processed.batch.features) :], labels[len(processed.batch.labels) :]
        actual.append(outputs(processed))
        log.append(pack(changelog_record(task, processed)))
        if (mishap := random.integers(20)) == 0:
            stored, log = restarted(task), []
        elif mishap == 1:
            task = restarted(stored)
            redo_all(task, map(unpack, log))
    actual += map(outputs, run(task, features, labels))
    for part in range(2):
        assert [one for some in actual for one in some[part]] == [
            one for some in expected for one in some[part]
        ]
    assert task.status().monitors.corrected == calm.status().monitors.corrected


def test_a_stream_that_waited_for_its_windows_learns_its_waiting_rows_once():
    features, labels, _ = reported(70, 200, 0.1)
    first = int(labels.times.searchsorted(features.times[7_000]))
    task = reported_task(provisional_labels=False)
    run(task, features[:7_000], labels[:first])
    task = restarted(task)
    task.settings = replace(task.settings, provisional_labels=True, keep_outcomes=True)
    before, results = task.learner.version, list(run_offline(task, [(features[7_000:], labels[first:])]))
    assert results[0].predictions.versions[1] > before + 2_000
    updates = [processed.outcomes.updates for processed in results]
    assert before + sum(int((one.previous < 0).sum()) for one in updates) == len(features)
    assert list(learned_rates(task, results, 3_000).values())[:35] == pytest.approx([0.1] * 35, rel=0.25)
