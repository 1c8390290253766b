"""A column of byte strings in one array, so that messages and rows are built without an object for each piece."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from struct import Struct
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike, NDArray

from driftline.models.inputs.rows import starts_of
from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.numeric.jit import kernel

Bytes = NDArray[np.uint8]


@dataclass(frozen=True, slots=True, eq=False)
class ByteStrings(Sequence[bytes]):
    """Each string is a stretch of `data`. They may overlap, or leave gaps. Nothing checks that they lie within it."""

    data: Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, strings: Iterable[bytes]) -> "ByteStrings":
        if isinstance(strings, cls):
            return strings
        strings = list(strings)
        data = np.frombuffer(bytearray().join(strings), np.uint8)
        return cls.of_items(data, starts_of(np.fromiter(map(len, strings), np.int64, len(strings))))

    @classmethod
    def of_items(cls, items: NDArray[Any], bounds: Ints) -> "ByteStrings":
        """String n has the items from `bounds[n]` up to `bounds[n + 1]`."""
        bounds = bounds * items.itemsize
        return cls(_as_bytes(items), bounds[:-1], bounds[1:] - bounds[:-1])

    @classmethod
    def of_lines(cls, lines: NDArray[Any]) -> "ByteStrings":
        """A string for each line of a matrix, or for each item of a vector."""
        return cls.of_items(_as_bytes(lines), np.arange(len(lines) + 1) * lines[:1].nbytes)

    @classmethod
    def repeated(cls, string: bytes, count: int) -> "ByteStrings":
        data = np.frombuffer(bytearray(string), np.uint8)
        return cls(data, np.zeros(count, np.int64), np.full(count, len(string)))

    @classmethod
    def concatenate(cls, columns: Sequence["ByteStrings"]) -> "ByteStrings":
        """The strings of one column after those of another."""
        data = np.concatenate([column.items(np.uint8)[0] for column in columns])
        return cls.of_items(data, starts_of(np.concatenate([column.lengths for column in columns])))

    def __len__(self) -> int:
        return len(self.starts)

    def __iter__(self) -> Iterator[bytes]:
        layout = b"%ds" * len(self) % tuple(self.lengths.tolist())
        first = self.starts.min(initial=len(self.data))  # so that a run from the middle is not copied
        moved = ByteStrings(self.data[first:], self.starts - first, self.lengths)
        return iter(Struct(layout).unpack(moved.items(np.uint8)[0].data))

    @overload
    def __getitem__(self, which: int) -> bytes: ...
    @overload
    def __getitem__(self, which: slice | Ints | Flags) -> "ByteStrings": ...
    def __getitem__(self, which: int | slice | Ints | Flags) -> "bytes | ByteStrings":
        if isinstance(which, slice | np.ndarray):
            return ByteStrings(self.data, self.starts[which], self.lengths[which])
        return self.data[self.starts[which] :][: self.lengths[which]].tobytes()

    def cut(self, lengths: Ints | int, skipping: Ints | int = 0) -> "ByteStrings":
        """At most so many bytes of each string, after those that are skipped. Neither may be negative."""
        skipping = np.minimum(skipping, self.lengths)
        return ByteStrings(self.data, self.starts + skipping, np.minimum(lengths, self.lengths - skipping))

    def where(self, is_kept: Flags) -> "ByteStrings":
        """The others become empty."""
        return ByteStrings(self.data, self.starts, self.lengths * is_kept)

    def spread(self, has_one: Flags) -> "ByteStrings":
        """These strings at the places that are true, and an empty one at each other place."""
        starts, lengths = np.zeros((2, len(has_one)), np.int64)
        starts[has_one], lengths[has_one] = self.starts, self.lengths
        return ByteStrings(self.data, starts, lengths)

    def grouped(self, bounds: Ints) -> "ByteStrings":
        """Those from `bounds[n]` up to `bounds[n + 1]` as one."""
        data, own_bounds = self.items(np.uint8)
        return ByteStrings.of_items(data, own_bounds[bounds])

    def items(self, dtype: DTypeLike) -> tuple[NDArray[Any], Ints]:
        """The reverse of `of_items`. The items may be a view of `data`."""
        bounds, data = starts_of(self.lengths), self.data
        if not np.array_equal(bounds[:-1], self.starts):
            data = np.empty(bounds[-1], np.uint8)
            self._copy_to(data, bounds[:-1])
        return data[: bounds[-1]].view(dtype), bounds // np.dtype(dtype).itemsize

    def lines(self, dtype: DTypeLike, least_width: int = 0) -> NDArray[Any]:
        """A matrix with a line for each string. The shorter ones are padded with zeros."""
        size = np.dtype(dtype).itemsize
        matrix = np.zeros((len(self), max(-(-self.lengths.max(initial=0) // size), least_width)), dtype)
        self._copy_to(_as_bytes(matrix), np.arange(len(self)) * matrix[:1].nbytes)
        return matrix

    def _copy_to(self, target: Bytes, places: Ints) -> None:
        _copy(target, places, self.data, self.starts, self.lengths)


def joined(*columns: ByteStrings | bytes) -> ByteStrings:
    """String n is the columns' strings n, end to end. Plain bytes stand for a column of them."""
    count = next(len(column) for column in columns if isinstance(column, ByteStrings))
    every = [one if isinstance(one, ByteStrings) else ByteStrings.repeated(one, count) for one in columns]
    if any(len(column) != count for column in every):
        raise ValueError("The columns differ in length.")
    lengths = reduce(np.add, (column.lengths for column in every))
    bounds = starts_of(lengths)
    data, places = np.empty(bounds[-1], np.uint8), bounds[:-1].copy()
    for column in every:
        column._copy_to(data, places)
        places += column.lengths
    return ByteStrings(data, bounds[:-1], lengths)


def _as_bytes(array: NDArray[Any]) -> Bytes:
    return np.require(array, requirements=("C", "W")).reshape(-1).view(np.uint8)


@kernel
def _copy(target: Bytes, places: Ints, data: Bytes, starts: Ints, lengths: Ints) -> None:
    for row in range(len(places)):
        to, source = (
            np.uint64(places[row]),
            np.uint64(starts[row]),
        )  # unsigned, so that the loop is vectorised
        for position in range(np.uint64(lengths[row])):
            target[to + position] = data[source + position]
