"""From a Python caller's arrays, lists and data frames to steps, and from classes back to their labels."""

import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.errors import BadInputError
from driftline.models.inputs.doubts import QUOTED_NUMBERS, TextDoubts
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, Value, is_member, names_by_key
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.texts import code_text, is_blank, label_text, spelled_as
from driftline.models.inputs.values import as_text, plain
from driftline.models.numeric.arrays import Ints, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored

Label = str | bool | int | float

_ROWS_A_BATCH = 4_096
_PANDAS_MISSING = ("<NA>", "NaT")


def _with_classes(old: Stored) -> Tree:
    """Schema 1 stored only the caller's labels, each of which gave its class's name."""
    labels = [one.value if isinstance(one.value, str | int) else one.number() for one in old["labels"]]
    classes = list(map(as_text, labels))
    return {"columns": old["columns"].value, "categories": [], "labels": labels, "classes": classes}


TABLES = Schema("the learner's label types", [_with_classes])


def predict_only(rows: Rows) -> Steps:
    return Steps(rows, NOTHING_SAVED, np.arange(len(rows)), np.full(len(rows), PREDICT), ())


def predict_then_learn(rows: Rows, names: Sequence[str]) -> Steps:
    """Each row is predicted, and at once learned as the class of its name."""
    label = np.full(2 * len(rows), PREDICT)
    label[1::2] = np.arange(len(rows))
    return Steps(rows, NOTHING_SAVED, np.arange(2 * len(rows)) // 2, label, names)


def class_name(label: Label) -> str:
    """A label's text, the same as on the topics: 1 and 1.0 are "1", and True is "true"."""
    if isinstance(label, str) and is_blank(label):
        return label  # on a topic that is no label, but a caller has left such rows out
    try:
        return label_text(label)
    except BadRecordError:
        raise BadInputError(
            f"A label must be text, a number or a boolean, not {label!r:.60}. Leave that row out."
        ) from None


def cell_value(cell: Any) -> Value:
    """A time is its milliseconds since 1970, as on the topics."""
    if cell is None or isinstance(cell, str):
        return cell
    try:
        value = cell if isinstance(cell, float | int | Fraction) else plain(cell)
        if type(value) is list and all(item is None or isinstance(item, str) for item in value):
            return value
        return as_text(value) if isinstance(value, bytes | str) else None if value is None else float(value)
    except (BadRecordError, TypeError, OverflowError):
        raise BadInputError(
            f"X holds {cell!r}. Turn it into a number, text, a list of text, a time or None."
        ) from None


class Tables:
    """Reads a caller's tables, and remembers their width and the types of their labels.

    `mapping` is the field mapping that a model file carries. With one, named rows are read as a stream's are.
    """

    def __init__(self) -> None:
        self._columns: int | None = None  # of the tables without column names
        self._labels: dict[str, Label] = {}
        self._categories: set[str] = set()  # the columns that were taught with pandas' type `category`
        self._mapping: FeatureSelection | None = None
        self._reader: Callable[[Sequence[Mapping[str, Any]]], Rows] | None = None
        self._doubts = TextDoubts()

    @property
    def mapping(self) -> FeatureSelection | None:
        return self._mapping

    @mapping.setter
    def mapping(self, mapping: FeatureSelection | None) -> None:
        self._mapping, self._reader = mapping, None
        if mapping is not None:  # the learners' one use of the package that reads a stream's records
            from driftline.schemas.records.reader import RowReader

            self._reader = RowReader(mapping).rows

    def batches(self, table: Any, known: Keys) -> Iterator[Rows]:
        """At least one batch. `known` is the learner's feature keys."""
        rows, _ = self._read(table, known)
        return (rows[first : first + _ROWS_A_BATCH] for first in range(0, len(rows) or 1, _ROWS_A_BATCH))

    def labelled_batches(
        self, table: Any, y: Any, known: Keys, classes: Sequence[str]
    ) -> Iterator[tuple[Rows, list[str]]]:
        """Everything is checked before the first batch, so a refused call teaches nothing."""
        rows, columns = self._read(table, known)
        labels = _labels(y, len(rows))
        names = [class_name(label) for label in labels]
        names = list(map(spelled_as(names, classes).__getitem__, names))
        self._remember(table, columns)
        for first in range(0, len(rows), _ROWS_A_BATCH):
            span = slice(first, first + _ROWS_A_BATCH)
            self._labels = dict(zip(names[span][::-1], labels[span][::-1], strict=True)) | self._labels
            yield rows[span], names[span]

    def numbered_batches(self, table: Any, y: Any, known: Keys) -> Iterator[tuple[Rows, list[float]]]:
        """Like `labelled_batches`, for labels that are numbers."""
        rows, columns = self._read(table, known)
        numbers = [_label_number(label) for label in _labels(y, len(rows))]
        self._remember(table, columns)
        for first in range(0, len(rows), _ROWS_A_BATCH):
            yield rows[first : first + _ROWS_A_BATCH], numbers[first : first + _ROWS_A_BATCH]

    def _remember(self, table: Any, columns: int | None) -> None:
        self._columns = self._columns or columns
        self._categories |= _category_columns(table)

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
        labels = {"classes": list(self._labels), "labels": list(self._labels.values())}
        return TABLES.write({"columns": self._columns, "categories": sorted(self._categories), **labels})

    def restore(self, stored: Stored) -> None:
        stored = TABLES.read(stored)
        self._columns = None if stored["columns"].value is None else stored["columns"].integer()
        labels = [one.value if isinstance(one.value, str | int) else one.number() for one in stored["labels"]]
        names = stored["classes"].texts(len(labels))
        self._labels = dict(zip(names, labels, strict=True))
        self._categories = set(stored["categories"].texts())

    def _read(self, table: Any, known: Keys) -> tuple[Rows, int | None]:
        """The rows, and the table's width if its columns have no names."""
        if isinstance(table, Sequence) and all(isinstance(record, Mapping) for record in table):
            return self._read_records(table).named_as(known), None
        coded = _category_columns(table) | self._coded & set(map(str, getattr(table, "columns", ())))
        if coded:
            table = table.astype({name: object for name in table.columns if str(name) in coded})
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
        elif matrix.dtype.kind in "biuf":
            rows = Rows.from_matrix(matrix, names)
        else:
            columns = names or [str(position) for position in range(matrix.shape[1])]
            cells = [list(row) for row in matrix] if matrix.dtype.kind in "Mm" else matrix.tolist()
            rows = self._flat_rows([dict(zip(columns, row, strict=True)) for row in cells], coded)
        rows = rows.named_as(known)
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
                return self._reader(records)
        return self._flat_rows(records, self._coded)

    @property
    def _coded(self) -> set[str]:
        """The columns whose numbers are categories. A mapping of Driftline's own messages names its entities."""
        entities = self._mapping.categorical if self._mapping and self._mapping.own_messages else ()
        return self._categories.union(entities)

    def _flat_rows(self, records: Sequence[Mapping[str, Any]], coded: Collection[str] = ()) -> Rows:
        """The numbers of the `coded` columns are categories."""
        cells = [
            {name: _code(cell) if str(name) in coded else cell_value(cell) for name, cell in record.items()}
            for record in records
        ]
        for name in dict.fromkeys(
            name for row in cells[:_ROWS_A_BATCH] for name in row if type(row[name]) is str
        ):
            texts = (text for row in cells if isinstance(text := row.get(name), str))
            if (
                str(name) not in coded
                and (doubt := self._doubts.doubt(str(name), texts))
                and doubt[0] == QUOTED_NUMBERS
            ):
                warnings.warn(
                    f"The column {name!r} holds numbers as text, such as {doubt[1]!r}, so each is a category of its "
                    "own. If they are amounts, turn them into floats.",
                    stacklevel=2,
                )
        rows = Rows.from_records(cells)
        if coded:  # and stay whole
            is_coded = np.isin(
                rows.keys & ~np.uint64(CATEGORY_MASK), np.array(list(names_by_key(coded)), np.uint64)
            )
            rows.values[is_coded & is_member(rows.keys, rows.values)] = -np.nan
        return rows


def _labels(y: Any, rows: int) -> list[Any]:
    column = np.asarray(y, object)
    if column.shape not in ((rows,), (rows, 1)):
        raise BadInputError(
            f"y must hold one label for each of X's {rows} rows; its shape is {column.shape}."
        )
    return [label.item() if isinstance(label, np.generic) else label for label in column.ravel()]


def _label_number(label: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if math.isfinite(number := float(label)):
            return number
    raise BadInputError(f"A label must be a finite number, not {label!r:.60}. Leave that row out.")


def _category_columns(table: Any) -> set[str]:
    """Those of a pandas frame that it declares as categories."""
    dtypes: Any = getattr(getattr(table, "dtypes", None), "items", tuple)()
    return {str(name) for name, dtype in dtypes if str(dtype).startswith(("category", "dictionary"))}


def _code(cell: Any) -> str | None:
    if isinstance(cell, str):
        return cell
    value = (
        plain(cell) if isinstance(cell, int | float | np.generic) or _as_field(cell) is None else str(cell)
    )
    return None if value is None or value != value else code_text(value)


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


def share_no_feature(keys: Keys, known: Keys) -> bool:
    """Whether there are cells and known features, and no cell is of a known feature."""
    if not len(keys) or not len(known):
        return False
    feature = ~np.uint64(CATEGORY_MASK)
    return not (keys[0] & feature in known or np.isin(keys & feature, known).any())
