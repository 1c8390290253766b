import struct
from dataclasses import replace

import numpy as np
import pytest

from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import feature_key
from driftline.models.inputs.tables import rows_of
from driftline.pipeline.kafka.input.copies import decode_copied_features, decode_copied_labels, encode_copies
from driftline.schemas.messages import FeatureBatch, LabelBatch, PlainMessage

RECORDS = [{"amount": 2.5, "country": "dé"}, {}, {"card": 'a"b', "amount": 1.0}, {"n": 1.0}]


def sent(batch):
    return [PlainMessage(value, key.encode(), headers) for key, value, headers in encode_copies(batch)]


def test_a_copy_keeps_names_texts_context_and_trace_headers():
    context, headers = (
        [{"card": 7}, None, {"card": None}, None],
        [None, [("traceparent", b"00-ab")], None, None],
    )
    batch = FeatureBatch(list("abcd"), np.arange(4), rows_of(RECORDS, keep_texts=True), context, headers)
    copy, _ = decode_copied_features(sent(batch))
    assert (copy.ids, copy.times.tolist(), copy.rows.records()) == (batch.ids, [0, 1, 2, 3], RECORDS)
    assert (copy.context, copy.headers, copy.rows.keys.tolist()) == (
        context,
        headers,
        batch.rows.keys.tolist(),
    )
    labels, _ = decode_copied_labels(sent(LabelBatch(["a", "b"], np.array([5, -6]), ["ü", ""])))
    assert (labels.ids, labels.times.tolist(), labels.labels) == (["a", "b"], [5, -6], ["ü", ""])


def test_copies_of_the_first_release_are_read_among_new_ones():
    rows = rows_of(RECORDS[:1])
    old = PlainMessage(struct.pack("<Bq", 1, 9) + rows.keys.tobytes() + rows.values.tobytes(), b"old")
    copy, _ = decode_copied_features([old, *sent(FeatureBatch(["new"], np.array([10]), rows))])
    assert (copy.ids, copy.times.tolist(), copy.rows.starts.tolist()) == (["old", "new"], [9, 10], [0, 2, 4])
    assert (copy.rows.keys.tolist(), copy.rows.values.tolist()) == (
        2 * rows.keys.tolist(),
        2 * rows.values.tolist(),
    )


def test_a_row_whose_names_would_not_fit_a_message_goes_without_them():
    rows = rows_of([{f"{column}{'x' * 200}": 1.0 for column in range(5_000)}])
    (message,) = sent(FeatureBatch(["wide"], np.array([0]), rows))
    assert len(message.value()) < 100_000
    assert decode_copied_features([message])[0].rows.keys.tolist() == rows.keys.tolist()


@pytest.mark.parametrize("decode", [decode_copied_features, decode_copied_labels])
@pytest.mark.parametrize("value", [None, b"\x01", b'{"id": "somebody else", "x": 1}', b"\x03" + bytes(30)])
def test_another_program_s_message_is_named(decode, value):
    with pytest.raises(DriftlineError, match="did not write"):
        decode([PlainMessage(value, b"key")])


def test_a_copy_keeps_the_aliases_of_its_features():
    rows = replace(rows_of(RECORDS[:1]), aliases={feature_key("amount"): ("total", "sum")})
    copy, _ = decode_copied_features(sent(FeatureBatch(["a"], np.array([1]), rows)))
    assert (copy.rows.names, copy.rows.aliases) == (rows.names, {feature_key("amount"): ["total", "sum"]})
