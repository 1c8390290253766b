"""The features that moved a prediction most, for any learner.

A feature's *contribution* is how far the log odds of the target class fall when the feature is left out of the
row. Each such row is one more predict step, right after the real one, so it meets the very model that made the
prediction. Predict steps change nothing, so the learner ends as it would have without them.
For a number, it is how far the expected value falls, in the label's unit.
"""

from itertools import pairwise

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.registry import NUMBER
from driftline.models.base.steps import NUMBER_OUTPUTS, PREDICT, Outcome, Signal, Steps
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, is_member, starts_of
from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.numeric.growing import grown

Reasons = list[tuple[str, float]]  # features by name, each with its contribution

_NUMBERS_A_CALL = 1 << 20  # cells, probabilities and saved outputs, which bounds the memory
_LEAST_PROBABILITY = 1e-30
_NONE = -1


def run_with_reasons(
    learner: Learner, steps: Steps, count: int | None, target: str | None = None, wanted: Flags | None = None
) -> tuple[Outcome, list[Reasons | None]]:
    """`learner.run(steps)`, and for each predict step up to `count` reasons, the largest in size first.

    `target` is the class to explain; by default, each row's likeliest. `wanted` picks among the predict steps.
    The others have None, and so has a step at which the target, or a second class, had not been learned.
    """
    asked = np.flatnonzero(steps.label == PREDICT)
    explained = asked if wanted is None else asked[wanted]
    lengths = np.diff(steps.rows.starts)[steps.row]
    repeats = np.ones(len(steps.row), np.int64)
    repeats[explained] += lengths[explained]
    if not len(explained):
        return learner.run(steps), [None] * len(asked)

    # Each step is followed by its variants, which leave out its row's cells in turn.
    firsts = starts_of(repeats)
    origin = np.repeat(np.arange(len(repeats)), repeats)
    left_out = np.arange(len(origin)) - firsts[origin] + _NONE
    classes = np.full(len(lengths), len({*learner.classes, *steps.names}))
    costs = (lengths + classes + learner.saved_size(classes, lengths))[origin].cumsum()
    cuts = np.flatnonzero(np.diff(costs // _NUMBERS_A_CALL)) + 1
    run = _RunInParts(learner, steps, target)
    for first, last in pairwise([0, *cuts.tolist(), len(origin)]):
        run.take(origin[first:last], left_out[first:last])

    outcome, log_odds = run.outcome(), np.concatenate(run.log_odds)
    reasons: dict[int, Reasons] = {}
    for step in explained[np.isfinite(log_odds[firsts[explained]])].tolist():
        contributions = log_odds[firsts[step]] - log_odds[firsts[step] + 1 : firsts[step + 1]]
        reasons[step] = _largest(steps.rows, steps.row[step], contributions, count)
    return outcome, [reasons.get(step) for step in asked.tolist()]


def _largest(rows: Rows, row: int, contributions: Floats, count: int | None) -> Reasons:
    moved = [
        (_name(rows, rows.starts[row] + place), size)
        for place, size in enumerate(contributions.tolist())
        if size
    ]
    return sorted(moved, key=lambda reason: (-abs(reason[1]), reason[0]))[:count]


def _name(rows: Rows, cell: int) -> str:
    """A word, or another member of a set, is named after its feature."""
    key = int(rows.keys[cell]) & ~CATEGORY_MASK
    name = rows.names.get(key, f"{key:x}")
    if rows.texts is not None and is_member(rows.keys[cell], rows.values[cell]):
        return f"{name}: {rows.texts[cell]}"
    return name


class _RunInParts:
    """Takes the steps and their variants a part at a time, and gathers the outcome of the steps alone."""

    def __init__(self, learner: Learner, steps: Steps, target: str | None) -> None:
        self._learner, self._steps, self._target = learner, steps, target
        self._saved = grown(steps.saved, (len(steps.rows), steps.saved.shape[1]))
        self._targets = np.full(len(steps.row), _NONE)  # per step, the class that is explained
        self._parts: list[tuple[Floats, Ints, Ints]] = []
        self._signals: list[Signal] = []
        self.log_odds: list[
            Floats
        ] = []  # per step or variant, or the expected values; NaN where there are none

    def take(self, origin: Ints, left_out: Ints) -> None:
        """`origin` is the step that each one is or varies, and `left_out` the cell that a variant lacks."""
        steps, is_real = self._steps, left_out == _NONE
        row, label = steps.row[origin], steps.label[origin]
        used, places = np.unique(row[is_real], return_inverse=True)
        rows = Rows.concatenate(
            [steps.rows.take(used), _without(steps.rows.take(row[~is_real]), left_out[~is_real])]
        )
        row[is_real], row[~is_real] = places, np.arange(len(used), len(rows))
        previous = None if steps.previous is None else steps.previous[origin]
        ids = None if steps.ids is None else grown(steps.ids[used], (len(rows),))
        outcome = self._learner.run(Steps(rows, self._saved[used], row, label, steps.names, previous, ids))

        if outcome.saved.shape[1] > self._saved.shape[1]:
            self._saved = grown(self._saved, (len(self._saved), outcome.saved.shape[1]))
        self._saved[used, : outcome.saved.shape[1]] = outcome.saved[: len(used)]
        predicts = label == PREDICT
        real = is_real[predicts]
        self._parts.append((outcome.probabilities[real], outcome.known[real], outcome.versions[real]))
        self._signals += [
            Signal(int(origin[one.step]), one.kind, one.version, one.layers, one.nodes)
            for one in outcome.signals
        ]
        log_odds = np.full(len(origin), np.nan)
        if self._learner.target == NUMBER:
            log_odds[predicts] = np.where(outcome.known > 0, outcome.probabilities[:, 0], np.nan)
        elif self._learner.classes:
            log_odds[predicts] = self._target_log_odds(outcome, origin[predicts], real)
        self.log_odds.append(log_odds)

    def _target_log_odds(self, outcome: Outcome, origin: Ints, is_real: Flags) -> Floats:
        classes, probabilities = self._learner.classes, outcome.probabilities
        if self._target is None:
            self._targets[origin[is_real]] = probabilities[is_real].argmax(axis=1)
        elif self._target in classes:
            self._targets[origin[is_real]] = classes.index(self._target)
        targets = self._targets[origin]
        is_target = np.arange(len(classes)) == targets[:, None]
        # The other classes are summed one by one: 1 − p would lose a small sum, and numpy's order of addition
        # depends on the number of columns.
        for_it, against = (
            np.maximum(np.where(chosen, probabilities, 0.0).cumsum(axis=1)[:, -1], _LEAST_PROBABILITY)
            for chosen in (is_target, ~is_target)
        )
        has_odds = (outcome.known > 1) & (targets != _NONE) & (targets < outcome.known)
        return np.where(has_odds, np.log(for_it / against), np.nan)

    def outcome(self) -> Outcome:
        classes = NUMBER_OUTPUTS if self._learner.target == NUMBER else len(self._learner.classes)
        probabilities, known, versions = zip(*self._parts, strict=True)
        padded = np.concatenate([grown(part, (len(part), classes)) for part in probabilities])
        return Outcome(padded, np.concatenate(known), np.concatenate(versions), self._saved, self._signals)


def _without(rows: Rows, left_out: Ints) -> Rows:
    """Each row without its cell at that position."""
    cells = rows.starts[:-1] + left_out
    starts = rows.starts - np.arange(len(rows.starts))
    return Rows(starts, np.delete(rows.keys, cells), np.delete(rows.values, cells), rows.names)
