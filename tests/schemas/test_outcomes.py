"""From a row to its outcome, read back with the published schema alone."""

import io
import json
from types import SimpleNamespace

import fastavro
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from driftline.models.inputs.rows import BLANKS, Rows
from driftline.models.inputs.tables import rows_of
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.outputs.details import (
    Nullable,
    describe_rows,
    encoded_details,
    pack_details,
    unpack_details,
)
from driftline.schemas.outputs.maps import MAP_FORMATS
from driftline.schemas.outputs.outcomes import Categorical, OutcomeColumns
from tests.support import ROOT

TEXT, LONG = st.text(max_size=80), st.integers(-(2**47), 2**47)
NUMBER = st.floats(allow_nan=False, allow_infinity=False)
CATEGORY = (TEXT | st.just("a text of several words")).filter(lambda text: text not in BLANKS)
# A field called `features` holds features, and is no part of their names.
NAME = TEXT.filter(lambda name: name.partition(".")[0] != "features")
FEATURES = st.dictionaries(NAME, NUMBER | CATEGORY | st.just(["red", "tall"]), max_size=3)
CONTEXT = st.none() | st.dictionaries(TEXT, st.none() | st.booleans() | LONG | NUMBER | TEXT, max_size=3)
TARGETS = {"class": ("outcomes", "probabilities", TEXT), "number": ("number_outcomes", "quantiles", NUMBER)}


def outcomes(label):
    fields = {
        "id": TEXT,
        "event_time": LONG,
        "features": FEATURES,
        "context": CONTEXT,
        "prediction": st.none() | label,
        "listed": st.dictionaries(st.sampled_from("abc"), NUMBER),
        "model_version": st.integers(0, 2**47),
        "outcome": TEXT,
        "label": st.none() | label,
        "label_time": st.none() | LONG,
        "learned": st.booleans(),
        "provisional_label": st.none() | label,
    }
    return st.lists(st.fixed_dictionaries(fields), min_size=1, max_size=4)


def details_of(records, format, rows=None):
    if format == "earlier":
        names = "id", "features", "context"
        return [json.dumps([*map(one.get, names), "m-1", one["model_version"]]).encode() for one in records]
    rows = rows or rows_of([one["features"] for one in records], keep_texts=True)
    times, contexts = np.zeros(len(records), np.int64), [one["context"] for one in records]
    described = describe_rows(FeatureBatch([one["id"] for one in records], times, rows, contexts), format)
    versions = np.array([one["model_version"] for one in records])
    return pack_details(described, SimpleNamespace(model_id="m-1", versions=versions))


def with_sets_as_text(features):
    return {name: '["red","tall"]' if value == ["red", "tall"] else value for name, value in features.items()}


@pytest.mark.parametrize("format", ["avro", "json"])
def test_the_field_that_holds_the_features_is_no_part_of_their_names(format):
    sent = [{"features": ["red", "tall"]}, {"features.a": 1.5}]
    records = [{"id": "r", "features": one, "context": None, "model_version": 0} for one in sent]
    details = unpack_details(details_of(records, format))
    assert [one.features for one in details] == [{"0": "red", "1": "tall"}, {"a": 1.5}]


@given(st.data(), *map(st.sampled_from, (list(TARGETS), ["avro", "json", "earlier"], ["avro", "json"])))
def test_an_outcome_has_what_came_whichever_format_its_row_waited_in(data, target, kept_as, format):
    name, field, label = TARGETS[target]
    records = data.draw(outcomes(label))
    columns = {name: [one[name] for one in records] for name in records[0]}
    columns |= encoded_details(details_of(records, kept_as), format)._asdict()
    times = columns["label_time"]
    columns["label_time"] = Nullable(np.array([one or 0 for one in times]), np.not_equal(times, None))
    numbers = np.array([[listed.get(name, np.nan) for name in "abc"] for listed in columns["listed"]])
    columns["listed"] = MAP_FORMATS[format].of_matrix("abc", numbers, ~np.isnan(numbers))
    columns |= {name: np.array(columns[name]) for name in ("event_time", "learned")}
    for column in ("prediction", "outcome", "label", "provisional_label"):
        columns[column] = Categorical(columns[column][::-1], np.arange(len(records))[::-1])
    values = Codec(format, FieldMapping(target=target)).encode_outcomes(OutcomeColumns(**columns), field, 300)

    schema = json.loads((ROOT / "schemas" / f"{name}.avsc").read_text().replace("logicalType", "doc"))
    for record, value in zip(records, values, strict=True):
        expected = record | {"model_id": "m-1", "partition": 300}
        expected[field] = expected.pop("listed")
        if "avro" in (kept_as, format):
            expected["features"] = with_sets_as_text(record["features"])
        if format == "avro":
            source = io.BytesIO(value[10:])
            assert (fastavro.schemaless_reader(source, schema), source.read()) == (expected, b"")
        else:
            assert json.loads(value) == expected


@pytest.mark.parametrize("format", ["avro", "json"])
def test_a_number_that_is_not_finite_is_null_and_details_that_are_cut_short_are_none(format):
    rows = Rows.from_matrix(np.array([[np.inf]]), ["x"])
    (packed,) = details_of([{"id": "a", "context": None, "model_version": 7}], format, rows)
    damaged = [b"", packed[:5], packed[:20], packed[:1] + b"\xff\xff\xff\x7f" + packed[5:]]
    assert unpack_details([packed, *damaged]) == [("a", {"x": None}, None, "m-1", 7), *[None] * 4]
    assert not any(column.is_present.any() for column in encoded_details(damaged, format))
