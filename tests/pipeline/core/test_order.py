import numpy as np
import pytest

from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, CUT_OFF, LOOKAHEAD, due_times
from tests.pipeline.core.driver import Label, Row, arrive, columns, new_task


def order(rows, labels, supplies=(CAUGHT_UP, CAUGHT_UP)):
    task = new_task()
    arrive(task, *(Row(f"r{row}", 0) for row in range(300)))
    messages = [Row("", time) for time in rows] + [Label("", time) for time in labels]
    return "".join("FL"[int(is_label)] for is_label in task.next_batch(*columns(messages), supplies).is_label)


@pytest.mark.parametrize(
    ("rows", "labels", "supplies", "expected"),
    [
        pytest.param([1, 3], [2, 4], (CAUGHT_UP, CAUGHT_UP), "FLFL", id="by time"),
        pytest.param([1], [1], (CAUGHT_UP, CAUGHT_UP), "FL", id="features win a tie"),
        pytest.param([5, 1], [3], (CAUGHT_UP, CAUGHT_UP), "LFF", id="each input keeps its own order"),
        pytest.param([1, 3], [], (CAUGHT_UP, BEHIND), "", id="an input that is behind is waited for"),
        pytest.param(
            [1, 3, 5, *[9] * LOOKAHEAD],
            [2, *[9] * LOOKAHEAD],
            (BEHIND, BEHIND),
            "FL",
            id="only as far as is certain",
        ),
        pytest.param([1, 3], [], (BEHIND, CAUGHT_UP), "FF", id="one that is caught up is not"),
        pytest.param(
            [1, 10**12, 3], [2, 4], (CAUGHT_UP, CAUGHT_UP), "FFLFL", id="an absurd time blocks nothing"
        ),
        pytest.param(
            [1, *[10**12] * 100, *[3] * 101],
            [2],
            (CAUGHT_UP, CAUGHT_UP),
            "F" * 101 + "L" + "F" * 101,
            id="nor do 100",
        ),
        pytest.param(
            [1, 500, 501, -500, 503],
            [2],
            (CAUGHT_UP, CAUGHT_UP),
            "FLFFFF",
            id="an old time hurries no other",
        ),
        pytest.param([1, 10**12], [2, 4], (BEHIND, CAUGHT_UP), "", id="a time waits for those behind it"),
        pytest.param(
            [1, 9_000, 9_001], [2, 4], (CAUGHT_UP, CAUGHT_UP), "FLLFF", id="a real jump keeps its place"
        ),
        pytest.param(
            [1, 3], [2], (CAUGHT_UP, CUT_OFF), "FL", id="nothing overtakes an input that is cut off"
        ),
        pytest.param([9_000], [], (CUT_OFF, CAUGHT_UP), "F", id="whose last message needs no successor"),
    ],
)
def test_merge(rows, labels, supplies, expected):
    assert order(rows, labels, supplies) == expected


def test_without_stream_time_a_time_ahead_goes_at_once_and_times_from_long_ago_hurry_nothing():
    times = 10**12 + np.arange(1_000) * 1_000
    times[::50], times[1:4], times[501] = 0, 10**13, 10**13
    times = times[1:]
    assert np.flatnonzero(due_times(times, CAUGHT_UP, 10**6) != times).tolist() == [0, 1, 2, 500]
