"""The messages of the internal topics of `--repartition`. The key is the id, and numbers are little-endian.

    label        1 | event time (i64) | its text
    row          2 | event time (i64) | cells (u32) | length of the names (u32) | keys | values | names | details
    earlier row  1 | event time (i64) | keys | values

The names are a JSON list, in which one that has aliases is a list of itself and them.
The details, if there are any, are a JSON pair: each cell's category text, and the
pass-through fields. Trace headers stay headers.
"""

import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import orjson

from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, feature_key, names_by_key, starts_of
from driftline.schemas.messages import FeatureBatch, KafkaMessage, LabelBatch, Outgoing, Rejection

_HEAD = struct.Struct("<Bq")
_ROW_HEAD = struct.Struct("<BqII")
_MAX_BYTES = 900_000  # a producer refuses 1,000,000


def encode_copies(batch: FeatureBatch | LabelBatch) -> list[Outgoing]:
    times = batch.times.tolist()
    if isinstance(batch, LabelBatch):
        labels = zip(batch.ids, times, batch.labels, strict=True)
        return [(row_id, _HEAD.pack(1, time) + label.encode(), None) for row_id, time, label in labels]

    rows, nothing = batch.rows, [None] * len(batch)
    keys, values = rows.keys.tobytes(), rows.values.tobytes()
    features = (rows.keys & ~np.uint64(CATEGORY_MASK)).tobytes()
    texts = None if rows.texts is None else rows.texts.tolist()
    known_names: dict[bytes, bytes] = {}  # most rows have the same features
    copies: list[Outgoing] = []
    columns = (
        batch.ids,
        times,
        pairwise(rows.starts.tolist()),
        batch.context or nothing,
        batch.headers or nothing,
    )
    for row_id, time, (start, stop), context, headers in zip(*columns, strict=True):
        span = slice(8 * start, 8 * stop)
        if (names := known_names.get(features[span])) is None:
            used = np.frombuffer(features[span], np.uint64).tolist()
            names = known_names[features[span]] = orjson.dumps(
                [_with_aliases(rows, key) for key in used if key in rows.names]
            )
        details = orjson.dumps([texts and texts[start:stop], context]) if texts or context else b""
        if 16 * (stop - start) + len(names) + len(details) > _MAX_BYTES:  # learning needs neither
            names, details = b"[]", orjson.dumps([None, context])
        head = _ROW_HEAD.pack(2, time, stop - start, len(names))
        copies.append((row_id, b"".join((head, keys[span], values[span], names, details)), headers))
    return copies


def decode_copied_features(messages: Sequence[KafkaMessage]) -> tuple[FeatureBatch, list[Rejection]]:
    try:
        times, keys, values, names, details = zip(
            *(_split_row(one.value() or b"") for one in messages), strict=True
        )
        starts, texts, context = starts_of(list(map(len, keys))) // 8, None, None
        if any(details):
            pairs = [orjson.loads(detail or b"[null,null]") for detail in details]
            context = [fields for _, fields in pairs]
            if any(cells for cells, _ in pairs):
                texts = np.empty(starts[-1], object)
                for (cells, _), (start, stop) in zip(pairs, pairwise(starts.tolist()), strict=True):
                    texts[start:stop] = cells
        named = [name for listed in dict.fromkeys(names) for name in orjson.loads(listed)]
        rows = Rows(
            starts,
            np.frombuffer(bytearray().join(keys), np.uint64),
            np.frombuffer(bytearray().join(values), np.float64),
            names_by_key(name[0] if isinstance(name, list) else name for name in named),
            texts,
            {feature_key(name[0]): name[1:] for name in named if isinstance(name, list)},
        )
        headers = [message.headers() for message in messages]
        extras: Any = context if context and any(context) else None, headers if any(headers) else None
        return FeatureBatch(_ids(messages), np.array(times, np.int64), rows, *extras), []
    except (struct.error, TypeError, ValueError) as error:
        raise _foreign() from error


def decode_copied_labels(messages: Sequence[KafkaMessage]) -> tuple[LabelBatch, list[Rejection]]:
    values = [message.value() or b"" for message in messages]
    try:
        formats, times = zip(*map(_HEAD.unpack_from, values), strict=True)
        if set(formats) != {1}:
            raise _foreign()
        labels = [value[_HEAD.size :].decode() for value in values]
        return LabelBatch(_ids(messages), np.array(times, np.int64), labels), []
    except (struct.error, ValueError) as error:
        raise _foreign() from error


def _with_aliases(rows: Rows, key: int) -> str | list[str]:
    return [rows.names[key], *rows.aliases[key]] if key in rows.aliases else rows.names[key]


def _split_row(value: bytes) -> tuple[int, bytes, bytes, bytes, bytes]:
    """The event time, keys, values, names and details."""
    if value.startswith(b"\x01"):
        cells = (len(value) - _HEAD.size) // 16
        value = _ROW_HEAD.pack(2, _HEAD.unpack_from(value)[1], cells, 2) + value[_HEAD.size :] + b"[]"
    format, time, cells, names_length = _ROW_HEAD.unpack_from(value)
    values = _ROW_HEAD.size + 8 * cells
    names = values + 8 * cells
    details = names + names_length
    if format != 2 or details > len(value):
        raise _foreign()
    return time, value[_ROW_HEAD.size : values], value[values:names], value[names:details], value[details:]


def _ids(messages: Sequence[KafkaMessage]) -> list[str]:
    return [(message.key() or b"").decode() for message in messages]


def _foreign() -> DriftlineError:
    return DriftlineError(
        "A topic of --repartition holds a message that this release did not write. If a newer release did, "
        "run that one. Otherwise stop whatever writes there, and delete its records up to that message."
    )
