import json
import socket
from base64 import b64encode

import numpy as np
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.topics.names import ROLES
from driftline.schemas.codec import Codec, RegistryUnavailableError
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import DeadLetter, Event, PredictionBatch
from driftline.schemas.registry import Registry
from tests.schemas.registry_stand_in import RegistryStandIn
from tests.schemas.support import bare, cells, cells_of, decode, reasons, record_schema, schema_of, write
from tests.support import free_port

BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
ROW = {"id": "r1", "features": {"x": 1.0, "day": "mon"}}


@pytest.fixture
def server():
    with RegistryStandIn() as server:
        yield server


def codec_for(url, mapping=None, format="avro", **settings):
    return Codec(
        format, mapping, Registry({"url": url, **settings}, {role: f"s.{role}-value" for role in ROLES})
    )


def serialized(server, schema, record, field=MessageField.VALUE):
    serializer = AvroSerializer(SchemaRegistryClient({"url": server.url}), json.dumps(schema), conf=BY_TOPIC)
    return serializer(record, SerializationContext("theirs", field))


def test_reads_confluents_serializer_as_a_schema_evolves(server):
    first, second = record_schema(amount="int"), record_schema(shop=["null", "string"], amount="double")
    rows = [{"amount": 3}, {"shop": "corner", "amount": 2.5}]
    messages = [serialized(server, first, rows[0]), serialized(server, second, rows[1])]
    key = serialized(server, "string", "t-1", MessageField.KEY)
    server.requests = 0
    codec = codec_for(server.url, FieldMapping(id_field="@key.value"))
    batch, _ = decode(codec, "features", messages * 50, [key] * 100)
    assert (set(batch.ids), cells(batch.rows), server.requests) == ({"t-1"}, cells_of(*rows * 50), 3)


def test_our_own_schema_is_read_in_either_framing(server):
    codec = codec_for(server.url)
    messages = [serialized(server, schema_of("features"), ROW), write("avro", "features", ROW)]
    for _ in range(2):  # the second batch goes through the compiled reader
        assert cells(decode(codec, "features", messages)[0].rows) == cells_of(ROW["features"]) * 2


def test_confluents_deserializer_reads_all_that_we_write_and_prepared_outputs_need_no_registry(server):
    codec, one = codec_for(server.url), np.ones(1, np.int64)
    inputs = [codec.encode_features("r1", [0.5], 5), codec.encode_label("r1", "UP", 5)]
    codec.prepare_outputs()
    server.status = 503
    batch = PredictionBatch(["r1"], one, ["UP"], one - 1, np.ones((1, 1)), one, one, 0, "m")
    outputs = [
        codec.prediction_records(batch)[0][1],
        codec.event_record(Event("drift", None, 1, 1, 1, 0, 5, "m"))[1],
        codec.dead_letter_record(DeadLetter("t", 0, 0, None, b"\xff", "malformed", "why"))[1],
    ]
    server.status = None
    read = AvroDeserializer(SchemaRegistryClient({"url": server.url}), conf=BY_TOPIC)
    records = [read(message, SerializationContext("s", MessageField.VALUE)) for message in inputs + outputs]
    fields = ["features", "label", "probabilities", "type", "value"]
    assert list(map(dict.get, records, fields)) == [[0.5], "UP", {"UP": 1.0}, "drift", b"\xff"]
    assert set(server.subjects) == {
        f"s.{role}-value" for role in ROLES if role not in ("state", "models", "outcomes")
    }


def test_references_are_followed(server):
    client = SchemaRegistryClient({"url": server.url})

    def register(subject, schema, *names):
        references = [SchemaReference(name, name, 1) for name in names]
        return client.register_schema(subject, Schema(json.dumps(schema), "AVRO", references))

    register("Money", record_schema("Money", cents="long"))
    register("Line", record_schema("Line", price="Money"), "Money")
    number = register("order", record_schema(id="string", line="Line", tip="Money"), "Line", "Money")
    message = b"\0" + number.to_bytes(4) + bare("string", "r1") + bare("long", 5) + bare("long", 1)
    batch, _ = decode(codec_for(server.url, FieldMapping(id_field="id")), "features", [message])
    assert cells(batch.rows) == cells_of({"line.price.cents": 5, "tip.cents": 1})


def test_an_unknown_id_or_another_kind_of_schema_is_rejected_and_asked_for_once(server):
    server.schemas += [{"schema": "{}", "schemaType": "JSON"}, {"schema": "{"}]
    messages = [b"\0" + number.to_bytes(4) + b"\0" for number in (1, 2, 2**32 - 1)]
    _, rejections = decode(codec_for(server.url), "labels", messages * 10)
    assert (reasons(rejections), server.requests) == (["unknown_schema"] * 30, 4)
    assert "JSON" in rejections[0].detail


@pytest.mark.parametrize("status", [500, 503, 429])
def test_an_outage_rejects_nothing_and_the_same_call_works_afterwards(server, status):
    codec = codec_for(server.url, FieldMapping(id_field="id"))
    messages = [write("avro", "features", ROW), serialized(server, schema_of("features"), ROW)]
    server.status = status
    with pytest.raises(RegistryUnavailableError, match=str(status)):
        decode(codec, "features", messages)
    with pytest.raises(RegistryUnavailableError):
        codec.prepare_outputs()
    server.status = None
    assert cells(decode(codec, "features", messages)[0].rows) == cells_of(ROW["features"]) * 2


def test_a_closed_or_silent_port_is_an_outage_and_the_password_is_not_shown():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (free_port(), silent.getsockname()[1]):
            with pytest.raises(RegistryUnavailableError) as caught:
                codec_for(f"http://me:hunter2@127.0.0.1:{port}", timeout="0.1").prepare_outputs()
            assert str(port) in str(caught.value) and "hunter2" not in str(caught.value)


def test_refused_credentials_and_a_wrong_path_stop_the_service(server):
    message = b"\0\0\0\0\1\0"
    with pytest.raises(DriftlineError, match="Check --schema-registry-url"):
        decode(codec_for(server.url + "/elsewhere"), "labels", [message])
    server.authorization = "Basic " + b64encode(b"me:hunter2").decode()
    with pytest.raises(DriftlineError, match=r"401.*basic\.auth\.user\.info") as caught:
        decode(codec_for(server.url, **{"basic.auth.user.info": "me:hunter3"}), "labels", [message])
    assert type(caught.value) is DriftlineError and "hunter" not in str(caught.value)
    codec_for(server.url, **{"basic.auth.user.info": "me:hunter2"}).prepare_outputs()
    assert len(server.subjects) == 3


def test_schemas_that_someone_else_registered_need_no_right_to_write(server):
    server.read_only = True
    with pytest.raises(DriftlineError, match=r"register the subject s\.predictions-value"):
        codec_for(server.url).prepare_outputs()
    server.read_only = False
    codec_for(server.url).prepare_outputs()
    server.read_only = True
    assert (
        codec_for(server.url).event_record(Event("drift", None, 1, 1, 1, 0, 5, "m"))[1][:5] == b"\0\0\0\0\2"
    )


def test_json_in_confluents_framing(server):
    batch, _ = decode(
        codec_for(server.url, format="json"), "features", [b"\0\0\0\0\7" + json.dumps(ROW).encode()]
    )
    assert batch.ids == ["r1"]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"url": "me:hunter2@127.0.0.1"},
        {"url": "http://me:hunter/2@127.0.0.1"},
        {"url": "http://127.0.0.1", "colour": "red"},
    ],
)
def test_wrong_settings(settings):
    with pytest.raises(BadInputError, match="registry") as caught:
        Registry(settings, {})
    assert "hunter" not in str(caught.value)
