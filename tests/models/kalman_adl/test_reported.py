"""`kalman-adl` behind the join, on streams in which only one class is reported."""

from itertools import islice

import numpy as np
import pytest

from driftline.models.inputs.tables import rows_of
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin import payments
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.messages import FeatureBatch, LabelBatch
from tests.pipeline.core.reported import DAY, DELAYS, START, reported_task


def scores_of(task, pairs, label):
    """NaN where the class had not been learned."""
    parts = []
    for batch in (processed.predictions for processed in run_offline(task, pairs, end_windows=False)):
        place = batch.classes.index(label) if label in batch.classes else None
        unknown = np.full(len(batch.ids), np.nan)
        parts.append(
            unknown
            if place is None
            else np.where(batch.known > place, batch.probabilities[:, place], unknown)
        )
    return np.concatenate(parts)


@pytest.mark.parametrize("seed", [0, 1])
def test_a_new_pattern_of_a_few_frauds_a_day_is_caught_long_before_its_window_ends(seed):
    days = payments.NEW_PATTERN_DAY + 40
    arrivals = open_arrivals(SourceSettings("payments", seed=seed, limit=days * payments.ROWS_A_DAY))
    scores = scores_of(reported_task(), ((one.features, one.labels) for one in arrivals), "fraud").reshape(
        days, -1
    )
    blocks = list(islice(payments.payments(seed), days))
    is_fraud = np.array([block.labels for block in blocks]) == "fraud"
    is_new = is_fraud & [payments.is_new_pattern(block.values) for block in blocks]
    is_flagged = scores > np.quantile(scores, 0.99, axis=1, keepdims=True)
    first_days, from_day_12, from_day_20 = slice(-40, -38), slice(-28, -20), slice(-20, None)
    assert is_fraud.mean() == pytest.approx(0.01, abs=0.002)
    assert is_flagged[first_days][is_new[first_days]].mean() < 0.1, "it is new"
    assert is_flagged[from_day_12][is_new[from_day_12]].mean() > 0.6
    assert is_flagged[from_day_20][is_new[from_day_20]].mean() > 0.95, (
        "later rules must not lose a part of it"
    )
    assert scores[30:].sum() == pytest.approx(is_fraud[30:].sum(), rel=0.15)


def campaigns(days, rows_a_day, seed):
    """Clicks on campaigns that live 1 to 6 days. Most conversions come within the hour."""
    random, count = np.random.default_rng(seed), days * rows_a_day
    times = np.sort(random.uniform(0, days, count))
    starts = random.uniform(-6, days, 4 * (days + 6))
    is_live = (times[:, None] >= starts) & (times[:, None] < starts + random.uniform(1, 6, len(starts)))
    campaign = (is_live * random.random(is_live.shape)).argmax(axis=1)
    site, interest = random.integers(200, size=count), random.normal(size=count)
    log_odds = (
        -3.3 + random.normal(size=len(starts))[campaign] + random.normal(0, 0.4, 200)[site] + 0.4 * interest
    )
    converts = random.logistic(size=count) < log_odds
    times = START + (DAY * times).astype(np.int64)
    rows = rows_of(
        {"campaign": f"c{c}", "site": f"s{s}", "interest": x}
        for c, s, x in zip(campaign, site, interest, strict=True)
    )
    reported = np.flatnonzero(converts)
    report_times = times[reported] + np.minimum(
        DELAYS["mostly an hour"](random, len(reported)), 7 * DAY
    ).astype(np.int64)
    order = np.argsort(report_times)
    labels = LabelBatch([f"r{row}" for row in reported[order]], report_times[order], ["sale"] * len(order))
    return FeatureBatch([f"r{row}" for row in range(count)], times, rows), labels, converts


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.soak) for seed in (1, 2))])
def test_each_days_conversions_are_predicted_from_the_second_day_on(seed):
    features, labels, converts = campaigns(10, 12_000, seed)
    scores = scores_of(reported_task(window=7 * DAY, positive_label="sale"), [(features, labels)], "sale")
    day = (features.times - START) // DAY
    ratios = np.bincount(day, scores) / np.bincount(day, converts)
    np.testing.assert_allclose(ratios[1:], 1.0, atol=0.15)


def test_a_common_class_that_is_reported_in_a_nightly_file_is_learned_well():
    random, count = np.random.default_rng(0), 50_000
    times = START + np.sort(random.integers(100 * DAY, size=count))
    kind, amount, lead = random.integers(12, size=count), *random.random((2, count))
    chances = np.where((amount > random.random(12)[kind]) & (lead > 0.4), 0.7, 0.08)
    is_reported = random.random(count) < chances
    rows = rows_of(
        {"kind": f"k{k}", "amount": a, "lead": b} for k, a, b in zip(kind, amount, lead, strict=True)
    )
    reported = np.flatnonzero(is_reported)
    nights = (times[reported] + DELAYS["days"](random, len(reported)).clip(max=28 * DAY) - START) // DAY + 1
    order = np.argsort(nights, kind="stable")
    ids, report_times = [f"r{row}" for row in reported[order]], START + DAY * nights[order].astype(np.int64)
    pair = (
        FeatureBatch([f"r{row}" for row in range(count)], times, rows),
        LabelBatch(ids, report_times, ["fraud"] * len(ids)),
    )
    scores = scores_of(reported_task(), [pair], "fraud")
    ours, best = (
        -np.log(np.where(is_reported, said, 1 - said)[count // 2 :]).mean() for said in (scores, chances)
    )
    assert ours < 1.06 * best
