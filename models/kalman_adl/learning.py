"""A learn step. The label first judges what was said when its row arrived, and only then trains the voters."""

import math

from driftline.models.base.segment import NODE_ADDED, NODE_PRUNED
from driftline.models.base.steps import NOT_REVISED
from driftline.models.kalman_adl.categories.columns import CROSS_PERIOD, replace_idle_crosses
from driftline.models.kalman_adl.categories.effects import learn_effects
from driftline.models.kalman_adl.dormancy import (
    HISTORY_PART,
    LONG_TERM_PART,
    NEIGHBOURS_PART,
    QUICK_PART,
    TREES_PART,
    wake_at_revision,
)
from driftline.models.kalman_adl.drift_response import REVIEW_PERIOD, review, watch_for_drift, watch_rare
from driftline.models.kalman_adl.ensemble import NEAR, POOL, QUICK, STEADY, VOTERS, age_pool
from driftline.models.kalman_adl.floor import lower_first_floor
from driftline.models.kalman_adl.judging import judge_columns, judge_voters, note_delay, read_opinions
from driftline.models.kalman_adl.layer_width import GROW, KEEP, PRUNE, add_node, judge_width, prune_node
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.predicting import consult
from driftline.models.kalman_adl.saved import ASKED, CLASSES, CLOCK, CLOCK_PERIOD, FOCUS, HEADER, SUMMARISED
from driftline.models.kalman_adl.state import ChangeLog, Limits, ModelState, Step, Workspace, log_with_size
from driftline.models.kalman_adl.trees.teaching import renew_rules, teach_trees
from driftline.models.kalman_adl.trees.window import count_burst
from driftline.models.kalman_adl.voters.label_history import COMMON, record_label, revise_label
from driftline.models.kalman_adl.voters.live_layers import LIVE, importance, learn_reliance, train
from driftline.models.kalman_adl.voters.neighbours import learn_relevances, relabel, remember
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel

_SURE = 0.95  # a share of the near vote that leaves the relevances little to learn
_MOST_REVISION_WEIGHT = 3.0
_MISSED = 0.1  # a label was missed if its chance was under this, and under its class's share
_BURST_POWER = 0.5  # the nth label of a burst counts as n to the minus this
_STEADY_DELAY = 2_000.0  # in labels
# Where one class has this share, the wrong answers are just the other classes, and their bursts are no drifts.
_ALL_BUT_ALWAYS = 0.97
# These look better than they are when they are asked at the label's arrival, and not at the row's.
_PROMPT_PARTS = 1 << QUICK_PART | 1 << HISTORY_PART


@inner_kernel
def learn(
    model: ModelState, space: Workspace, step: Step, log: ChangeLog, limits: Limits, generator: Keys
) -> None:
    progress, label, said = model.progress[0], step.label, step.saved
    classes, delay = int(said[CLASSES]), (progress.learned - int(said[CLOCK])) % CLOCK_PERIOD
    was_predicted = 2 <= classes <= len(space.opinions) and 0 <= int(said[FOCUS]) < classes
    # A row that came before its class did would count against every voter alike, so it judges none.
    judges = (max(label, step.previous) < classes) if was_predicted else len(space.opinions) > 1
    if not (was_predicted and judges):
        said, parts = space.present, step.working & ~_PROMPT_PARTS
        consult(model, space, step, parts if progress.learned else 0, said)
    chance_now = previous_chance_now = 0.0
    if was_predicted and judges:
        chance_now = _reconsider(model, space, step, label)
        if step.previous != NOT_REVISED:
            previous_chance_now = _reconsider(model, space, step, step.previous)
    read_opinions(said, space.opinions)
    if judges:
        if step.previous != NOT_REVISED:
            judge_voters(model, space, said, step.previous, -1.0, previous_chance_now)
        else:
            note_delay(progress, delay)
        judge_voters(model, space, said, label, 1.0, chance_now)
        watch_rare(model, step, float(space.prior[label]), float(space.opinions[label, POOL]), log)
    share = _burst_share(model, space, step, said)
    weight = share if step.previous == NOT_REVISED else share * _revision_weight(space.opinions[label, POOL])
    may_be_new = False
    if limits.enabled_parts >> TREES_PART & 1 and int(said[ASKED]) & SUMMARISED:
        may_be_new = teach_trees(model, space, step, said, delay, share, generator)
    if step.previous == NOT_REVISED and step.commonest < _ALL_BUT_ALWAYS:
        watch_for_drift(model, space.row, label, space.output)
    for layer in range(LIVE if step.working >> QUICK_PART & 1 else QUICK):
        forward(model.live, layer, space.row, space.output)
        if layer == STEADY and len(model.columns):
            if judges:
                if step.previous != NOT_REVISED:
                    judge_columns(model, space, said, delay, step.previous, -1.0)
                judge_columns(model, space, said, delay, label, 1.0)
            effects, learned = space.effects, progress.learned
            learn_effects(
                model.columns,
                model.table,
                effects,
                space.output,
                label,
                step.previous,
                weight,
                learned,
                generator,
            )
        _teach_layer(model, space, step, layer, weight, log, limits, generator)
    if may_be_new:
        renew_rules(model, space, step)
    if len(model.memory.labels):
        _teach_neighbours(model, space, step, generator)
    if step.previous == NOT_REVISED:
        record_label(model.history, label)
    else:
        revise_label(model.history, step.previous, label)
        wake_at_revision(model.gains)
    progress.learned += 1
    if progress.learned % REVIEW_PERIOD == 0:
        review(model, log, step.number)
        lower_first_floor(progress, step.commonest)
        age_pool(model.ensemble, REVIEW_PERIOD, progress.learned, space.pool)
    if progress.learned % CROSS_PERIOD == 0:
        progress.last_pair = replace_idle_crosses(model.columns, progress.last_pair)


@inner_kernel
def _reconsider(model: ModelState, space: Workspace, step: Step, label: int) -> float:
    """For an uncommon label that was missed when its row arrived, the chance that it would get now. Otherwise 0.

    The reports of one attack come for weeks after the model has learned it. They must not raise every row's floor.
    """
    if step.saved[HEADER + VOTERS * label + POOL] >= min(space.prior[label], _MISSED):
        return 0.0
    consult(model, space, step, step.working & (1 << TREES_PART | 1 << LONG_TERM_PART), space.present)
    return float(space.answer[label])


@inner_kernel
def _burst_share(model: ModelState, space: Workspace, step: Step, said: Floats32) -> float:
    """Rows that come together and get a rare label together, as the lines of one order do, are not independent."""
    if step.commonest < COMMON or space.prior[step.label] > 0.5:
        return 1.0
    return math.pow(max(count_burst(model.long_window, step.label, said[CLOCK]), 1), -_BURST_POWER)


@inner_kernel
def _revision_weight(chance: float) -> float:
    """Of a label that replaces another, and was given this `chance` when its row arrived.

    The filters cannot take the old label back, so the new one outweighs it: the two errors add up to the new one's
    alone. Unlike a step of a fixed size, this one shrinks as a burst of revisions is learned.
    """
    return 1.0 / max(1.0 - chance, 1.0 / _MOST_REVISION_WEIGHT)


@inner_kernel
def _teach_neighbours(model: ModelState, space: Workspace, step: Step, generator: Keys) -> None:
    memory, search, label, learned = model.memory, space.search, step.label, model.progress[0].learned
    if step.working >> NEIGHBOURS_PART & 1:
        if step.previous != NOT_REVISED:
            relabel(memory, search, space.inputs, step.previous, label, learned)
        elif space.opinions[label, NEAR] < _SURE:
            learn_relevances(memory, search, space.inputs, label, learned)
    remember(memory, search, space.inputs, label, learned, generator)


@inner_kernel
def _teach_layer(
    model: ModelState,
    space: Workspace,
    step: Step,
    layer: int,
    weight: float,
    log: ChangeLog,
    limits: Limits,
    generator: Keys,
) -> None:
    """The row has just gone forward through this layer."""
    live, training, output = model.live, model.training, space.output
    verdict = KEEP
    if step.previous == NOT_REVISED:
        verdict = judge_width(training.trends[layer, 0], training.trends[layer, 1], output, step.label)
        # A change that is over before its labels come cannot be followed, so the steady layer does not try.
        lag = 1.0 + model.progress[0].usual_delay / _STEADY_DELAY if layer == STEADY else 1.0
        weight *= importance(training.filters[layer], 1.0 - output[step.label], 1.0 / (lag * lag))
    if weight > 0.0:
        if layer != STEADY:
            learn_reliance(live.reliances, layer, space.row.offsets, output, step.label, weight)
        hidden, head = live.hidden[layer], live.heads[layer]
        train(hidden, head, training, layer, space.row.features, output, step.label, weight, space.work)
    allowed = limits.max_nodes if verdict == GROW else limits.min_nodes
    if live.nodes[layer] < allowed and len(space.inputs) > 0:
        add_node(live, training, layer, space.inputs, generator)
        log_with_size(log, step.number, NODE_ADDED)
    elif verdict == PRUNE and live.nodes[layer] > limits.min_nodes:
        prune_node(live, training, layer, space.work)
        log_with_size(log, step.number, NODE_PRUNED)
