"""The bytes that one read takes, and that an inbox counts."""

import json
from types import SimpleNamespace

import pytest
from confluent_kafka import Message

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.input.fetcher import consume, fetch_limits
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.schemas.codec import Codec
from driftline.schemas.messages import FeatureBatch


@pytest.mark.parametrize(
    ("size", "waiting", "expected"), [(100, 9_000, 8_192), (100, 500, 500), (100_000, 9_000, 167)]
)
def test_a_read_stops_at_its_count_or_at_16_mib(size, waiting, expected):
    queue = [Message(value=bytes(size))] * waiting
    consumer = SimpleNamespace(consume=lambda count, _: [queue.pop() for _ in range(min(count, len(queue)))])
    messages, is_drained = consume(consumer, 8_192)
    assert (len(messages), is_drained) == (expected, not queue)


def test_the_limits_on_a_fetch_suit_a_larger_message_max_bytes():
    cluster = Cluster("127.0.0.1:1", {"message.max.bytes": "4000000"})
    cluster.consumer({"group.id": "g", "bootstrap.servers": "", **fetch_limits(cluster)}).close()


@pytest.mark.parametrize(("keep_texts", "least", "most"), [(False, 10, 10), (True, 3_900, 4_000)])
def test_the_texts_that_rows_keep_count_towards_an_inboxs_load(keep_texts, least, most):
    value = json.dumps({"id": "a", "features": {"page": "x" * 100_000}}).encode()
    decode = Codec("json", keep_texts=keep_texts).decode_features
    inbox = Inbox(("features", 0), [0, 0], decode, FeatureBatch.empty(), 0)
    inbox.add([Message("features", 0, offset, value=value, timestamp=(1, 1)) for offset in range(10)])
    assert least <= inbox.load <= most
    inbox.take(10)
    assert inbox.load == 0
