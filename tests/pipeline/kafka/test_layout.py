"""How a stream is laid out: one model unless a flag asks for more, and what is stored stays."""

import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import NewPartitions

from driftline.models.errors import BadInputError
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.input.key_check import Placed, judge
from driftline.pipeline.kafka.state.restore import StateError
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import label, row
from tests.pipeline.kafka.test_shared_model import version
from tests.support import eventually


def send_keyed(rig, role, messages, key):
    producer = rig.cluster.producer({})
    for message in messages:
        producer.produce(getattr(rig.topics, role), json.dumps(message), key(int(message["id"][1:])))
    assert producer.flush(60) == 0


def fill_by_card_and_case(rig, numbers):
    send_keyed(rig, "features", map(row, numbers), lambda number: f"card{number % 97}")
    send_keyed(rig, "labels", [label(one, one + 200) for one in numbers], lambda number: f"case{number}")


def grow(rig, count, *topics):
    for topic in topics:
        rig.cluster.admin().create_partitions([NewPartitions(topic, count)])[topic].result()
        eventually(lambda topic=topic: partition_count(rig.cluster, topic) == count)


def predicted(rig):
    return sorted(int(one["id"][1:]) for one in rig.read("predictions"))


@pytest.mark.parametrize(("features", "labels"), [(4, 4), (12, 3), (1, 2)])
def test_with_no_flag_one_model_learns_every_label_however_the_topics_are_keyed(rig, features, labels):
    rig.create("features", features)
    rig.create("labels", labels)
    fill_by_card_and_case(rig, range(1, 2_001))
    status = rig.serve(join=TaskSettings(window=300)).status
    assert (status.labels["joined"], status.model_version) == (2_000, 2_000)
    assert predicted(rig) == list(range(1, 2_001))


def test_inputs_that_grow_keep_their_one_model_and_its_waiting_rows(rig):
    with pytest.raises(BadInputError, match=r"from 1 to 3 partitions. Start"), rig.serving() as service:
        rig.send("features", map(row, range(1, 101)))
        rig.send("labels", map(label, range(1, 51)))
        eventually(lambda: (service.total("predictions"), service.total("model_version")) == (100, 50))
        grow(rig, 3, rig.topics.features)
        eventually(service.run.done)
    grow(rig, 2, rig.topics.labels)
    rig.send("features", map(row, range(101, 201)))
    rig.send("labels", [label(number, 300) for number in range(51, 201)])
    status = rig.serve().status
    assert (status.model_id, status.model_version) == (service.status.model_id, 200)
    assert rig.serve().status.predictions == 200 and predicted(rig) == list(range(1, 201))


def test_a_state_topic_that_was_made_with_several_partitions_has_one_model_too(rig):
    rig.create("features", 3)
    rig.create("labels", 3)
    rig.create("state", 3, cleanup_policy="compact")
    for numbers in (range(1, 151), range(1_001, 1_151)):
        fill_by_card_and_case(rig, numbers)
        served = rig.serve()
    assert len({report.status.model_id for report in served.reports.values()}) == 1
    assert (len(served.reports), served.total("predictions"), version(rig)) == (3, 300, 300)


def test_separate_models_stay_so_without_the_flag_and_through_added_partitions(rig):
    rig.replay(partitions=2, limit=100)
    rig.serve(separate_models=True, join=TaskSettings(positive_label="0"))
    grow(rig, 3, rig.topics.features, rig.topics.labels)
    with pytest.raises(BadInputError, match="state has 2 partitions, but the inputs have 3"):
        rig.serve()
    grow(rig, 3, rig.topics.state)
    served = rig.serve(given={})
    assert len({report.status.model_id for report in served.reports.values()}) == 3
    assert served.reports[2].status.positive_label == "0", "the new partition has the stream's settings"
    assert partition_count(rig.cluster, f"{rig.topics.stream}.features-by-id") is None


def test_separate_models_whose_state_is_gone_do_not_start_again_as_one(rig):
    rig.replay(partitions=2, limit=100)
    rig.serve(separate_models=True)
    rig.cluster.admin().delete_topics([rig.topics.state])[rig.topics.state].result()
    eventually(lambda: partition_count(rig.cluster, rig.topics.state) is None)
    with pytest.raises(StateError, match="is gone"):
        rig.serve()


def test_partition_counts_that_differ_are_refused_for_separate_models(rig):
    rig.create("features", 4)
    rig.create("labels", 6)
    with pytest.raises(BadInputError, match=r"has 4 partitions and .* has 6.*--repartition"):
        rig.serve(separate_models=True)


def test_a_state_topic_that_retention_would_empty_is_refused(rig):
    rig.create("state")
    with pytest.raises(BadInputError, match=r"cleanup\.policy=delete"):
        rig.serve()


@pytest.mark.parametrize(
    ("partitioner", "keyed", "cause"),
    [("consistent_random", True, "features is partitioned by CRC32"), ("murmur2_random", False, "null keys")],
)
def test_keys_that_cannot_meet_are_refused_before_anything_is_made(rig, partitioner, keyed, cause):
    rig.create("features", 4)
    rig.create("labels", 4)
    theirs = Producer({"bootstrap.servers": rig.address, "partitioner": partitioner})
    rig.send("features", map(row, range(200)), producer=theirs, keyed=keyed)
    rig.send("labels", map(label, range(200)))
    for flags in ({"separate_models": True}, {"history": HistorySettings(shared=True)}):
        with pytest.raises(BadInputError, match=cause):
            rig.serve(**flags)
    assert partition_count(rig.cluster, rig.topics.state) is None


def test_keys_that_come_after_the_start_are_refused_too_and_a_stream_that_has_them_is_told(rig, caplog):
    cause = r"another partition than their row.*the key b'card"
    with (
        pytest.raises(BadInputError, match=cause),
        rig.serving(partitions=4, separate_models=True) as service,
    ):
        fill_by_card_and_case(rig, range(1, 201))
        eventually(service.run.done)
    with pytest.raises(BadInputError, match=cause):
        rig.serve(separate_models=True)
    assert rig.serve().total("predictions") == 200
    assert "labels would miss their rows" in caplog.text


def test_both_inputs_may_be_keyed_by_something_other_than_the_id(rig):
    for role, make in (("features", row), ("labels", label)):
        rig.create(role, 4)
        send_keyed(rig, role, map(make, range(1, 201)), lambda number: f"card{number % 97}")
    served = rig.serve(separate_models=True)
    assert (len(served.reports), served.total("model_version")) == (4, 200)


def test_keys_are_judged_alone_where_the_labels_rows_are_no_longer_in_the_topic():
    rows = [Placed(f"r{number}", b"card%d" % number, number % 4) for number in range(100, 200)]
    labels = [Placed(f"r{number}", b"r%d" % number, number % 4) for number in range(100)]
    assert "labels is keyed by the id" in judge({"features": rows, "labels": labels}, 4, True).problem
    assert judge({"features": rows, "labels": []}, 4, True) == (None, False)


def test_equal_keys_that_were_parted_by_added_partitions_do_not_stop_a_stream():
    rows = [Placed(f"r{number}", b"r%d" % number, number % 2) for number in range(100)]
    labels = [one._replace(partition=number % 4) for number, one in enumerate(rows)]
    assert judge({"features": rows, "labels": labels}, 4, False) == (None, True)
