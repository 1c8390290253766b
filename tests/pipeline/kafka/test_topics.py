from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count


def test_names():
    expected = Topics(
        "s", "s.features", "theirs", "s.predictions", "s.events", "s.dead-letters", "s.state", False
    )
    assert Topics.of("s", labels="theirs", events=None, create=False) == expected


@pytest.mark.parametrize(
    ("stream", "names"),
    [
        ("", {}),
        ("a b", {}),
        ("s\n", {}),
        ("s" * 240, {}),
        ("s", {"labels": ".."}),
        ("s", {"events": "s.state"}),
    ],
)
def test_illegal_and_repeated_names(stream, names):
    with pytest.raises(BadInputError):
        Topics.of(stream, **names)


def test_instances_that_race_agree_on_one_topic(broker, stream):
    def ensure(partitions):
        return ensure_topic(
            Cluster(broker), stream, partitions=partitions, create=True, config={"retention.ms": "7000"}
        )

    with ThreadPoolExecutor(4) as pool:
        (count,) = set(pool.map(ensure, (1, 2, 3, 4)))
    cluster, resource = Cluster(broker), ConfigResource("topic", stream)
    assert ensure_topic(cluster, stream, partitions=9, create=False) == count
    assert cluster.admin().describe_configs([resource])[resource].result()["retention.ms"].value == "7000"


def test_a_topic_that_may_not_be_created_is_described(broker, stream):
    cluster = Cluster(broker)
    with pytest.raises(BadInputError, match=rf"{stream} does not exist.*2 partition.*cleanup.policy=compact"):
        ensure_topic(cluster, stream, partitions=2, create=False, config={"cleanup.policy": "compact"})
    assert partition_count(cluster, stream) is None


def test_the_built_in_cluster():
    host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    described = host.list_topics("made", timeout=30)
    (node,) = described.brokers.values()
    cluster = Cluster(f"{node.host}:{node.port}")
    assert partition_count(cluster, "absent") is None
    assert ensure_topic(cluster, "made", partitions=1, create=True) == len(
        described.topics["made"].partitions
    )
