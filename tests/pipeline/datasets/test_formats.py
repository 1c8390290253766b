import gzip
import io
import json
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import write_table

from driftline.models.errors import BadInputError
from tests.pipeline.datasets.reading import lines, read

ARFF = lines(
    "% a comment",
    "@RELATION 'shop'",
    "@attribute 'unit price' REAL % in euros",
    "@attribute day{1, 2}",
    "@attribute note string",
    "@attribute class {'not sold',sold}",
    "@data",
)
LIBSVM = lines("+1 1:0.5 3:2 # a comment", "", "-1.0 qid:7 2:1e-3", "1")
JSONL = lines(
    '{"label": 1.0, "user": {"age": 30, "vip": true}, "zip": "01"}',
    "",
    '{"zip": "NaN", "user": {"age": NaN}, "seen": [4], "label": 0}',
    '{"user": {"age": "NA"}, "zip": null}',
)


def parquet(table):
    buffer = io.BytesIO()
    write_table(pa.table(table), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize("name", ["data.arff", "data.txt"])
def test_arff(load, name):
    rows = lines(
        r"1.5, 2, 'it\'s 5%, off', sold % why",
        "% between",
        '?,1,"a b",?',
        "2,1,x,sold,",
        "{0 3, 2 'c, d'}",
        "{}",
    )
    contents = load(ARFF + rows, name)
    assert list(contents.records[0]) == ["unit price", "day", "note"]
    assert [list(record.values()) for record in contents.records] == [
        [1.5, "2", "it's 5%, off"],
        [None, "1", "a b"],
        [2, "1", "x"],
        [3, "1", "c, d"],
        [0, "1", None],
    ]
    assert contents.labels == ["sold", None, "sold", "not sold", "not sold"]


def test_declared_categories_can_be_read_as_numbers(load):
    assert load(ARFF + "1,2,x,sold", "data.arff", number_columns=("day",)).column("day") == [2]


@pytest.mark.parametrize("name", ["data.libsvm", "a9a"])
def test_libsvm_leaves_out_zeros(load, name):
    contents = load(LIBSVM, name)
    assert contents.records == [
        {"1": 0.5, "2": 0, "3": 2},
        {"1": 0, "2": 0.001, "3": 0},
        {"1": 0, "2": 0, "3": 0},
    ]
    assert contents.labels == ["1", "-1", "1"]


def test_libsvm_may_count_from_zero(load):
    assert load("1 0:5 1:6", "data.svm").records == [[5, 6]]


@pytest.mark.parametrize("name", ["data.jsonl", "dump"])
def test_json_lines(load, name):
    contents = load(JSONL, name)
    assert contents.records == [
        {"user.age": 30, "user.vip": 1, "zip": "01"},
        {"zip": "NaN", "seen.0": 4},
        {"user.age": "NA"},
    ]
    assert contents.labels == ["1", "0", None]


def test_json_labels_follow_the_rule_of_topics(load):
    assert load(lines('[1, "1.0"]', '[2, " 01"]'), "data.jsonl").labels == ["1", "01"]
    assert load(lines('{"a": 1}', *['{"a": 1, "y": true}'] * 2), "data.jsonl").labels == [
        None,
        "true",
        "true",
    ]


@pytest.mark.parametrize(
    ("name", "pack"), [("x.parquet", bytes), ("x.gz", bytes), ("x.parquet.gz", gzip.compress)]
)
def test_parquet(load, name, pack):
    table = {
        "at": pa.array([datetime(2026, 1, 1, tzinfo=UTC)] * 2, pa.timestamp("ns", "Asia/Tokyo")),
        "count": [3, None],
        "price": [Decimal("1.50"), Decimal("2.25")],
        "user": [{"vip": True}, None],
        "zip": pa.array(["01", None]).dictionary_encode(),
        "tags": [[1], []],
        "y": [1.0, None],
        "__index_level_0__": [7, 9],
    }
    contents = load(pack(parquet(table)), name, time_column="at", drop_columns=("tags",))
    assert contents.records == [
        {"count": 3, "price": 1.5, "user.vip": 1, "zip": "01"},
        {"count": None, "price": 2.25, "user.vip": None, "zip": None},
    ]
    assert (contents.labels, contents.times) == (["1", None], [1767225600000] * 2)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.arff", ARFF + "1,2,x", "line 8 has 3 values for 4"),
        ("a.arff", ARFF + "cheap,2,x,sold", "line 8, column 'unit price': 'cheap' is not a number"),
        ("a.arff", ARFF + "{4 1}", "line 8 is not {INDEX VALUE"),
        ("a.arff", "@attribute bag relational", "line 1: '@attribute bag relational' is not"),
        ("a.arff", "@attribute a real", "no @data"),
        ("a.svm", LIBSVM + "1 2:x", "line 5: '2:x'"),
        ("a.svm", "1 2:1 2:3", "repeats an index"),
        ("a.svm", "1 99999999999:1", "limit is 10,000"),
        ("a.jsonl", JSONL + '{"a": ', "line 5: not JSON"),
        ("a.json", '[{"a": 1, "y": 0}]', "jq -c"),
        ("a.jsonl", '{"a":' * 50 + "1" + "}" * 50, "nested"),
        ("a.parquet", parquet({"a": [1], "y": [0]})[:-9], "cannot be read as Parquet"),
        (
            "a.parquet",
            parquet({"a": range(9), "y": [n / 7 for n in range(9)]}),
            "row 9, column 'y': the label is",
        ),
        ("a.parquet", parquet({"price": [1], "y": [0]}).replace(b"price", b"pr\xffce"), "as Parquet"),
        ("a.xlsx", b"PK\3\4\0\0", "Save a workbook as CSV"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[-24:],
)
def test_refusals(refusal, name, content, cause):
    assert cause in refusal(content, name)


def test_flags_for_csv_are_not_silently_ignored(refusal):
    assert "leave out --delimiter" in refusal(LIBSVM, "a.svm", delimiter=";")


SAMPLES = {
    "a.csv": lines("t,a,b,y", '1,2.5,"x",u', "2,3,y,v", "3,?,x,u").encode(),
    "a.arff": (ARFF + lines("1,2,'x',sold", "{0 3}")).encode(),
    "a.svm": LIBSVM.encode(),
    "a.jsonl": JSONL.encode(),
    "a.parquet": parquet({"a": [1.5, 2], "b": ["x", "y"], "y": [0, 1]}),
}


@pytest.mark.parametrize("name", SAMPLES)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(0, 2000), st.integers(0, 30), st.text("0159,;.:'\"{}[]\n\t -e%\\²", max_size=6))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(load, name, place, cut, junk):
    sample = SAMPLES[name]
    place %= len(sample)
    with suppress(BadInputError):
        assert load(sample[:place] + junk.encode() + sample[place + cut :], name).records


@pytest.mark.parametrize(
    ("name", "rows", "features", "classes"),
    [("labor.arff", 57, 16, 2), ("crx.data", 691, 15, 2), ("gas_batch8.libsvm.dat", 294, 128, 6)],
)
def test_public_files(data_dir, caplog, name, rows, features, classes):
    contents = read(data_dir / "formats" / name)
    assert [len(record) for record in contents.records] == [features] * rows
    assert len(set(contents.labels)) == classes
    assert not caplog.messages


@pytest.mark.parametrize(("numbers", "text"), [(3, "12.5"), (100, "unknown")])
def test_a_json_field_that_changes_type_is_read_as_a_stream_reads_it(load, caplog, numbers, text):
    values = [*range(numbers), text, "NA", 7]
    content = lines(*(json.dumps({"a": a, "b": 1, "y": [0, "1"][row % 2]}) for row, a in enumerate(values)))
    contents = load(content, "a.jsonl")
    assert contents.column("a") == [*range(numbers), text, "NA", 7] and "--numeric" in caplog.text
    assert contents.labels[:2] == ["0", "1"]
    if text == "12.5":
        assert load(content, "a.jsonl", number_columns=("a",)).records[numbers]["a"] == 12.5
