"""What the trees see of a row: its inputs, and each column's category and effects.

Inputs are unscaled, so a tree finds a threshold anywhere in a column's range, and keeps it as the scale moves.
A category is given as a *code*, which a tree can only test for being one value.

A forest lists the *source* of each of its features: a kind, and the number of an input or column.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, is_member
from driftline.models.kalman_adl.categories.columns import KEY, NOT_CROSSED, is_set
from driftline.models.kalman_adl.categories.effects import BY_RECENCY, COUNT, EFFECT, SUMMARY_WIDTH
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import aligned_zeros
from driftline.models.numeric.jit import inlined, inner_kernel
from driftline.models.numeric.simd import padded

LARGEST_VALUE, MISSING = 1e37, -2e37
# A source is KINDS · number + kind. The first three kinds are those of a column's summary.
CODE, INPUT, FOCUS_CHANCE, FOCUS_CLASS, KINDS = range(3, 8)
_CATEGORY = np.uint64(CATEGORY_MASK)
_GUESSES = 256
_is_member = inlined(is_member)


def wanted_sources(columns: Records, input_keys: Keys, long_term: bool) -> Ints:
    """A long-term forest gets none that drift as the model learns, such as counts: it would take them for dates.

    The effects of sets and of frequent categories drift too. `pick_features` hides the latter.
    """
    text = np.flatnonzero(columns["left"] == NOT_CROSSED)  # a cross's place passes from pair to pair
    single = text[~is_set(columns)[text]]
    with_effects = single if long_term else text
    by_kind = {
        INPUT: np.flatnonzero(input_keys & _CATEGORY == 0),
        CODE: single,
        EFFECT: with_effects,
        BY_RECENCY: with_effects,
    }
    if not long_term:
        by_kind |= {COUNT: text, FOCUS_CHANCE: np.arange(1), FOCUS_CLASS: np.arange(1)}
    return np.concatenate([KINDS * numbers + kind for kind, numbers in by_kind.items()])


class TreeRow(NamedTuple):
    by_source: Floats32
    values: Floats32  # per feature of the forest in hand, in whole vectors
    nodes: Floats32  # per tree, how far along its level the row is
    sorted_keys: Keys  # of the inputs
    sources: Ints  # per sorted key
    guesses: Ints  # by a cell's place in its row, modulo their number: the sorted key that was there last

    @classmethod
    def of(cls, columns: int, input_keys: Keys, trees: int) -> Self:
        order = np.argsort(input_keys)
        by_source, values = aligned_zeros((2, padded(KINDS * max(columns, len(order), 1))), np.float32)
        nodes, guesses = aligned_zeros((trees,), np.float32), np.zeros(_GUESSES, np.int64)
        return cls(by_source, values, nodes, input_keys[order], KINDS * order + INPUT, guesses)


@inner_kernel
def read_sources(
    row: TreeRow,
    keys: Keys,
    values: Floats,
    categories: Keys,
    summaries: Floats32,
    focus: int,
    chance: np.float32,
) -> None:
    """Fill `row.by_source` from the row's cells, and its columns' categories and summaries."""
    known, by_source = row.sorted_keys, row.by_source
    by_source[FOCUS_CHANCE], by_source[FOCUS_CLASS] = chance, focus
    for column in range(len(categories)):
        for kind in range(CODE):
            by_source[KINDS * column + kind] = summaries[SUMMARY_WIDTH * column + kind]
        by_source[KINDS * column + CODE] = categories[column, KEY] & _CATEGORY
    for source in row.sources:
        by_source[source] = MISSING
    for cell in range(len(keys) if len(known) else 0):
        if _is_member(keys[cell], values[cell]):
            continue
        low = row.guesses[cell % _GUESSES]
        if known[low] != keys[cell]:
            low, span = 0, len(known)
            while span > 1:  # a binary search without branches
                half = span >> 1
                low, span = low + half * (known[low + half] <= keys[cell]), span - half
            row.guesses[cell % _GUESSES] = low
        if known[low] == keys[cell] and math.isfinite(values[cell]):
            by_source[row.sources[low]] = min(max(values[cell], -LARGEST_VALUE), LARGEST_VALUE)


@inner_kernel
def pick_features(row: TreeRow, sources: Ints, most_labels: float) -> None:
    """Fill `row.values` for a forest, after `read_sources`. A category with more labels is known only by its code."""
    for feature in range(len(sources)):
        source, kind = sources[feature], np.int64(np.uint32(sources[feature]) % np.uint32(KINDS))
        is_hidden = (kind < CODE) & (row.by_source[source - kind + COUNT] > most_labels)
        row.values[feature] = np.float32(0.0) if is_hidden else row.by_source[source]
