"""Each category's *effect* on the scores of the classes, which every layer adds to its own.

A category has a scalar Kalman filter for each class, in information form. With information g and precision h,

    v = 1 / (h + 1/prior)        w = g·v        effect = w + recency · r

where r sums the errors of the category's last few labels. On a label with error e = y − p and curvature k,
each damped by the variance of the row's other categories, g += e + k·w and h += k. Then w is taken to wander
by the variance pace·prior, which divides g and h by 1 + pace·prior·h.

`prior`, `pace` and `recency` belong to the column. They follow the gradient of the log loss of what was said
when each row arrived, so they allow for the labels' delay. The gradient is taken for one *focus* class
against the rest, which keeps what a waiting row saves independent of the number of classes.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.kalman_adl.categories.columns import (
    CROSS_TRIAL,
    IDENTITY,
    KEY,
    NOT_CROSSED,
    PACE,
    PRIOR,
    RECENCY,
    Column,
)
from driftline.models.kalman_adl.categories.table import (
    ABSENT,
    INFORMATION,
    PACE_TRACE,
    PRECISION,
    RECENT_ERROR,
    CategoryTable,
    find,
    insert,
)
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.jit import inner_kernel

# A column's summary of a row. The first three are features of the trees. The last three, backwards
# through the parameters, are proportional to the derivatives of the focus class's log odds.
EFFECT, COUNT, BY_RECENCY, BY_PACE, BY_PRIOR = range(5)
SUMMARY_WIDTH = 5

_LEAST_PARAMETERS, _MOST_PARAMETERS = (1e-4, 1e-6, 1e-3), (30.0, 1.0, 4.0)
_FIRST_RATE, _LAST_RATE = 0.02, 0.003  # of a parameter's logarithm, for a typical label
_LEAST_SHARE = 2e-4  # of a label in the mean square of a derivative
_TREND_SHARE, _RUN_DAMPING = 0.02, 10.0
_RECENT_DECAY = np.float32(0.75)
_OBSERVED_SHARE = 0.3  # of the squared error in the curvature, which keeps a surprise from overshooting
_ID_PRIOR, _PRIOR_GROWTH = 0.1, 1.02
_LIKELY_PAIR = 0.5  # times that a pair should have come by chance so far
_ONE = np.float32(1.0)
_TINY = np.float32(1e-15)  # keeps a fading number from becoming denormal, which is slow


class RowEffects(NamedTuple):
    """What the table holds for the row in hand."""

    categories: Keys  # [column, KEY or IDENTITY]; 0 if the row has none
    entries: Ints  # per column
    variances: Floats32  # [column, class]
    weights: Floats32
    total_variances: Floats32  # per class
    offsets: Floats32  # per class, the sum of the effects
    work: Floats32  # [2, class]

    @classmethod
    def empty(cls, columns: int, classes: int) -> Self:
        variances, weights = np.zeros((2, columns, classes), np.float32)
        totals, offsets = np.zeros((2, classes), np.float32)
        work = np.zeros((2, classes), np.float32)
        return cls(
            np.zeros((columns, 2), np.uint64),
            np.zeros(columns, np.int64),
            variances,
            weights,
            totals,
            offsets,
            work,
        )


@inner_kernel
def look_up(columns: Records, table: CategoryTable, row: RowEffects) -> None:
    """Fill in the rest of `row` from its categories."""
    filters, classes = table.filters, len(row.offsets)
    for place in range(len(columns)):
        key, identity = row.categories[place, KEY], row.categories[place, IDENTITY]
        row.entries[place] = find(table, key, identity) if key else ABSENT
    for c in range(classes):
        row.offsets[c] = row.total_variances[c] = 0.0
    for place in range(len(columns)):
        column, entry = columns[place], row.entries[place]
        prior, recency = np.float32(column.parameters[PRIOR]), np.float32(column.parameters[RECENCY])
        if entry != ABSENT:
            for c in range(classes):
                variance = prior / (_ONE + prior * filters[entry, PRECISION, c])
                weight = variance * filters[entry, INFORMATION, c]
                row.variances[place, c], row.weights[place, c] = variance, weight
                row.total_variances[c] += variance
                row.offsets[c] += weight + recency * filters[entry, RECENT_ERROR, c]
        elif row.categories[place, KEY]:
            for c in range(classes):
                row.variances[place, c], row.weights[place, c] = prior, 0.0
                row.total_variances[c] += prior


@inner_kernel
def summarise(
    columns: Records, table: CategoryTable, row: RowEffects, output: Floats, focus: int, summary: Floats32
) -> None:
    """Write each column's summary, after `look_up`. `output` is the steady layer's probabilities."""
    filters, contrast, rest = table.filters, row.work[0], 1e-30
    for c in range(len(output)):
        rest += output[c] * (c != focus)
    for c in range(len(output)):
        contrast[c] = 1.0 if c == focus else -output[c] / rest
    for place in range(len(columns)):
        entry, at = row.entries[place], place * SUMMARY_WIDTH
        weight = by_recency = by_pace = by_prior = count = np.float32(0.0)
        if entry != ABSENT:
            count = table.entries[entry].count
            for c in range(len(output)):
                weight += contrast[c] * row.weights[place, c]
                by_prior += contrast[c] * row.variances[place, c] * row.weights[place, c]
                by_pace += contrast[c] * row.variances[place, c] * filters[entry, PACE_TRACE, c]
                by_recency += contrast[c] * filters[entry, RECENT_ERROR, c]
        parameters = columns[place].parameters
        summary[at + EFFECT] = weight + parameters[RECENCY] * by_recency
        summary[at + COUNT], summary[at + BY_RECENCY] = count, by_recency
        summary[at + BY_PACE] = by_pace / math.sqrt(parameters[PACE] * parameters[PRIOR])
        summary[at + BY_PRIOR] = by_prior / (parameters[PRIOR] * math.sqrt(parameters[PRIOR]))


@inner_kernel
def record_column_gain(
    column: Column, summary: Floats32, chance: float, came_true: bool, sign: float
) -> None:
    """From the column's summary and the focus class's `chance`. A `sign` of −1 takes the label back."""
    effect = summary[EFFECT]
    gain = effect * (came_true - chance + 0.5 * chance * (1.0 - chance) * effect)
    column.gain += sign * (gain - column.gain / CROSS_TRIAL)
    column.labels += sign > 0.0


@inner_kernel
def learn_parameters(
    column: Column, summary: Floats32, chance: float, came_true: bool, weight: float
) -> None:
    """A step like RMSprop's, from what was saved when the row arrived. A negative `weight` takes it back."""
    error, sign = came_true - chance, math.copysign(1.0, weight)
    noise = 0.5 * (error * error + chance * (1.0 - chance))
    if summary[COUNT] == 0.0:
        return
    share = max(1.0 / (column.labels + (sign < 0.0)), _LEAST_SHARE)
    rate = abs(weight) * (_LAST_RATE + _FIRST_RATE / (1.0 + abs(weight) * column.labels * 1e-3))
    for parameter in range(3):
        derivative = summary[BY_PRIOR - parameter]
        slope = sign * error * derivative
        mean_square = column.mean_squares[parameter]
        mean_square += share * (noise * derivative * derivative + 1e-20 - mean_square)
        slope /= math.sqrt(mean_square)
        # A run of rows with the same error is one piece of evidence, not many.
        trend = column.trends[parameter]
        step = min(max(rate * slope / (1.0 + _RUN_DAMPING * trend * trend), -0.5), 0.5)
        column.trends[parameter] += _TREND_SHARE * (slope - trend) + _TINY
        value = column.parameters[parameter] * (2.0 + step) / (2.0 - step)  # about exp(step)
        column.parameters[parameter] = min(
            max(value, _LEAST_PARAMETERS[parameter]), _MOST_PARAMETERS[parameter]
        )
        column.mean_squares[parameter] = mean_square


@inner_kernel
def learn_effects(
    columns: Records,
    table: CategoryTable,
    row: RowEffects,
    output: Floats,
    label: int,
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
    _admit(columns, table, row, learned, generator)
    for place in range(len(columns)):
        entry, parameters = row.entries[place], columns[place].parameters
        if entry == ABSENT:
            continue
        table.entries[entry].count += _ONE
        pace, noise = np.float32(parameters[PACE]), np.float32(parameters[PACE] * parameters[PRIOR])
        age = noise * table.entries[entry].count / np.float32(3.0)
        for c in range(len(output)):
            weight, variance = row.weights[place, c], row.variances[place, c]
            damping = _ONE / (_ONE + curvatures[c] * max(row.total_variances[c] - variance, _TINY))
            error, curvature = damping * errors[c], damping * curvatures[c]
            precision = filters[entry, PRECISION, c] + curvature
            kept = _ONE / (_ONE + noise * precision)
            filters[entry, INFORMATION, c] = kept * (
                filters[entry, INFORMATION, c] + error + curvature * weight
            )
            filters[entry, PRECISION, c] = kept * precision
            # How the information would differ under a quicker pace, given how much has been forgotten so far.
            forgotten = age * precision / (_ONE + np.float32(2.0) * age * precision)
            change = precision * (
                forgotten * variance * error / (_ONE + curvature * variance) - pace * weight
            )
            filters[entry, PACE_TRACE, c] = kept * (filters[entry, PACE_TRACE, c] + change) + _TINY
            filters[entry, RECENT_ERROR, c] = (
                _RECENT_DECAY * filters[entry, RECENT_ERROR, c] + errors[c] + _TINY
            )


@inner_kernel
def _admit(columns: Records, table: CategoryTable, row: RowEffects, learned: int, generator: Keys) -> None:
    """Give entries to the row's new categories, but not to a pair that is unlikely to come again.

    A column's prior starts small, since one-hot inputs serve a few categories. If new ones keep coming at the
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
