"""The layout of the outputs that a row saves while it waits for its label:

    the header | for each class then known, each voter's probability | each column's summary of its effects

A change here needs a new `LAYOUT`, and a migration from this one.
"""

import numpy as np

from driftline.models.kalman_adl.categories.effects import SUMMARY_WIDTH
from driftline.models.kalman_adl.ensemble import VOTERS
from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.storage.stored import Stored

LAYOUT = "kalman-adl-3"

# The header: the classes known, the labels learned modulo CLOCK_PERIOD, a bit for each part that was asked,
# and the focus class of the summaries.
CLASSES, CLOCK, ASKED, FOCUS, HEADER = range(5)
SUMMARISED = 1 << 5  # a further bit of ASKED, which the rows of the first release lack
CLOCK_PERIOD = 1 << 24  # a float32 holds every whole number up to here


def saved_width(classes: int | Ints, columns: int | Ints) -> Ints:
    return np.asarray(HEADER + VOTERS * classes + SUMMARY_WIDTH * columns)


def checked_saved(stored: Stored) -> Floats32:
    """Stored lines, if their opinions are probabilities. The kernel itself checks the header's indices."""
    lines = stored.array(np.float32, None, None, least=-1e15, most=1e15)
    opinions = lines[:, HEADER:][np.arange(HEADER, lines.shape[1]) < saved_width(lines[:, :1], 0)]
    stored.require(((opinions > -1e-6) & (opinions < 1.001)).all(), "must hold each voter's probabilities")
    return lines.astype(np.float32, copy=False)
