import json
import shutil
import subprocess
import threading
import time

import pytest

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.tools import replay as module
from driftline.pipeline.kafka.tools.replay import Replayed, create_inputs, replay
from driftline.pipeline.kafka.tools.tail import tail
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count
from driftline.schemas.codec import Codec
from tests.schemas.support import cells, decode
from tests.support import driftline, unavailable


def sea(**settings):
    return open_arrivals(SourceSettings("sea", **settings), chunk_rows=4)


def contents(cluster, topic):
    return [
        m for batch in tail(cluster, topic, group="g", from_beginning=True, stop_at_end=True) for m in batch
    ]


def kcat(broker, *arguments, text=None):
    if not shutil.which("kcat"):
        unavailable("kcat is not installed")
    command = ["kcat", "-q", "-b", broker, *arguments]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True, timeout=60).stdout


@pytest.fixture
def inputs(broker, stream):
    cluster, topics = Cluster(broker), Topics.of(stream)
    create_inputs(cluster, topics)
    return cluster, topics


def test_avro_rows_arrive_as_the_source_has_them_under_the_wall_clock(inputs):
    cluster, topics = inputs
    progress, started = [], time.time()
    assert replay(*inputs, Codec("avro"), sea(limit=10), on_progress=progress.append) == Replayed(10, 10)
    messages = contents(cluster, topics.features)
    batch, _ = decode(Codec("avro"), "features", [message.value() for message in messages])
    source = batch.concatenate([arrival.features for arrival in sea(limit=10)])
    assert (batch.ids, batch.times.tolist(), cells(batch.rows)) == (
        source.ids,
        source.times.tolist(),
        cells(source.rows),
    )
    assert [message.key().decode() for message in messages] == source.ids
    assert all(started - 1 < message.timestamp()[1] / 1000 < time.time() + 1 for message in messages)
    assert sum(progress) == 10


def test_labels_are_written_among_the_rows_and_the_rate_holds_rows_back(inputs, monkeypatch):
    sent = []
    monkeypatch.setattr(
        module._Sender,
        "send",
        lambda _, topic, row_id, value: sent.append(topic.split(".")[1][0] + row_id[1]),
    )
    monkeypatch.setattr(module.time, "monotonic", lambda: 100.0)
    stop = threading.Event()
    stop.wait = sent.append
    replay(*inputs, Codec("json"), sea(limit=5, label_delay=2), rate=2, stop=stop)
    assert sent == ["f0", 0.5, "f1", 1.0, "f2", "l0", 1.5, "f3", "l1", 2.0, "f4", "l2", "l3", "l4"]


def test_stopping_delivers_what_was_sent(inputs):
    cluster, topics = inputs
    stop = threading.Event()
    sent = replay(*inputs, Codec("json"), sea(), stop=stop, on_progress=lambda rows: stop.set())
    assert len(contents(cluster, topics.features)) == sent.rows == 1


def test_a_refused_write_is_an_error(broker, stream):
    cluster, topics = Cluster(broker), Topics.of(stream)
    ensure_topic(cluster, topics.labels, partitions=1, create=True, config={"max.message.bytes": "10"})
    create_inputs(cluster, topics)
    with pytest.raises(DriftlineError, match=f"Cannot write to {topics.labels}.*too large"):
        replay(cluster, topics, Codec("json"), sea(limit=1))


def test_labels_get_the_partitions_of_the_features_and_another_count_is_refused(broker, stream):
    cluster, topics = Cluster(broker), Topics.of(stream)
    ensure_topic(cluster, topics.features, partitions=2, create=True)
    create_inputs(cluster, topics)
    assert partition_count(cluster, topics.labels) == 2
    with pytest.raises(BadInputError, match="already has 2"):
        create_inputs(cluster, topics, 3)


def test_kcat_reads_our_json_where_java_would_put_it_and_we_read_kcats(broker, stream, tmp_path):
    (tmp_path / "rows.csv").write_text("price,day,label\n" + "".join(f"{n}.5,Mön,UP\n" for n in range(12)))
    flags = ["--bootstrap-servers", broker, "--stream", stream, "--format=json", "--partitions=4"]
    assert "12 rows" in driftline("replay", tmp_path / "rows.csv", *flags).stdout
    lines = kcat(broker, "-Ce", "-t", f"{stream}.features", "-f", "%p %k %s\n").splitlines()
    rows = {key: (int(at), json.loads(value)) for at, key, value in (line.split(" ", 2) for line in lines)}
    assert rows["r3"][1]["features"] == {"price": 3.5, "day": "Mön"}

    cluster = Cluster(broker)
    ensure_topic(cluster, stream, partitions=4, create=True)
    text = "".join(f'{key} {{"id": "{key}", "label": 1}}\n' for key in rows)
    kcat(broker, "-P", "-t", stream, "-K", " ", "-X", "partitioner=murmur2", text=text)
    messages = contents(cluster, stream)
    batch, _ = decode(Codec("json"), "labels", [message.value() for message in messages])
    assert dict(zip(batch.ids, (m.partition() for m in messages), strict=True)) == {
        k: v[0] for k, v in rows.items()
    }
