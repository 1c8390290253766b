"""The values of broken inputs that a model gets as missing, in the stream and on an HTTP replica alike."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows
from driftline.models.numeric.arrays import Floats, Ints, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_RECORD = np.dtype([("feature", "<u8"), ("least", "<f8"), ("most", "<f8")])


class WrongValues(NamedTuple):
    """Those of one feature, by a range of their absolute values."""

    feature: int  # its key
    least: float
    most: float


def wrong_cells(broken: Sequence[WrongValues], keys: Keys, values: Floats) -> Ints:
    """Their positions. `broken` must not be empty."""
    ranges, features = np.array(sorted(broken), _RECORD), keys & ~np.uint64(CATEGORY_MASK)
    own, sizes = ranges.take(ranges["feature"].searchsorted(features), mode="clip"), np.abs(values)
    return np.flatnonzero((own["feature"] == features) & (own["least"] <= sizes) & (sizes <= own["most"]))


def with_missing(rows: Rows, cells: Ints) -> Rows:
    values = rows.values.copy()
    values[cells] = np.copysign(np.nan, values[cells])
    return replace(rows, values=values)


def wrong_values_state(broken: Sequence[WrongValues]) -> Tree:
    return columns_of(np.array(list(broken), _RECORD))


def read_wrong_values(stored: Stored) -> tuple[WrongValues, ...]:
    count = len(stored["feature"].array(np.uint64, None))
    return tuple(map(WrongValues._make, stored.columns(_RECORD, count).tolist()))
