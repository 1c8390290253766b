import json
import re
from base64 import b64decode
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftline.models.inputs.limits import MAX_DEPTH, MAX_TEXT
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.inputs.spellings import in_known_forms
from driftline.schemas.codec import Codec
from driftline.schemas.limits import MAX_MESSAGE_BYTES
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import DEAD_LETTER_REASONS, SKIP_REASONS, DeadLetter, Event, PlainMessage
from driftline.schemas.outputs.dead_letters import MAX_KEPT_KEY
from driftline.schemas.records.times import TIMES
from tests.schemas import strategies
from tests.schemas.support import TIMESTAMP, cells, cells_of, decode, read, reasons, schema_of, write
from tests.support import ROOT

both_formats = pytest.mark.parametrize("format", ["avro", "json"])
both_inputs = pytest.mark.parametrize("role", ["features", "labels"])
GOOD = {"id": "r1", "features": {"price": 0.05}, "label": "UP"}


@both_formats
@given(st.lists(strategies.records["features"], max_size=3))
def test_features_mean_what_was_written(format, records):
    batch, rejections = decode(Codec(format), "features", [write(format, "features", r) for r in records])
    assert not rejections
    assert batch.ids == [record["id"] for record in records]
    assert batch.times.tolist() == [r.get("event_time", TIMESTAMP + at) for at, r in enumerate(records)]
    assert cells(batch.rows) == cells_of(*(record["features"] for record in records))


def test_a_message_from_javas_binary_message_encoder():
    message = bytes.fromhex(
        "c301e48a19bc3711060d06723137000a0a7072696365029a9999999999a93f0664617908066d6f6e086c6f616400026e040e"
        "086f70656e0601000280a0d5edee66"
    )
    batch, _ = decode(Codec("avro"), "features", [message])
    assert (batch.ids, batch.times.tolist()) == (["r17"], [1_767_225_600_000])
    assert cells(batch.rows) == cells_of({"price": 0.05, "day": "mon", "n": 7, "open": True})


@both_formats
def test_labels_come_back_as_text(format):
    texts = [(1, "1"), (1.0, "1"), (-0.0, "0"), (2.5, "2.5"), (True, "true"), ("01", "01"), (" a", "a")]
    texts += [("1.0", "1"), ("1.10", "1.10"), ("True", "true"), ("FALSE ", "false"), ("Yes", "Yes")]
    texts.append((2**63 - 1, "9223372036854775807"))
    messages = [write(format, "labels", {"id": "r", "label": label}) for label, _ in texts]
    assert decode(Codec(format), "labels", messages)[0].labels == [text for _, text in texts]


@both_formats
@both_inputs
def test_each_bad_message_between_good_ones_is_one_rejection(format, role):
    good = write(format, role, GOOD)
    bad = [
        (None, "empty"),
        (b"", "empty"),
        (good[:-3], "malformed"),
        (good[:4], "malformed"),
        (good + b"junk", "malformed"),
        (b"\x07" + good[1:], "malformed"),
        (write("json" if format == "avro" else "avro", role, GOOD), "malformed"),
        (b"\xc3\x01" + bytes(8) + good[10:], "unknown_schema" if format == "avro" else "malformed"),
        (b"\0\0\0\0\1" + good[10:], "unknown_schema" if format == "avro" else "malformed"),
        (write(format, role, {**GOOD, "id": ""}), "invalid"),
        (good + b" " * MAX_MESSAGE_BYTES, "over_limit"),
    ]
    messages = [good, *(message for value, _ in bad for message in (value, good))]
    batch, rejections = decode(Codec(format), role, messages)
    assert [(r.index, r.reason) for r in rejections] == [(2 * at + 1, why) for at, (_, why) in enumerate(bad)]
    assert batch.times.tolist() == [TIMESTAMP + index for index in range(0, len(messages), 2)]
    assert "--format" in rejections[6].detail


@both_formats
def test_a_message_on_the_other_input_is_rejected(format):
    row, label = (
        write(format, "features", {"id": "r", "features": []}),
        write(format, "labels", {"id": "r", "label": 1}),
    )
    assert (
        len(decode(Codec(format), "labels", [row])[1])
        == len(decode(Codec(format), "features", [label])[1])
        == 1
    )


@pytest.mark.parametrize(
    ("role", "text", "reason"),
    [
        ("features", "[1, 2]", "invalid"),
        ("features", "null", "invalid"),
        ("features", '{"features": [1]}', "invalid"),
        ("features", '{"id": null, "features": [1]}', "invalid"),
        ("features", '{"id": true, "features": [1]}', "invalid"),
        ("features", '{"id": 1.5, "features": [1]}', "invalid"),
        ("features", '{"id": 18446744073709551617, "features": [1]}', "invalid"),
        ("features", '{"id": "r", "features": "1,2"}', "invalid"),
        ("features", '{"id": "r", "features": [1], "event_time": "yesterday"}', "invalid"),
        ("features", '{"id": "r", "features": [1], "event_time": NaN}', "invalid"),
        ("features", '{"id": "r", "features": [1], "event_time": 1e300}', "invalid"),
        ("features", '{"id": "r", "features": [1], "event_time": true}', "invalid"),
        ("features", r'{"id": "\ud800", "features": [1]}', "malformed"),
        ("features", r'{"id": "r", "features": {"\udc00": 1}}', "malformed"),
        ("features", r'{"id": "r", "features": [NaN, "\ud800"]}', "malformed"),
        ("features", '{"id": "r", "features": ' + "[" * 200_000, "over_limit"),
        ("labels", '{"id": "r", "label": null}', "invalid"),
        ("labels", '{"id": "r", "label": ""}', "invalid"),
        ("labels", '{"id": "r", "label": NaN}', "invalid"),
        ("labels", '{"id": "r", "label": ["a"]}', "invalid"),
        ("labels", r'{"id": "r", "label": "\ud800"}', "malformed"),
    ],
    ids=lambda value: value[-30:],
)
def test_json_of_the_wrong_type(role, text, reason):
    assert reasons(decode(Codec("json"), role, [text.encode()])[1]) == [reason]


def test_json_as_people_write_it():
    text = (
        '\ufeff {"id": 17, "features": [NaN, -Infinity, 1e999, '
        + "9" * 5000
        + ", 1"
        + "0" * 30
        + ', 2], "x": 1}\n'
    )
    batch, _ = decode(Codec("json"), "features", [text.encode()])
    assert (batch.ids, cells(batch.rows)) == (["17"], cells_of([None, None, None, None, 1e30, 2]))


@pytest.mark.parametrize(
    "time",
    [
        "2026-01-01T00:00:00.5Z",
        "2026-01-01 01:00:00.500000001+01:00",
        "2026-01-01T00:00:00.5",
        1767225600500.0,
        "1767225600500",
    ],
)
def test_json_times(time):
    batch, _ = decode(Codec("json"), "labels", [write("json", "labels", {**GOOD, "event_time": time})])
    assert batch.times.tolist() == [1_767_225_600_500]


@both_formats
@pytest.mark.parametrize(
    ("role", "fields", "reason"),
    [
        ("features", lambda past: {"id": "é" * (MAX_TEXT + past)}, "over_limit"),
        ("labels", lambda past: {"id": "r" * (MAX_TEXT + past)}, "over_limit"),
        ("labels", lambda past: {"label": "x" * (MAX_TEXT + past)}, "over_limit"),
        ("features", lambda past: {"features": {"x" * (MAX_TEXT + past): 1.0}}, "over_limit"),
        ("features", lambda past: {"features": [0.5] * (MAX_FEATURES + past)}, "over_limit"),
        (
            "features",
            lambda past: {"features": dict.fromkeys(map(str, range(MAX_FEATURES + past)), 1)},
            "over_limit",
        ),
        ("features", lambda past: {"event_time": TIMES[-1] + past}, "invalid"),
        ("labels", lambda past: {"event_time": TIMES[0] - past}, "invalid"),
    ],
)
def test_a_limit_is_allowed_and_one_more_is_not(format, role, fields, reason):
    messages = [write(format, role, {**GOOD, **fields(past)}) for past in (1, 0)]
    batch, rejections = decode(Codec(format), role, messages)
    assert ([(r.index, r.reason) for r in rejections], len(batch)) == ([(0, reason)], 1)


def test_the_depth_limit():
    messages = [
        b'{"id": "r", "features": ' + b"[" * n + b"1" + b"]" * n + b"}" for n in (MAX_DEPTH, MAX_DEPTH - 1)
    ]
    batch, rejections = decode(Codec("json"), "features", messages)
    assert (reasons(rejections), batch.rows.values.tolist()) == (["over_limit"], [1])


@both_formats
def test_an_absurd_kafka_timestamp_is_rejected_only_where_it_is_needed(format):
    messages = [write(format, "labels", GOOD), write(format, "labels", {**GOOD, "event_time": 5})]
    batch, rejections = Codec(format).decode_labels([PlainMessage(one, time=2**62) for one in messages])
    assert (reasons(rejections), batch.times.tolist()) == (["invalid"], [5])


_any_json = st.recursive(
    strategies.values | st.integers() | st.just("\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(strategies.names, inner, max_size=3),
    max_leaves=5,
)
_any_fields = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(["id", "features", "label", "event_time", "a"], _any_json)
)
_MAPPED = FieldMapping(
    id_field="@key.a.0", time_unit="s", numeric=("a",), categorical=("*b",), exclude=("0",)
)


@both_formats
@both_inputs
@given(data=st.data())
def test_no_bytes_make_a_decoder_raise(format, role, data):
    good = (strategies.records[role] if format == "avro" else _any_fields).map(
        lambda r: write(format, role, r)
    )
    anything = st.none() | st.binary() | strategies.damaged(good)
    messages, key = data.draw(st.lists(anything, min_size=1, max_size=3)), data.draw(anything)
    for mapping in (None, _MAPPED, FieldMapping(time_field="a", categorical=("*",))):
        codec = Codec(format, mapping)
        batch, rejections = decode(codec, role, messages, [key] * 3)
        assert len(batch) + len(rejections) == len(messages)
        assert len(batch.rows if role == "features" else batch.labels) == len(batch.times) == len(batch)
        assert all(time in TIMES for time in batch.times.tolist())
        for rejection in rejections:
            assert rejection.reason in DEAD_LETTER_REASONS + SKIP_REASONS
            assert codec.dead_letter_record(
                DeadLetter("t", 0, 0, key, None, rejection.reason, rejection.detail)
            )


@both_formats
def test_events(format):
    event = Event("structure", "layer_added", 4500, 2, 15, 3, 1_767_225_600_000, "m-1")
    written = read(format, "events", Codec(format).event_record(event)[1])
    time = written["event_time"] if format == "json" else written["event_time"].timestamp() * 1000
    assert Event(**{**written, "event_time": time}) == event


@both_formats
@pytest.mark.parametrize(
    ("key", "value", "cut"),
    [
        (None, None, False),
        (b"", b"", False),
        (b"k", b"\xff" * 600_000, False),
        (b"k" * 10**6, b"v", True),
        (b"k" * 10**6, b"\xff" * 10**7, True),
    ],
    ids=["null", "empty", "large", "huge key", "huge"],
)
def test_a_dead_letter_keeps_the_original_or_is_flagged_and_always_fits(format, key, value, cut):
    _, message, _ = Codec(format).dead_letter_record(
        DeadLetter("t" * 249, 1, 7, key, value, "malformed", "\0" * 10**6)
    )
    letter = read(format, "dead_letters", message)
    kept = [b64decode(part) if isinstance(part, str) else part for part in (letter["key"], letter["value"])]
    assert (letter["truncated"], letter["partition"], letter["offset"]) == (cut, 1, 7)
    assert (key.startswith(kept[0]) and value.startswith(kept[1])) if cut else kept == [key, value]
    assert len(message) + MAX_KEPT_KEY < 999_000


def test_the_documented_messages_and_producer(monkeypatch):
    monkeypatch.chdir(ROOT)
    page, names = Path("docs/messages.md").read_text(), {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], names)
    assert decode(Codec("avro"), "features", [names["message"]])[0].ids == ["r17"]
    *rows, label, prediction, event = (
        line.encode() for line in re.findall(r'^\{".*', page, re.MULTILINE)[:5]
    )
    assert decode(Codec("json"), "features", rows)[0].ids == ["r17", "r18"]
    assert decode(Codec("json"), "labels", [label])[0].labels == ["UP"]
    for role, line in (("predictions", prediction), ("events", event)):
        fields = schema_of(role)["fields"]
        assert list(json.loads(line)) == [field["name"] for field in fields[: len(json.loads(line))]]
        assert all("default" in field for field in fields[len(json.loads(line)) :])


@both_formats
@pytest.mark.parametrize("card", [7, "7", "7.0"])
def test_an_entity_is_a_category_in_own_messages(format, card):
    message = write(format, "features", {"id": "r", "features": {"card": card, "x": 7}, "trace": 1})
    batch, _ = decode(Codec(format, FieldMapping().with_entities([["card"]])), "features", [message] * 40)
    assert cells(in_known_forms(batch.rows)) == cells_of({"card": "7", "x": 7}) * 40
