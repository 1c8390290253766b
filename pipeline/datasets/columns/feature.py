"""Reads one feature's cells as numbers or as categories, the same in every block."""

import logging
from dataclasses import dataclass
from math import isfinite

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftline.models.numeric.arrays import Floats
from driftline.pipeline.datasets.columns.column import (
    BadCellError,
    Column,
    Distinct,
    as_text,
    plain_numbers,
    with_nulls,
)
from driftline.pipeline.datasets.columns.spelling import (
    BOOLEANS,
    MAY_BE_NUMBER,
    MISSING,
    NO_NUMBER,
    NULLS,
    is_number,
    parse_number,
)
from driftline.pipeline.datasets.readers.table import Cells, Kind, shown
from driftline.schemas.records.table import Coded

log = logging.getLogger(__name__)

_MOST_CODES = 20
_FEW_WORDS = 10
_SAMPLE = 1_000


@dataclass(frozen=True, slots=True)
class _CellCounts:
    """The words and the numbers in one block. Missing values are neither."""

    words: int  # different ones
    word_cells: int
    numbers: int
    number_cells: int
    has_fractions: bool
    first_word: int  # an index into the distinct texts

    def kind(self) -> Kind | None:
        """Codes (2, 4, 5more) and identifiers are text. None for measurements with a few words among them."""
        if not self.words or not self.numbers:
            return Kind.NUMBER if self.numbers else Kind.TEXT
        share = self.word_cells / (self.word_cells + self.number_cells)
        few_numbers = self.numbers <= _MOST_CODES
        codes = few_numbers and not self.has_fractions and self.word_cells > 1 and share >= 0.02
        identifiers = self.words > _FEW_WORDS and share >= 0.1
        return Kind.TEXT if codes or identifiers or (few_numbers and share >= 0.5) else None

    def is_mixed(self, is_at_start: bool) -> bool:
        """Whether categories may be the wrong reading. The mapping warns of a start that is mostly numbers."""
        if self.numbers > max(_MOST_CODES, 4 * self.words):
            return not is_at_start
        are_measurements = self.has_fractions and self.numbers > _MOST_CODES
        return bool(self.numbers and self.words and (self.words <= _FEW_WORDS or are_measurements))


class FeatureColumn:
    """Its kind is fixed by the first block in which it has a value."""

    def __init__(self, column: Column) -> None:
        self.column, self.kind = column, column.kind
        self._is_checked, self._rows = column.kind is not None, 0
        self._are_codes = column.forced or None
        self._has_gaps = False  # or padding; then the plainest conversion would only fail again
        self._missing_numbers = [
            number for text in column.missing if (number := parse_number(text, column.decimal)) is not None
        ]

    def read(self, cells: Cells) -> Floats | Coded:
        if self.kind is not Kind.TEXT and (numbers := self._plain_numbers(cells)) is not None:
            if np.isfinite(numbers).any():
                self.kind = Kind.NUMBER
            return self._without_missing(numbers)
        distinct = self.column.distinct(cells, NULLS if self._holds_codes(cells) else MISSING)
        if self.kind is None or (self.kind is Kind.TEXT and not self._is_checked):
            self._infer_kind(distinct)
        self._rows += len(cells)
        if self.kind is Kind.TEXT:
            return Coded(pc.if_else(distinct.is_missing, "", distinct.texts).to_pylist(), distinct.indexes)
        values = list(map(self._number, distinct.texts.to_pylist()))
        if None in values:
            raise _not_a_number(distinct, values.index(None))
        return self._without_missing(np.array(values))[distinct.indexes]

    def _holds_codes(self, cells: Cells) -> bool:
        """Whether most values are a few capitals, as countries and regions are."""
        if self._are_codes is None and len(
            words := with_nulls(as_text(cells[:_SAMPLE]), MISSING).drop_null()
        ):
            self._are_codes = 2 * pc.match_substring_regex(words, "^[A-Z]{2,5}$").true_count > len(words)
        return bool(self._are_codes)

    def _plain_numbers(self, cells: Cells) -> Floats | None:
        numbers = None if self._has_gaps else plain_numbers(cells, self.column.decimal)
        if numbers is None and pa.types.is_string(cells.type):
            self._has_gaps = True
            numbers = plain_numbers(with_nulls(cells, MISSING | self.column.missing), self.column.decimal)
        return numbers

    def _without_missing(self, numbers: Floats) -> Floats:
        if not self._missing_numbers:
            return numbers
        return np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)

    def _number(self, cell: str) -> float | None:
        number = parse_number(cell, self.column.decimal)
        if number is not None:
            return number
        word = cell.strip()
        if word.lower() in NO_NUMBER or word in self.column.missing:
            return np.nan
        return BOOLEANS.get(word.lower())

    def _infer_kind(self, distinct: Distinct) -> None:
        """Fix the kind if it is still open, and warn once if categories seem the wrong reading."""
        if distinct.is_missing.all():
            return
        counts = self._count_cells(distinct)
        self.kind = self.kind or counts.kind()
        if self.kind is None:
            raise _not_a_number(distinct, counts.first_word)
        word = distinct.texts[counts.first_word].as_py()
        if self.kind is Kind.TEXT and counts.is_mixed(self._rows < _SAMPLE):
            log.warning(
                "Column %s is read as categories, but mixes numbers with %s; --missing or --text-column settles it.",
                *(shown(self.column.name), shown(word) if counts.words else "earlier words"),
            )
            self._is_checked = True
        # Many words and hardly a number leave no doubt, whatever later blocks hold.
        self._is_checked |= counts.words > _MOST_CODES and counts.word_cells > 5 * counts.number_cells

    def _count_cells(self, distinct: Distinct) -> _CellCounts:
        is_word, is_numeric, has_fractions = ~distinct.is_missing, np.zeros(len(distinct.texts), bool), False
        may_be_number = pc.match_substring_regex(distinct.texts, MAY_BE_NUMBER).to_numpy(zero_copy_only=False)
        candidates = np.flatnonzero(is_word & may_be_number)
        for index, text in zip(candidates.tolist(), distinct.texts.take(candidates).to_pylist(), strict=True):
            number = self._number(text)
            # A number with the other decimal mark is no word: it is reported when the column is read.
            is_word[index] = number is None and not is_number(text)
            if not is_word[index] and (number is None or isfinite(number)):
                is_numeric[index] = True
                has_fractions |= number is None or not number.is_integer()
        cells = np.bincount(distinct.indexes)
        return _CellCounts(
            int(is_word.sum()),
            int(cells[is_word].sum()),
            int(is_numeric.sum()),
            int(cells[is_numeric].sum()),
            has_fractions,
            int(is_word.argmax()),
        )


def _not_a_number(distinct: Distinct, index: int) -> BadCellError:
    cell = distinct.texts[index].as_py().strip()
    remedy = (
        "give the right --decimal mark" if is_number(cell) else "give it to --missing if it means no value"
    )
    return BadCellError(
        distinct.first_row(index),
        f"{shown(cell)} is not a number, as the column's other values are. Correct it, {remedy}, "
        "or give the column to --text-column or --drop-column.",
    )
