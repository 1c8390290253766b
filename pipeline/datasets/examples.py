"""What every source yields: blocks of labelled rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from driftline.models.inputs.rows import Rows, Value, category_cells, feature_key, names_by_key, starts_of
from driftline.models.numeric.arrays import Floats, Ints


@dataclass(frozen=True, slots=True)
class Examples:
    """Consecutive rows of a source.

    A value that is not finite is missing. In a column that `categories` lists, a value is an index into
    that list. Without `names`, features go by their position.
    """

    values: Floats
    labels: Sequence[str | None]
    names: Sequence[str] | None = None
    categories: Mapping[int, Sequence[str]] = field(default_factory=dict)
    times: Ints | None = None
    label_times: Ints | None = None
    ids: list[str] | None = None  # the source's own

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, span: slice) -> "Examples":
        return replace(
            self,
            values=self.values[span],
            labels=self.labels[span],
            times=None if self.times is None else self.times[span],
            label_times=None if self.label_times is None else self.label_times[span],
            ids=self.ids and self.ids[span],
        )

    def rows(self, keep_texts: bool = False) -> Rows:
        """Equal, cell for cell, to `Rows.from_records(self.records(), keep_texts)`."""
        names: Sequence[str | int] = self.names or range(self.values.shape[1])
        keys = np.tile(np.array([feature_key(name) for name in names], np.uint64), (len(self), 1))
        values = self.values.copy(order="C")
        present = np.isfinite(values)
        texts = np.empty(values.shape, object) if keep_texts else None
        for column, categories in self.categories.items():
            known = present[:, column]
            indexes = values[known, column].astype(np.int64)
            own_keys, own_values = category_cells(feature_key(names[column]), categories)
            keys[known, column], values[known, column] = own_keys[indexes], own_values[indexes]
            if texts is not None:
                texts[known, column] = np.array(categories, object)[indexes]
        return Rows(
            starts_of(present.sum(axis=1)),
            keys[present],
            values[present],
            names_by_key(names),
            None if texts is None else texts[present],
        )

    def records(self) -> list[dict[str, Value]] | list[list[Value]]:
        present = np.isfinite(self.values)
        cells = self.values.astype(object)
        for column, categories in self.categories.items():
            known = present[:, column]
            cells[known, column] = np.array(categories, object)[self.values[known, column].astype(np.int64)]
        cells[~present] = None
        lists: list[list[Value]] = cells.tolist()
        return [dict(zip(self.names, row, strict=True)) for row in lists] if self.names else lists


@dataclass(frozen=True, slots=True, kw_only=True)
class DecodedExamples(Examples):
    """Examples whose cells are made already."""

    decoded: Rows

    def __getitem__(self, span: slice) -> "Examples":
        return replace(Examples.__getitem__(self, span), decoded=self.decoded[span])  # type: ignore[call-arg]

    def rows(self, keep_texts: bool = False) -> Rows:
        return self.decoded

    def records(self) -> list[dict[str, Value]] | list[list[Value]]:
        """With `names`, which a table has, each record has all of them. Columns that are numbered give lists."""
        empty = dict.fromkeys(self.names or ())
        records = [empty | record for record in self.decoded.records()]
        is_numbered = empty and list(empty) == list(map(str, range(len(empty))))
        return [list(record.values()) for record in records] if is_numbered else records


@dataclass(frozen=True, slots=True)
class Dataset:
    """An opened source. Its blocks can be read once."""

    summary: str
    blocks: Iterator[Examples]
    total_rows: int | None = None
    is_both_inputs: bool = False  # whether it holds a table's changes, and so must be read as its labels too
