"""The layout of the outputs that a row saves while it waits for its label. All are in the model's units.

    the header | the stack's features of the voters | its features of each column

A change here needs a new `LAYOUT`, and a migration from this one.
"""

from driftline.models.base.steps import QUANTILES
from driftline.models.numeric.arrays import Ints

LAYOUT = "kalman-adl-number-2"

# The header. The learner's version is in two parts, since a float32 holds whole numbers only up to CLOCK_PERIOD.
# The row's spread is its SHAPE times the level of all spreads. EXCESS is by what share the spread would be larger if
# it were in proportion to the expected value. The POSITIONS rank the expected value and the shape among other rows'.
CLOCK_HIGH, CLOCK_LOW, ADDITIVE_MEAN, MULTIPLICATIVE_MEAN, BASE, EXPECTED, SHAPE, EXCESS = range(8)
BY_SIZE, BY_SHAPE, SENT = range(8, 11)
POSITIONS = BY_SIZE, BY_SHAPE
HEADER = SENT + len(QUANTILES)
CLOCK_PERIOD = 1 << 24

# After the header. Each is a difference from BASE, the blend of the two layers.
BY_QUICK, BY_MULTIPLICATIVE, BY_BASE, BY_TREES, VOTERS = range(5)
# Then for each column, its additive and its multiplicative effect, and its recent errors over three spans.
FIRST_RECENT, COLUMN_WIDTH = 2, 5


def saved_width(columns: int | Ints) -> int | Ints:
    return HEADER + VOTERS + COLUMN_WIDTH * columns
