"""Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator, Sequence

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers.table import (
    NUMBER,
    TEXT,
    NumberedRow,
    Sheet,
    blocks_of,
    check_width,
    shown,
)
from driftline.pipeline.datasets.settings import SourceSettings

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_CELL = re.compile(rf"(?:^|,)(\s*+(?:\d+\s+)?(?:{_QUOTED})\s*(?=,|$)|[^,]*)")
_NUMERIC = ("numeric", "real", "integer")


def read_arff(lines: Iterator[str], settings: SourceSettings) -> Sheet:
    content, attributes = _content(lines), list[tuple[str, str, str]]()
    for number, line in content:
        if line.lower() == "@data" and attributes:
            names, kinds, omitted = zip(*attributes, strict=True)
            blocks = blocks_of(_rows(content, omitted), len(names), settings.limit)
            return Sheet("ARFF", names, blocks, dict(enumerate(kinds)))
        if not line.lower().startswith("@relation"):
            attributes.append(_attribute(number, line))
            check_width(len(attributes))
    raise BadInputError("this ARFF file has no @data line. Check that it is whole.")


def _content(lines: Iterator[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines, 1):
        if "%" in line and (match := _BEFORE_COMMENT.match(line)):
            line = match[0]
        if line := line.strip():
            yield number, line


def _attribute(number: int, line: str) -> tuple[str, str, str]:
    """Its name, its kind, and its value in a sparse row that leaves it out."""
    if match := _ATTRIBUTE.fullmatch(line):
        name, declared = _unquoted(match[1]), match[2]
        if declared.startswith("{"):
            return name, TEXT, _unquoted(_CELL.findall(" " + declared[1:].removesuffix("}"))[0])
        if declared.lower().startswith(_NUMERIC):
            return name, NUMBER, "0"
        if declared.lower().startswith(("string", "date")):
            return name, TEXT, ""
    raise BadInputError(
        f"line {number}: {shown(line)} is not a numeric, nominal, string or date @attribute. "
        "Correct it, or give the --file-format if this is not ARFF."
    )


def _rows(content: Iterator[tuple[int, str]], omitted: Sequence[str]) -> Iterator[NumberedRow]:
    for number, line in content:
        if line.startswith("{"):
            row = _sparse_row(number, line, omitted)
        elif any(mark in line for mark in " \t'\""):
            row = [_unquoted(cell) for cell in _CELL.findall(" " + line)]
        else:
            row = line.split(",")
        if len(row) == len(omitted) + 1 and not row[-1]:  # MOA ends each row with a comma
            row.pop()
        if len(row) != len(omitted):
            raise BadInputError(
                f"line {number} has {len(row)} values for {len(omitted)} attributes. Correct it."
            )
        yield number, row


def _sparse_row(number: int, line: str, omitted: Sequence[str]) -> list[str]:
    row = list(omitted)
    try:
        for cell in filter(str.strip, _CELL.findall(" " + line[1 : line.rindex("}")])):
            index, value = cell.split(maxsplit=1)
            if not index.isdecimal():
                raise IndexError(index)
            row[int(index)] = _unquoted(value)
    except (ValueError, IndexError) as error:
        form = f"{{INDEX VALUE, ...}} with indexes from 0 to {len(row) - 1}"
        raise BadInputError(f"line {number} is not {form}. Correct or remove it.") from error
    return row


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"""\\([\\'"%])""", r"\1", cell[1:-1])
    return cell
