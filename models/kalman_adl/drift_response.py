"""What `kalman-adl` does every few labels: test for drift, freeze and prune layers, and announce a recall.

The live voters can mend a change within a dozen labels, before any test could see it. So ADL's drift test
follows the errors of a *witness*: a copy of the middling layer that is too old to have adapted.
"""

from driftline.models.base.segment import CONCEPT_RECALLED, DRIFT, LAYER_ADDED, LAYER_PRUNED, WARNING
from driftline.models.detectors.drift import STABLE, DriftTest, check_drift, record_error
from driftline.models.kalman_adl.layers import forward
from driftline.models.kalman_adl.state import ChangeLog, ModelState, announce
from driftline.models.kalman_adl.voters.frozen_layers import (
    COPY_PERIOD,
    NEGLIGIBLE_VOTE,
    NONE,
    Copies,
    choose_place,
    discard,
    find_redundant,
    freeze,
    keep_copy,
    take_copy,
)
from driftline.models.kalman_adl.voters.live_layers import MEDIUM_RATE, restrain_nodes
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.jit import inlined, kernel_without_refcounts

REVIEW_PERIOD = 25  # it divides the other periods
_REDUNDANCY_PERIOD = 500
_OLDEST_WITNESS = 3 * COPY_PERIOD
_OUTVOTED = 0.05
_QUIET = 500  # labels after a warning, or a recall, in which no other is announced


@kernel_without_refcounts
def watch_for_drift(
    copies: Copies, test: DriftTest, features: Floats32, label: int, learned: int, output: Floats
) -> None:
    """Tell the drift test whether the witness gets this row wrong. Just after a drift there is no witness."""
    witness, made_at = NONE, copies.made_at
    for copy in range(len(made_at)):
        eligible = made_at[copy] > max(learned - _OLDEST_WITNESS, NONE)
        if eligible and (witness == NONE or made_at[copy] < made_at[witness]):
            witness = copy
    if witness != NONE:
        forward(copies.stack.hidden, copies.stack.heads, witness, features, output)
        wrong = False
        for c in range(len(output)):
            wrong |= output[c] > output[label]
        record_error(test.totals, test.seen, wrong)


@kernel_without_refcounts
def review(parts: ModelState, journal: ChangeLog, step: int) -> None:
    learned, frozen = parts.state[0].learned, parts.frozen
    _test_for_drift(parts, journal, step)
    _notice_recall(parts, journal, step)
    if learned % COPY_PERIOD == 0:
        restrain_nodes(parts.live.hidden)
        keep_copy(parts.live, MEDIUM_RATE, parts.copies, learned)
    if learned % _REDUNDANCY_PERIOD == 0:
        place = find_redundant(frozen.voting, frozen.frozen_at, frozen.outputs, learned)
        if place != NONE:
            discard(frozen, place)
            announce(journal, step, LAYER_PRUNED)


@inlined
def _test_for_drift(parts: ModelState, journal: ChangeLog, step: int) -> None:
    state = parts.state[0]
    level, labels_ago = check_drift(parts.drift_test)
    if level == DRIFT:
        announce(journal, step, DRIFT)
        copy = take_copy(parts.copies.made_at, state.learned - labels_ago)
        if copy != NONE and len(parts.frozen.led_at) > 0:
            _add_layer(parts, copy, journal, step)
    elif level != STABLE and state.learned >= state.next_warning_at:
        state.next_warning_at = state.learned + _QUIET
        announce(journal, step, WARNING)


@inlined
def _add_layer(parts: ModelState, copy: int, journal: ChangeLog, step: int) -> None:
    place = choose_place(parts.frozen)
    if parts.frozen.voting[place]:
        discard(parts.frozen, place)
        announce(journal, step, LAYER_PRUNED)
    freeze(parts.copies, copy, parts.frozen, place, parts.state[0].learned)
    announce(journal, step, LAYER_ADDED)


@inlined
def _notice_recall(parts: ModelState, journal: ChangeLog, step: int) -> None:
    """A concept is recalled when the live answer is outvoted in the quick vote, and that vote is trusted."""
    state, votes = parts.state[0], parts.frozen.votes
    if state.recalled != NONE and votes[state.recalled] < NEGLIGIBLE_VOTE:
        state.recalled = NONE
    if votes[-1] > _OUTVOTED or state.trust <= 0.5 or state.learned < state.next_recall_at:
        return
    for place in range(len(votes) - 1):
        if votes[place] > 0.5 and place != state.recalled:
            state.recalled, state.next_recall_at = place, state.learned + _QUIET
            announce(journal, step, CONCEPT_RECALLED)
