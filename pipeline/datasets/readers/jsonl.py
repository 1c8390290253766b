"""JSON Lines that are not a topic's values as they stand: arrays, which are a table, and lines to be unwrapped."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import orjson

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.inputs.values import as_text
from driftline.pipeline.datasets.readers.table import NumberedRow, Sheet, blocks_of, check_width, positions
from driftline.schemas.records.fields import FieldTree

ONE_A_LINE = "Each line must hold one whole object; jq -c '.[]' makes that of an array."
# Python's own json module writes these, although JSON has no such words.
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


def read_arrays(lines: Iterator[str], limit: int | None) -> Sheet:
    def rows() -> Iterator[NumberedRow]:
        fields, width = FieldTree(FeatureSelection()), 0
        for number, row in json_values(lines):
            try:
                cells = (
                    fields.flatten(row).values() if type(row) is list and dict not in map(type, row) else None
                )
            except BadRecordError as error:
                raise _no_row(number, error.detail) from error
            if cells is None or len(cells) != (width := width or len(cells)):
                raise _no_row(number, "not one row, or not as long as the first")
            yield number, ["" if value is None else as_text(value) for value in cells]

    first = next(rest := rows())
    check_width(width := len(first[1]))
    return Sheet(
        "JSON Lines", positions(width), blocks_of(chain([first], rest), width or 1, limit), named=False
    )


def json_values(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Each line that is not blank, parsed, with its number."""
    for number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        if "NaN" in line or "Infinity" in line:
            line = _NOT_FINITE.sub(lambda match: match[1] or "null", line)
        try:
            yield number, orjson.loads(line)
        except orjson.JSONDecodeError as error:
            raise _no_row(number, error.msg) from error


def _no_row(number: int, cause: str) -> BadInputError:
    return BadInputError(f"line {number} cannot be read as a row of JSON ({cause}). {ONE_A_LINE}")
