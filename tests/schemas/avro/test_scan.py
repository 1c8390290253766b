"""The compiled reader gives what fastavro gives."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.schemas.avro.scan import Scan
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.reader import RowReader
from tests.schemas import strategies
from tests.schemas.support import as_messages, bare, cells, cells_of, decode, header, named, schema_of, write

HEADER = header(schema_of("features"))


def meaning(batch, rejections):
    content = (cells(batch.rows), named(batch.rows)) if hasattr(batch, "rows") else batch.labels
    return batch.ids, batch.times.tolist(), content, rejections


def assert_both_paths_agree(codec, role, values):
    decoder, messages = getattr(codec, role), as_messages(values)
    assert meaning(*decoder.decode(messages)) == meaning(*decoder.general_path(messages))


@pytest.mark.parametrize("role", ["features", "labels"])
@settings(max_examples=200)
@given(data=st.data())
def test_any_mix_of_good_and_damaged_messages_decodes_as_it_does_one_by_one(role, data):
    good = strategies.records[role].map(lambda record: write("avro", role, record))
    messages = data.draw(st.lists(st.none() | good | strategies.damaged(good), max_size=5))
    assert_both_paths_agree(Codec("avro", keep_texts=True), role, messages)


@pytest.mark.parametrize("role", ["features", "labels"])
def test_every_change_of_one_byte_decodes_as_it_does_one_by_one(role):
    fields = {
        "features": [{"a": 0.5, "b": "x", "c": True, "d": None}, [None, 2.0]],
        "labels": ["up", 3, 0.5, True],
    }
    codec = Codec("avro", keep_texts=True)
    for value in fields[role]:
        good = write("avro", role, {"id": "r", "features": value, "label": value, "event_time": 300})
        for at in range(9, len(good)):
            for byte in (*range(12), 0x61, 0x62, 0x7F, 0x80, 0xFF):
                assert_both_paths_agree(codec, role, [good, good[:at] + bytes([byte]) + good[at + 1 :], good])


def test_usual_messages_are_read_by_the_scan_itself():
    rows = [{"a": 0.5, "é": "mön", "c": True, "d": None}, [1.0, None, 3.0], {}, []]
    messages = [write("avro", "features", {"id": "é", "features": row}) for row in rows]
    messages.append(write("avro", "features", {"id": "é", "features": {"n": ("long", -7)}}))
    assert cells(
        Scan(HEADER, messages, np.arange(5), labels=False).features(RowReader(FieldMapping().selection)).rows
    ) == cells_of(*rows, {"n": -7})

    messages = [write("avro", "labels", {"id": "r", "label": label}) for label in ("01", 1, 1.0, False)]
    scan = Scan(header(schema_of("labels")), messages, np.arange(4), labels=True)
    assert scan.labels(as_numbers=False).labels == ["01", "1", "1", "false"]


def test_legal_but_unusual_maps_keep_their_place_in_the_batch():
    def cell(name, number):
        return bare("string", name) + b"\x02" + bare("double", number)

    two_blocks = b"\x02" + cell("a", 1) + b"\x02" + cell("b", 2)
    sized_block = b"\x01" + bare("bytes", cell("a", 3))
    repeated_name = b"\x04" + cell("a", 4) + cell("a", 5)
    usual = b"\x02" + cell("c", 6)
    bodies = (two_blocks, usual, sized_block, b"junk", repeated_name, usual)
    messages = [HEADER + bare("string", f"r{at}") + b"\0" + body + b"\0\0" for at, body in enumerate(bodies)]
    batch, (rejection,) = decode(Codec("avro"), "features", messages)
    assert (batch.ids, rejection.index) == (["r0", "r1", "r2", "r4", "r5"], 3)
    assert cells(batch.rows) == cells_of({"a": 1, "b": 2}, {"c": 6}, {"a": 3}, {"a": 5}, {"c": 6})


def test_more_distinct_categories_than_the_symbol_table_holds():
    codec = Codec("avro")
    rows = [{f"f{column}": f"{row}" for column in range(700)} for row in range(100)]
    batch, _ = decode(codec, "features", [codec.encode_features("r", row, 0) for row in rows])
    assert cells(batch.rows) == cells_of(*rows)
