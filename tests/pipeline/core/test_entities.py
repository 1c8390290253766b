"""Each row gets its entities' histories as they were just before it."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.models.errors import BadInputError
from driftline.models.files import save_models
from driftline.models.inputs.rows import feature_key
from driftline.models.inputs.tables import rows_of
from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.entities.kernel import read_cells
from driftline.pipeline.core.entities.numbers import FIRST_ROWS
from driftline.pipeline.core.entities.requests import RequestHistories
from driftline.pipeline.core.stored import changelog_record, redo_all
from driftline.pipeline.core.task import Task
from driftline.pipeline.core.warm_start import WarmStart
from tests.pipeline.core.driver import Label, Row, arrive, columns, details_of, drain, new_task, restarted

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
START, WINDOW = 1_700_000_000_000, 10 * DAY
ENTITIES = ("card",), ("card", "shop")
SPANS = {"minute": MINUTE, "hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY}


def task_with(learner="sgd", **settings):
    defaults = {"window": WINDOW, "entities": ENTITIES, "positive_label": "fraud", "keep_outcomes": True}
    return new_task(learner, **defaults | settings)


def payments(seed, count=FIRST_ROWS + 120):
    """Bursts and long gaps. Some rows lack the shop, and most get a label."""
    random, time, messages = np.random.default_rng(seed), START, []
    for number in range(count):
        time += int(random.choice([0, 900, 40_000, HOUR, 9 * HOUR]))
        features = {
            "card": f"c{random.integers(8)}",
            "amount": float(random.lognormal(3)),
            "is_online": number % 2,
        }
        if random.random() < 0.9:
            features["shop"] = f"s{random.integers(3)}"
        messages.append(Row(f"r{number}", time, features))
        if random.random() < 0.8:
            label = "fraud" if random.random() < 0.2 else "ok"
            messages.append(Label(f"r{number}", time + 1 + int(random.integers(2 * DAY)), label))
    return sorted(messages, key=lambda message: message.time)


def added_features(task, results):
    """By id, from the outcomes."""
    every = [one for processed in (*results, *task.end_windows()) for one in details_of(processed.outcomes)]
    return {one.id: {name: value for name, value in one.features.items() if ": " in name} for one in every}


def by_the_book(earlier, row, entity):
    """From the whole list of earlier messages."""
    if not all(field in row.features for field in entity):
        return {}
    every = {
        one.id: (number, one) for number, one in enumerate(one for one in earlier if isinstance(one, Row))
    }
    own = {
        id: one
        for id, (_, one) in every.items()
        if all(one.features.get(f) == row.features[f] for f in entity)
    }
    all_labels = [one for one in earlier if isinstance(one, Label)]
    labels = [one for one in all_labels if one.id in own]
    reports = [one for one in labels if one.label == "fraud"]
    rate = np.mean([one.label == "fraud" for one in all_labels] or [0])

    def count(messages, span, time=row.time):
        return sum(math.exp((one.time - time) / span) for one in messages)

    def habit(span):
        mean, rows = math.nan, list(own.values())
        for place, one in enumerate(rows):
            if every[one.id][0] >= FIRST_ROWS:
                value, weight = math.log1p(one.features["amount"]), count(rows[: place + 1], span, one.time)
                mean = value if math.isnan(mean) else mean + (value - mean) / weight
        return mean

    def age(rows):
        return math.log1p((row.time - max(one.time for one in rows)) / 1000) if rows else math.nan

    features = {
        "time since its last row": age(own.values()),
        **{f"rows in the last {name}": math.log1p(count(own.values(), span)) for name, span in SPANS.items()},
        **{
            f"reports over expected, {name} term": math.log(
                (count(reports, windows * WINDOW) + 0.5) / (rate * count(labels, windows * WINDOW) + 0.5)
            )
            for name, windows in (("short", 0.15), ("medium", 0.7), ("long", 6))
        },
        "reports in all": math.log1p(len(reports)),
        "age of its newest reported row": age([own[one.id] for one in reports]),
        "amount over its usual": math.log1p(row.features["amount"]) - habit(30 * DAY),
        "recent amount over its usual": habit(DAY) - habit(30 * DAY),
    }
    return {f"{'+'.join(entity)}: {name}": value for name, value in features.items() if not math.isnan(value)}


@settings(max_examples=4)
@given(st.integers(0, 2**32))
def test_every_feature_follows_from_the_earlier_messages_alone_whatever_the_batches_and_crashes(seed):
    messages, random, task = payments(seed), np.random.default_rng(seed), task_with()
    results, stored, log, start = [], restarted(task), [], 0
    while start < len(messages):
        size = int(random.choice([1, 7, 150]))
        results.append(arrive(task, *messages[start : start + size]))
        log.append(pack(changelog_record(task, results[-1])))
        start += size
        if (mishap := random.integers(4)) == 0:
            stored, log = restarted(task), []
        elif mishap == 1:
            task = restarted(stored)
            redo_all(task, map(unpack, log))
    actual = added_features(task, results)
    for place, row in enumerate(messages):
        if isinstance(row, Row):
            expected = {
                name: value
                for one in ENTITIES
                for name, value in by_the_book(messages[:place], row, one).items()
            }
            assert actual[row.id] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("shift", [365 * DAY, -365 * DAY, -START, None])
def test_a_misdated_backfilled_or_repeated_row_spoils_no_history(shift):
    messages = payments(0, 600)
    place, row = next(
        (place, one) for place, one in enumerate(messages) if place > 700 and isinstance(one, Row)
    )
    odd = row if shift is None else row._replace(id="odd", time=row.time + shift)
    tasks = task_with(), task_with()
    expected = added_features(tasks[0], drain(tasks[0], messages))
    actual = added_features(tasks[1], drain(tasks[1], [*messages[: place + 1], odd, *messages[place + 1 :]]))
    for id, features in expected.items():
        assert id == row.id or actual[id] == pytest.approx(features, abs=1e-4)
    if shift is not None and shift < 0:
        assert not actual["odd"], "it would see what happened after it"


def test_a_long_run_of_rows_dated_in_the_future_does_not_make_the_next_ones_a_backfill():
    rows = [Row(f"r{n}", START + n * MINUTE, {"card": f"c{n % 5}"}) for n in range(1_000)]
    rows[300:600] = [row._replace(time=row.time + 3_650 * DAY) for row in rows[300:600]]
    task = task_with(entities=(("card",),))
    features = added_features(task, drain(task, rows))["r999"]
    assert features["card: time since its last row"] == pytest.approx(math.log1p(300))
    assert features["card: rows in the last month"] == pytest.approx(math.log1p(199), abs=0.02)


def test_requests_dated_in_the_future_do_not_make_the_next_ones_a_backfill():
    task, now = task_with(entities=(("card",),)), time.time_ns() // 1_000_000
    histories = RequestHistories(task.entities, task.settings)
    for number, at in enumerate([now - DAY] * 300 + [now + 400 * DAY] * 300 + [now + HOUR]):
        enriched = histories.enrich(columns([Row(f"r{number}", at, {"card": "c"})])[0])
    (gap,) = enriched.rows.values[enriched.rows.keys == feature_key("card: time since its last row")]
    assert gap == pytest.approx(math.log(3_600), abs=0.2)


@pytest.mark.parametrize("ahead", [8 * HOUR, 6 * DAY])
def test_a_row_dated_a_little_ahead_does_not_make_the_next_ones_a_backfill(ahead):
    rows = [Row(f"r{n}", START + n * MINUTE + ahead * (n == 300), {"card": f"c{n % 5}"}) for n in range(600)]
    task = task_with(entities=(("card",),))
    features = added_features(task, drain(task, rows))
    assert all(features[row.id] for row in rows)
    assert features["r595"]["card: rows in the last hour"] == pytest.approx(
        features["r596"]["card: rows in the last hour"], abs=0.02
    )


def test_a_long_burst_on_one_card_is_not_taken_for_a_stuck_input():
    rows = [Row(f"r{n}", START + n * 100, {"card": f"c{n % 37 * (n < 6_000)}"}) for n in range(8_000)]
    task = task_with(entities=(("card",),))
    features = added_features(task, drain(task, rows))
    assert features["r7999"]["card: rows in the last day"] > math.log(2_000)


def test_the_stalest_entities_go_first_and_are_counted():
    task = task_with(entities=(("card",),), max_entities=3)
    rows = [Row(f"r{number}", START + number, {"card": card}) for number, card in enumerate("abcadeab")]
    features = added_features(task, drain(task, rows))
    known = ["card: time since its last row" in features[row.id] for row in rows]
    assert known == [False, False, False, True, False, False, True, False]
    status = restarted(task).status().entities
    assert (status.held, status.evicted) == (3, 3)


def test_an_entity_that_the_rows_lack_is_a_finding():
    task = task_with(entities=(("card",), ("crad",)))
    drain(task, payments(0, 20))
    (finding,) = task.status().monitors.findings
    assert finding.kind == "entity_missing" and "'crad'" in finding.detail


def test_a_fault_in_a_source_field_is_one_finding():
    def rows(numbers, scale):
        return [
            Row(f"r{n}", START + n * 1_000, {"card": f"c{n % 37}", "amount": (5 + n % 41) * scale})
            for n in numbers
        ]

    task = task_with(entities=(("card",),))
    drain(task, rows(range(6_000), 1) + rows(range(6_000, 7_000), 100))
    assert [(one.feature, one.kind) for one in task.status().monitors.findings] == [("amount", "scale")]
    (last,) = added_features(task, drain(task, [*rows(range(7_000, 7_600), 1)])).popitem()[1:]
    assert abs(last["card: recent amount over its usual"]) < 0.1


def test_ignoring_a_waiting_report_takes_it_out_of_the_history():
    def reports_seen(is_ignored):
        task = task_with(label_settle=DAY, entities=(("card",),))
        arrive(task, Row("a", START, {"card": "c"}), Label("a", START + HOUR, "fraud"))
        if is_ignored:
            task.ignore_waiting_labels([(START, START + DAY)])
        results = [arrive(task, Row("b", START + 2 * HOUR, {"card": "c"}))]
        every = [one for done in (*results, *task.end_windows()) for one in details_of(done.outcomes)]
        return {name: value for name, value in every[-1].features.items() if "report" in name}

    assert reports_seen(False)["card: reports in all"] == pytest.approx(math.log(2))
    assert set(reports_seen(True).values()) == {0.0}


def test_a_model_file_carries_the_entities_and_their_histories(tmp_path):
    messages, whole, first = payments(1), task_with(), task_with()
    later = [
        Row(f"later{n}", messages[-1].time + n, row.features)
        for n, row in enumerate(messages)
        if isinstance(row, Row)
    ]
    drain(first, messages)
    save_models(tmp_path / "model", [first.learner], None, WarmStart.of(first).state())
    task = Task.start(LearnerChoice(model_file=tmp_path / "model"), replace(first.settings, entities=()))
    expected = added_features(whole, drain(whole, messages + later))
    assert added_features(task, drain(task, later)) == {row.id: expected[row.id] for row in later}


def test_a_burst_on_one_card_is_learned_and_named_in_the_reasons():
    random, messages, time = np.random.default_rng(0), [], START
    for visit in range(2_500):
        time += int(random.integers(HOUR))
        burst = 4 if random.random() < 0.1 else 1
        for place in range(burst):
            id = f"r{visit}-{place}"
            messages += [Row(id, time + place * 5_000, {"card": f"c{visit % 500}"})]
            messages += [Label(id, time + DAY, "fraud" if place else "ok")]
    task = task_with("kalman-adl", entities=(("card",),), reasons=1, keep_outcomes=False)
    results = drain(task, sorted(messages, key=lambda message: message.time))
    assert task.status().recent.accuracy > 0.99
    last = [reasons for reasons in results[-1].predictions.reasons if reasons][-1]
    assert last[0][0].startswith(("card: rows in the last", "card: time since"))


def test_an_entity_is_told_from_others_by_all_64_bits():
    rows = rows_of({"card": f"c{number}"} for number in range(1_000))
    fields, no_numbers = np.array([[feature_key("card")]], np.uint64), np.zeros(0, np.uint64)
    ids, _ = read_cells(rows.starts, rows.keys, rows.values, fields, no_numbers)
    assert np.unpackbits(ids.view(np.uint8), axis=1).mean(axis=0) == pytest.approx([0.5] * 64, abs=0.08)


def test_a_sample_of_the_rows_is_refused_since_it_would_leave_the_histories_partial():
    with pytest.raises(BadInputError, match="would miss the reports"):
        new_task(entities=(("card",),), train_sample=0.1)
