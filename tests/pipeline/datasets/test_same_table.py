"""One table, as pandas, a spreadsheet and a database each export it, gives the rows and labels of its topic."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from driftline.schemas.mapping import FieldMapping
from tests.pipeline.datasets.test_dumps import START, read
from tests.schemas.support import cells, mapped

pandas = pytest.importorskip("pandas")

FLAGS = {"time_field": "at", "categorical": ("shop", "is_new"), "label_field": "fraud"}
ROWS = st.fixed_dictionaries(
    {
        "shop": st.none() | st.integers(0, 9_999),
        "is_new": st.none() | st.booleans(),
        "is_gift": st.none() | st.booleans(),
        "country": st.sampled_from([None, "NA", "DE"]),
        "amount": st.none() | st.integers(-9_999, 9_999).map(lambda cents: cents / 100),
        "fraud": st.booleans(),
    }
)
FIRST = {"shop": 7, "is_new": True, "is_gift": False, "country": "FR", "amount": 1.5, "fraud": True}


def by_hand(frame, path, delimiter, null, spelled):
    rows = (
        (null if cell is None else spelled(cell) for cell in map(row.get, frame.columns))
        for row in frame.attrs["rows"]
    )
    path.write_text("".join(delimiter.join(row) + "\n" for row in [frame.columns, *rows]))


def in_a_spreadsheet(cell):
    return str(cell).upper().replace(".", ",")


WRITERS = {
    "pandas.csv": lambda frame, path: frame.to_csv(path),
    "pandas.parquet": lambda frame, path: frame.to_parquet(path),
    "pandas.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "spreadsheet.csv": lambda frame, path: by_hand(frame, path, ";", "", in_a_spreadsheet),
    "database.tsv": lambda frame, path: by_hand(
        frame, path, "\t", "\\N", lambda cell: json.dumps(cell).strip('"')
    ),
}


@settings(max_examples=15, deadline=None, phases=[Phase.generate])
@given(st.lists(ROWS, max_size=6))
def test_every_export_gives_the_topics_rows_and_labels(tmp_path_factory, rows):
    records = [{"id": row, "at": START + row} | fields for row, fields in enumerate([FIRST, *rows])]
    topic_rows, topic_labels = (mapped(role, records, **FLAGS)[0] for role in ("features", "labels"))
    frame = pandas.DataFrame(records)
    frame.attrs["rows"] = records
    for name, write in WRITERS.items():
        write(frame, path := tmp_path_factory.mktemp("export") / name)
        batch, labels = read(path, FieldMapping(**FLAGS))
        assert (name, cells(batch.rows)) == (name, cells(topic_rows.rows))
        assert batch.times.tolist() == topic_rows.times.tolist()
        assert [label for _, label, _ in labels] == topic_labels.labels
