"""How a partition waits for the shared model, on a clock of the test's own."""

import math
from types import SimpleNamespace

import pytest

from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.service.work import TurnResults
from driftline.pipeline.kafka.shared import sharing
from driftline.pipeline.kafka.shared.feed import Published
from driftline.pipeline.kafka.shared.progress import TrainerProgress
from tests.pipeline.core.driver import WALL_TIME, Row, columns, new_task


class Backlogged:
    """A partition with rows to predict, and a million labels that the trainer has yet to learn."""

    def __init__(self, monkeypatch, row_time=0):
        self.now, self.task, self.feed = 0.0, new_task(), SimpleNamespace(newest=None)
        clocks = SimpleNamespace(monotonic=lambda: self.now, time=lambda: WALL_TIME / 1000)
        monkeypatch.setattr(sharing, "time", clocks)
        self.sharing = sharing.Sharing(self.feed, self.task, SimpleNamespace(labelled=10**6), 4, 10, None)
        self.inbox = SimpleNamespace(batch=columns([Row("r", row_time)])[0], position=[0])

    def room(self, at, learned=None):
        self.now = at
        if learned is not None:
            self.feed.newest = Published(self.task.models, TrainerProgress({0: learned}))
            self.sharing.follow()
        return self.sharing.room(self.inbox)


def test_behind_a_lagging_trainer_a_partition_goes_on_at_half_its_pace(monkeypatch):
    partition = Backlogged(monkeypatch)
    assert [partition.room(second, learned=1_000 * second) for second in range(3)] == [0, 500, 500]


@pytest.mark.parametrize(("row_time", "patience"), [(0, 30), (WALL_TIME, 2)])
def test_checkpoints_that_give_no_room_do_not_prolong_the_wait(monkeypatch, row_time, patience):
    partition = Backlogged(monkeypatch, row_time)
    rooms = [partition.room(second, learned=7) for second in range(patience + 2)]
    assert rooms == [0] * (patience + 1) + [math.inf]


def test_an_instance_without_partitions_says_that_it_does_not_train():
    status = sharing.shared_status([])
    assert (status.trainer_lag, status.model_version, status.age_seconds) == (None, None, 0)


def test_outcomes_in_headers_count_towards_a_turns_bytes():
    work = TurnResults()
    work.add(Send("outcomes", 0, [("k", b"", [("row", b"12345")]), ("k", b"12", None), ("k", None)]))
    assert work.bytes == 7
