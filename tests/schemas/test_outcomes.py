"""The outcomes' encoder, against fastavro and the published schema."""

import io
import json

import fastavro
from hypothesis import given
from hypothesis import strategies as st

from driftline.schemas.codec import Codec
from tests.support import ROOT

SCHEMA = json.loads((ROOT / "schemas" / "outcomes.avsc").read_text())
TEXT, NUMBER, LONG = st.text(max_size=80), st.floats(allow_nan=False), st.integers(-(2**47), 2**47)
OUTCOMES = st.fixed_dictionaries(
    {
        "id": st.none() | TEXT,
        "event_time": LONG,
        "features": st.none() | st.dictionaries(TEXT, st.none() | NUMBER | TEXT, max_size=3),
        "context": st.none()
        | st.dictionaries(TEXT, st.none() | st.booleans() | LONG | NUMBER | TEXT, max_size=3),
        "prediction": st.none() | TEXT,
        "probabilities": st.dictionaries(TEXT, NUMBER, max_size=3),
        "model_id": st.none() | TEXT,
        "model_version": st.none() | LONG,
        "outcome": TEXT,
        "label": st.none() | TEXT,
        "label_time": st.none() | LONG,
        "learned": st.booleans(),
        "partition": st.integers(0, 10_000),
        "provisional_label": st.none() | TEXT,
    }
)


@given(OUTCOMES)
def test_an_outcome_has_the_bytes_that_fastavro_writes(record):
    expected = io.BytesIO()
    fastavro.schemaless_writer(expected, SCHEMA, record)
    assert Codec("avro").encode_outcome(record)[10:] == expected.getvalue()
