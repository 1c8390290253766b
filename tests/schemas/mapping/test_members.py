"""Which fields give words and sets, alone and in a batch, and in Driftline's own messages."""

import json

import pandas
import pytest

from driftline.models import SGDMLP
from driftline.models.inputs.rows import is_member
from driftline.models.inputs.tables import Tables
from driftline.schemas.avro.schema import own_schema
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.schemas.support import cells, cells_of, decode

RECORD = {"note": "Late fee", "tags": ["a", "B c"], "items": [7, 9]}
BY_POSITION = {"items.0": 7, "items.1": 9}


def read(records, **flags):
    codec = Codec("json", FieldMapping(id_field="id", **flags), keep_texts=True)
    return decode(codec, "features", [json.dumps({"id": 1} | one).encode() for one in records])[0].rows


@pytest.mark.parametrize("copies", [1, 40])
@pytest.mark.parametrize(
    ("flags", "members", "features"),
    [
        ({}, {"late", "fee", "a", "B c"}, {"note": "Late fee", "tags": ["a", "B c"], **BY_POSITION}),
        ({"categorical": ("*",)}, {"a", "B c", "7", "9"}, RECORD | {"items": ["7", "9"]}),
        ({"include": ("tags.0", "items")}, set(), {"tags.0": "a", **BY_POSITION}),
        ({"include": ("tags",), "label_field": "tags.0"}, {"b", "c"}, {"tags.1": "B c"}),
        ({"exclude": ("note", "*.1")}, set(), {"tags.0": "a", "items.0": 7}),
    ],
)
def test_the_flags_decide_what_has_members(copies, flags, members, features):
    rows = read([RECORD] * copies, **flags)
    assert rows.records() == [features] * copies
    assert set(rows.texts[is_member(rows.keys, rows.values)]) == members


def test_lists_of_other_kinds_in_one_field_are_each_read_as_they_are():
    records = [{"x": ["a", None]}, {"x": [1, "a"]}, {"x": []}, {"x": "a b"}] * 10
    assert cells(read(records)) == cells_of({"x": ["a"]}, {"x.0": 1, "x.1": "a"}, {}, {"x": "a b"}) * 10


@pytest.mark.parametrize("format", ["avro", "json"])
def test_own_messages_carry_words_and_sets(format):
    records = [
        {"note": "Late fee", "x": 1.0},
        {"tags": ["a", None, "b"]},
        {"note": "long " * 300 + "end"},
    ] * 15
    codec = Codec(format)
    batch, _ = decode(codec, "features", [codec.encode_features("r", record, 5) for record in records])
    assert cells(batch.rows) == cells_of(*records)


def test_the_released_schema_is_still_read_by_the_scan(monkeypatch):
    schema, codec = own_schema("earlier/features-1"), Codec("avro")
    message = schema.write(schema.header, {"id": "r", "features": {"note": "Late fee"}})
    monkeypatch.setattr(codec.features, "general_path", None)
    assert cells(decode(codec, "features", [message])[0].rows) == cells_of({"note": "Late fee"})


def test_a_data_frame_gives_words_and_sets_but_a_category_stays_whole():
    frame = pandas.DataFrame([{"note": "Late fee", "tags": ("a", "b"), "city": "New York"}]).astype(
        {"city": "category"}
    )
    [rows] = Tables().batches(frame, SGDMLP())
    [plain], [city] = cells_of({"note": "Late fee", "tags": ["a", "b"]}), cells_of({"city": "New York"})
    assert cells(rows) == [sorted(plain + [cell for cell in city if cell[1] > 0])]


def test_prose_that_never_repeats_gets_no_warning_but_a_record_in_a_string_does(caplog):
    read(
        [
            {"note": f"Parcel {row} came late", "raw": json.dumps({"sum": row, "age": 1})}
            for row in range(1_000)
        ]
    )
    assert [message.split("'")[1] for message in caplog.messages] == ["raw"]


def test_prose_in_any_script_is_warned_of_only_if_a_flag_keeps_it_whole(caplog):
    notes = [f"{'पैसे वापस' if row % 3 else 'mp3 v2'} {row}" for row in range(999)] + ["Thanks"]
    records = [{"note": note, "card": row} for row, note in enumerate(notes)]
    read(records, categorical=("card",))
    assert not caplog.messages
    read(records, categorical=("*",))
    assert [message.split(",")[0] for message in caplog.messages] == ["The field 'note' is free text"]
