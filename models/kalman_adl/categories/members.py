"""The effect of a set, such as the words of a text or a list of tags. It is the sum of its *members'* effects.

Each member has the filters of a category, in the same table. In a row with n members, each counts as 1/√n, so a
long text is no surer of itself than a short one. Nothing here depends on the likelihood: the caller gives each
output's error and curvature.
"""

import math
from typing import Any

import numpy as np

from driftline.models.base.segment import EncodedSegment
from driftline.models.base.steps import PREDICT
from driftline.models.inputs.rows import CATEGORY_MASK, cell_identity, is_member
from driftline.models.kalman_adl.categories.columns import PRIOR, Column, is_set
from driftline.models.kalman_adl.categories.filters import correct_filters, filter_variance
from driftline.models.kalman_adl.categories.table import ABSENT, INFORMATION, CategoryTable, find, insert
from driftline.models.numeric.arrays import Floats, Floats32, Keys, Records
from driftline.models.numeric.jit import inlined, inner_kernel

Member = Any  # one record of MEMBER
MEMBER = np.dtype([("key", "<u8"), ("identity", "<u8"), ("entry", "<i8")])

_CATEGORY = np.uint64(CATEGORY_MASK)
_APART = np.uint64(0x9E3779B97F4A7C15)  # tells a word from the category that has the same text
_identity, _is_member = inlined(cell_identity), inlined(is_member)


def most_new_entries(columns: Records, segment: EncodedSegment) -> int:
    """How many entries the segment's labels could add to the table."""
    rows = segment.row[segment.label != PREDICT]
    cells = (segment.starts[rows + 1] - segment.starts[rows]).sum() if is_set(columns).any() else 0
    return int(len(rows) * len(columns) + cells)


@inner_kernel
def read_members(column: Column, table: CategoryTable, keys: Keys, values: Floats, members: Records) -> int:
    """Fill `members` from a row's cells, and return how many this column of sets has there.

    Text of one word has only its category cell, which then stands for that word.
    """
    count, whole = 0, -1
    for cell in range(len(keys)):
        if keys[cell] & _CATEGORY and keys[cell] ^ column.key <= _CATEGORY and math.isfinite(values[cell]):
            if not _is_member(keys[cell], values[cell]):
                whole = cell
            elif count < len(members):
                _read_member(table, keys[cell], values[cell], members[count])
                count += 1
    if count == 0 and whole >= 0:
        _read_member(table, keys[whole], values[whole], members[0])
        count += 1
    return count


@inner_kernel
def _read_member(table: CategoryTable, key: np.uint64, value: float, member: Member) -> None:
    member.key, member.identity = key ^ _APART, _identity(key, np.float64(value)) ^ _APART
    member.entry = find(table, member.key, member.identity)


@inner_kernel
def member_scale(members: Records) -> np.float32:
    return np.float32(1.0 / math.sqrt(max(len(members), 1)))


@inner_kernel
def sum_members(
    column: Column, table: CategoryTable, members: Records, weights: Floats32, variances: Floats32
) -> None:
    """Fill in the set's weight for each output, and the variance of that."""
    prior, scale = np.float32(column.parameters[PRIOR]), member_scale(members)
    for c in range(len(weights)):
        weight = total = np.float32(0.0)
        for n in range(len(members)):
            entry = members[n].entry
            if entry == ABSENT:
                total += prior
            else:
                variance = filter_variance(table, entry, c, prior)
                weight, total = weight + variance * table.filters[entry, INFORMATION, c], total + variance
        weights[c], variances[c] = scale * weight, scale * scale * total


@inner_kernel
def mark_members(table: CategoryTable, members: Records, learned: int) -> None:
    """Keep their entries from being replaced by the label being learned. It must come before any `insert`."""
    for n in range(len(members)):
        if members[n].entry != ABSENT:
            table.entries[members[n].entry].learned_at = learned


@inner_kernel
def correct_members(
    column: Column,
    table: CategoryTable,
    members: Records,
    errors: Floats32,
    curvatures: Floats32,
    total_variances: Floats32,
    learned: int,
    generator: Keys,
) -> None:
    """After `mark_members`. New members get entries. The arrays are per output, as for `correct_filters`."""
    scale = member_scale(members)
    for n in range(len(members)):
        member = members[n]
        if member.entry == ABSENT and find(table, member.key, member.identity) == ABSENT:
            member.entry = insert(table, member.identity, learned, generator)
        if member.entry != ABSENT:
            correct_filters(column, table, member.entry, scale, errors, curvatures, total_variances)
