"""Learning one label, after the row has been evaluated.

Every mean is linear in the label. So a revision is a step whose error is the change of the label, whatever the present
prediction, and which adds no precision. `Lesson` serves both: an error is `amount − is_new · prediction`.
The spread cannot take an error back and stay stable, so it counts both. The quantiles' factors make up for that.
"""

import math
from typing import NamedTuple

from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.regressor.amounts import with_logarithms
from driftline.models.regressor.effects import (
    ADDITIVE,
    MULTIPLICATIVE,
    NONE,
    SPREAD,
    admit_terms,
    correct_terms,
    fade_recents,
    follow_effects,
    learn_prior,
)
from driftline.models.regressor.heads import ask_head, train_head
from driftline.models.regressor.labels import believed, clip, in_units, observe
from driftline.models.regressor.layers import ask_layer, move_nodes
from driftline.models.regressor.predicting import EFFECT_SCALE, QUICK_SAID, TREES_SAID, product, zero_of
from driftline.models.regressor.quantiles import follow_errors, is_excused, judge_factors, judge_sent, level
from driftline.models.regressor.saved import (
    ADDITIVE_MEAN,
    BASE,
    BY_MULTIPLICATIVE,
    BY_SHAPE,
    BY_TREES,
    CLOCK_HIGH,
    CLOCK_LOW,
    CLOCK_PERIOD,
    COLUMN_WIDTH,
    EXCESS,
    EXPECTED,
    HEADER,
    MULTIPLICATIVE_MEAN,
    SHAPE,
    VOTERS,
)
from driftline.models.regressor.state import Context, Model, Workspace
from driftline.models.regressor.structure import adapt_structure, watch_for_drift
from driftline.models.regressor.trees import WAITING, grow_tree, tree_is_due
from driftline.models.regressor.window import AMOUNT, COUNT, SCORE, add_row

_STEADY_NOISE, _QUICK_NOISE, _SPREAD_NOISE, _STACK_NOISE = 3e-6, 1e-3, 3e-7, 1e-7
_LEAST_DISPERSION = 0.3
_OBSERVED_SHARE = 0.3  # of the label in a product's curvature, which keeps a surprise from overshooting
_LARGEST_SURPRISE = 6.0  # among the recent errors, in spreads
_MOST_LEVERAGE = 900.0  # the squared length of the stack's features, in spreads
_REPLAYS, _NODE_RATE, _LAST_RATE_SHARE, _RATE_AGE = 3, 0.02, 0.15, 3_000.0
_REPEATS_KEPT = 8.0  # times the variety: the chance that a label equal to the last enters the window
_OBSOLETE = 0.3  # a drift that kept less of the window has made what was said before it useless
_MATURE_AGE, _RECOVERED_AGE = 8_000.0, 500.0  # the second is since the last drift
_PAYING_WEIGHT = 0.1  # of the trees, in the stack


class Lesson(NamedTuple):
    """In units."""

    label: float
    replaced: float  # of a revision
    amount: float  # the label, or by how much it was revised
    is_new: float  # 0 for a revision, else 1


@inner_kernel
def learn(
    model: Model,
    space: Workspace,
    context: Context,
    step: int,
    terms: int,
    saved: Floats32,
    label: float,
    replaced: float,
) -> None:
    """`replaced` is NaN unless this is a revision. `terms` is their count."""
    labels, progress, spreads, now = model.labels[0], model.progress[0], model.spreads[0], space.now
    spread, is_new = now[SHAPE] * level(spreads), 1.0 if math.isnan(replaced) else 0.0
    label = believed(labels, label, float(now[EXPECTED]), spread)
    replaced = label if is_new else believed(labels, replaced, float(now[EXPECTED]), spread)
    value, old = in_units(labels, label), in_units(labels, replaced)
    lesson = Lesson(value, old, value if is_new else value - old, is_new)
    arrived = _recall(model, space, saved)
    arrival = space.arrival
    error = abs(value - arrival[EXPECTED])

    relative_error = error / (arrival[SHAPE] * spreads.usual_level)
    # Shapes and their level trade off. A level that was fitted to late shapes would swing against the present ones.
    arrival[SHAPE], arrival[EXCESS], arrival[BY_SHAPE] = now[SHAPE], now[EXCESS], now[BY_SHAPE]

    _judge_columns(model, space, lesson, error, arrived)
    _train_layers(model, space, lesson, error)
    # The stack and the other two heads are the costliest filters. Once they are mature, they take turns.
    turns = 2 if labels.age > _MATURE_AGE and spreads.age > _RECOVERED_AGE else 1
    turn = int(turns * uniform(context.generator))
    if turn == 0:
        _train_stack(model, arrival, lesson, turns)
    if turn == turns - 1:
        _train_quick_and_spread(model, space, lesson, turns)
    largest = _LARGEST_SURPRISE / labels.variety
    surprise = clip((lesson.amount - is_new * now[BASE]) / spread, -largest, largest)
    fade_recents(model.table, space.terms, terms, labels, is_new)
    if is_new:
        follow_effects(model.columns, space.terms)
        admit_terms(model.table, space.terms, terms, labels.learned, context.generator)
    correct_terms(
        model.columns, model.table, space.terms, terms, lesson.amount, is_new, surprise, labels.variety
    )
    _remember(model, space, context, lesson, is_new == 1.0 and label == labels.last)

    delay = labels.learned - arrived if arrived >= 0 else 0
    counts = arrived >= 0 and not is_excused(spreads, labels, arrival, label, delay)
    for taken in range(1 if is_new else 2):
        judged, sign = (replaced, -1.0) if taken else (label, 1.0)
        judge_factors(spreads, labels, arrival, judged, sign, delay)
        if counts:
            judge_sent(spreads, labels, arrival, judged, sign)
    follow_errors(spreads, labels, arrival, error)
    observe(labels, label, replaced, is_new, abs(value - now[EXPECTED]) / spread)
    if is_new and (arrived < 0 or arrived >= progress.drifted):
        watch_for_drift(model, context, step, relative_error, delay)
    adapt_structure(model, space, context, step)


@inner_kernel
def _recall(model: Model, space: Workspace, saved: Floats32) -> int:
    """Fill `space.arrival`, and return the version then. If nothing of use was saved, the present stands in: −1."""
    labels, progress, arrival = model.labels[0], model.progress[0], space.arrival
    arrived = -1
    if len(saved) > HEADER and saved[SHAPE] > 0.0:
        arrived = int(saved[CLOCK_HIGH]) * CLOCK_PERIOD + int(saved[CLOCK_LOW])
    if (
        not max(labels.started, progress.drifted if progress.kept < _OBSOLETE else 0)
        <= arrived
        <= labels.learned
    ):
        arrived, saved = -1, space.now
    width = min(len(saved), HEADER + model.stack.size)
    for j in range(len(arrival)):
        arrival[j] = saved[j] if j < width else 0.0
    for place in range(len(model.columns)):
        if 0 <= arrived < model.columns[place].since:
            for j in range(COLUMN_WIDTH):
                arrival[HEADER + VOTERS + COLUMN_WIDTH * place + j] = 0.0
    return arrived


@inner_kernel
def _judge_columns(model: Model, space: Workspace, lesson: Lesson, error: float, arrived: int) -> None:
    """Each column's gain and priors."""
    arrival, terms, variety = space.arrival, space.terms, model.labels[0].variety
    stacked, weights, unit = arrival[HEADER:], model.stack.weights[0], 1.0 / level(model.spreads[0])
    misses = (
        (lesson.amount - lesson.is_new * arrival[ADDITIVE_MEAN]) * unit * unit,
        (lesson.amount - lesson.is_new * arrival[MULTIPLICATIVE_MEAN]) * unit * unit,
        error * unit / arrival[SHAPE] - 1.0,
    )
    miss = lesson.amount - lesson.is_new * arrival[EXPECTED]
    for place in range(len(model.columns)):
        column, at = model.columns[place], VOTERS + COLUMN_WIDTH * place
        if column.left == NONE or 0 <= arrived < column.since:
            continue
        part = stacked[at + ADDITIVE] / EFFECT_SCALE
        for j in range(at, at + COLUMN_WIDTH):
            part += stacked[j] * weights[j]
        gain = part * (2.0 * miss + lesson.is_new * part) * unit * unit * variety
        column.age += variety
        column.gain += variety * (gain - column.gain) / clip(column.age, 1.0, 2_000.0)
        for output in range(len(misses)):
            effect = terms.weights[place, SPREAD] if output == SPREAD else stacked[at + output]
            if effect:
                slope = misses[output] * effect * terms.variances[place, output] / column.priors[output]
                learn_prior(column, output, slope, variety)


@inner_kernel
def _train_stack(model: Model, arrival: Floats32, lesson: Lesson, turns: int) -> None:
    """Rows count for less while errors are unusually large, and so do those whose errors are always large."""
    labels, spreads, stacked, squares = model.labels[0], model.spreads[0], arrival[HEADER:], 1e-30
    for feature in stacked:
        squares += feature * feature
    weight = labels.variety / (max(spreads.usual_level, level(spreads)) ** 2 * arrival[SHAPE])
    weight = min(weight, _MOST_LEVERAGE / squares)
    error = lesson.amount - lesson.is_new * (arrival[BASE] + ask_head(model.stack, stacked))
    train_head(
        model.stack,
        stacked,
        weight * error,
        weight,
        turns * _STACK_NOISE,
        labels.age,
        lesson.is_new * labels.variety,
    )


@inner_kernel
def _train_layers(model: Model, space: Workspace, lesson: Lesson, error: float) -> None:
    """Trains the layers' heads, and leaves each output's error and curvature in `space.terms`."""
    labels, progress, spreads, terms, now = (
        model.labels[0],
        model.progress[0],
        model.spreads[0],
        space.terms,
        space.now,
    )
    is_new, variety = lesson.is_new, labels.variety
    terms.errors[ADDITIVE] = variety * (lesson.amount - is_new * now[ADDITIVE_MEAN])
    terms.curvatures[ADDITIVE] = variety
    terms.errors[MULTIPLICATIVE] = terms.curvatures[MULTIPLICATIVE] = 0.0
    if progress.multiplies:
        zero = zero_of(labels)
        mean = max(labels.mean - zero, 1e-3 * progress.scale)
        said = max((now[MULTIPLICATIVE_MEAN] - zero) / mean, 1e-4)
        size, old = max(lesson.label - zero, 0.0) / mean, max(lesson.replaced - zero, 0.0) / mean
        dispersion = max(progress.dispersion, _LEAST_DISPERSION)
        terms.errors[MULTIPLICATIVE] = (size - (said if is_new else old)) / dispersion
        terms.curvatures[MULTIPLICATIVE] = (said + _OBSERVED_SHARE * max(size - said, 0.0)) / dispersion
        square = min((size - said) ** 2 / said, 100.0 * dispersion / variety)
        before = progress.dispersion if is_new else (old - said) ** 2 / said
        progress.dispersion += variety * max(0.002, 1.0 / labels.age) * (square - before)
        progress.dispersion = max(progress.dispersion, 0.5 * dispersion)
        gap = now[HEADER + BY_MULTIPLICATIVE] / level(spreads)
        miss, kept = (lesson.amount - is_new * now[ADDITIVE_MEAN]) / level(spreads), 1.0 - 1e-3 * variety**2
        progress.blend_products = kept * progress.blend_products + variety * gap * miss
        progress.blend_squares = kept * progress.blend_squares + variety * is_new * gap * gap
    for output in range(1 + progress.multiplies):
        layer, curvature = model.layers[output], terms.curvatures[output]
        damping = 1.0 / (1.0 + curvature * terms.total_variances[output])
        slope = damping * terms.errors[output]
        train_head(
            layer.head,
            layer.features,
            slope,
            damping * curvature,
            _STEADY_NOISE,
            labels.age,
            is_new * variety,
        )

    # The power of the mean shape draws that towards 1, or the shapes and their level could wander apart.
    ratio = error / (level(spreads) * now[SHAPE] * spreads.mean_shape**0.2)
    terms.errors[SPREAD] = variety * (ratio - 1.0)
    terms.curvatures[SPREAD] = variety * (1.0 + _OBSERVED_SHARE * max(ratio - 1.0, 0.0))


@inner_kernel
def _train_quick_and_spread(model: Model, space: Workspace, lesson: Lesson, turns: int) -> None:
    """After `_train_layers`."""
    variety, age, terms = model.labels[0].variety, model.labels[0].age, space.terms
    slope = variety * (lesson.amount - lesson.is_new * (space.now[BASE] + space.unsaved[QUICK_SAID]))
    train_head(
        model.quick, space.features, slope, variety, turns * _QUICK_NOISE, age, lesson.is_new * variety
    )
    slope, curvature = terms.errors[SPREAD], terms.curvatures[SPREAD]
    train_head(model.spread, space.features, slope, curvature, turns * _SPREAD_NOISE, age, variety)


@inner_kernel
def _remember(model: Model, space: Workspace, context: Context, lesson: Lesson, is_repeat: bool) -> None:
    """Put the row in the window, and let the nodes and the trees learn from that."""
    labels, progress, window, generator = model.labels[0], model.progress[0], model.window, context.generator
    chance = min(_REPEATS_KEPT * labels.variety, 1.0) if is_repeat else 1.0
    if not len(window.values) or (chance < 1.0 and uniform(generator) >= chance):
        return
    facts, row = (
        window.facts,
        add_row(window, space.fields.values, space.fields.inputs, labels.learned, generator),
    )
    facts[AMOUNT, row], facts[COUNT, row] = lesson.amount / chance, lesson.is_new / chance
    facts[SCORE, row] = space.unsaved[TREES_SAID]
    for output in range(SPREAD):
        facts[output, row] = space.terms.offsets[output]
    rate = _NODE_RATE * (_LAST_RATE_SHARE + (1.0 - _LAST_RATE_SHARE) / (1.0 + labels.age / _RATE_AGE))
    for _ in range(max(_REPLAYS - int(labels.age / _MATURE_AGE), 1)):
        row = int(window.used[0] * uniform(generator))
        for output in range(1 + progress.multiplies):
            inputs = window.inputs[row]
            if output == MULTIPLICATIVE:
                inputs = with_logarithms(model.amounts, inputs, window.values[:, row], space.logarithms)
            said = ask_layer(model.layers[output], inputs) + facts[output, row]
            if output == MULTIPLICATIVE:
                said = zero_of(labels) + product(labels, progress.scale, said)
            move_nodes(model.layers[output], facts[AMOUNT, row] - facts[COUNT, row] * said, rate)
    model.forest.counts[WAITING] += 1
    pays = model.stack.weights[0, BY_TREES] > _PAYING_WEIGHT or model.spreads[0].age < _RATE_AGE
    if context.trees and tree_is_due(model.forest, window.used[0], pays):
        grow_tree(model.forest, window, space.growth, labels.variety, generator)
