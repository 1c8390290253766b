"""What one batch did, for the models, the monitors and the history.

A row's *number* counts the rows that its partition predicted before it. Classes are numbered by the task.
"""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats32, Ints, Keys
from driftline.schemas.messages import FeatureBatch, LabelBatch

STILL_WAITS = -1  # in place of an outcome


@dataclass(frozen=True, slots=True)
class Updates:
    """What became of the rows, in order. An update gives a row a provisional label, revises that, or settles the row.

    A repeated or unsampled row settles as soon as it is predicted.
    """

    ids: Keys  # hashed
    numbers: Ints
    after: Ints  # how many rows had been predicted by then
    times: Ints  # the row's own event time
    stream_times: Ints  # when it happened
    outcomes: Ints  # an index into ROW_OUTCOMES, or STILL_WAITS
    labels: Ints  # the row's label from now on, as the target encodes it, or -1
    previous: Ints  # its provisional label until now, or -1
    label_times: Ints  # the label's event time; for a default label, the time at which it fell due
    is_default: Flags
    is_learned: Flags  # whether the models get the label
    is_scored: (
        Flags  # whether it settles with a label, and the models had not met the row before it was predicted
    )

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def settles(self) -> Flags:
        return np.asarray(self.outcomes != STILL_WAITS)

    def take(self, which: Ints | Flags) -> Self:
        return type(self)(*(getattr(self, field.name)[which] for field in fields(self)))


@dataclass(frozen=True, slots=True)
class Sent:
    """The predictions that were sent for some rows."""

    classes: Ints  # -1 for none. A number has 0.
    probabilities: (
        Floats32  # as `Target.sent` has them: per row and class; all 0 if there were none, or are not known
    )


@dataclass(frozen=True, slots=True)
class Activity:
    features: FeatureBatch
    labels: LabelBatch
    is_label: Flags  # per message, in the order taken
    label_outcomes: Ints  # per label, an index into LABEL_OUTCOMES, or -1 if it now waits for its row

    has_classes: bool  # if not, the labels are numbers
    positive: int  # the class of --positive-label, or -1

    first_number: int  # of the first row of `features`
    sent: Sent  # per row of `features`
    arrivals: Ints  # per row, the stream time at which it began to wait, or MIN_STREAM_TIME if it did not
    known_until: int  # the models had met the rows up to this event time before they predicted them
    updates: Updates
    updates_sent: Sent  # per update, for its row
