"""The column flags are other spellings of the mapping's, and --target says what a label is."""

import json

import pytest

from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.pipeline.datasets.reading import lines
from tests.schemas.support import decode, write

RECORDS = [
    {"t": 5 + row, "known": 9 + row, "y": row % 2, "zip": 7, "price": "1.5", "note": "a b", "skip": 1}
    for row in range(3)
]
FILES = {
    "a.jsonl": lines(*map(json.dumps, RECORDS)),
    "a.csv": lines(*(",".join(map(str, cells)) for cells in [RECORDS[0], *map(dict.values, RECORDS)])),
}


@pytest.mark.parametrize("name", FILES)
def test_column_flags_and_mapping_flags_read_alike(load, name):
    columns = {"drop_columns": ("skip",), "text_columns": ("zip",), "number_columns": ("price",)}
    by_column = load(
        FILES[name], name, label_column="y", time_column="t", label_time_column="known", **columns
    )
    fields = {"exclude": ("skip",), "categorical": ("zip",), "numeric": ("price",)}
    mapping = FieldMapping(label_field="y", time_field="t", label_time_field="known", **fields)
    assert by_column == load(FILES[name], name, mapping=mapping)
    assert by_column.records == [{"zip": "7", "price": 1.5, "note": "a b"}] * 3
    assert (by_column.labels, by_column.label_times) == (["0", "1", "0"], [9_000, 10_000, 11_000])


def test_a_pattern_reaches_the_columns_inside_it_but_not_a_columns_namesake(load):
    text = lines("card.country,cardinal,x,x.1,items.0.price,y", "1,2,3,4,5,a")
    assert load(text, mapping=FieldMapping(include=("card", "*.price"))).records == [
        {"card.country": 1, "items.0.price": 5}
    ]
    assert list(load(text, drop_columns=("x",)).records[0]) == [
        "card.country",
        "cardinal",
        "x.1",
        "items.0.price",
    ]


def test_number_labels_in_files_are_exact_and_need_not_repeat(load, refusal, caplog):
    numbers = [row / 7 for row in range(2_000)]
    for name, text in (
        ("a.csv", lines("a,y", "1,", *(f"1,{number!r}" for number in numbers))),
        ("a.jsonl", lines('{"a": 1}', *(json.dumps({"a": 1, "y": number}) for number in numbers))),
    ):
        first, *labels = load(text, name, target="number").labels
        assert (first, list(map(float, labels)), caplog.text) == (None, numbers, "")
        assert "--target number" in refusal(text, name)
    assert load(lines("a;y", "1;1.234,5", "2;NA", "3;(7)"), target="number").labels == [
        "1234.5",
        None,
        "-7.0",
    ]
    assert "line 3, column 'y': the label is 'true'" in refusal(
        lines("a,y", "1,2", "2,true"), target="number"
    )
    for other in ("2", "NA"):
        assert "finite number" in refusal(lines("a,y", f"1,{other}", "2,-inf"), target="number")


@pytest.mark.parametrize("format", ["avro", "json"])
@pytest.mark.parametrize("odd", [[], ["2.5", True, "abc", "inf"]])
def test_number_labels_on_topics(format, odd):
    messages = [write(format, "labels", {"id": "r", "label": label}) for label in [0.1, -3, 1e300, *odd]]
    batch, rejections = decode(Codec(format, FieldMapping(target="number")), "labels", messages)
    assert list(map(float, batch.labels)) == [0.1, -3, 1e300, *[2.5] * bool(odd)]
    assert [one.detail.endswith("not a finite number") for one in rejections] == [True] * len(odd[1:])
