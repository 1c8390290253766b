"""JSON that is regrouped by field means what it does when each message is parsed."""

import json

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.schemas.codec import Codec
from driftline.schemas.formats.json_table import json_table
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.paths import find
from tests.schemas.support import decode, named

GOOD = rb'{"id": "r\"1", "label": true,"features" :{"a":[-1.5e+3, null, {}], "\u00e9": "x\\", "b": {"c": 2}}}'
MAPPINGS = [
    None,
    FieldMapping(exclude=("b",), pass_through=("a", "features.a.0", "b.a")),
    FieldMapping(id_field="a.0", label_field="b.a", missing_label="no", time_field="op"),
]


def table_of(*messages):
    return json_table(list(messages))


def meaning(mapping, role, batches):
    codec, results = Codec("json", mapping, keep_texts=True), []
    for values in batches:
        batch, rejections = decode(codec, role, values)
        rows = (
            zip(named(batch.rows), batch.context or batch.ids, strict=True)
            if role == "features"
            else batch.labels
        )
        usable, rejected = zip(batch.ids, rows, strict=True), {one.index: one.reason for one in rejections}
        results += [rejected.get(at) or next(usable) for at in range(len(values))]
    return results


def assert_same_alone_and_together(mapping, role, messages):
    together = meaning(mapping, role, [messages * 32])[: len(messages)]
    assert together == meaning(mapping, role, [[message] for message in messages])


def test_usual_messages_become_columns():
    table = table_of(GOOD, b' {"features": {"b": null, "a": [7]}, "id": 2}\n')
    assert table.column("id") == ['r"1', 2] and table.column("features.a.0") == [-1500, 7]
    assert table.columns[find(table.shape, "features.é")] == ["x\\", None]
    assert table.column("label") is table.column("features.b.c") is None  # the second lacks them
    assert table[0] == json.loads(GOOD)


@pytest.mark.parametrize(
    "other",
    [
        b'{"id": 1, "id": 2}',
        '{"features": {"é": 1}}'.encode(),
        b'{"features": 1}',
        b'{"features": []}',
        b"[1]",
    ],
)
def test_what_columns_cannot_hold_is_left_alone(other):
    assert table_of(GOOD, other) is None


def test_a_message_with_one_byte_changed_or_lost_is_taken_only_if_it_is_still_json():
    taken = 0
    for at in range(len(GOOD)):
        for splice in (b"", *(bytes([byte]) for byte in b'\0 "\\:,{}[]a1\xff')):
            for changed in (GOOD[:at] + splice + GOOD[at + 1 :], GOOD[:at] + splice):
                if table := table_of(GOOD, changed, GOOD):
                    taken += 1
                    record = orjson.loads(changed)
                    for path in ("id", "label", "features.a.0", "features.b.c"):
                        assert (column := table.column(path)) is None or column[1] == find(record, path)
    assert taken > 100


_scalars = (
    st.none() | st.booleans() | st.integers(-3, 3) | st.floats() | st.sampled_from(["", "d", 'é"', "1"])
)
_values = st.recursive(
    _scalars,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner, max_size=2),
    max_leaves=3,
)
_records = st.fixed_dictionaries(
    {"id": st.sampled_from(["r", 1, None])},
    optional=dict.fromkeys(["features", "label", "a", "b", "op"], _values),
)


@settings(max_examples=150)
@given(
    st.lists(_records, min_size=1, max_size=2),
    st.sampled_from(MAPPINGS),
    st.sampled_from(["features", "labels"]),
)
def test_a_batch_means_what_its_messages_do_alone(records, mapping, role):
    assert_same_alone_and_together(mapping, role, [json.dumps(record).encode() for record in records])
