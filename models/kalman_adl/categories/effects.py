"""Each category's *effect* on the scores of the classes, which every layer adds to its own.

A category's effect is w + recency · r, where w is the weight of its `filters`, and r sums the errors of its last
few labels. A set's effect is the weight of its `members`, plus `recency` times the evidence of their `class_counts`.
A column's *summary* of a row is saved with it, for the trees and for the column's `parameters`.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.words import MAX_MEMBERS
from driftline.models.kalman_adl.categories.class_counts import count_class, sum_evidence
from driftline.models.kalman_adl.categories.columns import (
    CROSS_TRIAL,
    IDENTITY,
    KEY,
    NOT_CROSSED,
    PACE,
    PRIOR,
    RECENCY,
    is_set,
)
from driftline.models.kalman_adl.categories.filters import ONE, TINY, correct_filters, filter_variance
from driftline.models.kalman_adl.categories.members import (
    MEMBER,
    correct_members,
    mark_members,
    member_scale,
    read_members,
    sum_members,
)
from driftline.models.kalman_adl.categories.table import (
    ABSENT,
    INFORMATION,
    PACE_TRACE,
    RECENT_ERROR,
    CategoryTable,
    find_all,
    insert,
)
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.jit import inner_kernel

# A column's summary of a row. The first three are features of the trees. The last three, backwards
# through the parameters, are proportional to the derivatives of the focus class's log odds.
EFFECT, COUNT, BY_RECENCY, BY_PACE, BY_PRIOR = range(5)
SUMMARY_WIDTH = 5
LOOKAHEAD = 4  # in steps

_RECENT_DECAY = np.float32(0.75)
_OBSERVED_SHARE = 0.3  # of the squared error in the curvature, which keeps a surprise from overshooting
_ID_PRIOR, _PRIOR_GROWTH = 0.1, 1.02
_LIKELY_PAIR = 0.5  # times that a pair should have come by chance so far


class RowEffects(NamedTuple):
    """What the table holds for the row in hand."""

    categories: Keys  # [column, KEY or IDENTITY]; 0 if the row has none
    coming: Keys  # those of the next steps, by their number modulo LOOKAHEAD
    entries: Ints  # per column
    sets: Ints  # the places of the columns that are sets
    members: Records  # [set, member]
    member_counts: Ints  # per set
    evidence: Floats32  # [set, class]
    total_variances: Floats32  # per class
    offsets: Floats32  # per class, the sum of the effects
    work: Floats32  # [2, class]

    @classmethod
    def of(cls, columns: Records, classes: int) -> Self:
        sets = np.flatnonzero(is_set(columns))
        return cls(
            categories=np.zeros((len(columns), 2), np.uint64),
            coming=np.zeros((LOOKAHEAD, len(columns), 2), np.uint64),
            entries=np.zeros(len(columns), np.int64),
            sets=sets,
            members=np.zeros((len(sets), MAX_MEMBERS), MEMBER),
            member_counts=np.zeros(len(sets), np.int64),
            evidence=np.zeros((len(sets), classes), np.float32),
            total_variances=np.zeros(classes, np.float32),
            offsets=np.zeros(classes, np.float32),
            work=np.zeros((2, classes), np.float32),
        )


@inner_kernel
def look_up(
    columns: Records, table: CategoryTable, keys: Keys, values: Floats, class_prior: Floats32, row: RowEffects
) -> None:
    """Fill in the rest of `row` from its categories and cells."""
    filters, offsets, total_variances = table.filters, row.offsets, row.total_variances
    find_all(table, row.categories, row.entries)
    for c in range(len(offsets)):
        offset = total = np.float32(0.0)
        for place in range(len(columns)):
            entry, parameters = row.entries[place], columns[place].parameters
            prior, recency = np.float32(parameters[PRIOR]), np.float32(parameters[RECENCY])
            if entry != ABSENT:
                variance = filter_variance(table, entry, c, prior)
                offset += (
                    variance * filters[entry, INFORMATION, c] + recency * filters[entry, RECENT_ERROR, c]
                )
                total += variance
            elif row.categories[place, KEY]:
                total += prior
        offsets[c], total_variances[c] = offset, total
    for n in range(len(row.sets)):
        column, weights, variances = columns[row.sets[n]], row.work[0], row.work[1]
        row.member_counts[n] = read_members(column, table, keys, values, row.members[n])
        members = row.members[n][: row.member_counts[n]]
        sum_members(column, table, members, weights, variances)
        sum_evidence(table, members, class_prior, row.evidence[n])
        for c in range(len(offsets)):
            offsets[c] += weights[c] + np.float32(column.parameters[RECENCY]) * row.evidence[n, c]
            total_variances[c] += variances[c]


@inner_kernel
def summarise(
    columns: Records, table: CategoryTable, row: RowEffects, output: Floats, focus: int, summary: Floats32
) -> None:
    """Write each column's summary, after `look_up`. `output` is the steady layer's probabilities."""
    contrast, rest, n = row.work[0], 1e-30, 0
    for c in range(len(output)):
        rest += output[c] * (c != focus)
    for c in range(len(output)):
        contrast[c] = 1.0 if c == focus else -output[c] / rest
    for place in range(len(columns)):
        entry, at, parameters = row.entries[place], place * SUMMARY_WIDTH, columns[place].parameters
        weight = by_recency = by_pace = by_prior = count = np.float32(0.0)
        prior = np.float32(parameters[PRIOR])
        if entry != ABSENT:
            count = table.entries[entry].count
            weight, by_recency, by_pace, by_prior = _contrasts(table, entry, prior, contrast)
        elif n < len(row.sets) and row.sets[n] == place:
            members = row.members[n][: row.member_counts[n]]
            scale = member_scale(members)
            for member in range(len(members)):
                if members[member].entry != ABSENT:
                    own = _contrasts(table, members[member].entry, prior, contrast)
                    weight, count = weight + scale * own[0], count + ONE
                    by_pace, by_prior = by_pace + scale * own[2], by_prior + scale * own[3]
            for c in range(len(output)):
                by_recency += contrast[c] * row.evidence[n, c]
            n += 1
        summary[at + EFFECT] = weight + parameters[RECENCY] * by_recency
        summary[at + COUNT], summary[at + BY_RECENCY] = count, by_recency
        summary[at + BY_PACE] = by_pace / np.sqrt(np.float32(parameters[PACE]) * prior)
        summary[at + BY_PRIOR] = by_prior / (prior * np.sqrt(prior))


@inner_kernel
def _contrasts(
    table: CategoryTable, entry: int, prior: np.float32, contrast: Floats32
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """An entry's weight, and the derivatives by the recency, the pace and the prior, for the focus class."""
    filters = table.filters
    weight = by_recency = by_pace = by_prior = np.float32(0.0)
    for c in range(len(contrast)):
        variance = filter_variance(table, entry, c, prior)
        own = contrast[c] * variance * filters[entry, INFORMATION, c]
        weight, by_prior = weight + own, by_prior + variance * own
        by_pace += contrast[c] * variance * filters[entry, PACE_TRACE, c]
        by_recency += contrast[c] * filters[entry, RECENT_ERROR, c]
    return weight, by_recency, by_pace, by_prior


@inner_kernel
def learn_effects(
    columns: Records,
    table: CategoryTable,
    row: RowEffects,
    output: Floats,
    label: int,
    previous: int,
    importance: float,
    learned: int,
    generator: Keys,
) -> None:
    """Correct the row's filters, after `look_up`. `output` is the steady layer's probabilities."""
    filters, errors, curvatures = table.filters, row.work[0], row.work[1]
    rivalry = 1.0 + 1.0 / max(len(output) - 1, 1)  # the other classes' effects move the opposite way
    for c in range(len(output)):
        errors[c] = (c == label) - output[c]
        expected = output[c] * (1.0 - output[c])
        curvatures[c] = rivalry * (expected + _OBSERVED_SHARE * (errors[c] ** 2 - expected))
        errors[c], curvatures[c] = importance * errors[c], importance * curvatures[c]
    for n in range(len(row.sets)):
        mark_members(table, row.members[n][: row.member_counts[n]], learned)
    _admit(columns, table, row, learned, generator)
    for place in range(len(columns)):
        entry = row.entries[place]
        if entry != ABSENT:
            correct_filters(columns[place], table, entry, ONE, errors, curvatures, row.total_variances)
            for c in range(len(output)):
                recent = _RECENT_DECAY * filters[entry, RECENT_ERROR, c]
                filters[entry, RECENT_ERROR, c] = recent + errors[c] + TINY
    for n in range(len(row.sets)):
        column, members = columns[row.sets[n]], row.members[n][: row.member_counts[n]]
        correct_members(column, table, members, errors, curvatures, row.total_variances, learned, generator)
        count_class(column, table, members, label, previous)


@inner_kernel
def _admit(columns: Records, table: CategoryTable, row: RowEffects, learned: int, generator: Keys) -> None:
    """Give entries to the row's new categories, but not to a pair that is unlikely to come again.

    A column's prior starts small, since a few categories soon have many labels. If new ones keep coming at the
    start, it is raised to one that suits ids, of which a label says more the more classes there are.
    """
    id_prior = _ID_PRIOR * math.log2(max(len(row.offsets), 2)) ** 1.5
    for place in range(len(columns)):
        if row.entries[place] != ABSENT:
            entry = table.entries[row.entries[place]]
            entry.learned_at = learned
            if entry.key == row.categories[place, KEY]:
                entry.key = row.categories[place, IDENTITY]
    for place in range(len(columns)):
        column = columns[place]
        if row.entries[place] != ABSENT or not row.categories[place, KEY]:
            continue
        if column.left != NOT_CROSSED:
            left, right = row.entries[column.left], row.entries[column.right]
            if left == ABSENT or right == ABSENT:
                continue
            if (
                table.entries[left].count * table.entries[right].count
                < _LIKELY_PAIR * columns[column.right].labels
            ):
                continue
        elif column.labels < CROSS_TRIAL and column.parameters[PRIOR] < id_prior:
            column.parameters[PRIOR] *= _PRIOR_GROWTH
        row.entries[place] = insert(table, row.categories[place, IDENTITY], learned, generator)
