"""What the outputs gained since their Avro schemas were released."""

import json
from io import BytesIO

import fastavro
import numpy as np
import pytest

from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import DeadLetter, Event, PlainMessage, PredictionBatch
from tests.schemas.support import decode, mapped, read, schema_of, write

both_formats = pytest.mark.parametrize("format", ["avro", "json"])
TRACE = ("traceparent", b"00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01")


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
    codec = Codec(format, reasons=True)
    records = codec.prediction_records(predictions(["a"], [1] * 3, [0] * 3, **more))
    shown = [as_tail_shows(Codec(format), "predictions", record) for record in records]
    assert [one["reasons"] for one in shown] == [[{"feature": "amount", "contribution": 0.5}], [], None]
    tags = ["a"] if format == "json" else '["a"]'
    assert [one["context"] for one in shown] == [context | {"tags": tags}, {}, None]
    assert read(format, "predictions_v2", records[0][1])["reasons"] == shown[0]["reasons"]


def test_the_two_schemas_of_predictions_read_each_other():
    first, second = schema_of("predictions"), schema_of("predictions_v2")
    for codec, writer, reader in (
        (Codec("avro"), first, second),
        (Codec("avro", reasons=True), second, first),
    ):
        ((_, value, _),) = codec.prediction_records(predictions(["a"], [1], [0]))
        assert fastavro.schemaless_reader(BytesIO(value[10:]), writer, reader)["prediction"] == "a"


@both_formats
@pytest.mark.parametrize("letter", ["x", "\0", "😀"], ids=["ASCII", "escaped", "four bytes"])
def test_a_prediction_over_the_most_classes_of_the_longest_names_fits(format, letter):
    classes, codec = [f"{number:04}".ljust(1000, letter) for number in range(1000)], Codec(format)
    records = codec.prediction_records(predictions(classes, [3, 1000, 0, 1000], [1, 5, -1, 999]))
    assert max(len(value) for _, value, _ in records) < 300_000
    shown = [as_tail_shows(codec, "predictions", record) for record in records]
    assert [one["prediction"] for one in shown] == [classes[1], classes[5], None, classes[999]]
    assert [one.get("truncated") for one in shown] == [None, True, None, True]
    assert shown[1]["probabilities"] == {classes[at]: at / 1000 for at in (5, *range(981, 1000))}
    assert [len(one["probabilities"]) for one in shown] == [3, 20, 0, 20]


@both_formats
def test_an_events_feature_keeps_the_released_avro_schema(format):
    event = Event("input", "scale", 1, 2, 3, 0, 5, "m", feature="größe", detail="100 times larger")
    _, value, headers = record = Codec(format).event_record(event)
    assert Event(**as_tail_shows(Codec(format), "events", record)) == event
    if format == "avro":
        assert "feature" not in read(format, "events", value) and ("feature", "größe".encode()) in headers
    else:
        assert (json.loads(value)["feature"], headers) == ("größe", None)


@both_formats
def test_a_dead_letter_keeps_the_originals_headers_and_timestamp(format):
    headers = [("__value_schema_id", b"\1\xff"), ("empty", None), TRACE]
    letter, codec = (
        DeadLetter("t", 1, 7, b"k", b"\xff", "malformed", "why", False, headers, 99),
        Codec(format),
    )
    key, value, own_headers = codec.dead_letter_record(letter)
    assert codec.read_dead_letter(PlainMessage(value, key, own_headers)) == letter
    assert TRACE in own_headers and "__value_schema_id" not in dict(own_headers)
    huge = DeadLetter("t", 1, 7, b"k", b"v", "malformed", "why", headers=[("big", bytes(100_000))])
    assert as_tail_shows(codec, "dead_letters", codec.dead_letter_record(huge))["truncated"]
