"""What the readers of feature, label and time columns share."""

from dataclasses import dataclass
from math import isfinite

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftline.models.inputs.rows import BLANKS
from driftline.models.inputs.texts import code_text
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.pipeline.datasets.readers.table import Cells, Kind


@dataclass(frozen=True, slots=True)
class Column:
    """What is known about a column before its cells are read."""

    name: str
    kind: Kind | None  # as the file or a flag declares it
    forced: bool  # by a flag
    is_typed: bool  # whether the file declares it, and so has a null of its own
    padded: bool
    decimal: str | None
    missing: frozenset[str]  # from --missing

    def distinct(self, cells: Cells, missing: frozenset[str]) -> "Distinct":
        """The cells as text. `missing` counts unless the file declares text."""
        encoded = as_text(cells).dictionary_encode()
        texts = pc.utf8_trim_whitespace(encoded.dictionary) if self.padded else encoded.dictionary
        usual = BLANKS if self.is_typed and self.kind is Kind.TEXT else missing
        is_missing = pc.is_in(texts, pa.array(usual | self.missing, pa.string()))
        return Distinct(texts, encoded.indices.to_numpy(), is_missing.to_numpy(zero_copy_only=False))


@dataclass(frozen=True, slots=True)
class Distinct:
    """A block's column, dictionary-encoded, so that each different text is interpreted once."""

    texts: Cells  # in order of first appearance
    indexes: Ints  # into `texts`, for each row
    is_missing: Flags  # for each text

    def first_row(self, index: int) -> int:
        return int((self.indexes == index).argmax())


class BadCellError(Exception):
    """The caller adds the line and the column's name."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def as_text(cells: Cells) -> Cells:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string()).fill_null("")
    numbers, indexes = np.unique(cells.to_numpy(zero_copy_only=False), return_inverse=True)
    return pa.array([code_text(number) if isfinite(number) else "" for number in numbers.tolist()]).take(
        indexes
    )


def without_point_zero(cells: Cells) -> Cells:
    """Text, less the .0 of whole numbers if every cell has one, as where pandas has made floats of ids."""
    cells = pc.utf8_trim_whitespace(as_text(cells))
    if pc.match_substring_regex(cells, r"^(-?\d+\.0+)?$").false_count:
        return cells
    return pc.replace_substring_regex(cells, r"\.0+$", "")


def read_ids(cells: Cells) -> list[str]:
    """Refuses floats that have lost digits, as topics do: two ids could have become one."""
    if pa.types.is_floating(cells.type):
        is_rounded = pc.greater_equal(pc.abs(cells), 2.0**53)
    else:
        is_rounded = pc.match_substring_regex(as_text(cells), r"^\s*\d\.\d+[eE]\+\d\d\s*$")
    if is_rounded.true_count:
        raise BadCellError(
            pc.index(is_rounded, True).as_py(),
            "the id is a float that has lost digits. Save the ids as text.",
        )
    ids: list[str] = without_point_zero(cells).to_pylist()
    return ids


def with_nulls(cells: Cells, missing: frozenset[str]) -> Cells:
    """Text without its padding, and null in place of these missing values."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells


def plain_numbers(cells: Cells, decimal: str | None) -> Floats | None:
    """The cells as numbers, with NaN for null, if each is one in the plainest form. This is the fast path."""
    if pa.types.is_temporal(cells.type):
        cells = cells.cast(pa.timestamp("ms")).cast(pa.int64())
    if decimal == "," and pa.types.is_string(cells.type):
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
    try:
        numbers: Floats = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    return numbers
