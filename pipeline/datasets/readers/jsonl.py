"""JSON Lines: an object or an array a line. Nested fields are named like `customer.age`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.selection import FeatureSelection
from driftline.pipeline.datasets.columns.spelling import NO_NUMBER, is_number
from driftline.pipeline.datasets.readers.table import Kind, Table, blocks_of, check_width, positions
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.records.fields import FieldTree

# Python's own json module writes these, although JSON has no such words.
_NOT_FINITE = re.compile(r'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')
_MANY_NUMBERS = 100


@dataclass(slots=True)
class _Types:
    """What one field has held."""

    numbers: int = 0
    has_text: bool = False
    changes_type: bool = False  # from numbers to text or back, as opposed to codes or a stray word

    def add(self, value: object) -> None:
        if type(value) is not str:
            self.numbers += value is not None
        elif not self.changes_type:
            self.has_text = True
            if self.numbers and _is_text(value):
                self.changes_type = self.numbers >= _MANY_NUMBERS or is_number(value)

    def kind(self) -> Kind | None:
        """A field that mixes numbers and text is judged like a CSV column."""
        return Kind.NUMBER if not self.has_text else None if self.numbers else Kind.TEXT


def read_jsonl(open_lines: Callable[[], Iterator[str]], settings: SourceSettings) -> Table:
    """Reads twice, because a field can first appear on any line."""
    types: defaultdict[str, _Types] = defaultdict(_Types)
    last_fields: Counter[str] = Counter()
    for _, record in islice(_records(open_lines()), settings.limit):
        for name, value in record.items():
            types[name].add(value)
        last_fields[next(reversed(record), "")] += 1
        check_width(len(types))
    if not types:
        return Table("", [], iter([]))

    # Fields have no fixed order, so the "last column" is `label`, or else the field that most lines end in.
    last = "label" if "label" in types else last_fields.most_common(1)[0][0]
    names = sorted(types, key=lambda name: name == last)
    mixed = [name for name in names if types[name].changes_type]
    rows = (
        (
            line,
            [_cell(record.get(name)) for name in names]
            + ["x" * _is_text(record.get(name)) for name in mixed],
        )
        for line, record in _records(open_lines())
    )
    return Table(
        "JSON Lines",
        names,
        blocks_of(rows, len(names) + len(mixed), settings.limit),
        named=names != positions(len(names)),
        kinds={index: kind for index, name in enumerate(names) if (kind := types[name].kind())},
        text_marks={names.index(name): marks for marks, name in enumerate(mixed, len(names))},
        total_rows=last_fields.total(),
    )


def _is_text(value: object) -> bool:
    return type(value) is str and value.strip().lower() not in NO_NUMBER


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else str(value)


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


def _records(lines: Iterator[str]) -> Iterator[tuple[int, dict[str, object]]]:
    fields = FieldTree(FeatureSelection())
    for number, value in json_values(lines):
        if not isinstance(value, dict | list) or (isinstance(value, list) and dict in map(type, value)):
            raise _no_row(number, "not one row")
        try:
            yield number, fields.flatten(value)
        except BadRecordError as error:
            raise _no_row(number, error.detail) from error


def _no_row(number: int, cause: str) -> BadInputError:
    return BadInputError(
        f"line {number} cannot be read as a row of JSON ({cause}). "
        "Each line must hold one whole object; jq -c '.[]' makes that of an array."
    )
