"""Reads the label's cells as classes, and refuses a column that holds something else."""

import logging
import re
from math import isfinite

import numpy as np

from driftline.models.inputs.limits import MAX_TEXT
from driftline.models.inputs.rows import BLANKS, MAX_CLASSES
from driftline.models.inputs.texts import code_text, is_blank
from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.pipeline.datasets.columns.column import BadCellError, Column
from driftline.pipeline.datasets.columns.spelling import BOOLEANS, MISSING, parse_number
from driftline.pipeline.datasets.readers.table import Cells, Kind, shown
from driftline.schemas.records.doubts import FEW_CLASSES, LabelDoubts

log = logging.getLogger(__name__)

# Not 01 or 5%, which are names. Not digits alone, which need no change and may be too long for a float.
_OTHER_NUMBER_FORM = re.compile(r"(?!0\d|\d+$)[-+.,\deE]+")


class LabelColumn:
    """In a column of numbers, 1 and 1.0 are one class. The first block with a label decides which it is."""

    def __init__(self, column: Column, default_label: str | None) -> None:
        self.column, self._default_label = column, default_label
        self._numeric = None if column.kind is None else column.kind is Kind.NUMBER
        self._labels: dict[str, str | None] = {}  # by the cell's text
        self._classes: dict[str, float | None] = {}  # with the number that each is
        self._count, self._doubts = 0, LabelDoubts(column.name)

    def read(self, cells: Cells) -> list[str | None]:
        distinct = self.column.distinct(cells, BLANKS if self.column.kind is Kind.TEXT else MISSING)
        texts = distinct.texts.to_pylist()
        numbers = {}  # of the texts that are new labels
        for text, is_missing in zip(texts, distinct.is_missing.tolist(), strict=True):
            if text not in self._labels and (is_missing or is_blank(text)):
                self._labels[text] = None
                self._note_missing(text.strip())
            elif text not in self._labels:
                numbers[text] = self._number(text)
        if self._numeric is None and numbers:
            self._numeric = None not in numbers.values()
        for text, number in numbers.items():
            self._labels[text] = label = self._label(text, number)
            self._classes[label] = number
        self._count += int((~distinct.is_missing)[distinct.indexes].sum())
        if numbers and (problem := self._problem()):
            raise BadCellError(
                distinct.first_row(texts.index(next(reversed(numbers)))),
                f"{problem}. Driftline predicts classes: give the right --label-column, or group the values.",
            )
        labels: list[str | None] = np.array([self._labels[text] for text in texts], object)[
            distinct.indexes
        ].tolist()
        if not self.column.forced and self.column.kind is not Kind.TEXT:
            self._doubts.warn(self._classes)
        return labels

    def _number(self, text: str) -> float | None:
        number = parse_number(text, self.column.decimal)
        return number if number is not None and isfinite(number) else None

    def _label(self, text: str, number: float | None) -> str:
        respelled = self._numeric and _OTHER_NUMBER_FORM.fullmatch(text)
        return code_text(number if respelled and number is not None else text.strip())

    def _problem(self) -> str | None:
        distinct = len(self._classes)
        spread = f"{distinct:,} different values in {self._count:,} rows"
        if max(map(len, self._classes)) > MAX_TEXT:
            return f"a label is longer than {MAX_TEXT:,} characters"
        if not self.column.forced:
            if self._is_continuous():
                return f"the label is continuous ({spread}; --text-column takes them as classes)"
            if self._count >= 300 and distinct > 0.9 * self._count:
                return f"the label looks like an id ({spread})"
        return f"the label has {spread}, and the limit is {MAX_CLASSES:,}" if distinct > MAX_CLASSES else None

    def _is_continuous(self) -> bool:
        numbers = [number for number in self._classes.values() if number is not None]
        if self.column.kind is Kind.TEXT or 2 * len(numbers) <= len(self._classes):
            return False
        seldom_repeated = len(numbers) > max(self._count / 2, 4)
        if all(number.is_integer() for number in numbers):
            return (
                seldom_repeated and len(numbers) > FEW_CLASSES and max(numbers) - min(numbers) > MAX_CLASSES
            )
        return seldom_repeated or len(numbers) > FEW_CLASSES

    def _note_missing(self, text: str) -> None:
        if text not in BLANKS and text not in self.column.missing:
            log.warning(
                "The label %s is read as missing. If it is a class, give the column to --text-column.",
                shown(text),
            )

    def finish(self) -> None:
        """Warn if the classes suggest a wrong column or misspelt labels. Call it after the last block."""
        if warning := self._warning():
            log.warning("The label, column %s, %s.", shown(self.column.name), warning)

    def _warning(self) -> str | None:
        if len({*self._classes, self._default_label} - {None}) < 2:
            return f"{'has one class' if self._classes else 'is always missing'}; check --label-column"
        if len(self._classes) > max(FEW_CLASSES, 0.9 * self._count):
            return "hardly repeats a value; check --label-column"
        words = [label for label, number in self._classes.items() if number is None and label not in BOOLEANS]
        if self.column.kind is not Kind.TEXT and 0 < 2 * len(words) <= len(self._classes):
            return f"has the class {shown(words[0])} among numbers; give it to --missing if it means no label"
        for first, other in same_but_for_case(self._classes):
            return f"has both {shown(first)} and {shown(other)}, which count as two classes"
        return None
