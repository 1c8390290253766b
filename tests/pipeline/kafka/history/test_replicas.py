"""A replica has the stream's model and threshold, or no model at all."""

import json

import pytest
from confluent_kafka import consistent

from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history import checkpoint_writer, follower
from driftline.pipeline.kafka.history.placement import Placement
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.scoring.sources import TopicSource
from driftline.schemas.codec import Codec
from driftline.schemas.messages import PlainMessage
from tests.pipeline.kafka.history.streams import SECOND, WEEK, at, truth
from tests.pipeline.scoring.replicas import replica
from tests.support import eventually

PUBLISHING = {"history": HistorySettings(publish=100)}


@pytest.fixture
def follow(monkeypatch):
    monkeypatch.setattr(follower, "LOOK_SECONDS", 0.2)
    return lambda stream: replica(TopicSource(stream.cluster, stream.topics, stream.group))


def records(numbers):
    return [{"id": f"r{n}", "features": truth(n)[0], "event_time": at(n)} for n in numbers]


def await_models(client, served):
    """Until the replica answers with just the models that these partitions reported."""
    wanted = {(report.status.model_id, report.status.model_version) for report in served.reports.values()}

    def answering():
        status, text = client.call("/predict", json.dumps(records(range(40))).encode())
        return (
            status == 200 and {(one["model_id"], one["model_version"]) for one in json.loads(text)} == wanted
        )

    eventually(answering)


def await_refusal(client, cause):
    eventually(lambda: cause in client.call("/readyz")[1])
    assert client.call("/readyz")[0] == client.call("/predict", b"{}")[0] == 503


def assert_same_answers(stream, client, numbers):
    sent = {one["id"]: one for one in stream.read("predictions")}
    assert client.predict(records(numbers)) == [sent[f"r{n}"] for n in numbers]


def test_a_model_that_has_learned_only_reports_gives_no_answer(streams, follow):
    stream = streams()
    stream.rows(range(600))
    stream.labels(range(600), label=lambda truth: "fraud")
    watcher = stream.serve(join=TaskSettings(default_label="ok", window=200 * SECOND), **PUBLISHING)
    assert watcher.total("model_version") > 0
    with follow(stream) as client:
        await_models(client, watcher)
        (answer,) = client.predict(records([600]))
        assert (answer["prediction"], answer["probabilities"]) == (None, {})


def test_with_only_a_history_it_follows_the_model_and_the_threshold(streams, follow, monkeypatch):
    monkeypatch.setattr(checkpoint_writer, "USUAL_PUBLISHING", 100)
    stream, join = streams(), TaskSettings(positive_label="fraud", flag_rate=0.02)
    with follow(stream) as client, stream.serving(join=join, history=HistorySettings(keep=WEEK)) as watcher:
        stream.feed(600)
        eventually(lambda: watcher.total("model_version") == 500)
        await_models(client, watcher)
        stream.rows(range(600, 3_000))  # which move the threshold, and not the model
        eventually(lambda: watcher.total("predictions") == 3_000)
        threshold = watcher.status.threshold

        def flags_as_the_stream():
            answers = client.predict(records(range(2_000, 3_000)))
            clear = [
                one for one in answers if abs(one["probabilities"]["fraud"] - threshold) > 0.004
            ]  # of ties
            flagged = [one["prediction"] == "fraud" for one in clear]
            is_same = flagged == [one["probabilities"]["fraud"] > threshold for one in clear]
            return is_same and sum(one["prediction"] == "fraud" for one in answers)

        assert 5 <= eventually(flags_as_the_stream) <= 50


@pytest.mark.soak
def test_it_takes_a_broken_input_for_missing_as_the_stream_does(streams, follow):
    stream, in_cents = streams(), records(range(12_000, 16_000))
    for record in in_cents:
        record["features"]["amount"] *= 1_000
    stream.rows(range(12_000))
    stream.labels(range(1_000))
    stream.send("features", in_cents)
    served = stream.serve(**PUBLISHING)
    assert [finding.kind for finding in served.status.monitors.findings if finding.feature == "amount"] == [
        "scale"
    ]
    with follow(stream) as client:
        await_models(client, served)
        assert client.predict(in_cents[-20:]) == stream.read("predictions")[-20:]


def test_it_follows_a_restore_a_reset_and_a_stream_that_stops_publishing(streams, follow, tmp_path):
    stream = streams()
    with follow(stream) as client:
        stream.feed(300)
        stream.serve(**PUBLISHING)
        stream.command("model", "export", tmp_path / "good.model")
        stream.feed(500)
        await_models(client, stream.serve(**PUBLISHING))
        stream.command("model", "restore", tmp_path / "good.model", "--yes")
        eventually(lambda: client.metric("model_version") == 200)
        stream.serve()
        await_refusal(client, "stopped publishing")
        await_models(client, stream.serve(**PUBLISHING))
        stream.command("reset", "--yes")
        await_refusal(client, "was reset")


def test_it_follows_added_partitions_and_remade_topics(streams, follow):
    stream = streams(partitions=2)
    with follow(stream) as client:
        stream.feed(300)
        await_models(client, stream.serve(**PUBLISHING))
        stream.add_partition("features", "labels", "state", "models")
        stream.rows(range(300, 600))
        await_models(client, stream.serve(**PUBLISHING))
        assert_same_answers(stream, client, range(500, 600))

        stream.delete("features", "labels", "state", "models", "predictions", "events")
        await_refusal(client, "There is no topic")
        stream.expire_offsets()
        stream.rows(range(10))
        await_models(client, stream.serve(**PUBLISHING))


@pytest.mark.parametrize(
    "placed_by",
    ["crc32 of the id", *(pytest.param(one, marks=pytest.mark.soak) for one in ("the shop", "its own rule"))],
)
def test_with_separate_models_it_takes_the_partition_that_the_stream_does(streams, follow, placed_by):
    stream = streams(partitions=2)
    producer = stream.cluster.producer({})
    for number, record in enumerate(records(range(400))):
        key = (record["features"]["shop"] if placed_by == "the shop" else record["id"]).encode()
        partition = number // 7 % 2 if placed_by == "its own rule" else consistent(key, 2)
        producer.produce(stream.topics.features, json.dumps(record), key, partition)
        label = {"id": record["id"], "label": truth(number)[1], "event_time": at(number) + 1}
        if number < 300:
            producer.produce(stream.topics.labels, json.dumps(label), key, partition)
    assert producer.flush(60) == 0
    stream.serve(**PUBLISHING)
    with follow(stream) as client:
        if placed_by == "its own rule":
            return await_refusal(client, "no partitioner that Driftline knows")
        eventually(client.is_ready)
        if placed_by == "crc32 of the id":
            return assert_same_answers(stream, client, range(300, 400))
        status, text = client.call("/predict", json.dumps(records([399])[0]).encode())
        assert status == 400 and "Add ?key=" in text
        sent = {one["id"]: one for one in stream.read("predictions")}
        for record in records(range(380, 400)):
            assert client.predict(record, f"?key={record['features']['shop']}") == sent[record["id"]]
    return None


def test_rows_from_before_partitions_were_added_do_not_hide_the_rule():
    messages = [PlainMessage(json.dumps(one).encode(), one["id"].encode()) for one in records(range(2_000))]
    placement = Placement(1, 3, is_copied=False)
    placement.go_on_from(("key:crc32", "id:crc32"), 2)
    placement.watching(Codec("json").decode_features)(
        [one for one in messages if consistent(one.key(), 2) == 1]
    )
    assert placement.rules == ("key:crc32", "id:crc32")
