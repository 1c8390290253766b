"""Messages as other people's programs write and read them: with fastavro and json alone."""

import json
import math
from io import BytesIO
from itertools import pairwise

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from driftline.models.inputs.rows import category_cell, feature_key
from driftline.models.inputs.words import words_of
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import PlainMessage
from tests.support import ROOT

TIMESTAMP = 1_700_000_000_000
NEW_YEAR = 1_767_225_600_000


def schema_of(role):
    return json.loads((ROOT / "schemas" / f"{role}.avsc").read_text())


def header(schema):
    return b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO"))


def bare(schema, record):
    sink = BytesIO()
    fastavro.schemaless_writer(sink, schema, record)
    return sink.getvalue()


def avro(schema, record):
    return header(schema) + bare(schema, record)


def write(format, role, record):
    return avro(schema_of(role), record) if format == "avro" else json.dumps(record).encode()


def read(format, role, message):
    if format == "json":
        return json.loads(message)
    schema = schema_of(role)
    assert message.startswith(header(schema))
    return fastavro.schemaless_reader(BytesIO(message[10:]), schema)


def record_schema(name="Theirs", **fields):
    return {"type": "record", "name": name, "fields": [{"name": n, "type": t} for n, t in fields.items()]}


def as_messages(values, keys=None, headers=None):
    """Message i has the Kafka timestamp TIMESTAMP + i."""
    return [
        PlainMessage(value, keys and keys[at], headers and headers[at], TIMESTAMP + at)
        for at, value in enumerate(values)
    ]


def decode(codec, role, values, keys=None, headers=None):
    decoder = codec.decode_features if role == "features" else codec.decode_labels
    return decoder(as_messages(values, keys, headers))


def mapped(role, records, keys=None, headers=None, one_topic=False, **flags):
    """Decodes records as JSON with these mapping flags. None is a tombstone."""
    values = [None if record is None else json.dumps(record).encode() for record in records]
    return decode(Codec("json", FieldMapping(**flags), one_topic=one_topic), role, values, keys, headers)


def schema_file(folder, schema, name="theirs.avsc"):
    (folder / name).write_text(schema if isinstance(schema, str) else json.dumps(schema))
    return folder / name


def cells(rows):
    """What rows mean: neither the order of cells nor how a value is missing."""
    pairs = list(zip(rows.keys.tolist(), rows.values.tolist(), strict=True))
    return [sorted(cell for cell in pairs[a:b] if math.isfinite(cell[1])) for a, b in pairwise(rows.starts)]


def named(rows):
    """Rows that were read with `keep_texts`, by name and without their missing values."""
    return [
        {
            name: value
            for name, value in record.items()
            if isinstance(value, str | list) or math.isfinite(value)
        }
        for record in rows.records()
    ]


def cells_of(*records):
    """`cells` of flat records, worked out without the reader."""

    def of(name, value):
        if not isinstance(value, str | list):
            return [] if value is None or not math.isfinite(value) else [(feature_key(name), value)]
        whole, members = ([], value) if isinstance(value, list) else ([value], words_of(value))
        signed = [(text, 1) for text in whole] + [(text, -1) for text in dict.fromkeys(members)]
        found = [(category_cell(feature_key(name), text), sign) for text, sign in signed if text]
        return [(key, sign * one) for (key, one), sign in found]

    pairs = (one.items() if isinstance(one, dict) else enumerate(one) for one in records)
    return [sorted(cell for pair in one for cell in of(*pair)) for one in pairs]


def reasons(rejections):
    return [rejection.reason for rejection in rejections]
