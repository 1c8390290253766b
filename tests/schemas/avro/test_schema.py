import json

import pytest

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.schemas.avro.schema import AvroSchema, own_schema
from tests.schemas.support import bare, record_schema

# As Java's Avro 1.12.2 computes them. Users' topics hold these, so a changed schema must keep them readable.
RELEASED = {
    "earlier/features-1": "e48a19bc3711060d",
    "labels": "e919a3f218521369",
    "earlier/predictions-1": "3ec74336ee6693c5",
    "earlier/events-1": "77327931abc8a60a",
    "earlier/dead_letters-1": "e8cfb803372f04fc",
}
HUGE = bare("long", 2**62)
CHAIN = record_schema("Link", next=["null", "Link"])


def read(schema, message):
    return AvroSchema(json.dumps(schema)).read(message, 0)


@pytest.mark.parametrize("role", RELEASED)
def test_released_schemas_keep_their_fingerprints(role):
    assert own_schema(role).header.hex() == "c301" + RELEASED[role]


@pytest.mark.parametrize(
    ("kind", "message", "reason"),
    [
        ({"type": "array", "items": "boolean"}, HUGE, "malformed"),
        ({"type": "array", "items": ["null", "long"]}, HUGE + bytes(1000), "malformed"),
        ({"type": "array", "items": "double"}, bare("long", -(2**63)) + HUGE, "malformed"),
        ({"type": "map", "values": "null"}, HUGE, "malformed"),
        ("string", HUGE, "malformed"),
        ("bytes", bare("long", -5) + b"hello", "malformed"),
        ("string", b"\x02\xff", "malformed"),
        ("long", b"\xff" * 100_000, "malformed"),
        (["null", "long"], b"\x08", "malformed"),
        ({"type": "enum", "name": "Day", "symbols": ["mon"]}, b"\x02", "malformed"),
        (
            {"type": "bytes", "logicalType": "decimal", "precision": 4},
            bare("bytes", b"9" * 999),
            "over_limit",
        ),
        (CHAIN, b"\x02" * 500_000 + b"\x00", "over_limit"),
        (record_schema("Tree", kids={"type": "array", "items": "Tree"}), b"\x02" * 500_000, "over_limit"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_hostile_counts_lengths_and_depths_are_refused(kind, message, reason):
    with pytest.raises(BadRecordError) as caught:
        read(record_schema(field=kind), message)
    assert caught.value.reason == reason


@pytest.mark.parametrize(
    "items", ["null", record_schema("Empty", nothing="null"), {"type": "fixed", "name": "Nil", "size": 0}]
)
@pytest.mark.parametrize(
    ("message", "reason"),
    [(b"\x02\x00", "over_limit"), (HUGE + b"\x00", "over_limit"), (HUGE, "malformed")],
    ids=["one item", "very many", "cut short"],
)
def test_an_array_of_items_with_no_size_must_be_empty(items, message, reason):
    schema = record_schema(field={"type": "array", "items": items})
    assert read(schema, b"\x00") == {"field": []}
    with pytest.raises(BadRecordError) as caught:
        read(schema, message)
    assert caught.value.reason == reason


def test_a_recursive_record_is_read_up_to_the_depth_limit():
    record = {"next": None}
    for _ in range(MAX_DEPTH - 1):
        record = {"next": record}
    assert read(CHAIN, bare(CHAIN, record)) == record
    with pytest.raises(BadRecordError, match="deep"):
        read(CHAIN, bare(CHAIN, {"next": record}))


def test_a_named_type_may_be_used_at_several_depths_and_in_a_namespace():
    money = record_schema("bank.Money", cents="long")
    schema = record_schema(net=money, tax="bank.Money", parts={"type": "array", "items": "bank.Money"})
    record = {"net": {"cents": 1}, "tax": {"cents": 2}, "parts": [{"cents": 3}]}
    assert read(schema, bare(schema, record)) == record


@pytest.mark.parametrize("text", ["", "{", '{"type": "record"}', '"Unknown"', "[[" * 2000])
def test_what_is_no_schema_is_a_value_error(text):
    with pytest.raises(ValueError, match="not an Avro schema"):
        AvroSchema(text)
