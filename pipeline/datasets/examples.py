"""What every source yields: blocks of labelled rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from driftline.models.inputs.rows import Rows, Value, category_cells
from driftline.models.numeric.arrays import Ints


@dataclass(frozen=True, slots=True)
class Examples:
    """Consecutive rows of a source. Without `names`, a matrix's features go by their position."""

    values: Any  # Rows, or a generated matrix. In a column that `categories` lists, that has indexes into the list
    labels: Sequence[str | None]
    names: Sequence[str] | None = None
    categories: Mapping[int, Sequence[str]] = field(default_factory=dict)
    times: Ints | None = None
    label_times: Ints | None = None
    ids: list[str] | None = None  # the source's own

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, span: slice) -> "Examples":
        columns = {name: getattr(self, name) for name in ("values", "labels", "times", "label_times", "ids")}
        return replace(self, **{name: column[span] for name, column in columns.items() if column is not None})

    def rows(self, keep_texts: bool = False) -> Rows:
        if isinstance(self.values, Rows):
            return self.values
        rows = Rows.from_matrix(self.values, self.names)
        texts = np.empty(len(rows.keys), object) if keep_texts else None
        for column, categories in self.categories.items():
            cells, indexes = (
                slice(column, None, self.values.shape[1]),
                self.values[:, column].astype(np.int64),
            )
            keys, values = category_cells(rows.keys[column], categories)
            rows.keys[cells], rows.values[cells] = keys[indexes], values[indexes]
            if texts is not None:
                texts[cells] = np.array(categories, object)[indexes]
        return replace(rows, texts=texts)

    def records(self) -> list[dict[str, Value]] | list[list[Value]]:
        """With `names`, which a table has, each record has all of them. Columns that are numbered give lists."""
        if self.names is None and isinstance(self.values, np.ndarray):
            return list(self.values.tolist())
        empty = dict.fromkeys(self.names or ())
        records = [empty | record for record in self.rows(keep_texts=True).records()]
        is_numbered = empty and list(empty) == list(map(str, range(len(empty))))
        return [list(record.values()) for record in records] if is_numbered else records


@dataclass(frozen=True, slots=True)
class Dataset:
    """An opened source. Its blocks can be read once."""

    summary: str
    blocks: Iterator[Examples]
    total_rows: int | None = None
    is_both_inputs: bool = False  # whether it holds a table's changes, and so must be read as its labels too
    codes: tuple[str, ...] = ()  # the names and patterns of all that is read as categories, whatever it holds
