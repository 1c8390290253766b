"""A learn step. The label first scores what was said when its row arrived, and only then trains the voters."""

import math

from driftline.models.base.segment import NODE_ADDED, NODE_PRUNED
from driftline.models.kalman_adl.categories.columns import CROSS_TRIAL, replace_idle_crosses
from driftline.models.kalman_adl.categories.effects import learn_effects, learn_parameters
from driftline.models.kalman_adl.dormancy import (
    DORMANT_PARTS,
    NEIGHBOURS_PART,
    PART_VOTERS,
    QUICK_PART,
    TREES_PART,
    record_gain,
)
from driftline.models.kalman_adl.drift_response import REVIEW_PERIOD, review, watch_for_drift
from driftline.models.kalman_adl.ensemble import (
    BOOSTED,
    NEAR,
    POOL,
    QUICK,
    RECALL,
    STEADY,
    VOTERS,
    average,
    contrast_label,
    pooled_gain,
    renew_votes,
    train_pool,
)
from driftline.models.kalman_adl.floor import floor_shape, learn_floor
from driftline.models.kalman_adl.layer_width import GROW, PRUNE, add_node, judge_width, prune_node
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.saved import ASKED, CLASSES, CLOCK, CLOCK_PERIOD, FOCUS, HEADER, SUMMARISED
from driftline.models.kalman_adl.state import ChangeLog, Limits, ModelState, Step, Workspace, log_with_size
from driftline.models.kalman_adl.trees.features import gather_features
from driftline.models.kalman_adl.trees.forest import add_row, admission_weight, record_outcome
from driftline.models.kalman_adl.trees.growth import grow_tree, tree_is_due
from driftline.models.kalman_adl.voters.frozen_layers import renew_quick_vote, squared_error
from driftline.models.kalman_adl.voters.label_history import ask_prior, record_label
from driftline.models.kalman_adl.voters.live_layers import LIVE, importance, learn_reliance, train
from driftline.models.kalman_adl.voters.neighbours import learn_relevances, remember
from driftline.models.numeric.arrays import Keys
from driftline.models.numeric.jit import inlined, inner_kernel
from driftline.models.numeric.simd import store

_SURE = 0.95  # a share of the near vote that leaves the relevances little to learn
_LEAD_DECAY, _TRUST_SHARPNESS = 0.9995, 0.035
_DISTRUST = 0.15  # in log odds, for each unit of dispersion: errors that come in bursts fool the quick vote
_ENSEMBLE_DELAY, _PARAMETER_DELAY = 20.0, 2_000.0  # delays, in labels, that halve a label's weight


@inlined
def learn(
    model: ModelState,
    space: Workspace,
    step: Step,
    label: int,
    log: ChangeLog,
    limits: Limits,
    generator: Keys,
) -> None:
    progress, classes = model.progress[0], int(step.saved[CLASSES])
    was_predicted = label < classes <= len(space.opinions) and 0 <= int(step.saved[FOCUS]) < classes
    if was_predicted:
        _score(model, space, step, classes, label)
        if step.working >> TREES_PART & 1 and int(step.saved[ASKED]) & SUMMARISED:
            _teach_trees(model, space, step, classes, label, generator)
    watch_for_drift(model.copies, model.drift_test, progress, space.row, label, space.output)
    for layer in range(LIVE if step.working >> QUICK_PART & 1 else QUICK):
        forward(model.live, layer, space.row, space.output)
        if layer == STEADY and len(model.columns):
            learn_effects(
                model.columns, model.table, space.effects, space.output, label, progress.learned, generator
            )
        _teach_layer(model, space, layer, label, step.number, log, limits, generator)
    if len(model.memory.labels):
        if step.working >> NEIGHBOURS_PART & 1 and not (
            was_predicted and space.opinions[label, NEAR] >= _SURE
        ):
            learn_relevances(model.memory, space.search, space.inputs, label, progress.learned)
        remember(model.memory, space.search, space.inputs, label, progress.learned, generator)
    record_label(model.history, label)
    progress.learned += 1
    if progress.learned % REVIEW_PERIOD == 0:
        review(model, log, step.number)
    if progress.learned % (CROSS_TRIAL // 2) == 0:
        progress.last_pair = replace_idle_crosses(model.columns, progress.last_pair)


@inner_kernel
def _score(model: ModelState, space: Workspace, step: Step, classes: int, label: int) -> None:
    """Weigh the voters, and tune the effects and trees, by what was said when `classes` were known."""
    progress, ensemble, opinions, saved = model.progress[0], model.ensemble, space.opinions, step.saved
    for c in range(len(opinions)):
        store(0.0, opinions, c, 0)
    for c in range(classes):
        for voter in range(VOTERS):
            opinions[c, voter] = saved[HEADER + VOTERS * c + voter]
    _score_frozen(model, space, label)

    # Where errors come in bursts, a late label tells of a burst that is over. Elsewhere it is as good as any.
    delay = (progress.learned - int(saved[CLOCK])) % CLOCK_PERIOD
    weight = 1.0 / (1.0 + min(delay / _ENSEMBLE_DELAY, 3.0 * progress.dispersion))
    prior = space.prior  # the present one, since that is what the floor is applied with
    ask_prior(model.history, prior)
    floor = progress.floor * floor_shape(prior[label])
    loss = renew_votes(ensemble, opinions, label, floor, weight, space.pool)
    miss = contrast_label(ensemble, opinions, label, space.pool, space.output[:classes])
    for part in range(DORMANT_PARTS):
        if int(saved[ASKED]) >> part & 1:
            first, last = PART_VOTERS[part]
            record_gain(
                model.gains, part, pooled_gain(ensemble, space.pool.contrast, first, last, miss), loss
            )
    train_pool(ensemble, space.pool, miss, floor, weight)
    # With the pool's present powers, or the pool and the floor would both mend the same old error.
    chance = space.answer[label] + ensemble.votes[POOL] * (1.0 - miss - opinions[label, POOL])
    chance += progress.trust * (opinions[label, RECALL] - space.answer[label])
    learn_floor(progress, prior, label, max(chance, 0.0))

    # These gradients are as old as the row. Full steps along them would overshoot and oscillate.
    weight, focus = 1.0 / (1.0 + delay / _PARAMETER_DELAY), int(saved[FOCUS])
    if int(saved[ASKED]) >> TREES_PART & 1:
        record_outcome(
            model.forest.boosting[0], opinions[:classes, STEADY], opinions[:classes, BOOSTED], label, weight
        )
    summaries = saved[HEADER + VOTERS * classes :]
    learn_parameters(model.columns, summaries, opinions[focus, STEADY], label == focus, weight)


@inner_kernel
def _score_frozen(model: ModelState, space: Workspace, label: int) -> None:
    """Renew the frozen layers' quick vote, and the trust in its result. Fills in the live answer."""
    progress = model.progress[0]
    average(model.ensemble.votes, space.opinions, space.answer)
    live_error, recall_error = (
        squared_error(space.answer, label),
        squared_error(space.opinions[:, RECALL], label),
    )
    progress.recall_lead = _LEAD_DECAY * progress.recall_lead + live_error - recall_error
    distrust = _DISTRUST * max(progress.dispersion - 2.0, 0.0)
    progress.trust = 1.0 / (1.0 + math.exp(distrust - _TRUST_SHARPNESS * progress.recall_lead))
    renew_quick_vote(model.frozen, space.row, label, live_error, progress.learned, space.output)


@inner_kernel
def _teach_trees(
    model: ModelState, space: Workspace, step: Step, classes: int, label: int, generator: Keys
) -> None:
    """The trees learn the row as it looked when it was predicted."""
    weight = admission_weight(1.0 - space.opinions[label, POOL], generator)
    if weight > 0.0:
        summaries, focus = step.saved[HEADER + VOTERS * classes :], int(step.saved[FOCUS])
        gather_features(
            space.tree_row, step.keys, step.values, summaries, focus, space.opinions[focus, STEADY]
        )
        start = space.opinions[:, STEADY]
        add_row(model.forest, model.window, space.tree_row.values, start, label, weight, space.output)
        if tree_is_due(model.forest, model.window, model.gains[TREES_PART]):
            grow_tree(model.forest, model.window, space.growth, generator)


@inner_kernel
def _teach_layer(
    model: ModelState,
    space: Workspace,
    layer: int,
    label: int,
    step: int,
    log: ChangeLog,
    limits: Limits,
    generator: Keys,
) -> None:
    """The row has just gone forward through this layer."""
    live, training, features, output = model.live, model.training, space.row.features, space.output
    verdict = judge_width(training.trends[layer, 0], training.trends[layer, 1], output, label)
    weight = importance(training.filters[layer], 1.0 - output[label])
    if weight > 0.0:
        if layer != STEADY:
            learn_reliance(live.reliances, layer, space.row.offsets, output, label, weight)
        train(
            live.hidden[layer],
            live.heads[layer],
            training,
            layer,
            features,
            output,
            label,
            weight,
            space.work,
        )
    allowed = limits.max_nodes if verdict == GROW else limits.min_nodes
    if live.nodes[layer] < allowed and len(space.inputs) > 0:
        add_node(live, training, layer, space.inputs, generator)
        log_with_size(log, step, NODE_ADDED)
    elif verdict == PRUNE and live.nodes[layer] > limits.min_nodes:
        prune_node(live, training, layer, space.work)
        log_with_size(log, step, NODE_PRUNED)
