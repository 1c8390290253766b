"""The optional fields of the outputs, and the outputs that earlier releases wrote."""

from io import BytesIO

import fastavro
import numpy as np
import pytest

from driftline.schemas import earlier
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import DeadLetter, Event, PlainMessage, PredictionBatch
from tests.schemas.support import avro, bare, decode, mapped, read, schema_of, write

both_formats = pytest.mark.parametrize("format", ["avro", "json"])
TRACE = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")
_MODEL = {"model_version": 1, "event_time": 5, "partition": 0, "model_id": "m"}
_PLACE = {"topic": "t", "partition": 1, "offset": 7}
STORED = {
    "features": {"id": "r", "features": {"amount": 1.5, "shop": "a b"}},
    "predictions": {"id": "r", "prediction": "a", "probabilities": {"a": 1.0}, **_MODEL},
    "events": {"type": "input", "change": "scale", "layers": 1, "nodes": 2, **_MODEL},
    "dead_letters": {**_PLACE, "key": None, "value": b"v", "reason": "r", "detail": "d", "truncated": False},
}


def as_tail_shows(codec, role, record):
    key, value, headers = record
    return codec.decode_message(role, PlainMessage(value, key, headers))


def predictions(classes, known, predicted, **more):
    count = len(known)
    probabilities = np.tile(np.arange(len(classes)) / len(classes), (count, 1))
    numbers = np.arange(count)
    ids = [f"r{number}" for number in numbers]
    return PredictionBatch(
        ids, numbers, classes, np.array(predicted), probabilities, np.array(known), numbers, 0, "m", **more
    )


def test_pass_through_gives_each_field_its_value_and_changes_no_feature():
    record = {"id": 1, "amount": 2.5, "card": {"bin": 4111, "tags": [float("nan")]}, "note": "x" * 60_000}
    fields = ("amount", "card.bin", "card", "absent", "note", "@header.shop")
    batch, _ = mapped(
        "features", [record], None, [[("shop", b"fuel")]], include=("amount",), pass_through=fields
    )
    values = [2.5, 4111, {"bin": 4111, "tags": [None]}, None, None, "fuel"]
    assert (batch.context, batch.rows.values.tolist()) == ([dict(zip(fields, values, strict=True))], [2.5])


@both_formats
def test_pass_through_of_own_messages_finds_their_features(format):
    message = write(format, "features", {"id": "r", "features": {"day": "mon"}, "card": "c-1"})
    batch, _ = decode(Codec(format, FieldMapping(pass_through=("day", "card"))), "features", [message])
    assert batch.context == [{"day": "mon", "card": "c-1" if format == "json" else None}]
    assert list(batch.rows.names.values()) == ["day"]


@both_formats
def test_trace_headers_stay_with_their_rows(format):
    good = write(format, "features", {"id": "r", "features": [1.0]})
    headers = [[TRACE], None, [("authorization", b"secret"), TRACE, ("tracestate", b"a=b")], [("other", b"")]]
    batch, _ = decode(Codec(format), "features", [b"junk", good, good, good], None, headers)
    assert batch.headers == [None, [TRACE, ("tracestate", b"a=b")], None]
    records = Codec(format).prediction_records(predictions(["a"], [1] * 3, [0] * 3, headers=batch.headers))
    assert [headers for _, _, headers in records] == batch.headers


@both_formats
def test_reasons_and_context(format):
    context = {"none": None, "flag": True, "count": -(2**62), "amount": 2.5, "card": "é", "tags": ["a"]}
    more = {"context": [context, {}, None], "reasons": [[("amount", np.float32(0.5))], [], None]}
    codec = Codec(format)
    records = codec.prediction_records(predictions(["a"], [1] * 3, [0] * 3, **more))
    shown = [as_tail_shows(Codec(format), "predictions", record) for record in records]
    assert [one["reasons"] for one in shown] == [[{"feature": "amount", "contribution": 0.5}], [], None]
    tags = ["a"] if format == "json" else '["a"]'
    assert [one["context"] for one in shown] == [context | {"tags": tags}, {}, None]
    assert read(format, "predictions", records[0][1])["reasons"] == shown[0]["reasons"]


@pytest.mark.parametrize("name", [name for names in earlier.SCHEMAS.values() for name in names])
def test_an_earlier_schema_and_the_current_one_read_each_other(name):
    role = name.removeprefix("earlier/").partition("-")[0]
    old, new = schema_of(name), schema_of(role)
    for writer, reader in ((old, new), (new, old)):
        record = fastavro.schemaless_reader(BytesIO(bare(writer, STORED[role])), writer, reader)
        assert all(record[field] == value for field, value in STORED[role].items() if field != "event_time")


def test_what_an_earlier_release_wrote_is_read_with_the_fields_that_it_put_in_headers():
    def stored(name, *headers):
        return PlainMessage(avro(schema_of(f"earlier/{name}"), STORED[name[:-2]]), None, headers)

    codec = Codec("avro")
    for name in ("predictions-1", "predictions-2"):
        shown = codec.decode_message("predictions", stored(name, ("truncated", b"true")))
        assert (shown["prediction"], shown["truncated"]) == ("a", True)
    shown = codec.decode_message("events", stored("events-1", ("feature", "größe".encode())))
    assert (shown["type"], shown["feature"]) == ("input", "größe")
    headers = ("original_timestamp", b"99"), ("original_headers", b'[["h","dg=="]]')
    letter = codec.read_dead_letter(stored("dead_letters-1", *headers))
    assert (letter.offset, letter.timestamp, letter.headers) == (7, 99, [("h", b"v")])


@both_formats
@pytest.mark.parametrize("letter", ["x", "\0", "😀"], ids=["ASCII", "escaped", "four bytes"])
def test_a_prediction_over_the_most_classes_of_the_longest_names_fits(format, letter):
    classes, codec = [f"{number:04}".ljust(1000, letter) for number in range(1000)], Codec(format)
    records = codec.prediction_records(predictions(classes, [3, 1000, 0, 1000], [1, 5, -1, 999]))
    assert max(len(value) for _, value, _ in records) < 300_000
    shown = [as_tail_shows(codec, "predictions", record) for record in records]
    assert [one["prediction"] for one in shown] == [classes[1], classes[5], None, classes[999]]
    assert [one.get("truncated", False) for one in shown] == [False, True, False, True]
    assert shown[1]["probabilities"] == {classes[at]: at / 1000 for at in (5, *range(981, 1000))}
    assert [len(one["probabilities"]) for one in shown] == [3, 20, 0, 20]


@both_formats
def test_an_events_feature_is_a_field(format):
    event = Event("input", "scale", 1, 2, 3, 0, 5, "m", feature="größe", detail="100 times larger")
    _, value, headers = record = Codec(format).event_record(event)
    assert Event(**as_tail_shows(Codec(format), "events", record)) == event
    assert (read(format, "events", value)["feature"], headers) == ("größe", None)


@both_formats
def test_a_dead_letter_keeps_the_originals_headers_and_timestamp(format):
    headers = [("__value_schema_id", b"\1\xff"), ("empty", None), TRACE]
    letter, codec = (
        DeadLetter("t", 1, 7, b"k", b"\xff", "malformed", "why", False, headers, 99),
        Codec(format),
    )
    key, value, own_headers = codec.dead_letter_record(letter)
    assert codec.read_dead_letter(PlainMessage(value, key, own_headers)) == letter
    assert own_headers == [TRACE]
    huge = DeadLetter("t", 1, 7, b"k", b"v", "malformed", "why", headers=[("big", bytes(100_000))])
    assert as_tail_shows(codec, "dead_letters", codec.dead_letter_record(huge))["truncated"]
