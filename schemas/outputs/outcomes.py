"""Writes batches of outcomes."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.avro import templates
from driftline.schemas.byte_strings import ByteStrings, joined
from driftline.schemas.outputs.details import Nullable
from driftline.schemas.outputs.maps import json_numbers, json_strings, json_value, json_values

_Columns = list[ByteStrings | bytes]


class Categorical(NamedTuple):
    """A column with many repeats, so that each value is written once."""

    values: Sequence[Any]
    codes: Ints  # per row, its value's place

    def written(self, write: Callable[[Any], bytes]) -> ByteStrings:
        return ByteStrings.of(map(write, self.values))[self.codes]


class OutcomeColumns(NamedTuple):
    """The fields of an outcome. Maps are entries in the outcomes' format, and ids are UTF-8."""

    id: Nullable
    event_time: Ints
    features: Nullable
    context: Nullable
    prediction: Categorical
    listed: ByteStrings  # the probabilities or the quantiles
    model_id: Nullable
    model_version: Nullable
    outcome: Categorical
    label: Categorical
    label_time: Nullable
    learned: Flags
    provisional_label: Categorical


def avro_outcomes(header: bytes, columns: OutcomeColumns, partition: int) -> ByteStrings:
    def optional(is_present: Flags, *parts: ByteStrings) -> _Columns:
        return [ByteStrings.of_lines(is_present * np.uint8(2)), *(one.where(is_present) for one in parts)]

    def text(column: Nullable) -> _Columns:
        return optional(column.is_present, templates.long_column(column.values.lengths), column.values)

    def entries(column: Nullable) -> _Columns:
        return optional(column.is_present, column.values, ByteStrings.repeated(b"\0", len(column.values)))

    def long(column: Nullable) -> _Columns:
        return optional(column.is_present, templates.long_column(column.values))

    return joined(
        header,
        *text(columns.id),
        templates.long_column(columns.event_time),
        *entries(columns.features),
        *entries(columns.context),
        columns.prediction.written(templates.optional_label),
        columns.listed,
        b"\0",
        *text(columns.model_id),
        *long(columns.model_version),
        columns.outcome.written(templates.encoded_name),
        columns.label.written(templates.optional_label),
        *long(columns.label_time),
        ByteStrings.of_lines(columns.learned),
        templates.size(partition),
        columns.provisional_label.written(templates.optional_label),
    )


def json_outcomes(listed_field: str, columns: OutcomeColumns, partition: int) -> ByteStrings:
    def optional(is_present: Flags, *parts: ByteStrings) -> _Columns:
        null = ByteStrings.repeated(b"null", len(is_present)).where(~is_present)
        return [null, *(one.where(is_present) for one in parts)]

    def text(column: Nullable) -> _Columns:
        return optional(column.is_present, json_strings(column.values))

    def entries(column: Nullable) -> _Columns:
        start, end = (ByteStrings.repeated(brace, len(column.values)) for brace in (b"{", b"}"))
        return optional(column.is_present, start, column.values.cut(column.values.lengths, skipping=1), end)

    def scalars(column: Categorical) -> _Columns:
        return [json_values(column.values)[column.codes]]

    fields: dict[str, _Columns] = {
        "id": text(columns.id),
        "event_time": [json_numbers(columns.event_time)],
        "features": entries(columns.features),
        "context": entries(columns.context),
        "prediction": scalars(columns.prediction),
        listed_field: [b"{", columns.listed.cut(columns.listed.lengths, skipping=1), b"}"],
        "model_id": text(columns.model_id),
        "model_version": optional(
            columns.model_version.is_present, json_numbers(columns.model_version.values)
        ),
        "outcome": scalars(columns.outcome),
        "label": scalars(columns.label),
        "label_time": optional(columns.label_time.is_present, json_numbers(columns.label_time.values)),
        "learned": [json_numbers(columns.learned)],
        "partition": [b"%d" % partition],
        "provisional_label": scalars(columns.provisional_label),
    }
    parts: _Columns = []
    for name, value in fields.items():
        parts += [(b"," if parts else b"{") + json_value(name) + b":", *value]
    return joined(*parts, b"}")
