"""Rows that come late, as in a backfill, leave the scores calibrated and the reports watched."""

from dataclasses import replace

import numpy as np
import pytest

from driftline.pipeline.core.task import Batch
from tests.pipeline.core.reported import (
    DAY,
    HOUR,
    START,
    label_events,
    reported,
    reported_task,
    scores_by_day,
)

RATE, LOADED = 0.01, START + 50 * DAY


def processed_as_sent(features, labels, rows_sent, labels_sent):
    """The task, its results, and the rows, dated as they were sent."""
    features = features.take(np.argsort(rows_sent, kind="stable"))
    labels = labels.take(np.argsort(labels_sent, kind="stable"))
    is_label = np.argsort(np.append(rows_sent, labels_sent), kind="stable") >= len(rows_sent)
    task, batch, results = reported_task(), Batch(features, labels, is_label), []
    while batch or task.has_overdue:
        results.append(task.process(batch))
        batch = batch[len(results[-1].batch) :]
    return task, results, replace(features, times=np.sort(rows_sent))


@pytest.mark.parametrize(("days", "labels_after"), [(60, 0), (60, HOUR), (60, -HOUR), (300, 0)])
def test_history_loaded_in_an_hour_keeps_the_scores_within_a_factor_of_one_and_a_half(days, labels_after):
    live, old = reported(70, 2_000, RATE)[:2], reported(days, 2_000, RATE, seed=1)[:2]
    inputs, sent = [], []
    for new, history, wait in zip(live, old, (0, labels_after), strict=True):
        earlier = replace(history, ids=[f"old {id}" for id in history.ids], times=history.times - days * DAY)
        inputs.append(new.concatenate([new, earlier]))
        sent.append(np.append(new.times, LOADED + (history.times - START) // (24 * days) + wait))
    task, results, rows = processed_as_sent(*inputs, *sent)
    scores = scores_by_day(results, rows)[50:]
    assert min(scores) > RATE / 1.5 and max(scores) < 1.5 * RATE
    assert (task.status().labels["joined"], label_events(results)) == (len(inputs[1]), [])


def test_an_outage_of_the_reports_is_found_though_every_row_comes_days_late():
    features, labels, _ = reported(60, 2_000, 0.05, "days")
    labels = labels.take(np.flatnonzero((labels.times < LOADED) | (np.arange(len(labels)) % 10 == 0)))
    _, results, _ = processed_as_sent(features, labels, features.times + 3 * DAY, labels.times)
    assert [(change, day // 5) for change, day in label_events(results)] == [("label_silence", 10)]
