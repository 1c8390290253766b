"""Gives a model each feature under the name, and each value in the form, in which it has learned them.

A code written `7.0` is `7`, but a stored model may have learned `7.0`, and holds only its hash. So a reader gives such
a code two members: a mark, and the text as it was written. They stay with the row until `in_known_forms` removes them.
"""

from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from driftline.models.inputs.booleans import with_known_booleans
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, category_cell, starts_of
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys

_MARK = "\0written"
_MARK_KEY, _MARK_VALUE = category_cell(0, _MARK)
_MASK = np.uint64(CATEGORY_MASK)


class Taught(Protocol):
    def input_keys(self) -> Keys: ...

    def knows_categories(self, keys: Keys, values: Floats) -> Flags: ...


def members_of_code(written: Any, code: str) -> list[str]:
    return [_MARK, written] if type(written) is str and written != code else []


def in_known_forms(rows: Rows, model: Taught | None = None, *features: Keys) -> Rows:
    """The rows as a model is to get them; by default, a new one. `features` are as for `Rows.named_as`."""
    rows = with_known_booleans(rows, model.input_keys() if model else np.zeros(0, np.uint64))
    rows = rows.named_as(*features)
    marks = (rows.values == -_MARK_VALUE).nonzero()[0]
    if not len(marks) or not len(marks := marks[rows.keys[marks] & _MASK == _MARK_KEY]):
        return rows
    written = np.setdiff1d(marks + 1, rows.starts)  # a row with too many members may end with the mark
    values, order = rows.values.copy(), np.arange(len(rows.keys))
    values[written] *= -1
    known = written[model.knows_categories(rows.keys[written], values[written])] if model else written[:0]
    order[_codes_before(rows, known - 1)] = known
    is_kept = np.ones(len(order), np.bool_)
    is_kept[marks] = is_kept[written] = False
    return replace(rows, values=values).with_cells(starts_of(is_kept)[rows.starts], order[is_kept])


def _codes_before(rows: Rows, marks: Ints) -> Ints:
    """The cell of each mark's code, which is the one before it among its feature's cells."""
    owners, codes = rows.keys & ~_MASK, np.empty_like(marks)
    for feature in np.unique(owners[marks]):
        own, is_own = np.flatnonzero(owners == feature), owners[marks] == feature
        codes[is_own] = own[own.searchsorted(marks[is_own]) - 1]
    return codes
