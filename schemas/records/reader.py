"""Reads the selected fields of nested records as rows of cells."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.doubts import TextDoubts
from driftline.models.inputs.limits import BadRecordError, shown
from driftline.models.inputs.rows import BLANKS, MAX_FEATURES, Rows, category_cell, category_cells
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.values import as_text
from driftline.models.inputs.words import words_of, words_of_each
from driftline.models.numeric.arrays import Floats, Keys
from driftline.schemas.records.columns import read_columns
from driftline.schemas.records.connect import Envelopes, without_schema
from driftline.schemas.records.fields import Field, FieldTree, names_and_aliases
from driftline.schemas.records.table import Table

log = logging.getLogger(__name__)

ROWS_BEFORE_WARNING = 1_000  # of a flag that has matched no field
WORTH_COLUMNS = 32  # records in a batch
_SHORT_TEXT = 40  # characters in one that may well come again
_NO_NUMBER = BLANKS | {"na", "n/a", "null", "none"}

NO_KEY = 0  # of a missing value

_Members = tuple[Field, Sequence[str | None], bool]  # and whether they are a set's, and not a text's
_Cell = tuple[Field, int, float, str | None]  # the feature, the key, the value, and a category's text


class RowReader:
    """For one thread at a time. With `keep_texts`, rows have the text of each category."""

    def __init__(self, selection: FeatureSelection, keep_texts: bool = False) -> None:
        self.keep_texts = keep_texts
        self._own_messages = selection.own_messages
        self._tree, self._doubts, self._envelopes = FieldTree(selection), TextDoubts(), Envelopes()
        self._rows_seen = 0

    def rows(self, records: Iterable[Mapping[str, Any]]) -> Rows:
        """A row from each of a Python caller's records, which need no id or time. Raises BadInputError."""
        try:
            rows, errors = self.read([self._envelopes.open(without_schema(dict(one))) for one in records])
            if errors:
                raise next(iter(errors.values()))
        except BadRecordError as error:
            raise BadInputError(f"A record cannot be used: {error.detail}.") from None
        return rows

    def read(self, records: Sequence[dict[Any, Any]]) -> tuple[Rows, dict[int, BadRecordError]]:
        """A row from each usable record, and the fault of each other one by its position."""
        rows, errors = None, dict[int, BadRecordError]()
        is_worth = len(records) >= WORTH_COLUMNS or isinstance(records, Table)
        if is_worth and (own_messages := self._are_own(records)) is not None:
            rows = read_columns(records, own_messages, self._tree, self._watch, self.keep_texts)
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
        features = {name: self._own_feature(name) for name in dict.fromkeys(names)}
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

    def watch_own(self, name: str, texts: Iterable[str | None]) -> None:
        self._watch(self._own_feature(name), texts)

    def _watch(self, feature: Field, texts: Iterable[str | None]) -> None:
        """Give each row's text once, for the warnings."""
        if feature.is_feature:
            self._doubts.warn(feature.name, texts, "categorical" in feature.flags)

    def is_numeric(self, name: str) -> bool:
        """Whether --numeric matches a feature that has been read."""
        return name in self._tree.numeric

    def _own_feature(self, name: str) -> Field:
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
        starts, cells, members, owners = [0], list[_Cell](), list[_Members](), list[int]()
        for index, record in enumerate(records):
            try:
                own_cells, own_members = self._cells(record, bool(self._are_own([record])))
            except BadRecordError as error:
                errors[index] = error
                continue
            cells += own_cells
            members += own_members
            owners += [len(starts) - 1] * len(own_members)
            starts.append(len(cells))
        features, keys, values, texts = zip(*cells, strict=True) if cells else ((), (), (), ())
        names, aliases = names_and_aliases(features, (feature for feature, _, is_set in members if is_set))
        by_feature, with_numbers = defaultdict(list), set(keys)
        for feature, text in compress(zip(features, texts, strict=True), texts):
            by_feature[feature].append(text)
        for feature, own_texts in by_feature.items():
            self._watch(feature, own_texts)
            if feature.key in with_numbers:
                self._doubts.warn_of_mixed(feature.name, own_texts[0])
        kept = np.array(texts, object) if self.keep_texts else None
        rows = Rows(
            np.array(starts), np.array(keys, np.uint64), np.array(values, float), names, kept, aliases
        )
        with_members, lists = [one[0].key for one in members], [one[1] for one in members]
        return rows.with_members(with_members, lists, owners, range(len(owners)))

    def _cells(self, record: dict[Any, Any], is_own: bool) -> tuple[list[_Cell], list[_Members]]:
        node = record.get(OWN_FIELD) if is_own else record
        if type(node) is not dict and type(node) is not list:
            detail = f"no map or list in {OWN_FIELD!r}: for records of your own, set --id-field or --include"
            raise BadRecordError("invalid", detail)
        cells, members = list[_Cell](), list[_Members]()
        for feature, value in self._tree.leaves(node, *self._tree.start(is_own)):
            kind, is_code = type(value), "categorical" in feature.flags
            if (kind is str or kind is bytes) and "numeric" in feature.flags:
                kind, value = float, _number(feature, as_text(value))
            if value is None or (kind is float and not math.isfinite(value)):
                continue
            if kind is list:
                members.append((feature, feature.items(value), True))
            elif not (is_code or kind is str or kind is bytes):
                cells.append((feature, feature.key, value, None))
            elif (text := code_text(value) if is_code else as_text(value)) not in BLANKS:
                key, one, words = (_recent if len(text) <= _SHORT_TEXT else _of_text)(feature.key, text)
                cells.append((feature, key, one, text))
                if words and not is_code:
                    members.append((feature, words, False))
        if len(cells) > MAX_FEATURES or len(members) > MAX_FEATURES:
            raise BadRecordError(
                "over_limit", f"more than {MAX_FEATURES} features: use --include or --exclude"
            )
        return cells, members


def _of_text(feature: int, text: str) -> tuple[int, float, list[str]]:
    return *category_cell(feature, text), words_of(text)


_recent = lru_cache(maxsize=20_000)(_of_text)


def _number(feature: Field, text: str) -> float | None:
    try:
        return None if text.strip().lower() in _NO_NUMBER else float(text)
    except ValueError:
        raise BadRecordError("invalid", f"{feature.path!a} is --numeric, but holds {shown(text)}") from None
