"""Reads one feature's cells as numbers or as categories, the same in every block."""

import logging
from collections.abc import Callable, Collection, Sequence
from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftline.models.inputs.booleans import MARKS
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.pipeline.datasets.columns import spelling
from driftline.pipeline.datasets.columns.column import SAMPLE, ColumnReader, as_strings, with_nulls
from driftline.pipeline.datasets.columns.lists import holds_lists, read_lists
from driftline.pipeline.datasets.columns.spelling import LETTERS, MISSING, is_number
from driftline.pipeline.datasets.readers.table import NUMBER, TEXT, BadCellError, Cells, Sheet, shown
from driftline.schemas.records.table import Coded

log = logging.getLogger(__name__)

_MOST_CODES, _FEW_WORDS, _MANY_TEXTS = 20, 10, 100


class FeatureColumn(ColumnReader):
    """Its kind is fixed by the first block in which it has a value."""

    _rows, _is_checked, _holds_lists, _holds_letters = 0, False, False, False
    mark: str | None = None  # if its numbers were written as booleans
    _are_codes: bool | None = None  # whether most values are a few capitals, as countries and regions are

    def __init__(
        self,
        sheet: Sheet,
        index: int,
        flags: Collection[str],
        missing: frozenset[str],
        count_known: Callable[[Sequence[str]], int],
    ) -> None:
        super().__init__(sheet, index, flags, missing)
        self._count_known = count_known

    def read(self, cells: Cells) -> Floats | Coded | list[Any]:
        numbers = None if self.kind == TEXT or self._has_gaps else self._plain_numbers(cells)
        if numbers is None and self.kind != TEXT and pa.types.is_string(cells.type):
            self._has_gaps, numbers = True, self._plain_numbers(with_nulls(cells, MISSING | self._missing))
        if numbers is not None:
            self.kind = self.kind or (NUMBER if np.isfinite(numbers).any() else None)
            return self._without_missing(numbers)
        if self._are_codes is None:
            self._look_at_first(with_nulls(as_strings(cells), MISSING | self._missing).drop_null())
        nulls = spelling.NULLS if self.forced or self._are_codes else MISSING
        texts, indexes, is_missing = self._distinct(cells, nulls)
        if self._holds_lists:
            lists = read_lists(pc.if_else(is_missing, None, texts))
            return list(map(lists.__getitem__, indexes.tolist()))
        is_settled = self.forced or self._is_typed or self._is_checked or self.kind == NUMBER
        if not (is_settled or is_missing.all()):
            self._infer_kind(texts, indexes, ~is_missing)
        self._rows += len(cells)
        if self.kind == TEXT:
            return Coded(pc.if_else(is_missing, "", texts).to_pylist(), indexes)
        values = list(map(self._number, words := texts.to_pylist()))
        self.mark = self.mark or next(filter(None, map(MARKS.get, words)), None)
        if None in values:
            raise self._not_a_number(texts, indexes, values.index(None))
        return self._without_missing(np.array(values))[indexes]

    def _look_at_first(self, cells: Cells) -> None:
        if not len(words := cells[:SAMPLE]):
            return
        self._are_codes = 2 * pc.match_substring_regex(words, "^[A-Z]{2,5}$").true_count > len(words)
        if self._is_typed or self.kind != self.forced:
            return
        if holds_lists(words) and not self._was_learned_whole(words.unique().to_pylist()):
            self.kind, self._holds_lists = TEXT, True
        elif set(words.unique().to_pylist()) <= LETTERS.keys() and self._index in self._sheet.only_letters():
            self.kind, self._holds_letters = self.kind or NUMBER, True
            if self.kind == TEXT:
                remedy = "If a topic has true and false there, leave out the flag that keeps them text"
                log.warning(
                    "Column %s holds only t and f, which are read as codes. %s.", shown(self.name), remedy
                )

    def _was_learned_whole(self, texts: list[str]) -> bool:
        """Among many texts, one match could be chance, as a model holds only hashes."""
        return self._count_known(texts) > (len(texts) > _MANY_TEXTS)

    def _without_missing(self, numbers: Floats) -> Floats:
        missing = [number for number in map(self._parsed, self._missing) if number is not None]
        return np.where(np.isin(numbers, missing), np.nan, numbers) if missing else numbers

    def _number(self, cell: str) -> float | None:
        if (number := self._parsed(cell)) is not None:
            return number
        word = cell.strip()
        is_missing = word.lower() in spelling.NO_NUMBER or word in self._missing
        is_letter = self._holds_letters and word in LETTERS
        return np.nan if is_missing else LETTERS[word] if is_letter else spelling.BOOLEANS.get(word.lower())

    def _infer_kind(self, texts: Cells, indexes: Ints, is_word: Flags) -> None:
        """Fix the kind if it is still open, and warn once if categories seem the wrong reading."""
        is_numeric, has_fractions = np.zeros(len(texts), bool), False
        candidates = np.flatnonzero(
            is_word & np.asarray(pc.match_substring_regex(texts, spelling.MAY_BE_NUMBER))
        )
        for index, text in zip(candidates.tolist(), texts.take(candidates).to_pylist(), strict=True):
            number = self._number(text)
            # A number with the other decimal mark is no word: it is reported when the column is read.
            is_word[index] = number is None and not is_number(text)
            if not is_word[index] and (number is None or isfinite(number)):
                is_numeric[index] = True
                has_fractions |= number is None or not number.is_integer()
        words, numbers, first_word = is_word.sum(), is_numeric.sum(), int(is_word.argmax())  # different ones
        word_cells, number_cells = is_word[indexes].sum(), is_numeric[indexes].sum()
        share, few_numbers = word_cells / max(word_cells + number_cells, 1), numbers <= _MOST_CODES
        # Codes (2, 4, 5more) and identifiers are text. Measurements with a few words among them are refused.
        codes = few_numbers and (share >= 0.5 or (not has_fractions and word_cells > 1 and share >= 0.02))
        if self.kind is None and words and numbers and not (codes or (words > _FEW_WORDS and share >= 0.1)):
            raise self._not_a_number(texts, indexes, first_word)
        self.kind = self.kind or (NUMBER if numbers and not words else TEXT)
        is_mixed = numbers and words and (words <= _FEW_WORDS or (has_fractions and not few_numbers))
        if numbers > max(_MOST_CODES, 4 * words):
            is_mixed = self._rows >= SAMPLE  # the mapping warns of a start that is mostly numbers
        if self.kind == TEXT and is_mixed:
            log.warning(
                "Column %s is read as categories, but mixes numbers with %s; --missing or --text-column settles it.",
                *(shown(self.name), shown(texts[first_word].as_py()) if words else "earlier words"),
            )
        # Many words and hardly a number leave no doubt, whatever later blocks hold.
        self._is_checked = bool(is_mixed or (words > _MOST_CODES and word_cells > 5 * number_cells))

    def _not_a_number(self, texts: Cells, indexes: Ints, index: int) -> BadCellError:
        cell = texts[index].as_py().strip()
        fix = (
            "give the right --decimal mark"
            if is_number(cell)
            else "give it to --missing if it means no value"
        )
        problem = f"{shown(cell)} is not a number, as the column's other values are"
        remedy = f"Correct it, {fix}, or give the column to --text-column or --drop-column"
        return BadCellError((indexes == index).argmax(), self.name, f"{problem}. {remedy}")
