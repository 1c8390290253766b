"""Reads CSV, TSV and other delimited text."""

import csv
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, dropwhile, islice

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.spelling import find_decimal_mark
from driftline.pipeline.datasets.readers.layout import Layout, find_delimiter, find_layout, fits
from driftline.pipeline.datasets.readers.table import (
    NumberedRow,
    Table,
    block_rows,
    blocks_of,
    positions,
    shown,
)
from driftline.pipeline.datasets.settings import SourceSettings

log = logging.getLogger(__name__)

_HEAD_ROWS = 100
_TOTALS = frozenset({"total", "totals", "total:", "grand total", "sum"})


def read_delimited(lines: Iterator[str], settings: SourceSettings) -> Table:
    skipped = settings.skip_lines or 0
    first_lines = list(islice(lines, skipped, skipped + _HEAD_ROWS))
    delimiter = settings.delimiter or find_delimiter(first_lines)
    rows = _split(chain(first_lines, lines), delimiter, skipped)
    head = list(islice(rows, min(_HEAD_ROWS, (settings.limit or _HEAD_ROWS) + 20)))
    if not head:
        return Table("", [], iter([]))
    layout = find_layout(head, settings)

    data = islice(_data_rows(_without_total(chain(head, rows)), layout), settings.limit)
    sample = list(islice(data, block_rows(layout.width)))
    cells = ((line, cell) for line, row in sample for cell in row)
    decimal = settings.decimal or find_decimal_mark(cells, delimiter)
    notes = [
        {",": "CSV", "\t": "TSV"}.get(delimiter, f"CSV split at {shown(delimiter)}"),
        "with a header" if layout.header else "with no header",
        *([f"from line {layout.first_line}"] if layout.first_line > 1 else []),
        *(["and decimal commas"] if decimal == "," else []),
    ]
    return Table(
        " ".join(notes),
        layout.header or positions(layout.width),
        blocks_of(chain(sample, data), layout.width, settings.limit),
        named=layout.header is not None,
        padded=True,
        decimal=decimal,
    )


def _split(lines: Iterable[str], delimiter: str, skipped: int) -> Iterator[NumberedRow]:
    """The rows that are not blank, each with the line on which it starts."""
    if delimiter == " ":
        lines = (line.strip() + "\n" for line in lines)
    else:
        # Strict parsing catches a quote left open, but would also refuse padding after a closing one.
        padding = re.compile(f'" +(?={re.escape(delimiter)}|$)')
        lines = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for row in reader:
            if row and (row[0].strip() or "".join(row).strip()):
                yield line, row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise BadInputError(
            f"line {line}: a quoted cell is not closed properly, or is too long ({error}). "
            'Close it, and write a quote inside a cell as "".'
        ) from error


def _without_total(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """Leaves out a last row that starts with "Total", if no other row does."""
    for line, row in rows:
        if row[0].strip().lower() not in _TOTALS:
            yield line, row
        elif following := next(rows, None):
            yield from chain([(line, row), following], rows)
        else:
            log.warning("Line %d is taken for a row of totals, and left out.", line)


def _data_rows(rows: Iterable[NumberedRow], layout: Layout) -> Iterator[NumberedRow]:
    width, header = layout.width, layout.header
    for line, row in dropwhile(lambda numbered: numbered[0] < layout.first_line, rows):
        if len(row) != width:
            if not fits(row, width):
                raise _wrong_width(line, row, layout)
            row = row[:width]
        # Files that were joined end to end repeat their header.
        if not (header and row[-1].strip() == header[-1] and _is_header(row, header)):
            yield line, row


def _is_header(row: Sequence[str], header: Sequence[str]) -> bool:
    return [cell.strip().lstrip("\ufeff") for cell in row] == header


def _wrong_width(line: int, row: Sequence[str], layout: Layout) -> BadInputError:
    remedy = "give --skip-lines if the table starts below it" if line == layout.first_line else "remove it"
    return BadInputError(
        f"line {line} has {len(row)} cells where the other rows have {layout.width}; it starts with "
        f"{shown(row[0])}. Correct the line (a cell that holds the delimiter needs quotes), or {remedy}."
    )
