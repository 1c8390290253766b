"""Puts predictions and labels into the order in which they happened, and picks those that a learner takes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Flags, Ints, Keys
from driftline.pipeline.core.activity import Updates


class Schedule(NamedTuple):
    """The steps of a batch: one for each prediction, and one for each update."""

    steps: Steps  # a step that has no label to learn is in no learner's `taken`
    predicts: Flags
    revising: Flags  # the steps of a learner that revises: it takes each label that is new to it
    waiting: Flags  # those of any other, which takes a label once its row has settled

    def taken(self, learner: Learner) -> Flags:
        return self.revising if learner.revises else self.waiting

    def steps_of(self, learner: Learner) -> tuple[Steps, Ints]:
        """The steps that a learner takes, and their positions among all."""
        steps, taken = self.steps, np.flatnonzero(self.taken(learner))
        previous = steps.previous[taken] if learner.revises and steps.previous is not None else None
        return replace(steps, row=steps.row[taken], label=steps.label[taken], previous=previous), taken

    def without_learning(self) -> "Schedule":
        return self._replace(revising=self.predicts, waiting=self.predicts)


def schedule_of(
    rows: Rows,
    ids: Keys,
    names: list[str],
    updates: Updates,
    updated: Ints,
    predicted: Ints,
    first_number: int,
) -> Schedule:
    """Predict the rows `predicted`, the first of which has this number. `updated` has the row of each update."""
    count = len(predicted) + len(updates)
    at = np.arange(len(updates)) + (updates.after - first_number if len(predicted) else 0)
    row, label, previous = np.full((3, count), PREDICT, np.int64)
    predicts, revising, waiting = np.ones((3, count), bool)
    predicts[at] = False
    row[predicts], row[at], label[at], previous[at] = predicted, updated, updates.labels, updates.previous
    revising[at] = updates.is_learned & (updates.labels != updates.previous)
    waiting[at] = updates.is_learned & updates.settles
    return Schedule(Steps(rows, NOTHING_SAVED, row, label, names, previous, ids), predicts, revising, waiting)
