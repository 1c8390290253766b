"""Gives categories their cells, and remembers the recent ones."""

from collections.abc import Iterable, Sequence

from driftline.models.inputs.rows import BLANKS, category_cell
from driftline.models.records.doubts import TextDoubts
from driftline.models.records.fields import Field

NO_KEY = 0  # of a missing value
Cell = tuple[int, float]
_MAX_REMEMBERED = 50_000
_MAX_REMEMBERED_LENGTH = 100


class _Cells(dict[str | None, Cell]):
    """One feature's cells by text. Looking up a new text works its cell out."""

    def __init__(self, feature: Field, owner: "Categories") -> None:
        super().__init__(dict.fromkeys((None, *BLANKS), (NO_KEY, 1.0)))
        self._key, self._owner = feature.key, owner

    def __missing__(self, text: str) -> Cell:
        cell = category_cell(self._key, text)
        if len(text) <= _MAX_REMEMBERED_LENGTH and self._owner.room > 0:
            self[text] = cell
            self._owner.room -= 1
        return cell


class Categories:
    def __init__(self) -> None:
        self._by_feature: dict[int, _Cells] = {}
        self._doubts = TextDoubts()
        self.room = _MAX_REMEMBERED

    def cells(self, feature: Field, texts: Sequence[str | None]) -> Iterable[Cell]:
        """NO_KEY for a text that stands for a missing value."""
        return map(self._of(feature).__getitem__, texts)

    def cell(self, feature: Field, text: str) -> Cell:
        return self._of(feature)[text]

    def watch(self, feature: Field, texts: Iterable[str | None]) -> None:
        """Give each row's text once, for the warnings."""
        if "categorical" not in feature.flags:
            self._doubts.warn(feature.name, texts)

    def _of(self, feature: Field) -> _Cells:
        if self.room <= 0:
            self._by_feature, self.room = {}, _MAX_REMEMBERED
        if feature.key not in self._by_feature:
            self._by_feature[feature.key] = _Cells(feature, self)
            self.room -= 1
        return self._by_feature[feature.key]
