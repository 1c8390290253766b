"""What the row's categories say of its label. Each has an entry in a bounded table, with:

- an *effect* on each of three outputs, which is a scalar Kalman filter in information form. With information g and
  precision h, its variance is v = 1 / (h + 1/prior) and its weight g·v;
- its *recent errors*, as fading means over three spans of time;
- its mean label.

Categories come in *columns*. The first has one category, which every row has. Each text field and set has a column.
Between those are the *trials*: the bins of a number, or the pairs of two fields, such as the hour of each weekday.
A trial that does not lower the loss ends. A column's priors follow the gradient of the loss of what was said when
each row arrived, so they allow for the labels' delay.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.inputs.vocabulary import CATEGORY, WHOLE_SET
from driftline.models.kalman_adl.categories.columns import MAX_TEXT_COLUMNS
from driftline.models.kalman_adl.categories.table import (
    ABSENT,
    CategoryTable,
    find,
    find_all,
    insert,
    prefetch_entries,
)
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.jit import inner_kernel
from driftline.models.regressor.fields import IDENTITY, INPUT, KEY, MOST_MEMBERS, Fields, field_of, mixed
from driftline.models.regressor.labels import Labels, clip

ADDITIVE, MULTIPLICATIVE, SPREAD, OUTPUTS = range(4)  # there are as many spans of time
ENTRY_PARTS = ("information", "precision", "recent_errors", "recent_counts", "mean")
INFORMATION, PRECISION, RECENT_ERRORS, RECENT_COUNTS, MEAN = range(len(ENTRY_PARTS))
FIRST_TRIAL, FIRST_TEXT = 1, 9
MAX_COLUMNS = FIRST_TEXT + MAX_TEXT_COLUMNS
NONE = -1
PRIOR_LIMITS = 1e-5, 100.0

Column = Any  # one record of COLUMN
COLUMN = np.dtype(
    [
        ("left", "<i8"),  # an input, or NONE
        ("right", "<i8"),  # a later input, or NONE
        ("since", "<i8"),  # the learner's version when the column began
        ("age", "<f8"),
        ("gain", "<f8"),  # the squared error that it saves, as a share of the spread's square
        ("priors", "<f8", OUTPUTS),
        ("mean_squares", "<f8", OUTPUTS),  # of the loss's slope by each prior
        ("usual", "<f8", OUTPUTS),  # its mean effects, lately
        ("unknown", "<f8"),  # the share of recent rows without a category that has an entry
    ]
)
_TEXT_PRIOR, _TRIAL_PRIOR, _SPREAD_SHARE = 0.3, 0.03, 0.1
_SPANS = np.array([64, 1_000, 16_000], np.float32)  # in labels of any category
_KEPT = np.array([0.7, 0.9, 0.97], np.float32)  # at each label of this one
_RECENT_DOUBT, _MEAN_DOUBT, _MEAN_MEMORY = 5.0, 3.0, 5_000.0  # in labels
_PACE, _EARLY_FORGETTING = 1e-5, 0.5
_PRIOR_RATE = 0.02
_USUAL_SHARE, _RARELY = 1 / 128, 0.02
_ONE, _TINY = np.float32(1.0), np.float32(1e-15)  # the second keeps a fading number from becoming denormal


class Terms(NamedTuple):
    """The row in hand. Its *terms* are a category for each column, and then its members."""

    categories: Keys  # [term, KEY or IDENTITY]
    entries: Ints
    columns: Ints  # per term; NONE for a member of a set that has no column
    sizes: Floats32  # per column, its terms. Each counts as 1/√size.
    known: Floats32  # per column, the share of its terms that have an entry
    column_of: Ints  # per input, the column of its text or set, or NONE
    weights: Floats32  # [column, output], like the next
    variances: Floats32
    recents: Floats32  # [column, span]
    means: Floats32  # per column, its mean label's distance from that of all rows
    offsets: Floats  # per output, the sum of the weights
    total_variances: Floats
    errors: Floats  # per output, the log likelihood's slope
    curvatures: Floats

    @classmethod
    def of(cls, columns: Records, inputs: int) -> Self:
        count, terms = len(columns), len(columns) + MOST_MEMBERS
        column_of = np.full(inputs, NONE)
        texts = FIRST_TEXT + np.flatnonzero(columns["left"][FIRST_TEXT:] != NONE)
        column_of[columns["left"][texts]] = texts
        sizes, known, means = np.zeros((3, count), np.float32)
        weights, variances, recents = np.zeros((3, count, OUTPUTS), np.float32)
        by_term = np.zeros((terms, 2), np.uint64), np.zeros(terms, np.int64), np.arange(terms)
        return cls(
            *by_term, sizes, known, column_of, weights, variances, recents, means, *np.zeros((4, OUTPUTS))
        )


def first_columns() -> Records:
    columns = np.zeros(FIRST_TEXT, COLUMN)
    columns["left"], columns["right"], columns["priors"] = NONE, NONE, PRIOR_LIMITS[0]
    return columns


def with_text_columns(columns: Records, fields: Fields, version: int) -> tuple[Records, list[int]]:
    """With a column for each text field and set, as far as there is room; and the places of the new ones."""
    lefts, added = columns["left"][FIRST_TEXT:], []
    lefts[~np.isin(lefts, fields.text_inputs)] = NONE
    for text in fields.text_inputs[~np.isin(fields.text_inputs, lefts)].tolist():
        place = FIRST_TEXT + int(np.append(columns["left"][FIRST_TEXT:] == NONE, True).argmax())
        if place == MAX_COLUMNS:
            break
        if place == len(columns):
            columns = np.concatenate([columns, np.zeros(1, COLUMN)])
        priors = _TEXT_PRIOR * np.array([1.0, 1.0, _SPREAD_SHARE])
        columns[place] = text, NONE, version, 0.0, 0.0, priors, 0.0, 0.0, 1.0
        added.append(place)
    return columns, added


@inner_kernel
def start_trial(columns: Records, fields: Fields, first: int, second: int, version: int) -> int:
    """Try the bins of an input, given twice, or the pairs of two. Returns its place, or NONE if it cannot start."""
    first, second = field_of(fields, first), field_of(fields, second)
    left, right, free = min(first, second), max(first, second) if first != second else NONE, NONE
    kinds = fields.names[first] & CATEGORY, fields.names[second] & CATEGORY
    if kinds[0] == WHOLE_SET or kinds[1] == WHOLE_SET or (right == NONE and kinds[0]):
        return NONE
    for place in range(FIRST_TRIAL, FIRST_TEXT):
        if columns[place].left == left and columns[place].right == right:
            return NONE
        free = place if columns[place].left == NONE else free
    if free != NONE:
        column = columns[free]
        column.left, column.right, column.since, column.age, column.gain = left, right, version, 0.0, 0.0
        for output in range(OUTPUTS):
            column.priors[output] = _TRIAL_PRIOR * (_SPREAD_SHARE if output == SPREAD else 1.0)
            column.mean_squares[output] = column.usual[output] = 0.0
        column.unknown = 1.0
    return free


@inner_kernel
def find_terms(columns: Records, table: CategoryTable, fields: Fields, members: int, terms: Terms) -> int:
    """After `read_fields`. Returns the number of terms."""
    categories, count = terms.categories, len(columns) + members
    for place in range(len(columns)):
        left, right = columns[place].left, columns[place].right
        key = identity = np.uint64(place == 0)
        if left != NONE:
            key, identity = fields.categories[left, KEY], fields.categories[left, IDENTITY]
        if right != NONE and key:
            other = fields.categories[right, IDENTITY]
            key = identity = mixed(identity, other) if other else other
        categories[place, KEY], categories[place, IDENTITY], terms.sizes[place] = key, identity, key != 0
    for member in range(members):
        term, place = len(columns) + member, terms.column_of[fields.members[member, INPUT]]
        terms.columns[term] = place
        categories[term, KEY] = categories[term, IDENTITY] = 0
        if place != NONE:
            categories[term, KEY] = categories[term, IDENTITY] = fields.members[member, KEY]
            terms.sizes[place] += 1
    prefetch_entries(table, categories[:count])
    find_all(table, categories[:count], terms.entries[:count])
    return int(count)


@inner_kernel
def look_up(columns: Records, table: CategoryTable, terms: Terms, count: int, labels: Labels) -> None:
    """Fill in the rest of `terms`, after `find_terms`."""
    filters, variety = table.filters, np.float32(labels.variety)
    recent_doubt, mean_doubt = np.float32(_RECENT_DOUBT) / variety, np.float32(_MEAN_DOUBT) / variety
    for place in range(len(columns)):
        terms.means[place] = terms.known[place] = 0.0
        for c in range(OUTPUTS):
            terms.weights[place, c] = terms.variances[place, c] = terms.recents[place, c] = 0.0
    for term in range(count):
        place, entry = terms.columns[term], terms.entries[term]
        if not terms.categories[term, KEY]:
            continue
        share = _ONE / terms.sizes[place]
        if entry == ABSENT:
            for c in range(OUTPUTS):
                terms.variances[place, c] += share * columns[place].priors[c]
            continue
        terms.known[place] += share
        scale, seen = np.sqrt(share), table.entries[entry].count
        waited = np.float32(labels.learned - table.entries[entry].learned_at) * variety
        terms.means[place] += (
            share * (filters[entry, MEAN, 0] - np.float32(labels.mean)) * seen / (seen + mean_doubt)
        )
        for c in range(OUTPUTS):
            prior = np.float32(columns[place].priors[c])
            variance = prior / (_ONE + prior * filters[entry, PRECISION, c])
            terms.weights[place, c] += scale * variance * filters[entry, INFORMATION, c]
            terms.variances[place, c] += share * variance
            doubt = recent_doubt * (_ONE + waited / _SPANS[c])
            terms.recents[place, c] += (
                scale * filters[entry, RECENT_ERRORS, c] / (filters[entry, RECENT_COUNTS, c] + doubt)
            )
    for place in range(len(columns)):
        # Effects need not average 0. Only where unknown categories are common has the model learned what 0 means.
        if not terms.known[place] and columns[place].left != NONE:
            for c in range(OUTPUTS):
                terms.weights[place, c] = columns[place].usual[c] * max(
                    1.0 - columns[place].unknown / _RARELY, 0.0
                )
    for c in range(OUTPUTS):
        offset = variance = np.float32(0.0)
        for place in range(len(columns)):
            offset, variance = offset + terms.weights[place, c], variance + terms.variances[place, c]
        terms.offsets[c], terms.total_variances[c] = offset, variance


@inner_kernel
def admit_terms(table: CategoryTable, terms: Terms, count: int, version: int, generator: Keys) -> None:
    """Give entries to the row's new categories. The others' recent errors must have faded, which marks them in use."""
    for term in range(count):
        key, identity = terms.categories[term, KEY], terms.categories[term, IDENTITY]
        if key and terms.entries[term] == ABSENT and find(table, key, identity) == ABSENT:
            terms.entries[term] = insert(table, identity, version, generator)


@inner_kernel
def fade_recents(table: CategoryTable, terms: Terms, count: int, labels: Labels, is_new: float) -> None:
    filters, variety = table.filters, np.float32(labels.variety)
    for entry in terms.entries[:count]:
        if entry != ABSENT:
            waited = np.float32(labels.learned - table.entries[entry].learned_at) * variety
            table.entries[entry].learned_at = labels.learned
            for c in range(OUTPUTS):
                kept = (_ONE - np.float32(is_new) * variety * (_ONE - _KEPT[c])) / (_ONE + waited / _SPANS[c])
                filters[entry, RECENT_ERRORS, c] = kept * filters[entry, RECENT_ERRORS, c] + _TINY
                filters[entry, RECENT_COUNTS, c] *= kept


@inner_kernel
def correct_terms(
    columns: Records,
    table: CategoryTable,
    terms: Terms,
    count: int,
    amount: float,
    is_new: float,
    surprise: float,
    variety: float,
) -> None:
    """Learn `terms.errors`. `amount` is the label, or with `is_new` at 0, by how much it was revised.

    The filters are independent, so they share out their first labels badly. Early forgetting gets them over that.
    """
    filters, new = table.filters, np.float32(is_new)
    for term in range(count):
        place, entry = terms.columns[term], terms.entries[term]
        if entry == ABSENT:
            continue
        share = _ONE / terms.sizes[place]
        seen = table.entries[entry].count = table.entries[entry].count + new
        filters[entry, MEAN, 0] += (amount - new * filters[entry, MEAN, 0]) / min(
            seen, _MEAN_MEMORY / variety
        )
        scale, early = np.sqrt(share), np.float32(_EARLY_FORGETTING * variety / (seen * variety + 4.0))
        for c in range(OUTPUTS):
            prior, curvature = np.float32(columns[place].priors[c]), np.float32(terms.curvatures[c])
            variance = prior / (_ONE + prior * filters[entry, PRECISION, c])
            others = max(np.float32(terms.total_variances[c]) - share * variance, _TINY)
            damping = scale / (_ONE + curvature * others)
            counted = _ONE if c == SPREAD else new
            curvature *= counted * damping * scale
            precision = filters[entry, PRECISION, c] + curvature
            kept = _ONE / (
                _ONE + counted * (np.float32(_PACE * variety) * min(prior, _ONE) * precision + early)
            )
            information = filters[entry, INFORMATION, c] * (_ONE + curvature * variance)
            filters[entry, INFORMATION, c] = (
                kept * (information + damping * np.float32(terms.errors[c])) + _TINY
            )
            filters[entry, PRECISION, c] = kept * precision
            filters[entry, RECENT_ERRORS, c] += scale * np.float32(surprise)
            filters[entry, RECENT_COUNTS, c] += new


@inner_kernel
def follow_effects(columns: Records, terms: Terms) -> None:
    for place in range(len(columns)):
        column = columns[place]
        column.unknown += _USUAL_SHARE * ((not terms.known[place]) - column.unknown) + _TINY
        for c in range(OUTPUTS if terms.known[place] else 0):
            column.usual[c] += _USUAL_SHARE * (terms.weights[place, c] - column.usual[c])


@inner_kernel
def learn_prior(column: Column, output: int, slope: float, variety: float) -> None:
    """A step like RMSprop's on the prior's logarithm."""
    share = variety * max(1.0 / (column.age + 1.0), 0.002)
    column.mean_squares[output] += share * (slope * slope + 1e-60 - column.mean_squares[output])
    rate = _PRIOR_RATE * math.sqrt(variety) * (0.2 + 1.0 / (1.0 + 1e-3 * column.age))
    step = clip(rate * slope / math.sqrt(column.mean_squares[output]), -0.5, 0.5)
    column.priors[output] = clip(column.priors[output] * (2.0 + step) / (2.0 - step), *PRIOR_LIMITS)
