"""A batch of records that is held as typed columns, so that reading it makes no dict for each record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from driftline.models.inputs.values import Milliseconds
from driftline.models.numeric.arrays import Ints
from driftline.schemas.records.paths import ABSENT, find


class Coded(NamedTuple):
    """A column of text: its different values, and each record's index into them. "" is null."""

    texts: Sequence[str]
    indexes: Ints


# Python's values, coded text, or an array of float64 or datetime64[ms] in which NaN or NaT is null.
Column = Any


def as_list(column: Column) -> list[Any]:
    if type(column) is Coded:
        return list(np.array([text or None for text in column.texts], object)[column.indexes].tolist())
    if not isinstance(column, np.ndarray):
        return column if type(column) is list else list(column)
    values = column.tolist() if column.dtype == float else map(Milliseconds, column.view(np.int64).tolist())
    return [value if is_known else None for value, is_known in zip(values, np.isfinite(column), strict=True)]


@dataclass(frozen=True, slots=True)
class Table(Sequence[dict[Any, Any]]):
    """As a sequence it gives whole records, slowly."""

    shape: dict[Any, Any]  # a record with every field of the batch, whose values are indexes into `columns`
    columns: list[Column]  # null where a record lacks the field
    complete: set[int]  # the columns that no record lacks
    nested_everywhere: set[str]  # the top-level fields that are a dict or a list in every record
    size: int
    record: Callable[[int], dict[Any, Any]]

    def column(self, path: str) -> Column | None:
        """What `find` gives for each record, or None if that takes the records themselves."""
        index = find(self.shape, path)
        if index is ABSENT and "." not in path:
            return [ABSENT] * len(self)
        return self.columns[index] if type(index) is int and index in self.complete else None

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, at: Any) -> Any:
        return self.record(at)

    def __iter__(self) -> Iterator[dict[Any, Any]]:
        return map(self.record, range(len(self)))


def table_of(shape: dict[str, Any], columns: list[Column], size: int) -> Table:
    """For a file's columns, which every record has."""
    lists: list[list[Any]] = []

    def filled(part: Any, at: int) -> Any:
        if type(part) is int:
            return lists[part][at]
        fields = {name: filled(inner, at) for name, inner in part.items()}
        return fields if part is shape or any(value is not None for value in fields.values()) else None

    def record(at: int) -> Any:
        lists.extend(map(as_list, columns[len(lists) :]))
        return filled(shape, at)

    nested = {name for name, part in shape.items() if type(part) is dict}
    return Table(shape, columns, set(range(len(columns))), nested, size, record)
