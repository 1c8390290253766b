"""Splits regular delimited text with pyarrow, which is several times faster than the `csv` module.

Text is regular if each line is one row of data. Then the two give the same cells, and line numbers need no
bookkeeping. Blank lines, comments, totals, repeated headers and cells of several lines are irregular.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from driftline.pipeline.datasets.readers.layout import TOTALS, TextLayout, is_summary
from driftline.pipeline.datasets.readers.table import Block, Cells


class RegularCsv:
    def __init__(self, delimiter: str, layout: TextLayout) -> None:
        self._layout, self._delimiter = layout, delimiter
        self._is_edge = np.isin(np.arange(256), list(f'"\n{delimiter}'.encode()))

    def split(self, text: str, first_line: int) -> Block | None:
        """None if the text is irregular."""
        if self._delimiter == " " or not self._delimiter.isascii() or "\ufeff" in text:
            return None
        data, width = text.encode(), self._layout.width
        if b'"' in data and not self._is_well_quoted(data):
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
        columns = [
            column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns
        ]
        lines = np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")) + 1
        if len(columns) < width or len(table) != lines or self._has_other_row(columns):
            return None
        if any(pc.not_equal(extra, "").true_count for extra in columns[width:]):
            return None
        return Block(columns[:width], range(first_line, first_line + len(table)))

    def _is_well_quoted(self, data: bytes) -> bool:
        """Whether each quote starts a cell, ends one, or is doubled inside one."""
        text = np.frombuffer(b"\n%b\n" % data, np.uint8)
        quotes = np.flatnonzero(text == ord('"'))
        beside = np.concatenate((text[quotes[::2] - 1], text[quotes[1::2] + 1]))
        return len(quotes) % 2 == 0 and bool(self._is_edge[beside].all())

    def _has_other_row(self, columns: list[Cells]) -> bool:
        first, header = pc.utf8_trim_whitespace(columns[0]), self._layout.header
        if is_summary(first[-1].as_py()) or pc.is_in(pc.ascii_lower(first), pa.array(TOTALS)).true_count:
            return True
        if self._layout.has_directives and pc.starts_with(first, "#").true_count:
            return True
        return _has_row(columns, [""] * len(columns)) or bool(header and _has_row(columns, list(header)))


def _has_row(columns: list[Cells], texts: list[str]) -> bool:
    """The last column is mostly the label, and so is short and rules out most rows."""
    matches = pa.scalar(True)
    for cells, text in reversed(list(zip(columns, texts, strict=False))):
        if not (matches := pc.and_(matches, pc.equal(pc.utf8_trim_whitespace(cells), text))).true_count:
            return False
    return True
