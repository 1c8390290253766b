"""What the readers of feature, label and time columns share."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from driftline.models.inputs.tables import class_name
from driftline.pipeline.datasets.columns.spelling import BLANK, MISSING
from driftline.pipeline.datasets.readers.table import Cells, Kind


@dataclass(frozen=True, slots=True)
class Column:
    """What is known about a column before its cells are read."""

    name: str
    kind: Kind | None  # as the file or a flag declares it
    forced: bool  # by a flag
    padded: bool
    decimal: str | None
    missing: frozenset[str]  # from --missing

    def text(self, cell: str) -> str | None:
        """None for a missing value. Where text is declared, NA is a category like any other."""
        text = cell.strip() if self.padded else cell
        usual = BLANK if self.kind is Kind.TEXT else MISSING
        return None if text in usual or text in self.missing else text


class BadCellError(Exception):
    """The caller adds the line and the column's name."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def as_text(cells: Cells) -> Sequence[str]:
    if not isinstance(cells, np.ndarray):
        return cells
    return [class_name(number) if isfinite(number) else "" for number in cells.tolist()]
