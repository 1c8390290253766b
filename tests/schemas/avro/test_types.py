"""What users' Avro types are read as, and schemas given as files."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import rows_of
from driftline.schemas.avro.schema import AvroSchema
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.schemas.support import (
    NEW_YEAR,
    avro,
    bare,
    cells,
    cells_of,
    decode,
    header,
    reasons,
    record_schema,
    schema_file,
)


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def test_avro_logical_types(tmp_path):
    moment, uuid = datetime(2026, 1, 1, tzinfo=UTC), UUID(int=77)
    fields = {
        "id": (logical("string", "uuid"), uuid, None),
        "at": (logical("long", "timestamp-micros"), moment, None),
        "nanos": (logical("long", "timestamp-nanos"), NEW_YEAR * 10**6, NEW_YEAR),
        "local": (logical("long", "local-timestamp-millis"), moment.replace(tzinfo=None), NEW_YEAR),
        "never": (logical("long", "timestamp-millis"), 2**62, 2**62),
        "day": (["null", logical("int", "date")], date(2026, 1, 1), NEW_YEAR),
        "clock": (logical("long", "time-micros"), time(0, 1), 60_000),
        "price": (logical("bytes", "decimal", precision=6, scale=2), Decimal("-12.50"), -12.5),
        "fee": (logical("fixed", "decimal", name="Fee", size=4, precision=6, scale=1), Decimal("0.5"), 0.5),
        "term": (
            logical("fixed", "duration", name="Term", size=12),
            bytes([0] * 4 + [1] + [0] * 7),
            86_400_000,
        ),
        "device": (logical("fixed", "uuid", name="Device", size=16), uuid.bytes, str(uuid)),
        "kind": ({"type": "enum", "name": "Kind", "symbols": ["web", "shop"]}, "shop", "shop"),
        "code": ("bytes", b"ab", "ab"),
        "novel": (logical("float", "unheard-of"), 0.25, 0.25),
    }
    schema = record_schema(**{name: kind for name, (kind, _, _) in fields.items()})
    mapping = FieldMapping(time_field="at", time_unit="s", features_schema=(schema_file(tmp_path, schema),))
    message = avro(schema, {name: value for name, (_, value, _) in fields.items()})
    batch, _ = decode(Codec("avro", mapping), "features", [message])
    assert (batch.ids, batch.times.tolist()) == ([str(uuid)], [NEW_YEAR])
    assert cells(batch.rows) == cells_of({name: feature for name, (_, _, feature) in fields.items()})


def test_schema_files_read_framed_messages_of_any_version_and_unframed_ones_of_the_first(tmp_path):
    new, old = record_schema(id="long", label="boolean", note="string"), record_schema(id="int", label="int")
    files = (schema_file(tmp_path, new), schema_file(tmp_path, old, "old.avsc"))
    record = {"id": 0, "label": True, "note": ""}
    messages = [
        avro(new, record),
        avro(old, {"id": 1, "label": 0}),
        bare(new, record),
        bare(new, record) + b"!",
    ]
    batch, rejections = decode(Codec("avro", FieldMapping(labels_schema=files)), "labels", messages)
    assert (batch.ids, batch.labels, reasons(rejections)) == (
        ["0", "1", "0"],
        ["true", "0", "true"],
        ["malformed"],
    )


def test_a_file_that_is_no_schema_is_named(tmp_path):
    with pytest.raises(BadInputError, match=r"theirs\.avsc: not an Avro schema"):
        Codec("avro", FieldMapping(features_schema=(schema_file(tmp_path, {"id": "r1"}),)))


def connect(kind, name):
    return {"type": kind, "connect.name": f"io.debezium.time.{name}", "connect.version": 1}


@pytest.mark.parametrize(
    ("kind", "data", "value"),
    [
        (logical("bytes", "big-decimal"), bare("bytes", bare("bytes", b"\xfb\x1e") + bare("int", 2)), -12.5),
        (logical("bytes", "big-decimal"), bare("bytes", bare("bytes", b"\x07") + bare("int", -3)), 7000),
        (
            record_schema("io.debezium.data.VariableScaleDecimal", scale="int", value="bytes"),
            bare("int", 1) + bare("bytes", b"\x7d"),
            12.5,
        ),
        (connect("long", "MicroTimestamp"), bare("long", NEW_YEAR * 1000), NEW_YEAR),
        (connect("int", "Date"), bare("int", 20_454), NEW_YEAR),
        (connect("string", "ZonedTimestamp"), bare("string", "2026-01-01T01:00:00+01:00"), NEW_YEAR),
        (connect("string", "ZonedTimestamp"), bare("string", "infinity"), None),
        # Faults that do not affect reading. An invalid logical type is ignored, as Avro specifies.
        (logical("bytes", "decimal", precision=2, scale=5), bare("bytes", b"ab"), b"ab"),
        (logical("bytes", "decimal", precision="4", scale="2"), bare("bytes", b"ab"), b"ab"),
        (logical("fixed", "uuid", name="Short", size=2), b"ab", b"ab"),
        (logical("string", "date"), bare("string", "soon"), "soon"),
        ({"type": "enum", "name": "Kind", "symbols": ["in-store"], "default": "web"}, b"\0", "in-store"),
        ({"type": {"type": "string"}}, bare("string", "twice"), "twice"),
    ],
)
def test_more_types(kind, data, value):
    assert AvroSchema(json.dumps(record_schema(field=kind))).read(data, 0) == {"field": value}


def test_a_bad_default_and_a_type_defined_twice_do_no_harm(tmp_path):
    good = record_schema(id="string", label=["null", "string"])
    faulty = json.loads(json.dumps(good))
    faulty["fields"][0]["default"] = None
    assert AvroSchema(json.dumps(faulty)).header == header(good)
    money = record_schema("Money", cents="long")
    twice = AvroSchema(json.dumps(record_schema(net=money, tax=money)))
    assert twice.read(b"\2\4", 0) == {"net": {"cents": 1}, "tax": {"cents": 2}}


@pytest.mark.parametrize("count", [1, 40])
def test_a_field_that_is_renamed_with_an_alias_stays_the_same_field(tmp_path, count):
    def renamed(name, kind, alias):
        return {"name": name, "type": kind, "aliases": [alias]}

    fields = [
        renamed("ref", "long", "id"),
        renamed("total", "double", "amount"),
        renamed("pan", "long", "card"),
    ]
    schema = {"type": "record", "name": "Order", "fields": fields}
    mapping = FieldMapping(features_schema=(schema_file(tmp_path, schema),), exclude=("card",))
    messages = [avro(schema, {"ref": 7, "total": 2.5, "pan": 4111})] * count
    batch, _ = decode(Codec("avro", mapping), "features", messages)
    assert (batch.ids, cells(batch.rows)) == (["7"] * count, cells_of({"total": 2.5}) * count)
    old, new = (rows_of([{name: 2.5}]) for name in ("amount", "total"))
    assert cells(batch.rows.named_as(old.keys)) == cells(old) * count
    assert cells(batch.rows.named_as(new.keys, old.keys)) == cells(new) * count
    assert cells(Rows.concatenate([old, batch.rows]).named_as()) == cells(old) * (1 + count)
