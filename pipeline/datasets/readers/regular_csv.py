"""Splits regular delimited text with pyarrow, which is several times faster than the `csv` module.

Text is regular if each line is one row of data. Then the two give the same cells, and line numbers need no
bookkeeping. Blank lines, comments, totals, repeated headers and cells of several lines are irregular.
"""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from driftline.pipeline.datasets.readers.layout import Layout
from driftline.pipeline.datasets.readers.table import Block


class RegularCsv:
    def __init__(self, delimiter: str, layout: Layout, special_first_cells: Iterable[str]) -> None:
        """A line is irregular if its first cell matches one of these patterns."""
        self._width, self._delimiter = layout.width, delimiter
        mark, padding = re.escape(delimiter), r'["\s\pZ\x0b\x1c-\x1f\x85\x{feff}]'
        starts = list(special_first_cells)
        if layout.header:
            names = (re.escape(name.replace('"', '""')) for name in layout.header[:2])
            starts.append(f"{padding}*{mark}{padding}*".join(names))
        blank = rf"(?:{mark}|{padding})*\n"
        self._irregular = rf"(?im)^(?:{blank}|{padding}*(?:{'|'.join(starts)}){padding}*(?:{mark}|$))"
        self._well_quoted = rf'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)(?:[\n{mark}]|$))*$'

    def split(self, text: str, first_line: int) -> Block | None:
        """None if the text is irregular."""
        if self._delimiter == " " or not self._delimiter.isascii():
            return None
        data = text.encode()
        whole = pa.array([data]).view(pa.string())
        if _matches(whole, self._irregular) or ('"' in text and not _matches(whole, self._well_quoted)):
            return None
        most_columns = text.count(self._delimiter, 0, text.find("\n") + 1 or None) + 1
        as_text = {f"f{column}": pa.string() for column in range(most_columns)}
        try:
            table = csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True),
                csv.ParseOptions(delimiter=self._delimiter),
                csv.ConvertOptions(column_types=as_text, check_utf8=False),
            )
        except pa.ArrowInvalid:  # rows of different widths
            return None
        columns = [column.combine_chunks() for column in table.columns]
        if len(columns) < self._width or any(_matches(extra, ".") for extra in columns[self._width :]):
            return None
        return Block(columns[: self._width], range(first_line, first_line + len(table)))


def _matches(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(texts, pattern).true_count)
