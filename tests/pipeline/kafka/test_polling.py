"""When fetches are batched."""

import itertools
from contextlib import closing

import pytest

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.input.polling import LONG, SHORT, Polling, PollingPolicy
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually

BATCHED = Polling(40, 65_536)


def pollings(messages_by_second, partitions=64, commit_interval=0.1):
    """The polling at the end of each second, once the start's short polling is over."""
    policy, chosen = PollingPolicy(commit_interval, 0), []
    for second, messages in enumerate([0, 0, *messages_by_second], 1):
        policy.on_fetched(messages, partitions, second)
        chosen.append(policy.current(second))
    return chosen[2:]


def test_steady_messages_on_many_partitions_are_batched_until_half_a_minute_after_they_end():
    assert pollings([200] * 3 + [0] * 30) == [LONG, *[BATCHED] * 31, LONG]


@pytest.mark.parametrize(
    ("messages", "partitions"),
    [([200] * 9, 23), ([25] * 9, 64), ([5_000, 0, 0] * 3, 64)],
    ids=["few partitions", "few messages", "bursts"],
)
def test_nothing_is_batched_where_that_would_save_little(messages, partitions):
    assert set(pollings(messages, partitions)) == {LONG}


@pytest.mark.parametrize(("commit_interval", "wait_ms"), [(0.001, 10), (0.05, 25), (60, 40)])
def test_a_batch_waits_for_a_part_of_the_commit_interval(commit_interval, wait_ms):
    assert pollings([200] * 2, commit_interval=commit_interval)[-1].wait_ms == wait_ms


def test_a_backlog_is_polled_quickly_however_busy_the_topic_is():
    policy = PollingPolicy(0.1, 0)
    for second in range(1, 5):
        policy.on_fetched(10_000, 64, second)
    assert policy.current(4) == BATCHED
    policy.on_behind(3, 4)
    assert (policy.current(7.9), policy.current(8)) == (SHORT, BATCHED)


def test_the_users_own_wait_does_not_hold_messages_back(rig):
    rig.send("features", [row(1)])
    properties = {"fetch.wait.max.ms": "200000", "socket.timeout.ms": "300000"}
    cluster = Cluster(rig.cluster.bootstrap_servers, properties)
    with closing(Fetcher(cluster, rig.topics.features, "group", print)) as fetcher:
        eventually(lambda: fetcher.fetch({0: 0}, 1, BATCHED).messages)


def test_each_row_is_predicted_and_learned_once_across_the_change_to_batches(rig, monkeypatch):
    used, fetch, counter = set(), Fetcher.fetch, itertools.count(1)

    def noting(self, offsets, count, polling):
        used.add((self._topic, polling))
        return fetch(self, offsets, count, polling)

    def send_more():
        numbers = list(itertools.islice(counter, 50))
        rig.send("features", map(row, numbers), producer=producer)
        rig.send("labels", map(label, numbers), producer=producer)
        return {(rig.topics.features, BATCHED), (rig.topics.labels, BATCHED)} <= used

    monkeypatch.setattr(Fetcher, "fetch", noting)
    rig.create("features", 24)
    rig.create("labels", 24)
    producer = rig.cluster.producer({})
    with rig.serving(commit_interval=0.1) as service:
        eventually(send_more, seconds=120)
        send_more()
        sent = next(counter) - 1
        eventually(lambda: service.total("model_version") == sent)
    assert sorted(one["id"] for one in rig.read("predictions")) == sorted(
        row(n + 1)["id"] for n in range(sent)
    )
