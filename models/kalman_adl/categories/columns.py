"""The columns whose categories have effects: the text columns, the sets, and a few *crosses* of two text columns.

A cross's category is a pair, such as a customer at a merchant. There are too many pairs of columns to follow
them all, so a cross that has not lowered the loss gives its place to the next pair.
"""

import math
from typing import Any

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, SHARED_BITS, cell_identity, is_member
from driftline.models.inputs.vocabulary import WHOLE_SET
from driftline.models.numeric.arrays import Flags, Floats, Keys, Records
from driftline.models.numeric.jit import inlined, inner_kernel

MAX_TEXT_COLUMNS = 64
MAX_CROSSES = 6
NOT_CROSSED = -1
CROSS_TRIAL = 2_048  # in labels. A column's gain fades over as many.
CROSS_PERIOD = CROSS_TRIAL // 2  # labels between replacements of crosses
PRIOR, PACE, RECENCY = range(3)  # a column's parameters, which `effects` explains and learns

Column = Any  # one record of COLUMN
COLUMN = np.dtype(
    [
        ("key", "<u8"),  # of a text column's name; for a set, with the low bits of WHOLE_SET
        ("left", "<i8"),  # the places of a cross's two columns, left < right; else NOT_CROSSED
        ("right", "<i8"),
        ("labels", "<i8"),  # learned since the column took its place
        ("gain", "<f8"),  # the log loss that its effects saved, summed with a decay
        ("parameters", "<f8", 3),
        ("mean_squares", "<f8", 3),  # of the loss's derivative by each parameter
        ("trends", "<f8", 3),  # that derivative over its root mean square, averaged with a decay
    ]
)
_FIRST_PARAMETERS, _FIRST_CROSS_PARAMETERS = (0.05, 2e-3, 0.03), (0.01, 1e-3, 0.01)
_FIRST_SET_PARAMETERS = (1.0, 1e-4, 0.5)
_ENOUGH_GAIN = 1.0
_CATEGORY = np.uint64(CATEGORY_MASK)
KEY, IDENTITY = range(2)  # of a row's category in a column
_identity, _is_member = inlined(cell_identity), inlined(is_member)


def is_set(columns: Records) -> Flags:
    return np.asarray(columns["key"] & _CATEGORY != 0)


def with_text_columns(columns: Records, input_keys: Keys) -> Records:
    """Give a place to each text column and set that the encoder knows. Columns that it has dropped make room."""
    keys = input_keys[input_keys & _CATEGORY > 0]
    names = list(dict.fromkeys(np.where(keys & _CATEGORY == WHOLE_SET, keys, keys & ~_CATEGORY).tolist()))
    placed = set(columns["key"].tolist())
    for name in (name for name in names if name not in placed):
        is_text = columns["left"] == NOT_CROSSED
        parameters = _FIRST_SET_PARAMETERS if name & CATEGORY_MASK else _FIRST_PARAMETERS
        text = np.array([(name, NOT_CROSSED, NOT_CROSSED, 0, 0.0, parameters, 0.0, 0.0)], COLUMN)
        if len(dropped := np.flatnonzero(is_text & ~np.isin(columns["key"], np.array(names, np.uint64)))):
            columns[dropped[:1]] = text
        elif is_text.sum() < MAX_TEXT_COLUMNS:
            partners = np.flatnonzero(is_text & ~is_set(columns) & ~is_set(text))
            crosses = [
                (0, left, len(columns), 0, 0.0, _FIRST_CROSS_PARAMETERS, 0.0, 0.0)
                for left in partners[: max(MAX_CROSSES - (~is_text).sum(), 0)]
            ]
            columns = np.concatenate([columns, text, np.array(crosses, COLUMN)])
    return columns


@inner_kernel
def read_categories(columns: Records, keys: Keys, values: Floats, categories: Keys) -> None:
    """Fill `categories[column]` with the KEY and the IDENTITY that a row's cells give the column, or 0."""
    for place in range(len(columns)):
        categories[place, KEY] = categories[place, IDENTITY] = 0
    place = 0
    for cell in range(len(keys)):
        if (
            keys[cell] & _CATEGORY
            and math.isfinite(values[cell])
            and not _is_member(keys[cell], values[cell])
        ):
            for _ in range(len(columns)):  # from the last match on, since most rows keep one order
                if columns[place].key == keys[cell] & ~_CATEGORY:
                    if keys[cell] > categories[place, KEY]:
                        categories[place, KEY] = keys[cell]
                        categories[place, IDENTITY] = _identity(keys[cell], np.float64(values[cell]))
                    break
                place = place + 1 if place + 1 < len(columns) else 0
    for place in range(len(columns)):
        left, right = columns[place].left, columns[place].right
        if left != NOT_CROSSED and categories[left, KEY] and categories[right, KEY]:
            key = _mixed(categories[left, KEY], categories[right, KEY])
            categories[place, KEY] = categories[place, IDENTITY] = key
            if categories[left, IDENTITY] != categories[left, KEY]:
                both = _mixed(categories[left, IDENTITY], categories[right, IDENTITY])
                categories[place, IDENTITY] ^= both >> np.uint64(SHARED_BITS) << np.uint64(SHARED_BITS)


@inner_kernel
def _mixed(left: np.uint64, right: np.uint64) -> np.uint64:
    spread = left * np.uint64(0xBF58476D1CE4E5B9)
    return (spread ^ (spread >> np.uint64(29))) + right


@inner_kernel
def replace_idle_crosses(columns: Records, pair: int) -> int:
    """`pair` numbers the pair of columns that was tried last. Returns its new value."""
    count = len(columns)
    for place in range(count):
        cross = columns[place]
        if cross.left != NOT_CROSSED and cross.labels >= CROSS_TRIAL and cross.gain < _ENOUGH_GAIN:
            for _ in range(count * count):
                pair = (pair + 1) % (count * count)
                if _is_untried(columns, pair % count, pair // count):
                    _start_cross(cross, pair % count, pair // count)
                    break
    return pair


@inner_kernel
def _is_untried(columns: Records, left: int, right: int) -> bool:
    if left >= right or columns[left].left != NOT_CROSSED or columns[right].left != NOT_CROSSED:
        return False
    if (columns[left].key | columns[right].key) & _CATEGORY:  # a set is not crossed
        return False
    crossed = False
    for place in range(len(columns)):
        crossed |= columns[place].left == left and columns[place].right == right
    return not crossed


@inner_kernel
def _start_cross(cross: Column, left: int, right: int) -> None:
    cross.left, cross.right, cross.labels, cross.gain = left, right, 0, 0.0
    for parameter in range(len(cross.parameters)):
        cross.parameters[parameter] = _FIRST_CROSS_PARAMETERS[parameter]
        cross.mean_squares[parameter] = cross.trends[parameter] = 0.0
