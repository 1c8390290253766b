"""Users' own records."""

import json
import tracemalloc

import pytest

from driftline.models.errors import BadInputError
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.schemas.support import (
    NEW_YEAR,
    TIMESTAMP,
    cells,
    cells_of,
    decode,
    mapped,
    reasons,
    write,
)

ORDER = {
    "order": {"id": 17, "at": "2026-01-01T00:00:00Z"},
    "amount": "12.50",
    "mcc": 5411,
    "card": {"country": "DE", "present": True, "holder": {"name": "Ada", "age": None}},
    "scores": [0.5, 2],
    "fraud": False,
}
BASE = {"id_field": "order.id", "time_field": "order.at", "label_field": "fraud"}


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
    monkeypatch.setattr("driftline.schemas.records.fields._MAX_REMEMBERED", 500)
    monkeypatch.setattr(
        "driftline.schemas.records.fields.feature_key", len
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


@pytest.mark.parametrize(
    ("field", "key", "headers", "row_id"),
    [
        ("@key:int", (1000).to_bytes(8), None, "1000"),
        ("@key:int", (-7).to_bytes(4, signed=True), None, "-7"),
        ("@header.ce_id", None, [("ce_id", b"old"), ("ce_type", b"x"), ("ce_id", b"r1")], "r1"),
        ("@header.n:int", None, [("n", (5).to_bytes(8))], "5"),
        ("@key.id", b'{"schema": {"type": "struct"}, "payload": {"id": 9}}', None, "9"),
        ("@key.payload.id", b'{"schema": {"type": "struct"}, "payload": {"id": 9}}', None, "9"),
        ("@key.value", b'{"schema": {"type": "int64"}, "payload": 9}', None, "9"),
        ("@timestamp", None, None, "a field like any other"),
    ],
)
def test_ids_in_keys_and_headers(field, key, headers, row_id):
    batch, _ = mapped(
        "features", [{"@timestamp": "a field like any other"}], [key], [headers], id_field=field
    )
    assert batch.ids == [row_id]


@pytest.mark.parametrize(
    ("field", "hint"),
    [
        ("@key:int", "has 5 bytes, not the 4 or 8"),
        ("@header.id", "no header '@header.id' among ['ce_id']: check --id-field"),
        ("@key.id", "the Kafka key: not JSON"),
    ],
)
def test_a_key_or_a_header_that_gives_no_id_says_why(field, hint):
    _, (rejection,) = mapped("features", [{"x": 1}], [b"abcde"], [[("ce_id", b"1")]], id_field=field)
    assert hint in rejection.detail


def test_labels_times_and_features_may_be_headers_too():
    headers = [[("verdict", b"fraud"), ("at", b"2026-01-01T00:00:00Z"), ("shop", b"fuel"), ("n", b"2.5")]]
    flags = {"label_field": "@header.verdict", "label_time_field": "@header.at"}
    batch, _ = mapped("labels", [{"id": 1}], None, headers, **flags)
    assert (batch.labels, batch.times.tolist()) == (["fraud"], [NEW_YEAR])
    flags = {"include": ("x", "@header.n", "@header.shop"), "numeric": ("@header.n",)}
    batch, _ = mapped("features", [{"id": 1, "x": 1, "y": 2}], None, headers, **flags)
    assert cells(batch.rows) == cells_of({"x": 1, "@header.shop": "fuel", "@header.n": 2.5})


def test_a_label_that_is_left_out():
    records = [{"id": 1}, {"id": 2, "fraud": True}, {"id": 3, "fraud": None}, {"no_id": 4}]
    batch, rejections = mapped("labels", records, label_field="fraud", missing_label="false")
    assert (batch.labels, reasons(rejections)) == (["false", "true", "false"], ["invalid"])
    assert "--missing-label" in mapped("labels", records[:1], label_field="fraud")[1][0].detail


def test_a_label_field_that_is_never_there_is_warned_of(caplog):
    mapped("labels", [{"id": 1, "fraud": True}] * 1000, label_field="Fraud", missing_label="false")
    assert caplog.messages == ["--label-field Fraud matched no field in 1000 messages"]


def times_of(values, **flags):
    batch, rejections = mapped("labels", [{"id": 1, "label": 1, "event_time": at} for at in values], **flags)
    return batch.times.tolist(), [rejection.detail for rejection in rejections]


def test_each_time_is_read_by_its_own_form():
    seconds = NEW_YEAR // 1000
    values = [seconds, seconds + 0.0, str(seconds), NEW_YEAR, NEW_YEAR * 1000, NEW_YEAR * 10**6, "1 Jan 2026"]
    assert times_of(values, include=("*",)) == ([NEW_YEAR] * 7, [])
    assert times_of([20260101, "20260101000000"], include=("*",)) == ([NEW_YEAR] * 2, [])
    assert times_of([seconds], time_unit="ms") == ([seconds], [])


@pytest.mark.parametrize("end", ["", "Z", ".9999Z", ".123456789", "+01:00"])
@pytest.mark.parametrize("start", ["2026-03-01T16:08:59", "1969-12-31 23:59:59", "0001-01-02T00:00:00"])
def test_iso_times_in_a_batch_are_what_they_are_beside_a_bad_one(start, end):
    for bad in (
        "2026-02-30T00:00:00Z",
        "0000-01-01T00:00:00",
        "2026-01-01T00:00:60Z",
        f"{start}\n{start}",
        "NaT",
    ):
        times, (_,) = times_of([start + end, bad], include=("*",))
        assert times_of([start + end] * 2, include=("*",)) == (times * 2, [])


def test_a_counter_of_seconds_is_warned_of_and_never_taken_for_a_date(caplog):
    assert times_of([20260100 - 99, 20260101], include=("*",)) == ([20260001000, 20260101000], [])
    assert len(caplog.messages) == 1 and "1970-08-23" in caplog.text and "--label-time-format" in caplog.text


def test_own_messages_are_in_milliseconds_unless_the_kafka_timestamp_shows_otherwise():
    assert times_of([5, 1_000_000_000, TIMESTAMP // 1000]) == ([5, 1_000_000_000, TIMESTAMP], [])


def test_a_time_format_binds_its_own_input_and_is_tried_on_the_other():
    values, pattern = ["01/01/2026 00:00", "2026-01-01"], "%d/%m/%Y %H:%M"
    assert times_of(values, time_format=pattern) == ([NEW_YEAR] * 2, [])
    times, (detail,) = times_of(values, label_time_format=pattern)
    assert times == [NEW_YEAR] and pattern in detail
    assert "--label-time-format" in times_of(values[:1], include=("*",))[1][0]
    with pytest.raises(BadInputError, match="--time-format must be"):
        FieldMapping(time_format="dd/MM/yyyy")


@pytest.mark.parametrize("format", ["avro", "json"])
def test_numbers_in_quotes_are_warned_of_once(format, caplog):
    rows = [
        {"amount": f"{n}.50", "postcode": f"{n:05}", "stars": str(n % 5), "sku": f"a{n}"} for n in range(50)
    ]
    codec = Codec(format, FieldMapping(categorical=("postcode",)) if format == "json" else None)
    for _ in range(2):
        decode(codec, "features", [write(format, "features", {"id": "r", "features": row}) for row in rows])
    named = [message.split("'")[1] for message in caplog.messages if "--numeric" in message]
    assert named == (["amount"] if format == "json" else ["amount", "postcode"])


def test_with_a_mapping_each_input_is_read_in_the_format_that_it_has():
    for format, other in (("avro", "json"), ("json", "avro")):
        message = write(other, "labels", {"id": "r", "label": "UP"})
        assert decode(Codec(format, FieldMapping(include=("*",))), "labels", [message])[0].labels == ["UP"]


def test_a_stored_selection_reads_what_its_mapping_did_and_needs_no_id():
    mapping = FieldMapping(**BASE, numeric=("amount",), exclude=("card",))
    codec = Codec("json", FieldMapping.from_selection(mapping.selection), id_required=False)
    batch, _ = decode(
        codec, "features", [json.dumps(one).encode() for one in (ORDER, {**ORDER, "order": None})]
    )
    expected = {"amount": 12.5, "mcc": 5411, "scores.0": 0.5, "scores.1": 2}
    assert (batch.ids, cells(batch.rows)) == (["17", ""], cells_of(expected, expected))


@pytest.mark.parametrize("field", ["@header.", "@header.:int", "@key:long"])
def test_a_header_with_no_name_or_a_key_of_an_unknown_kind_is_refused(field):
    with pytest.raises(BadInputError, match="--pass-through cannot be"):
        decode(Codec("json", FieldMapping(pass_through=(field,))), "features", [])


def test_times_as_digits_and_as_jacksons_lists():
    values = [2026010109, "2026010109", 20260101090000000, [2026, 1, 1, 9, 0], [2026, 1, 1, 9, 0, 0, 400]]
    for value in values:
        assert times_of([value], include=("*",)) == ([NEW_YEAR + 9 * 3_600_000], [])
    assert times_of([0, 20260101], include=("*",))[0][1] == NEW_YEAR  # whatever a start happens to read first
    assert len(times_of([[2026, 13, 1], [2026], ["2026", 1, 1]], include=("*",))[1]) == 3


def test_a_time_zone_places_only_the_times_that_have_none():
    values = ["2026-01-01 01:00", "1 Jan 2026 1:00 am", [2026, 1, 1, 1, 0], 2026010101]
    values += ["2026-01-01T00:00:00Z", "2026-01-01 00:00:00 UTC", "1 Jan 2026 00:00 GMT", NEW_YEAR]
    assert times_of(values, include=("*",), time_zone="Europe/Berlin") == ([NEW_YEAR] * 8, [])
    with pytest.raises(BadInputError, match="--time-zone must be"):
        FieldMapping(time_zone="Berlin")


@pytest.mark.parametrize("count", [1, 40])
def test_a_time_unit_alone_sets_the_unit_and_chooses_no_features(count):
    own, flat = (
        {"id": 1, "event_time": 5, "features": {"x": 1}, "trace": 9},
        {"id": 1, "event_time": 5, "x": 1},
    )
    for records in ([own] * count, [flat] * count, [own, flat] * count):
        batch, _ = mapped("features", records, time_unit="s")
        assert (set(batch.times.tolist()), cells(batch.rows)) == ({5_000}, cells_of({"x": 1}) * len(records))
