"""Kafka Connect's envelope, Debezium's events, and a table that is both inputs."""

import pytest

from driftline.models.inputs.tables import rows_of
from tests.schemas.support import NEW_YEAR, TIMESTAMP, cells, cells_of, mapped, reasons

DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}


def struct(**fields):
    return {"type": "struct", "fields": [{**schema, "field": name} for name, schema in fields.items()]}


def debezium(kind, name):
    return {"type": kind, "name": f"io.debezium.{name}"}


def change(op, row, **more):
    before, after = (row, None) if op == "d" else (None, row)
    return {"before": before, "after": after, "source": {"table": "orders"}, "op": op, **more}


@pytest.mark.parametrize(
    ("schema", "value", "features"),
    [
        (DECIMAL, "+x4=", {"x": -12.5}),
        (DECIMAL, 12.5, {"x": 12.5}),
        (DECIMAL, None, {}),
        (debezium("struct", "data.VariableScaleDecimal"), {"scale": 1, "value": "fQ=="}, {"x": 12.5}),
        ({"type": "int32", "name": "org.apache.kafka.connect.data.Date"}, 20_454, {"x": NEW_YEAR}),
        (debezium("int64", "time.NanoTimestamp"), NEW_YEAR * 10**6, {"x": NEW_YEAR}),
        (debezium("int64", "time.MicroTime"), 60_000_000, {"x": 60_000}),
        (debezium("string", "time.ZonedTimestamp"), "2026-01-01T00:00:00.000000Z", {"x": NEW_YEAR}),
        (debezium("string", "time.ZonedTime"), "01:01:00+01:00", {"x": 60_000}),
        (debezium("string", "time.IsoDate"), "2026-01-01Z", {"x": NEW_YEAR}),
        (debezium("string", "time.ZonedTime"), "24:00:00Z", {"x": 86_400_000}),
        (debezium("int64", "time.MicroTimestamp"), 9_223_372_036_825_200_000, {}),
        (debezium("int64", "time.NanoTimestamp"), -9_223_372_036_832_400_000, {}),
        (debezium("int32", "time.Date"), -2_147_472_692, {}),
        ({"type": "string"}, "__debezium_unavailable_value", {}),
        ({"type": "bytes"}, "YWI=", {"x": "ab"}),
        ({"type": "array", "items": struct(price=DECIMAL)}, [None, {"price": "ZA=="}], {"x.1.price": 1}),
        ({"type": "map", "keys": {"type": "int32"}, "values": DECIMAL}, [[7, "ZA=="]], {"x.7": 1}),
    ],
)
def test_the_schema_gives_values_their_meaning_and_is_no_feature(schema, value, features):
    envelope = {"schema": struct(id={"type": "int64"}, x=schema), "payload": {"id": 1, "x": value}}
    batch, _ = mapped("features", [envelope] * 40, include=("*",))
    assert (batch.ids, cells(batch.rows)) == (["1"] * 40, cells_of(features) * 40)


def test_paths_that_spell_out_the_payload_change_no_name():
    schema = struct(id={"type": "int64"}, day=debezium("int32", "time.Date"), x=DECIMAL)
    envelope = {"schema": schema, "payload": {"id": 1, "day": 20_454, "x": "ZA==", "label": "ok"}}
    batch, _ = mapped("features", [envelope], id_field="payload.id", time_field="day")
    assert (batch.times.tolist(), cells(batch.rows)) == ([NEW_YEAR], cells_of({"x": 1}))
    assert mapped("labels", [envelope], id_field="payload.id")[0].labels == ["ok"]


@pytest.mark.parametrize(
    "flags", [{"label_field": "payload.y"}, {"exclude": ("schema.*",)}, {"include": ("payload*",)}], ids=str
)
def test_a_mapping_written_for_the_whole_envelope_gives_the_names_that_a_stored_model_has(flags):
    envelope = {"schema": struct(x={"type": "int64"}), "payload": {"x": 1}}
    batch, _ = mapped("features", [envelope], [b"r"], id_field="@key", **flags)
    for name in ("x", "payload.x"):
        rows = batch.rows.named_as(rows_of([{name: 0}]).keys)
        assert cells(rows) == cells_of({name: 1}) and rows.names[int(rows.keys[0])] == name


def test_a_field_named_payload_makes_no_envelope():
    batch, _ = mapped("features", [{"schema": "v2", "payload": {"x": 1}}], [b"r"], id_field="@key")
    assert cells(batch.rows) == cells_of({"schema": "v2", "payload.x": 1})


@pytest.mark.parametrize("value", ["not base64!", {"a": 1}])
def test_a_payload_that_does_not_fit_its_schema_is_a_dead_letter(value):
    envelope = {
        "schema": struct(x=debezium("struct", "data.VariableScaleDecimal")),
        "payload": {"id": 1, "x": value},
    }
    assert reasons(mapped("features", [envelope], include=("*",))[1]) == ["invalid"]


@pytest.mark.parametrize("role", ["features", "labels"])
def test_deletes_and_tombstones_are_skipped_in_every_form(role):
    row = {"x": 1, "label": "ok"}
    records = [
        change("d", row),
        None,
        {"schema": {"type": "struct"}, "payload": change("d", row)},
        {"schema": None, "payload": None},
        {"source": {"table": "orders"}, "op": "t"},
        {**row, "__deleted": "true"},
        change("c", row),
    ]
    batch, rejections = mapped(role, records, [b"r"] * 7, id_field="@key", label_field="after.label")
    assert reasons(rejections) == ["delete", "tombstone", "delete", "tombstone", "delete", "delete"]
    assert len(batch) == 1 and all(rejection.is_skipped for rejection in rejections)


def test_a_field_named_op_makes_no_delete_and_a_mapping_may_ask_for_deletes():
    assert mapped("features", [{"id": 1, "op": "d"}], include=("*",))[0].ids == ["1"]
    batch, _ = mapped("labels", [change("d", {"id": 1})], label_id_field="before.id", label_value="left")
    assert (batch.ids, batch.labels) == (["1"], ["left"])


def test_one_topic_gives_a_label_once_the_column_is_filled_in():
    records = [
        change(op, {"id": 1, "x": 2, "status": status}, ts_ms=NEW_YEAR + at)
        for at, (op, status) in enumerate([("c", None), ("u", ""), ("u", "fraud")])
    ]
    flags = {
        "id_field": "after.id",
        "label_field": "after.status",
        "time_field": "ts_ms",
        "include": ("after",),
    }
    labels, rejections = mapped("labels", records, one_topic=True, missing_label="ok", **flags)
    assert (labels.labels, labels.times.tolist()) == (["fraud"], [NEW_YEAR + 2])
    assert reasons(rejections) == ["unlabelled"] * 2
    rows, rejections = mapped("features", records, one_topic=True, **flags)
    assert (cells(rows.rows), reasons(rejections)) == (cells_of({"after.x": 2}), ["update"] * 2)
    assert reasons(mapped("labels", records, **flags)[1]) == ["unlabelled"] * 2  # also as a topic of its own


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("is_flat", [False, True])
def test_on_one_topic_only_an_insert_is_a_row_and_it_is_never_a_label(count, is_flat):
    row, prefix = {"id": 1, "x": 2, "status": "open"}, "" if is_flat else "after."
    records = [row | {"__op": op} if is_flat else change(op, row) for op in "rcu" * count]
    flags = {"id_field": f"{prefix}id", "label_field": f"{prefix}status", "one_topic": True}
    assert [one.index % 3 for one in mapped("features", records, **flags)[1]] == [0, 2] * count
    assert [one.index % 3 for one in mapped("labels", records, **flags)[1]] == [1] * count
    assert not mapped("features", records, **flags | {"one_topic": False})[1]


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(
    "other",
    [{"ts_ms": NEW_YEAR}, {"op": "m", "source": {}, "message": {"prefix": "p"}}],
    ids=["heartbeat", "m"],
)
def test_heartbeats_and_messages_are_skipped(count, other):
    records = [change("c", {"id": 1, "x": 2}, ts_ms=NEW_YEAR), other] * count
    batch, rejections = mapped("features", records, id_field="after.id")
    assert (len(batch), reasons(rejections)) == (count, ["other_type"] * count)


@pytest.mark.parametrize("count", [1, 40])
def test_decimals_and_infinity_need_no_schema(count):
    row = {
        "id": {"scale": 0, "value": "Bw=="},
        "x": {"scale": 1, "value": "fQ=="},
        "until": 9_223_372_036_825_200_000,
    }
    batch, _ = mapped("features", [change("c", row)] * count, id_field="after.id", include=("after",))
    assert (batch.ids, cells(batch.rows)) == (["7"] * count, cells_of({"after.x": 12.5}) * count)


@pytest.mark.parametrize("count", [1, 40])
def test_mongodbs_document_gives_its_fields(count):
    document = (
        '{"_id": {"$oid": "5f0c"}, "n": {"$numberLong": "7"}, "at": {"$date": 5}, "shop": {"kind": "fuel"}}'
    )
    flags = {"id_field": "after._id", "include": ("after",)}
    batch, _ = mapped("features", [change("c", document)] * count, **flags)
    assert batch.ids == ["5f0c"] * count
    assert cells(batch.rows) == cells_of({"after.n": 7, "after.at": 5, "after.shop.kind": "fuel"}) * count


def test_on_one_topic_a_columns_default_is_dated_as_part_of_its_row():
    schema = struct(id={"type": "int64"}, label={"type": "string", "default": "open"})
    records = [{"schema": schema, "payload": {"id": 1, "label": label}} for label in ("open", "fraud")]
    for one_topic, early in ((True, 1), (False, 0)):
        labels, _ = mapped("labels", records, one_topic=one_topic, id_field="id")
        assert (labels.labels, (labels.times - TIMESTAMP).tolist()) == (["open", "fraud"], [-early, 1])
