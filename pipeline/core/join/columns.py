"""Columns that hold a value for each waiting row, by the row's slot in the index.

A value is one `bytes`, so a slot without a row costs a pointer, and a snapshot can share the values.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from driftline.models.inputs.rows import Rows, starts_of
from driftline.models.numeric.arrays import Ints

_MAX_SHARED_LAYOUTS = 4096


class BytesColumn:
    """A slot that was never set holds no bytes."""

    def __init__(self) -> None:
        self._values = np.empty(0, object)

    def put_bytes(self, slots: Ints, values: Sequence[bytes]) -> None:
        self._reach(slots)
        # Left to itself, numpy would make fixed-width strings of them and strip their trailing zeros.
        self._values[slots] = np.fromiter(values, object, len(values))

    def get_bytes(self, slots: Ints) -> list[bytes]:
        self._reach(slots)
        values: list[bytes] = self._values[slots].tolist()
        return values

    def drop(self, slots: Ints) -> None:
        self._values[slots[slots < len(self._values)]] = b""

    def frozen(self) -> Self:
        """A copy that later changes do not reach."""
        frozen = copy(self)
        frozen._values = self._values.copy()
        return frozen

    def _reach(self, slots: Ints) -> None:
        if len(slots) and (size := int(slots.max()) + 1) > (before := len(self._values)):
            self._values.resize(size + size // 16, refcheck=False)
            self._values[before:] = b""


class MatrixColumn(BytesColumn):
    """A line of numbers a row. Lines that differ in length are padded with zeros when they are read together."""

    def __init__(self, dtype: DTypeLike = np.float32) -> None:
        super().__init__()
        self._dtype = np.dtype(dtype)

    def put(self, slots: Ints, matrix: NDArray[Any]) -> None:
        if not matrix.size:
            self.drop(slots)
            return
        lines = np.ascontiguousarray(matrix, self._dtype)
        self.put_bytes(slots, lines.view(f"V{lines[0].nbytes}").ravel().tolist())

    def get(self, slots: Ints) -> NDArray[Any]:
        if not len(self._values):
            return np.zeros((len(slots), 0), self._dtype)
        lines = self.get_bytes(slots)
        sizes = set(map(len, lines))
        size = max(sizes, default=0)
        if sizes != {size}:
            lines = [line.ljust(size, b"\0") for line in lines]
        return np.frombuffer(bytearray().join(lines), self._dtype).reshape(
            len(lines), size // self._dtype.itemsize
        )


class FixedColumn:
    """A few small numbers a row, which take less memory in one array."""

    def __init__(self, dtype: DTypeLike, width: int) -> None:
        self._values = np.zeros((0, width), dtype)

    def put(self, slots: Ints, matrix: NDArray[Any]) -> None:
        if len(slots) and (size := int(slots.max()) + 1) > len(self._values):
            self._values.resize((size + size // 16, self._values.shape[1]), refcheck=False)
        self._values[slots] = matrix

    def get(self, slots: Ints) -> NDArray[Any]:
        return self._values[slots]

    def frozen(self) -> Self:
        frozen = copy(self)
        frozen._values = self._values.copy()
        return frozen


class RowsColumn:
    """The rows' cells. Rows with the same keys share them."""

    def __init__(self) -> None:
        self._keys, self._values = BytesColumn(), BytesColumn()
        self._layouts: dict[bytes, bytes] = {}

    def put(self, slots: Ints, rows: Rows, which: Ints) -> None:
        """Keep the rows `which` of `rows`."""
        if not len(slots):
            return
        if len(self._layouts) > _MAX_SHARED_LAYOUTS:
            self._layouts.clear()
        keys, values, share = rows.keys.tobytes(), rows.values.tobytes(), self._layouts.setdefault
        starts = rows.starts * 8
        spans = list(map(slice, starts[which].tolist(), starts[which + 1].tolist()))
        self._keys.put_bytes(slots, [share(layout := keys[span], layout) for span in spans])
        self._values.put_bytes(slots, [values[span] for span in spans])

    def get(self, slots: Ints) -> Rows:
        keys = self._keys.get_bytes(slots)
        return Rows(
            starts_of(list(map(len, keys))) // 8,
            np.frombuffer(bytearray().join(keys), np.uint64),
            np.frombuffer(bytearray().join(self._values.get_bytes(slots)), np.float64),
        )

    def drop(self, slots: Ints) -> None:
        self._keys.drop(slots)
        self._values.drop(slots)

    def frozen(self) -> "RowsColumn":
        frozen = RowsColumn()
        frozen._keys, frozen._values = self._keys.frozen(), self._values.frozen()
        return frozen
