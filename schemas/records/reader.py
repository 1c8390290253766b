"""Reads the selected fields of nested records as rows of cells."""

import logging
from collections.abc import Iterable, Sequence
from math import isfinite, nan
from typing import Any

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.booleans import MARKS
from driftline.models.inputs.limits import BadRecordError, shown
from driftline.models.inputs.rows import BLANKS, MAX_FEATURES, Rows, category_cell, starts_of
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.spellings import members_of_code
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.values import NUMBER_TYPES, SCALAR_TYPES, as_text, plain
from driftline.models.inputs.words import words_of
from driftline.models.numeric.arrays import Ints
from driftline.schemas.records.columns import read_columns
from driftline.schemas.records.connect import INFINITIES, Envelopes, without_schema
from driftline.schemas.records.doubts import Doubts
from driftline.schemas.records.fields import Field, FieldTree, names_and_aliases
from driftline.schemas.records.table import Table

log = logging.getLogger(__name__)

ROWS_BEFORE_WARNING = 1_000  # of a flag that has matched no field
WORTH_COLUMNS = 32  # records in a batch
_SHORT_TEXT, _MOST_TEXTS = 40, 5_000  # a feature keeps the cells of its first short texts
_NO_NUMBER = BLANKS | {"na", "n/a", "null", "none"}
_BOOLEANS = frozenset(MARKS)
_TOO_MANY = f"more than {MAX_FEATURES} features: use --include or --exclude"
NO_KEY = 0  # of a cell that is left out, as that of a set is, which has only its members

# The key, the value, a category's text, and the words or the items.
Cell = tuple[int, float, str | None, Sequence[str | None]]


class RowReader:
    """For one thread at a time. With `keep_texts`, rows have the text of each category. For `warns`, see Doubts."""

    def __init__(self, selection: FeatureSelection, keep_texts: bool = False, warns: str = "log") -> None:
        self.keep_texts, self._own_messages = keep_texts, selection.own_messages
        self._tree, self._envelopes, self._rows_seen = FieldTree(selection, warns == "log"), Envelopes(), 0
        self.doubts = Doubts(self._tree.numeric, warns)
        if warns != "log":
            self._tree.unmatched.clear()

    def rows(self, records: Iterable[Any]) -> Rows:
        """A row from each of a Python caller's dicts or lists, which need no id or time. Raises BadInputError."""
        try:
            rows, errors = self.read([self._envelopes.open(_as_decoded(one)) for one in records])
            if errors:
                raise next(iter(errors.values()))
        except (BadRecordError, OverflowError, TypeError) as error:  # the last two are from float()
            raise BadInputError(f"A record cannot be used: {error}.") from None
        return rows

    def read(self, records: Sequence[dict[Any, Any]]) -> tuple[Rows, dict[int, BadRecordError]]:
        """A row from each usable record, and the fault of each other one by its position."""
        errors: dict[int, BadRecordError] = {}
        rows = None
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

    def own_feature(self, name: str | int) -> Field:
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
        features: list[Field] = []
        cells: list[Cell] = []
        starts = [0]
        for index, record in enumerate(records):
            try:
                self._add_cells(record, features, cells)
                if len(cells) - starts[-1] > MAX_FEATURES and self._tree.has_limits:
                    raise BadRecordError("over_limit", _TOO_MANY)
                starts.append(len(cells))
            except BadRecordError as error:
                errors[index] = error
                del features[starts[-1] :], cells[starts[-1] :]
        return self.assembled(features, cells, np.array(starts))

    def _add_cells(self, record: dict[Any, Any], features: list[Field], cells: list[Cell]) -> None:
        is_own = bool(self._are_own([record])) if self._own_messages is None else self._own_messages
        node = record.get(OWN_FIELD) if is_own else record
        if type(node) is not dict and type(node) is not list:
            detail = f"no map or list in {OWN_FIELD!r}: for records of your own, set --id-field or --include"
            raise BadRecordError("invalid", detail)
        for feature, value in self._tree.leaves(node, *self._tree.start(is_own)):
            if (kind := type(value)) in NUMBER_TYPES and not feature.is_code and isfinite(value):
                feature.has_numbers = True
                cells.append((feature.key, value, None, ()))
            elif cell := (kind is str and feature.cells.get(value)) or self.cell(feature, value):
                cells.append(cell)
                if (feature.is_watched or feature.has_numbers) and cell[2]:
                    self.doubts.of_texts(feature, [cell[2]])
            else:
                continue
            features.append(feature)

    def cell(self, feature: Field, value: Any) -> Cell | None:
        """None if the value is missing."""
        if value is None or type(value) is list:
            return (NO_KEY, 0.0, None, feature.items(value)) if value else None
        text = value if type(value) is str and not feature.flags else _text_or_amount(feature, value)
        if type(text) is float:
            return (feature.key, text, None, ()) if isfinite(text) else None
        if text in BLANKS:
            return None
        key, one = category_cell(feature.key, text)
        cell = (
            key,
            one,
            text,
            members_of_code(value, text) if feature.is_code else words_of(text) or (),
        )
        if type(value) is str and len(value) <= _SHORT_TEXT and len(feature.cells) < _MOST_TEXTS:
            self._tree.make_room()
            feature.cells[value] = cell
        return cell

    def assembled(
        self, features: list[Field], cells: list[Cell], starts: Ints, order: Any = ..., numbers: Any = None
    ) -> Rows:
        """The rows of these features' cells, in this `order`, with their values multiplied by any `numbers`."""
        keys, values, texts, members = zip(*cells, strict=True) if cells else [()] * 4
        has_gaps = not all(keys)
        sets = [features[at] for at, key in enumerate(keys if has_gaps else ()) if not key and members[at]]
        booleans = () if _BOOLEANS.isdisjoint(texts) else zip(features, texts, strict=True)
        names, aliases = names_and_aliases(features, sets, booleans)
        if numbers is None or any(texts):
            own = np.fromiter(values, float, len(cells))[order]
            numbers = own if numbers is None else own * numbers
        kept = np.array(texts, object)[order] if self.keep_texts else None
        rows = Rows(starts, np.fromiter(keys, np.uint64, len(cells))[order], numbers, names, kept, aliases)
        if has_gaps:
            rows = rows.with_cells(starts_of(is_kept := rows.keys != NO_KEY)[starts], is_kept)
        if not any(members):
            return rows
        indexes = np.arange(len(cells))[order]
        found = np.flatnonzero(np.fromiter(map(bool, members), bool)[indexes])
        owners = starts.searchsorted(found, "right") - 1
        return rows.with_members([one.key for one in features], members, owners, indexes[found])


def _as_decoded(record: Any) -> Any:
    """What decoding its JSON would give. Most rows are flat, and need no change."""
    is_flat = type(record) is dict and SCALAR_TYPES.issuperset(map(type, record.values()))
    if is_flat and INFINITIES.isdisjoint(record.values()):
        return record
    record = plain(record)
    return without_schema(dict(enumerate(record)) if type(record) is list else record)


def _text_or_amount(feature: Field, value: Any) -> Any:
    """As the feature's flags ask. A missing value is NaN."""
    if type(value) in (str, bytes) and "numeric" in feature.flags:
        value = _number(feature, as_text(value))
    if type(value) is float and not (feature.is_code and isfinite(value)):
        return value
    if feature.is_code or type(value) in (str, bytes):
        return code_text(value) if feature.is_code else as_text(value)
    remedy = "Turn it into a number, text, a time, a list, a dict or None"
    raise BadRecordError("invalid", f"{feature.path!a} holds {shown(value)}. {remedy}")


def _number(feature: Field, text: str) -> float:
    try:
        return nan if text.strip().lower() in _NO_NUMBER else float(text)
    except ValueError:
        raise BadRecordError("invalid", f"{feature.path!a} is --numeric, but holds {shown(text)}") from None
