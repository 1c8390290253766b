"""The outcomes topic, as its readers see it."""

import io
import json
from collections import Counter

import fastavro
import pytest

from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history import outcomes
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.history.streams import SECOND, WEEK, at, truth
from tests.schemas.registry_stand_in import RegistryStandIn
from tests.support import ROOT


def test_each_settled_row_has_its_features_what_was_sent_and_its_label_or_why_it_has_none(streams):
    stream = streams()
    stream.rows([*range(600), 590])
    stream.labels(range(0, 500, 2))
    status = stream.keep(join=TaskSettings(window=200 * SECOND)).status
    sent = {message["id"]: message for message in reversed(stream.read("predictions"))}
    records = stream.read("outcomes")
    assert Counter(record["outcome"] for record in records) == {
        name: n for name, n in status.rows.items() if n
    }
    assert {record["outcome"] for record in records} == {"joined", "expired", "repeated"}
    for record in (record for record in records if record["outcome"] != "repeated"):
        number, prediction = int(record["id"][1:]), sent[record["id"]]
        features, label = truth(number)
        has_label = number % 2 == 0 and number < 500
        assert record == prediction | {
            "features": features,
            "context": None,
            "probabilities": pytest.approx(prediction["probabilities"], rel=1e-6),
            "outcome": "joined" if has_label else "expired",
            "label": label if has_label else None,
            "label_time": at(number + 100) + 1 if has_label else None,
            "learned": has_label,
            "provisional_label": None,
        }
    assert [message.key().decode() for message in stream.messages("outcomes")] == [r["id"] for r in records]


def test_avro_outcomes_are_read_with_the_published_schema_alone(streams):
    stream = streams(format="avro")
    stream.replay("sea", limit=50)
    stream.keep()
    schema = fastavro.parse_schema(json.loads((ROOT / "schemas" / "outcomes.avsc").read_text()))
    records = [
        fastavro.schemaless_reader(io.BytesIO(one.value()[10:]), schema)
        for one in stream.messages("outcomes")
    ]
    assert [(record["model_version"], len(record["features"])) for record in records] == [
        (n, 3) for n in range(50)
    ]


def test_with_a_registry_the_schema_is_registered_and_tail_reads_it(streams):
    stream = streams(format="avro")
    stream.replay("sea", limit=20)
    with RegistryStandIn() as registry:
        flags = "--format", "avro", "--schema-registry-url", registry.url, "--stop-at-end"
        stream.run(
            "serve",
            *flags,
            "--learner",
            "sgd",
            "--history",
            "1d",
            "--pass-through",
            "id",
            "--metrics-port",
            0,
        )
        printed = stream.run("tail", "outcomes", "--from-beginning", *flags).stdout
        assert f"{stream.topics.outcomes}-value" in registry.subjects
    records = list(map(json.loads, printed.splitlines()))
    assert [one["context"] for one in records] == [
        {"id": one.key().decode()} for one in stream.messages("features")
    ]
    assert stream.messages("outcomes")[0].value()[0] == 0, "Confluent's wire format"


def test_rows_that_waited_before_the_history_began_are_learned_and_have_no_details(streams):
    stream = streams()
    stream.feed(300)
    stream.serve()
    stream.feed(500)
    stream.keep()
    records = stream.read("outcomes")
    assert [record["id"] for record in records] == [None] * 100 + [f"r{n}" for n in range(300, 400)]
    assert all(record["learned"] and record["prediction"] for record in records)


def test_features_that_would_not_fit_a_message_are_left_out_and_still_learned(streams, monkeypatch):
    monkeypatch.setattr(outcomes, "_MAX_RECORD_BYTES", 1_000)
    stream = streams()
    stream.send("features", [{"id": "r0", "features": {"note": "x" * 900}, "event_time": at(0)}])
    stream.labels([0])
    stream.keep()
    assert stream.read("outcomes")[0]["features"] is None
    assert len(outcomes.training_row(stream.messages("outcomes")[0]).cells) == 16


def test_the_flags_add_their_topics_and_change_no_output(streams, caplog):
    plain, kept = streams(partitions=2), streams(partitions=2)
    kept.create("outcomes", 2, retention_ms="3600000")
    for stream, history in ((plain, HistorySettings()), (kept, HistorySettings(keep=WEEK, publish=1))):
        stream.feed(500)
        stream.keep("adl", history=history)
    assert kept.outputs() == plain.outputs()
    assert not any(
        partition_count(plain.cluster, name) for name in (plain.topics.outcomes, plain.topics.models)
    )
    assert "has retention.ms=3600000, so a rewind cannot reach" in caplog.text
    plain.keep("adl", history=HistorySettings(publish=1_000))
    assert [
        partition_count(plain.cluster, name) for name in (plain.topics.outcomes, plain.topics.models)
    ] == [None, 2]
