"""Reads whole batches of Driftline's own Avro features and labels in one compiled loop.

It takes only what is usual and plainly valid. Any other message is left to fastavro, which alone rejects.
Names, categories and labels repeat, so the loop makes them symbols, and Python decodes each once a batch.

Every reader returns the position after what it read. A position past `end` means "not usual", and stays so.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import compress
from operator import itemgetter

import numpy as np

from driftline.models.inputs.limits import MAX_TEXT, BadRecordError
from driftline.models.inputs.rows import MAX_FEATURES, starts_of
from driftline.models.inputs.texts import label_text, number_texts
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.numeric.jit import inlined, kernel
from driftline.schemas.avro.schema import own_schema
from driftline.schemas.avro.table import read_long
from driftline.schemas.byte_strings import Bytes
from driftline.schemas.limits import MAX_MESSAGE_BYTES
from driftline.schemas.messages import FeatureBatch, LabelBatch
from driftline.schemas.records.fields import Field
from driftline.schemas.records.reader import NO_KEY, Cell, RowReader
from driftline.schemas.records.times import TIMES

# The branches of the unions, in the order of the .avsc files.
_MAP, _ARRAY = range(2)
_NULL, _DOUBLE, _LONG, _BOOLEAN, _STRING = range(5)
_LABEL_KINDS = (_STRING, _LONG, _DOUBLE, _BOOLEAN)
# A symbol's columns. A category's bytes run from its feature's name to the end of its text.
_START, _NAME_STOP, _TEXT_START, _STOP, _LAST_MESSAGE = range(5)
_MAX_SLOTS = 1 << 16
_MAX_PROBES = 32
# Arguments, not globals, which numba's cache would keep after their own files changed.
_LIMITS = np.array([MAX_MESSAGE_BYTES, MAX_TEXT, MAX_FEATURES, TIMES.start, TIMES.stop])


class Scan:
    """`usual` marks the messages that were read. The batch holds those alone."""

    def __init__(
        self, header: bytes, messages: Sequence[bytes | None], timestamps: Ints, labels: bool
    ) -> None:
        parts = [message or b"" for message in messages]
        self._data = b"".join(parts)
        bounds = starts_of(np.fromiter(map(len, parts), np.int64, len(parts)))
        data, start = np.frombuffer(self._data, np.uint8), np.frombuffer(header, np.uint8)
        self.usual, self._ids, self._times, self._starts, self._cells, self._values, self._symbols = _scan(
            data, bounds, start, np.array(timestamps, np.int64), labels, _LIMITS
        )

    def features(self, reader: RowReader) -> FeatureBatch | None:
        """None if some text turns out not to be usual, or a code is a number."""
        data, symbols, order = self._data, self._symbols.T.tolist(), self._cells
        try:
            features = [_feature(reader, data[start:stop]) for start, stop in zip(*symbols[:2], strict=True)]
            cells = [
                _cell(reader, feature, None if stop == name_stop else data[start:stop].decode())
                for feature, name_stop, start, stop in zip(features, *symbols[1:4], strict=True)
            ]
            ids = self._id_texts()
        except UnicodeDecodeError:
            return None
        positions, their_cells = _positions(reader, -int(order.min(initial=0)))
        features, cells = features + positions, cells + their_cells
        is_code = [one.is_code and cell[0] == one.key for one, cell in zip(features, cells, strict=True)]
        if any(is_code) and np.array(is_code)[order].any():
            return None
        for feature in dict.fromkeys(compress(features, map(itemgetter(2), cells))):
            reader.doubts.of_texts(feature, (cells[at][2] for at in order.data if features[at] is feature))
        rows = reader.assembled(features, cells, self._starts, order, self._values)
        return FeatureBatch(ids, self._times, rows)

    def labels(self, as_numbers: bool) -> LabelBatch | None:
        try:
            if as_numbers:
                labels = number_texts(self._values)
                return LabelBatch(self._id_texts(), self._times, labels) if labels else None
            texts = [_label(self._data[symbol[_START] : symbol[_STOP]]) for symbol in self._symbols.tolist()]
            return LabelBatch(self._id_texts(), self._times, [texts[cell] for cell in self._cells.tolist()])
        except (BadRecordError, UnicodeDecodeError):
            return None

    def _id_texts(self) -> list[str]:
        return self._ids.tobytes().decode().split("\0")[:-1]


@lru_cache(maxsize=MAX_FEATURES)
def _feature(reader: RowReader, name: bytes) -> Field:
    return reader.own_feature(name.decode())


@lru_cache(maxsize=8)
def _positions(reader: RowReader, width: int) -> tuple[list[Field], list[Cell]]:
    """A list's features, and their cells. They run backwards: position p is the symbol -1 - p."""
    features = list(map(reader.own_feature, reversed(range(width))))
    return features, [_cell(reader, feature, None) for feature in features]


def _cell(reader: RowReader, feature: Field, text: str | None) -> Cell:
    """That of a number has the value 1, and the rows' numbers multiply it."""
    number = feature.key, 1.0, None, ()
    cell = number if text is None else feature.cells.get(text) or reader.cell(feature, text)
    return cell if cell and feature.is_feature else (NO_KEY, 1.0, None, ())


@lru_cache(maxsize=4096)
def _label(field: bytes) -> str:
    return label_text(own_schema("labels").read(b"\0" + field + b"\0", 0)["label"])


@inlined
def _text(data: Bytes, at: int, end: int, longest: int) -> tuple[int, int]:
    size, at = read_long(data, at, end)
    return at, at + size if 0 <= size <= longest else end + 1


@inlined
def _value(data: Bytes, at: int, end: int, kind: int, longest: int) -> tuple[float, int, int]:
    """The number, where its text starts, and the next position."""
    number, start, bits = 1.0, at, 0
    if kind == _DOUBLE and at + 8 <= end:
        for byte in range(8):
            bits |= (data[at + byte] & 0xFF) << 8 * byte
        number, at = np.int64(bits).view(np.float64), at + 8
    elif kind == _LONG:
        bits, at = read_long(data, at, end)
        number = float(bits)
    elif kind == _BOOLEAN and at < end:
        number, at = 1.0 if data[at] else 0.0, at + 1
    elif kind == _STRING:
        start, at = _text(data, at, end, longest)
    elif kind != _NULL:
        at = end + 1
    return number, start, at


@inlined
def _intern(data: Bytes, slots: Ints, symbols: Ints, start: int, name_stop: int, text: int, stop: int) -> int:
    """The symbol of these bytes, or -1 if there is no room. The last slot counts the symbols."""
    code = 0
    for at in range(start, stop):
        code = (code ^ data[at]) * 16_777_619 & 0xFFFFFFFF  # FNV-1a
    for probe in range(_MAX_PROBES):
        slot = ((code ^ code >> 16) + probe) & (len(slots) - 2)
        symbol: int = slots[slot] - 1
        if symbol < 0:
            symbol = int(slots[-1])
            slots[slot] = slots[-1] = symbol + 1
            for column, value in enumerate((start, name_stop, text, stop, -1)):
                symbols[symbol, column] = value
            return symbol
        shift, at = symbols[symbol, _START] - start, start
        if symbols[symbol, _STOP] == stop + shift and symbols[symbol, _NAME_STOP] == name_stop + shift:
            while at < stop and data[at] == data[at + shift]:
                at += 1
            if at == stop:
                return symbol
    return -1


@inlined
def _features(
    data: Bytes,
    at: int,
    end: int,
    slots: Ints,
    symbols: Ints,
    cells: Ints,
    values: Floats,
    used: int,
    limits: Ints,
) -> tuple[int, int]:
    """Appends a row's cells after the `used` ones. Returns the new count and the next position."""
    shape, at = read_long(data, at, end)
    count, at = read_long(data, at, end)
    if shape not in (_MAP, _ARRAY) or not 0 <= count <= limits[2]:
        return used, end + 1
    for position in range(count):
        symbol, name, name_stop = -1 - position, at, at
        if shape == _MAP:
            name, name_stop = _text(data, at, end, limits[1])
        kind, at = read_long(data, name_stop, end)
        number, text, at = _value(data, at, end, kind, limits[1])
        if at > end or (shape == _ARRAY and kind > _DOUBLE):
            return used, end + 1
        if shape == _MAP:
            symbol = _intern(data, slots, symbols, name, name_stop, name_stop, name_stop)
            if symbol < 0 or symbols[symbol, _LAST_MESSAGE] == end:  # a name given twice
                return used, end + 1
            symbols[symbol, _LAST_MESSAGE] = end
            if kind == _STRING:
                symbol = _intern(data, slots, symbols, name, name_stop, text, at)
            if symbol < 0:
                return used, end + 1
        if kind != _NULL:
            cells[used], values[used] = symbol, number
            used += 1
    if count:
        count, at = read_long(data, at, end)
    return used, end + 1 if count else at  # more than one block is not usual


@kernel
def _scan(
    data: Bytes, bounds: Ints, header: Bytes, times: Ints, labels: bool, limits: Ints
) -> tuple[Flags, Bytes, Ints, Ints, Ints, Floats, Ints]:
    room = 16
    while room < min(len(data) // 2, _MAX_SLOTS):
        room *= 2
    slots, symbols = np.zeros(room + 1, np.int64), np.empty((room, 5), np.int64)
    cells, values = np.empty(len(data) // 3, np.int64), np.empty(len(data) // 3)  # none takes under 3 bytes
    usual, starts = np.zeros(len(times), np.bool_), np.zeros(len(times) + 1, np.int64)
    ids = np.empty(len(data), np.uint8)
    rows = id_bytes = 0
    for message in range(len(times)):
        at, end, used = bounds[message], bounds[message + 1], starts[rows]
        fits = len(header) < end - at <= limits[0]
        for byte in header:
            fits = fits and data[at] == byte
            at += 1
        id_start, id_stop = _text(data, at if fits else end, end, limits[1])
        if labels:
            branch, at = read_long(data, id_stop, end)
            kind = _LABEL_KINDS[branch] if 0 <= branch < 4 else -1
            number, _, at = _value(data, at, end, kind, limits[1])
            if at <= end:
                values[used] = number if kind in (_LONG, _DOUBLE) else np.nan
                cells[used] = _intern(data, slots, symbols, id_stop, id_stop, id_stop, at)
                fits, used = cells[used] >= 0, used + 1
        else:
            used, at = _features(data, id_stop, end, slots, symbols, cells, values, used, limits)
        timed, at = read_long(data, at, end)
        time, at = read_long(data, at, end) if timed == 1 else (times[message], at)
        if at != end or timed not in (0, 1) or not limits[3] <= time < limits[4]:
            continue
        for at in range(id_start, id_stop):
            ids[id_bytes + at - id_start] = data[at]
            fits = fits and data[at] != 0  # 0 ends an id
        if fits and id_stop > id_start:
            id_bytes += id_stop - id_start + 1
            ids[id_bytes - 1], usual[message], times[rows], starts[rows + 1] = 0, True, time, used
            rows += 1
    used, known = starts[rows], symbols[: slots[-1]]
    return usual, ids[:id_bytes], times[:rows], starts[: rows + 1], cells[:used], values[:used], known
