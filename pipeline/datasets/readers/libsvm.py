"""LibSVM: a label, then INDEX:VALUE for each feature that is not zero."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
import pyarrow as pa

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.pipeline.datasets.readers.table import NUMBER, Block, Sheet, block_rows, check_width, shown

_Row = tuple[int, str, dict[int, float]]


def read_libsvm(open_lines: Callable[[], Iterator[str]]) -> Sheet:
    """Reads twice: a feature that is left out is zero, not missing, so every row needs the full width."""
    first, last, count = 1, 0, 0
    for _, _, values in _rows(open_lines()):
        first, last, count = min([first, *values]), max([last, *values]), count + 1
        check_width(last + 1 - first, MAX_FEATURES)
    names = [*map(str, range(first, last + 1)), "label"]
    blocks = _blocks(_rows(open_lines()), first, last + 1)
    return Sheet("LibSVM", names, blocks, dict.fromkeys(range(len(names) - 1), NUMBER), total_rows=count)


def _rows(lines: Iterator[str]) -> Iterator[_Row]:
    for number, line in enumerate(lines, 1):
        if not (words := line.partition("#")[0].split()):
            continue
        label = "" if ":" in words[0] else words.pop(0)
        values: dict[int, float] = {}
        for word in words:
            index, _, value = word.partition(":")
            try:
                if index.isdecimal() and int(index) not in values:
                    values[int(index)] = float(value)
                elif index != "qid":
                    raise ValueError(word)
            except ValueError as error:
                raise BadInputError(
                    f"line {number}: {shown(word)} is not INDEX:NUMBER, or repeats an index. "
                    "Correct it, or give the --file-format if this is not LibSVM."
                ) from error
        yield number, label, values


def _blocks(rows: Iterator[_Row], first: int, end: int) -> Iterator[Block]:
    while batch := list(islice(rows, block_rows(end))):
        lines, labels, cells = zip(*batch, strict=True)
        matrix = np.zeros((len(batch), end))
        for row, values in zip(matrix, cells, strict=True):
            row[list(values)] = list(values.values())
        yield Block([pa.array(column) for column in (*matrix.T[first:], labels)], lines)
