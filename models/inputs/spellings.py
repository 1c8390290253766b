"""Gives a model each feature under the name, and each value in the form, in which it has learned them.

A code written `7.0` is `7`, but a stored model may have learned it as it was written, and holds only its hash. So a
reader gives such a code its written text as a member, and the feature the mark `WRITTEN` among its aliases.
"""

from dataclasses import replace
from typing import Protocol

import numpy as np

from driftline.models.inputs.booleans import with_known_booleans
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, starts_of
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys

WRITTEN = "\0written"  # no field has such a name


class Taught(Protocol):
    def input_keys(self) -> Keys: ...

    def knows_categories(self, keys: Keys, values: Floats) -> Flags: ...


def in_known_forms(rows: Rows, model: Taught | None, *features: Keys) -> Rows:
    """Without marks. `features` are as for `Rows.named_as`. Without a `model`, each value stays as it was read."""
    inputs = model.input_keys() if model else np.zeros(0, np.uint64)
    if not (marked := [key for key, names in rows.aliases.items() if WRITTEN in names]):
        return with_known_booleans(rows, inputs).named_as(*features)
    codes, written = np.concatenate([_codes_and_written(rows, key) for key in marked], axis=1)
    rest = {key: [name for name in names if name != WRITTEN] for key, names in rows.aliases.items()}
    rows = with_known_booleans(replace(rows, aliases={key: one for key, one in rest.items() if one}), inputs)
    rows = rows.named_as(*features)
    values, is_kept = rows.values.copy(), np.ones(len(rows.keys), np.bool_)
    values[written] *= -1
    is_known = model.knows_categories(rows.keys[written], values[written]) if model else False
    order = np.arange(len(values))
    order[codes] = np.where(is_known, written, codes)
    is_kept[written] = False
    return replace(rows, values=values).with_cells(starts_of(is_kept)[rows.starts], order[is_kept])


def _codes_and_written(rows: Rows, feature: int) -> Ints:
    """The cells of the feature's codes that have a written text, and below them the cells of those texts."""
    own = np.flatnonzero(rows.keys & ~np.uint64(CATEGORY_MASK) == feature)
    is_member, row = np.signbit(rows.values[own]), rows.starts.searchsorted(own, "right")
    is_pair = is_member[1:] & ~is_member[:-1] & (row[1:] == row[:-1])
    return np.stack([own[:-1][is_pair], own[1:][is_pair]])
