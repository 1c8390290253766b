"""Histories as they are exported: in any order, in parts, in local time, and with labels that are only times."""

import json
import random
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow.csv import write_csv
from pyarrow.parquet import write_table

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets import sorting
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from tests.pipeline.datasets import reading, test_dumps
from tests.pipeline.datasets.reading import lines
from tests.pipeline.datasets.test_dumps import START, as_jsonl


@given(st.lists(st.lists(st.integers(0, 9), max_size=12), max_size=25))
def test_sorting_is_stable_however_many_runs_and_merges_it_takes(blocks):
    numbers = iter(range(1_000))
    rows = [[{"time": time, "number": next(numbers)} for time in block] for block in blocks]
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"RUN_BYTES": 100, "PIECE_BYTES": 50, "MERGED_AT_ONCE": 3}.items():
            patch.setattr(sorting, name, value)
        result = sorting.SortedByTime(map(pa.Table.from_pylist, rows))
    expected = sorted((row for block in rows for row in block), key=lambda row: row["time"])
    assert [[row for table in result for row in table.to_pylist()] for _ in range(2)] == [expected] * 2


def test_rows_and_labels_give_the_same_in_any_order(tmp_path):
    rows = [{"id": row, "at": START + 1000 * row, "x": row, "shop": f"s{row % 7}"} for row in range(5_000)]
    labels = [{"id": row, "at": START + 1000 * row + 500, "label": row % 3} for row in range(5_000)]
    mapping, results = FieldMapping(time_field="at", label_time_field="at"), []
    for _ in range(2):
        source, label_file = as_jsonl(tmp_path / "r.jsonl", rows), as_jsonl(tmp_path / "l.jsonl", labels)
        batch, arrived = test_dumps.read(source, mapping, label_file=str(label_file))
        results.append((batch.ids, batch.times.tolist(), batch.rows.records(), arrived))
        random.Random(0).shuffle(rows)
        labels.reverse()
    assert results[0] == results[1] and len(results[0][3]) == 5_000


def test_the_rows_of_a_table_that_is_put_in_order_keep_their_numbers(tmp_path):
    (tmp_path / "a.csv").write_text(lines("t,x,y", "30,3,a", "10,1,b", "20,2,a"))
    rows, labels = test_dumps.read(tmp_path / "a.csv", None, time_column="t")
    assert (rows.ids, rows.rows.values.tolist()) == (["r1", "r2", "r0"], [1, 2, 3])
    assert [label[:2] for label in labels] == [("r1", "b"), ("r2", "a"), ("r0", "a")]


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_local_times_across_the_end_of_summer_time(tmp_path, caplog, form):
    moments = [datetime(2026, 10, 24, 22, tzinfo=UTC) + timedelta(minutes=row) for row in range(300)]
    local = [moment.astimezone(ZoneInfo("Europe/Berlin")).replace(tzinfo=None) for moment in moments]
    path, records = tmp_path / f"a.{form}", [{"t": at, "x": 1, "label": at.minute % 2} for at in local]
    if form == "parquet":
        write_table(pa.Table.from_pylist(records), path)
    elif form == "csv":
        path.write_text(lines("t,x,label", *(",".join(map(str, one.values())) for one in records)))
    else:
        path.write_text(lines(*(json.dumps(one, default=str) for one in records)))
    mapping = FieldMapping(time_field="t")
    rows, _ = test_dumps.read(path, mapping, time_zone="Europe/Berlin")
    assert rows.times.tolist() == [1000 * moment.timestamp() for moment in moments] and not caplog.text
    test_dumps.read(path, mapping)
    assert "--time-zone" in caplog.text


@pytest.mark.parametrize("form", ["csv", "jsonl"])
@pytest.mark.parametrize("never", [None, -1, 0, -1.0, "1900-01-01", "9999-12-31T00:00:00Z"])
@pytest.mark.parametrize("has_labels", [True, False])
def test_a_row_whose_label_never_came_has_none(tmp_path, form, never, has_labels):
    done = "2026-03-01T09:00:00.5Z" if type(never) is str else START + 500
    records = [
        {"t": START + row, "done": done if row % 2 else never, "x": row // 2 % 2} | {"label": row % 2}
        for row in range(6)
    ]
    for record in [] if has_labels else records:
        del record["label"]
    path = as_jsonl(tmp_path / f"a.{form}", records)
    if form == "csv":
        cells = (("" if cell is None else str(cell) for cell in one.values()) for one in records)
        path.write_text(lines(*map(",".join, [records[0], *cells])))
    mapping = FieldMapping(time_field="t", label_time_field="done", label_value="1")
    rows, labels = test_dumps.read(path, mapping, default_label="0")
    assert labels == [(f"r{row}", "1", 500) for row in (1, 3, 5)]
    assert rows.rows.records() == [{"x": row // 2 % 2} for row in range(6)]


def test_a_folder_of_parts(tmp_path):
    for day, table in {10: {"x": [2.5], "y": ["b"]}, 9: {"x": [1], "new": ["n"], "y": ["a"]}}.items():
        (tmp_path / f"day={day}").mkdir()
        write_table(pa.table(table), tmp_path / f"day={day}" / "part-0.snappy.parquet")
    (tmp_path / "_SUCCESS").touch()
    contents = reading.read(tmp_path)
    assert contents.records == [{"day": 9, "x": 1, "new": "n"}, {"day": 10, "x": 2.5, "new": None}]
    assert contents.labels == ["a", "b"]
    (tmp_path / "_delta_log").mkdir()
    (tmp_path / "_delta_log" / "1.json").write_text('{"remove":{"path":"day=9/part-0.snappy.parquet"}}')
    with pytest.raises(BadInputError, match="keeps parts that it has replaced"):
        reading.read(tmp_path)
    (tmp_path / "manifest.json").write_text("{}")
    with pytest.raises(BadInputError, match=r"manifest\.json is not Parquet"):
        reading.read(tmp_path)


@pytest.mark.parametrize("more", [{}, {"tags": [[], []]}], ids=["a table", "with a list"])
def test_parquets_types_are_read_as_a_topics(tmp_path, more):
    table = {
        "id": pa.array([Decimal(10**30 + row) for row in range(2)], pa.decimal128(38, 0)),
        "at": pa.array([1_000_000_001] * 2, pa.timestamp("ns", "UTC")),
        "since": pa.array([7_000_000] * 2, pa.timestamp("ns")),
        "uuid": pa.array([UUID(int=5).bytes] * 2, pa.uuid()),
        "bytes": [b"\xff"] * 2,
        "took": pa.array([2_000_000_001] * 2, pa.duration("ns")),
        "opens": [time(0, 1)] * 2,
    }
    write_table(pa.table(table | more), tmp_path / "a.parquet")
    (tmp_path / "l.csv").write_text(lines("id,label", f"{10**30 + 1},a"))
    mapping = FieldMapping(time_field="at")
    rows, labels = test_dumps.read(tmp_path / "a.parquet", mapping, label_file=str(tmp_path / "l.csv"))
    assert (rows.times.tolist(), [label[:2] for label in labels]) == ([1000] * 2, [(rows.ids[1], "a")])
    expected = {"since": 7, "uuid": str(UUID(int=5)), "bytes": "ff", "took": 2_000, "opens": 60_000}
    assert rows.rows.records() == [expected] * 2


def test_a_dump_of_a_tables_changes_is_both_inputs(tmp_path):
    changes = [("c", 1, 0, None), ("u", 1, 9, "fraud"), ("u", 2, 9, "fraud")]
    records = [
        {"op": op, "ts": START + at, "after": {"id": row, "refund": refund, "status": status}}
        for at, (op, row, refund, status) in enumerate(changes)
    ]
    mapping = FieldMapping(
        id_field="after.id", label_field="after.status", time_field="ts", include=("after",)
    )
    rows, labels = test_dumps.read(as_jsonl(tmp_path / "a.jsonl", records), mapping)
    assert (rows.rows.records(), labels) == ([{"after.refund": 0}], [("1", "fraud", 1), ("2", "fraud", 2)])


def notes_on(path, rows, **settings):
    path.write_text(lines("x,reason,y", *(",".join(map(str, row)) for row in rows)))
    arrivals = open_arrivals(SourceSettings(str(path), **settings))
    list(arrivals)
    return arrivals.notes


@pytest.mark.parametrize("share", [0.5, 0.02])
def test_a_note_says_that_a_file_is_sorted_by_label_or_that_a_field_gives_it_away(tmp_path, share):
    draw, path = random.Random(0).random, tmp_path / "a.csv"
    rows = [(x := draw(), f"r{int(500 * draw())}", int(x * draw() > (1 - share) ** 2)) for _ in range(9_000)]
    rows += [(draw(), "r0", int(draw() < share)) for _ in range(3_000)]
    assert notes_on(path, rows) == []
    (note,) = notes_on(path, sorted(rows, key=lambda row: row[2]))
    assert "sorted by their label" in note
    assert notes_on(path, sorted(rows[::2], key=lambda row: row[2]) * 2) == [note]
    numbers = lambda y: y * (1 + draw()), lambda y: y + draw()
    texts = lambda y: "stolen" * y, lambda y: f"case-{draw()}" * y, lambda y: f"{'un' * y}paid bill {draw()}"
    for leak in (*numbers, *texts):
        (note,) = notes_on(path, [(x, leak(y), y) for x, _, y in rows])
        assert note.startswith("'reason' alone gives the label")


def test_the_same_notes_for_labels_that_are_numbers(tmp_path):
    draw, path = random.Random(0).random, tmp_path / "a.csv"
    rows = [(x := draw(), 1, round(10 * x + draw(), 2)) for _ in range(500)]
    assert notes_on(path, rows, target="number") == []
    (note,) = notes_on(path, sorted(rows, key=lambda row: -row[2]), target="number")
    assert "sorted by their label" in note
    (note,) = notes_on(path, [(x, round(1.19 * y, 2), y) for x, _, y in rows], target="number")
    assert note.startswith("'reason' alone gives the label")


@pytest.mark.parametrize("name", ["a.csv", "lines.csv", "a.parquet"])
def test_long_texts_are_read_a_few_rows_at_a_time(tmp_path, name):
    texts = [f"{row:04}" + "x\n"[name == "lines.csv"] + "x" * 9_995 for row in range(1_000)]
    write = write_table if name == "a.parquet" else write_csv
    write(pa.table({"text": texts, "label": ["a", "b"] * 500}), tmp_path / name)
    arrivals = list(open_arrivals(SourceSettings(str(tmp_path / name))))
    assert [record["text"] for one in arrivals for record in one.records()] == texts
    assert max(len(one.features) for one in arrivals) < 250
