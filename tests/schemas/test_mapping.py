"""Users' own records."""

import json
import tracemalloc
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import pytest

from driftline.models.errors import BadInputError
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.schemas.support import (
    TIMESTAMP,
    avro,
    bare,
    cells,
    cells_of,
    decode,
    reasons,
    record_schema,
    write,
)

NEW_YEAR = 1_767_225_600_000
ORDER = {
    "order": {"id": 17, "at": "2026-01-01T00:00:00Z"},
    "amount": "12.50",
    "mcc": 5411,
    "card": {"country": "DE", "present": True, "holder": {"name": "Ada", "age": None}},
    "scores": [0.5, 2],
    "fraud": False,
}
BASE = {"id_field": "order.id", "time_field": "order.at", "label_field": "fraud"}


def mapped(role, records, keys=None, **flags):
    return decode(Codec("json", FieldMapping(**flags)), role, [json.dumps(r).encode() for r in records], keys)


def schema_file(folder, schema, name="theirs.avsc"):
    (folder / name).write_text(json.dumps(schema))
    return folder / name


@pytest.mark.parametrize(
    ("flags", "features"),
    [
        (
            {},
            {
                "amount": "12.50",
                "mcc": 5411,
                "card.country": "DE",
                "card.present": 1,
                "card.holder.name": "Ada",
            }
            | {"scores.0": 0.5, "scores.1": 2},
        ),
        ({"include": ("card",), "exclude": ("card.holder",)}, {"card.country": "DE", "card.present": 1}),
        ({"include": ("*.name", "scores.1")}, {"card.holder.name": "Ada", "scores.1": 2}),
        ({"include": ("ca*y",)}, {"card.country": "DE"}),
        ({"exclude": ("*c*",), "numeric": ("amount",)}, {"amount": 12.5}),
        ({"include": ("mcc", "fraud", "order"), "categorical": ("mcc",)}, {"mcc": "5411"}),
    ],
)
def test_features_are_chosen_and_never_hold_the_id_the_time_or_the_label(flags, features):
    batch, _ = mapped("features", [ORDER], **BASE, **flags)
    assert (batch.ids, batch.times.tolist(), cells(batch.rows)) == (["17"], [NEW_YEAR], cells_of(features))


@pytest.mark.parametrize("format", ["avro", "json"])
@pytest.mark.parametrize("flags", [{}, {"exclude": ("day",)}, {"include": ("id", "features.price")}])
def test_own_messages_keep_their_feature_names_and_lose_a_label(format, flags):
    row = {"price": 2.0, "id": 3.0} | ({"day": "mon"} if flags else {})
    message = write(format, "features", {"id": "r", "features": {**row, "label": "UP"}, "label": "UP"})
    batch, _ = decode(Codec(format, FieldMapping(**flags)), "features", [message])
    assert cells(batch.rows) == cells_of({"price": 2, "id": 3})


def test_when_a_label_became_known_is_no_feature_either():
    record = {"id": "r", "x": 1, "outcome": {"fraud": True, "at": 5}}
    batch, _ = mapped("features", [record], label_field="outcome.fraud", label_time_field="outcome.at")
    assert cells(batch.rows) == cells_of({"x": 1})


def test_names_may_hold_dots_and_paths_may_pick_from_lists():
    batch, _ = mapped(
        "labels", [{"a.b": {"c.d": "r1"}, "tags": ["x", "y"]}], id_field="a.b.c.d", label_field="tags.1"
    )
    assert (batch.ids, batch.labels) == (["r1"], ["y"])


def test_the_id_may_be_the_key_or_in_it():
    batch, rejections = mapped("features", [{"x": 1}] * 3, [b"r1", None, b"\xff\x01"], id_field="@key")
    assert (batch.ids, reasons(rejections)) == (["r1", "ff01"], ["invalid"])
    batch, _ = mapped(
        "labels", [{}] * 2, [b'{"value": 7}', b'"r2"'], label_id_field="@key.value", label_value="fraud"
    )
    assert (batch.ids, batch.labels) == (["7", "r2"], ["fraud", "fraud"])


@pytest.mark.parametrize(
    ("unit", "number"),
    [("s", 1_767_225_600.25), ("us", 1_767_225_600_250_999), ("ns", 1_767_225_600_250_999_999)],
)
def test_time_units(unit, number):
    records = [{"id": "r", "label": 1, "at": at} for at in (number, None)]
    batch, _ = mapped("labels", records, label_time_field="at", time_unit=unit)
    assert batch.times.tolist() == [NEW_YEAR + 250, TIMESTAMP + 1]


@pytest.mark.parametrize(
    ("role", "flags", "hint"),
    [
        ("features", {**BASE, "id_field": "order.number"}, "--id-field"),
        ("features", {**BASE, "time_field": "when"}, "--time-field"),
        ("features", {**BASE, "numeric": ("card",)}, "'card.country' is --numeric, but holds 'DE'"),
        ("labels", {**BASE, "label_field": "is_fraud"}, "'fraud']: check --label-field"),
        ("labels", {**BASE, "label_id_field": "ref"}, "--label-id-field"),
    ],
)
def test_a_wrong_mapping_names_its_flag(role, flags, hint):
    _, (rejection,) = mapped(role, [ORDER], **flags)
    assert rejection.reason == "invalid" and hint in rejection.detail


def test_a_pattern_that_matches_nothing_is_warned_of_once(caplog):
    codec = Codec("json", FieldMapping(**BASE, exclude=("card.holdr", "mcc")))
    for _ in range(3):
        decode(codec, "features", [json.dumps(ORDER).encode()] * 600)
    assert caplog.messages == ["--exclude card.holdr matched no field in 1200 messages"]


@pytest.mark.parametrize("flags", [{"include": ("x",)}, {"exclude": ("blob",)}])
def test_what_is_left_out_counts_against_no_limit(flags):
    batch, _ = mapped("features", [{"id": "r", "x": 1, "blob": [0] * 200_000}], **flags)
    assert cells(batch.rows) == cells_of({"x": 1})


def test_endless_new_names_take_bounded_memory(monkeypatch):
    monkeypatch.setattr("driftline.models.records.fields._MAX_REMEMBERED_FIELDS", 500)
    monkeypatch.setattr(
        "driftline.models.records.fields.feature_key", len
    )  # which has a bounded cache of its own
    codec = Codec("json")
    messages = [
        write("json", "features", {"id": "r", "features": {f"{i}-{j}": 1 for j in range(100)}})
        for i in range(200)
    ]
    tracemalloc.start()
    assert all(len(decode(codec, "features", [message])[0]) for message in messages)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1_000_000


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
