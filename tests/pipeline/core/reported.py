"""Streams in which only the positives are reported, late, and a way to see how their labels are paced."""

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.pipeline.core.offline import run_offline
from driftline.schemas.messages import FeatureBatch, LabelBatch
from tests.pipeline.core.driver import new_task

HOUR, DAY = 3_600_000, 86_400_000
START = 1_700_000_000_000

DELAYS = {
    "weeks": lambda random, count: random.uniform(2 * DAY, 30 * DAY, count),
    "days": lambda random, count: random.exponential(5 * DAY, count),
    "mostly an hour": lambda random, count: random.exponential(
        np.where(random.random(count) < 0.75, HOUR / 3, 2 * DAY)
    ),
}


def reported(days, rows_a_day, rate, delays="weeks", seed=0, arrival=None, classes=("fraud",)):
    """Features, labels, and whether each row is positive. `arrival` moves the labels' times, or drops them by NaN."""
    random, count = np.random.default_rng(seed), days * rows_a_day
    times = START + np.sort(random.integers(days * DAY, size=count))
    x = random.normal(size=count)
    is_positive = random.random(count) < rate * np.where(x > 0, 1.8, 0.2)
    rows = np.flatnonzero(is_positive)
    label_times = times[rows] + np.minimum(DELAYS[delays](random, len(rows)), 30 * DAY)
    if arrival:
        label_times = arrival(label_times)
    order = np.argsort(label_times, kind="stable")[: np.count_nonzero(label_times < times[-1])]
    features = FeatureBatch([f"r{row}" for row in range(count)], times, Rows.from_matrix(x[:, None]))
    names = [classes[row % len(classes)] for row in rows[order]]
    labels = LabelBatch([f"r{row}" for row in rows[order]], label_times[order].astype(np.int64), names)
    return features, labels, is_positive


def reported_task(learner="kalman-adl", **settings):
    return new_task(
        learner, **{"window": 30 * DAY, "default_label": "ok", "positive_label": "fraud"} | settings
    )


def run(task, features, labels):
    return list(run_offline(task, [(features, labels)], end_windows=False))


def label_events(results):
    """Each as its change and its day."""
    events = [event for processed in results for event in processed.events if event.type == "label"]
    return [(event.change, (event.event_time - START) / DAY) for event in events]


def learned_rates(task, results, memory):
    """Per day from the first label on, the share of positives among about the last `memory` rows that were learned."""
    positive, rows, positives, days = task.classes.find("fraud"), 0.0, 0.0, {}
    for updates in (processed.outcomes.updates for processed in results):
        new = updates.take(updates.is_learned & (updates.labels != updates.previous))
        for time, label, previous in zip(
            *(one.tolist() for one in (new.stream_times, new.labels, new.previous)), strict=True
        ):
            kept = 1 - (previous < 0) / memory
            rows, positives = rows * kept + (previous < 0), positives * kept + (label == positive)
            days[(time - START) // DAY] = positives / rows
    return days


def scores_by_day(results, features):
    """The mean probability of fraud, which is 0 while that class is not known."""
    batches = [processed.predictions for processed in results]
    scores = [
        one.probabilities[:, one.classes.index("fraud")] if "fraud" in one.classes else np.zeros(len(one))
        for one in batches
    ]
    days = (features.times - START) // DAY
    return (np.bincount(days, np.concatenate(scores)) / np.bincount(days)).tolist()
