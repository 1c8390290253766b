"""The first half of a learn step: the label weighs the voters by what they said about its row.

Every loss here is linear in the label. So a revision takes the old label back, with the sign −1, and then counts
the new one. A label that was only provisional leaves no trace.
"""

import math

from driftline.models.kalman_adl.categories.columns import NOT_CROSSED
from driftline.models.kalman_adl.categories.effects import (
    SUMMARY_WIDTH,
    summarise,
)
from driftline.models.kalman_adl.categories.parameters import learn_parameters, record_column_gain
from driftline.models.kalman_adl.dormancy import (
    DORMANT_PARTS,
    LONG_TERM_PART,
    PART_VOTERS,
    TREES_PART,
    record_gain,
)
from driftline.models.kalman_adl.ensemble import (
    BOOSTED,
    LONG_TERM,
    POOL,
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
from driftline.models.kalman_adl.saved import ASKED, CLASSES, FOCUS, HEADER
from driftline.models.kalman_adl.state import ModelState, Progress, Workspace
from driftline.models.kalman_adl.trees.blend import blend, learn_share
from driftline.models.kalman_adl.trees.forest import log_chance, record_outcome
from driftline.models.kalman_adl.voters.frozen_layers import renew_quick_vote, squared_error
from driftline.models.numeric.arrays import Floats32
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import store

_LEAD_DECAY, _TRUST_SHARPNESS = 0.9995, 0.035
_DELAY_SHARE = 2e-3  # of a label in the usual delay
_DISTRUST = 0.4  # in log odds, for each unit of dispersion: a run of errors can win the quick vote by chance
_LEAST_WEIGHT = 1 / 7  # of a late label, in the ensemble
_ENSEMBLE_DELAY, _PARAMETER_DELAY = 20.0, 2_000.0  # delays, in labels, that halve a label's weight


@inner_kernel
def read_opinions(said: Floats32, opinions: Floats32) -> None:
    """From a line of saved outputs. A class that was not yet known has no probability."""
    for c in range(len(opinions)):
        store(0.0, opinions, c, 0)
    for c in range(int(said[CLASSES])):
        for voter in range(VOTERS):
            opinions[c, voter] = said[HEADER + VOTERS * c + voter]


@inner_kernel
def note_delay(progress: Progress, delay: int) -> None:
    """Labels are weighed by the usual delay. By their own, the few that come at once would outweigh the rest."""
    progress.usual_delay += max(_DELAY_SHARE, 1.0 / (progress.learned + 1)) * (delay - progress.usual_delay)


@inner_kernel
def judge_voters(
    model: ModelState, space: Workspace, said: Floats32, label: int, sign: float, chance_now: float
) -> None:
    """After `read_opinions`. The floor counts the label as explained at least as far as `chance_now`."""
    progress, ensemble, opinions, classes = (
        model.progress[0],
        model.ensemble,
        space.opinions,
        int(said[CLASSES]),
    )
    _judge_frozen(model, space, label, sign)

    # Errors come in bursts, and a late label tells of a burst that is over.
    weight = sign * max(1.0 / (1.0 + progress.usual_delay / _ENSEMBLE_DELAY), _LEAST_WEIGHT)
    prior = space.prior  # the present one, since that is what the floor is applied with
    floor = progress.floor * floor_shape(prior[label])
    loss = renew_votes(ensemble, opinions, label, floor, weight, space.pool)
    miss = contrast_label(ensemble, opinions, label, space.pool, space.output[:classes])
    through_blend = _judge_trees(model, space, said, label, sign)
    for part in range(DORMANT_PARTS):
        if int(said[ASKED]) >> part & 1:
            first, last = PART_VOTERS[part]
            gain = pooled_gain(ensemble, space.pool.contrast, first, last, miss)
            if part == LONG_TERM_PART:
                gain += (
                    min(max(ensemble.powers[0, BOOSTED], 0.0) + ensemble.votes[BOOSTED], 1.0) * through_blend
                )
                gain += ensemble.votes[LONG_TERM] * (log_chance(opinions[label, LONG_TERM]) + loss)
            record_gain(model.gains, part, sign * gain, sign * loss)
    train_pool(ensemble, space.pool, miss, floor, weight)
    # With the pool's present powers, or the pool and the floor would both mend the same old error.
    chance = space.answer[label] + ensemble.votes[POOL] * (1.0 - miss - opinions[label, POOL])
    chance += progress.trust * (opinions[label, RECALL] - space.answer[label])
    learn_floor(progress, prior, label, max(chance, chance_now), sign)


@inner_kernel
def _judge_trees(model: ModelState, space: Workspace, said: Floats32, label: int, sign: float) -> float:
    """Tune the blend and the recent trees' rate. Returns the loss that the blend saved."""
    progress, asked, classes = model.progress[0], int(said[ASKED]), int(said[CLASSES])
    if not asked & (1 << TREES_PART | 1 << LONG_TERM_PART):
        return 0.0
    steady, long_term, start = (
        space.opinions[:classes, STEADY],
        space.opinions[:classes, LONG_TERM],
        space.start,
    )
    blend(progress.blend_share, steady, long_term, space.output[:classes], start)
    if asked >> TREES_PART & 1:
        boosted = space.opinions[:classes, BOOSTED]
        record_outcome(
            model.forest.boosting[0], start, boosted, label, sign * _gradient_weight(progress.usual_delay)
        )
    return (
        learn_share(progress, steady, long_term, start, label, sign) if asked >> LONG_TERM_PART & 1 else 0.0
    )


@inner_kernel
def judge_columns(
    model: ModelState, space: Workspace, said: Floats32, delay: int, label: int, sign: float
) -> None:
    """Tune each column's parameters. The row has just gone forward through the steady layer.

    What was saved about a cross's place is of another pair, if the cross took that place after the row arrived.
    Such a cross keeps its parameters, and earns its place by what it says now.
    """
    columns, focus = model.columns, int(said[FOCUS])
    summaries, present = said[HEADER + VOTERS * int(said[CLASSES]) :], space.summaries
    is_summarised, weight = False, sign * _gradient_weight(model.progress[0].usual_delay)
    for place in range(len(columns)):
        column, at = columns[place], SUMMARY_WIDTH * place
        if column.left != NOT_CROSSED and column.labels < delay:
            if not is_summarised:
                summarise(columns, model.table, space.effects, space.output, focus, present)
            is_summarised = True
            record_column_gain(column, present[at:], space.output[focus], label == focus, sign)
        else:
            chance = float(space.opinions[focus, STEADY])
            record_column_gain(column, summaries[at:], chance, label == focus, sign)
            learn_parameters(column, summaries[at:], chance, label == focus, weight)


@inner_kernel
def _gradient_weight(delay: float) -> float:
    """A gradient from saved outputs is as old as the row. Full steps along it would overshoot and oscillate."""
    return 1.0 / (1.0 + delay / _PARAMETER_DELAY)


@inner_kernel
def _judge_frozen(model: ModelState, space: Workspace, label: int, sign: float) -> None:
    """Renew the frozen layers' quick vote, and the trust in its result. Fills in the live answer."""
    progress = model.progress[0]
    average(model.ensemble.votes, space.opinions, space.answer)
    live_error = squared_error(space.answer, label)
    lead = live_error - squared_error(space.opinions[:, RECALL], label)
    progress.recall_lead = _LEAD_DECAY * progress.recall_lead + sign * lead
    distrust = _DISTRUST * max(model.bursts[0].dispersion - 2.0, 0.0)
    progress.trust = 1.0 / (1.0 + math.exp(distrust - _TRUST_SHARPNESS * progress.recall_lead))
    renew_quick_vote(model.frozen, space.row, label, sign, live_error, progress.learned, space.output)
