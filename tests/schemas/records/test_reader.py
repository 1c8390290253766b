from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import MappingProxyType
from uuid import UUID

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows, category_cell, category_cells, feature_key
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.inputs.tables import rows_of
from driftline.models.storage.stored import Stored
from driftline.schemas.records import reader as reader_module
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.reader import RowReader

NEW_YEAR = 1_767_225_600_000
SELECTIONS = [
    FeatureSelection(),
    FeatureSelection(include=("a", "b.*"), exclude=("a.b",), label="b.0"),
    FeatureSelection(categorical=("a",), numeric=("b",)),
    FeatureSelection(categorical=("*",), numeric=("*",)),
]

_numbers = st.none() | st.floats() | st.integers(-3, 3) | st.booleans()
_texts = st.none() | st.sampled_from(["", "?", "x", "1.5", "NA", "inf"])
# A shape is a strategy of its own, so that the records of a batch are alike.
_shapes = st.recursive(
    st.sampled_from([_numbers, _texts, _numbers | _texts, st.integers(0, 2), st.booleans()]),
    lambda inner: (
        inner.map(lambda item: st.none() | st.lists(item, max_size=2))
        | st.tuples(inner, inner).map(
            lambda two: st.fixed_dictionaries({"a": two[0]}, optional={"b": two[1]})
        )
    ),
    max_leaves=4,
)


@given(st.data(), st.sampled_from(SELECTIONS))
def test_a_batch_read_by_columns_is_what_its_records_are_one_by_one(data, selection):
    shape = st.fixed_dictionaries({"a": data.draw(_shapes), "b": data.draw(_shapes)})
    records = data.draw(st.lists(shape, min_size=1, max_size=4)) * 32
    rows, errors = RowReader(selection, keep_texts=True).read(records)
    singles = [RowReader(selection, keep_texts=True).read([record]) for record in records[:4]]
    assert [at in errors for at in range(4)] == [bool(error) for _, error in singles]
    expected = [record for single, _ in singles for record in single.records()]
    assert rows.records()[: len(expected)] == expected
    assert sorted(rows.keys.tolist()) == sorted(rows_of(rows.records()).keys.tolist())


def test_usual_batches_are_read_by_columns(monkeypatch):
    monkeypatch.delattr(reader_module.RowReader, "_one_by_one")
    records = [{"a": {"n": 1, "t": "x"}, "b": [0.5, True]}, {"b": [None], "a": None, "c": "?"}] * 16
    rows = RowReader(FeatureSelection(), keep_texts=True).rows(records)
    assert rows.records()[:2] == [{"a.n": 1, "a.t": "x", "b.0": 0.5, "b.1": 1}, {}]


def test_a_python_callers_values_are_read_as_a_topic_gives_them():
    values = {
        "decimal": (Decimal("12.50"), 12.5),
        "moment": (datetime(2026, 1, 1, tzinfo=UTC), NEW_YEAR),
        "day": (date(2026, 1, 1), NEW_YEAR),
        "numpy day": (np.datetime64("2026-01-01"), NEW_YEAR),
        "clock": (time(0, 1), 60_000),
        "span": (timedelta(seconds=2), 2_000),
        "uuid": (UUID(int=1), str(UUID(int=1))),
        "float32": (np.float32(0.5), 0.5),
        "text": (np.str_("a"), "a"),
    }
    record = {name: given for name, (given, _) in values.items()}
    record["nested"] = MappingProxyType({"pair": (1, np.array([2]))})
    reader = RowReader(FeatureSelection(), keep_texts=True)
    expected = {name: read for name, (_, read) in values.items()} | {"nested.pair.0": 1, "nested.pair.1.0": 2}
    assert reader.rows([record]).records() == [expected]
    with pytest.raises(BadInputError, match="'x' holds 1j"):
        reader.rows([{"x": 1j}])


def test_flatten_keeps_nulls_and_whole_paths():
    tree = FieldTree(FeatureSelection())
    assert tree.flatten({"features": {"a": [None, 1]}, "b": {}}) == {
        "features.a.0": None,
        "features.a.1": 1,
    }


def test_a_selection_is_stored_whole():
    selection = FeatureSelection(("card", "*.price"), ("features.x",), label="y", reserved=("id",))
    assert FeatureSelection.from_state(Stored(selection.state())) == selection


def test_rows_keep_names_and_texts_through_slicing_and_concatenation():
    records = [{"a": 1.0, "b": "x"}, {}, {"c": "é", "d": "", "e": None}]
    parts = [rows_of([record], keep_texts=True) for record in records]
    rows = Rows.concatenate(parts)
    assert rows[1:].records() == [{}, {"c": "é"}]
    assert rows.take(np.array([2, 0])).records() == [{"c": "é"}, records[0]]
    keys, values = category_cells(feature_key("b"), ["x", "é"])
    assert list(zip(keys, values, strict=True)) == [category_cell(feature_key("b"), text) for text in "xé"]
    with pytest.raises(ValueError, match="keep_texts"):
        rows_of(records).records()
