"""From a Python caller's arrays, lists and data frames to steps, and from classes back to their labels."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, Value
from driftline.models.numeric.arrays import Ints, Keys
from driftline.models.records.reader import RowReader
from driftline.models.records.selection import OWN_FIELD, FeatureSelection
from driftline.models.records.values import as_text
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import TABLES
from driftline.models.storage.stored import Stored

Label = str | bool | int | float

_ROWS_A_BATCH = 4_096
_PANDAS_MISSING = ("<NA>", "NaT")


def predict_only(rows: Rows) -> Steps:
    return Steps(rows, NOTHING_SAVED, np.arange(len(rows)), np.full(len(rows), PREDICT), ())


def predict_then_learn(rows: Rows, names: Sequence[str]) -> Steps:
    """Each row is predicted, and at once learned as the class of its name."""
    label = np.full(2 * len(rows), PREDICT)
    label[1::2] = np.arange(len(rows))
    return Steps(rows, NOTHING_SAVED, np.arange(2 * len(rows)) // 2, label, names)


def class_name(label: Label) -> str:
    """A label's text, the same as on the topics: 1 and 1.0 are "1", and True is "true"."""
    if isinstance(label, str | int) or (isinstance(label, float) and math.isfinite(label)):
        return as_text(label)
    raise BadInputError(f"A label must be text, a number or a boolean, not {label!r}. Leave that row out.")


def cell_value(cell: Any) -> Value:
    if cell is None or isinstance(cell, str):
        return cell
    try:
        return float(cell)
    except (TypeError, OverflowError):
        if str(cell) in _PANDAS_MISSING:
            return None
        raise BadInputError(f"X holds {cell!r}. Turn it into a number, text or None.") from None


class Tables:
    """Reads a caller's tables, and remembers their width and the types of their labels.

    `mapping` is the field mapping that a model file carries. With one, named rows are read as a stream's are.
    """

    def __init__(self) -> None:
        self._columns: int | None = None  # of the tables without column names
        self._labels: dict[str, Label] = {}
        self._mapping: FeatureSelection | None = None
        self._reader: RowReader | None = None

    @property
    def mapping(self) -> FeatureSelection | None:
        return self._mapping

    @mapping.setter
    def mapping(self, mapping: FeatureSelection | None) -> None:
        self._mapping, self._reader = mapping, None if mapping is None else RowReader(mapping)

    def batches(self, table: Any, known: Keys) -> Iterator[Rows]:
        """At least one batch. `known` is the learner's feature keys."""
        rows, _ = self._read(table, known)
        return (rows[first : first + _ROWS_A_BATCH] for first in range(0, len(rows) or 1, _ROWS_A_BATCH))

    def labelled_batches(self, table: Any, y: Any, known: Keys) -> Iterator[tuple[Rows, list[str]]]:
        """Everything is checked before the first batch, so a refused call teaches nothing."""
        rows, columns = self._read(table, known)
        column = np.asarray(y, object)
        if column.shape not in ((len(rows),), (len(rows), 1)):
            raise BadInputError(
                f"y must hold one label for each of X's {len(rows)} rows; its shape is {column.shape}."
            )
        labels = [label.item() if isinstance(label, np.generic) else label for label in column.ravel()]
        names = [class_name(label) for label in labels]
        self._columns = self._columns or columns
        for first in range(0, len(rows), _ROWS_A_BATCH):
            span = slice(first, first + _ROWS_A_BATCH)
            self._labels = dict(zip(names[span], labels[span], strict=True)) | self._labels
            yield rows[span], names[span]

    def keep_labels(self, classes: Sequence[str]) -> None:
        """Forget the labels that did not become classes."""
        self._labels = {name: self._labels[name] for name in classes if name in self._labels}

    def sorted_labels(self, classes: Sequence[str]) -> tuple[NDArray[Any], Ints]:
        """The classes as the caller gave them, sorted, and where each stands in `classes`."""
        labels = [self._labels.get(name, name) for name in classes]
        order = sorted(range(len(labels)), key=lambda i: (isinstance(labels[i], str), labels[i]))
        mixed = len({isinstance(label, str) for label in labels}) > 1
        return np.array([labels[i] for i in order], object if mixed else None), np.array(order, np.int64)

    def state(self) -> Tree:
        return TABLES.write({"columns": self._columns, "labels": list(self._labels.values())})

    def restore(self, stored: Stored) -> None:
        stored = TABLES.read(stored)
        self._columns = None if stored["columns"].value is None else stored["columns"].integer()
        labels = [one.value if isinstance(one.value, str | int) else one.number() for one in stored["labels"]]
        self._labels = {class_name(label): label for label in labels}

    def _read(self, table: Any, known: Keys) -> tuple[Rows, int | None]:
        """The rows, and the table's width if its columns have no names."""
        if isinstance(table, Sequence) and all(isinstance(record, Mapping) for record in table):
            return self._read_records(table), None
        matrix = _as_matrix(table)
        names = [str(name) for name in getattr(table, "columns", ())] or None
        if names and len(set(names)) < len(names):
            raise BadInputError("X has two columns of the same name. Rename one.")
        if not names and self._columns not in (None, matrix.shape[1]):
            raise BadInputError(
                f"X has {matrix.shape[1]} columns, but the learner was taught with {self._columns}. "
                "Give NaN for a missing value, or give the rows as dicts."
            )
        if names and self.mapping and not self.mapping.own_messages:
            cells = np.asarray(table, object).tolist()  # with each column's own type
            rows = self._read_records([dict(zip(names, map(_as_field, row), strict=True)) for row in cells])
        else:
            rows = _to_rows(matrix, names)
        if share_no_feature(rows.keys, known):
            raise BadInputError(
                "The learner knows none of X's columns. Give them as it was taught them: by name, in a data "
                "frame or dicts, or by position, in an array."
            )
        return rows, None if names else matrix.shape[1]

    def _read_records(self, records: Sequence[Mapping[str, Any]]) -> Rows:
        if self._mapping and self._reader:
            are_messages = all(isinstance(record.get(OWN_FIELD), dict | list) for record in records)
            if are_messages or not self._mapping.own_messages:
                return self._reader.rows(records)
        return Rows.from_records(
            {name: cell_value(cell) for name, cell in record.items()} for record in records
        )


def _as_field(cell: Any) -> Any:
    """A data frame's cell, with pandas's missing values as None."""
    return None if str(cell) in _PANDAS_MISSING and not isinstance(cell, str) else cell


def _as_matrix(table: Any) -> NDArray[Any]:
    if hasattr(table, "toarray"):
        table = table.toarray()
    # Left to itself, numpy would turn the numbers of a list that also holds text into text.
    matrix = np.asarray(table, object if isinstance(table, Sequence) else None)
    if matrix.ndim != 2:
        raise BadInputError(
            f"X must be a table of equally long rows; its shape is {matrix.shape}. For one row, give [row]."
        )
    return matrix


def _to_rows(matrix: NDArray[Any], names: list[str] | None) -> Rows:
    if matrix.dtype.kind in "biuf":
        return Rows.from_matrix(matrix, names)
    columns = names or [str(position) for position in range(matrix.shape[1])]
    return Rows.from_records(dict(zip(columns, map(cell_value, row), strict=True)) for row in matrix.tolist())


def share_no_feature(keys: Keys, known: Keys) -> bool:
    """Whether there are cells and known features, and no cell is of a known feature."""
    if not len(keys) or not len(known):
        return False
    feature = ~np.uint64(CATEGORY_MASK)
    return not (keys[0] & feature in known or np.isin(keys & feature, known).any())
