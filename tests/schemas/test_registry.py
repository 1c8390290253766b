"""Failures, and what Apicurio 2.0 lacks: references, contexts and GUIDs. test_apicurio.py has the rest."""

import json
import socket
from base64 import b64encode

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.confluent.type.variant_pb2 import Variant
from confluent_kafka.schema_registry.confluent.type.variant_utils import parse_json
from confluent_kafka.serialization import MessageField, SerializationContext

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.topics.names import ROLES
from driftline.schemas.codec import Codec, RegistryUnavailableError
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import Event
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


def test_a_top_level_union_of_references_holds_several_types_of_event(server):
    client, names = SchemaRegistryClient({"url": server.url}), ["shop.Order", "shop.Refund"]
    for name, fields in zip(names, ({"id": "string", "x": "long"}, {"id": "string"}), strict=True):
        client.register_schema(name, Schema(json.dumps(record_schema(name, **fields)), "AVRO"))
    union = Schema(json.dumps(names), "AVRO", [SchemaReference(name, name, 1) for name in names])
    prefix = b"\0" + client.register_schema("events", union).to_bytes(4)
    messages = [prefix + b"\0" + bare("string", "a") + bare("long", 5), prefix + b"\2" + bare("string", "b")]
    batch, _ = decode(codec_for(server.url, FieldMapping(id_field="id")), "features", messages)
    assert (batch.ids, cells(batch.rows)) == (["a", "b"], cells_of({"x": 5}, {}))


def test_a_protobuf_schema_imports_its_references(server):
    client = SchemaRegistryClient({"url": server.url})
    money = 'syntax = "proto3"; message Money { int64 cents = 1; }'
    order = 'syntax = "proto3"; import "shop/money.proto"; message Order { string id = 1; Money tip = 2; }'
    client.register_schema("money", Schema(money, "PROTOBUF"))
    references = [SchemaReference("shop/money.proto", "money", 1)]
    number = client.register_schema("order", Schema(order, "PROTOBUF", references))
    message = b"\0" + number.to_bytes(4) + b"\0" + bytes.fromhex("0a016112020805")
    batch, _ = decode(codec_for(server.url, FieldMapping(id_field="id")), "features", [message])
    assert (batch.ids, cells(batch.rows)) == (["a"], cells_of({"tip.cents": 5}))


def test_an_id_is_looked_up_in_the_context_of_its_topics_subject(server):
    server.schemas.append({"schema": json.dumps(record_schema(id="string", label="string"))})
    server.linked["s.features-value"] = [{"schema": json.dumps(record_schema(id="string", x="long"))}]
    server.linked["s.features-key"] = [{"schema": '"long"'}]
    codec, prefix = (
        codec_for(server.url, FieldMapping(id_field="@key.value", label_id_field="id")),
        b"\0\0\0\0\1",
    )
    batch, _ = decode(codec, "features", [prefix + b"\2a\x0a"], [prefix + b"\x0e"])
    assert (batch.ids, cells(batch.rows)) == (["7"], cells_of({"id": "a", "x": 5}))
    assert decode(codec, "labels", [prefix + b"\2a\2b"])[0].labels == ["b"]


def test_a_guid_in_a_header_with_a_bare_payload(server):
    client, headers = SchemaRegistryClient({"url": server.url}), []
    settings = BY_TOPIC | {"schema.id.serializer": header_schema_id_serializer}
    key, value = (
        AvroSerializer(client, json.dumps(schema), conf=settings)(
            record, SerializationContext("t", part, headers)
        )
        for schema, record, part in (
            ("long", 0, MessageField.KEY),
            (record_schema(x="long"), {"x": 0}, MessageField.VALUE),
        )
    )
    assert (key, value) == (b"\0", b"\0")
    unknown = [("__value_schema_id", b"\1" + bytes(16))]
    codec = codec_for(server.url, FieldMapping(id_field="@key.value"))
    batch, rejections = decode(codec, "features", [value] * 2, [key] * 2, [headers, unknown])
    assert (batch.ids, cells(batch.rows), reasons(rejections)) == (
        ["0"],
        cells_of({"x": 0}),
        ["unknown_schema"],
    )


def test_prepared_outputs_need_no_registry_and_no_subject_that_was_not_asked_for(server):
    codec = codec_for(server.url)
    codec.prepare_outputs()
    server.status = 503
    assert codec.event_record(Event("drift", None, 1, 1, 1, 0, 5, "m"))
    assert set(server.subjects) == {"s.predictions-value", "s.events-value", "s.dead_letters-value"}


def test_an_unknown_id_or_another_kind_of_schema_is_rejected_and_asked_for_once(server):
    server.schemas += [{"schema": "{}", "schemaType": "JSON"}, {"schema": "{"}]
    messages = [b"\0" + number.to_bytes(4) + b"\0" for number in (1, 2, 2**31 - 1)]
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


def test_an_id_that_no_registry_can_have_is_a_dead_letter_and_is_not_asked_for(server):
    _, rejections = decode(codec_for(server.url), "labels", [b"\0\xd2\1\2\3\4"])
    assert (reasons(rejections), server.requests) == (["unknown_schema"], 0)


def test_avro_that_starts_with_a_brace_is_not_taken_for_json(server):
    schema = record_schema(id="long", x="long")
    server.schemas.append({"schema": json.dumps(schema)})
    body = bare(schema, {"id": -62, "x": 5})
    batch, _ = decode(
        codec_for(server.url, FieldMapping(id_field="id"), "json"), "features", [b"\0\0\0\0\1" + body]
    )
    assert (body[:1], batch.ids) == (b"{", ["-62"])


def test_a_protobuf_variant_gives_its_fields(server):
    text = 'syntax = "proto3"; import "confluent/type/variant.proto"; message A { confluent.type.Variant v = 1; }'
    server.schemas.append({"schema": text, "schemaType": "PROTOBUF"})
    variant = parse_json('{"x": 2.5, "shop": "fuel"}')
    inner = Variant(metadata=variant.metadata, value=variant.value).SerializeToString()
    message = b"\0\0\0\0\1\0\x0a" + bytes([len(inner)]) + inner
    batch, _ = decode(codec_for(server.url, FieldMapping(id_field="@key")), "features", [message], [b"r"])
    assert cells(batch.rows) == cells_of({"v.x": 2.5, "v.shop": "fuel"})


def test_the_registry_says_which_type_a_protobuf_message_has(server, tmp_path):
    order, refund = (
        "message Order { int64 id = 1; int64 n = 2; }",
        "message Refund { int64 id = 1; int64 m = 2; }",
    )
    old, new = f'syntax = "proto3"; {order} {refund}', f'syntax = "proto3"; {refund} {order}'
    server.schemas += [{"schema": text, "schemaType": "PROTOBUF"} for text in (old, new)]
    (tmp_path / "new.proto").write_text(new)
    mapping = FieldMapping(features_schema=(tmp_path / "new.proto",), features_message="Order")
    places = [(1, b"\0"), (1, b"\2\2"), (2, b"\0"), (2, b"\2\2")]
    messages = [b"\0" + version.to_bytes(4) + indexes + b"\x08\7\x10\5" for version, indexes in places]
    batch, rejections = decode(codec_for(server.url, mapping), "features", messages)
    assert [(one.index, one.reason) for one in rejections] == [(1, "other_type"), (2, "other_type")]
    assert cells(batch.rows) == cells_of({"n": 5}) * 2
