"""Wrong times and backfills change no other row's outcome."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.pipeline.core.join.stream_time import RECENT_TIMES, new_clock, recent_times, tick
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.status import ROW_OUTCOMES
from driftline.pipeline.core.task import Batch
from tests.pipeline.core.driver import (
    WALL_TIME,
    Label,
    Row,
    arrive,
    columns,
    details_of,
    drain,
    new_task,
    restarted,
)

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
PAST, FUTURE = 1_700_000_000_000, 4_102_444_800_000
TEN_YEARS = 3_650 * DAY


def traffic(start, count, gap, seed=0, prefix="r", window=DAY):
    """Rows at a steady rate, and in time order with them labels that are early, in time, late or absent."""
    generator = np.random.default_rng(seed)
    messages = [Row(f"{prefix}{row}", start + row * gap) for row in range(count)]
    delays = generator.choice([-5, 1, window // 2, window, window + 1, None], count)
    messages += [
        Label(row.id, row.time + delay)
        for row, delay in zip(messages, delays, strict=True)
        if delay is not None
    ]
    return sorted(messages, key=lambda message: message.time)


def fates(task, results):
    """Each row's outcome and label, once every window has ended."""
    return {
        details.id: (ROW_OUTCOMES[outcome], batch.classes[label] if label >= 0 else None)
        for batch in (processed.outcomes for processed in (*results, *task.end_windows()))
        for details, outcome, label in zip(
            details_of(batch), batch.updates.outcomes, batch.updates.labels, strict=True
        )
    }


def run(messages, as_backlog, **join):
    task = new_task(window=DAY, keep_outcomes=True, **join)
    results = list(run_offline(task, [columns(messages)])) if as_backlog else drain(task, messages)
    return fates(task, results)


streams = st.builds(
    traffic,
    st.sampled_from([PAST, FUTURE]),
    st.just(900),
    st.sampled_from([1_000, 5 * MINUTE, HOUR]),
    st.integers(0, 99),
)
defaults = st.sampled_from([None, "no"])


@settings(max_examples=40)
@given(
    streams,
    defaults,
    st.booleans(),
    st.sampled_from([Row, Label]),
    st.sampled_from([HOUR, 20 * HOUR, 40 * DAY, TEN_YEARS, -TEN_YEARS]),
    st.sampled_from([0, 13 * HOUR]),
    st.lists(st.tuples(st.integers(60, 1_000), st.sampled_from([1, 2, 3, 25])), min_size=1, max_size=4)
    | st.tuples(st.tuples(st.integers(60, 1_000), st.just(100))),
)
def test_up_to_100_wrong_times_change_no_other_row(messages, default, as_backlog, kind, error, spacing, runs):
    spoiled = list(messages)
    for position, length in sorted(runs, reverse=True):
        time = messages[position].time + error
        spoiled[position:position] = [
            kind(f"odd{position}/{len(spoiled)}/{n}", time + n * spacing) for n in range(length)
        ]
    actual = run(spoiled, as_backlog, default_label=default)
    expected = run(messages, as_backlog, default_label=default)
    assert {id: actual[id] for id in expected} == expected


@settings(max_examples=30)
@given(
    st.builds(traffic, st.just(PAST), st.just(900), st.sampled_from([1_000, 5 * MINUTE]), st.integers(0, 99)),
    st.booleans(),
    st.sampled_from([Row, Label]),
    st.integers(300, 1_000),
    st.sampled_from([101, 2_000]),
)
def test_any_number_of_times_in_the_future_change_no_other_row(messages, as_backlog, kind, at, count):
    odd = [kind(f"odd{n}", messages[at].time + 10 * TEN_YEARS + n * HOUR) for n in range(count)]
    actual = run([*messages[:at], *odd, *messages[at:]], as_backlog)
    expected = run(messages, as_backlog)
    assert {id: actual[id] for id in expected} == expected


@pytest.mark.parametrize(("ahead", "wrong"), [(2 * HOUR, 0), (20 * DAY, 1_600)])
def test_windows_run_on_through_a_pause_and_a_restart_while_a_producers_clock_stays_ahead(ahead, wrong):
    numbers, task = np.arange(1_900), new_task(window=DAY, default_label="no")
    sent = WALL_TIME + numbers * MINUTE + 2 * DAY * (numbers >= 1_000)
    rows = [Row(f"r{n}", int(time) + ahead * (n >= 300)) for n, time in enumerate(sent)]
    batch = Batch(*columns(rows), np.zeros(len(rows), bool), sent)
    task.process(batch[:1_000])
    (task := restarted(task)).process(batch[1_000:])
    status = task.status()
    assert status.stream_time == sent[-101] + (-MINUTE if wrong else ahead)
    assert (status.wrong_times, status.rows["defaulted"]) == (wrong, 300 if wrong else 1_000)


@pytest.mark.parametrize("ahead", [1, 300])
def test_a_leap_ends_no_window_after_times_that_were_an_hour_ahead(ahead):
    task = new_task(window=DAY, default_label="no")
    times = [WALL_TIME] * 300 + [WALL_TIME + HOUR] * ahead + [WALL_TIME + 400 * DAY] * 300
    arrive(task, *(Row(f"r{row}", time) for row, time in enumerate(times)))
    assert task.status().pending_rows == len(times)


@pytest.mark.parametrize("rows_a_day", [1, 24, 1_000])
def test_a_simulated_stream_with_dates_alone_goes_on_through_the_present(rows_a_day):
    task, count = new_task(window=2 * DAY), 20 * max(rows_a_day, 24)
    times = WALL_TIME + (np.arange(count) - count // 2) // rows_a_day * DAY
    arrive(task, *(Row(f"r{row}", int(time)) for row, time in enumerate(times)))
    assert task.status().stream_time == times[-101]


@settings(max_examples=30)
@given(streams, defaults, st.integers(1, 1_200), st.sampled_from([3, 150, 600]))
def test_a_backfill_changes_no_live_row(messages, default, position, count):
    backfill = traffic(messages[0].time - 30 * DAY, count, MINUTE, prefix="old")
    actual = run([*messages[:position], *backfill, *messages[position:]], False, default_label=default)
    expected = run(messages, False, default_label=default)
    assert {id: actual[id] for id in expected} == expected


def test_on_a_backlog_a_label_that_is_dated_ahead_holds_up_none_of_the_few_behind_it():
    rows = [Row(f"r{row}", PAST + row * MINUTE) for row in range(5_000)]
    labels = [Label(row.id, row.time + DAY - MINUTE) for row in rows[::200]]
    labels.insert(3, Label("odd", labels[3].time + 20 * HOUR))
    assert sum(label == "yes" for _, label in run(rows + labels, True, default_label="no").values()) == 25


def test_on_a_backlog_live_rows_keep_their_place_among_many_more_of_a_backfill():
    live = traffic(PAST, 1_500, 5 * MINUTE)
    mixed = []
    for number, message in enumerate(live):
        mixed += [message, *(Row(f"old{number}/{n}", PAST - 30 * DAY) for n in range(2 * (number > 300)))]
    actual, expected = run(mixed, True), run(live, True)
    assert {id: actual[id] for id in expected} == expected


def test_backfilled_rows_wait_a_whole_window_for_labels_that_are_loaded_afterwards():
    task = new_task(window=DAY)
    old = [Row(f"old{row}", PAST - 30 * DAY + row * HOUR) for row in range(500)]
    live = [Row(f"r{row}", PAST + row) for row in range(300)]
    arrive(task, *live, *old, *(Label(row.id, row.time + 1) for row in old))
    assert (task.status().labels["joined"], restarted(task).status().times_behind) == (500, 1_000)


def test_learning_goes_on_after_wrong_times_which_are_counted():
    task = new_task(window=DAY, default_label="no")
    rows = [Row(f"r{row}", PAST + row * 10 * MINUTE) for row in range(2_000)]
    rows[300:300] = [Row(f"odd{n}", PAST + TEN_YEARS + n * 13 * HOUR) for n in range(3)]
    arrive(task, *rows)
    status = restarted(task).status()
    assert (status.wrong_times, status.last_wrong_time) == (3, PAST + TEN_YEARS + 26 * HOUR)
    assert (status.stream_time, status.model_version) == (rows[-101].time, 2_000 - 101 - 144)


@pytest.mark.parametrize("start", [PAST, WALL_TIME - DAY])
def test_a_young_streams_time_that_many_rows_moved_into_the_future_comes_back(start):
    task = new_task(window=HOUR, default_label="no")
    arrive(task, *(Row(f"a{row}", start + row) for row in range(50)))
    arrive(task, *(Row(f"odd{row}", start + TEN_YEARS) for row in range(500)))
    task, learned = restarted(task), task.learner.version
    arrive(task, *(Row(f"b{row}", start + row * MINUTE) for row in range(1_000)))
    assert task.learner.version - learned == 1_000 - 101 - 60


@pytest.mark.parametrize("position", [0, 1, 15, 19])
@pytest.mark.parametrize("hours", [[20], [13, 26]])
def test_wrong_times_among_a_live_streams_first_change_no_other_row(position, hours):
    task, rows = (
        new_task(window=DAY, default_label="no"),
        [Row(f"r{row}", WALL_TIME + row) for row in range(500)],
    )
    odd = [Row(f"odd{hour}", WALL_TIME + hour * HOUR) for hour in hours]
    arrive(task, *rows[:position], *odd, *rows[position:], *(Label(row.id, row.time + 500) for row in rows))
    status = task.status()
    assert status.labels["joined"] == 500 and status.wrong_times >= 1
    assert status.stream_time < WALL_TIME + MINUTE


def test_a_stream_time_that_is_in_the_future_by_less_than_a_window_comes_back_too():
    task = new_task(window=30 * DAY)
    arrive(task, *(Row(f"a{row}", WALL_TIME - HOUR + row) for row in range(300)))
    arrive(task, *(Row(f"odd{row}", WALL_TIME + 20 * HOUR + row) for row in range(150)))
    arrive(task, *(Row(f"b{row}", WALL_TIME + row) for row in range(300)))
    assert (task.status().stream_time, task.status().wrong_times) == (WALL_TIME + 199, 100)


@pytest.mark.parametrize("position", [0, 1, 19, 20])
def test_a_row_dated_today_does_not_stop_a_young_stream_of_history(position):
    rows = [Row(f"r{row}", PAST + row * MINUTE) for row in range(1_000)]
    task = new_task(window=HOUR, default_label="no")
    arrive(task, *rows[:position], Row("odd", WALL_TIME), *rows[position:])
    assert task.learner.version == 1_000 - 101 - 60


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([0, 1, 5, -3, 40, -500]), min_size=1, max_size=9), st.sampled_from([0, 10**9])
)
def test_stream_time_is_the_median_of_the_times_that_counted(steps, wall_time):
    clock = new_clock()
    for time in 10**7 + np.cumsum(np.resize(steps, 3 * RECENT_TIMES)):
        tick(clock, time, 100, wall_time)
        assert clock.reading[0]["now"] == np.median(recent_times(clock))


def test_many_windows_that_end_together_are_learned_in_bounded_portions():
    task = new_task(window=DAY, default_label="no")
    arrive(task, *(Row(f"r{row}", PAST) for row in range(5_000)))
    assert task.learner.version == 0
    batch = [Row(f"late{row}", PAST + 2 * DAY) for row in range(101)]
    results = drain(task, batch, max_bytes=100_000)
    assert [processed.left_overdue for processed in results][-2:] == [True, False]
    assert (task.learner.version, len(results) >= 5_000 * 128 / 100_000) == (5_000, True)
