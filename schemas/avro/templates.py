"""Writes Driftline's frequent Avro messages from ready-made pieces, many times faster than fastavro."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import accumulate, repeat
from struct import Struct
from typing import Any

import numpy as np
import orjson

from driftline.models.base.registry import CLASS
from driftline.models.inputs.rows import MAX_FEATURES, Record, Value
from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.byte_strings import Bytes, ByteStrings
from driftline.schemas.messages import Context, Listed, PredictionBatch, Reasons

_double = Struct("<d").pack
_tagged_double = Struct("<Bd").pack
_SHIFTS = np.arange(0, 70, 7, dtype=np.uint64)
_WORTH_VECTORISING = 16


def features(header: bytes, row_id: str, record: Record, time: int) -> bytes:
    if isinstance(record, Mapping):
        shape, cells = b"\0", [encoded_name(name) + _cell(value) for name, value in record.items()]
    elif any(isinstance(value, str | bool) for value in record):  # an array holds only numbers
        return features(header, row_id, {str(at): value for at, value in enumerate(record)}, time)
    else:
        shape, cells = b"\2", [b"\0" if value is None else _tagged_double(2, value) for value in record]
    block = size(len(cells)) if cells else b""
    return b"".join((header, _string(row_id), shape, block, *cells, b"\0\2", _long(time)))


def label(header: bytes, row_id: str, value: str | float, time: int) -> bytes:
    written = b"\0" + encoded_name(value) if isinstance(value, str) else _tagged_double(4, value)
    return b"".join((header, _string(row_id), written, b"\2", _long(time)))


def predictions(header: bytes, batch: PredictionBatch, is_truncated: bool = False) -> list[bytes]:
    ids = list(map(str.encode, batch.ids))
    source, last = (
        _long(batch.partition) + encoded_name(batch.model_id),
        bytes([is_truncated]) * (batch.target == CLASS),
    )
    ends: Iterable[bytes] = repeat(source + b"\0\0" + last)
    if batch.reasons or batch.context:
        extras = map(_reasons_and_context, batch.reasons or repeat(None), batch.context or repeat(None))
        ends = (source + extra + last for extra in extras)
    columns = (
        repeat(header),
        map(size, map(len, ids)),
        ids,
        _predicted(batch),
        _listed(batch.listed()),
        repeat(b"\0"),
        longs(batch.versions),
        longs(batch.times),
        ends,
    )
    return list(map(b"".join, zip(*columns, strict=False)))


def _predicted(batch: PredictionBatch) -> Iterable[bytes]:
    values = batch.values()
    if batch.target != CLASS and None not in values:  # unlike classes, numbers hardly ever repeat
        return map(_tagged_double, repeat(2), values)
    return map({value: optional_label(value) for value in set(values)}.__getitem__, values)


def feature_value(value: Value) -> bytes:
    """In an outcome. A set is JSON text."""
    if isinstance(value, str | list | tuple):
        return b"\4" + _string(context_scalar(value))
    return b"\0" if value is None or value != value else _tagged_double(2, value)


def _optional_name(text: str | None) -> bytes:
    return b"\0" if text is None else b"\2" + encoded_name(text)


def _reasons_and_context(reasons: Reasons | None, context: Context | None) -> bytes:
    pairs = (
        None if reasons is None else [encoded_name(feature) + _double(share) for feature, share in reasons]
    )
    entries = (
        None
        if context is None
        else [encoded_name(name) + context_value(value) for name, value in context.items()]
    )
    return _optional_block(pairs) + _optional_block(entries)


def _optional_block(items: list[bytes] | None) -> bytes:
    if items is None:
        return b"\0"
    return b"".join((b"\2", size(len(items)) if items else b"", *items, b"\0"))


def context_value(value: object) -> bytes:
    match context_scalar(value):
        case None:
            return b"\0"
        case bool() as flag:
            return b"\2" + bytes([flag])
        case int() as number:
            return b"\4" + _long(number)
        case float() as number:
            return _tagged_double(6, number)
        case text:
            return b"\x08" + _string(text)


def context_scalar(value: Any) -> Any:
    """A --pass-through field as Avro holds it: a record or a list is JSON text."""
    return orjson.dumps(value).decode() if isinstance(value, dict | list) else value


def optional_label(label: str | float | None) -> bytes:
    """As the union of null and a string, or of null and a double."""
    return _optional_name(label) if isinstance(label, str | None) else _tagged_double(2, label)


def _listed(listed: Listed) -> list[bytes]:
    """Each row's block of the map: a prefix of one line of a table that has every name."""
    names = [encoded_name(name) for name in listed.names[: listed.counts.max(initial=0)]]
    ends = [0, *accumulate(len(name) + 8 for name in names)]
    table = np.empty((len(listed.counts), ends[-1]), np.uint8)
    table[:] = np.frombuffer(b"".join(name + bytes(8) for name in names), np.uint8)
    numbers = np.ascontiguousarray(listed.numbers[:, : len(names)], "<f8").view(np.uint8)
    table[:, [at for end in ends[1:] for at in range(end - 8, end)]] = numbers
    lines, width = table.tobytes(), ends[-1]
    counts = [b"", *map(size, range(1, len(ends)))]
    return [
        counts[known] + lines[row * width : row * width + ends[known]]
        for row, known in enumerate(listed.counts.tolist())
    ]


def _cell(value: Value) -> bytes:
    if value is None:
        return b"\0"
    if isinstance(value, str):
        return b"\x08" + _string(value)
    if type(value) is list:
        return b"\x0a" + _optional_block(list(map(_optional_name, value)))[1:]
    if type(value) is int and -(2**63) <= value < 2**63:  # a long code would lose digits as a double
        return b"\4" + _long(value)
    return b"\6" + bytes([value]) if isinstance(value, bool) else _tagged_double(2, value)


def _long(number: int) -> bytes:
    bits, groups = (number << 1) ^ (number >> 63), bytearray()
    while bits > 0x7F:
        groups.append(bits & 0x7F | 0x80)
        bits >>= 7
    groups.append(bits)
    return bytes(groups)


def longs(numbers: Ints) -> list[bytes]:
    if len(numbers) < _WORTH_VECTORISING:
        return list(map(_long, numbers.tolist()))
    # numpy drops a string's trailing zero bytes, which leaves just the encoding, except that of 0.
    groups, _ = _groups(numbers)
    return [text or b"\0" for text in groups.view(f"S{groups.shape[1]}").ravel().tolist()]


def long_column(numbers: Ints) -> ByteStrings:
    groups, has_more = _groups(numbers)
    return ByteStrings.of_lines(groups).cut(1 + has_more.sum(axis=0))


def _groups(numbers: Ints) -> tuple[Bytes, Flags]:
    """Each number's encoding, padded with zeros; and for each of its bytes, a line of whether more follow."""
    bits = ((numbers << 1) ^ (numbers >> 63)).view(np.uint64)
    # A line for each group of bits, because numpy is slow along short lines.
    rest = bits >> _SHIFTS[: np.count_nonzero(bits.max(initial=1) >> _SHIFTS), None]
    has_more = rest > 0x7F
    groups = rest.astype(np.uint8) | has_more * np.uint8(0x80)
    return np.ascontiguousarray(groups.T), has_more


def _string(text: str) -> bytes:
    data = text.encode()
    return size(len(data)) + data


size = lru_cache(maxsize=MAX_FEATURES)(_long)
encoded_name = lru_cache(maxsize=2 * MAX_FEATURES)(_string)
