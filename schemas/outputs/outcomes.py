"""Writes batches of outcomes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson

from driftline.models.numeric.arrays import Ints
from driftline.schemas.avro import templates
from driftline.schemas.outputs.maps import json_numbers


class OutcomeColumns(NamedTuple):
    """The fields of an outcome. Maps are entries in the outcomes' format, and ids are UTF-8."""

    id: Sequence[bytes | None]
    event_time: Ints
    features: Sequence[bytes | None]
    context: Sequence[bytes | None]
    prediction: Sequence[Any]
    listed: Sequence[bytes]  # the probabilities or the quantiles
    model_id: Sequence[bytes | None]
    model_version: Sequence[int | None]
    outcome: Sequence[str]
    label: Sequence[Any]
    label_time: Sequence[int | None]
    learned: Sequence[bool]
    provisional_label: Sequence[Any]


def avro_outcomes(header: bytes, columns: OutcomeColumns, partition: int) -> list[bytes]:
    def optional_map(column: Sequence[bytes | None]) -> list[bytes]:
        return [b"\0" if entries is None else b"\2%b\0" % entries for entries in column]

    def optional_text(text: bytes | None) -> bytes:
        return b"\0" if text is None else b"\2" + templates.size(len(text)) + text

    def optional_longs(column: Sequence[int | None]) -> list[bytes]:
        longs = templates.longs(np.array([number or 0 for number in column], np.int64))
        return [b"\0" if number is None else b"\2" + long for number, long in zip(column, longs, strict=True)]

    pieces = (
        repeat(header),
        map(optional_text, columns.id),
        templates.longs(columns.event_time),
        optional_map(columns.features),
        optional_map(columns.context),
        templates.optional_labels(columns.prediction),
        columns.listed,
        repeat(b"\0"),
        _once_each(optional_text, columns.model_id),
        optional_longs(columns.model_version),
        _once_each(templates.encoded_name, columns.outcome),
        templates.optional_labels(columns.label),
        optional_longs(columns.label_time),
        map((b"\0", b"\1").__getitem__, columns.learned),
        repeat(templates.size(partition)),
        templates.optional_labels(columns.provisional_label),
    )
    return list(map(b"".join, zip(*pieces, strict=False)))


def json_outcomes(listed_field: str, columns: OutcomeColumns, partition: int) -> list[bytes]:
    def optional_map(column: Sequence[bytes | None]) -> list[bytes]:
        return [b"null" if entries is None else b"{%b}" % entries[1:] for entries in column]

    def optional_text(text: bytes | None) -> bytes:
        return orjson.dumps(None if text is None else text.decode(errors="replace"))

    fields: dict[str, Iterable[bytes]] = {
        "id": map(optional_text, columns.id),
        "event_time": json_numbers(columns.event_time.tolist()),
        "features": optional_map(columns.features),
        "context": optional_map(columns.context),
        "prediction": map(orjson.dumps, columns.prediction),
        listed_field: optional_map(columns.listed),
        "model_id": _once_each(optional_text, columns.model_id),
        "model_version": json_numbers(columns.model_version),
        "outcome": _once_each(orjson.dumps, columns.outcome),
        "label": map(orjson.dumps, columns.label),
        "label_time": json_numbers(columns.label_time),
        "learned": json_numbers(columns.learned),
        "partition": repeat(b"%d" % partition),
        "provisional_label": map(orjson.dumps, columns.provisional_label),
    }
    template = b"{%b}" % b",".join(b'"%b":%%b' % name.encode() for name in fields)
    return list(map(template.__mod__, zip(*fields.values(), strict=False)))


def _once_each(write: Callable[[Any], bytes], column: Sequence[Hashable]) -> Iterable[bytes]:
    return map({value: write(value) for value in set(column)}.__getitem__, column)
