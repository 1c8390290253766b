"""Reads CSV, TSV and other delimited text."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice

import pyarrow.compute as pc

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.spelling import find_decimal_mark
from driftline.pipeline.datasets.readers.layout import (
    TextLayout,
    find_delimiter,
    find_layout,
    fits,
    is_summary,
)
from driftline.pipeline.datasets.readers.opening import lines_of
from driftline.pipeline.datasets.readers.regular_csv import RegularCsv
from driftline.pipeline.datasets.readers.table import (
    Block,
    Cells,
    NumberedRow,
    Sheet,
    blocks_of,
    even_blocks,
    positions,
    shown,
)
from driftline.pipeline.datasets.settings import SourceSettings

log = logging.getLogger(__name__)

_HEAD_ROWS = 100


def read_delimited(open_text: Callable[[], Iterator[str]], settings: SourceSettings) -> Sheet:
    skipped = settings.skip_lines or 0
    lines = lines_of(_without_lines(open_text(), skipped))
    first_lines = list(islice(lines, _HEAD_ROWS))
    delimiter = settings.delimiter or find_delimiter(first_lines)
    rows = _split(chain(first_lines, lines), delimiter, skipped)
    head = list(islice(rows, min(_HEAD_ROWS, (settings.limit or _HEAD_ROWS) + 20)))
    if not head:
        return Sheet("", [], iter([]))
    quoted = {number for number, line in enumerate(first_lines, skipped + 1) if line.startswith('"')}
    layout = find_layout(head, quoted, settings)

    blocks = even_blocks(_data(open_text(), delimiter, layout, settings.limit), layout.width)
    sample = list(islice(blocks, 1))
    decimal = settings.decimal or find_decimal_mark(_cells_with_marks(sample), delimiter)
    notes = [
        {",": "CSV", "\t": "TSV"}.get(delimiter, f"CSV split at {shown(delimiter)}"),
        "with a header" if layout.header else "with no header",
        *([f"from line {layout.first_line}"] if layout.first_line > 1 else []),
        *(["and decimal commas"] if decimal == "," else []),
    ]
    return Sheet(
        " ".join(notes),
        layout.header or positions(layout.width),
        chain(sample, blocks),
        named=layout.header is not None,
        padded=True,
        decimal=decimal,
        missing=layout.missing,
    )


def _without_lines(pieces: Iterator[str], count: int) -> Iterator[str]:
    for piece in pieces:
        *skipped, rest = piece.split("\n", count)
        count -= len(skipped)
        if rest and not count:
            yield rest


def _data(pieces: Iterator[str], delimiter: str, layout: TextLayout, limit: int | None) -> Iterator[Block]:
    """pyarrow splits the text for as long as it is regular, and the `csv` module splits the rest."""
    regular = RegularCsv(delimiter, layout)
    line = layout.data_line
    pieces = _without_lines(pieces, line - 1)
    for piece in pieces:
        if (block := regular.split(piece, line)) is None:
            rows = _without_summary(_split(lines_of(chain([piece], pieces)), delimiter, line - 1))
            yield from blocks_of(_data_rows(rows, layout), layout.width, limit)
            return
        yield block[:limit]
        line += len(block)
        if limit is not None and (limit := limit - len(block)) <= 0:
            return


def _cells_with_marks(blocks: Iterable[Block]) -> Iterator[tuple[int, str]]:
    """Row by row, with their lines, the cells of the columns that hold a point or a comma."""
    for block in blocks:
        columns = [cells for cells in block.columns if _may_have_marks(cells)]
        for line, *row in zip(block.lines, *columns, strict=True):
            yield from ((line, cell.as_py()) for cell in row)


def _may_have_marks(cells: Cells) -> bool:
    """Times have points too, and are many."""
    has_marks = any(pc.match_substring(cells, mark).true_count for mark in ".,")
    return has_marks and pc.match_substring(cells, ":").false_count > 0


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


def _without_summary(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """Leaves out a last row that starts with "Total" or the like, if no other row does."""
    for line, row in rows:
        if not is_summary(row[0].strip()):
            yield line, row
        elif following := next(rows, None):
            yield from chain([(line, row), following], rows)
        else:
            log.warning("Line %d is taken for a row of totals, and left out.", line)


def _data_rows(rows: Iterable[NumberedRow], layout: TextLayout) -> Iterator[NumberedRow]:
    width, header = layout.width, layout.header
    for line, row in rows:
        if layout.is_comment(row):
            continue
        if len(row) != width:
            if not fits(row, width):
                raise _wrong_width(line, row, layout)
            row = row[:width]
        # Files that were joined end to end repeat their header.
        if not (header and row[-1].strip() == header[-1] and _is_header(row, header)):
            yield line, row


def _is_header(row: Sequence[str], header: Sequence[str]) -> bool:
    return [cell.strip().lstrip("\ufeff") for cell in row] == header


def _wrong_width(line: int, row: Sequence[str], layout: TextLayout) -> BadInputError:
    remedy = "give --skip-lines if the table starts below it" if line == layout.first_line else "remove it"
    return BadInputError(
        f"line {line} has {len(row)} cells where the other rows have {layout.width}; it starts with "
        f"{shown(row[0])}. Correct the line (a cell that holds the delimiter needs quotes), or {remedy}."
    )
