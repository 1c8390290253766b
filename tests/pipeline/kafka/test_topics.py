from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import ConfigResource

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count
from driftline.pipeline.kafka.topics.roles import ROLES


def test_names():
    topics = Topics.of("s", labels="theirs", events=None, create=False)
    assert [getattr(topics, role) for role in ROLES] == [
        *("s.features", "theirs", "s.predictions", "s.events", "s.dead-letters", "s.state"),
        *("s.outcomes", "s.models"),
    ]
    assert not topics.create


def test_an_input_may_have_the_name_of_an_optional_topic_until_that_is_used():
    topics = Topics.of("shop", labels="shop.outcomes")
    with pytest.raises(BadInputError, match="--outcomes-topic"):
        topics.require_distinct("outcomes")


def test_a_refused_setting_is_left_out_only_if_it_is_not_essential(broker, stream, caplog):
    cluster, refused = Cluster(broker), {"segment.bytes": "1"}
    with pytest.raises(DriftlineError, match=r"Cannot create.*segment\.bytes"):
        ensure_topic(cluster, stream, partitions=1, create=True, config=refused)
    ensure_topic(cluster, stream, partitions=1, create=True, config={"retention.ms": "7000"}, tuning=refused)
    resource = ConfigResource("topic", stream)
    assert cluster.admin().describe_configs([resource])[resource].result()["retention.ms"].value == "7000"
    assert "without segment.bytes" in caplog.text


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
