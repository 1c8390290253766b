"""Reads one feature's cells as numbers or as categories, the same in every block."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import isfinite

import numpy as np

from driftline.models.numeric.arrays import Floats
from driftline.pipeline.datasets.columns.column import BadCellError, Column, as_text
from driftline.pipeline.datasets.columns.spelling import BOOLEANS, NO_NUMBER, is_number, parse_number
from driftline.pipeline.datasets.readers.table import Cells, Kind, shown

log = logging.getLogger(__name__)

_MOST_CODES = 20
_FEW_WORDS = 10


@dataclass(slots=True)
class _CellCounts:
    """How often each word and each number occurs in one block. Missing values are not counted."""

    words: Counter[str] = field(default_factory=Counter)
    numbers: Counter[str] = field(default_factory=Counter)
    fractions: bool = False

    def kind(self) -> Kind | None:
        """Codes (2, 4, 5more) and identifiers are text. None for measurements with a few words among them."""
        if not self.words or not self.numbers:
            return Kind.NUMBER if self.numbers else Kind.TEXT
        share = self.words.total() / (self.words.total() + self.numbers.total())
        few_numbers = len(self.numbers) <= _MOST_CODES
        codes = few_numbers and not self.fractions and self.words.total() > 1 and share >= 0.02
        identifiers = len(self.words) > _FEW_WORDS and share >= 0.1
        return Kind.TEXT if codes or identifiers or (few_numbers and share >= 0.5) else None

    def warning(self, declared: bool) -> str | None:
        """Why categories may be the wrong reading."""
        if len(self.numbers) > _MOST_CODES and self.numbers.total() > self.words.total():
            return "holds numbers; --number-column or --text-column settles it"
        are_measurements = self.fractions and len(self.numbers) > _MOST_CODES
        if (
            self.numbers
            and self.words
            and (len(self.words) <= _FEW_WORDS or are_measurements)
            and not declared
        ):
            word = shown(next(iter(self.words)))
            return f"mixes numbers with {word}; --missing or --text-column settles it"
        if len(self.words) > max(_MOST_CODES, 0.9 * self.words.total()):
            return "hardly repeats a value; give an id to --drop-column, and a time to --time-column"
        return None


class FeatureColumn:
    """Its kind is fixed by the first block in which it has a value."""

    def __init__(self, column: Column) -> None:
        self.column, self.kind = column, column.kind
        self._warned = column.forced
        self._missing_numbers = [
            number for text in column.missing if (number := parse_number(text, column.decimal)) is not None
        ]

    def read(self, cells: Cells) -> tuple[Floats, list[str] | None]:
        """(numbers, None) for a numeric column; (indexes, the categories that they index) for text."""
        if self.kind is not Kind.TEXT and (numbers := self._plain_numbers(cells)) is not None:
            if np.isfinite(numbers).any():
                self.kind = Kind.NUMBER
            return self._without_missing(numbers), None
        cells = as_text(cells)
        if self.kind is not Kind.NUMBER:
            self._infer_kind(cells)
        if self.kind is Kind.TEXT:
            return self._categories(cells)
        values = {cell: self._number(cell) for cell in dict.fromkeys(cells)}
        if None in values.values():
            raise self._not_a_number(cells, (cell for cell, value in values.items() if value is None))
        return self._without_missing(np.fromiter(map(values.__getitem__, cells), float, len(cells))), None

    def _plain_numbers(self, cells: Cells) -> Floats | None:
        if isinstance(cells, np.ndarray):
            return cells
        with suppress(ValueError):
            numbers = np.fromiter(map(float, cells), float, len(cells))
            joined = "".join(cells)
            # Python reads 1_0 as ten, and knows nothing of decimal commas.
            if "_" not in joined and not (self.column.decimal == "," and "." in joined):
                return numbers
        return None

    def _without_missing(self, numbers: Floats) -> Floats:
        return np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)

    def _number(self, cell: str) -> float | None:
        number = parse_number(cell, self.column.decimal)
        if number is not None:
            return number
        word = cell.strip()
        if word.lower() in NO_NUMBER or word in self.column.missing:
            return np.nan
        return BOOLEANS.get(word.lower())

    def _categories(self, cells: Sequence[str]) -> tuple[Floats, list[str]]:
        texts = {cell: self.column.text(cell) for cell in dict.fromkeys(cells)}
        categories = {text: None for text in texts.values() if text is not None}
        indexes: dict[str | None, int] = {text: index for index, text in enumerate(categories)}
        codes = {cell: indexes.get(text, np.nan) for cell, text in texts.items()}
        return np.fromiter(map(codes.__getitem__, cells), float, len(cells)), list(categories)

    def _infer_kind(self, cells: Sequence[str]) -> None:
        """Fix the kind if it is still open, and say once if categories seem the wrong reading."""
        if self.kind is Kind.TEXT and self._warned:
            return
        filled = {cell: count for cell, count in Counter(cells).items() if self.column.text(cell) is not None}
        if not filled:
            return
        counted = self._count_cells(filled)
        if self.kind is None:
            self.kind = counted.kind()
        if self.kind is None:
            raise self._not_a_number(cells, counted.words)
        if self.kind is Kind.TEXT and (warning := counted.warning(declared=self.column.kind is Kind.TEXT)):
            log.warning("Column %s is read as categories, but %s.", shown(self.column.name), warning)
            self._warned = True

    def _count_cells(self, counts: Mapping[str, int]) -> _CellCounts:
        counted = _CellCounts()
        for cell, count in counts.items():
            number = self._number(cell)
            # A number with the other decimal mark is no word: it is reported when the column is read.
            if number is None and not is_number(cell):
                counted.words[cell] = count
            elif number is None or isfinite(number):
                counted.numbers[cell] = count
                counted.fractions |= number is None or not number.is_integer()
        return counted

    def _not_a_number(self, cells: Sequence[str], words: Iterable[str]) -> BadCellError:
        cell = next(iter(words))
        remedy = (
            "give the right --decimal mark"
            if is_number(cell)
            else "give it to --missing if it means no value"
        )
        return BadCellError(
            cells.index(cell),
            f"{shown(cell.strip())} is not a number, as the column's other values are. Correct it, {remedy}, "
            "or give the column to --text-column or --drop-column.",
        )
