"""Writes the maps of many messages at once, in Avro or JSON.

A map is written as its *entries*, without what opens and ends it, so two maps are merged by joining their bytes.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from itertools import pairwise, starmap
from operator import add
from typing import Any, ClassVar

import fastavro
import numpy as np
import orjson
from numpy.typing import NDArray

from driftline.models.inputs.rows import CATEGORY_MASK, MAX_FEATURES, Rows, starts_of
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.schemas.avro import templates

Pieces = NDArray[np.object_]  # of bytes


class MapFormat(ABC):
    name: ClassVar[str]  # as in --format

    @abstractmethod
    def _key(self, name: str) -> bytes: ...

    @abstractmethod
    def _numbers(self, numbers: Floats, in_union: bool) -> Pieces:
        """With `in_union` as values of an outcome's features, of which one that is not finite is null."""

    @abstractmethod
    def _feature(self, value: Any) -> bytes: ...

    @abstractmethod
    def _context(self, value: Any) -> bytes: ...

    @abstractmethod
    def _counted(self, entries: Iterable[bytes], counts: Sequence[int]) -> list[bytes]:
        """Each row's entries, with whatever must say how many they are."""

    @abstractmethod
    def read(self, entries: bytes, field: str) -> dict[str, Any]:
        """An outcome's `features` or `context`."""

    def write(self, values: Mapping[str, Any], field: str) -> bytes:
        """The reverse."""
        value = self._feature if field == "features" else self._context
        entries = b"".join([self._key(name) + value(one) for name, one in values.items()])
        return self._counted([entries], [len(values)])[0]

    def of_matrix(self, names: Sequence[str], numbers: Floats, is_listed: Flags) -> list[bytes]:
        """Per row, the numbers that are listed, under the names of their columns."""
        keys = _pieces(map(self._key, names[: numbers.shape[1]]))[is_listed.nonzero()[1]]
        values = self._numbers(numbers[is_listed].astype(np.float64), in_union=False)
        return self._joined(keys, values, starts_of(is_listed.sum(axis=1)))

    def of_rows(self, rows: Rows) -> list[bytes]:
        """Per row, its features. KeyError or ValueError if the rows lack their names or texts."""
        features = rows.keys & ~np.uint64(CATEGORY_MASK)
        is_text = features != rows.keys
        is_member, with_sets = is_text & np.signbit(rows.values), np.zeros(0, np.int64)
        if is_member.any():
            # A text's words follow it. So a member that begins its feature, or its row, is an item of a set.
            begins = np.append(True, features[1:] != features[:-1])
            begins[rows.starts[:-1][rows.starts[:-1] < len(begins)]] = True
            with_sets = np.unique(rows.starts.searchsorted(np.flatnonzero(is_member & begins), "right") - 1)
        cells = np.flatnonzero(~is_member)
        distinct, places = np.unique(features[cells], return_inverse=True)
        keys = _pieces(self._key(rows.names[key]) for key in distinct.tolist())[places]
        values, is_text = np.empty(len(cells), object), is_text[cells]
        values[~is_text] = self._numbers(rows.values[cells[~is_text]], in_union=True)
        if is_text.any():
            if rows.texts is None:
                raise ValueError("These rows have categories, and were read without keep_texts.")
            texts = rows.texts[cells[is_text]].tolist()
            values[is_text] = _pieces(
                map({text: self._feature(text) for text in set(texts)}.__getitem__, texts)
            )
        entries = self._joined(keys, values, starts_of(~is_member)[rows.starts])
        for row, record in zip(with_sets.tolist(), rows.take(with_sets).records(), strict=True):
            entries[row] = self.write(record, "features")
        return entries

    def _joined(self, keys: Pieces, values: Pieces, starts: Ints) -> list[bytes]:
        pieces = np.column_stack([keys, values]).ravel().tolist()
        spans = starmap(slice, pairwise((2 * starts).tolist()))
        return self._counted(map(b"".join, map(pieces.__getitem__, spans)), np.diff(starts).tolist())


class _Avro(MapFormat):
    """Entries are a block of the map: their count, and then themselves."""

    name = "avro"

    def _key(self, name: str) -> bytes:
        return templates.encoded_name(name)

    def _numbers(self, numbers: Floats, in_union: bool) -> Pieces:
        if not in_union:
            return numbers.astype("<f8").view("V8").astype(object)
        tagged = np.empty(len(numbers), "u1, <f8")
        tagged["f0"], tagged["f1"] = 2, numbers
        pieces = tagged.view("V9").astype(object)
        pieces[~np.isfinite(numbers)] = _pieces([b"\0"])
        return pieces

    def _feature(self, value: Any) -> bytes:
        return templates.feature_value(value)

    def _context(self, value: Any) -> bytes:
        return templates.context_value(value)

    def _counted(self, entries: Iterable[bytes], counts: Sequence[int]) -> list[bytes]:
        sizes = {count: templates.size(count) if count else b"" for count in set(counts)}
        return list(map(add, map(sizes.__getitem__, counts), entries))

    def read(self, entries: bytes, field: str) -> dict[str, Any]:
        values = (
            ["null", "double", "string"]
            if field == "features"
            else ["null", "boolean", "long", "double", "string"]
        )
        record: Any = fastavro.schemaless_reader(BytesIO(entries + b"\0"), {"type": "map", "values": values})
        return dict(record)


class _Json(MapFormat):
    """Each entry has a comma before it."""

    name = "json"

    def _key(self, name: str) -> bytes:
        return _json_key(name)

    def _numbers(self, numbers: Floats, in_union: bool) -> Pieces:
        return _pieces(json_numbers(numbers))

    def _feature(self, value: Any) -> bytes:
        return memoryview(
            orjson.dumps(value)
        ).tobytes()  # each of orjson's results keeps a buffer of kilobytes

    _context = _feature

    def _counted(self, entries: Iterable[bytes], counts: Sequence[int]) -> list[bytes]:
        return list(entries)

    def read(self, entries: bytes, field: str) -> dict[str, Any]:
        return dict(orjson.loads(b"{%b}" % entries[1:]))


MAP_FORMATS: dict[str, MapFormat] = {one.name: one for one in (_Avro(), _Json())}


def json_numbers(values: Floats | Sequence[float | int | None]) -> list[bytes]:
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].split(b",") if len(values) else []


@lru_cache(maxsize=2 * MAX_FEATURES)
def _json_key(name: str) -> bytes:
    return b",%b:" % orjson.dumps(name)


def _pieces(pieces: Iterable[bytes]) -> Pieces:
    return np.fromiter(pieces, object)
