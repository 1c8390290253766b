"""Gives each column of a table its role, and turns blocks of cells into examples."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.records.selection import LABEL
from driftline.pipeline.datasets.columns.column import BadCellError, Column
from driftline.pipeline.datasets.columns.feature import FeatureColumn
from driftline.pipeline.datasets.columns.label import LabelColumn
from driftline.pipeline.datasets.columns.time import NO_TIME, TimeColumn
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.readers.table import (
    Block,
    Cells,
    Kind,
    Table,
    check_width,
    listed,
    shown,
)
from driftline.pipeline.datasets.settings import SourceSettings

log = logging.getLogger(__name__)
T = TypeVar("T")

# What pandas and R call the row numbers that they write.
_ROW_NUMBERS = ("", "Unnamed: 0")
# A file of feature messages must give the features that `serve` finds in them.
_OWN_PREFIX, _ENVELOPE = "features.", ("id", "event_time")


class Roles:
    def __init__(self, table: Table, settings: SourceSettings) -> None:
        self._table, self._settings = table, settings
        self._names = _distinct(table.names)
        self._forced = {
            self._find("--number-column", given): Kind.NUMBER for given in settings.number_columns
        }
        self._forced |= {self._find("--text-column", given): Kind.TEXT for given in settings.text_columns}
        self._dropped = {self._find("--drop-column", given) for given in settings.drop_columns}
        self._time = self._find_optional("--time-column", settings.time_column)
        self._label_time = self._find_optional("--label-time-column", settings.label_time_column)
        time_indexes = [index for index in (self._time, self._label_time) if index is not None]
        others = [
            index
            for index in range(len(self._names))
            if index not in self._dropped and index not in time_indexes
        ]

        label = self._find_optional("--label-column", settings.label_column)
        self._label = max(others, default=0) if label is None else label
        if self._label not in others:
            raise BadInputError(
                "the label cannot also be dropped, or be a time. Give another --label-column."
            )
        others.remove(self._label)
        self._dropped |= {index for index in others if self._is_no_feature(index)}
        others = [index for index in others if index not in self._dropped]
        if not others:
            raise BadInputError("no column is left as a feature. Check the file and the column flags.")
        check_width(len(others), MAX_FEATURES)

        self._features = {index: FeatureColumn(self._column(index)) for index in others}
        self._feature_names = _distinct([self._names[index].removeprefix(_OWN_PREFIX) for index in others])
        self._labels = LabelColumn(self._column(self._label), settings.default_label)
        self._time_columns = {
            index: TimeColumn(self._column(index), settings.time_format) for index in time_indexes
        }
        self._latest = NO_TIME

    def summary(self) -> str:
        """Call it after the first block, which settles the kinds."""
        texts = [self._names[index] for index, column in self._features.items() if column.kind is Kind.TEXT]
        count = len(self._features)
        parts = [
            self._table.form,
            f"{count:,} feature{'s' * (count > 1)}" + (f" (text: {listed(texts)})" if texts else ""),
            f"label {shown(self._names[self._label])}",
        ]
        for role, index in (("time", self._time), ("label time", self._label_time)):
            if index is not None:
                parts.append(f"{role} {shown(self._names[index])} ({self._time_columns[index].format})")
        if self._dropped:
            parts.append(f"dropped {listed([self._table.names[index] for index in sorted(self._dropped)])}")
        return "; ".join(parts)

    def examples(self, block: Block) -> Examples:
        values = np.empty((len(block.lines), len(self._features)), order="F")
        categories = {}
        for position, (index, column) in enumerate(self._features.items()):
            values[:, position], found = self._read(block, index, column.read)
            if found is not None:
                categories[position] = found
        labels = self._read(block, self._label, self._labels.read)
        names = self._feature_names if self._table.named else None
        return Examples(values, labels, names, categories, *self._times(block, labels))

    def finish(self) -> None:
        self._labels.finish()

    def _is_no_feature(self, index: int) -> bool:
        name = self._table.names[index]
        if name.removeprefix(_OWN_PREFIX) == LABEL:
            log.warning(
                "Column %s is left out, as it is from a stream's features. If it is the label, give --label-column "
                "%s; if it is a feature, rename it.",
                *(shown(name), name),
            )
            return True
        is_envelope = name in _ENVELOPE and any(other.startswith(_OWN_PREFIX) for other in self._names)
        return index not in self._forced and (is_envelope or (index == 0 and name in _ROW_NUMBERS))

    def _times(self, block: Block, labels: list[str | None]) -> tuple[Ints | None, Ints | None]:
        if self._time is None:
            return None, None
        times = self._read(block, self._time, self._time_columns[self._time].read)
        self._refuse(block, self._time, times == NO_TIME, "the row has no time. Give it one, or remove it.")
        self._refuse(
            block,
            self._time,
            times < np.concatenate(([self._latest], times[:-1])),
            "the time goes backwards. Sort the file by it, oldest first, or check --time-format.",
        )
        self._latest = int(times[-1])
        if self._label_time is None:
            return times, None
        label_times = self._read(block, self._label_time, self._time_columns[self._label_time].read)
        wrong = label_times < times
        for row in np.flatnonzero(wrong).tolist():
            if label_times[row] == NO_TIME and labels[row] == self._settings.default_label:
                labels[row] = None  # no message reports it: the row gets it when its window ends
            wrong[row] = labels[row] is not None
        self._refuse(
            block,
            self._label_time,
            wrong,
            "the label's time is missing, or is before its row's time. Correct it, or empty the label. "
            "If this class is never reported, give it as the --default-label.",
        )
        return times, label_times

    def _read(self, block: Block, index: int, read: Callable[[Cells], T]) -> T:
        try:
            return read(block.columns[index])
        except BadCellError as error:
            raise self._located(block, index, error.row, str(error)) from error

    def _refuse(self, block: Block, index: int, wrong: Flags, problem: str) -> None:
        if wrong.any():
            raise self._located(block, index, int(wrong.argmax()), problem)

    def _located(self, block: Block, index: int, row: int, problem: str) -> BadInputError:
        place = f"{self._table.line_word} {block.lines[row]}, column {shown(self._names[index])}"
        return BadInputError(f"{place}: {problem}")

    def _column(self, index: int) -> Column:
        table = self._table
        kind = self._forced.get(index, table.kinds.get(index))
        missing = frozenset(text.strip() for text in (*self._settings.missing, *table.missing))
        return Column(self._names[index], kind, index in self._forced, table.padded, table.decimal, missing)

    def _find_optional(self, flag: str, given: str | None) -> int | None:
        return None if given is None else self._find(flag, given)

    def _find(self, flag: str, given: str) -> int:
        """A name wins over an index. A negative index counts from the end."""
        count = len(self._names)
        if given in self._names:
            return self._names.index(given)
        try:
            return range(count)[int(given)]
        except (ValueError, IndexError) as error:
            names = f", or one of {listed(self._names, 20)}" if self._table.named else ""
            raise BadInputError(
                f"there is no column {shown(given)} for {flag}. Give an index from 0 to {count - 1}{names}."
            ) from error


def _distinct(names: Sequence[str]) -> list[str]:
    """Features go by name, so a name that is empty or taken gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names):
        while not name or name in distinct:
            name = f"{name}#{position}"
        distinct[name] = None
    return list(distinct)
