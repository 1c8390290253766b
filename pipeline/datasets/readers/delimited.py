"""Reads CSV, TSV and other delimited text: with pyarrow while it is regular, and the rest with the `csv` module.

Text is regular if each line is one row of data. Then the two give the same cells, and line numbers need no
bookkeeping. Blank lines, comments, totals, repeated headers and cells of several lines are irregular.
"""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.spelling import LETTERS, MISSING, find_decimal_mark
from driftline.pipeline.datasets.readers import table
from driftline.pipeline.datasets.readers.layout import TextLayout, find_delimiter, find_layout, fits
from driftline.pipeline.datasets.readers.opening import MAX_LINE, lines_of
from driftline.pipeline.datasets.readers.table import Block, Cells, NumberedRow, Sheet, shown
from driftline.pipeline.datasets.settings import SourceSettings

log = logging.getLogger(__name__)

_HEAD_ROWS = 100
_TAB_CELL = r'(?:"(?:[^"]|"")*+" *|(?!")[^\t]*+)'
_WELL_QUOTED = re.compile(rf"{_TAB_CELL}(?:\t{_TAB_CELL})*+\n?")
# The first cell of a last row that sums the table up, as spreadsheets and SQL clients write one.
_TOTALS = ("total", "totals", "total:", "grand total", "sum")
_SUMMARY = re.compile("|".join((*_TOTALS, r"\(\d+ rows?(?: affected)?\)|\d+ rows? selected\.?")), re.I)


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

    @cache
    def only_letters() -> set[int]:
        """The whole file decides, because one that is sorted by sex may start with only f."""
        columns, allowed = set(range(layout.width)), {*LETTERS, *MISSING, *layout.missing, *settings.missing}
        for block in _data(open_text(), delimiter, layout, settings.limit):
            texts = {at: pc.utf8_trim_whitespace(block.columns[at].unique()).to_pylist() for at in columns}
            if not (columns := {at for at in columns if allowed.issuperset(texts[at])}):
                break
        return columns

    blocks = table.even_blocks(_data(open_text(), delimiter, layout, settings.limit), layout.width)
    sample = list(islice(blocks, 1))
    decimal = settings.decimal or find_decimal_mark(_cells_with_marks(sample), delimiter)
    form = {",": "CSV", "\t": "TSV"}.get(delimiter, f"CSV split at {shown(delimiter)}")
    form += " with a header" if layout.header else " with no header"
    form += f" from line {layout.first_line}" if layout.first_line > 1 else ""
    form += " and decimal commas" if decimal == "," else ""
    names = layout.header or table.positions(layout.width)
    return Sheet(
        form, names, chain(sample, blocks), {}, True, decimal, layout.missing, only_letters=only_letters
    )


def _without_lines(pieces: Iterator[str], count: int) -> Iterator[str]:
    for piece in pieces:
        *skipped, rest = piece.split("\n", count)
        count -= len(skipped)
        if rest and not count:
            yield rest


def _data(pieces: Iterator[str], delimiter: str, layout: TextLayout, limit: int | None) -> Iterator[Block]:
    line = layout.data_line
    pieces = _without_lines(pieces, line - 1)
    for piece in pieces:
        if (block := _regular(piece, delimiter, layout, line)) is None:
            rows = _split(lines_of(chain([piece], pieces)), delimiter, line - 1, layout.width)
            yield from table.blocks_of(_data_rows(_without_summary(rows), layout), layout.width, limit)
            return
        yield block[:limit]
        line += len(block)
        if limit is not None and (limit := limit - len(block)) <= 0:
            return


def _regular(text: str, delimiter: str, layout: TextLayout, first_line: int) -> Block | None:
    """None if the text is irregular."""
    data = np.frombuffer(f"\n{text}\n".encode(), np.uint8)
    quotes = np.flatnonzero(data == ord('"'))  # each must start a cell, end one, or be doubled inside one
    beside = data[np.concatenate((quotes[::2] - 1, quotes[1::2] + 1))].tobytes()
    is_misquoted = len(quotes) % 2 or beside.translate(None, f'"\n{delimiter}'.encode())
    if is_misquoted or delimiter == " " or not delimiter.isascii() or "\ufeff" in text:
        return None
    most_columns = text.count(delimiter, 0, text.find("\n") + 1 or None) + 1
    reading = ReadOptions(use_threads=False, block_size=len(data), autogenerate_column_names=True)
    as_text = ConvertOptions(
        column_types={f"f{at}": pa.string() for at in range(most_columns)}, check_utf8=False
    )
    try:
        cells = read_csv(pa.py_buffer(data[1:-1]), reading, ParseOptions(delimiter=delimiter), as_text)
    except pa.ArrowInvalid:  # rows of different widths
        return None
    columns, width = cells.combine_chunks().to_batches()[0].columns, layout.width
    if len(columns) < width or len(cells) != np.count_nonzero(data[:-2] == ord("\n")):
        return None
    first = pc.utf8_trim_whitespace(columns[0])
    is_irregular = (
        _SUMMARY.fullmatch(first[-1].as_py())
        or pc.is_in(pc.ascii_lower(first), pa.array(_TOTALS)).true_count
        or (layout.has_directives and pc.starts_with(first, "#").true_count)
        or any(_has_row(columns, row) for row in ([""] * len(columns), layout.header) if row)
        or any(pc.not_equal(extra, "").true_count for extra in columns[width:])
    )
    return None if is_irregular else Block(columns[:width], first_line + np.arange(len(cells)))


def _has_row(columns: list[Cells], texts: Sequence[str]) -> bool:
    """The last column is mostly the label, and so is short and rules out most rows."""
    matches = pa.scalar(True)
    for cells, text in reversed(list(zip(columns, texts, strict=False))):
        if not (matches := pc.and_(matches, pc.equal(pc.utf8_trim_whitespace(cells), text))).true_count:
            return False
    return True


def _cells_with_marks(blocks: Iterable[Block]) -> Iterator[tuple[int, str]]:
    """Row by row, with their lines, the cells of the columns that hold a point or a comma, and not in a time."""
    for block in blocks:
        columns = [
            one for one in block.columns if pc.match_substring_regex(one, "^[^:]*[.,][^:]*$").true_count
        ]
        for line, *row in zip(block.lines, *columns, strict=True):
            yield from ((line, cell.as_py()) for cell in row)


def _split(lines: Iterable[str], delimiter: str, skipped: int, width: int = 0) -> Iterator[NumberedRow]:
    """The rows that are not blank, each with the line on which it starts."""
    csv.field_size_limit(MAX_LINE)
    lines = (_with_doubled_quotes(line, delimiter) if '\\"' in line else line for line in lines)
    if delimiter == "\t":
        lines = _with_quotes_as_text(lines, width - 1)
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


def _with_doubled_quotes(line: str, delimiter: str) -> str:
    """Spark puts a backslash before a quote in a cell. That is changed only if the line makes no other sense."""
    mark = re.escape(delimiter)
    usual, escaped = (
        re.fullmatch(rf'(?:(?:"(?:{inside})*+"|[^"{mark}]*+)(?:{mark}|\n?\Z))++', line)
        for inside in ('[^"]|""', r'[^"\\]|\\.')
    )
    if usual or not escaped:
        return line
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else found[1], line)


def _with_quotes_as_text(lines: Iterable[str], tabs: int) -> Iterator[str]:
    """Much TSV is never quoted, so its text may start with a quote. Such cells are quoted here, to stay as written.

    A quote that is left open starts a cell of several lines, unless its line and the next each have a row's tabs.
    """
    is_open = False
    for line, following in pairwise(chain(lines, [""])):
        if is_open:
            is_open = line.count('"') % 2 == 0
        elif '"' not in line or _WELL_QUOTED.fullmatch(line):
            tabs = line.count("\t") or tabs
        elif 0 < line.count("\t") >= tabs and (not following or following.count("\t") == line.count("\t")):
            line = '"' + line.rstrip("\n").replace('"', '""').replace("\t", '"\t"') + '"\n'
        else:
            is_open = True
        yield line


def _without_summary(rows: Iterator[NumberedRow]) -> Iterator[NumberedRow]:
    """Leaves out a last row that starts with "Total" or the like, if no other row does."""
    for line, row in rows:
        if not _SUMMARY.fullmatch(row[0].strip()):
            yield line, row
        elif following := next(rows, None):
            yield from chain([(line, row), following], rows)
        else:
            log.warning("Line %d is taken for a row of totals, and left out.", line)


def _data_rows(rows: Iterable[NumberedRow], layout: TextLayout) -> Iterator[NumberedRow]:
    width, header = layout.width, layout.header
    for line, row in rows:
        if row[0].startswith(layout.comment_marks) and (layout.has_directives or not fits(row, width)):
            continue
        if len(row) != width and not fits(row, width):
            fix = (
                "give --skip-lines if the table starts below it" if line == layout.first_line else "remove it"
            )
            raise BadInputError(
                f"line {line} has {len(row)} cells where the other rows have {width}; it starts with "
                f"{shown(row[0])}. Correct the line (a cell that holds the delimiter needs quotes), or {fix}."
            )
        row = row[:width]
        may_be_header = header and row[-1].strip() == header[-1]  # files joined end to end repeat theirs
        if not (may_be_header and [cell.strip().lstrip("\ufeff") for cell in row] == header):
            yield line, row
