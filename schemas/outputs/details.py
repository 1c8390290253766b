"""What a waiting row keeps only for its outcome. Its maps are written once, in the format of the outcomes.

    format (u8) | sizes of the id, the features and the context, or -1 for none (i32) | those three
    the model's id | its version (u64)

Earlier releases stored a JSON list of the same five values. Numbers are little-endian.
"""

from collections.abc import Sequence
from itertools import repeat
from struct import Struct
from struct import error as StructError
from typing import Any, NamedTuple

import orjson

from driftline.schemas.messages import FeatureBatch, PredictionBatch
from driftline.schemas.outputs.maps import MAP_FORMATS, MapFormat

_HEAD, _VERSION = Struct("<Biii"), Struct("<Q")
_TAGS = {"avro": 1, "json": 2}
_FORMATS = {tag: MAP_FORMATS[name] for name, tag in _TAGS.items()}

# A row's id, the entries of its features and of its context, and the model's id and version.
Encoded = tuple[bytes | None, bytes | None, bytes | None, bytes | None, int | None]
_NOTHING: Encoded = (None,) * 5


class RowDetails(NamedTuple):
    id: str
    features: dict[str, Any] | None  # by name, with categories as text; None if they came without
    context: dict[str, Any] | None
    model_id: str  # of the model that predicted it
    model_version: int


def describe_rows(batch: FeatureBatch, format: str) -> list[bytes]:
    """The start of each row's details: all that is known before it is predicted."""
    maps, ids = MAP_FORMATS[format], list(map(str.encode, batch.ids))
    features: Sequence[bytes | None]
    try:
        features = maps.of_rows(batch.rows)
    except (KeyError, ValueError):  # `--repartition` copied them before their names or texts were kept
        features = [None] * len(batch)
    contexts = [
        None if one is None else maps.write(one, "context") for one in batch.context or [None] * len(batch)
    ]
    sizes = ([-1 if one is None else len(one) for one in column] for column in (features, contexts))
    heads = map(_HEAD.pack, repeat(_TAGS[format]), map(len, ids), *sizes)
    return [
        head + row_id + (entries or b"") + (context or b"")
        for head, row_id, entries, context in zip(heads, ids, features, contexts, strict=True)
    ]


def pack_details(described: Sequence[bytes], predictions: PredictionBatch) -> list[bytes]:
    versions = predictions.versions.astype("<u8").view("V8").tolist()
    return list(map(predictions.model_id.encode().join, zip(described, versions, strict=True)))


def encoded_details(packed: Sequence[bytes], format: str) -> list[Encoded]:
    """With their maps in this format. A row that has no details has None for each."""
    maps, tag = MAP_FORMATS[format], bytes([_TAGS[format]])
    return [_split(one) if one[:1] == tag else _converted(unpack_details(one), maps) for one in packed]


def unpack_details(packed: bytes) -> RowDetails | None:
    """None if there are none. Restoring does not parse a million of these, so damage shows only here."""
    values: list[Any]
    try:
        if maps := _FORMATS.get(packed[0]):
            row_id, features, context, model_id, version = _split(packed)
            values = [
                None if row_id is None else row_id.decode(),
                None if features is None else maps.read(features, "features"),
                None if context is None else maps.read(context, "context"),
                None if model_id is None else model_id.decode(),
                version,
            ]
        else:
            values = orjson.loads(packed)
    except (EOFError, IndexError, ValueError):
        return None
    match values:
        case [str(), dict() | None, dict() | None, str(), int()]:
            return RowDetails(*values)
    return None


def _split(packed: bytes) -> Encoded:
    try:
        _, id_size, features_size, context_size = _HEAD.unpack_from(packed)
    except StructError:
        return _NOTHING
    features = _HEAD.size + id_size
    context = features + features_size if features_size > 0 else features
    model = context + context_size if context_size > 0 else context
    if model + _VERSION.size > len(packed):
        return _NOTHING
    return (
        packed[_HEAD.size : features],
        packed[features:context] if features_size >= 0 else None,
        packed[context:model] if context_size >= 0 else None,
        packed[model:-8],
        int.from_bytes(packed[-8:], "little"),
    )


def _converted(details: RowDetails | None, maps: MapFormat) -> Encoded:
    if details is None:
        return _NOTHING
    return (
        details.id.encode(),
        None if details.features is None else maps.write(details.features, "features"),
        None if details.context is None else maps.write(details.context, "context"),
        details.model_id.encode(),
        details.model_version,
    )
