"""Scores the classes that were sent, and two baselines that answered at the same moment."""

from dataclasses import dataclass, field

import numpy as np

from driftline.models.base.steps import PREDICT
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Records
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.activity import Updates
from driftline.pipeline.core.scores import LAST_LABEL, MAJORITY, SENT, Guesses, Scores
from driftline.pipeline.core.status import MAX_COUNT, RECENT_LABELS, Score
from driftline.pipeline.core.steps import Schedule

# A true class that was given less is scored as if it had been given this.
_LEAST_PROBABILITY = 1e-7

_SCORED_ROW = np.dtype([("label", "<i2"), ("guesses", "<i2", 3), ("loss", "<f8")])
_TOTALS = np.dtype(
    [
        ("scored", "<i8"),
        ("correct", "<i8", 3),
        ("losses", "<i8"),
        ("loss", "<f8"),
        ("majority", "<i8"),
        ("last_label", "<i8"),
    ]
)


def log_losses(probabilities: Floats32, labels: Ints) -> Floats:
    """Each row's log loss, or NaN for a line of zeros. A label of -1 is of a class that the lines lack."""
    listed = np.flatnonzero((labels >= 0) & (labels < probabilities.shape[1]))
    true_class_probability = np.zeros(len(labels))
    true_class_probability[listed] = probabilities[listed, labels[listed]]
    losses = -np.log(np.maximum(true_class_probability, _LEAST_PROBABILITY))
    return np.where(probabilities.any(axis=1), losses, np.nan)


def _new_totals() -> Records:
    totals = np.zeros(1, _TOTALS)
    totals["majority"] = totals["last_label"] = -1
    return totals


@dataclass
class ClassScores(Scores):
    totals: Records = field(default_factory=_new_totals)
    latest: Records = field(
        default_factory=lambda: np.zeros(RECENT_LABELS, _SCORED_ROW)
    )  # a ring, filled by totals.scored
    learned: Ints = field(default_factory=lambda: np.zeros(0, np.int64))  # per class
    confusion: Ints = field(default_factory=lambda: np.zeros((0, 0), np.int64))

    def state(self) -> Tree:
        return {
            "totals": columns_of(self.totals.copy()) | {"delay": np.array([self.delay])},
            "latest": columns_of(self.latest.copy()),
            "learned": self.learned.copy(),
            "confusion": self.confusion.copy(),
            "delay_counts": self.delay_counts.copy(),
        }

    @classmethod
    def from_state(cls, stored: Stored, classes: int) -> "ClassScores":
        count, a_class = (0, MAX_COUNT), (-1, classes - 1)
        totals = stored["totals"].columns(
            _TOTALS, 1, scored=count, correct=count, losses=count, majority=a_class, last_label=a_class
        )
        latest, last_class = np.zeros(RECENT_LABELS, _SCORED_ROW), max(classes - 1, 0)
        for name, least in (("label", 0), ("guesses", -1)):
            shape = latest[name].shape
            latest[name] = stored["latest"][name].array(np.int16, *shape, least=least, most=last_class)
        latest["loss"] = stored["latest"]["loss"].array(np.float64, RECENT_LABELS, finite=False)
        stored.require(classes > 0 or not totals[0]["scored"], "cannot have scores without classes")

        def counts(name: str, *shape: int) -> Ints:
            return stored[name].array(np.int64, *shape, least=0, most=MAX_COUNT)

        return cls(
            totals,
            latest,
            counts("learned", classes),
            counts("confusion", classes, classes),
            delay=float(stored["totals"]["delay"].array(np.float64, 1)[0]),
            delay_counts=cls.read_delay_counts(stored["delay_counts"]),
        )

    def widen(self, classes: int) -> None:
        if extra := classes - len(self.learned):
            self.learned = np.pad(self.learned, (0, extra))
            self.confusion = np.pad(self.confusion, (0, extra))

    def record(self, schedule: Schedule, updates: Updates, guesses: Guesses, sent: Floats32) -> None:
        scored, taken = updates.is_scored, schedule.predicts.copy()
        taken[~taken] = scored
        rows, labels = schedule.steps.row[taken], schedule.steps.label[taken]
        losses = log_losses(sent[rows[labels != PREDICT]], updates.labels[scored])
        _record(self.totals, self.latest, self.learned, self.confusion, rows, labels, guesses, losses)

    def overall(self) -> Score:
        totals = self.totals[0]
        return _score(
            totals["scored"], totals["correct"], totals["loss"], totals["losses"], self.confusion.copy()
        )

    def recent(self) -> Score:
        latest = self.latest[: self.totals[0]["scored"]]
        confusion = np.zeros_like(self.confusion)
        np.add.at(confusion, (latest["label"], latest["guesses"][:, SENT]), 1)
        correct = (latest["guesses"] == latest["label"][:, None]).sum(axis=0)
        losses = latest["loss"][~np.isnan(latest["loss"])]
        return _score(len(latest), correct, losses.sum(), len(losses), confusion)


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
    latest: Records,
    learned: Ints,
    confusion: Ints,
    rows: Ints,
    labels: Ints,
    guesses: Guesses,
    losses: Floats,
) -> None:
    totals = all_totals[0]
    learn_step = -1
    for step in range(len(rows)):
        row, label = rows[step], labels[step]
        if label == PREDICT:
            guesses[row, MAJORITY], guesses[row, LAST_LABEL] = totals["majority"], totals["last_label"]
            continue
        learn_step += 1
        learned[label] += 1
        totals["last_label"] = label
        if totals["majority"] < 0 or learned[label] > learned[totals["majority"]]:
            totals["majority"] = label
        if guesses[row, SENT] < 0:
            continue
        # The model can answer before any row has settled. A baseline is not wrong for having known nothing then.
        for guesser in (MAJORITY, LAST_LABEL):
            if guesses[row, guesser] < 0:
                guesses[row, guesser] = totals["majority"]

        scored = latest[totals["scored"] % len(latest)]
        scored["label"], scored["loss"] = label, np.nan
        totals["scored"] += 1
        confusion[label, guesses[row, SENT]] += 1
        for guesser in range(3):
            scored["guesses"][guesser] = guesses[row, guesser]
            totals["correct"][guesser] += guesses[row, guesser] == label
        if not np.isnan(losses[learn_step]):
            scored["loss"] = losses[learn_step]
            totals["loss"] += scored["loss"]
            totals["losses"] += 1
