"""How the model changes its own shape, and what it does about a drift.

The drift test is ADL's, on whether each error was far beyond the row's usual spread. A season can cause that as well as
a new concept can. So the window is thinned only as far as the trees, which hold what is old, have lost their skill.
"""

from driftline.models.base.segment import (
    DRIFT,
    LAYER_ADDED,
    LAYER_PRUNED,
    NODE_ADDED,
    NODE_PRUNED,
    WARNING,
    log_change,
)
from driftline.models.detectors.drift import check_drift, record_error
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.regressor.amounts import with_logarithms
from driftline.models.regressor.effects import (
    ADDITIVE,
    FIRST_TEXT,
    FIRST_TRIAL,
    MULTIPLICATIVE,
    NONE,
    start_trial,
)
from driftline.models.regressor.heads import add_doubt, reset_features
from driftline.models.regressor.labels import deviation
from driftline.models.regressor.layers import (
    GROW,
    PRUNE,
    add_node,
    count_nodes,
    judge_width,
    prune_node,
    shorten_nodes,
)
from driftline.models.regressor.predicting import zero_of
from driftline.models.regressor.quantiles import level
from driftline.models.regressor.saved import COLUMN_WIDTH, VOTERS
from driftline.models.regressor.state import OWN_FEATURES, Context, Model, Workspace
from driftline.models.regressor.trees import GROWN, TREES, tested_input
from driftline.models.regressor.window import skill_kept, thin_rows

MOST_CHANGES_A_LABEL = 4  # a drift, a layer, and a node of each layer
_LARGE_ERROR, _TEST_PERIOD, _FIRST_TEST = 2.5, 32, 300.0
_LEAST_KEPT, _DRIFT_DOUBT, _REACTION_AGE = 0.02, 0.05, 256.0
_TRIAL_AGE, _ENOUGH_GAIN, _PAIR_CHANCE, _TRIES = 1_000.0, 0.003, 0.6, 8
# For the multiplicative layer to start. It stops at twice these.
_FEW_NEGATIVES, _MOST_DEVIATIONS = 0.01, 50.0


@inner_kernel
def watch_for_drift(model: Model, context: Context, step: int, relative_error: float, delay: int) -> None:
    """`delay` is how many labels were learned while this one's row waited."""
    labels, progress, spreads, test = model.labels[0], model.progress[0], model.spreads[0], model.drift_test
    if labels.age < _FIRST_TEST:
        return
    record_error(test.totals, test.seen, relative_error > _LARGE_ERROR)
    if labels.learned % _TEST_PERIOD:
        return
    finding, since = check_drift(test)
    if finding == DRIFT or (finding == WARNING and not progress.warned):
        _log(model, context, step, finding)
    progress.warned = finding == WARNING
    if finding == DRIFT:
        cut = labels.learned - since
        progress.kept = skill_kept(model.window, cut, labels.mean) ** 3
        # The cut is not exact, and a few rows of a distant concept would mislead.
        if progress.kept < _LEAST_KEPT:
            progress.kept, cut = 0.0, labels.learned
        progress.drifted, progress.next_width = (
            labels.learned + min(delay, int(_REACTION_AGE / labels.variety)),
            0.0,
        )
        spreads.age, spreads.usual_level = 0.0, level(spreads)
        thin_rows(model.window, cut, progress.kept, context.generator)
        for output in range(len(model.layers)):
            add_doubt(model.layers[output].head, _DRIFT_DOUBT * (1.0 - progress.kept))


@inner_kernel
def adapt_structure(model: Model, space: Workspace, context: Context, step: int) -> None:
    """Nodes and trials are judged ever less often, until a drift."""
    labels, progress, spreads = model.labels[0], model.progress[0], model.spreads[0]
    mean, slack = labels.mean - zero_of(labels), 1 + progress.multiplies
    multiplies = (
        labels.negatives < slack * _FEW_NEGATIVES
        and 1e-9 < mean < slack * _MOST_DEVIATIONS * deviation(labels)
    )
    if multiplies != progress.multiplies:
        progress.multiplies, progress.scale = multiplies, mean if multiplies else 1.0
        progress.dispersion = labels.variance / mean**2 if multiplies else 1.0
        progress.blend_products = progress.blend_squares = 0.0
        _log(model, context, step, LAYER_ADDED if multiplies else LAYER_PRUNED)
    if not len(space.fields.inputs):
        return
    is_due = labels.age >= progress.next_width
    for output in range(1 + progress.multiplies):
        _adapt_width(model, space, context, step, output, is_due)
        if labels.learned % 256 == 0:
            shorten_nodes(model.layers[output])
    if is_due:
        progress.next_width = labels.age + 32.0 + spreads.age / 16.0
    if labels.age >= progress.next_trial and model.forest.counts[GROWN]:
        progress.next_trial = (
            labels.age + 32.0 + labels.age / 32.0 if labels.age < 1e5 else labels.age + 3_000.0
        )
        _renew_trials(model, space, context)


@inner_kernel
def _adapt_width(
    model: Model, space: Workspace, context: Context, step: int, output: int, is_due: bool
) -> None:
    layer, noise = model.layers[output], 1.0
    is_short = count_nodes(layer) < min(context.min_nodes, context.max_nodes)
    if not is_short and not is_due:
        return
    if output != MULTIPLICATIVE:
        noise = 1.5 * level(model.spreads[0]) ** 2
    change, node = judge_width(layer, noise, context.max_nodes)
    if is_short or change == GROW:
        inputs = space.fields.inputs
        if output == MULTIPLICATIVE:
            inputs = with_logarithms(model.amounts, inputs, space.fields.values, space.logarithms)
        node = add_node(layer, inputs, context.generator)
        _log(model, context, step, NODE_ADDED)
    elif change == PRUNE and count_nodes(layer) > context.min_nodes:
        prune_node(layer, node)
        _log(model, context, step, NODE_PRUNED)
    else:
        return
    reset_features(layer.head, node, node + 1)
    if output == ADDITIVE:
        reset_features(model.quick, OWN_FEATURES + node, OWN_FEATURES + node + 1)
        reset_features(model.spread, OWN_FEATURES + node, OWN_FEATURES + node + 1)


@inner_kernel
def _renew_trials(model: Model, space: Workspace, context: Context) -> None:
    """End those that gain nothing, and start one on what a tree tests."""
    forest, generator, version = model.forest, context.generator, model.labels[0].learned
    for place in range(FIRST_TRIAL, FIRST_TEXT):
        column = model.columns[place]
        if column.age > _TRIAL_AGE and column.gain < _ENOUGH_GAIN:
            column.left = column.right = NONE
    for _ in range(_TRIES):
        tree = int(min(forest.counts[GROWN], TREES) * uniform(generator))
        first = tested_input(forest, tree, generator)
        second = tested_input(forest, tree, generator) if uniform(generator) < _PAIR_CHANCE else first
        place = start_trial(model.columns, space.fields, first, second, version)
        if place != NONE:
            reset_features(model.stack, VOTERS + COLUMN_WIDTH * place, VOTERS + COLUMN_WIDTH * (place + 1))
            return


@inner_kernel
def _log(model: Model, context: Context, step: int, kind: int) -> None:
    multiplies = model.progress[0].multiplies
    nodes = count_nodes(model.layers[ADDITIVE]) + count_nodes(model.layers[MULTIPLICATIVE])
    log_change(context.log, step, kind, 1 + multiplies, nodes)
