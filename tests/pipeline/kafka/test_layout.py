import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually


def test_partition_counts_that_differ_are_named(rig):
    rig.create("features", 4)
    rig.create("labels", 6)
    with pytest.raises(BadInputError, match=r"has 4 partitions and .* has 6.*--repartition"):
        rig.serve()


def test_a_partition_count_that_changes_is_named_at_once_and_at_the_next_start(rig):
    def grow(topic):
        rig.cluster.admin().create_partitions([NewPartitions(topic, 2)])[topic].result()

    with pytest.raises(BadInputError, match="went from 1 to 2 partitions"), rig.serving() as service:
        grow(rig.topics.features)
        grow(rig.topics.labels)
        eventually(service.run.done)
    with pytest.raises(BadInputError, match="state has 1 partitions, but the inputs have 2"):
        rig.serve()
    grow(rig.topics.state)
    eventually(lambda: partition_count(rig.cluster, rig.topics.state) == 2)
    assert len(rig.serve().reports) == 2


def test_a_state_topic_that_retention_would_empty_is_refused(rig):
    rig.create("state")
    with pytest.raises(BadInputError, match=r"cleanup\.policy=delete"):
        rig.serve()


@pytest.mark.parametrize(
    ("partitioner", "keyed", "cause"),
    [
        ("consistent_random", True, "features is partitioned by CRC32"),
        ("murmur2_random", False, "null keys"),
        ("murmur2", True, None),
    ],
)
def test_keys_that_cannot_meet_are_named(rig, caplog, partitioner, keyed, cause):
    rig.create("features", 4)
    rig.create("labels", 4)
    theirs = Producer({"bootstrap.servers": rig.address, "partitioner": partitioner})
    rig.send("features", map(row, range(200)), producer=theirs, keyed=keyed)
    rig.send("labels", map(label, range(200)))
    learned = rig.serve().total("model_version")
    warnings = [message for message in caplog.messages if "--repartition 4" in message]
    assert [cause in warning for warning in warnings] == ([True] if cause else [])
    assert (learned == 200) == (cause is None)
