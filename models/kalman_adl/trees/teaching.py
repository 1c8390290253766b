"""How a label reaches the two forests and the rules. They learn the row as it looked when it was predicted."""

from driftline.models.base.steps import NOT_REVISED
from driftline.models.kalman_adl.dormancy import LONG_TERM_PART, TREES_PART
from driftline.models.kalman_adl.ensemble import LONG_TERM, POOL, STEADY, VOTERS
from driftline.models.kalman_adl.predicting import consult
from driftline.models.kalman_adl.saved import CLASSES, CLOCK, FOCUS, HEADER
from driftline.models.kalman_adl.state import ModelState, Step, Workspace
from driftline.models.kalman_adl.trees.blend import blend
from driftline.models.kalman_adl.trees.features import read_sources
from driftline.models.kalman_adl.trees.forest import Forest, scores_to_chances, sum_trees
from driftline.models.kalman_adl.trees.growth import grow_tree, predict_window, tree_is_due
from driftline.models.kalman_adl.trees.rule_search import FEW_HITS, MANY_HITS, SEARCHED_ROWS, find_rule
from driftline.models.kalman_adl.trees.rules import count_label, drop_rules, has_rules, keep_rule
from driftline.models.kalman_adl.trees.window import Window, add_row, admission_weight, withdraw
from driftline.models.kalman_adl.voters.label_history import COMMON
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform

_LARGE_GAIN = 25.0  # of a forest, at which its trees are grown more often
_SMALL_SAMPLE = 0.5  # the share of a full sample that the recent trees get below that gain
_UNEXPECTED = 0.1  # a chance
_LABELS_A_FEATURE = 8  # to wait for each search for a rule
_SEARCHES_IN_HAND = 64  # that can be saved up
_DORMANT_ADMISSION = 0.25


@inner_kernel
def teach_trees(
    model: ModelState, space: Workspace, step: Step, said: Floats32, delay: int, share: float, generator: Keys
) -> bool:
    """The label counts as this `share` of one. Returns whether to `renew_rules`.

    The long-term window takes some rows even while its forest is dormant, so that a trial has a long span of them.
    """
    forest, window, long_forest, long_window = (
        model.forest,
        model.window,
        model.long_forest,
        model.long_window,
    )
    long_term_works, learned = bool(step.working >> LONG_TERM_PART & 1), model.progress[0].learned
    long_weight = share * _weigh(long_forest, long_window, space, step, delay, generator)
    long_weight *= long_term_works or uniform(generator) < _DORMANT_ADMISSION
    weight = share * _weigh(forest, window, space, step, delay, generator) * (step.working >> TREES_PART & 1)
    if weight == long_weight == 0.0 and not has_rules(model.rules):
        return False
    row, start, work, steady = space.tree_row, space.start, space.output, space.opinions[:, STEADY]
    summaries, focus = said[HEADER + VOTERS * int(said[CLASSES]) :], int(said[FOCUS])
    read_sources(row, step.keys, step.values, space.effects.categories, summaries, focus, steady[focus])
    # The long-term trees may have mended this row's error by now, and the recent ones must not mend it again.
    asks_anew = weight > 0.0 and long_term_works and long_forest.boosting[0].grown > 0
    if long_weight > 0.0 or asks_anew:
        sum_trees(long_forest, row, learned, work)
    if long_weight > 0.0:
        add_row(long_forest, long_window, row, start, step.label, step.id, said[CLOCK], long_weight, work)
    if weight > 0.0:
        long_term = space.opinions[:, LONG_TERM]
        if asks_anew:
            scores_to_chances(long_forest, start, work)
            for c in range(len(work)):
                long_term[c] = work[c]
        blend(model.progress[0].blend_share, steady, long_term, work, start)
        sum_trees(forest, row, learned, work)
        add_row(forest, window, row, start, step.label, step.id, said[CLOCK], weight, work)
        is_eager = model.gains[TREES_PART] > _LARGE_GAIN
        if tree_is_due(forest, window, is_eager):
            grow_tree(forest, window, space.growth, 1.0 if is_eager else _SMALL_SAMPLE, generator)
    is_eager = step.commonest >= COMMON or model.gains[LONG_TERM_PART] > _LARGE_GAIN
    if long_weight > 0.0 and long_term_works and tree_is_due(long_forest, long_window, is_eager):
        grow_tree(long_forest, long_window, space.long_growth, 1.0, generator)
    is_hit = count_label(model.rules, row.by_source, step.label, step.previous)
    is_rare = step.commonest >= COMMON and space.prior[step.label] < 0.5 and long_weight > 0.0
    return bool(is_rare and (is_hit or space.opinions[step.label, POOL] < _UNEXPECTED))


@inner_kernel
def renew_rules(model: ModelState, space: Workspace, step: Step) -> None:
    """By what the model says of the row now, since it may have learned the pattern while the label was on its way."""
    progress, forest, window, row = model.progress[0], model.long_forest, model.long_window, space.tree_row
    consult(model, space, step, step.working & (1 << TREES_PART | 1 << LONG_TERM_PART), space.present)
    chance = float(space.opinions[step.label, POOL])
    drop_rules(model.rules, row.by_source, step.label, chance)
    price = _LABELS_A_FEATURE * len(forest.sources)
    paid_until = max(progress.searched_until, progress.learned - _SEARCHES_IN_HAND * price) + price
    if chance >= _UNEXPECTED or paid_until > progress.learned or not forest.boosting[0].grown:
        return
    progress.searched_until, progress.searches = paid_until, progress.searches + 1
    chances = space.long_growth.chances
    predict_window(forest, window, SEARCHED_ROWS, chances)
    # Few rows show a sudden pattern best, and many a sparse one.
    if find_rule(
        forest, window, chances[step.label], MANY_HITS if progress.searches % 2 else FEW_HITS, space.rule
    ):
        space.rule.rule[0].made_at = progress.learned
        keep_rule(model.rules, space.rule.rule[0], row.by_source)


@inner_kernel
def _weigh(
    forest: Forest, window: Window, space: Workspace, step: Step, delay: int, generator: Keys
) -> float:
    chance = float(space.opinions[step.label, POOL])
    weight = admission_weight(forest, chance, float(space.prior[step.label]), generator)
    return (
        weight if step.previous == NOT_REVISED else weight * withdraw(forest, window, step.id, chance, delay)
    )
