"""When checkpoints are written and deleted, and how they are followed."""

from contextlib import closing, suppress
from dataclasses import replace

import pytest

from driftline.models.base.registry import create_learner
from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.kafka.history import checkpoint_writer
from driftline.pipeline.kafka.history.checkpoint_writer import CheckpointWriter, CurrentModels
from driftline.pipeline.kafka.history.checkpoints import CheckpointIndex, HistoryError, read_checkpoint
from driftline.pipeline.kafka.history.follower import ModelFollower
from driftline.pipeline.kafka.history.outcomes import training_row
from driftline.pipeline.kafka.history.settings import HistorySettings
from tests.support import eventually

HOUR = 3_600_000


class Publisher:
    """A writer, with a model and a clock that the test advances."""

    def __init__(self, stream, opened, **settings):
        for role in ("models", "outcomes"):
            stream.create(role)
        self.opened, self.now, self.models = (
            opened,
            1_800_000_000.0,
            CurrentModels(ModelGroup(create_learner("sgd"))),
        )
        place = stream.cluster, stream.topics, 0
        self.writer = CheckpointWriter(
            *place, HistorySettings(**settings), CheckpointIndex(), "h", clock=lambda: self.now
        )

    def turn(self, seconds=0, labels=0, label_time=None, transactions=1_000):
        self.now += seconds
        if labels:
            self.models.group.live.learner.partial_fit(
                [[n % 3] for n in range(labels)], [n % 2 for n in range(labels)]
            )
        if self.writer.is_due(self.models):
            self.writer.start(self.models, label_time)
        while self.writer.is_busy and (transactions := transactions - 1) >= 0:
            self.opened.transactions.commit([self.writer.next_send(1)])
        return [(header.model_version, header.is_kept) for header in self.opened.index(0).headers]


def test_published_checkpoints_replace_each_other_and_kept_ones_expire(streams):
    stream = streams()
    with stream.opened() as opened:
        publisher = Publisher(stream, opened, keep=48 * HOUR, publish=10_000)
        assert publisher.turn() == [(0, True)]
        assert publisher.turn(9, labels=5) == [(0, True)]
        assert publisher.turn(1, label_time=70) == [(0, True), (5, False)]
        assert publisher.turn(10, labels=5, label_time=60) == [(0, True), (10, False)]
        assert publisher.turn(60) == [(0, True), (10, False)], "nothing has changed"
        assert publisher.turn(3_600) == [(0, True), (10, True)]
        assert opened.index(0).headers[-1].label_time == 70, "it covers the checkpoints that it replaced"
        assert publisher.turn(1, labels=1_000) == [(0, True), (10, True), (1_010, True)]
        assert publisher.turn(47.5 * 3_600) == [(10, True), (1_010, True), (1_010, True)]
        listed = {key for header in opened.index(0).headers for key in header.chunk_keys}
    stored = {message.key().decode(): message.value() for message in stream.messages("models")}
    assert {key for key, value in stored.items() if value} == {"index", *listed}


def test_a_follower_starts_at_the_newest_and_never_sees_half_a_checkpoint(streams, monkeypatch):
    monkeypatch.setattr(checkpoint_writer, "CHUNK_BYTES", 700)
    stream = streams()
    with stream.opened() as opened:
        publisher = Publisher(stream, opened, keep=48 * HOUR, publish=1_000)
        publisher.turn()
        publisher.turn(1, labels=5)
        publisher.turn(1, labels=5, transactions=1)
        assert publisher.writer.is_busy
        with closing(ModelFollower(stream.cluster, stream.topics.models, stream.group)) as follower:
            assert follower.latest()[0].learner.version == 5 and not follower.poll(0.1)
            publisher.turn()
            followed = eventually(lambda: follower.poll(0.1))[0]
    assert pack(followed.learner.snapshot()) == pack(publisher.models.group.live.learner.snapshot())


def test_each_run_publishes_once_though_it_has_learned_nothing(streams):
    stream = streams()
    with stream.opened() as opened:
        publisher = Publisher(stream, opened, publish=1_000)
        publisher.turn()
        settings, place = HistorySettings(publish=1_000), (stream.cluster, stream.topics, 0)
        publisher.writer = CheckpointWriter(*place, settings, opened.index(0), "h")
        for _ in range(2):
            publisher.turn()
        assert [header.number for header in opened.index(0).headers] == [2]


def test_a_follower_fails_until_a_damaged_checkpoint_is_replaced(streams):
    stream = streams()
    with stream.opened() as opened:
        publisher = Publisher(stream, opened, publish=1_000)
        publisher.writer.start(publisher.models, None)
        send = publisher.writer.next_send(1 << 30)
        (key, chunk), *rest = send.records
        opened.transactions.commit([replace(send, records=[(key, chunk[:-9]), *rest])])
        with closing(ModelFollower(stream.cluster, stream.topics.models, stream.group)) as follower:
            for _ in range(2):
                with pytest.raises(HistoryError):
                    follower.latest()
            publisher.turn(1, labels=5)

            def repaired():
                with suppress(HistoryError):
                    return follower.poll(0.1)

            assert eventually(repaired)[0].learner.version == 5


def test_each_checkpoint_has_learned_exactly_the_outcomes_before_its_offset(streams):
    stream = streams()
    for rows in (1_300, 3_000):
        stream.feed(rows)
        stream.keep()
    stream.keep()  # a restart with nothing new keeps no further checkpoint
    learned = [message.offset() for message in stream.messages("outcomes") if training_row(message)]
    listed = stream.json("model", "history")["checkpoints"]
    versions = [one["model_version"] for one in listed]
    kept = [one["model_version"] for one in listed if one["rewindable"]]
    assert kept == sorted(set(kept)) and len(versions) >= 3 and (versions[0], versions[-1]) == (0, 2_900)
    assert versions == [sum(offset < one["outcome_offsets"]["0"] for offset in learned) for one in listed]
    assert len(stream.command("model", "history").splitlines()) == 1 + len(listed)


def test_damage_and_a_newer_release_are_named(streams):
    stream = streams()
    assert "run `serve` with --history" in stream.command("model", "history", status=2)
    with stream.opened() as opened:
        Publisher(stream, opened, publish=1_000).turn()
        (header,), index = opened.index(0).headers, unpack(stream.messages("models")[-1].value())
        producer = stream.cluster.producer({})
        for changed, cause in ({"schema": 99}, "newer Driftline"), ({"headers": [{}]}, "is damaged: headers"):
            producer.produce(stream.topics.models, pack(index | changed), "index", 0)
            producer.flush(30)
            assert cause in stream.command("model", "history", status=1)
        with pytest.raises(HistoryError, match=r"models, partition 0, is damaged"):
            read_checkpoint(opened.scanner, stream.topics.models, replace(header, offset=header.offset + 1))
