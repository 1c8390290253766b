"""Types a file's columns of ids, labels and times. What the values mean is left to the mapping."""

import logging
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from driftline.models.inputs.rows import BLANKS
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.values import plain
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.pipeline.datasets.columns.spelling import MISSING, NULLS, may_mean_never, parse_number
from driftline.pipeline.datasets.readers.table import NUMBER, TEXT, BadCellError, Cells, Sheet, shown
from driftline.schemas.records.table import Coded
from driftline.schemas.records.times import TIMES, UNITS, USUAL_TEXT, compact_format, unit_by_size

log = logging.getLogger(__name__)

SAMPLE = 1_000  # cells that show how a column is written
# Not 01 or 5%, which are names. Not digits alone, which need no change and may be too long for a float.
_OTHER_NUMBER_FORM = re.compile(r"(?!0\d|\d+$)[-+.,\deE]+")
_SPREADSHEET_DAYS = range(36_526, 51_136)  # the years 2000 to 2039
_DIGITS = {"%Y": r"(19|20)\d\d", "%y": r"\d\d", "%m": "(0[1-9]|1[0-2])", "%d": r"(0[1-9]|[12]\d|3[01])"}
_DIGITS |= {"%H": r"([01]\d|2[0-3])", "%M": r"[0-5]\d", "%S": r"[0-5]\d"}
_AMBIGUOUS_DATES = ("%y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S")


class ColumnReader:
    """`flags` are the mapping's that match it, and `missing` is more spellings of "no value"."""

    def __init__(self, sheet: Sheet, index: int, flags: Collection[str], missing: frozenset[str]) -> None:
        self.name, self._index, self._sheet, self._missing = sheet.names[index], index, sheet, missing
        self.forced = TEXT if "categorical" in flags else NUMBER if "numeric" in flags else None
        self.kind, self._is_typed = self.forced or sheet.kinds.get(index), index in sheet.kinds
        self._has_gaps = False  # or padding; then the plainest conversion would only fail again

    def _distinct(self, cells: Cells, missing: frozenset[str]) -> tuple[Cells, Ints, Flags]:
        """The different texts, each row's index into them, and which of them are missing."""
        encoded = as_strings(cells).dictionary_encode()
        texts = pc.utf8_trim_whitespace(encoded.dictionary) if self._sheet.padded else encoded.dictionary
        # Typed text has a null of its own.
        usual = BLANKS if self._is_typed and self.kind == TEXT else missing
        is_missing = pc.is_in(texts, pa.array(usual | self._missing, pa.string()))
        return texts, encoded.indices.to_numpy(), is_missing.to_numpy(zero_copy_only=False)

    def _plain_numbers(self, cells: Cells) -> Floats | None:
        """With NaN for null, if each cell is a number in the plainest form. This is the fast path."""
        if pa.types.is_temporal(cells.type):
            cells = cells.cast(pa.timestamp("ms")).cast(pa.int64())
        if self._sheet.decimal == "," and pa.types.is_string(cells.type):
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        with suppress(pa.ArrowInvalid):
            return np.asarray(cells.cast(pa.float64(), safe=False))
        return None

    def _parsed(self, text: str) -> float | None:
        return parse_number(text, self._sheet.decimal)


class IdColumn(ColumnReader):
    def read(self, cells: Cells) -> Any:
        """Refuses floats that have lost digits, as topics do: two ids could have become one."""
        texts = as_strings(cells if self._is_typed else with_nulls(cells, NULLS | self._missing))
        is_rounded = pc.match_substring_regex(texts, r"^\d[.,]\d+[eE]\+\d\d$")
        if pa.types.is_floating(cells.type):
            is_rounded = pc.greater_equal(pc.abs(cells), 2.0**53)
        if is_rounded.true_count:
            problem = "the id is a float that has lost digits. Save the ids as text"
            raise BadCellError(pc.index(is_rounded, True).as_py(), self.name, problem)
        # pandas makes floats of a column of whole numbers that has a gap.
        are_floats = not pc.match_substring_regex(texts, r"^(-?\d+[.,]0+)?$").false_count
        return (pc.replace_substring_regex(texts, r"[.,]0+$", "") if are_floats else texts).to_pylist()


class LabelColumn(ColumnReader):
    """In a column of numbers, 1 and 1e0 are one class. The first block with a label decides which it is."""

    are_quantities, _noted = False, BLANKS

    def read(self, cells: Cells) -> Any:
        if self.are_quantities and not self._missing and (amounts := self._plain_numbers(cells)) is not None:
            if np.isinf(amounts).any():
                raise BadCellError(np.isinf(amounts).argmax(), self.name, "the label is not a finite number")
            return amounts
        texts, indexes, is_missing = self._distinct(cells, BLANKS if self.forced == TEXT else MISSING)
        for text in set(map(str.strip, texts.filter(is_missing).to_pylist())) - self._noted - self._missing:
            self._noted |= {text}
            if not self.are_quantities:
                remedy = "If it is a class, give the column to --text-column"
                log.warning("The label %s is read as missing. %s.", shown(text), remedy)
        numbers = {text: self._parsed(text) for text in texts.filter(~is_missing).to_pylist()}
        finite = {text: number for text, number in numbers.items() if number is not None and isfinite(number)}
        if self.kind is None and numbers:
            self.kind = NUMBER if len(finite) == len(numbers) else TEXT
        labels = {text: text for text in numbers}
        for text, number in finite.items():
            if self.are_quantities or (self.kind == NUMBER and _OTHER_NUMBER_FORM.fullmatch(text)):
                labels[text] = code_text(number)
        return Coded([labels.get(text, "") for text in texts.to_pylist()], indexes)


class TimeColumn(ColumnReader):
    """Converts the forms that pyarrow reads quickly, and hands on the others as text.

    Without a format, the first block that has a time shows whether its numbers are counts, and in what unit.
    """

    format: str | None = None
    unit: str | None = None
    has_zone = False

    def read(self, cells: Cells) -> Any:
        if pa.types.is_timestamp(cells.type):
            self.format = USUAL_TEXT
            is_local = self.has_zone and not cells.type.tz
            return plain(cells.to_pylist()) if is_local else cells.to_numpy(zero_copy_only=False)
        cells = with_nulls(as_strings(cells), MISSING | self._missing | {"NaT"})
        self.format = self.format or self._detect_format(cells)
        if self.format in UNITS and (numbers := self._plain_numbers(cells)) is not None:
            times = np.round(numbers * (UNITS[self.format] / 10**6))
            if not ((times < TIMES.start) | (times >= TIMES.stop)).any():
                return times.astype("datetime64[ms]")
        for zone in (None, "UTC") if self.format == USUAL_TEXT and not self.has_zone else ():
            with suppress(pa.ArrowInvalid):  # pyarrow takes times that all have a zone, or that all lack one
                cells.drop_null()[:1].cast(kind := pa.timestamp("us", zone))  # a failure is slow, so try one
                return cells.cast(kind).to_numpy(zero_copy_only=False).astype("datetime64[ms]")
        return cells.to_pylist()

    def _detect_format(self, cells: Cells) -> str | None:
        texts = cells.drop_null().unique()[:SAMPLE].to_pylist()
        texts = [text for text in texts if not may_mean_never(text)]
        if not texts or (number := self._parsed(texts[0])) is None:
            return USUAL_TEXT if texts else None
        patterns = list(filter(None, map(compact_format, texts)))
        if self.unit or 2 * len(patterns) >= len(texts):
            return self.unit or patterns[0]
        if pattern := next((pattern for pattern in _AMBIGUOUS_DATES if _are_dates(texts, pattern)), None):
            problem = f"{shown(texts[0])} could be a date or a count since 1970"
            remedy = f"Give --time-format: a pattern such as {pattern!r}, or s, ms, us or ns"
            raise BadCellError(cells.to_pylist().index(texts[0]), self.name, f"{problem}. {remedy}")
        if all(_SPREADSHEET_DAYS.start <= (self._parsed(one) or 0) < _SPREADSHEET_DAYS.stop for one in texts):
            remedy = "If it holds a spreadsheet's day numbers, save them as dates"
            log.warning("Column %s is read as seconds. %s.", shown(self.name), remedy)
        return unit_by_size(number)


def _are_dates(texts: Sequence[str], pattern: str) -> bool:
    """Whether the column's different values are dates in this pattern of digits, rather than counts."""
    if not all(map(re.compile(re.sub("%.", lambda code: _DIGITS[code[0]], pattern)).fullmatch, texts)):
        return False
    # Ten digits are also today's seconds since 1970, and a few of those can fit by chance.
    return pattern != "%y%m%d%H%M" or (len(texts) >= 30 and int(max(texts)) - int(min(texts)) >= 200)


def as_strings(cells: Cells) -> Cells:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.string()).fill_null("")
    numbers, indexes = np.unique(cells.to_numpy(zero_copy_only=False), return_inverse=True)
    return pa.array([code_text(one) if isfinite(one) else "" for one in numbers.tolist()]).take(indexes)


def with_nulls(cells: Cells, missing: frozenset[str]) -> Cells:
    """Text without its padding, and null in place of these missing values."""
    cells = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(is_missing, None, cells) if is_missing.true_count else cells
