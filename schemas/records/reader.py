"""Reads the selected fields of nested records as rows of cells."""

import logging
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import compress
from math import isfinite
from typing import Any

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.booleans import MARKS
from driftline.models.inputs.limits import BadRecordError, shown
from driftline.models.inputs.rows import BLANKS, MAX_FEATURES, Rows, category_cell, category_cells
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.values import NUMBER_TYPES, as_text, plain
from driftline.models.inputs.words import words_of, words_of_each
from driftline.models.numeric.arrays import Floats, Keys
from driftline.schemas.records.columns import read_columns
from driftline.schemas.records.connect import Envelopes, without_schema
from driftline.schemas.records.doubts import Doubts
from driftline.schemas.records.fields import Field, FieldTree, names_and_aliases
from driftline.schemas.records.table import Table

log = logging.getLogger(__name__)

ROWS_BEFORE_WARNING = 1_000  # of a flag that has matched no field
WORTH_COLUMNS = 32  # records in a batch
_SHORT_TEXT = 40  # characters in one that may well come again
_NO_NUMBER = BLANKS | {"na", "n/a", "null", "none"}
_BOOLEANS = frozenset(MARKS)
_TOO_MANY = f"more than {MAX_FEATURES} features: use --include or --exclude"
NO_KEY = 0  # of a missing value

_Members = tuple[
    Field, Sequence[str | None], int, bool
]  # their row, and whether they are a set's, not a text's
_Cell = tuple[Field, int, float, str | None]  # the feature, the key, the value, and a category's text


class RowReader:
    """For one thread at a time. With `keep_texts`, rows have the text of each category. For `warns`, see Doubts."""

    def __init__(self, selection: FeatureSelection, keep_texts: bool = False, warns: str = "log") -> None:
        self.keep_texts, self._own_messages = keep_texts, selection.own_messages
        self._tree, self._envelopes, self._rows_seen = FieldTree(selection), Envelopes(), 0
        self.doubts = Doubts(self._tree.numeric, warns)
        if warns != "log":
            self._tree.unmatched.clear()

    def rows(self, records: Iterable[Any]) -> Rows:
        """A row from each of a Python caller's dicts or lists, which need no id or time. Raises BadInputError."""
        try:
            named = (dict(enumerate(one)) if type(one) is list else one for one in map(plain, records))
            rows, errors = self.read([self._envelopes.open(without_schema(one)) for one in named])
            if errors:
                raise next(iter(errors.values()))
        except (BadRecordError, OverflowError, TypeError) as error:  # the last two are from float()
            raise BadInputError(f"A record cannot be used: {error}.") from None
        return rows

    def read(self, records: Sequence[dict[Any, Any]]) -> tuple[Rows, dict[int, BadRecordError]]:
        """A row from each usable record, and the fault of each other one by its position."""
        rows, errors = None, dict[int, BadRecordError]()
        is_worth = len(records) >= WORTH_COLUMNS or isinstance(records, Table)
        if is_worth and (own_messages := self._are_own(records)) is not None:
            rows = read_columns(records, own_messages, self._tree, self.doubts, self.keep_texts)
        if rows is None:
            rows = self._one_by_one(records, errors)
        self._rows_seen += len(rows)
        if self._rows_seen >= ROWS_BEFORE_WARNING:
            for flag, pattern in self._tree.unmatched:
                log.warning("--%s %s matched no field in %d messages", flag, pattern, self._rows_seen)
            self._tree.unmatched.clear()
        return rows, errors

    def own_cells(
        self, names: Sequence[str], texts: Sequence[str | None]
    ) -> tuple[Keys, Floats, list[list[str]]] | None:
        """Of numbers and categories in the `features` of own messages, with their words. NO_KEY for no cell.

        None if a code is a number, or has another spelling, which only `read` turns into its text.
        """
        features = {name: self.own_feature(name) for name in dict.fromkeys(names)}
        free = [text or "" for text in texts]
        by_name = {name: feature.key if feature.is_feature else NO_KEY for name, feature in features.items()}
        owners = np.fromiter(map(by_name.__getitem__, names), np.uint64, len(names))
        keys, values = category_cells(owners, free)
        is_number = np.array([text is None for text in texts], bool)
        keys[is_number], values[is_number] = owners[is_number], 1.0
        keys[(owners == NO_KEY) | np.array([text in BLANKS for text in texts], bool)] = NO_KEY
        if coded := {name for name, feature in features.items() if "categorical" in feature.flags}:
            for at in compress(range(len(names)), map(coded.__contains__, names)):
                if texts[at] != code_text(free[at]):
                    return None
                free[at] = ""
        return keys, values, words_of_each(free)

    def own_feature(self, name: str) -> Field:
        return self._tree.child(self._tree.child(self._tree.root, OWN_FIELD), name)

    def _are_own(self, records: Sequence[dict[Any, Any]]) -> bool | None:
        """Whether these are Driftline's own messages. None if only some are."""
        if self._own_messages is not None:
            return self._own_messages
        if isinstance(records, Table):
            return OWN_FIELD in records.nested_everywhere or (None if OWN_FIELD in records.shape else False)
        answers = {type(record.get(OWN_FIELD)) in (dict, list) for record in records}
        return answers.pop() if len(answers) == 1 else None

    def _one_by_one(self, records: Sequence[dict[Any, Any]], errors: dict[int, BadRecordError]) -> Rows:
        starts, cells, members = [0], list[_Cell](), list[_Members]()
        for index, record in enumerate(records):
            before = len(members)
            try:
                self._add_cells(record, len(starts) - 1, cells, members)
                if len(cells) - starts[-1] > MAX_FEATURES or len(members) - before > MAX_FEATURES:
                    raise BadRecordError("over_limit", _TOO_MANY)
                starts.append(len(cells))
            except BadRecordError as error:
                errors[index] = error
                del cells[starts[-1] :], members[before:]
        features, keys, values, texts = zip(*cells, strict=True) if cells else ((), (), (), ())
        sets = [feature for feature, _, _, is_set in members if is_set]
        booleans = (
            () if _BOOLEANS.isdisjoint(texts) else [(one[0], one[3]) for one in cells if one[3] in MARKS]
        )
        names, aliases = names_and_aliases(features, sets, booleans)
        kept = np.array(texts, object) if self.keep_texts else None
        rows = Rows(
            np.array(starts), np.array(keys, np.uint64), np.array(values, float), names, kept, aliases
        )
        if not members:
            return rows
        owners, lists, places, _ = zip(*members, strict=True)
        return rows.with_members([feature.key for feature in owners], lists, places, range(len(lists)))

    def _add_cells(
        self, record: dict[Any, Any], row: int, cells: list[_Cell], members: list[_Members]
    ) -> None:
        is_own = bool(self._are_own([record]))
        node = record.get(OWN_FIELD) if is_own else record
        if type(node) is not dict and type(node) is not list:
            detail = f"no map or list in {OWN_FIELD!r}: for records of your own, set --id-field or --include"
            raise BadRecordError("invalid", detail)
        for feature, value in self._tree.leaves(node, *self._tree.start(is_own)):
            kind, is_code = type(value), "categorical" in feature.flags
            if kind not in NUMBER_TYPES and "numeric" in feature.flags and kind in (str, bytes):
                kind, value = float, _number(feature, as_text(value))
            if value is None or (kind is float and not isfinite(value)):
                continue
            if kind in NUMBER_TYPES and not is_code:
                feature.has_numbers = True
                cells.append((feature, feature.key, value, None))
            elif kind is list:
                members.append((feature, feature.items(value), row, True))
            elif not (kind is str or kind is bytes or is_code):
                remedy = "Turn it into a number, text, a time, a list, a dict or None"
                raise BadRecordError("invalid", f"{feature.path!a} holds {shown(value)}. {remedy}")
            elif (text := code_text(value) if is_code else as_text(value)) not in BLANKS:
                key, one, words = (_recent if len(text) <= _SHORT_TEXT else _of_text)(feature.key, text)
                cells.append((feature, key, one, text))
                if words and not is_code:
                    members.append((feature, words, row, False))
                if feature.has_numbers:
                    self.doubts.of_text_among_numbers(feature, text)
                if feature.is_watched:
                    self.doubts.of_texts(feature, [text])


def _of_text(feature: int, text: str) -> tuple[int, float, list[str]]:
    return *category_cell(feature, text), words_of(text)


_recent = lru_cache(maxsize=20_000)(_of_text)


def _number(feature: Field, text: str) -> float | None:
    try:
        return None if text.strip().lower() in _NO_NUMBER else float(text)
    except ValueError:
        raise BadRecordError("invalid", f"{feature.path!a} is --numeric, but holds {shown(text)}") from None
