"""When an input counts as caught up, with a scripted broker and a clock that the test moves."""

import json
import math
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from driftline.pipeline.kafka.client.errors import ErrorPolicy
from driftline.pipeline.kafka.input import polling
from driftline.pipeline.kafka.input import reader as module
from driftline.pipeline.kafka.input.fetcher import Fetched
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.polling import LONG, SHORT, Polling
from driftline.schemas.codec import Codec
from driftline.schemas.messages import LabelBatch
from tests.pipeline.kafka.rig import label

BATCHED = Polling(500, 1_000)


class Script:
    """Plays the fetcher of a label topic with two partitions."""

    def __init__(self, monkeypatch):
        self.time, self.pollings, self.offsets = 0.0, [], [0, 0]
        self.round = 0
        fetcher = SimpleNamespace(fetch=self._fetch, restart=lambda partition: None)
        monkeypatch.setattr(module, "Fetcher", lambda *_: fetcher)
        monkeypatch.setattr(module, "_MESSAGES_A_READ", 2)
        self.reader = module.Reader(
            None, "labels", "group", ErrorPolicy(str), 1.0, BATCHED, lambda: self.time
        )
        decode = Codec("json").decode_labels
        self.inboxes = [Inbox(("labels", n), [0, 0], decode, LabelBatch.empty(), 0) for n in range(2)]
        for inbox in self.inboxes:
            self.reader.attach(inbox)

    def turns(self, count, seconds, arriving=(), ends=(10**6, 10**6)):
        """In each turn one message comes for each partition in `arriving`."""
        self._arriving, self._ends = arriving, dict(enumerate(ends))
        for _ in range(count):
            self.time += seconds
            self.reader.read(self.round)

    def end_round(self, *ends):
        """The brokers give these ends, or no answer."""
        places = self.reader.end_round(self.round)
        if ends:
            self.reader.hear(self.round, dict(zip(places, ends, strict=True)))
        self.round += 1

    def _fetch(self, offsets, count, polling):
        self.pollings.append(polling)
        messages = []
        for number in self._arriving:
            value = json.dumps(label(1)).encode()
            messages.append(Message("labels", number, self.offsets[number], value=value, timestamp=(1, 1)))
            self.offsets[number] += 1
        return Fetched(messages, self._ends, {}, len(messages) < count)


@pytest.fixture
def script(monkeypatch):
    return Script(monkeypatch)


def test_an_input_that_gives_nothing_is_given_up_on_after_the_wait_and_until_it_gives_again(script):
    script.turns(24, 0.04)
    assert not script.inboxes[0].is_caught_up
    script.turns(2, 0.04)
    assert script.inboxes[0].is_caught_up
    script.turns(1, 0.04, arriving=[0])
    assert not script.inboxes[0].is_caught_up


def test_waiting_for_ones_turn_among_many_partitions_is_not_an_input_that_cannot_be_fetched(script):
    script.turns(100, 0.04, arriving=[1, 1])
    assert not script.inboxes[0].is_caught_up


def test_time_spent_in_a_slow_commit_is_not_time_spent_waiting(script):
    script.turns(3, 60)
    assert not script.inboxes[0].is_caught_up


def test_a_high_watermark_from_before_the_assignment_is_not_believed(script):
    script.turns(1, 0.04, ends=(0, 0))
    assert not script.inboxes[0].is_caught_up


def test_long_polling_starts_when_all_are_caught_up_and_ends_when_one_falls_behind(script):
    script.turns(1, 0.1, arriving=[0, 1], ends=(1, 1))
    script.turns(30, 0.1, ends=(1, 1))
    assert (script.pollings[0], script.pollings[-1]) == (SHORT, LONG)
    script.turns(1, 0.1, ends=(2, 1))
    script.turns(5, 0.1, arriving=[0], ends=(2, 1))
    assert script.pollings[-6:] == [LONG] * 6, "a message on its way is no backlog"
    script.turns(5, 0.1, arriving=[0], ends=(1_000, 1))
    assert script.pollings[-1] == SHORT


def test_the_consumer_that_starts_batching_is_neither_caught_up_nor_behind_until_it_answers(
    script, monkeypatch
):
    monkeypatch.setattr(polling, "_MANY_PARTITIONS", 2)
    script.turns(16, 0.125, arriving=[0, 1], ends=(0, 0))
    assert script.inboxes[0].is_caught_up
    script.turns(8, 0.125, ends=(-1, -1))
    assert script.pollings[-9:] == [LONG, *[BATCHED] * 8]
    assert not script.inboxes[0].is_caught_up
    script.turns(1, 0.125, arriving=[0], ends=(17, 16))
    assert script.inboxes[0].is_caught_up


def test_an_input_is_confirmed_only_for_the_rounds_whose_ends_it_has_reached(script):
    script.turns(1, 0.04, arriving=[0, 1], ends=(1, 1))
    script.end_round(1, 2)
    assert [inbox.confirmed for inbox in script.inboxes] == [0, -1]
    for end in (3, 4, 5):  # the partition is so busy that it is always behind the latest end
        script.end_round(1, end)
        script.turns(1, 0.04, arriving=[1], ends=(1, 1))
    assert [inbox.confirmed for inbox in script.inboxes] == [3, 2]


def test_brokers_that_do_not_say_where_a_flowing_input_ends_are_given_up_on_too(script):
    script.turns(1, 0.04, arriving=[0], ends=(1, 0))
    script.end_round()
    script.turns(20, 0.04, arriving=[0], ends=(1, 0))
    assert script.inboxes[0].confirmed == -1
    script.turns(10, 0.04, arriving=[0], ends=(1, 0))
    assert script.inboxes[0].confirmed == math.inf
    script.end_round(31, 0)
    assert script.inboxes[0].confirmed == 1


def test_messages_that_the_client_gives_again_are_taken_once(script):
    script.turns(2, 0.04, arriving=[0, 0])
    script.offsets[0] = 2
    script.turns(1, 0.04, arriving=[0, 0, 0])
    assert (len(script.inboxes[0].batch), script.inboxes[0].next_offset) == (5, 5)
