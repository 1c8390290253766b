"""One table, as each tool writes it, gives the same rows and labels from a file, a topic, HTTP and Python."""

import csv
import json
from datetime import UTC, datetime
from functools import partial
from itertools import product
from unittest.mock import patch

import fastavro
import pytest
from google.protobuf import descriptor_pool, json_format, message_factory
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from driftline.models import SGDMLP
from driftline.models.base.learner import as_learned
from driftline.models.inputs.tables import Tables
from driftline.pipeline.scoring.scorer import Scorer
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.protobuf import descriptors
from tests.pipeline.datasets.test_dumps import START, read
from tests.pipeline.scoring.test_server import serving
from tests.schemas.support import avro, cells, cells_of, decode, record_schema, schema_file

pandas = pytest.importorskip("pandas")

FLAGS = {"time_field": "at", "categorical": ("shop", "is_new"), "label_field": "fraud"}
ROWS = st.fixed_dictionaries(
    {
        "shop": st.none() | st.integers(0, 9_999),
        "is_new": st.none() | st.booleans(),
        "is_gift": st.none() | st.booleans(),
        "country": st.sampled_from([None, "NA", "DE"]),
        "amount": st.none() | st.integers(-9_999, 9_999).map(lambda cents: cents / 100),
        "note": st.sampled_from([None, "Late; and TORN", 'a "gift", wrapped', "退款了"]),
        "tags": st.lists(st.sampled_from(["Sci-Fi", "it's new", "é"]), max_size=3, unique=True),
        "fraud": st.booleans(),
    }
)
FIRST = {"shop": 7, "is_new": True, "is_gift": False, "country": "FR", "amount": 1.5}
FIRST |= {"note": "Left at the door", "tags": ["a"], "fraud": True}
AVRO = record_schema(
    id="long",
    at={"type": "long", "logicalType": "timestamp-micros"},
    shop=["null", "int"],
    **{name: ["null", "boolean"] for name in ("is_new", "is_gift", "fraud")},
    **{name: ["null", "string"] for name in ("country", "note")},
    amount=["null", "double"],
    tags={"type": "array", "items": "string"},
)
PROTO = """
syntax = "proto3";
import "google/protobuf/timestamp.proto";
message Row {
  int64 id = 1; google.protobuf.Timestamp at = 2; optional int64 shop = 3; optional bool is_new = 4;
  optional bool is_gift = 5; optional string country = 6; optional double amount = 7; optional string note = 8;
  repeated string tags = 9; bool fraud = 10;
}
"""


def features_of(row):
    codes = {name: None if row[name] is None else json.dumps(row[name]) for name in ("shop", "is_new")}
    return {name: value for name, value in (row | codes).items() if name != "fraud"}


def write_text(path, records, delimiter, null, spelled):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(records[0])
        writer.writerows(
            [null if cell is None else spelled(cell) for cell in one.values()] for one in records
        )


def in_a_spreadsheet(cell):
    if isinstance(cell, datetime):
        return f"{cell:%Y/%m/%d %H:%M:%S}"
    return cell if isinstance(cell, str | list) else str(cell).upper().replace(".", ",")


def in_a_database(cell):
    return (
        int(cell.timestamp())
        if isinstance(cell, datetime)
        else cell
        if type(cell) is str
        else json.dumps(cell)
    )


def write_files(folder, records):
    frame = pandas.DataFrame(records)
    frame.to_csv(folder / "pandas.csv")
    frame.to_parquet(folder / "pandas.parquet")
    frame.to_json(folder / "pandas.jsonl", orient="records", lines=True, date_format="iso")
    write_text(folder / "spreadsheet.csv", records, ";", "", in_a_spreadsheet)
    write_text(folder / "database.tsv", records, "\t", "\\N", in_a_database)
    letters = [one | {"is_gift": {True: "t", False: "f"}.get(one["is_gift"])} for one in records]
    write_text(folder / "postgresql.csv", letters, ",", "", in_a_database)
    with (folder / "table.avro").open("wb") as file:
        fastavro.writer(file, AVRO, records)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def schemas(tmp_path_factory):
    """The files of the Avro and the Protobuf schema, and Protobuf's class of a row."""
    folder, pool = tmp_path_factory.mktemp("schemas"), descriptor_pool.DescriptorPool()
    files = descriptors.from_file(schema_file(folder, PROTO, "row.proto")).values()
    for file in files:
        pool.Add(file)
    (folder / "row.desc").write_bytes(descriptors.FileDescriptorSet(file=files).SerializeToString())
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("Row"))
    return (schema_file(folder, AVRO),), (folder / "row.desc",), kind


def posting(folder, **options):
    """Posts records to a replica, and gives the rows that reach its model."""

    def post(records):
        with patch.object(Scorer, "_predict", autospec=True, side_effect=Scorer._predict) as predict:
            client.predict(records)
        return [row for call in predict.call_args_list for row in cells(call.args[3].rows)]

    learner, selection = SGDMLP().partial_fit([{"amount": 1}], ["ok"]), FieldMapping(**FLAGS).selection
    with serving(folder / "model", [learner], selection, **options) as client:
        yield post


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    yield from posting(tmp_path_factory.mktemp("score"))


@pytest.fixture(scope="module")
def post_protobuf(tmp_path_factory, schemas):
    yield from posting(tmp_path_factory.mktemp("score"), mapping=FieldMapping(features_schema=schemas[1]))


def as_given(rows):
    """To a new model."""
    return cells(as_learned(rows, SGDMLP()))


@settings(max_examples=15, deadline=None, phases=[Phase.generate])
@given(st.lists(ROWS, max_size=6), st.sampled_from([1, 32]))
def test_every_export_gives_the_same_rows_and_labels(
    schemas, post, post_protobuf, tmp_path_factory, drawn, copies
):
    rows = [FIRST, *drawn] * copies
    times = [START + 1_000 * at for at in range(len(rows))]
    records = [
        {"id": at, "at": datetime.fromtimestamp(times[at] / 1_000, UTC)} | {name: row[name] for name in FIRST}
        for at, row in enumerate(rows)
    ]
    expected = cells_of(*map(features_of, rows)), times, [json.dumps(row["fraud"]) for row in rows]

    for path in write_files(folder := tmp_path_factory.mktemp("export"), records):
        batch, labels = read(path, FieldMapping(**FLAGS))
        assert (as_given(batch.rows), batch.times.tolist(), [one[1] for one in labels]) == expected, path.name

    avro_file, proto_file, kind = schemas
    as_json = partial(json_format.MessageToJson, always_print_fields_with_no_presence=True)
    topics = {
        "JSON": ((), [json.dumps(one, default=str).encode() for one in records]),
        "pandas": ((), (folder / "pandas.jsonl").read_bytes().splitlines()),
        "Avro": (avro_file, [avro(AVRO, one) for one in records]),
        "Protobuf": (proto_file, [kind(**one).SerializeToString() for one in records]),
        "Protobuf's JSON": (proto_file, [as_json(kind(**one)).encode() for one in records]),
    }
    for name, (schema, values) in topics.items():
        codec = Codec("json", FieldMapping(**FLAGS, features_schema=schema, labels_schema=schema))
        batch, labels = (decode(codec, role, values)[0] for role in ("features", "labels"))
        assert (as_given(batch.rows), batch.times.tolist(), labels.labels) == expected, name
        assert batch.ids == labels.ids == list(map(str, range(len(rows)))), name
        if name not in ("Avro", "Protobuf"):  # which are not JSON, the one thing that `score` takes
            assert (post_protobuf if schema else post)(list(map(json.loads, values))) == expected[0], name

    tables, frame = Tables(), pandas.DataFrame(records)
    declared = frame.drop(columns=["id", "at", "fraud"]).astype(
        dict.fromkeys(FLAGS["categorical"], "category")
    )
    for mapping, table in ((None, declared), *product([FieldMapping(**FLAGS).selection], (frame, records))):
        tables.mapping = mapping
        assert cells(next(tables.batches(table, SGDMLP()))) == expected[0]
