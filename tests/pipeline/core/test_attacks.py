"""An attack's reports come for weeks after its rows. Neither they nor their end may disturb the other rows."""

import numpy as np
import pytest

from driftline.schemas.messages import LabelBatch
from tests.pipeline.core.driver import restarted
from tests.pipeline.core.reported import (
    DAY,
    START,
    label_events,
    learned_rates,
    reported,
    reported_task,
    run,
)

ATTACK, OTHER = -2.8, -1.0  # values of the feature
FLOOD = ["label_flood", "recovered"]


def attacked(days, attack_days, share=1.0, outage=(0, 0), kept=0.0):
    """A `share` of the rows of `attack_days` are frauds too. In `outage`, only the share `kept` of reports come."""
    (features, labels, is_positive), random = reported(days, 2_000, 0.01), np.random.default_rng(1)
    is_then = np.isin((features.times - START) // DAY, attack_days)
    attack = np.flatnonzero(is_then & ~is_positive & (random.random(len(features)) < share))
    features.rows.values[attack] = random.normal(ATTACK, 0.05, len(attack))
    times = np.append(labels.times, features.times[attack] + random.integers(2 * DAY, 24 * DAY, len(attack)))
    ids, order = np.append(labels.ids, np.array(features.ids)[attack]), times.argsort(kind="stable")
    day = (times[order] - START) / DAY
    order = order[(day < days) & ((day < outage[0]) | (day >= outage[1]) | (random.random(len(day)) < kept))]
    return features, LabelBatch(ids[order].tolist(), times[order], ["fraud"] * len(order))


def fraud_scores(task):
    return task.learner.predict_proba([[ATTACK], [OTHER]])[:, list(task.learner.classes_).index("fraud")]


def test_the_late_reports_of_one_attack_do_not_raise_the_least_score_to_the_overall_rate():
    run(task := reported_task(), *attacked(65, [40]))
    attack, other = fraud_scores(task)
    assert attack > 0.7 and other < 0.015, "with the attack, 4% of the recent rows are frauds"


def test_the_least_score_stays_low_even_where_over_a_quarter_of_the_labels_are_an_attacks():
    run(task := reported_task(), *attacked(62, range(40, 51)))
    attack, other = fraud_scores(task)
    assert attack > 0.7 and other < 0.03


@pytest.mark.parametrize(
    ("attack_days", "share", "events"),
    [(range(40, 44), 1.0, FLOOD), (range(40, 55), 1.0, FLOOD), (range(40, 60), 0.25, [])],
    ids=["sudden", "long", "gradual"],
)
def test_the_end_of_its_reports_is_no_silence(attack_days, share, events):
    task = reported_task(keep_outcomes=True)
    results = run(task, *attacked(105, attack_days, share))
    assert [change for change, _ in label_events(results)] == events
    rates = learned_rates(task, results, 4_000)
    assert [rates[day] for day in range(88, 101)] == pytest.approx([0.01] * 13, rel=0.4)


def test_an_outage_just_after_an_attack_is_found():
    results = run(reported_task("sgd"), *attacked(100, range(40, 60), 0.25, outage=(90, 97)))
    (silence, opened), (recovery, closed) = label_events(results)
    assert (silence, recovery) == ("label_silence", "recovered") and 90 < opened < 92 and 97 < closed < 98


def test_an_abrupt_fall_to_the_rate_before_a_lasting_rise_is_an_outage():
    results = run(reported_task("sgd"), *attacked(105, range(40, 105), 0.2, outage=(90, 100), kept=0.05))
    (silence, opened), (recovery, closed) = label_events(results)
    assert (silence, recovery) == ("label_silence", "recovered") and 90 < opened < 92 and 100 < closed < 101


def test_reports_that_dwindle_below_any_earlier_rate_are_a_silence():
    def dwindling(times):
        kept = np.interp((times - START) / DAY, [40, 54], [1, 0.05])
        return np.where(np.random.default_rng(1).random(len(times)) < kept, times, np.nan)

    features, labels, _ = reported(60, 1_000, 0.1, arrival=dwindling)
    change, day = label_events(run(reported_task("sgd"), features, labels))[-1]
    assert change == "label_silence" and 50 < day < 58


def test_a_restart_keeps_the_rate_from_before_the_attack():
    run(task := reported_task("sgd"), *attacked(80, range(40, 60), 0.25))
    reports = restarted(task).join.reports
    assert reports.watch == task.join.reports.watch
    assert reports.watch.decline.baseline < 0.02 < 0.05 < reports.delays(30 * DAY).rates.sum()


def test_a_flood_that_outlasts_two_windows_becomes_the_new_normal():
    results = run(reported_task("sgd"), *attacked(115, range(40, 115), 0.6))
    (flood, _), (recovery, closed) = label_events(results)
    assert (flood, recovery) == ("label_flood", "recovered") and 102 < closed < 110, (
        "its reports began on day 42"
    )
