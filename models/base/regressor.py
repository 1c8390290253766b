"""What learners of numbers share: reading the labels, and the calls on tables."""

from typing import Any, Self

import numpy as np

from driftline.models.base.interrupts import ctrl_c_deferred
from driftline.models.base.learner import BaseLearner
from driftline.models.base.registry import NUMBER
from driftline.models.base.segment import KINDS
from driftline.models.base.steps import (
    NOT_REVISED,
    NOTHING_SAVED,
    NUMBER_OUTPUTS,
    PREDICT,
    Outcome,
    Signal,
    Steps,
    label_numbers,
    number_labels,
)
from driftline.models.errors import BadInputError
from driftline.models.numeric.arrays import Floats


class Regressor(BaseLearner):
    """An online regressor. A subclass supplies the model; this class makes a `protocol.Learner` of it."""

    target = NUMBER

    def run(self, steps: Steps) -> Outcome:
        label = np.array(steps.label, np.int64)
        previous = np.full(len(label), NOT_REVISED) if steps.previous is None else np.array(steps.previous)
        both = np.concatenate([label[label != PREDICT], previous[previous != NOT_REVISED]])
        if not np.isfinite(label_numbers(both)).all():
            raise BadInputError("A label must be a finite number. Leave that row out.")
        predicts = label == PREDICT
        versions = self.version + (~predicts).cumsum()
        run = self._new_run(steps, np.array(steps.row, np.int64), label, previous, NUMBER_OUTPUTS)
        signals = [
            Signal(step, KINDS[kind], int(versions[step]), layers, nodes)
            for step, kind, layers, nodes in self._take(run, 0, len(label))
        ]
        known = NUMBER_OUTPUTS * (versions[predicts] > 0)
        return Outcome(run.probabilities[predicts], known, versions[predicts], run.saved, signals)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Predict each row and then learn its label, in order.

        X is a 2-D array, a data frame, or a list of lists or of dicts. Text is a category, and None or NaN is
        a missing value. A label is a finite number, in any unit. After Ctrl-C, `version` says how far it got.
        """
        for rows, numbers in self.tables.labelled_batches(X, y, self, None):
            label = np.full(2 * len(rows), PREDICT)
            label[1::2] = number_labels(numbers)
            with ctrl_c_deferred():
                self.run(Steps(rows, NOTHING_SAVED, np.arange(len(label)) // 2, label, ()))
        return self

    def predict(self, X: Any) -> Floats:
        """The expected value of each row's label; NaN until a label has been learned."""
        return self._outputs(X)[:, 0]

    def predict_quantiles(self, X: Any) -> Floats:
        """For each row of X, its label's quantiles at 0.1, 0.5 and 0.9; NaN until a label has been learned."""
        return self._outputs(X)[:, 1:]

    def _outputs(self, X: Any) -> Floats:
        outputs = self._ask(X)
        return outputs if self.version else np.full_like(outputs, np.nan)
