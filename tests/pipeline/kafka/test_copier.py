"""The order in which `--repartition` copies, without a broker."""

from types import SimpleNamespace

import numpy as np
import pytest

from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, LOOKAHEAD
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.input.repartition import Copier
from driftline.pipeline.kafka.input.watermarks import Watermark
from driftline.schemas.messages import LabelBatch

WINDOW, SLACK, HOUR, YEARS = 1_600, 100, 3_600_000, 10**12


class Source:
    """As much of an inbox as the copier uses. Each message's id is its time."""

    def __init__(self, number, times, supply=CAUGHT_UP):
        self.place, self.supply, self.next_offset = ("labels", number), supply, len(times)
        self.batch = LabelBatch(list(map(str, times)), np.array(times, np.int64), ["a"] * len(times))
        self.confirmed = 1

    def count_until(self, round):
        """Those dated before 1,000 came in round 0, and the others in round 1."""
        return len(self.batch) if round else int(np.count_nonzero(self.batch.times < 1_000))

    def take(self, count):
        self.batch = self.batch[count:]
        return np.zeros(count, np.int64)


def copier(*sources, others=None):
    return Copier(sources, ("features-by-id", "labels-by-id"), WINDOW, others)


def copied(copier, **budget):
    return [int(key) for send in copier.copy(Budget(**budget)) for key, *_ in send.records]


def test_sources_are_merged_by_time_whatever_the_budget():
    one = copier(Source(0, range(0, 900, 3)), Source(1, range(1, 900, 3)), Source(2, range(2, 900, 3)))
    turns = [copied(one, messages=100), copied(one, bytes=1), copied(one, bytes=6_400)]
    assert list(map(len, turns)) == [100, 1, 100] and one.has_work()
    assert [time for turn in (*turns, copied(one)) for time in turn] == list(range(900))
    assert not one.has_work()


def test_nothing_passes_what_a_source_that_is_behind_may_still_bring():
    assert copied(copier(Source(0, range(1_000)), Source(1, [], BEHIND))) == []
    behind = Source(1, range(LOOKAHEAD + 10), BEHIND)
    assert max(copied(copier(Source(0, range(1_000)), behind))) == 9


def test_nothing_passes_a_source_that_only_seems_to_be_caught_up():
    one = copier(Source(0, range(2_000)), silent := Source(1, []))
    silent.confirmed = 0
    assert copied(one) == list(range(1_000)) and not one.has_work()
    silent.confirmed = 1
    assert copied(one) == list(range(1_000, 2_000))


def test_a_hundred_messages_dated_years_ahead_hold_up_no_other():
    wrong = [*range(0, 200, 2), *[YEARS] * 100, *range(200, 1_000, 2)]
    times = copied(copier(Source(0, wrong), Source(1, range(1, 1_000, 2))))
    assert len(times) == 1_100 and [time for time in times if time != YEARS] == list(range(1_000))


@pytest.mark.parametrize("budget", [50, 10_000])
def test_any_number_of_messages_dated_in_the_future_hold_up_no_other(budget):
    right = list(range(0, 3_000 * HOUR, HOUR))  # steps beside which the test's own duration is nothing
    wrong = [*right[:600:2], *[10 * YEARS] * 600, *right[600::2]]
    one, times = copier(Source(0, wrong), Source(1, right[1::2])), []
    while turn := copied(one, messages=budget):
        times += turn
    assert len(times) == 3_600 and [time for time in times if time < YEARS] == right


def test_a_spread_copier_keeps_within_a_slack_of_the_slowest_and_says_how_far_it_is():
    others = SimpleNamespace(lowest=50, refresh=lambda is_held_up: None)
    one = copier(Source(0, range(0, 500, 10)), others=others)
    assert copied(one)[-1] == 50 + SLACK and not one.has_work()
    assert one.own_watermarks == {("labels", 0): Watermark(160, 0)}
    others.lowest = 400
    assert one.has_work() and copied(one)[-1] == 490
    assert one.own_watermarks == {("labels", 0): Watermark(490, 50)}
