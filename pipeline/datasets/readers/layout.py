"""Works out from a delimited file's first lines where its table is, and how it is written."""

import csv
from collections import Counter
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.spelling import BOOLEANS, NO_NUMBER, is_number
from driftline.pipeline.datasets.readers.table import NumberedRow, check_width, listed, positions
from driftline.pipeline.datasets.settings import SourceSettings

Row = Sequence[str]

# In order of preference: a comma is the likeliest to stand inside a cell.
_DELIMITERS = "\t;|,"
_COMMENT_MARKS = ("#", "%", "//")
_PAST_THE_END = 1 << 60


@dataclass(frozen=True, slots=True)
class TextLayout:
    first_line: int  # of the header, or of the data where there is none
    data_line: int
    width: int
    header: Row | None
    has_directives: bool = False  # a log whose lines that start with # describe it, as #fields does
    missing: tuple[str, ...] = ()
    comment_marks: tuple[str, ...] = ()


def find_delimiter(lines: Sequence[str]) -> str:
    """Of the delimiters that split most lines into equally many cells, the one that gives the most numbers."""
    if any(line.lower().startswith("#fields") for line in lines):
        lines = [line for line in lines if not line.startswith("#")]
    splits = {delimiter: _even_rows(lines, delimiter) for delimiter in _DELIMITERS}
    most = max(map(len, splits.values()))
    if not most:
        return " "
    cells = {mark: [cell for row in rows[-20:] for cell in row[:50]] for mark, rows in splits.items()}
    likely = [mark for mark, rows in splits.items() if 2 * len(rows) >= most]
    return max(likely, key=lambda mark: (sum(map(is_number, cells[mark])), len(splits[mark])))


def _even_rows(lines: Sequence[str], delimiter: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):
        rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    split = _of_usual_width([row for row in rows if len(row) > 1])
    # A mark that only a title has is no delimiter.
    return split if 4 * len(split) >= sum(map(bool, rows)) else []


def _of_usual_width(rows: Sequence[Row]) -> list[Row]:
    counts = Counter(map(len, rows))
    usual = max(counts, key=lambda width: (width > 1, counts[width]), default=0)
    return [row for row in rows if len(row) == usual]


def fits(row: Row, width: int) -> bool:
    """Whether the row has `width` cells, not counting the empty ones that spreadsheets add on the right."""
    return len(row) >= width and not "".join(row[width:]).strip()


def find_layout(head: Sequence[NumberedRow], quoted: Container[int], settings: SourceSettings) -> TextLayout:
    """`head` is the first rows that are not blank. `quoted` is the lines that start with a quote."""
    rows = [[cell.strip() for cell in row] for _, row in head]
    lines = [*(line for line, _ in head), _PAST_THE_END]
    if settings.header is not False and (layout := _log_layout(rows, lines)):
        return layout
    width = max(map(_filled_width, _of_usual_width(rows)))
    check_width(width)
    if width < 2 and not settings.may_be_one_column:
        raise BadInputError("only one column was found. Give the --delimiter, or the --file-format.")
    top, header = _find_header(rows, width, [line in quoted for line in lines], settings)
    # A mark that starts a row of data, as in #1042 or #N/A, starts no comment in this file.
    data = [row for row in rows[top + bool(header) :][:10] if fits(row, width)]
    marks = tuple(mark for mark in _COMMENT_MARKS if not any(row[0].startswith(mark) for row in data))
    return TextLayout(lines[top], lines[top + bool(header)], width, header, comment_marks=marks)


def _log_layout(rows: Sequence[Row], lines: Sequence[int]) -> TextLayout | None:
    """For logs that name their columns after #fields: Zeek's, and web servers' in the W3C format."""
    notes = takewhile(lambda row: row[0][:1] == "#", rows)
    directives = {row[0].lower().rstrip(":"): row[1:] for row in notes}
    header = directives.get("#fields", [])
    data = next((index for index, row in enumerate(rows) if row[0][:1] != "#"), len(rows))
    if len(header) < 2 or not all(fits(row, len(header)) for row in rows[data : data + 1]):
        return None
    check_width(len(header))
    missing = (*directives.get("#unset_field", ["-"]), *directives.get("#empty_field", []))
    return TextLayout(lines[data], lines[data], len(header), header, True, missing, ("#",))


def _find_header(
    rows: Sequence[Row], width: int, quoted: Sequence[bool], settings: SourceSettings
) -> tuple[int, Row | None]:
    """The index of the row at which the table starts, and its names if that row is a header."""
    top = next((index for index, row in enumerate(rows) if not _may_be_title(row, width)), 0)
    as_from_r = (
        top and settings.header is not False and _has_row_names(rows[top - 1 :], width, quoted[top - 1])
    )
    if as_from_r and quoted[top - 1]:
        return top - 1, ["", *rows[top - 1]]
    titles = top if settings.skip_lines is None else 0
    table = [row[:width] for row in rows[titles:] if fits(row, width)]
    named = bool(table) and _has_header(table, settings)
    if as_from_r and (settings.header or not named):
        return top - 1, ["", *rows[top - 1]]
    # Unless names are seen below it, anything but a note could be data or a damaged header, so it is read.
    if not (named and settings.header is None) and not all(map(_is_note, rows[:titles])):
        titles = 0
        named = fits(rows[0], width) and _has_header([rows[0][:width], *table], settings)
    return titles, rows[titles][:width] if named and fits(rows[titles], width) else None


def _has_row_names(rows: Sequence[Row], width: int, quoted: bool) -> bool:
    """Whether the first row is a header as R's `write.table` writes it, with no cell above the row names."""
    header, row_names = rows[0], [row[0] for row in rows[1:] if fits(row, width)]
    if len(header) != width - 1 or not all(header) or _is_note(header) or len({*row_names}) < len(row_names):
        return False
    counted = row_names == positions(len(row_names) + 1)[1:]
    return quoted or (not any(map(is_number, header)) and (counted or not any(map(is_number, row_names))))


def _filled_width(row: Row) -> int:
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _may_be_title(row: Row, width: int) -> bool:
    return not fits(row, width) or (not row[width - 1] and sum(map(bool, row)) <= max(1, width // 2))


def _is_note(row: Row) -> bool:
    return row[0].startswith("#") or (_filled_width(row) == 1 and not is_number(row[0]))


def _has_header(table: Sequence[Row], settings: SourceSettings) -> bool:
    """Whether the first row is names. Evidence is a word above numbers, or one that its column never repeats."""
    if settings.header is not None:
        return settings.header
    first, body = table[0], [row for row in table[1:] if row != table[0]]
    label = settings.label_column
    if _is_numbered_header(first, body) or (label and label in first and not is_number(label)):
        return True
    if not body:
        return not any(map(is_number, first))
    absent = NO_NUMBER | set(settings.missing)
    above_numbers, among_numbers, repeated, unique = 0, 0, 0, 0
    for top, *below in zip(first, *body, strict=True):
        values = [cell for cell in below if cell.lower() not in absent and cell not in absent]
        if top.lower() in absent or top in absent or not values:
            continue
        if 2 * sum(map(_is_value, values)) > len(values):
            among_numbers += _is_value(top)
            above_numbers += not _is_value(top)
        else:
            repeated += top in values
            unique += top not in values and 10 * len(set(values)) <= len(values)

    if not among_numbers and (above_numbers + unique > repeated or not repeated):
        return True
    if not above_numbers and (repeated or not unique or len(set(first)) < len(first)):
        return False
    if above_numbers > among_numbers and not repeated:
        return True
    if among_numbers > above_numbers and repeated:
        return False
    raise BadInputError(
        f"the first row ({listed(first, 4)}) could be names or data. Give --header or --no-header, "
        "or --skip-lines if it is a title."
    )


def _is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in BOOLEANS


def _is_numbered_header(first: Row, body: Sequence[Row]) -> bool:
    """Whether the row is 0, 1, 2, ..., as pandas names an array's columns, and is unlike the data."""
    counted = first[: max(3, len(first) - 1)]  # the label may have a name of its own
    if len(first) < 3 or list(counted) != positions(len(counted)):
        return False
    return not all(top in below for top, *below in zip(first, *body, strict=True))
