"""Avro that is read into columns means what fastavro gives."""

import json
from decimal import Decimal

import pytest

from driftline.models.inputs.selection import FeatureSelection
from driftline.schemas.avro.schema import AvroSchema
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.paths import find
from tests.schemas.support import avro, bare, decode, named, record_schema, schema_file

ROW = record_schema(
    "Row",
    id="long",
    text=["string", "null"],
    ratio=["null", "float"],
    price={"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2},
    kind={"type": "enum", "name": "Kind", "symbols": ["web", "shop"]},
    day={"type": "int", "logicalType": "date"},
    score="double",
    gift="boolean",
    code="bytes",
)
CHANGE = record_schema(before=["null", ROW], after=["null", "Row"], op="string")
FULL = {"id": -(2**40), "text": "é", "ratio": -0.5, "price": Decimal("1.25"), "kind": "shop", "day": 1}
FULL |= {"score": -2.5, "gift": True, "code": b"12"}
RECORDS = [
    {"before": None, "after": FULL, "op": "c"},
    {"before": FULL, "after": FULL | {"text": None, "ratio": None, "gift": False}, "op": "u"},
]


def test_a_batch_with_one_byte_changed_or_lost_is_refused_or_means_the_same():
    schema, (first, good) = AvroSchema(json.dumps(CHANGE)), (bare(CHANGE, record) for record in RECORDS)
    paths = FieldTree(FeatureSelection()).flatten(schema.read(good, 0))
    changes = [good, *(good[:at] for at in range(len(good)))]
    changes += [
        good[:at] + bytes([byte]) + good[at + 1 :] for at in range(len(good)) for byte in b"\0\1\2\4\x7f\xff"
    ]
    taken = 0
    for changed in changes:
        if table := schema.table([first, changed, good], 0):
            taken += 1
            records = [schema.read(message, 0) for message in (first, changed, good)]
            for path in paths:
                assert repr(table.column(path)) == repr([find(record, path) for record in records])
    assert 100 < taken < len(changes)


@pytest.mark.parametrize("excluded", [(), ("*.code",)])
def test_a_batch_decodes_as_its_messages_do_alone(tmp_path, excluded):
    mapping = FieldMapping(
        id_field="after.id", exclude=excluded, features_schema=(schema_file(tmp_path, CHANGE),)
    )
    codec, messages = Codec("avro", mapping, keep_texts=True), [avro(CHANGE, record) for record in RECORDS]
    alone, together = (decode(codec, "features", messages * copies)[0] for copies in (1, 20))
    assert (together.ids, named(together.rows)) == (alone.ids * 20, named(alone.rows) * 20)
    delete = avro(CHANGE, {"before": FULL, "after": None, "op": "d"})
    assert [(one.index, one.reason) for one in decode(codec, "features", [*messages * 20, delete])[1]] == [
        (40, "delete")
    ]


@pytest.mark.parametrize("kind", [{"type": "array", "items": "long"}, ["long", "string"], ["null", "Theirs"]])
def test_other_schemas_are_left_to_fastavro(kind):
    assert AvroSchema(json.dumps(record_schema(field=kind))).table([b"\0"], 0) is None
