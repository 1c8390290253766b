"""What a waiting row keeps only for its outcome. Its maps are written once, in the format of the outcomes.

    format (u8) | sizes of the id, the features and the context, or -1 for none (i32) | those three
    the model's id | its version (u64)

Earlier releases stored a JSON list of the same five values. Numbers are little-endian.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import is_not
from typing import Any, NamedTuple

import numpy as np
import orjson

from driftline.models.numeric.arrays import Flags
from driftline.schemas.byte_strings import ByteStrings, joined
from driftline.schemas.messages import FeatureBatch, PredictionBatch
from driftline.schemas.outputs.maps import MAP_FORMATS, MapFormat

_HEAD, _VERSION = np.dtype([("format", "u1"), ("sizes", "<i4", 3)]), np.dtype("<i8")
_TAGS = {"avro": 1, "json": 2}


class Nullable(NamedTuple):
    values: Any  # ByteStrings or an array
    is_present: Flags


class Encoded(NamedTuple):
    """Some rows' details, with their maps as entries and their ids in UTF-8."""

    id: Nullable
    features: Nullable
    context: Nullable
    model_id: Nullable
    model_version: Nullable


class RowDetails(NamedTuple):
    id: str
    features: dict[str, Any] | None  # by name, with categories as text; None if they came without
    context: dict[str, Any] | None
    model_id: str  # of the model that predicted it
    model_version: int


def describe_rows(batch: FeatureBatch, format: str) -> ByteStrings:
    """The start of each row's details: all that is known before it is predicted."""
    maps = MAP_FORMATS[format]
    try:
        features = Nullable(maps.of_rows(batch.rows), np.ones(len(batch), bool))
    except (KeyError, ValueError):  # `--repartition` copied them before their names or texts were kept
        features = _written(maps, [None] * len(batch), "features")
    return _described(format, batch.ids, features, batch.context or [None] * len(batch))


def pack_details(described: ByteStrings, predictions: PredictionBatch) -> ByteStrings:
    versions = ByteStrings.of_lines(predictions.versions.astype(_VERSION))
    return joined(described, predictions.model_id.encode(), versions)


def encoded_details(packed: Sequence[bytes], format: str) -> Encoded:
    """With their maps in this format. A row whose details are missing or damaged has null for each."""
    packed = ByteStrings.of(packed)
    is_other = (packed.cut(1).lines(np.uint8, 1)[:, 0] != _TAGS[format]) & (packed.lengths > 0)
    if is_other.any():
        converted = _converted(unpack_details(packed[is_other]), format)
        packed = joined(packed.where(~is_other), converted.spread(is_other))
    return _split(packed)


def unpack_details(packed: Sequence[bytes]) -> list[RowDetails | None]:
    """None for a row that has none. Restoring does not parse a million of these, so damage shows only here."""
    columns = (
        [value if is_present else None for value, is_present in zip(*column, strict=True)]
        for column in _split(ByteStrings.of(packed))
    )
    return list(map(_unpacked, packed, *columns))


def _unpacked(packed: bytes, *fields: Any) -> RowDetails | None:
    row_id, features, context, model_id, version = fields
    values: list[Any] | None
    try:
        if maps := next((MAP_FORMATS[name] for name, tag in _TAGS.items() if tag == packed[0]), None):
            values = (
                None
                if row_id is None
                else [
                    row_id.decode(),
                    None if features is None else maps.read(features, "features"),
                    None if context is None else maps.read(context, "context"),
                    model_id.decode(),
                    int(version),
                ]
            )
        else:
            values = orjson.loads(packed)
    except (EOFError, IndexError, ValueError):
        return None
    match values:
        case [str(), dict() | None, dict() | None, str(), int()]:
            return RowDetails(*values)
    return None


def _written(maps: MapFormat, values: Sequence[Mapping[str, Any] | None], field: str) -> Nullable:
    is_present = np.fromiter(map(is_not, values, repeat(None)), bool, len(values))
    return Nullable(
        maps.write([one for one in values if one is not None], field).spread(is_present), is_present
    )


def _described(
    format: str, ids: Iterable[str], features: Nullable, contexts: Sequence[Mapping[str, Any] | None]
) -> ByteStrings:
    texts, context = ByteStrings.of(map(str.encode, ids)), _written(MAP_FORMATS[format], contexts, "context")
    heads = np.empty(len(texts), _HEAD)
    sizes = (np.where(is_present, entries.lengths, -1) for entries, is_present in (features, context))
    heads["format"], heads["sizes"] = _TAGS[format], np.column_stack([texts.lengths, *sizes])
    return joined(ByteStrings.of_lines(heads), texts, features.values, context.values)


def _split(packed: ByteStrings) -> Encoded:
    sizes = packed.cut(_HEAD.itemsize).lines(_HEAD, 1)["sizes"][:, 0].T.astype(np.int64, order="C")
    lengths = np.maximum(sizes, 0)
    ends, last = _HEAD.itemsize + lengths.cumsum(axis=0), packed.lengths - _VERSION.itemsize
    is_whole = ends[-1] <= last
    last = np.maximum(last, ends[-1])
    return Encoded._make(
        [
            *(
                Nullable(packed.cut(length, skipping=end - length), is_whole & (size >= 0))
                for size, length, end in zip(sizes, lengths, ends, strict=True)
            ),
            Nullable(packed.cut(last - ends[-1], skipping=ends[-1]), is_whole),
            Nullable(packed.cut(_VERSION.itemsize, skipping=last).lines(_VERSION, 1)[:, 0], is_whole),
        ]
    )


def _converted(details: Sequence[RowDetails | None], format: str) -> ByteStrings:
    known = [one for one in details if one]
    features = _written(MAP_FORMATS[format], [one.features for one in known], "features")
    return joined(
        _described(format, (one.id for one in known), features, [one.context for one in known]),
        ByteStrings.of(one.model_id.encode() for one in known),
        ByteStrings.of_lines(np.array([one.model_version for one in known], _VERSION)),
    ).spread(np.array([one is not None for one in details]))
