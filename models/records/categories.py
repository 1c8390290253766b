"""Gives categories their keys, and notices a field whose categories are really numbers in quotes."""

import logging
import re
from collections.abc import Iterable

from driftline.models.inputs.rows import BLANKS, category_cell
from driftline.models.records.fields import Field
from driftline.models.records.limits import shown

log = logging.getLogger(__name__)

NO_KEY = 0  # of a missing value
Cell = tuple[int, float]
_MAX_REMEMBERED = 50_000
_MAX_REMEMBERED_LENGTH = 100
_NUMBERS_BEFORE_WARNING = 12
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


class _Keys(dict[str | None, Cell]):
    """One feature's category keys by text. Looking up a new text works its key out."""

    def __init__(self, feature: Field, owner: "Categories") -> None:
        super().__init__(dict.fromkeys((None, *BLANKS), (NO_KEY, 1.0)))
        self._feature, self._owner, self._numbers = feature, owner, 0

    def __missing__(self, text: str) -> Cell:
        key = category_cell(self._feature.key, text)
        if len(text) <= _MAX_REMEMBERED_LENGTH and self._owner.room > 0:
            self[text] = key
            self._owner.room -= 1
            if "categorical" not in self._feature.flags and _NUMBER.fullmatch(text):
                self._numbers += 1
                if self._numbers >= max(_NUMBERS_BEFORE_WARNING, 0.8 * (len(self) - 1 - len(BLANKS))):
                    self._owner.warn_of_numbers(self._feature, text)
        return key


class Categories:
    def __init__(self) -> None:
        self._by_feature: dict[int, _Keys] = {}
        self._warned: set[str] = set()
        self.room = _MAX_REMEMBERED

    def cells(self, feature: Field, texts: Iterable[str | None]) -> Iterable[Cell]:
        """NO_KEY for a text that stands for a missing value."""
        return map(self._of(feature).__getitem__, texts)

    def cell(self, feature: Field, text: str) -> Cell:
        return self._of(feature)[text]

    def _of(self, feature: Field) -> _Keys:
        if self.room <= 0:
            self._by_feature, self.room = {}, _MAX_REMEMBERED
        if feature.key not in self._by_feature:
            self._by_feature[feature.key] = _Keys(feature, self)
            self.room -= 1
        return self._by_feature[feature.key]

    def warn_of_numbers(self, feature: Field, example: str) -> None:
        """Once for each field, and for no more fields than a person would read about."""
        if feature.name not in self._warned and len(self._warned) < 20:
            self._warned.add(feature.name)
            log.warning(
                "The field %a holds numbers in quotes, such as %s, so each is a category of its own. If they are "
                "amounts, give the field to --numeric. If they are codes, give it to --categorical.",
                feature.name,
                shown(example),
            )
