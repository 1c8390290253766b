"""What every file reader yields: blocks of cells that are not yet interpreted."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_FEATURES

# A pyarrow Array: of text, or of numbers or times where the format has those. Null and "" are missing.
Cells = Any
NumberedRow = tuple[int, Sequence[str]]

# A file may have columns beside its features: the label, times, and those to be dropped.
MAX_COLUMNS = MAX_FEATURES + 100
_BLOCK_CELLS, _LATER_BLOCKS = 100_000, 4
LONG_BYTES, _USUAL_CELL_BYTES = 2 << 20, 16  # a block holds about this much beyond the size of usual cells
NUMBER, TEXT = "number", "text"  # the kinds of column


class BadCellError(Exception):
    """Its arguments are the row's position in its block, the column's name, and the problem."""


@dataclass(frozen=True, slots=True)
class Block:
    columns: Sequence[Cells]
    lines: Any  # where each row is in the file: a sequence, or an array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, span: slice) -> "Block":
        return Block([cells[span] for cells in self.columns], self.lines[span])

    @property
    def long_bytes(self) -> int:
        """What long texts and lists add to its size. Their words take many times as much."""
        return max(sum(cells.nbytes - _USUAL_CELL_BYTES * len(self) for cells in self.columns), 0)

    def pieces(self) -> Iterator["Block"]:
        """The same rows, in blocks of up to about LONG_BYTES."""
        rows = len(self) // (1 + self.long_bytes // LONG_BYTES) + 1
        return (self[first : first + rows] for first in range(0, len(self), rows))


@dataclass(frozen=True, slots=True)
class Sheet:
    form: str  # how the file was understood, in a few words
    names: Sequence[str]  # "0", "1", ... where the file has none
    blocks: Iterator[Block]
    kinds: Mapping[int, str] = field(default_factory=dict)  # of the columns whose kind the file declares
    padded: bool = False  # whether spaces around a cell are layout
    decimal: str | None = None  # None when the file has shown no decimal mark
    missing: tuple[str, ...] = ()  # what the file says that it writes for "no value"
    total_rows: int | None = None
    line_word: str = "line"
    only_letters: Callable[[], set[int]] = set  # reads ahead, for the columns that hold only t and f


@contextmanager
def cell_errors(line_word: str, lines: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except BadCellError as error:
        row, name, problem = error.args
        raise BadInputError(f"{line_word} {lines[row]}, column {shown(name)}: {problem}.") from None


def block_rows(width: int, is_first: bool = True) -> int:
    """Blocks are sized by cells, to bound memory. Later ones are larger, as a text is hashed once a block."""
    return max(_BLOCK_CELLS // width, 50) * (1 if is_first else _LATER_BLOCKS)


def blocks_of(rows: Iterable[NumberedRow], width: int, limit: int | None) -> Iterator[Block]:
    rows = islice(rows, limit)
    while True:
        # One flat list: thousands of live rows would keep the garbage collector busy.
        cells, lines, room = list[str](), [], LONG_BYTES
        for line, row in islice(rows, block_rows(width)):
            cells += row
            lines.append(line)
            if (room := room - len("".join(row)) + _USUAL_CELL_BYTES * width) < 0:
                break
        if not lines:
            return
        yield Block([pa.array(cells[column::width], pa.string()) for column in range(width)], np.array(lines))


def even_blocks(blocks: Iterable[Block], width: int) -> Iterator[Block]:
    """The same rows in blocks of `block_rows`, so that how a file was read does not decide a column's kind."""
    size, held = block_rows(width), list[Block]()
    for block in blocks:
        while len(block) >= (wanted := size - sum(map(len, held))):
            yield _joined([*held, block[:wanted]])
            held, block, size = [], block[wanted:], block_rows(width, is_first=False)
        held.append(block)
        if sum(one.long_bytes for one in held) > LONG_BYTES:
            yield _joined(held)
            held = []
    if any(held):
        yield _joined(held)


def _joined(blocks: Sequence[Block]) -> Block:
    columns = zip(*(block.columns for block in blocks), strict=True)
    return Block(list(map(pa.concat_arrays, columns)), np.concatenate([block.lines for block in blocks]))


def check_width(columns: int, most: int = MAX_COLUMNS) -> None:
    if columns > most:
        limit = f"the limit is {MAX_FEATURES:,} features"
        raise BadInputError(f"there are at least {columns:,} columns, and {limit}. Save the file with fewer.")


def positions(width: int) -> list[str]:
    return [str(position) for position in range(width)]


def shown(text: str) -> str:
    """A file's text, made short and safe for a terminal."""
    return repr(text if len(text) <= 40 else text[:40] + "...")


def listed(texts: Sequence[str], most: int = 8) -> str:
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(shown, texts[:most])) + rest
