"""A row's way through the model, up to its expected value and its quantiles.

Two layers, each with the effects of the row's categories, predict the label: one as a sum, and one as a product, which
suits amounts and counts. Their blend is the *base*. The *stack*, a Kalman head, corrects it by the trees, by a head
that forgets quickly, and by the categories' recent errors. It learns from what they said when each row arrived.
"""

import math

from driftline.models.inputs.vocabulary import CATEGORY
from driftline.models.kalman_adl.categories.table import ABSENT
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.regressor.amounts import with_logarithms
from driftline.models.regressor.effects import ADDITIVE, MULTIPLICATIVE, OUTPUTS, SPREAD
from driftline.models.regressor.fields import MISSING, soften
from driftline.models.regressor.heads import ask_head
from driftline.models.regressor.labels import HIGH, LOW, Labels, clip, deviation, in_units, limit
from driftline.models.regressor.layers import ask_layer
from driftline.models.regressor.quantiles import LEAST_SHAPE, MOST_SHAPE, Spreads, fill_quantiles, level
from driftline.models.regressor.saved import (
    ADDITIVE_MEAN,
    BASE,
    BY_BASE,
    BY_MULTIPLICATIVE,
    BY_QUICK,
    BY_TREES,
    CLOCK_HIGH,
    CLOCK_LOW,
    CLOCK_PERIOD,
    COLUMN_WIDTH,
    EXPECTED,
    FIRST_RECENT,
    HEADER,
    MULTIPLICATIVE_MEAN,
    SENT,
    SHAPE,
    VOTERS,
)
from driftline.models.regressor.state import OWN_FEATURES, Model, Workspace
from driftline.models.regressor.trees import GROWN, ask_trees

QUICK_SAID, TREES_SAID = range(2)  # in `Workspace.unsaved`
EFFECT_SCALE = 0.3  # of an effect, as the stack's feature
_RECENT_SCALE, _BASE_SCALE = 0.6, 0.1
# Of the product, to the sum or to the product without effects. Many effects that agree would multiply without bound.
_MOST_RATIO = 2.0
_TREES_TO_TRUST = 24
_MOSTLY_TIES = 0.2  # the variety if 9 labels in 10 are the same
_COMMON, _CODES = 16.0, 1e7
_WITNESSES, _STAND_INS = 128, 16  # the first rows of the window, which is in random order


@inner_kernel
def zero_of(labels: Labels) -> float:
    """The label 0, in units."""
    return float(-labels.origin / labels.unit)


@inner_kernel
def product(labels: Labels, scale: float, exponent: float) -> float:
    """What the multiplicative layer says, in units above the label 0."""
    return min(
        scale * math.exp(clip(exponent, -8.0, 30.0)), max(2.0 * labels.ends[HIGH] / labels.unit, scale)
    )


@inner_kernel
def evaluate(model: Model, space: Workspace) -> None:
    """Fill `space.now`, after `look_up`."""
    labels, progress, fields, terms, now = (
        model.labels[0],
        model.progress[0],
        space.fields,
        space.terms,
        space.now,
    )
    spread_of_labels, zero = deviation(labels), zero_of(labels)
    for i in fields.text_inputs:
        place = terms.column_of[i]
        if place >= 0:
            entry = terms.entries[place]
            # A common category keeps its code for the trees, above every mean, so they can tell it from any other.
            is_common = (
                entry != ABSENT and model.table.entries[entry].count * _COMMON * labels.variety > labels.age
            )
            fields.values[i] = (
                _CODES * (2.0 + fields.values[i]) if is_common else terms.means[place] + labels.mean
            )
            fields.inputs[i] = soften(terms.means[place] / spread_of_labels)
    additive = ask_layer(model.layers[ADDITIVE], fields.inputs) + terms.offsets[ADDITIVE]
    multiplicative, gap, ratio = additive, 0.0, 1.0
    if progress.multiplies:
        inputs = with_logarithms(model.amounts, fields.inputs, fields.values, space.logarithms)
        exponent = ask_layer(model.layers[MULTIPLICATIVE], inputs)
        size = product(labels, progress.scale, exponent + terms.offsets[MULTIPLICATIVE])
        multiplicative, ratio = zero + size, size / progress.scale
        plain = max(max(additive, labels.mean) - zero, product(labels, progress.scale, exponent))
        gap = min(multiplicative, zero + _MOST_RATIO * plain) - additive
    base = additive + gap * clip(progress.blend_products / (progress.blend_squares + 1.0), 0.0, 1.0)

    features, shared = space.features, model.layers[ADDITIVE].features
    features[0], features[1] = soften((base - labels.mean) / spread_of_labels), soften(math.log(ratio))
    features[2] = math.log(1.0 + terms.total_variances[ADDITIVE])
    for j in range(min(len(shared), len(features) - OWN_FEATURES)):
        features[OWN_FEATURES + j] = shared[j]
    shape = clip(
        math.exp(min(ask_head(model.spread, features) + terms.offsets[SPREAD], 9.0)), LEAST_SHAPE, MOST_SHAPE
    )
    space.unsaved[QUICK_SAID] = ask_head(model.quick, features)
    space.unsaved[TREES_SAID] = ask_trees(model.forest, fields.values)

    stacked = now[HEADER:]
    stacked[BY_QUICK], stacked[BY_MULTIPLICATIVE] = space.unsaved[QUICK_SAID], gap
    stacked[BY_BASE] = _BASE_SCALE * (base - labels.mean)
    stacked[BY_TREES] = (_bridge_gaps(model, space) - base) * min(
        model.forest.counts[GROWN] / _TREES_TO_TRUST, 1.0
    )
    recent_scale = _RECENT_SCALE * min(shape * level(model.spreads[0]), 0.7 * spread_of_labels)
    product_scale = EFFECT_SCALE * (
        max(min(multiplicative, additive + gap) - zero, 0.0) if progress.multiplies else 0.0
    )
    for place in range(len(model.columns)):
        at = VOTERS + COLUMN_WIDTH * place
        stacked[at + ADDITIVE] = EFFECT_SCALE * terms.weights[place, ADDITIVE]
        stacked[at + MULTIPLICATIVE] = product_scale * terms.weights[place, MULTIPLICATIVE]
        for span in range(OUTPUTS):
            stacked[at + FIRST_RECENT + span] = recent_scale * terms.recents[place, span]
    least, most = in_units(labels, limit(labels, LOW)), in_units(labels, limit(labels, HIGH))
    now[CLOCK_HIGH], now[CLOCK_LOW] = labels.learned // CLOCK_PERIOD, labels.learned % CLOCK_PERIOD
    now[ADDITIVE_MEAN], now[MULTIPLICATIVE_MEAN], now[BASE], now[SHAPE] = (
        additive,
        multiplicative,
        base,
        shape,
    )
    now[EXPECTED] = clip(base + ask_head(model.stack, stacked), least, most)
    size = (now[EXPECTED] - zero) / (labels.mean - zero) if progress.multiplies else 1.0
    fill_quantiles(model.spreads[0], labels, now, size)


@inner_kernel
def _bridge_gaps(model: Model, space: Workspace) -> float:
    """What the trees say, allowing for fields that this row lacks, or has a rare category of, and others hardly ever.

    The trees have no branch for those, and would take them for the lowest value. So they are asked with the values
    of other rows in turn, and the answers are averaged.
    """
    fields, known, gaps = space.fields, model.window.values, 0
    for i in range(len(fields.values) if model.window.used[0] >= _WITNESSES else 0):
        least = _CODES if fields.names[i] & CATEGORY else MISSING
        if fields.values[i] <= least:
            row = 0
            while row < _WITNESSES and known[i, row] > least:
                row += 1
            space.gaps[gaps] = i
            gaps += row == _WITNESSES
    if not gaps:
        return float(space.unsaved[TREES_SAID])
    total = 0.0
    for i in range(len(fields.values)):
        space.bridged[i] = fields.values[i]
    for row in range(_STAND_INS):
        for i in space.gaps[:gaps]:
            space.bridged[i] = known[i, row]
        total += ask_trees(model.forest, space.bridged)
    return total / _STAND_INS


@inner_kernel
def answer(labels: Labels, spreads: Spreads, now: Floats32, saved: Floats32, outputs: Floats) -> None:
    """After `evaluate`. `outputs` gets the expected value, and the quantiles in order.

    Where nearly all labels are the same, such as 0, a quantile near that label is exactly that label.
    """
    for j in range(min(len(now), len(saved))):
        saved[j] = now[j]
    least, most = limit(labels, LOW), limit(labels, HIGH)
    near = labels.unit * now[SHAPE] * level(spreads) if labels.variety < _MOSTLY_TIES else 0.0
    for k in range(len(outputs)):
        value, place = labels.origin + labels.unit * now[SENT + k - 1 if k else EXPECTED], k
        value = clip(labels.tie if k and abs(value - labels.tie) < near else value, least, most)
        while place > 1 and outputs[place - 1] > value:
            outputs[place] = outputs[place - 1]
            place -= 1
        outputs[place] = value
