"""What one batch did, for the monitors and the history.

A row's *number* counts the rows that its partition predicted before it. Classes are numbered by the task.
"""

from dataclasses import dataclass

from driftline.models.numeric.arrays import Flags, Floats32, Ints
from driftline.schemas.messages import FeatureBatch, LabelBatch


@dataclass(frozen=True, slots=True)
class SettledRows:
    """The rows that stopped waiting, in order. A repeated or unsampled row settles as soon as it is predicted."""

    numbers: Ints
    after: Ints  # how many rows had been predicted when it settled
    times: Ints  # its own event time
    outcomes: Ints  # an index into ROW_OUTCOMES
    labels: Ints  # the class that it is scored and learned as, or -1
    label_times: Ints  # that label's event time; for a default label, the window's end
    sent: Ints  # the class that was predicted, or -1
    probabilities: (
        Floats32  # those that were sent, per class; all 0 if there were none, or they are not known
    )

    def __len__(self) -> int:
        return len(self.numbers)


@dataclass(frozen=True, slots=True)
class Activity:
    features: FeatureBatch
    labels: LabelBatch
    is_label: Flags  # per message, in the order taken
    label_outcomes: Ints  # per label, an index into LABEL_OUTCOMES, or -1 if it now waits for its row

    positive: int  # the class of --positive-label, or -1

    first_number: int  # of the first row of `features`
    sent: Ints  # per row, the class that was predicted, or -1
    probabilities: Floats32  # per row and class
    settled: SettledRows
