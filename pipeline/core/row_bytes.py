"""The one serialised form of a waiting row, in memory, on disk and in the state topic.

A row is a run of sections. Each is a tag and a length, as little-endian 32-bit numbers, and then that many bytes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from driftline.models.inputs.rows import starts_of
from driftline.models.numeric.arrays import Ints
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.join.store.sealed import split

_HEADER = 8
_Bytes = NDArray[np.uint8]


class Section(NamedTuple):
    """One section of some rows, each of which has a stretch of `data`."""

    data: _Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def of_items(cls, items: NDArray[Any], starts: Ints, which: Ints) -> "Section":
        """The rows `which`, if row n has the items from `starts[n]` up to `starts[n + 1]`."""
        first, size = starts[which], items.itemsize
        return cls(_as_bytes(items), first * size, (starts[which + 1] - first) * size)

    @classmethod
    def of_lines(cls, matrix: NDArray[Any], which: Ints) -> "Section":
        size = matrix.shape[1] * matrix.itemsize
        return cls(_as_bytes(matrix), which * size, np.full(len(which), size))

    def items(self, dtype: DTypeLike) -> tuple[NDArray[Any], Ints]:
        """All rows' items in one array, and where each row's start."""
        starts, size = starts_of(self.lengths), self._item_size(dtype)
        joined = np.empty(starts[-1], np.uint8)
        _copy(joined, starts[:-1], *self)
        return joined.view(dtype), starts // size

    def lines(self, dtype: DTypeLike, least_width: int = 0) -> NDArray[Any]:
        """A line a row. The shorter ones are padded with zeros."""
        size = self._item_size(dtype)
        matrix = np.zeros((len(self.starts), max(self.lengths.max(initial=0) // size, least_width)), dtype)
        _copy(_as_bytes(matrix), np.arange(len(matrix)) * (matrix.shape[1] * size), *self)
        return matrix

    def _item_size(self, dtype: DTypeLike) -> int:
        size = np.dtype(dtype).itemsize
        if (self.lengths & (size - 1)).any():
            raise ArchiveError("is damaged: a waiting row has part of a number")
        return size


def pack_rows(sections: Mapping[int, Section]) -> list[bytes]:
    """`sections` go by their tags."""
    starts = starts_of(sum(section.lengths + _HEADER for section in sections.values()))
    joined, places = np.empty(starts[-1], np.uint8), starts[:-1].copy()
    for tag, section in sections.items():
        _write_headers(joined, places, tag, section.lengths)
        _copy(joined, places + _HEADER, *section)
        places += _HEADER + section.lengths
    return split(joined.tobytes(), starts)


def unpack_rows(rows: Sequence[bytes], tags: Sequence[int]) -> dict[int, Section]:
    """A section that a row lacks is empty. Raises ArchiveError."""
    joined = np.frombuffer(bytearray().join(rows), np.uint8)
    starts, lengths = np.zeros((2, len(tags), len(rows)), np.int64)
    if not _find(joined, starts_of(list(map(len, rows))), np.array(tags, np.int64), starts, lengths):
        raise ArchiveError("is damaged: a waiting row is cut short")
    return {tag: Section(joined, starts[place], lengths[place]) for place, tag in enumerate(tags)}


def _as_bytes(array: NDArray[Any]) -> _Bytes:
    return np.require(array, requirements=("C", "W")).reshape(-1).view(np.uint8)


@kernel
def _copy(target: _Bytes, places: Ints, data: _Bytes, starts: Ints, lengths: Ints) -> None:
    for row in range(len(places)):
        to, source = target[places[row] :], data[starts[row] :]
        for position in range(lengths[row]):
            to[position] = source[position]


@kernel
def _write_headers(joined: _Bytes, places: Ints, tag: int, lengths: Ints) -> None:
    for row in range(len(places)):
        for byte in range(_HEADER):
            joined[places[row] + byte] = (tag | lengths[row] << 32) >> 8 * byte & 0xFF


@kernel
def _find(joined: _Bytes, row_starts: Ints, tags: Ints, starts: Ints, lengths: Ints) -> bool:
    """Fill in `starts` and `lengths`, by tag and row. Gives whether every row is whole."""
    for row in range(len(row_starts) - 1):
        place, end = row_starts[row], row_starts[row + 1]
        while place + _HEADER <= end:
            tag = length = np.int64(0)
            for byte in range(4):
                tag |= np.int64(joined[place + byte]) << 8 * byte
                length |= np.int64(joined[place + 4 + byte]) << 8 * byte
            for wanted in range(len(tags)):
                if tags[wanted] == tag:
                    starts[wanted, row], lengths[wanted, row] = place + _HEADER, length
            place += _HEADER + length
        if place != end:
            return False
    return True
