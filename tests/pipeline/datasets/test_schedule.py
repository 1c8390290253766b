from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.schedule import LabelSchedule
from driftline.pipeline.datasets.settings import SourceSettings

ROW, LABEL = 0, 1


def merged(count, chunk, delay=0, batch=1, times=None, label_times=None, unlabelled=()):
    """(time, ROW or LABEL, row) in the order of a merge that sees one chunk at a time."""
    block = Examples(
        np.zeros((count, 1)),
        [None if row in unlabelled else "a" for row in range(count)],
        times=times and np.array(times),
        label_times=label_times and np.array(label_times),
    )
    schedule = LabelSchedule(delay, batch)
    chunks = [block[start : start + chunk] for start in range(0, count, chunk)]
    steps = [schedule.advance(rows, [""] * len(rows)) for rows in chunks]
    sequence, rows = [], iter(range(count))
    for row_times, labels in [*steps, ([], schedule.finish())]:
        assert list(labels.due) == sorted(labels.due)
        sequence += sorted(
            [(time, ROW, next(rows)) for time in row_times]
            + [(time, LABEL, row) for time, row in zip(labels.due, labels.rows, strict=True)]
        )
    return sequence


def spelled(sequence):
    return " ".join(f"{'xy'[kind]}{row}" for _, kind, row in sequence)


@pytest.mark.parametrize("chunk", [1, 2, 5])
@pytest.mark.parametrize(
    ("delay", "batch", "expected"),
    [
        (0, 1, "x0 y0 x1 y1 x2 y2 x3 y3 x4 y4"),
        (2, 1, "x0 x1 x2 y0 x3 y1 x4 y2 y3 y4"),
        (0, 2, "x0 x1 y0 y1 x2 x3 y2 y3 x4 y4"),
        (1, 2, "x0 x1 x2 y0 y1 x3 x4 y2 y3 y4"),
        (10**12, 1, "x0 x1 x2 x3 x4 y0 y1 y2 y3 y4"),
    ],
)
def test_made_up_times_are_one_sequence(delay, batch, expected, chunk):
    sequence = merged(5, chunk, delay, batch)
    assert spelled(sequence) == expected
    assert [time for time, _, _ in sequence] == list(range(1767225600000, 1767225600010))


def test_a_label_takes_the_time_of_the_row_that_it_follows():
    sequence = merged(4, 2, delay=1, times=[10, 20, 30, 40])
    assert spelled(sequence) == "x0 x1 y0 x2 y1 x3 y2 y3"
    assert [time for time, kind, _ in sequence if kind == LABEL] == [20, 30, 40, 40]


@pytest.mark.parametrize("chunk", [1, 4])
def test_rows_with_one_time_all_come_before_their_labels(chunk):
    assert spelled(merged(4, chunk, times=[5, 5, 5, 6])) == "x0 x1 x2 y0 y1 y2 x3 y3"


def test_labels_with_times_of_their_own_come_in_that_order():
    sequence = merged(4, 1, times=[0, 10, 20, 30], label_times=[99, 25, 20, 0], unlabelled={3})
    assert spelled(sequence) == "x0 x1 x2 y2 y1 x3 y0"


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9), st.booleans()), min_size=1, max_size=25),
    st.sampled_from(["made up", "row times", "both"]),
    st.integers(1, 8),
    st.integers(0, 6),
    st.integers(1, 6),
)
def test_chunks_change_nothing_and_no_label_precedes_its_row(rows, clock, chunk, delay, batch):
    gaps, waits, skipped = np.array(rows).T
    options = {
        "delay": delay,
        "batch": batch,
        "times": gaps.cumsum().tolist() if clock != "made up" else None,
        "label_times": (gaps.cumsum() + waits).tolist() if clock == "both" else None,
        "unlabelled": set(np.flatnonzero(skipped)),
    }
    sequence = merged(len(rows), chunk, **options)
    assert sequence == sorted(merged(len(rows), len(rows), **options))
    place = {(kind, row): index for index, (_, kind, row) in enumerate(sequence)}
    assert {row for kind, row in place if kind == LABEL} == set(np.flatnonzero(skipped == 0))
    assert all(place[ROW, row] <= index for (_, row), index in place.items())
    assert clock != "made up" or all(a[0] < b[0] for a, b in pairwise(sequence))


def test_arrivals_can_be_read_again_and_carry_the_id_prefix():
    arrivals = open_arrivals(SourceSettings("sea", limit=3, label_delay=2, id_prefix="run2-"), chunk_rows=2)
    for _ in range(2):
        assert [(arrival.features.ids, arrival.labels.ids) for arrival in arrivals] == [
            (["run2-0", "run2-1"], []),
            (["run2-2"], ["run2-0"]),
            ([], ["run2-1", "run2-2"]),
        ]
