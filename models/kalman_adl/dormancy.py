"""Which of the costly parts are worth their time: the quick layer, the neighbours and each forest.

A part's *gain* is the log loss that it saved on the rows that it was asked about, less a price for its time, summed
with a decay. One that saves too little goes dormant. It then works in one period out of sixteen, which shows when it
would pay again. At the start, and after a drift, each part is credited with enough gain for a fair trial.
"""

import math

from driftline.models.kalman_adl.ensemble import BOOSTED, LONG_TERM, NEAR, QUICK, WIDE
from driftline.models.kalman_adl.voters.label_history import COMMON
from driftline.models.numeric.arrays import Floats
from driftline.models.numeric.jit import inner_kernel

PART_NAMES = ("quick", "neighbours", "trees", "long_term")
# The label history is too cheap to go dormant.
QUICK_PART, NEIGHBOURS_PART, TREES_PART, LONG_TERM_PART, HISTORY_PART = range(5)
DORMANT_PARTS = len(PART_NAMES)
PART_VOTERS = ((QUICK, QUICK), (NEAR, WIDE), (BOOSTED, BOOSTED), (LONG_TERM, LONG_TERM))  # first and last

_PRICES = (0.005, 0.01, 0.007, 0.003)  # per part, as shares of the loss
TRIAL_GAIN = 6.0
# More, since a part does harm until it has forgotten the old concept. The recent trees take longest to.
_DRIFT_GAINS = (12.0, 12.0, 36.0)
_ENOUGH_GAIN, _MOST_GAIN = 1.5, 100.0
_FADING = 4e-4  # of a gain, for each unit of the answers' loss
_WARM_UP = 4_096  # labels. A part may be slow to start, and would then never show its worth.
_PERIOD, _PERIODS = 256, 16  # in labels, and in a round


@inner_kernel
def working_parts(gains: Floats, enabled: int, learned: int, commonest: float) -> int:
    """A bit for each part that works now, of those that `enabled` has a bit for.

    Beside a rare class few rows enter the long-term window, so those trees cost little and always work.
    """
    working = 1 << HISTORY_PART | (commonest >= COMMON) << LONG_TERM_PART
    turn = learned // _PERIOD % _PERIODS
    for part in range(DORMANT_PARTS):
        if gains[part] > _ENOUGH_GAIN or turn == part or learned < _WARM_UP:
            working |= 1 << part
    return working & enabled


@inner_kernel
def record_gain(gains: Floats, part: int, gain: float, loss: float) -> None:
    """Gains fade with the loss, not with the rows, so a stream with a rare class gives a part longer.

    Both are negated to take a label back.
    """
    kept = 1.0 - _FADING * math.copysign(min(abs(loss) + 0.02, 1.0), loss)
    gains[part] = min(max(kept * gains[part] + gain - _PRICES[part] * loss, -_ENOUGH_GAIN), _MOST_GAIN)


@inner_kernel
def wake_at_revision(gains: Floats) -> None:
    """Labels that are revised come late and in bursts. The long-term trees suit them, and a trial would be too slow."""
    gains[LONG_TERM_PART] = max(gains[LONG_TERM_PART], TRIAL_GAIN)


@inner_kernel
def wake_at_drift(gains: Floats) -> None:
    """Not the long-term trees, whose rows are now mostly of the old concept."""
    for part in range(LONG_TERM_PART):
        gains[part] = max(gains[part], _DRIFT_GAINS[part])
