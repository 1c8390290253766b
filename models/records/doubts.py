"""Notices features and labels that are probably not read as they were meant. Every way of reading shares this."""

import logging
import math
import re
import shlex
from collections.abc import Collection, Iterable
from itertools import islice

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows
from driftline.models.numeric.arrays import Floats
from driftline.models.records.limits import shown
from driftline.models.records.selection import FeatureSelection

log = logging.getLogger(__name__)

FEW_CLASSES = 20
_MOST_FIELDS = 1_000  # that are watched
_MOST_WARNINGS = 20
_NUMBERS_BEFORE_WARNING = 12
_TEXTS_BEFORE_WARNING = 1_000
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
ROWS_OF_NUMBERS = 100
_FEWEST_ENTITIES, _MOST_DISTINCT, _MOST_ENTITIES = 50, 0.98, 5
_CODE_NAME = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|card|account|customer|user|merchant|terminal|zip|zipcode|postcode|mcc|sku|code)(?i:_?(?:no|num|number))?$"
)

QUOTED_NUMBERS, NEVER_REPEATS = "quoted numbers", "never repeats"


class TextDoubts:
    """Looks at the first values of each field of text, and doubts it at most once."""

    def __init__(self) -> None:
        self._seen: dict[
            str, tuple[set[int], list[int]]
        ] = {}  # the texts' hashes; counts of cells and of numbers
        self._finished: set[str] = set()
        self._doubted = 0

    def is_watching(self, name: str) -> bool:
        has_room = name in self._seen or len(self._seen) + len(self._finished) < _MOST_FIELDS
        return name not in self._finished and has_room and self._doubted < _MOST_WARNINGS

    def doubt(self, name: str, texts: Iterable[str | None]) -> tuple[str, str] | None:
        """QUOTED_NUMBERS or NEVER_REPEATS, and an example."""
        if not self.is_watching(name):
            return None
        distinct, counts = self._seen.setdefault(name, (set(), [0, 0]))
        for text in filter(None, texts):
            counts[0] += 1
            is_new = hash(text) not in distinct
            distinct.add(hash(text))
            if is_new and _NUMBER.fullmatch(text[:100]):
                counts[1] += 1
                if counts[1] >= max(_NUMBERS_BEFORE_WARNING, 0.8 * len(distinct)):
                    return self._finish(name, (QUOTED_NUMBERS, text))
            if counts[0] == _TEXTS_BEFORE_WARNING:
                return self._finish(name, (NEVER_REPEATS, text) if len(distinct) == counts[0] else None)
        return None

    def _finish(self, name: str, doubt: tuple[str, str] | None) -> tuple[str, str] | None:
        del self._seen[name]
        self._finished.add(name)
        self._doubted += doubt is not None
        return doubt

    def warn(self, name: str, texts: Iterable[str | None]) -> None:
        match self.doubt(name, texts):
            case (kind, example) if kind == QUOTED_NUMBERS:
                log.warning(
                    "The field %a holds numbers in quotes, such as %s, so each is a category of its own. If they "
                    "are amounts, give the field to --numeric. If they are codes, give it to --categorical.",
                    *(name, shown(example)),
                )
            case (_, example):
                log.warning(
                    "The field %a has not repeated a value in %d, such as %s, and a category teaches only when it "
                    "comes again. Give it to --exclude, or send its parts as fields. If it is an id that does "
                    "recur, give it to --categorical.",
                    *(name, _TEXTS_BEFORE_WARNING, shown(example)),
                )


class NumberDoubts:
    """Warns once of the features of the first rows that look like ids or codes, and are read as amounts."""

    def __init__(self, selection: FeatureSelection) -> None:
        self._selection, self._first = selection, Rows.from_records([])

    def warn(self, rows: Rows) -> None:
        if (wanted := ROWS_OF_NUMBERS - len(self._first)) <= 0:
            return
        first = self._first = Rows.concatenate([self._first, rows[:wanted]])
        if len(first) < ROWS_OF_NUMBERS:
            return
        names = [
            name
            for key, name in first.names.items()
            if _are_codes(name, first.values[first.keys == key])
            and not self._selection.matches("numeric", name)
        ]
        if names:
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


def entity_advice(rows: Rows) -> str | None:
    """Names the features that have many different values, some of which recur, as cards and merchants do."""
    features, names = rows.keys & ~np.uint64(CATEGORY_MASK), []
    for key, name in islice(rows.names.items(), _MOST_FIELDS):
        cells = np.flatnonzero(features == key)
        is_category = (rows.keys[cells] != key).all()
        distinct = len(np.unique(rows.keys[cells] if is_category else rows.values[cells]))
        if _FEWEST_ENTITIES <= distinct <= _MOST_DISTINCT * len(cells) and (
            is_category or _are_codes(name, rows.values[cells])
        ):
            names.append(name)
    flags = " ".join(f"--entity {shlex.quote(name)}" for name in names[:_MOST_ENTITIES])
    return (
        f"some fields look like entities, such as cards or users. To give each a history, add {flags}"
        if names
        else None
    )


def are_quantities(classes: Collection[str]) -> bool:
    """Whether the labels are many, and nearly all numbers."""
    return len(classes) > FEW_CLASSES and sum(map(_is_number, classes)) >= 0.9 * len(classes)


def _is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text)) and math.isfinite(float(text)) and not re.match(r"0\d", text)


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
                "The labels in %a are many different numbers, such as %s. Driftline predicts classes, and takes "
                "each for one of its own, with no order. If they are quantities, group them into a few ranges, or "
                "check --label-field.",
                *(self._field, ", ".join(list(self._classes)[:3])),
            )
