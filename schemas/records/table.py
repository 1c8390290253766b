"""A batch of records that is held as columns, so that reading it makes no dict for each record."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from driftline.schemas.records.paths import ABSENT, find


@dataclass(frozen=True, slots=True)
class Table(Sequence[dict[Any, Any]]):
    """As a sequence it gives whole records, slowly."""

    shape: dict[Any, Any]  # a record with every field of the batch, whose values are indexes into `columns`
    columns: list[list[Any]]  # None where a record lacks the field
    complete: set[int]  # the columns that no record lacks
    nested_everywhere: set[str]  # the top-level fields that are a dict or a list in every record
    size: int
    record: Callable[[int], dict[Any, Any]]

    def column(self, path: str) -> list[Any] | None:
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
