"""The ready-made pieces give the bytes that fastavro gives."""

import json

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from driftline.schemas.codec import Codec
from driftline.schemas.messages import PredictionBatch
from tests.schemas import strategies
from tests.schemas.support import cells, cells_of, decode, write


@given(strategies.ids, strategies.rows, st.text(), strategies.times)
def test_features_and_labels(row_id, row, label, time):
    codec, common = Codec("avro"), {"id": row_id, "event_time": time}
    assert codec.encode_features(row_id, row, time) == write("avro", "features", {**common, "features": row})
    assert codec.encode_label(row_id, label, time) == write("avro", "labels", {**common, "label": label})


def test_a_list_that_holds_text_keeps_its_meaning():
    codec, row = Codec("avro"), [0.5, "mon", True, None]
    batch, _ = decode(codec, "features", [codec.encode_features("r", row, 0)])
    assert cells(batch.rows) == cells_of(row)


@given(
    classes=st.lists(strategies.names | st.just("5%d"), unique=True, max_size=4)
    | st.just([f"c{n}" for n in range(70)]),
    ids=st.lists(strategies.ids, max_size=3),
    repeats=st.sampled_from([1, 20]),
    seed=st.integers(0, 99),
    all_known=st.booleans(),
)
def test_predictions_in_both_formats(classes, ids, repeats, seed, all_known):
    random, ids = np.random.default_rng(seed), ids * repeats
    known = random.integers(len(classes) * all_known, len(classes) + 1, len(ids))
    predicted = (random.random(len(ids)) * known).astype(np.int64) - (known == 0)
    times, versions = random.integers(-(2**63), 2**63 - 1, (2, len(ids))) >> random.integers(
        0, 64, (2, len(ids))
    )
    probabilities = random.random((len(ids), len(classes) + 3))
    batch = PredictionBatch(ids, times, classes, predicted, probabilities, known, versions, seed, "m-1")
    records = [
        {
            "id": ids[row],
            "prediction": classes[predicted[row]] if known[row] else None,
            "probabilities": {classes[at]: float(probabilities[row, at]) for at in range(known[row])},
            "model_version": int(versions[row]),
            "event_time": int(times[row]),
            "partition": seed,
            "model_id": "m-1",
        }
        for row in range(len(ids))
    ]
    expected = [(record["id"], write("avro", "predictions", record), None) for record in records]
    assert Codec("avro").prediction_records(batch) == expected
    assert [json.loads(value) for _, value, _ in Codec("json").prediction_records(batch)] == records
