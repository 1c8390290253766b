"""From a Python caller's arrays, lists and data frames to steps, and from classes back to their labels."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import CATEGORY_MASK, Record, Rows, feature_key
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.spellings import Taught, in_known_forms
from driftline.models.inputs.texts import is_blank, label_text, spelled_as
from driftline.models.inputs.values import as_text
from driftline.models.numeric.arrays import Ints, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored

Label = str | bool | int | float

_ROWS_A_BATCH = 4_096
_OWN_PREFIX = f"{OWN_FIELD}."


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


def rows_of(records: Iterable[Record], keep_texts: bool = False) -> Rows:
    """A row from each dict or list, in which every field is a feature."""
    return _reader(FeatureSelection(), keep_texts, "nobody")(records)


def _reader(selection: FeatureSelection, keep_texts: bool, warns: str) -> Callable[[Any], Rows]:
    from driftline.schemas.records.reader import RowReader  # the learners' one use of the package above them

    return RowReader(selection, keep_texts, warns).rows


class Tables:
    """Reads a caller's tables as a stream reads its records, and remembers their width and the types of their labels.

    `mapping` is the field mapping that a model file carries. Without one, every field is a feature.
    """

    def __init__(self) -> None:
        self.mapping: FeatureSelection | None = None
        self._columns: int | None = None  # of the tables without column names
        self._labels: dict[str, Label] = {}
        self.codes = set[str]()  # the columns that were taught as pandas' `category`, or by --text-column
        self._reader: tuple[object, Callable[[Any], Rows]] | None = None  # after what it was made from

    def batches(self, table: Any, learner: Taught) -> Iterator[Rows]:
        """At least one batch."""
        rows, _ = self._read(table, learner)
        return (rows[first : first + _ROWS_A_BATCH] for first in range(0, len(rows) or 1, _ROWS_A_BATCH))

    def labelled_batches(
        self, table: Any, y: Any, learner: Taught, classes: Sequence[str] | None
    ) -> Iterator[tuple[Rows, list[Any]]]:
        """With each label's class, or without `classes` its number. A refused call gives no batch."""
        rows, columns = self._read(table, learner)
        labels = _labels(y, len(rows))
        targets: list[Any] = list(map(_label_number if classes is None else class_name, labels))
        if classes is not None:
            targets = list(map(spelled_as(targets, classes).__getitem__, targets))
        self._columns = self._columns or columns
        self.codes |= _category_columns(table, learner.input_keys())
        for first in range(0, len(rows), _ROWS_A_BATCH):
            span = slice(first, first + _ROWS_A_BATCH)
            if classes is not None:
                self._labels = dict(zip(targets[span][::-1], labels[span][::-1], strict=True)) | self._labels
            yield rows[span], targets[span]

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
        return TABLES.write({"columns": self._columns, "categories": sorted(self.codes), **labels})

    def restore(self, stored: Stored) -> None:
        stored = TABLES.read(stored)
        self._columns = None if stored["columns"].value is None else stored["columns"].integer()
        labels = [one.value if isinstance(one.value, str | int) else one.number() for one in stored["labels"]]
        names = stored["classes"].texts(len(labels))
        self._labels = dict(zip(names, labels, strict=True))
        self.codes = set(stored["categories"].texts())

    def _read(self, table: Any, learner: Taught) -> tuple[Rows, int | None]:
        """The rows, and the table's width if its columns have no names."""
        known = learner.input_keys()
        if isinstance(table, Sequence) and all(isinstance(record, Mapping) for record in table):
            return in_known_forms(self._rows(table, self.mapping, self.codes), learner, known), None
        names = [str(name) for name in getattr(table, "columns", ())] or None
        if names and len(set(names)) < len(names):
            raise BadInputError("X has two columns of the same name. Rename one.")
        mapping, coded = self.mapping if names else None, self.codes | _category_columns(table, known)
        has_rules = coded or (mapping and (mapping.categorical or not mapping.own_messages))
        # Left to itself, a frame would turn whole numbers beside fractions into floats, and a code would lose digits.
        matrix = _as_matrix(table.astype(object) if has_rules and hasattr(table, "astype") else table)
        if not names and self._columns not in (None, matrix.shape[1]):
            raise BadInputError(
                f"X has {matrix.shape[1]} columns, but the learner was taught with {self._columns}. "
                "Give NaN for a missing value, or give the rows as dicts."
            )
        if matrix.dtype.kind in "biuf" and not has_rules and _OWN_PREFIX not in "".join(names or ()):
            rows = Rows.from_matrix(matrix, names)  # the same, and far faster
        else:
            cells = matrix if matrix.dtype.kind in "Mm" else matrix.tolist()
            records = [dict(zip(names or count(), row, strict=False)) for row in cells]
            rows = self._rows(records, mapping, coded)
        rows = in_known_forms(rows, learner, known)
        if share_no_feature(rows.keys, known & ~np.uint64(CATEGORY_MASK)):
            raise BadInputError(
                "The learner knows none of X's columns. Give them as it was taught them: by name, in a data "
                "frame or dicts, or by position, in an array."
            )
        return rows, None if names else matrix.shape[1]

    def _rows(self, records: Sequence[Any], mapping: FeatureSelection | None, coded: set[str]) -> Rows:
        if not self._reader or self._reader[0] != (mapping, coded):
            selection, has_flags = mapping or FeatureSelection(), bool(mapping and not mapping.own_messages)
            if selection.own_messages:  # a caller may give a message, or only its features
                selection = replace(selection, own_messages=None, reserved=())
            if not has_flags:
                selection = replace(selection, categorical=(*selection.categorical, *coded))
            self._reader = (mapping, set(coded)), _reader(selection, False, "log" if has_flags else "python")
        if (rows := self._reader[1](records)).aliases and not mapping and (apart := _kept_apart(records)):
            rows = self._reader[1](apart)
        return rows


def _kept_apart(records: Sequence[Any]) -> list[dict[Any, Any]] | None:
    """A reader takes `features.x` for `x`. Beside an `x` it gets the prefix twice, and so keeps its name."""
    names = set[Any]().union(*records)
    new = {name: _OWN_PREFIX + name for name in names & {f"{_OWN_PREFIX}{name}" for name in names}}
    return [{new.get(name, name): value for name, value in one.items()} for one in records] if new else None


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


def _category_columns(table: Any, known: Keys) -> set[str]:
    """Those of a pandas frame that it declares as categories, unless the learner knows their values as they are."""

    def is_known(name: Any) -> bool:
        is_text = str in map(type, table[name].unique())
        return feature_key(str(name)) in (known & ~np.uint64(CATEGORY_MASK) if is_text else known)

    dtypes: Any = getattr(getattr(table, "dtypes", None), "items", tuple)()
    declared = (name for name, dtype in dtypes if str(dtype).startswith(("category", "dictionary")))
    return {str(name) for name in declared if not is_known(name)}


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
