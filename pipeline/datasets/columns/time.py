"""Reads a column of times as milliseconds since the epoch. A time with no zone is in UTC."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.columns.column import BadCellError, Column, as_text
from driftline.pipeline.datasets.columns.spelling import MISSING, parse_number
from driftline.pipeline.datasets.readers.table import Cells, shown
from driftline.schemas.limits import TIMES

NO_TIME = np.iinfo(np.int64).min

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# As seconds this is the year 5138, and as milliseconds 1973.
_MOST_SECONDS = 1e11
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?")
_ISO = "ISO 8601"


class TimeColumn:
    """Without a format, the first value decides how all are read."""

    def __init__(self, column: Column, time_format: str | None) -> None:
        self.column, self.format = column, time_format

    def read(self, cells: Cells) -> Ints:
        """A missing time is NO_TIME."""
        cells = as_text(cells)
        times = {cell: self._time(cell, cells) for cell in dict.fromkeys(cells)}
        return np.fromiter(map(times.__getitem__, cells), np.int64, len(cells))

    def _time(self, cell: str, cells: Sequence[str]) -> int:
        text = cell.strip()
        if text in MISSING or text in self.column.missing or text == "NaT":
            return NO_TIME
        self.format = self.format or self._format_of(text)
        try:
            time = self._parse(text, self.format)
            if time in TIMES:
                return time
        except (ValueError, OverflowError, re.error):
            pass
        raise BadCellError(
            cells.index(cell),
            f"{shown(text)} is not a time in the format {self.format!r}. Correct it, or give --time-format: "
            "s, ms, us, ns, or a pattern such as '%d/%m/%Y %H:%M'.",
        )

    def _format_of(self, text: str) -> str:
        if _COMPACT_DATE.fullmatch(text):
            return "%Y%m%d" if len(text) == 8 else "%Y%m%d%H%M%S"
        number = parse_number(text, self.column.decimal)
        if number is None:
            return _ISO
        return next(
            (unit for unit, count in _PER_SECOND.items() if abs(number) < _MOST_SECONDS * count), "ns"
        )

    def _parse(self, text: str, time_format: str) -> int:
        if time_format in _PER_SECOND:
            number = parse_number(text, self.column.decimal)
            if number is None:
                raise ValueError(text)
            return round(number * (1000 / _PER_SECOND[time_format]))
        if time_format == _ISO:
            moment = datetime.fromisoformat(text.replace("/", "-").removesuffix(" UTC"))
        else:
            moment = datetime.strptime(text, time_format)
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND
