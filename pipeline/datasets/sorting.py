"""Sorts tables by their column `time` in bounded memory: sorted runs go to a temporary file, and are merged.

Rows of the same time keep their order. Input that is in order makes one run, which needs no merge.
"""

from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np
import pyarrow as pa

from driftline.models.errors import DriftlineError
from driftline.models.numeric.arrays import Ints

ArrowTable = Any
_Run = list[tuple[int, int]]  # where each of its pieces starts in the file, and its size

RUN_BYTES, PIECE_BYTES, MERGED_AT_ONCE = 16 << 20, 1 << 20, 32
_UNCOMPRESSED_BYTES = 256 << 20  # compression takes a tenth of the time of reading, so small files have none


class SortedByTime:
    """Reads all of the tables at once. It can then be iterated any number of times."""

    def __init__(self, tables: Iterable[ArrowTable]) -> None:
        self.rows = 0
        self.steps_back = self.longest_step_back = 0  # from one row's time to the next one's, as they came
        self._file = TemporaryFile()  # noqa: SIM115  (it lives as long as this object)
        self._runs: list[_Run] = []
        last = 0
        for table in _at_least(self._counted(tables), RUN_BYTES):
            table = _in_order(table)
            if not self._runs or _times(table)[0] < last:
                self._runs.append([])
            self._runs[-1] += self._write(table)
            last = _times(table)[-1]
        while len(self._runs) > MERGED_AT_ONCE:
            groups = (
                self._runs[at : at + MERGED_AT_ONCE] for at in range(0, len(self._runs), MERGED_AT_ONCE)
            )
            self._runs = [
                [piece for one in self._merged(runs) for piece in self._write(one)] for runs in groups
            ]

    def __iter__(self) -> Iterator[ArrowTable]:
        return self._merged(self._runs)

    def __del__(self) -> None:
        self._file.close()

    def _counted(self, tables: Iterable[ArrowTable]) -> Iterator[ArrowTable]:
        before = np.empty(0, np.int64)
        for table in filter(len, tables):
            steps = -np.diff(np.concatenate((before, _times(table))))
            self.rows, before = self.rows + len(table), _times(table)[-1:]
            self.steps_back += int((steps > 0).sum())
            self.longest_step_back = int(steps.max(initial=self.longest_step_back))
            yield table

    def _write(self, table: ArrowTable) -> _Run:
        pieces, rows = [], max(len(table) * PIECE_BYTES // table.nbytes, 1)
        for first in range(0, len(table), rows):
            sink, is_large = pa.BufferOutputStream(), self._file.seek(0, 2) > _UNCOMPRESSED_BYTES
            options = pa.ipc.IpcWriteOptions(compression="lz4" if is_large else None, use_threads=False)
            with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
                writer.write_table(table.slice(first, rows).combine_chunks())
            try:
                pieces.append((self._file.tell(), self._file.write(sink.getvalue())))
                self._file.flush()
            except OSError as error:
                raise DriftlineError(
                    f"Cannot sort the data in {gettempdir()}: {error.strerror}. Set TMPDIR to a folder with room."
                ) from error
        return pieces

    def _read(self, run: _Run) -> Iterator[ArrowTable]:
        for start, size in run:
            self._file.seek(start)
            yield pa.ipc.open_stream(self._file.read(size)).read_all()

    def _merged(self, runs: list[_Run]) -> Iterator[ArrowTable]:
        readers = [self._read(run) for run in runs]
        held = [next(reader) for reader in readers]
        while held:
            # Nothing that is still unread can come before the last row of the piece that ends first.
            ends = [_times(piece)[-1] for piece in held]
            first = int(np.argmin(ends))
            cuts = [
                int(_times(piece).searchsorted(ends[first], "right" if at <= first else "left"))
                for at, piece in enumerate(held)
            ]
            yield _in_order(
                pa.concat_tables(piece[:cut] for piece, cut in zip(held, cuts, strict=True) if cut)
            )
            held = [piece[cut:] for piece, cut in zip(held, cuts, strict=True)]
            for at in reversed([at for at, piece in enumerate(held) if not len(piece)]):
                held[at] = next(readers[at], None)
                if held[at] is None:
                    del held[at], readers[at]


def _times(table: ArrowTable) -> Ints:
    times: Ints = table["time"].to_numpy()
    return times


def _in_order(table: ArrowTable) -> ArrowTable:
    times = _times(table)
    return table if (times[1:] >= times[:-1]).all() else table.take(times.argsort(kind="stable"))


def _at_least(tables: Iterable[ArrowTable], size: int) -> Iterator[ArrowTable]:
    """The same rows, in tables of this many bytes or more, but for the last."""
    held, total = [], 0
    for table in tables:
        held.append(table)
        if (total := total + table.nbytes) >= size:
            yield pa.concat_tables(held)
            held, total = [], 0
    if held:
        yield pa.concat_tables(held)
