"""Puts predictions and labels into the order in which they happened."""

import numpy as np

from driftline.models.base.steps import PREDICT
from driftline.models.numeric.arrays import Ints


def interleave(predicted: Ints, learned: Ints, labels: Ints, after: Ints) -> tuple[Ints, Ints]:
    """`Steps.row` and `Steps.label` that predict the rows `predicted`, and learn the rows `learned` as `labels`.

    `after` says for each label how many of these predictions come before it, and never falls.
    """
    rows, step_labels = np.full((2, len(predicted) + len(learned)), PREDICT, np.int64)
    learn_steps = after + np.arange(len(learned))
    step_labels[learn_steps] = labels
    rows[learn_steps] = learned
    rows[step_labels == PREDICT] = predicted
    return rows, step_labels
