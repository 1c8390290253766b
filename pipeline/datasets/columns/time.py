"""Reads a column of times as milliseconds since the epoch."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import tzinfo

import numpy as np
import pyarrow as pa

from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.datasets.columns.column import (
    BadCellError,
    Column,
    as_text,
    plain_numbers,
    with_nulls,
)
from driftline.pipeline.datasets.columns.spelling import MISSING, parse_number
from driftline.pipeline.datasets.readers.table import Cells, shown
from driftline.schemas.records.times import (
    TIMES,
    UNITS,
    USUAL_TEXT,
    compact_format,
    in_zone,
    parse_time,
    unit_by_size,
)

log = logging.getLogger(__name__)

NO_TIME = np.iinfo(np.int64).min

_HALF_AN_HOUR = 1_800_000
_SPREADSHEET_DAYS = (36_526, 51_136)  # the years 2000 to 2039
_DIGITS = {"%Y": r"(19|20)\d\d", "%y": r"\d\d", "%m": "(0[1-9]|1[0-2])", "%d": r"(0[1-9]|[12]\d|3[01])",
    "%H": r"([01]\d|2[0-3])", "%M": r"[0-5]\d", "%S": r"[0-5]\d"}  # fmt: skip
# Digits that could mean several dates.
_AMBIGUOUS_DATES = ("%y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S")


class TimeColumn:
    """Without a format, the first block that has a time decides how all are read."""

    def __init__(
        self, column: Column, time_format: str | None, unit: str | None, zone: tzinfo | None
    ) -> None:
        """`unit` applies only if there is no format, and the column turns out to hold numbers."""
        self.column, self.format, self._unit = column, time_format, unit
        self._zone, self._last = zone, TIMES.start
        self._has_gaps = bool(column.missing)

    def read(self, cells: Cells, after: Ints | None = None) -> Ints:
        """A missing time is NO_TIME. For labels, `after` is the times of their rows."""
        times = self._read(cells)
        if isinstance(times, list) and self._zone:
            for row, time in enumerate(times):
                # Of an hour that comes twice, a row has the one nearer to the row above, and a label the first
                # that is not before its row.
                near = self._last if after is None else int(after[row]) + _HALF_AN_HOUR
                times[row] = self._last = in_zone(time, self._zone, near)
        return np.asarray(times, np.int64)

    def _read(self, cells: Cells) -> Ints | list[int]:
        """A list has each time with its type, which says whether it has a zone."""
        if pa.types.is_timestamp(cells.type):
            self.format = USUAL_TEXT
        else:
            if self.format and not self._has_gaps:
                if (times := self._all_at_once(as_text(cells))) is not None:
                    return times
                self._has_gaps = True
            cells = with_nulls(as_text(cells), MISSING | self.column.missing | {"NaT"})
        if cells.null_count == len(cells):
            return np.full(len(cells), NO_TIME)
        self.format = self.format or self._detect_format(cells)
        times = self._all_at_once(cells)
        return self._one_by_one(cells.cast(pa.string()), self.format) if times is None else times

    def _all_at_once(self, cells: Cells) -> Ints | None:
        """The fast path, for plain numbers and ISO 8601. None if a cell needs a closer look."""
        times: Floats | Ints | None = None
        if self.format in UNITS and (numbers := plain_numbers(cells, self.column.decimal)) is not None:
            times = np.round(numbers * (UNITS[self.format] / 10**6))
        elif self.format == USUAL_TEXT and not self._zone:
            times = _iso_times(cells)
        is_null = cells.is_null().to_numpy(zero_copy_only=False)
        if times is None or not (is_null | ((times >= TIMES.start) & (times < TIMES.stop))).all():
            return None
        return np.where(is_null, NO_TIME, times).astype(np.int64)

    def _one_by_one(self, cells: Cells, time_format: str) -> list[int]:
        texts = cells.to_pylist()
        times: dict[str | None, int] = {None: NO_TIME}
        for text in filter(None, dict.fromkeys(texts)):
            with suppress(ValueError):
                times[text] = self._parse(text, time_format)
            if text not in times:
                expected = (
                    "that can be read in only one way"
                    if time_format == USUAL_TEXT
                    else f"in the format {time_format!r}"
                )
                raise BadCellError(
                    texts.index(text),
                    f"{shown(text)} is not a time {expected}. Correct it, or give "
                    "--time-format: s, ms, us, ns, or a pattern such as '%d/%m/%Y %H:%M'.",
                )
        return list(map(times.__getitem__, texts))

    def _detect_format(self, cells: Cells) -> str:
        texts = cells.drop_null().unique().to_pylist()
        texts = [text for text in texts if text != "0"] or texts  # some exports write that for "never"
        number = parse_number(texts[0], self.column.decimal)
        if number is None:
            return USUAL_TEXT
        if self._unit:
            return self._unit
        patterns = list(filter(None, map(compact_format, texts)))
        if 2 * len(patterns) >= len(texts):  # a wrong date among them is reported
            return patterns[0]
        pattern = next((pattern for pattern in _AMBIGUOUS_DATES if _are_dates(texts, pattern)), None)
        if pattern is None:
            if all(
                _SPREADSHEET_DAYS[0] <= (parse_number(text, self.column.decimal) or 0) < _SPREADSHEET_DAYS[1]
                for text in texts
            ):
                log.warning(
                    "Column %s is read as seconds. If it holds a spreadsheet's day numbers, save them as dates.",
                    shown(self.column.name),
                )
            return unit_by_size(number)
        raise BadCellError(
            cells.to_pylist().index(texts[0]),
            f"{shown(texts[0])} could be a date or a count since 1970. Give --time-format: a pattern such as "
            f"{pattern!r}, or s, ms, us or ns.",
        )

    def _parse(self, text: str, time_format: str) -> int:
        number = parse_number(text, self.column.decimal) if time_format in UNITS else None
        return parse_time(text if number is None else number, time_format)


def _are_dates(texts: Sequence[str], pattern: str) -> bool:
    """Whether the column's different values are dates in this pattern of digits, rather than counts."""
    fits = re.compile(re.sub("%.", lambda code: _DIGITS[code[0]], pattern)).fullmatch
    if not all(map(fits, texts)):
        return False
    # Ten digits are also today's seconds since 1970, and a few of those can fit by chance.
    return pattern != "%y%m%d%H%M" or (len(texts) >= 30 and int(max(texts)) - int(min(texts)) >= 200)


def _iso_times(cells: Cells) -> Ints | None:
    """Null gives any number. pyarrow takes either times that all have a zone, or times that all lack one."""
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # A failure is slow, so one cell is tried first.
            cells.drop_null()[:1].cast(pa.timestamp("us", zone))
            microseconds: Ints = cells.cast(pa.timestamp("us", zone)).cast(pa.int64()).fill_null(0).to_numpy()
            return microseconds // 1000
    return None
