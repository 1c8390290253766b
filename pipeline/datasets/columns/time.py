"""Types a column of times where that is quick. Any other text goes on as it is, for the mapping to read."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from driftline.models.inputs.values import plain
from driftline.pipeline.datasets.columns.column import (
    BadCellError,
    Column,
    as_text,
    plain_numbers,
    with_nulls,
)
from driftline.pipeline.datasets.columns.spelling import MISSING, parse_number
from driftline.pipeline.datasets.readers.table import Cells, shown
from driftline.schemas.records.times import TIMES, UNITS, USUAL_TEXT, compact_format, unit_by_size

log = logging.getLogger(__name__)

_SPREADSHEET_DAYS = (36_526, 51_136)  # the years 2000 to 2039
_DIGITS = {"%Y": r"(19|20)\d\d", "%y": r"\d\d", "%m": "(0[1-9]|1[0-2])", "%d": r"(0[1-9]|[12]\d|3[01])",
    "%H": r"([01]\d|2[0-3])", "%M": r"[0-5]\d", "%S": r"[0-5]\d"}  # fmt: skip
# Digits that could mean several dates.
_AMBIGUOUS_DATES = ("%y%m%d", "%Y%m", "%d%m%Y", "%m%d%Y", "%y%m%d%H", "%y%m%d%H%M", "%y%m%d%H%M%S")
_SAMPLE = 1_000


class TimeCells:
    """Without a format, the first block that has a time shows whether its numbers are counts, and in what unit."""

    def __init__(self, column: Column, time_format: str | None, unit: str | None, has_zone: bool) -> None:
        self.column, self.format, self._unit, self._has_zone = column, time_format, unit, has_zone
        self._has_gaps = bool(column.missing)

    def read(self, cells: Cells) -> Any:
        if pa.types.is_timestamp(cells.type):
            self.format = USUAL_TEXT
            is_local = self._has_zone and not cells.type.tz
            return list(map(plain, cells.to_pylist())) if is_local else cells.to_numpy(zero_copy_only=False)
        cells = as_text(cells)
        if self.format and not self._has_gaps and (times := self._all_at_once(cells)) is not None:
            return times
        self._has_gaps = self._has_gaps or bool(self.format)  # then the plain attempt would only fail again
        cells = with_nulls(cells, MISSING | self.column.missing | {"NaT"})
        self.format = self.format or self._detect_format(cells)
        return cells.to_pylist() if (times := self._all_at_once(cells)) is None else times

    def _all_at_once(self, cells: Cells) -> Any:
        if self.format in UNITS and (numbers := plain_numbers(cells, self.column.decimal)) is not None:
            times = np.round(numbers * (UNITS[self.format] / 10**6))
            if not ((times < TIMES.start) | (times >= TIMES.stop)).any():
                return times.astype("datetime64[ms]")
        for zone in (None, "UTC") if self.format == USUAL_TEXT and not self._has_zone else ():
            with suppress(pa.ArrowInvalid):  # pyarrow takes times that all have a zone, or that all lack one
                cells.drop_null()[:1].cast(
                    pa.timestamp("us", zone)
                )  # a failure is slow, so one is tried first
                return (
                    cells.cast(pa.timestamp("us", zone))
                    .to_numpy(zero_copy_only=False)
                    .astype("datetime64[ms]")
                )
        return None

    def _detect_format(self, cells: Cells) -> str | None:
        # Some exports write 0 for "never".
        texts = [text for text in cells.drop_null().unique()[:_SAMPLE].to_pylist() if text != "0"]
        if not texts or (number := parse_number(texts[0], self.column.decimal)) is None:
            return USUAL_TEXT if texts else None
        patterns = list(filter(None, map(compact_format, texts)))
        if self._unit or 2 * len(patterns) >= len(texts):
            return self._unit or patterns[0]
        if pattern := next((pattern for pattern in _AMBIGUOUS_DATES if _are_dates(texts, pattern)), None):
            raise BadCellError(
                cells.to_pylist().index(texts[0]),
                f"{shown(texts[0])} could be a date or a count since 1970. Give --time-format: a pattern such as "
                f"{pattern!r}, or s, ms, us or ns.",
            )
        if all(
            _SPREADSHEET_DAYS[0] <= (parse_number(text, self.column.decimal) or 0) < _SPREADSHEET_DAYS[1]
            for text in texts
        ):
            log.warning(
                "Column %s is read as seconds. If it holds a spreadsheet's day numbers, save them as dates.",
                shown(self.column.name),
            )
        return unit_by_size(number)


def _are_dates(texts: Sequence[str], pattern: str) -> bool:
    """Whether the column's different values are dates in this pattern of digits, rather than counts."""
    fits = re.compile(re.sub("%.", lambda code: _DIGITS[code[0]], pattern)).fullmatch
    if not all(map(fits, texts)):
        return False
    # Ten digits are also today's seconds since 1970, and a few of those can fit by chance.
    return pattern != "%y%m%d%H%M" or (len(texts) >= 30 and int(max(texts)) - int(min(texts)) >= 200)
