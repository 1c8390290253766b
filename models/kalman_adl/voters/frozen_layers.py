"""The depth of `kalman-adl`: a frozen layer for each concept that has ended, ready for its return.

The medium layer is copied now and then. On a drift, the last copy from before the change is frozen. Of two
frozen layers that say the same, by ADL's MICI, the older is pruned.

A quick vote, on the last 20 labels or so, weighs the frozen layers against the live answer. It is quick
enough to be fooled, above all by late labels. So its result counts only as far as a slow vote *trusts* it.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.base.voting import weigh_votes
from driftline.models.detectors.redundancy import mici_ratio
from driftline.models.kalman_adl.layers import LayerRow, Layers, copy_layer, forward
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel

NONE = -1
COPY_PERIOD = 250
NEGLIGIBLE_VOTE = 0.01
_COPIES = 5  # enough to reach back to before any change that the drift test finds
_CUT_MARGIN = 20  # labels by which the drift test may place a change too late
_QUICK_DECAY = 0.95
_QUICK_SHARPNESS = 0.5
_FIRST_HANDICAP = 10.0  # in loss: a layer is frozen when it has just been found wanting
_COMPARED_ROWS = 100
_REDUNDANT = 0.1


class Copies(NamedTuple):
    layers: Layers
    made_at: Ints  # per copy, in labels learned; NONE if it is of no use

    @classmethod
    def empty(cls, capacity: int) -> Self:
        return cls(Layers.empty(_COPIES, capacity), np.full(_COPIES, NONE, np.int64))

    def widened(self, inputs: int, classes: int) -> "Copies":
        return self._replace(layers=self.layers.widened(inputs, classes))


class Frozen(NamedTuple):
    """Each array is by place for a layer. The quick vote's three end with an entry for the live answer."""

    layers: Layers
    frozen_at: Ints  # in labels learned
    led_at: Ints
    outputs: Floats32  # [place, row, class], a ring of the latest rows
    voting: Flags
    losses: Floats
    votes: Floats

    @classmethod
    def empty(cls, places: int, capacity: int) -> Self:
        frozen_at, led_at = np.zeros((2, places), np.int64)
        outputs = np.zeros((places, _COMPARED_ROWS, 0), np.float32)
        voting = np.arange(places + 1) == places
        return cls(
            Layers.empty(places, capacity), frozen_at, led_at, outputs, voting, 0.0 * voting, 1.0 * voting
        )

    def widened(self, inputs: int, classes: int) -> "Frozen":
        outputs = grown(self.outputs, (*self.outputs.shape[:2], classes))
        return self._replace(layers=self.layers.widened(inputs, classes), outputs=outputs)


@inner_kernel
def squared_error(probabilities: Floats | Floats32, label: int) -> float:
    total = 0.0
    for c in range(len(probabilities)):
        total += (probabilities[c] - (c == label)) ** 2
    return total


@inner_kernel
def ask_frozen(frozen: Frozen, row: LayerRow, live: Floats, output: Floats, recalled: Floats32) -> None:
    """Fill `recalled` with the quick vote's average of the live answer and the frozen layers."""
    for c in range(len(live)):
        recalled[c] = live[c]
    for place in range(len(frozen.led_at)):
        if frozen.votes[place] > NEGLIGIBLE_VOTE:
            forward(frozen.layers, place, row, output)
            for c in range(len(live)):
                recalled[c] += frozen.votes[place] * (output[c] - live[c])


@inner_kernel
def renew_quick_vote(
    frozen: Frozen, row: LayerRow, label: int, sign: float, live_error: float, learned: int, output: Floats
) -> None:
    """A frozen layer needs no saved output: it still says what it would have said when the row arrived."""
    losses, kept = frozen.losses, _QUICK_DECAY if sign > 0.0 else 1.0
    losses[-1] = kept * losses[-1] + sign * live_error
    for place in range(len(frozen.led_at)):
        if frozen.voting[place]:
            forward(frozen.layers, place, row, output)
            losses[place] = kept * losses[place] + sign * squared_error(output, label)
            for c in range(len(output)):
                frozen.outputs[place, learned % _COMPARED_ROWS, c] = output[c]
            if frozen.votes[place] > 0.5:
                frozen.led_at[place] = learned
    weigh_votes(losses, frozen.voting, _QUICK_SHARPNESS, frozen.votes)


@inner_kernel
def keep_copy(live: Layers, layer: int, copies: Copies, learned: int) -> None:
    place = learned // COPY_PERIOD % _COPIES
    copy_layer(live, layer, copies.layers, place)
    copies.made_at[place] = learned


@inner_kernel
def take_copy(made_at: Ints, changed_at: int) -> int:
    """The last copy of the concept that has just ended, or NONE. No copy made so far is offered again."""
    best, latest = NONE, NONE
    for copy in range(len(made_at)):
        if latest < made_at[copy] <= changed_at - _CUT_MARGIN:
            best, latest = copy, made_at[copy]
        made_at[copy] = NONE
    return best


@inner_kernel
def choose_place(frozen: Frozen) -> int:
    """A free place, or else that of the layer which led least recently."""
    stalest = 0
    for place in range(len(frozen.led_at)):
        if not frozen.voting[place]:
            return place
        if frozen.led_at[place] < frozen.led_at[stalest]:
            stalest = place
    return stalest


@inner_kernel
def freeze(copies: Copies, copy: int, frozen: Frozen, place: int, learned: int) -> None:
    copy_layer(copies.layers, copy, frozen.layers, place)
    frozen.voting[place], frozen.losses[place] = True, frozen.losses[-1] + _FIRST_HANDICAP
    frozen.frozen_at[place] = frozen.led_at[place] = learned


@inner_kernel
def discard(frozen: Frozen, place: int) -> None:
    frozen.votes[-1] += frozen.votes[place]
    frozen.voting[place], frozen.votes[place], frozen.layers.nodes[place] = False, 0.0, 0


@inner_kernel
def find_redundant(voting: Flags, frozen_at: Ints, outputs: Floats32, learned: int) -> int:
    """A frozen layer that says the same as a newer one, or NONE."""
    for old in range(len(frozen_at)):
        for new in range(len(frozen_at)):
            in_order = frozen_at[old] < frozen_at[new] < learned - _COMPARED_ROWS
            if (
                voting[old]
                and voting[new]
                and in_order
                and mici_ratio(outputs[old], outputs[new]) < _REDUNDANT
            ):
                return old
    return NONE
