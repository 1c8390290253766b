"""Notices text, numbers and labels that are probably not read as they were meant. Every way of reading shares this."""

import logging
import math
import re
import shlex
import warnings
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator
from itertools import islice

import numpy as np

from driftline.models.inputs.limits import shown
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, is_member
from driftline.models.inputs.words import words_of
from driftline.models.numeric.arrays import Floats, Ints
from driftline.schemas.records.fields import Field

log = logging.getLogger(__name__)

FEW_CLASSES = 20
NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")
_MOST_FIELDS, _MOST_WARNINGS = 1_000, 20
_ENOUGH_TEXTS, _ENOUGH_QUOTED, _ENOUGH_ROWS = 1_000, 12, 100
_FEWEST_ENTITIES, _MOST_DISTINCT, _MOST_ENTITIES = 50, 0.98, 5
_TIME = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}[T ]\d")
_CODE_NAME = re.compile(
    r"(?:^|[\W_]|(?<=[a-z])(?=[A-Z]))"
    r"(?i:id|card|account|customer|user|merchant|terminal|zip|zipcode|postcode|mcc|sku|code)(?i:_?(?:no|num|number))?$"
)
_QUOTED_NUMBERS = (
    "The field %a holds numbers in quotes, such as %s, so each is a category of its own. If they are amounts, give "
    "the field to --numeric. If they are codes, give it to --categorical."
)
_IN_PYTHON = (
    "The column %r holds numbers as text, such as %r, so each is a category of its own. If they are amounts, turn "
    "them into floats."
)
_MIXED = (
    "The field %a holds both numbers and text, such as %s, which is read as a category. If all are amounts, give "
    "the field to --numeric. If they are codes, give it to --categorical."
)
_NEVER_REPEATS = (
    f"The field %a has hardly repeated a value in {_ENOUGH_TEXTS}, such as %s, and a category teaches only when it "
    "comes again. Give it to --exclude, or send its parts as fields. If it is the row's time, give it to "
    "--time-field, and if it is an id that does recur, to --categorical."
)
_WHOLE_PROSE = (
    "The field %a is free text, such as %s, but --categorical or --text-column keeps it whole, so it teaches "
    "nothing. Without that flag, its words are learned."
)


class Doubts:
    """Looks at the first values of each feature, and warns of it at most once.

    `warns` is "log", or "python" for a caller who has no flags and hears only of numbers as text, or "nobody".
    """

    def __init__(self, numeric: Container[str], warns: str) -> None:
        self._numeric, self._warns = numeric, warns
        self._seen = dict[str, tuple[set[int], Counter[str]] | None]()  # texts' hashes and counts, until done
        self._warned, self._first = set[str](), Rows.empty()

    def of_texts(self, feature: Field, texts: Iterable[str | None]) -> None:
        """Give each row's text once."""
        if feature.has_numbers and (text := next(filter(None, texts := iter(texts)), None)):
            feature.has_numbers = False
            self._warn(_MIXED, feature, text)
        if feature.name not in self._seen and len(self._seen) < _MOST_FIELDS:
            self._seen[feature.name] = set(), Counter()
        if not (seen := self._seen.get(feature.name)):
            feature.is_watched = False
            return
        distinct, counts = seen
        for text in filter(None, texts):
            counts["cells"] += 1
            if hash(text) not in distinct:
                distinct.add(hash(text))
                counts[_kind(text)] += 1
            doubt = _doubt(counts, len(distinct), feature.is_code)
            if doubt or counts["cells"] >= _ENOUGH_TEXTS:
                self._seen[feature.name] = None
                self._warn(doubt, feature, text)
                return

    def _warn(self, doubt: str | None, feature: Field, text: str) -> None:
        if not doubt or feature.name in self._warned or len(self._warned) >= _MOST_WARNINGS:
            return
        if self._warns == "log":
            self._warned.add(feature.name)
            log.warning(doubt, feature.name, shown(text))
        elif self._warns == "python" and doubt is _QUOTED_NUMBERS:
            warnings.warn(_IN_PYTHON % (feature.name, text), stacklevel=2)

    def of_numbers(self, rows: Rows) -> None:
        """Warns of the features of the first rows that look like ids or codes, and are read as amounts."""
        if (wanted := _ENOUGH_ROWS - len(self._first)) <= 0:
            return
        first = self._first = Rows.concatenate([self._first, rows[:wanted]])
        named = first.names.items() if len(first) == _ENOUGH_ROWS else ()
        codes = (name for key, name in named if _are_codes(name, first.values[first.keys == key]))
        if names := [name for name in codes if name not in self._numeric]:
            log.warning(
                "The numbers in %s look like ids or codes, and are read as amounts. Give those that recur to --entity "
                "or --categorical, and a row's own to --exclude. If they are amounts, give them to --numeric.",
                ", ".join(map(shown, names[:_MOST_WARNINGS])),
            )


def _doubt(counts: Counter[str], distinct: int, is_code: bool) -> str | None:
    """`counts` has the number of cells, and that of the distinct texts of each kind."""
    if not is_code and counts["number"] >= max(_ENOUGH_QUOTED, 0.8 * distinct):
        return _QUOTED_NUMBERS
    if (cells := counts["cells"]) < _ENOUGH_TEXTS:
        return None
    if is_code:
        return _WHOLE_PROSE if counts["prose"] > 0.9 * cells else None
    # Prose that never repeats is still learned by its words.
    return _NEVER_REPEATS if distinct == cells > 2 * counts["prose"] or 2 * counts["time"] > cells else None


def _kind(text: str) -> str:
    """JSON in a string is not prose."""
    if NUMBER.fullmatch(text := text[:100]):
        return "number"
    if _TIME.match(text):
        return "time"
    words = [word for word in words_of(text) if not word.isdecimal()]
    return "prose" if len(words) > 1 and not text.startswith("{") else "other"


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
    names, with_words = [], rows.keys[is_member(rows.keys, rows.values)] & ~np.uint64(CATEGORY_MASK)
    for key, name, cells in cells_by_feature(rows):
        is_category = (rows.keys[cells] != key).all()
        distinct = len(np.unique(rows.keys[cells] if is_category else rows.values[cells]))
        recur = _FEWEST_ENTITIES <= distinct <= _MOST_DISTINCT * len(cells)
        # --entity would keep it whole, and so lose its words. A merchant's name has several words too.
        is_name = _CODE_NAME.search(re.sub("(?i)[._ ]?name$", "", name))
        is_prose = (with_words == key).sum() > len(cells) and not is_name
        if recur and not is_prose and (is_category or _are_codes(name, rows.values[cells])):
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
