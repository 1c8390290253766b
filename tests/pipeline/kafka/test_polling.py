"""When fetches are batched."""

import itertools

import pytest

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.input.polling import LONG, SHORT, Polling, PollingPolicy, polling_when_busy
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually

BATCHED = Polling(40, 65_536)


def pollings(counts, partitions=64, seconds=1):
    """The polling after each count of messages, once the start's short polling is over."""
    policy, chosen = PollingPolicy(BATCHED, 0), []
    for turn, messages in enumerate([0, 0, *counts], 1):
        policy.on_fetched(messages, partitions, turn * seconds)
        chosen.append(policy.current(turn * seconds))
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


def test_one_empty_turn_of_a_long_commit_interval_does_not_end_batching():
    assert pollings([9_000, 9_000, 0, 9_000, 0, 0], seconds=60) == [LONG, *[BATCHED] * 4, LONG]


@pytest.mark.parametrize(("commit_interval", "wait_ms"), [(0.001, 10), (0.05, 25), (60, 40)])
def test_a_batch_waits_for_a_part_of_the_commit_interval(commit_interval, wait_ms):
    assert polling_when_busy(Cluster("127.0.0.1:1"), commit_interval) == Polling(wait_ms, 65_536)


@pytest.mark.parametrize("name", ["fetch.wait.max.ms", "fetch.min.bytes"])
def test_the_users_own_fetch_settings_turn_batching_off(name):
    assert polling_when_busy(Cluster("127.0.0.1:1", {name: "40"}), 0.1) == LONG


def test_a_backlog_is_polled_quickly_however_busy_the_topic_is():
    policy = PollingPolicy(BATCHED, 0)
    for second in range(1, 5):
        policy.on_fetched(10_000, 64, second)
    assert policy.current(4) == BATCHED
    policy.on_behind(3, 4)
    assert (policy.current(7.9), policy.current(8)) == (SHORT, BATCHED)


@pytest.mark.parametrize("separate_models", [False, True])
@pytest.mark.parametrize("transactional", [False, True])
def test_each_row_is_predicted_and_learned_once_across_the_change_to_batches(
    rig, monkeypatch, transactional, separate_models
):
    batched = BATCHED if separate_models else BATCHED._replace(wait_ms=25)  # copying halves the interval
    used, fetch, counter = set(), Fetcher.fetch, itertools.count(1)

    def noting(self, offsets, count, polling):
        used.add((self._topic, polling))
        return fetch(self, offsets, count, polling)

    def send_more():
        numbers = list(itertools.islice(counter, 50))
        if transactional:
            producer.begin_transaction()
        rig.send("features", map(row, numbers), producer=producer)
        rig.send("labels", map(label, numbers), producer=producer)
        if transactional:
            producer.commit_transaction(60)
        return {(rig.topics.features, batched), (rig.topics.labels, batched)} <= used

    monkeypatch.setattr(Fetcher, "fetch", noting)
    rig.create("features", 24)
    rig.create("labels", 24)
    producer = rig.cluster.producer({"transactional.id": rig.topics.stream} if transactional else {})
    if transactional:
        producer.init_transactions(60)
    with rig.serving(commit_interval=0.1, separate_models=separate_models) as service:
        eventually(send_more, seconds=120)
        send_more()
        sent = next(counter) - 1
        eventually(lambda: service.total("model_version") == sent)
    assert sorted(one["id"] for one in rig.read("predictions")) == sorted(
        row(n + 1)["id"] for n in range(sent)
    )
