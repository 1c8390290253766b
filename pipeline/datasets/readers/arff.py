"""Weka's ARFF, dense and sparse."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers.table import Kind, NumberedRow, Sheet, blocks_of, check_width, shown
from driftline.pipeline.datasets.settings import SourceSettings

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\S.*)", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(rf"(?:{_QUOTED}|[^%])*+")
_CELL = re.compile(rf"(?:^|,)(\s*+(?:\d+\s+)?(?:{_QUOTED})\s*(?=,|$)|[^,]*)")
_NUMERIC = ("numeric", "real", "integer")


@dataclass(frozen=True, slots=True)
class _Attribute:
    name: str
    kind: Kind
    omitted: str  # its value in a sparse row that leaves it out


def read_arff(lines: Iterator[str], settings: SourceSettings) -> Sheet:
    content = _content(lines)
    attributes: list[_Attribute] = []
    for number, line in content:
        if line.lower() == "@data" and attributes:
            return Sheet(
                "ARFF",
                [attribute.name for attribute in attributes],
                blocks_of(_rows(content, attributes), len(attributes), settings.limit),
                kinds={index: attribute.kind for index, attribute in enumerate(attributes)},
            )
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


def _attribute(number: int, line: str) -> _Attribute:
    if match := _ATTRIBUTE.fullmatch(line):
        name, declared = _unquoted(match[1]), match[2]
        if declared.startswith("{"):
            return _Attribute(name, Kind.TEXT, _unquoted(_cells(declared[1:].removesuffix("}"))[0]))
        if declared.lower().startswith(_NUMERIC):
            return _Attribute(name, Kind.NUMBER, "0")
        if declared.lower().startswith(("string", "date")):
            return _Attribute(name, Kind.TEXT, "")
    raise BadInputError(
        f"line {number}: {shown(line)} is not a numeric, nominal, string or date @attribute. "
        "Correct it, or give the --file-format if this is not ARFF."
    )


def _rows(content: Iterator[tuple[int, str]], attributes: Sequence[_Attribute]) -> Iterator[NumberedRow]:
    omitted = [attribute.omitted for attribute in attributes]
    for number, line in content:
        if line.startswith("{"):
            row = _sparse_row(number, line, omitted)
        elif any(mark in line for mark in " \t'\""):
            row = [_unquoted(cell) for cell in _cells(line)]
        else:
            row = line.split(",")
        # MOA ends each row with a comma.
        if len(row) == len(attributes) + 1 and not row[-1]:
            row.pop()
        if len(row) != len(attributes):
            raise BadInputError(
                f"line {number} has {len(row)} values for {len(attributes)} attributes. Correct or remove it."
            )
        yield number, row


def _sparse_row(number: int, line: str, omitted: Sequence[str]) -> list[str]:
    row = list(omitted)
    try:
        for cell in filter(str.strip, _cells(line[1 : line.rindex("}")])):
            index, value = cell.split(maxsplit=1)
            if not index.isdecimal():
                raise IndexError(index)
            row[int(index)] = _unquoted(value)
    except (ValueError, IndexError) as error:
        raise BadInputError(
            f"line {number} is not {{INDEX VALUE, ...}} with indexes from 0 to {len(row) - 1}. "
            "Correct or remove it."
        ) from error
    return row


def _cells(text: str) -> list[str]:
    return _CELL.findall(" " + text)


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] and cell[0] in "'\"":
        return re.sub(r"""\\([\\'"%])""", r"\1", cell[1:-1])
    return cell
