"""Reads the label's cells as text, or as numbers where they are quantities."""

import logging
import re
from math import isfinite
from typing import Any

import numpy as np

from driftline.models.inputs.rows import BLANKS
from driftline.models.inputs.texts import code_text
from driftline.pipeline.datasets.columns.column import BadCellError, Column, plain_numbers
from driftline.pipeline.datasets.columns.spelling import MISSING, parse_number
from driftline.pipeline.datasets.readers.table import Cells, Kind, shown
from driftline.schemas.records.table import Coded

log = logging.getLogger(__name__)

# Not 01 or 5%, which are names. Not digits alone, which need no change and may be too long for a float.
_OTHER_NUMBER_FORM = re.compile(r"(?!0\d|\d+$)[-+.,\deE]+")


class LabelColumn:
    """In a column of numbers, 1 and 1e0 are one class. The first block with a label decides which it is."""

    def __init__(self, column: Column, are_quantities: bool) -> None:
        self._column, self._are_quantities, self._noted = column, are_quantities, set(BLANKS | column.missing)
        self._numeric = None if column.kind is None else column.kind is Kind.NUMBER

    def read(self, cells: Cells) -> Any:
        column = self._column
        if (
            self._are_quantities
            and not column.missing
            and (plain := plain_numbers(cells, column.decimal)) is not None
        ):
            if np.isinf(plain).any():
                raise BadCellError(int(np.isinf(plain).argmax()), "the label is not a finite number.")
            return plain
        distinct = column.distinct(cells, BLANKS if column.kind is Kind.TEXT else MISSING)
        texts = distinct.texts.to_pylist()
        for text in {
            text.strip() for text in distinct.texts.filter(distinct.is_missing).to_pylist()
        } - self._noted:
            self._noted.add(text)
            if not self._are_quantities:
                log.warning(
                    "The label %s is read as missing. If it is a class, give the column to --text-column.",
                    shown(text),
                )
        numbers = {
            text: parse_number(text, column.decimal)
            for text in distinct.texts.filter(~distinct.is_missing).to_pylist()
        }
        if self._numeric is None and numbers:
            self._numeric = all(number is not None and isfinite(number) for number in numbers.values())
        labels = {text: self._label(text, number) for text, number in numbers.items()}
        return Coded([labels.get(text, "") for text in texts], distinct.indexes)

    def _label(self, text: str, number: float | None) -> str:
        is_respelled = self._are_quantities or (self._numeric and _OTHER_NUMBER_FORM.fullmatch(text))
        return code_text(number) if is_respelled and number is not None and isfinite(number) else text
