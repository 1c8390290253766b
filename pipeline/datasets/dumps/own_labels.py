"""Reads the label, and its time, that a history's records hold beside their features."""

import logging
from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import MAX_CLASSES
from driftline.models.inputs.texts import is_blank, is_same_class, usual_labels
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.pipeline.datasets.columns.spelling import BOOLEANS, NEVER
from driftline.pipeline.datasets.readers.table import BadCellError, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.codec import Codec
from driftline.schemas.mapping.decoder import RecordBatch
from driftline.schemas.mapping.event_time import EventTimes
from driftline.schemas.records.doubts import FEW_CLASSES, NUMBER, LabelDoubts
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import Coded, Column, as_list
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)

_HALF_AN_HOUR, _YEAR_9999 = 1_800_000, 253_370_764_800_000
_NO_LABEL_TIME = "the label's time is missing, or is before its row's time. Correct it, or empty the label. "
_NO_LABEL_TIME += "If this class is never reported, give it as the --default-label"


class OwnLabels:
    """`are_names` says that the labels were declared to be classes, whatever they look like."""

    def __init__(self, codec: Codec, settings: SourceSettings, is_strict: bool, are_names: bool) -> None:
        mapping = codec.mapping
        self.field, self._time_field = mapping.label_field or "", mapping.label_time_field or ""
        self._codec, self._settings, self._is_strict, self._are_names = codec, settings, is_strict, are_names
        self._times, self._doubts = EventTimes(mapping, "--label-"), LabelDoubts(self.field)
        self._are_classes, self._classes = mapping.target == "class", dict[str, None]()
        self._count = self._without_time = 0

    def read(self, batch: RecordBatch, times: Ints) -> tuple[list[str | None], Ints | None]:
        """Raises BadCellError."""
        dates, rows = self._codec.features.column(batch, self._time_field), range(len(times))
        if self.field:
            labels = self._labels(self._codec.features.column(batch, self.field))
        else:  # each record that has a label's time has the --label-value
            label_times, value = self._label_times(dates, rows, times), self._codec.labels.constant
            labels = [None if time in (NO_TIME, 0) else value for time in label_times.tolist()]
        self._count += len(labels) - labels.count(None)
        if self._are_classes:
            self._check_classes(labels)
        if not self._time_field or self._settings.delays_labels:
            return labels, None
        if self.field:
            label_times = self._label_times(dates, compress(rows, labels), times)
        for row in np.flatnonzero(label_times < times).tolist():
            if labels[row] is None or is_same_class(labels[row], self._settings.default_label):
                labels[row] = None  # no message reports it: the row gets it when its window ends
            elif self._is_strict:
                raise BadCellError(row, self._time_field, _NO_LABEL_TIME)
            else:
                self._without_time += bool(label_times[row] == NO_TIME)
        return labels, np.maximum(label_times, times)

    def _labels(self, column: Column) -> list[str | None]:
        if type(column) is Coded:
            texts = [self._label(text, column.indexes, at) or "" for at, text in enumerate(column.texts)]
            return as_list(Coded(texts, column.indexes))
        values, rows = as_list(column), np.arange(len(column))
        usual = usual_labels(values, self._codec.labels.text)
        return [*(usual or (self._label(value, rows, row) for row, value in enumerate(values)))]

    def _label(self, value: Any, indexes: Ints, index: int) -> str | None:
        try:
            if value is ABSENT or is_blank(value) or value != value:
                return self._codec.labels.missing if value is ABSENT else None
            return self._codec.labels.text(value)
        except BadRecordError as error:
            if self._is_strict:
                raise BadCellError(int((indexes == index).argmax()), self.field, error.detail) from None
            return None

    def _label_times(self, column: Column, rows: Any, times: Ints) -> Ints:
        """NO_TIME for none, and for what exports write in its place: 0, -1, the year 1900 or the year 9999."""
        usual = self._times.usual(column)
        values, found = (as_list(column), np.full(len(times), NO_TIME)) if usual is None else ([], usual)
        for row in rows if usual is None else ():
            try:
                if values[row] is not ABSENT and not is_blank(values[row]) and str(values[row]) not in NEVER:
                    # Of an hour that comes twice, a label has the first that is not before its row.
                    found[row] = self._times.read(values[row], int(times[row]) + _HALF_AN_HOUR)
            except BadRecordError as error:
                if self._is_strict:
                    raise BadCellError(row, self._time_field, error.detail) from None
        return np.where((found >= _YEAR_9999) | ((found <= 0) & (found < times)), NO_TIME, found)

    def _check_classes(self, labels: Sequence[str | None]) -> None:
        if not (new := [label for label in dict.fromkeys(labels) if label and label not in self._classes]):
            return None
        self._classes |= dict.fromkeys(new)
        spread = f"{len(self._classes):,} different values in {self._count:,} rows"
        if not self._are_names and self._are_quantities():
            problem = f"is continuous ({spread}). Give --target number, or for classes --text-column"
        elif not self._are_names and self._count >= 300 and len(self._classes) > 0.9 * self._count:
            problem = f"looks like an id ({spread}). Give the right --label-column, or --target number"
        elif len(self._classes) > MAX_CLASSES:
            problem = f"has {spread}, and the limit is {MAX_CLASSES:,}. Group them, or give --target number"
        else:
            return None if self.field in self._codec.mapping.selection.categorical else self._doubts.warn(new)
        problem += ". If the label is only its time, give --label-value" * bool(self._time_field)
        raise BadCellError(labels.index(new[-1]), self.field, f"the label {problem}")

    def _are_quantities(self) -> bool:
        numbers = [float(label) for label in self._classes if NUMBER.fullmatch(label)]
        if 2 * len(numbers) <= len(self._classes):
            return False
        seldom_repeated, are_many = len(numbers) > max(self._count / 2, 4), len(numbers) > FEW_CLASSES
        if all(number.is_integer() for number in numbers):
            return seldom_repeated and are_many and max(numbers) - min(numbers) > MAX_CLASSES
        return seldom_repeated or are_many

    def finish(self) -> None:
        """Warns if the labels suggest a wrong column or misspellings."""
        if warning := self._warning():
            log.warning("The label, column %s, %s.", shown(self.field or self._time_field), warning)
        if self._without_time:
            count, field = self._without_time, shown(self._time_field)
            log.warning("%d label(s) have no time in %s, and were given their row's.", count, field)

    def _warning(self) -> str | None:
        if not self._count:
            return "is always missing; check --label-column, or give a dump of the labels to --label-file"
        if self._are_classes and len({*self._classes, self._settings.default_label} - {None}) < 2:
            return "has one class; check --label-column"
        if len(self._classes) > max(FEW_CLASSES, 0.9 * self._count):
            return "hardly repeats a value; check --label-column"
        words = [label for label in self._classes if not NUMBER.fullmatch(label) and label not in BOOLEANS]
        if not self._are_names and 0 < 2 * len(words) <= len(self._classes):
            return f"has the class {shown(words[0])} among numbers; give it to --missing if it means no label"
        for first, other in same_but_for_case(self._classes):
            return f"has both {shown(first)} and {shown(other)}, which count as two classes"
        return None
