"""Scores the predictions that were sent, and two baselines that answered at the same moment."""

from dataclasses import dataclass, field

import numpy as np

from driftline.models.base.steps import PREDICT
from driftline.models.numeric.arrays import Floats, Ints, Records
from driftline.models.numeric.jit import kernel
from driftline.pipeline.core.join.pending import LAST_LABEL, MAJORITY, SENT, Guesses
from driftline.pipeline.core.status import LABEL_DELAY_BUCKETS, RECENT_LABELS, Score

# A class that was given no chance costs as much as this probability would.
_LEAST_PROBABILITY = 1e-7

_MARK = np.dtype([("label", "<i2"), ("guesses", "<i2", 3), ("loss", "<f8")])
_TOTALS = np.dtype(
    [
        ("scored", "<i8"),
        ("correct", "<i8", 3),
        ("losses", "<i8"),
        ("loss", "<f8"),
        ("majority", "<i8"),
        ("last_label", "<i8"),
        ("delay", "<f8"),
    ]
)


def _new_totals() -> Records:
    totals = np.zeros(1, _TOTALS)
    totals["majority"] = totals["last_label"] = -1
    return totals


@dataclass
class Scores:
    totals: Records = field(default_factory=_new_totals)
    marks: Records = field(default_factory=lambda: np.zeros(RECENT_LABELS, _MARK))  # a ring
    learned: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # per class
    confusion: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))
    delay_counts: Ints = field(default_factory=lambda: np.zeros(len(LABEL_DELAY_BUCKETS) + 1, np.int64))

    def widen(self, classes: int) -> None:
        if extra := classes - len(self.learned):
            self.learned = np.pad(self.learned, (0, extra))
            self.confusion = np.pad(self.confusion, (0, extra))

    def record(self, rows: Ints, labels: Ints, guesses: Guesses, chances: Floats) -> None:
        """Take a batch's steps. The baselines' guesses for its new rows are written into `guesses`.

        `chances` has, per learn step, the probability sent for the true class, or NaN if that is not known.
        """
        _record(self.totals, self.marks, self.learned, self.confusion, rows, labels, guesses, chances)

    def record_delays(self, milliseconds: Ints) -> None:
        buckets = np.searchsorted(LABEL_DELAY_BUCKETS, milliseconds / 1000)
        self.delay_counts += np.bincount(buckets, minlength=len(self.delay_counts))
        self.totals["delay"] += milliseconds.sum(dtype=float)

    def overall(self) -> Score:
        totals = self.totals[0]
        return _score(
            totals["scored"], totals["correct"], totals["loss"], totals["losses"], self.confusion.copy()
        )

    def recent(self) -> Score:
        marks = self.marks[: self.totals[0]["scored"]]
        confusion = np.zeros_like(self.confusion)
        np.add.at(confusion, (marks["label"], marks["guesses"][:, SENT]), 1)
        correct = (marks["guesses"] == marks["label"][:, None]).sum(axis=0)
        losses = marks["loss"][~np.isnan(marks["loss"])]
        return _score(len(marks), correct, losses.sum(), len(losses), confusion)


def _score(scored: int, correct: Ints, loss: float, losses: int, confusion: Ints) -> Score:
    return Score(
        scored=int(scored),
        correct=int(correct[SENT]),
        majority_correct=int(correct[MAJORITY]),
        last_label_correct=int(correct[LAST_LABEL]),
        log_loss=float(loss / losses) if losses else float("nan"),
        confusion=confusion,
    )


@kernel
def _record(
    all_totals: Records,
    marks: Records,
    learned: Ints,
    confusion: Ints,
    rows: Ints,
    labels: Ints,
    guesses: Guesses,
    chances: Floats,
) -> None:
    totals = all_totals[0]
    lesson = -1
    for step in range(len(rows)):
        row, label = rows[step], labels[step]
        if label == PREDICT:
            guesses[row, MAJORITY], guesses[row, LAST_LABEL] = totals["majority"], totals["last_label"]
            continue
        lesson += 1
        learned[label] += 1
        totals["last_label"] = label
        if totals["majority"] < 0 or learned[label] > learned[totals["majority"]]:
            totals["majority"] = label
        if guesses[row, SENT] < 0:
            continue

        mark = marks[totals["scored"] % len(marks)]
        mark["label"], mark["loss"] = label, np.nan
        totals["scored"] += 1
        confusion[label, guesses[row, SENT]] += 1
        for guesser in range(3):
            mark["guesses"][guesser] = guesses[row, guesser]
            totals["correct"][guesser] += guesses[row, guesser] == label
        if not np.isnan(chances[lesson]):
            mark["loss"] = -np.log(max(chances[lesson], _LEAST_PROBABILITY))
            totals["loss"] += mark["loss"]
            totals["losses"] += 1
