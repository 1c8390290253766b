"""Notices numbers and labels that are probably not read as they were meant. Every way of reading shares this."""

import logging
import math
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

import numpy as np

from driftline.models.inputs.doubts import NUMBER
from driftline.models.inputs.limits import shown
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, is_member
from driftline.models.numeric.arrays import Floats, Ints

log = logging.getLogger(__name__)

FEW_CLASSES = 20
_MOST_FIELDS = 1_000  # that are watched
_MOST_WARNINGS = 20
ROWS_OF_NUMBERS = 100
_FEWEST_ENTITIES, _MOST_DISTINCT, _MOST_ENTITIES = 50, 0.98, 5
_CODE_NAME = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|card|account|customer|user|merchant|terminal|zip|zipcode|postcode|mcc|sku|code)(?i:_?(?:no|num|number))?$"
)


class NumberDoubts:
    """Warns once of the features of the first rows that look like ids or codes, and are read as amounts."""

    def __init__(self, is_numeric: Callable[[str], bool]) -> None:
        self._is_numeric, self._first = is_numeric, Rows.from_records([])

    def warn(self, rows: Rows) -> None:
        if (wanted := ROWS_OF_NUMBERS - len(self._first)) <= 0:
            return
        first = self._first = Rows.concatenate([self._first, rows[:wanted]])
        if len(first) < ROWS_OF_NUMBERS:
            return
        codes = (
            name for key, name in first.names.items() if _are_codes(name, first.values[first.keys == key])
        )
        if names := [name for name in codes if not self._is_numeric(name)]:
            log.warning(
                "The numbers in %s look like ids or codes, and are read as amounts. Give those that recur to --entity "
                "or --categorical, and a row's own to --exclude. If they are amounts, give them to --numeric.",
                ", ".join(map(shown, names[:_MOST_WARNINGS])),
            )


def _are_codes(name: str, numbers: Floats) -> bool:
    """Whether they are many whole numbers, with the name of a code or else all as long as a card's number."""
    distinct = np.unique(numbers)
    if len(distinct) <= FEW_CLASSES or (distinct != distinct.round()).any() or distinct[0] < 0:
        return False
    return bool(_CODE_NAME.search(name)) or bool(distinct[0] >= 2e15 and distinct[-1] < 1e16)


def cells_by_feature(rows: Rows) -> Iterator[tuple[int, str, Ints]]:
    """Each of the first features' key, its name, and its cells that are numbers or categories."""
    is_whole = np.isfinite(rows.values) & ~is_member(rows.keys, rows.values)
    features = (rows.keys & ~np.uint64(CATEGORY_MASK)) * is_whole
    for key, name in islice(rows.names.items(), _MOST_FIELDS):
        yield key, name, np.flatnonzero(features == key)


def entity_advice(rows: Rows) -> str | None:
    """Names the features that have many different values, some of which recur, as cards and merchants do."""
    names = []
    for key, name, cells in cells_by_feature(rows):
        is_category = (rows.keys[cells] != key).all()
        distinct = len(np.unique(rows.keys[cells] if is_category else rows.values[cells]))
        recur = _FEWEST_ENTITIES <= distinct <= _MOST_DISTINCT * len(cells)
        if recur and (is_category or _are_codes(name, rows.values[cells])):
            names.append(name)
    flags = " ".join(f"--entity {shlex.quote(name)}" for name in names[:_MOST_ENTITIES])
    advice = f"some fields look like entities, such as cards or users. To give each a history, add {flags}"
    return advice if names else None


def are_quantities(classes: Collection[str]) -> bool:
    """Whether the labels are many, and nearly all numbers."""
    return len(classes) > FEW_CLASSES and sum(map(_is_number, classes)) >= 0.9 * len(classes)


def _is_number(text: str) -> bool:
    return bool(NUMBER.fullmatch(text)) and math.isfinite(float(text)) and not re.match(r"0\d", text)


class LabelDoubts:
    """Warns once if the first classes look like quantities."""

    def __init__(self, field: str) -> None:
        self._field, self._classes = field, dict[str, None]()

    def warn(self, labels: Iterable[str | None]) -> None:
        if len(self._classes) > FEW_CLASSES:
            return
        self._classes |= dict.fromkeys(filter(None, labels))
        if are_quantities(self._classes):
            log.warning(
                "The labels in %a are many different numbers, such as %s, and each is taken for a class of its "
                "own. If they are quantities, give --target number.",
                *(self._field, ", ".join(list(self._classes)[:3])),
            )
