"""Writes the maps of many messages at once, in Avro or JSON.

A map is written as its *entries*, without what opens and ends it, so two maps are merged by joining their bytes.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import lru_cache
from io import BytesIO
from typing import Any, ClassVar

import fastavro
import numpy as np
import orjson

from driftline.models.inputs.rows import CATEGORY_MASK, MAX_FEATURES, Rows, starts_of
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys
from driftline.schemas.avro import templates
from driftline.schemas.byte_strings import ByteStrings, joined


class MapFormat(ABC):
    name: ClassVar[str]  # as in --format

    @abstractmethod
    def _key(self, name: str) -> bytes: ...

    @abstractmethod
    def _numbers(self, numbers: Floats, in_union: bool) -> ByteStrings:
        """With `in_union` as values of an outcome's features, of which one that is not finite is null."""

    @abstractmethod
    def _texts(self, texts: Sequence[str]) -> ByteStrings:
        """As values of an outcome's features."""

    @abstractmethod
    def _feature(self, value: Any) -> bytes: ...

    @abstractmethod
    def _context(self, value: Any) -> bytes: ...

    @abstractmethod
    def _counted(self, entries: ByteStrings, counts: Ints) -> ByteStrings:
        """Each row's entries, with whatever must say how many they are."""

    @abstractmethod
    def read(self, entries: bytes, field: str) -> dict[str, Any]:
        """An outcome's `features` or `context`."""

    def write(self, maps: Sequence[Mapping[str, Any]], field: str) -> ByteStrings:
        """The reverse."""
        value = self._feature if field == "features" else self._context
        entries = (b"".join([self._key(name) + value(one) for name, one in row.items()]) for row in maps)
        return self._counted(ByteStrings.of(entries), np.fromiter(map(len, maps), np.int64))

    def of_matrix(self, names: Sequence[str], numbers: Floats, is_listed: Flags) -> ByteStrings:
        """Per row, the numbers that are listed, under the names of their columns."""
        keys = ByteStrings.of(map(self._key, names[: numbers.shape[1]]))[is_listed.nonzero()[1]]
        values = self._numbers(numbers[is_listed].astype(np.float64), in_union=False)
        return self._grouped(joined(keys, values), starts_of(is_listed.sum(axis=1)))

    def of_rows(self, rows: Rows) -> ByteStrings:
        """Per row, its features. KeyError or ValueError if the rows lack their names or texts."""
        features = rows.keys & ~np.uint64(CATEGORY_MASK)
        is_text = features != rows.keys
        is_member, has_set = is_text & np.signbit(rows.values), np.zeros(len(rows), bool)
        if is_member.any():
            # A text's words follow it. So a member that begins its feature, or its row, is an item of a set.
            begins = np.append(True, features[1:] != features[:-1])
            begins[rows.starts[:-1][rows.starts[:-1] < len(begins)]] = True
            has_set[rows.starts.searchsorted(np.flatnonzero(is_member & begins), "right") - 1] = True
        cells = np.flatnonzero(~is_member)
        keys = self._keys(features[cells], rows.names)
        is_text = is_text[cells]
        columns = [keys, self._numbers(rows.values[cells[~is_text]], in_union=True).spread(~is_text)]
        if is_text.any():
            if rows.texts is None:
                raise ValueError("These rows have categories, and were read without keep_texts.")
            texts = rows.texts[cells[is_text]].tolist()
            columns.append(self._texts(texts).spread(is_text))
        entries = self._grouped(joined(*columns), starts_of(~is_member)[rows.starts])
        if not has_set.any():
            return entries
        with_sets = self.write(list(rows.take(np.flatnonzero(has_set)).records()), "features")
        return joined(entries.where(~has_set), with_sets.spread(has_set))

    def _keys(self, features: Keys, names: Mapping[int, str]) -> ByteStrings:
        ordered = np.sort(features)  # with the search, several times as fast as np.unique's inverse
        distinct = np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
        keys = ByteStrings.of(self._key(names[feature]) for feature in distinct.tolist())
        return keys[distinct.searchsorted(features)]

    def _grouped(self, entries: ByteStrings, bounds: Ints) -> ByteStrings:
        return self._counted(entries.grouped(bounds), np.diff(bounds))


class _Avro(MapFormat):
    """Entries are a block of the map: their count, and then themselves."""

    name = "avro"

    def _key(self, name: str) -> bytes:
        return templates.encoded_name(name)

    def _numbers(self, numbers: Floats, in_union: bool) -> ByteStrings:
        if not in_union:
            return ByteStrings.of_lines(numbers.astype("<f8"))
        tagged, is_finite = np.empty(len(numbers), "u1, <f8"), np.isfinite(numbers)
        tagged["f0"], tagged["f1"] = 2 * is_finite, numbers
        return ByteStrings.of_lines(tagged).cut(1 + 8 * is_finite)

    def _texts(self, texts: Sequence[str]) -> ByteStrings:
        encoded = ByteStrings.of(map(str.encode, texts))
        return joined(b"\4", templates.long_column(encoded.lengths), encoded)

    def _feature(self, value: Any) -> bytes:
        return templates.feature_value(value)

    def _context(self, value: Any) -> bytes:
        return templates.context_value(value)

    def _counted(self, entries: ByteStrings, counts: Ints) -> ByteStrings:
        return joined(templates.long_column(counts).where(counts > 0), entries)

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

    def _numbers(self, numbers: Floats, in_union: bool) -> ByteStrings:
        return json_numbers(numbers)

    def _texts(self, texts: Sequence[str]) -> ByteStrings:
        return json_values(texts)

    def _feature(self, value: Any) -> bytes:
        return json_value(value)

    _context = _feature

    def _counted(self, entries: ByteStrings, counts: Ints) -> ByteStrings:
        return entries

    def read(self, entries: bytes, field: str) -> dict[str, Any]:
        return dict(orjson.loads(b"{%b}" % entries[1:]))


MAP_FORMATS: dict[str, MapFormat] = {one.name: one for one in (_Avro(), _Json())}


def json_value(value: Any) -> bytes:
    """A copy, because each of orjson's results keeps a buffer of kilobytes."""
    return memoryview(orjson.dumps(value)).tobytes()


def json_values(values: Sequence[Any]) -> ByteStrings:
    """Each of these scalars. An indented list has one on each line, and no JSON string holds a line break."""
    data = np.frombuffer(bytearray(orjson.dumps([*values, 0], option=orjson.OPT_INDENT_2)), np.uint8)
    breaks = np.flatnonzero(data == ord("\n"))[:-1]
    return ByteStrings(data, breaks[:-1] + len("\n  "), np.diff(breaks) - len("\n  ,"))


def json_strings(texts: ByteStrings) -> ByteStrings:
    """Of texts in UTF-8. Most need only their quotes."""
    data = texts.items(np.uint8)[0]
    if ((data < ord(" ")) | (data > ord("~")) | (data == ord('"')) | (data == ord("\\"))).any():
        return json_values([text.decode(errors="replace") for text in texts])
    return joined(b'"', texts, b'"')


def json_numbers(numbers: Floats | Ints | Flags) -> ByteStrings:
    text = orjson.dumps(np.ascontiguousarray(numbers), option=orjson.OPT_SERIALIZE_NUMPY)
    data = np.frombuffer(bytearray(text), np.uint8)
    marks = np.concatenate(([0], np.flatnonzero(data == ord(",")), [len(data) - 1]))
    return ByteStrings(data, marks[:-1] + 1, np.diff(marks) - 1)[: len(numbers)]


@lru_cache(maxsize=2 * MAX_FEATURES)
def _json_key(name: str) -> bytes:
    return b",%b:" % orjson.dumps(name)
