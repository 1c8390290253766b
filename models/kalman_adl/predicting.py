"""A predict step: ask the voters, combine their opinions, and save them with the row. It learns nothing."""

from driftline.models.kalman_adl.categories.effects import summarise
from driftline.models.kalman_adl.dormancy import (
    HISTORY_PART,
    LONG_TERM_PART,
    NEIGHBOURS_PART,
    QUICK_PART,
    TREES_PART,
)
from driftline.models.kalman_adl.ensemble import (
    BOOSTED,
    CLASS_PRIOR,
    LONG_TERM,
    MARKOV,
    NEAR,
    POOL,
    QUICK,
    RECALL,
    RECENT,
    STEADY,
    VOTERS,
    WIDE,
    average,
    pool,
)
from driftline.models.kalman_adl.floor import apply_floor
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.saved import ASKED, CLASSES, CLOCK, CLOCK_PERIOD, FOCUS, HEADER, SUMMARISED
from driftline.models.kalman_adl.state import ModelState, Step, Workspace
from driftline.models.kalman_adl.trees.blend import blend
from driftline.models.kalman_adl.trees.features import read_sources
from driftline.models.kalman_adl.trees.forest import ask_trees
from driftline.models.kalman_adl.trees.rules import apply_rules
from driftline.models.kalman_adl.voters.frozen_layers import ask_frozen
from driftline.models.kalman_adl.voters.label_history import ask_history
from driftline.models.kalman_adl.voters.live_layers import LIVE
from driftline.models.kalman_adl.voters.neighbours import ask_neighbours
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import store


@inner_kernel
def predict(model: ModelState, space: Workspace, step: Step, probabilities: Floats) -> None:
    progress, opinions, answer = model.progress[0], space.opinions, space.answer
    consult(model, space, step, step.working, step.saved)
    for c in range(len(answer)):
        probabilities[c] = max(answer[c] + progress.trust * (opinions[c, RECALL] - answer[c]), 0.0)
    if step.working >> LONG_TERM_PART & 1:
        apply_rules(model.rules, space.tree_row.by_source, probabilities)
    apply_floor(progress.floor, opinions[:, CLASS_PRIOR], probabilities)


@inner_kernel
def consult(model: ModelState, space: Workspace, step: Step, parts: int, saved: Floats32) -> None:
    """Fill in the opinions and the live answer, and write them to `saved`. `parts` has a bit for each to ask."""
    opinions, output, classes = space.opinions, space.output, len(space.output)
    focus = _ask_voters(model, space, step, parts, saved[HEADER + VOTERS * classes :])
    pool(model.ensemble, opinions, space.pool.evidence, output)
    _write(output, opinions[:, POOL])
    average(model.ensemble.votes, opinions, space.answer)
    ask_frozen(model.frozen, space.row, space.answer, output, opinions[:, RECALL])
    for c in range(classes):
        for voter in range(VOTERS):
            saved[HEADER + VOTERS * c + voter] = opinions[c, voter]
    saved[CLASSES], saved[CLOCK] = classes, model.progress[0].learned % CLOCK_PERIOD
    saved[ASKED], saved[FOCUS] = parts | SUMMARISED, focus


@inner_kernel
def _ask_voters(model: ModelState, space: Workspace, step: Step, parts: int, summaries: Floats32) -> int:
    """Fill in the opinions and the summaries of the effects, and return the focus class of those."""
    opinions, output, focus = space.opinions, space.output, len(space.output) - 1
    learned = model.progress[0].learned
    for layer in range(LIVE if parts >> QUICK_PART & 1 else QUICK):
        forward(model.live, layer, space.row, output)
        if layer == STEADY:
            for c in range(len(output)):
                store(output[c], opinions, c, 0)  # it speaks for every voter that is not asked
                if output[c] > output[focus] and len(output) > 2:  # of two, the focus is always the second
                    focus = c
            summarise(model.columns, model.table, space.effects, output, focus, summaries)
        _write(output, opinions[:, layer])
    for c in range(len(output)):
        opinions[c, CLASS_PRIOR] = space.prior[c]
    if parts >> HISTORY_PART & 1:
        ask_history(model.history, opinions[:, RECENT], opinions[:, MARKOV])
    if parts >> NEIGHBOURS_PART & 1:
        ask_neighbours(
            model.memory, space.search, space.inputs, learned, opinions[:, NEAR], opinions[:, WIDE]
        )
    if parts & (1 << TREES_PART | 1 << LONG_TERM_PART):
        row, steady, start = space.tree_row, opinions[:, STEADY], space.start
        read_sources(row, step.keys, step.values, space.effects.categories, summaries, focus, steady[focus])
        if parts >> LONG_TERM_PART & 1 and model.long_forest.boosting[0].grown:
            ask_trees(model.long_forest, row, learned, start, output)
            _write(output, opinions[:, LONG_TERM])
        blend(model.progress[0].blend_share, steady, opinions[:, LONG_TERM], output, start)
        if parts >> TREES_PART & 1:
            ask_trees(model.forest, row, learned, start, output)
        _write(output, opinions[:, BOOSTED])
    return focus


@inner_kernel
def _write(output: Floats, opinion: Floats32) -> None:
    for c in range(len(output)):
        opinion[c] = output[c]
