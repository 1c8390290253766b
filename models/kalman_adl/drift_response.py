"""What `kalman-adl` does every few labels: test for drift, freeze and prune layers, and report a recall.

The live voters can mend a change within a dozen labels, before any test could see it. So ADL's drift test
follows the errors of a *reference*: a copy of the medium layer that is too old to have adapted.
`rare_drift` adds tests for the rare classes.
"""

from driftline.models.base.segment import CONCEPT_RECALLED, DRIFT, LAYER_ADDED, LAYER_PRUNED, WARNING
from driftline.models.detectors.drift import STABLE
from driftline.models.kalman_adl.dispersion import check_with_caution, count_outcome
from driftline.models.kalman_adl.dormancy import wake_at_drift
from driftline.models.kalman_adl.ensemble import MEDIUM
from driftline.models.kalman_adl.layers import LayerRow, forward
from driftline.models.kalman_adl.rare_drift import restart_rare_tests, watch_rare_classes
from driftline.models.kalman_adl.state import ChangeLog, ModelState, Step, log_with_size
from driftline.models.kalman_adl.voters.frozen_layers import (
    COPY_PERIOD,
    NEGLIGIBLE_VOTE,
    NONE,
    choose_place,
    discard,
    find_redundant,
    freeze,
    keep_copy,
    take_copy,
)
from driftline.models.kalman_adl.voters.live_layers import restrain_nodes
from driftline.models.numeric.arrays import Floats
from driftline.models.numeric.jit import inner_kernel

REVIEW_PERIOD = 25  # it divides the other periods
_REDUNDANCY_PERIOD = 500
_OLDEST_REFERENCE = 3 * COPY_PERIOD
_BLOCK = 250
_OUTVOTED = 0.05
_QUIET = 500  # labels after a warning, or a recall, in which no other is announced


@inner_kernel
def watch_for_drift(model: ModelState, row: LayerRow, label: int, output: Floats) -> None:
    """Tell the drift test whether the reference layer gets this row wrong. Just after a drift there is none."""
    progress, copies = model.progress[0], model.copies
    reference, made_at = NONE, copies.made_at
    for copy in range(len(made_at)):
        eligible = made_at[copy] > max(progress.learned - _OLDEST_REFERENCE, NONE)
        if eligible and (reference == NONE or made_at[copy] < made_at[reference]):
            reference = copy
    if reference == NONE:
        return
    forward(copies.layers, reference, row, output)
    wrong = False
    for c in range(len(output)):
        wrong |= output[c] > output[label]
    count_outcome(model.drift_test, model.bursts[0], wrong, _BLOCK)


@inner_kernel
def watch_rare(model: ModelState, step: Step, prior: float, chance: float, log: ChangeLog) -> None:
    """No layer is frozen at such a drift: the copies are all too recent to be of the old concept."""
    _announce(model, watch_rare_classes(model.rare_tests, step.commonest, prior, chance), log, step.number)


@inner_kernel
def review(model: ModelState, log: ChangeLog, step: int) -> None:
    learned, frozen = model.progress[0].learned, model.frozen
    _test_for_drift(model, log, step)
    _notice_recall(model, log, step)
    if learned % COPY_PERIOD == 0:
        restrain_nodes(model.live.hidden)
        keep_copy(model.live, MEDIUM, model.copies, learned)
    if learned % _REDUNDANCY_PERIOD == 0:
        place = find_redundant(frozen.voting, frozen.frozen_at, frozen.outputs, learned)
        if place != NONE:
            discard(frozen, place)
            log_with_size(log, step, LAYER_PRUNED)


@inner_kernel
def _test_for_drift(model: ModelState, log: ChangeLog, step: int) -> None:
    level, labels_ago = check_with_caution(model.drift_test, model.bursts[0])
    _announce(model, level, log, step)
    if level == DRIFT:
        restart_rare_tests(model.rare_tests)
        copy = take_copy(model.copies.made_at, model.progress[0].learned - labels_ago)
        if copy != NONE and len(model.frozen.led_at) > 0:
            _add_layer(model, copy, log, step)


@inner_kernel
def _announce(model: ModelState, level: int, log: ChangeLog, step: int) -> None:
    progress = model.progress[0]
    if level == DRIFT:
        wake_at_drift(model.gains)
        log_with_size(log, step, DRIFT)
    elif level != STABLE and progress.learned >= progress.next_warning_at:
        progress.next_warning_at = progress.learned + _QUIET
        log_with_size(log, step, WARNING)


@inner_kernel
def _add_layer(model: ModelState, copy: int, log: ChangeLog, step: int) -> None:
    place = choose_place(model.frozen)
    if model.frozen.voting[place]:
        discard(model.frozen, place)
        log_with_size(log, step, LAYER_PRUNED)
    freeze(model.copies, copy, model.frozen, place, model.progress[0].learned)
    log_with_size(log, step, LAYER_ADDED)


@inner_kernel
def _notice_recall(model: ModelState, log: ChangeLog, step: int) -> None:
    """A concept is recalled when the live answer is outvoted in the quick vote, and that vote is trusted."""
    progress, votes = model.progress[0], model.frozen.votes
    if progress.recalled != NONE and votes[progress.recalled] < NEGLIGIBLE_VOTE:
        progress.recalled = NONE
    if votes[-1] > _OUTVOTED or progress.trust <= 0.5 or progress.learned < progress.next_recall_at:
        return
    for place in range(len(votes) - 1):
        if votes[place] > 0.5 and place != progress.recalled:
            progress.recalled, progress.next_recall_at = place, progress.learned + _QUIET
            log_with_size(log, step, CONCEPT_RECALLED)
