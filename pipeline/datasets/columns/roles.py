"""Reads each column of a table in its role, and so turns blocks of cells into examples."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow.compute as pc

from driftline.models.errors import BadInputError
from driftline.models.inputs.texts import is_same_class
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.pipeline.datasets.columns.choice import OWN_PREFIX, ColumnChoice, distinct_names
from driftline.pipeline.datasets.columns.column import BadCellError, Column, read_ids
from driftline.pipeline.datasets.columns.feature import FeatureColumn
from driftline.pipeline.datasets.columns.label import LabelColumn
from driftline.pipeline.datasets.columns.spelling import NEVER
from driftline.pipeline.datasets.columns.time import NO_TIME, TimeColumn
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.readers.table import Block, Cells, Kind, Table, listed, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.times import time_zone

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Feature:
    """A column, or only its numbers or only its text if `marks` is the column that tells them apart."""

    name: str
    index: int
    reader: FeatureColumn
    marks: int | None = None

    def read(self, block: Block, cells: Cells) -> tuple[Floats, list[str] | None]:
        if self.marks is not None:
            is_own = pc.equal(block.columns[self.marks], "x" if self.reader.kind is Kind.TEXT else "")
            cells = pc.if_else(is_own, cells, "")
        return self.reader.read(cells)


class Roles:
    def __init__(self, table: Table, first: Block, settings: SourceSettings) -> None:
        self._table, self._settings = table, settings
        self._choice = choice = ColumnChoice(table, settings, first)
        self._names, self._time, self._label_time = choice.names, choice.time, choice.label_time
        self._features: list[_Feature] = []
        names = distinct_names([self._names[index].removeprefix(OWN_PREFIX) for index in choice.features])
        for position, index in enumerate(choice.features):
            self._features += self._feature(index, names[position] if table.named else str(position))
        self._labels = (
            None if choice.label is None else LabelColumn(self._column(choice.label), settings.default_label)
        )
        mapping = settings.mapping or FieldMapping()
        formats = (
            (self._time, settings.time_format, mapping.time_unit),
            (
                self._label_time,
                mapping.label_time_format or settings.time_format,
                mapping.label_time_unit or mapping.time_unit,
            ),
        )
        self._time_columns = {
            index: TimeColumn(self._column(index), time_format, unit, time_zone(settings.time_zone))
            for index, time_format, unit in formats
            if index is not None
        }

    def summary(self) -> str:
        """Call it after the first block, which settles the kinds."""
        texts = [self._names[one.index] for one in self._features if one.reader.kind is Kind.TEXT]
        count, choice = len(self._choice.features), self._choice
        parts = [
            self._table.form,
            f"{count:,} feature{'s' * (count > 1)}" + (f" (text: {listed(texts)})" if texts else ""),
        ]
        roles = {"id": choice.id, "label": choice.label, "time": choice.time, "label time": choice.label_time}
        for role, index in roles.items():
            if index is not None:
                time_format = f" ({self._time_columns[index].format})" if index in self._time_columns else ""
                parts.append(f"{role} {shown(self._names[index])}{time_format}")
        if choice.dropped:
            parts.append(f"dropped {listed([self._table.names[index] for index in sorted(choice.dropped)])}")
        return "; ".join(parts)

    def examples(self, block: Block) -> Examples:
        values = np.empty((len(block), len(self._features)), order="F")
        categories, choice = {}, self._choice
        for position, feature in enumerate(self._features):
            values[:, position], found = self._read(block, feature.index, partial(feature.read, block))
            if found is not None:
                categories[position] = found
        labels: list[str | None] = [None] * len(block)
        if self._labels and choice.label is not None:
            labels = self._read(block, choice.label, self._labels.read)
        is_named = self._table.named or len(self._features) > len(choice.features)
        names = [feature.name for feature in self._features] if is_named else None
        ids = None if choice.id is None else self._read(block, choice.id, read_ids)
        return Examples(values, labels, names, categories, *self._times(block, labels), ids)

    def finish(self) -> None:
        if self._labels:
            self._labels.finish()

    def _feature(self, index: int, name: str) -> list[_Feature]:
        column, marks = self._column(index), self._table.text_marks.get(index)
        if marks is None or column.forced:
            return [_Feature(name, index, FeatureColumn(column))]
        log.warning(
            "The field %s holds both numbers and text. As in a stream, the text is read as categories, even "
            '"12.5". To read that as a number, give the field to --number-column.',
            shown(column.name),
        )
        parts = (replace(column, kind=kind, forced=True) for kind in (Kind.NUMBER, Kind.TEXT))
        return [_Feature(name, index, FeatureColumn(part), marks) for part in parts]

    def _times(self, block: Block, labels: list[str | None]) -> tuple[Ints | None, Ints | None]:
        if self._time is None:
            return None, None
        times = self._read(block, self._time, self._time_columns[self._time].read)
        self._refuse(block, self._time, times == NO_TIME, "the row has no time. Give it one, or remove it.")
        if self._label_time is None:
            return times, None
        read = partial(self._time_columns[self._label_time].read, after=times)
        label_times = self._read(block, self._label_time, read)
        if self._choice.constant:
            labels[:] = [
                None if time in (NO_TIME, 0) else self._choice.constant for time in label_times.tolist()
            ]
        wrong = label_times < times
        for row in np.flatnonzero(wrong).tolist():
            if is_same_class(labels[row], self._settings.default_label):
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
        table, forced = self._table, self._choice.forced
        kind = forced.get(index, table.kinds.get(index))
        missing = frozenset(text.strip() for text in (*self._settings.missing, *table.missing))
        missing |= NEVER if index == self._label_time else set()
        return Column(
            self._names[index],
            kind,
            index in forced,
            index in table.kinds,
            table.padded,
            table.decimal,
            missing,
        )
