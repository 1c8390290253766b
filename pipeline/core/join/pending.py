"""What is kept of each waiting row, by its slot in the ledger."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftline.models.inputs.rows import Rows, starts_of
from driftline.models.numeric.arrays import Floats32, Ints

Guesses = NDArray[np.int16]  # per row, the classes that SENT, MAJORITY and LAST_LABEL gave it, or -1
SENT, MAJORITY, LAST_LABEL = range(3)

# What a row counts for against the cap on bytes, beside its memo. Changing these changes which rows a redo
# evicts.
BYTES_PER_ROW = 128
BYTES_PER_CELL = 16

_MAX_SHARED_LAYOUTS = 4096
_USED_OF_FIRST_LINE = 2  # lanes of a memo


class PendingRows(NamedTuple):
    rows: Rows
    memos: Floats32
    guesses: Guesses


class WaitingRows:
    """One `bytes` a row holds its values and then its memo. Rows with the same keys share them."""

    def __init__(self) -> None:
        self._keys = np.empty(0, object)
        self._bodies = np.empty(0, object)
        self._guesses: Guesses = np.empty((0, 3), np.int16)
        self._layouts: dict[bytes, bytes] = {}

    def put(self, slots: Ints, kept: PendingRows, which: Ints) -> None:
        """Keep the rows `which` of `kept`."""
        if not len(slots):
            return
        self._make_room(int(slots.max()) + 1)
        if len(self._layouts) > _MAX_SHARED_LAYOUTS:
            self._layouts.clear()
        keys, values, share = kept.rows.keys.tobytes(), kept.rows.values.tobytes(), self._layouts.setdefault
        starts = kept.rows.starts * 8
        spans = list(map(slice, starts[which].tolist(), starts[which + 1].tolist()))
        memos = kept.memos[which].reshape(len(which), -1).take(_used_cells(kept.memos.shape[1:]), axis=1)
        memo_bytes = memos.view(f"V{memos[0].nbytes}").ravel().tolist()
        self._keys[slots] = _objects([share(layout := keys[span], layout) for span in spans])
        self._bodies[slots] = _objects(
            [values[span] + memo for span, memo in zip(spans, memo_bytes, strict=True)]
        )
        self._guesses[slots] = kept.guesses[which]

    def get(self, slots: Ints, memo_shape: tuple[int, int]) -> PendingRows:
        keys, bodies = self._keys[slots].tolist(), self._bodies[slots].tolist()
        lengths = list(map(len, keys))
        cells = _used_cells(memo_shape)
        memo_size = 4 * len(cells)
        pairs = list(zip(bodies, lengths, strict=True))
        values = bytearray().join([body[:length] for body, length in pairs])
        used = b"".join([body[length:].ljust(memo_size, b"\0") for body, length in pairs])
        rows = Rows(
            starts_of(lengths) // 8,
            np.frombuffer(bytearray().join(keys), np.uint64),
            np.frombuffer(values, np.float64),
        )
        memos = np.zeros((len(slots), math.prod(memo_shape)), np.float32)
        memos[:, cells] = np.frombuffer(used, np.float32).reshape(-1, len(cells))
        return PendingRows(rows, memos.reshape(-1, *memo_shape), self._guesses[slots])

    def drop(self, slots: Ints) -> None:
        self._keys[slots] = self._bodies[slots] = None

    def blank_memos(self, slots: Ints) -> None:
        """Forget what the voters said: another model has taken their place."""
        for slot in slots.tolist():
            self._bodies[slot] = self._bodies[slot][: len(self._keys[slot])]

    def _make_room(self, size: int) -> None:
        if size > len(self._keys):
            for column in (self._keys, self._bodies, self._guesses):
                column.resize((size + size // 16, *column.shape[1:]), refcheck=False)


def _used_cells(memo_shape: tuple[int, ...]) -> Ints:
    lines, lanes = memo_shape
    return np.concatenate([np.arange(min(lanes, _USED_OF_FIRST_LINE)), np.arange(lanes, lines * lanes)])


def _objects(items: list[bytes]) -> NDArray[np.object_]:
    # Left to itself, numpy would make fixed-width strings of them and strip their trailing zeros.
    return np.fromiter(items, object, len(items))
