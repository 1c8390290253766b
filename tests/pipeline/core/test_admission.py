"""Under --max-state-bytes a stream holds a share of its rows, and goes on learning."""

from dataclasses import replace

import numpy as np
import pytest

from tests.pipeline.core.driver import drain, labelled_stream, new_task, restarted
from tests.pipeline.core.reported import DAY, START, label_events, reported, reported_task, run, scores_by_day


def test_at_its_limit_it_holds_a_share_of_each_day():
    features, labels, is_positive = reported(100, 500, 0.1, "days")
    task, most = reported_task(max_state_bytes=2_000_000, keep_outcomes=True), 0
    results = []
    for day in range(1, 101):
        rows, reports = (
            slice(*np.searchsorted(one.times, START + np.array([day - 1, day]) * DAY))
            for one in (features, labels)
        )
        results += run(task, features[rows], labels[reports])
        most = max(most, task.status().pending_bytes)
    assert 1_000_000 < most <= 1_500_000

    status = restarted(task).status()
    assert status.rows["evicted"] == 0 and 0.1 < status.held_share < 0.3
    (finding,) = status.monitors.findings
    assert (finding.kind, [change for change, _ in label_events(results)]) == ("state_limit", ["state_limit"])
    assert "--max-state-bytes" in finding.detail
    updates = [done.outcomes.updates for done in results]
    learned = np.concatenate([one.numbers[one.is_learned & (one.previous < 0)] for one in updates])
    assert np.bincount(learned // 500)[:90].min() > 10, "some rows of every day"
    assert is_positive[learned[learned < 35_000]].mean() == pytest.approx(0.1, rel=0.1)


def test_at_its_limit_it_stays_calibrated():
    def late_score(seed):
        features, labels, _ = reported(100, 500, 0.1, "days", seed)
        return scores_by_day(run(reported_task(max_state_bytes=2_000_000), features, labels), features)[50:]

    # So few rows are held that one stream's mean score has a deviation of 7%.
    assert np.mean([late_score(seed) for seed in range(4)]) == pytest.approx(0.1, rel=0.1)


def test_rows_whose_labels_come_soon_are_all_held_though_a_window_of_them_would_not_fit():
    task, messages = new_task(window=10**6, max_state_bytes=100_000), labelled_stream(5_000, delay=250)
    drain(task, messages[:2_000])  # until the first labels come, it cannot know that any will
    before = task.status()
    drain(task, messages[2_000:])
    assert before.pending_bytes > 75_000 / 2
    assert task.status().rows["joined"] == 5_000 - before.rows["unsampled"] > 4_800


def test_the_finding_closes_when_the_limit_is_raised():
    task, messages = new_task(window=1_000, max_state_bytes=50_000), labelled_stream(6_000, delay=800)
    first = drain(task, messages[:5_000])
    task.settings = replace(task.settings, max_state_bytes=10**6)
    events = [event.change for done in first + drain(task, messages[5_000:]) for event in done.events]
    assert events == ["state_limit", "recovered"] and task.status().held_share == 1
