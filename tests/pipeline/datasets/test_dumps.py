"""With a stream's mapping, a file gives the rows that the stream's topic gives."""

import csv
import json
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import write_table

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import FeatureBatch, LabelBatch, PlainMessage

START = 1_772_355_600_000
MAPPING = FieldMapping(
    id_field="txn.id",
    label_id_field="txn_id",
    label_field="kind",
    time_field="at",
    label_time_field="reported",
    exclude=("debug",),
    categorical=("card.zip",),
    numeric=("price",),
)


def read(path, mapping=MAPPING, **flags):
    arrivals = open_arrivals(SourceSettings(str(path), mapping=mapping, keep_texts=True, **flags))
    every = list(arrivals)
    rows = FeatureBatch.concatenate([one.features for one in every])
    labels = LabelBatch.concatenate([one.labels for one in every])
    return rows, list(zip(labels.ids, labels.labels, (labels.times - START).tolist(), strict=True))


def as_jsonl(path, records):
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records), encoding="utf-8")
    return path


def as_kcat(path, records):
    around = {"topic": "t", "partition": 0, "offset": 0, "ts": START, "key": None}
    return as_jsonl(path, (around | {"payload": json.dumps(record)} for record in records))


def as_parquet(path, records):
    write_table(pa.Table.from_pylist(records), path)
    return path


def flat(record, prefix=""):
    items = record.items() if isinstance(record, dict) else enumerate(record)
    for name, value in items:
        yield from (
            flat(value, f"{prefix}{name}.")
            if isinstance(value, dict | list)
            else [(f"{prefix}{name}", value)]
        )


def as_csv(path, records):
    rows = [dict(flat(record)) for record in records]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def avro_record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def as_avro(path, records):
    card = avro_record("Card", zip=["null", "long"], country=["null", "string"], is_new="boolean")
    fields = {
        "txn": avro_record("Txn", id="long"),
        "at": "long",
        "amount": ["null", "double"],
        "price": "string",
    }
    fields |= {"card": card, "debug": avro_record("Debug", host="string"), "kind": "string"}
    fields |= {"sizes": {"type": "array", "items": "long"}} if "sizes" in records[0] else {}
    with path.open("wb") as file:
        fastavro.writer(file, avro_record("Payment", **fields), records, codec="deflate")
    return path


NUMBERS = st.floats(allow_nan=False, allow_infinity=False)
FIELDS = {
    "txn": st.fixed_dictionaries({"id": st.integers(0, 2**62)}),
    "at": st.just(START),
    "amount": st.none() | NUMBERS,
    "price": NUMBERS.map(str),
    "card": st.fixed_dictionaries(
        {
            "zip": st.none() | st.integers(0, 99_999),
            "country": st.sampled_from([None, "", "?", "DE", "Côte d'Ivoire", 'a,"b"']),
            "is_new": st.booleans(),
        }
    ),
    "debug": st.just({"host": "a"}),
    "kind": st.sampled_from(["ok", "fraud"]),
}
WITH_LISTS = FIELDS | {"sizes": st.lists(st.integers(0, 9), max_size=3)}
WRITERS = {
    "a.jsonl": as_jsonl,
    "kcat.json": as_kcat,
    "a.parquet": as_parquet,
    "a.csv": as_csv,
    "a.avro": as_avro,
}


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.one_of(st.lists(st.fixed_dictionaries(one), min_size=1, max_size=4) for one in (FIELDS, WITH_LISTS))
)
def test_every_format_gives_the_features_of_the_topic(tmp_path, records):
    messages = [PlainMessage(json.dumps(record).encode()) for record in records]
    on_topic, _ = Codec("json", MAPPING, keep_texts=True).decode_features(messages)
    for name, write in WRITERS.items():
        rows, labels = read(write(tmp_path / name, records))
        assert rows.rows.records() == on_topic.rows.records(), name
        assert rows.times.tolist() == on_topic.times.tolist()
        assert [label for _, label, _ in labels] == [record["kind"] for record in records]


def payment(number, **more):
    return {"txn": {"id": number}, "at": START + 1000 * number, "amount": number + 0.5} | more


@pytest.mark.parametrize("lists", [{}, {"sizes": [1]}])
def test_parquets_times_and_decimals_are_numbers_as_in_an_avro_topic(tmp_path, lists):
    opened = datetime.fromtimestamp(5, UTC)
    record = payment(1, opened=opened, day=opened.date(), fee=Decimal("1.25"), kind="ok", **lists)
    [features] = read(as_parquet(tmp_path / "a.parquet", [record]))[0].rows.records()
    assert (features["opened"], features["day"], features["fee"]) == (5000, 0, 1.25)


@pytest.mark.parametrize("rows_as", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("labels_as", ["kcat.json", "a.csv", "a.parquet"])
def test_two_dumps_keep_their_ids_and_times(tmp_path, rows_as, labels_as):
    big = 2**60 + 1  # a float would round it
    reports = [{"txn_id": n, "kind": "fraud", "reported": START + 9000} for n in (big, 2)]
    label_file = str(WRITERS[labels_as](tmp_path / f"labels-{labels_as}", reports))
    source = WRITERS[rows_as](tmp_path / rows_as, [payment(1, txn={"id": big}), payment(2), payment(3)])
    rows, labels = read(source, label_file=label_file)
    assert (rows.ids, rows.rows.records()[1]) == ([str(big), "2", "3"], {"amount": 2.5})
    assert labels == [(str(big), "fraud", 9000), ("2", "fraud", 9000)]
    assert read(source, label_file=label_file, limit=1)[1] == labels[:1]


@pytest.mark.parametrize("text", ["txn_id,kind\n1.0,a\nNULL,b\n2.0,b\n", "txn_id;kind\n1,0;a\n;b\n2,0;b\n"])
def test_ids_that_a_gap_has_made_floats_still_join(tmp_path, text):
    (tmp_path / "labels.csv").write_text(text)
    source, mapping = (
        as_jsonl(tmp_path / "a.jsonl", map(payment, (1, 2))),
        replace(MAPPING, label_time_field=None),
    )
    _, labels = read(source, mapping, label_file=str(tmp_path / "labels.csv"))
    assert [label[:2] for label in labels] == [("1", "a"), ("2", "b")]


def test_labels_without_times_follow_their_rows(tmp_path, caplog):
    label_file = as_jsonl(tmp_path / "labels.jsonl", [{"txn_id": n, "kind": "fraud"} for n in (9, 3, 1)])
    source = as_jsonl(tmp_path / "a.jsonl", map(payment, (1, 2, 3)))
    _, labels = read(
        source, replace(MAPPING, label_time_field=None), label_file=str(label_file), label_delay=1
    )
    assert labels == [("1", "fraud", 2000), ("3", "fraud", 3000)]
    assert "1 label(s) have no row, such as that of the id '9'" in caplog.text


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_record_may_hold_its_label_and_that_labels_time(tmp_path, name):
    records = [payment(1, kind="fraud", reported=START + 7000), payment(2, kind="ok"), payment(3, kind=None)]
    rows, labels = read(WRITERS[name](tmp_path / name, records), default_label="ok")
    assert rows.rows.records() == [{"amount": n + 0.5} for n in (1, 2, 3)]
    assert [label[1:] for label in labels] == [("fraud", 7000)]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
@pytest.mark.parametrize(("field", "flags"), [("label", {}), ("y", {"label_column": "y"})])
def test_a_label_under_another_name_than_in_its_topic_is_no_feature(tmp_path, name, field, flags):
    source = WRITERS[name](tmp_path / name, [{field: "ab"[n]} | payment(n) for n in range(2)])
    rows, labels = read(source, replace(MAPPING, label_value="fraud", label_time_field=None), **flags)
    assert (rows.rows.records()[0], [label[1] for label in labels]) == ({"amount": 0.5}, ["a", "b"])


@pytest.mark.parametrize("headers", [["ce_id", "7"], {"ce_id": "7"}, [{"key": "ce_id", "value": "7"}]])
def test_keys_headers_and_timestamps_are_read_where_the_dump_has_them(tmp_path, headers):
    message = {"key": "shop", "offset": 0, "timestamp": START, "headers": headers, "value": '{"label": "a"}'}
    mapping = FieldMapping(id_field="@header.ce_id", include=("@key",))
    rows, _ = read(as_jsonl(tmp_path / "a.jsonl", [message, message | {"value": None}]), mapping)
    assert (rows.ids, rows.times.tolist(), rows.rows.records()) == (["7"], [START], [{"@key": "shop"}])


def test_bare_values_need_no_id_or_time(tmp_path):
    source = as_jsonl(tmp_path / "a.jsonl", [{"a": 1, "label": "x"}, {"a": 2, "label": "y"}])
    rows, labels = read(source, FieldMapping(id_field="@key", time_field="@header.time"))
    assert (rows.ids, [label[:2] for label in labels]) == (["r0", "r1"], [("r0", "x"), ("r1", "y")])


@pytest.mark.parametrize(
    ("records", "warning"),
    [
        ([payment(1, kind="a"), payment(2, price="dear")], "line 2, is invalid: 'price' is --numeric"),
        ([payment(1), payment(2)], "'kind', is always missing"),
        ([payment(1, kind="a")], "1 label(s) have no time in 'reported'"),
        ([payment(n, kind=f"{n}.5") for n in range(30)], "give --target number"),
        ([payment(1, amount={"double": 1.5})], "Avro's JSON encoding"),
    ],
)
def test_what_a_dump_loses_is_said(tmp_path, caplog, records, warning):
    read(as_jsonl(tmp_path / "a.jsonl", records))
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("name", "mapping", "cause"),
    [
        ("a.jsonl", FieldMapping(include=("after",)), "Check --include"),
        ("a.csv", FieldMapping(include=("after",)), "--include needs the columns to have the stream's names"),
        ("a.jsonl", FieldMapping(time_field="txn"), "line 1, is invalid"),
    ],
)
def test_a_mapping_that_does_not_fit_is_refused(tmp_path, name, mapping, cause):
    with pytest.raises(BadInputError, match=f"{name}: .*{cause}"):
        read(WRITERS[name](tmp_path / name, [payment(1, label="a"), payment(2, label="b")]), mapping)


def test_an_avro_file_of_a_table_needs_no_flag(tmp_path):
    fields = [{"name": "x", "type": "double"}, {"name": "y", "type": "string"}]
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, {"type": "record", "name": "A", "fields": fields}, [{"x": 2.5, "y": "a"}])
    rows, labels = read(tmp_path / "a.avro", FieldMapping())
    assert (rows.rows.records(), labels[0][1]) == ([{"x": 2.5}], "a")


def test_a_label_file_may_list_only_the_ids_that_were_reported(tmp_path):
    (tmp_path / "l.csv").write_text("id\n1\n3\n")
    path = as_jsonl(tmp_path / "a.jsonl", [{"id": row, "x": 1} for row in range(4)])
    _, labels = read(path, FieldMapping(label_value="fraud"), label_file=str(tmp_path / "l.csv"))
    assert [label[:2] for label in labels] == [("1", "fraud"), ("3", "fraud")]
