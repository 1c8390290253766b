"""Scores the numbers that were sent, and a baseline that answered at the same moment with the labels' mean."""

from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from driftline.models.base.steps import NUMBER_OUTPUTS
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Updates
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.outliers import scales
from driftline.pipeline.core.scores import MAJORITY, SENT, Guesses, Scores
from driftline.pipeline.core.status import MAX_COUNT, RECENT_LABELS, NumberScore
from driftline.pipeline.core.steps import Schedule
from driftline.pipeline.core.targets.number_lines import LARGEST, as_kept, from_lines, to_lines

# The numbers of a waiting row's line: the learner's outputs, and the baseline's.
_EXPECTED, _LOW, _HIGH, BASELINE = 0, 1, NUMBER_OUTPUTS - 1, NUMBER_OUTPUTS

_SUMS = tuple(one.name for one in fields(NumberScore))[1:]
_LATEST = ("prediction_mean", "interval_width")
_LARGEST_SUM = MAX_COUNT * 4 * LARGEST**2
_LABEL_GROWTH = 100  # to the baseline, a label is at most this many times the largest before it


@dataclass
class _Ring:
    """The last RECENT_LABELS lines of numbers, and how many there have been."""

    lines: Floats
    count: int = 0

    def add(self, lines: Floats) -> None:
        self.count += len(lines)
        lines = lines[-RECENT_LABELS:]
        self.lines[np.arange(self.count - len(lines), self.count) % RECENT_LABELS] = lines

    @property
    def held(self) -> Floats:
        return self.lines[: self.count]

    def state(self, names: tuple[str, ...]) -> Tree:
        return {"count": self.count, **dict(zip(names, self.held.T.copy(), strict=True))}

    def restore(self, stored: Stored, names: tuple[str, ...]) -> None:
        self.count = stored["count"].integer(most=MAX_COUNT)
        for column, name in enumerate(names):
            self.held[:, column] = stored[name].array(
                np.float64, len(self.held), least=-_LARGEST_SUM, most=_LARGEST_SUM
            )


@dataclass
class NumberScores(Scores):
    totals: Floats = field(default_factory=lambda: np.zeros(len(_SUMS)))
    scored: _Ring = field(default_factory=lambda: _Ring(np.zeros((RECENT_LABELS, len(_SUMS)))))
    predicted: _Ring = field(default_factory=lambda: _Ring(np.zeros((RECENT_LABELS, len(_LATEST)))))
    labels: int = 0  # those that the baseline has had
    label_sum: float = 0.0
    largest_label: float = 0.0

    def record(self, schedule: Schedule, updates: Updates, guesses: Guesses, sent: Floats32) -> None:
        predicts, step_rows = schedule.predicts, schedule.steps.row
        if not len(step_rows):
            return
        is_scored = np.zeros(len(predicts), bool)
        is_scored[~predicts] = updates.is_scored
        labels = as_kept(updates.labels[updates.is_scored].view(np.float64))
        means = self._running_means(labels)

        new, known = step_rows[predicts], means[is_scored.cumsum()[predicts]]
        guesses[new, MAJORITY:] = np.where(np.isnan(known), NONE, 0)[:, None]
        sent[new, 2 * BASELINE :] = to_lines(np.nan_to_num(known)[:, None])
        said = from_lines(sent[new[guesses[new, SENT] != NONE]], NUMBER_OUTPUTS)
        self.predicted.add(np.column_stack([said[:, _EXPECTED], said[:, _HIGH] - said[:, _LOW]]))

        rows = step_rows[is_scored]
        said = from_lines(sent[rows], BASELINE + 1)
        # The model can answer before any row has settled. The baseline is not wrong for having known nothing then.
        said[:, BASELINE] = np.where(guesses[rows, MAJORITY] == NONE, means[1:], said[:, BASELINE])
        answered = guesses[rows, SENT] != NONE
        self._score(said[answered], labels[answered])

    def _running_means(self, labels: Floats) -> Floats:
        """The baseline before these labels, NaN if it has had none, and after each."""
        factors, self.largest_label = scales(np.abs(labels), self.largest_label, _LABEL_GROWTH)
        sums = np.append(self.label_sum, labels * factors).cumsum()
        counts = self.labels + np.arange(len(sums))
        self.label_sum, self.labels = float(sums[-1]), int(counts[-1])
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)

    def _score(self, said: Floats, labels: Floats) -> None:
        errors = said[:, _EXPECTED] - labels
        terms = {
            "squared_error": errors**2,
            "absolute_error": np.abs(errors),
            "baseline_squared_error": (said[:, BASELINE] - labels) ** 2,
            "covered": (said[:, _LOW] <= labels) & (labels <= said[:, _HIGH]),
            "width": said[:, _HIGH] - said[:, _LOW],
            "predicted": said[:, _EXPECTED],
            "labelled": labels,
        }
        lines = np.column_stack([terms[name] for name in _SUMS])
        # One by one, since the last bits of numpy's `sum` would depend on the batches.
        self.totals = np.vstack([self.totals, lines]).cumsum(axis=0)[-1].copy()
        self.scored.add(lines)

    def overall(self) -> NumberScore:
        return NumberScore(self.scored.count, *self.totals.tolist())

    def recent(self) -> NumberScore:
        return NumberScore(len(self.scored.held), *self.scored.held.sum(axis=0).tolist())

    def latest_predictions(self) -> dict[str, float]:
        held = self.predicted.held
        return dict(zip(_LATEST, held.mean(axis=0).tolist(), strict=True)) if len(held) else {}

    def state(self) -> Tree:
        return {
            "totals": dict(zip(_SUMS, self.totals.tolist(), strict=True)),
            "scored": self.scored.state(_SUMS),
            "predicted": self.predicted.state(_LATEST),
            "baseline": {"labels": self.labels, "sum": self.label_sum, "largest": self.largest_label},
            "delay": self.delay,
            "delay_counts": self.delay_counts.copy(),
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        baseline = stored["baseline"]
        scores = cls(
            totals=np.array([stored["totals"][name].number(-_LARGEST_SUM, _LARGEST_SUM) for name in _SUMS]),
            labels=baseline["labels"].integer(most=MAX_COUNT),
            label_sum=baseline["sum"].number(-_LARGEST_SUM, _LARGEST_SUM),
            largest_label=baseline["largest"].number(0, LARGEST),
            delay=stored["delay"].number(-_LARGEST_SUM, _LARGEST_SUM),
            delay_counts=cls.read_delay_counts(stored["delay_counts"]),
        )
        scores.scored.restore(stored["scored"], _SUMS)
        scores.predicted.restore(stored["predicted"], _LATEST)
        return scores
