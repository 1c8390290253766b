"""Gives categories their cells, and remembers the recent ones."""

from collections.abc import Iterable

import numpy as np

from driftline.models.inputs.doubts import TextDoubts
from driftline.models.inputs.rows import BLANKS, CATEGORY_MASK, category_cell
from driftline.models.numeric.arrays import Floats, Keys
from driftline.schemas.records.fields import Field

NO_KEY = 0  # of a missing value
# A cell is remembered as complex(its key's low bits, its value), as numpy takes those far faster than pairs.
NUMBER, _MISSING = complex(0, 1), complex(-1, 1)
_MAX_REMEMBERED = 50_000
_MAX_REMEMBERED_LENGTH = 100


class _Cells(dict[str | None, complex]):
    """One feature's cells by text. Looking up a new text works its cell out."""

    def __init__(self, feature: Field, owner: "Categories") -> None:
        super().__init__(dict.fromkeys((None, *BLANKS), _MISSING))
        self._key, self._owner = feature.key, owner

    def __missing__(self, text: str) -> complex:
        key, value = category_cell(self._key, text)
        cell = complex(key & CATEGORY_MASK, value)
        if len(text) <= _MAX_REMEMBERED_LENGTH and self._owner.room > 0:
            self[text] = cell
            self._owner.room -= 1
        return cell


class Categories:
    def __init__(self) -> None:
        self._by_feature: dict[int, _Cells] = {}
        self._doubts = TextDoubts()
        self.room = _MAX_REMEMBERED

    def cell(self, feature: Field, text: str) -> tuple[int, float]:
        cell = self.of(feature)[text]
        return NO_KEY if cell == _MISSING else feature.key | int(cell.real), cell.imag

    def watch(self, feature: Field, texts: Iterable[str | None]) -> None:
        """Give each row's text once, for the warnings."""
        if "categorical" not in feature.flags:
            self._doubts.warn(feature.name, texts)

    def of(self, feature: Field) -> _Cells:
        if self.room <= 0:
            self._by_feature, self.room = {}, _MAX_REMEMBERED
        if feature.key not in self._by_feature:
            self._by_feature[feature.key] = _Cells(feature, self)
            self.room -= 1
        return self._by_feature[feature.key]


def as_arrays(features: int | Keys, cells: Iterable[complex], count: int) -> tuple[Keys, Floats]:
    """The keys and the values of remembered cells, given the key of each one's feature."""
    parts = np.fromiter(cells, complex, count)
    keys = np.asarray(features, np.uint64) | parts.real.astype(np.int64).view(np.uint64)
    return np.where(parts.real < 0, np.uint64(NO_KEY), keys), parts.imag
