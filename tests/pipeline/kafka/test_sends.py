"""Large transactions go out in rounds, whole and in order."""

from contextlib import closing

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from driftline.pipeline.kafka.client import cluster
from driftline.pipeline.kafka.client.sends import BY_KEY, RecordColumns, Send, in_rounds
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.schemas.byte_strings import ByteStrings


def numbered(count, size, first=0):
    return [(str(number), bytes(size)) for number in range(first, first + count)]


def test_a_round_has_one_batch_of_small_records_for_each_partition_and_they_share_their_rounds():
    sends = [
        Send("state", 0, numbered(3, 150_000)),
        Send("outcomes", 0, numbered(5_000, 500)),
        Send("outcomes", 1, numbered(5_000, 500)),
        Send("state", 0, numbered(1, 10, first=3)),
    ]
    rounds = in_rounds(sends)
    assert len(rounds) == 4
    for place, count in ((("state", 0), 4), (("outcomes", 0), 5_000), (("outcomes", 1), 5_000)):
        own = [[send for send in pieces if (send.topic, send.partition) == place] for pieces in rounds]
        assert max(sum(send.bytes for send in pieces) for pieces in own) <= 1_000_000
        keys = [int(key) for pieces in own for send in pieces for key, _ in send.records]
        assert keys == list(range(count))


def test_a_round_has_five_chunks_since_the_client_sends_as_many_at_once():
    rounds = in_rounds([Send("state", 0, numbered(12, 512 << 10))])
    assert [len(send.records) for (send,) in rounds] == [5, 5, 2]


def test_small_sends_and_those_placed_by_key_take_one_round():
    sends = [Send("state", 0, numbered(1, 5_000))] * 50 + [Send("copies", BY_KEY, numbered(9_000, 500))] * 2
    assert in_rounds([*sends, Send("events", 0, [])]) == [sends]


@pytest.mark.parametrize("form", [lambda columns: columns, list], ids=["columns", "tuples"])
@pytest.mark.parametrize("settings", [{}, {"queue.buffering.max.messages": "700"}], ids=["roomy", "full"])
def test_records_arrive_whole_and_in_order_even_if_the_client_s_queue_fills(rig, form, settings):
    rig.create("outcomes")
    keys = [f"k{number}" for number in range(6_000)]
    values = [b"%d" % number * 150 for number in range(6_000)]
    headers = [b"%d" % number * (number % 3) for number in range(6_000)]
    columns = RecordColumns(keys, ByteStrings.of(values), "h", ByteStrings.of(headers))
    send = Send(rig.topics.outcomes, 0, form(columns))
    assert len(in_rounds([send])) > 3
    assert send.bytes == sum(map(len, values + headers))
    with closing(Transactions(cluster.Cluster(rig.address, settings), rig.group)) as transactions:
        transactions.commit([send])
    assert [(one.key().decode(), one.value(), one.headers()) for one in rig.messages("outcomes")] == [
        (key, value, [("h", data)] if data else None)
        for key, value, data in zip(keys, values, headers, strict=True)
    ]


def test_a_failure_in_an_early_round_keeps_its_cause_and_commits_nothing(rig):
    rig.create("models", max_message_bytes="100")
    rig.create("events")
    sends = [Send(rig.topics.events, 0, numbered(1, 1)), Send(rig.topics.models, 0, numbered(12, 600_000))]
    with (
        closing(Transactions(rig.cluster, rig.group)) as transactions,
        pytest.raises(KafkaException) as failure,
    ):
        transactions.commit(sends)
    assert failure.value.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE
    assert rig.messages("events") == []


def before_each_flush(monkeypatch, action):
    class Watched(Producer):
        def flush(self, seconds):
            action(self)
            return super().flush(seconds)

    monkeypatch.setattr(cluster, "Producer", Watched)


def test_each_round_is_flushed_before_the_next(rig, monkeypatch):
    rig.create("models")
    flushes = []
    before_each_flush(monkeypatch, flushes.append)
    with closing(Transactions(rig.cluster, rig.group)) as transactions:
        transactions.commit([Send(rig.topics.models, 0, numbered(12, 600_000))])
    assert len(flushes) == 3
    assert len(rig.messages("models")) == 12


@pytest.mark.parametrize("settings", [{}, {"debug": "all"}], ids=["quiet", "logging as it fails"])
def test_a_producer_that_is_fenced_between_rounds_says_so_and_commits_nothing(rig, monkeypatch, settings):
    rig.create("models")
    flushes = []
    with (
        closing(Transactions(cluster.Cluster(rig.address, settings), rig.group)) as first,
        closing(Transactions(rig.cluster, rig.group)) as second,
    ):
        before_each_flush(monkeypatch, lambda _: second.open(60) if flushes else flushes.append(1))
        with pytest.raises(KafkaException) as failure:
            first.commit([Send(rig.topics.models, 0, numbered(22, 600_000))])
    assert failure.value.args[0].code() == KafkaError._FENCED
    assert rig.messages("models") == []
