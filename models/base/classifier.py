"""What learners of classes share: numbering the classes, and the calls on tables."""

from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.interrupts import ctrl_c_deferred
from driftline.models.base.learner import BaseLearner
from driftline.models.base.registry import CLASS
from driftline.models.base.segment import KINDS
from driftline.models.base.steps import NOT_REVISED, PREDICT, Outcome, Signal, Steps
from driftline.models.inputs.tables import predict_then_learn
from driftline.models.numeric.arrays import Floats, Ints

_BEYOND_CAP = -2


class Classifier(BaseLearner):
    """An online classifier. A subclass supplies the model; this class makes a `protocol.Learner` of it."""

    target = CLASS

    def run(self, steps: Steps) -> Outcome:
        """Take the steps in order. A label of a class beyond `max_classes` is counted and not learned."""
        label, new_classes = self._number_labels(steps)
        taken = (label != _BEYOND_CAP).nonzero()[0]
        self._lost_labels += len(label) - len(taken)
        label, classes = label[taken], len(self.classes) + len(new_classes)
        predicts = label == PREDICT
        versions = self.version + (~predicts).cumsum()
        known = np.maximum(np.maximum.accumulate(label) + 1, len(self.classes))
        previous = _number_previous(steps, [*self.classes, *new_classes])[taken]
        previous[previous >= known] = NOT_REVISED  # what was never learned cannot be taken back
        row = np.asarray(steps.row, np.int64)[taken]
        run = self._new_run(steps, row, label, previous, classes)

        # A class exists from its first label on, wherever the call began, so batching changes no result.
        first_steps = [int(np.argmax(label == number)) for number in range(len(self.classes), classes)]
        signals = []
        for span, added in zip(pairwise([0, *first_steps, len(label)]), [None, *new_classes], strict=True):
            if added is not None:
                self.classes.append(added)
            for step, kind, layers, nodes in self._take(run, *span) if self.classes else ():
                signals.append(Signal(int(taken[step]), KINDS[kind], int(versions[step]), layers, nodes))
        return Outcome(run.probabilities[predicts], known[predicts], versions[predicts], run.saved, signals)

    def _number_labels(self, steps: Steps) -> tuple[Ints, list[str]]:
        """Per step its class, PREDICT or _BEYOND_CAP; and the classes that these steps add, in order."""
        numbers = {name: number for number, name in enumerate(self.classes)}

        def look_up() -> Ints:
            table = [numbers.get(name, _BEYOND_CAP) for name in steps.names]
            return np.array([*table, PREDICT], np.int64)[steps.label]

        label = look_up()
        unknown = steps.label[label == _BEYOND_CAP]
        if not len(unknown):
            return label, []
        new_classes = list(dict.fromkeys(steps.names[index] for index in unknown.tolist()))
        del new_classes[self.settings.max_classes - len(self.classes) :]
        numbers |= {name: number for number, name in enumerate(new_classes, len(numbers))}
        return look_up(), new_classes

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels learned so far, sorted: the columns of `predict_proba`."""
        return self.tables.sorted_labels(self.classes)[0]

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Predict each row and then learn its label, in order.

        X is a 2-D array, a data frame, or a list of lists or of dicts. Text is a category, and None or NaN is
        a missing value. A label is text, a number or a boolean. After Ctrl-C, `version` says how far it got.
        """
        for rows, names in self.tables.labelled_batches(X, y, self, self.classes):
            with ctrl_c_deferred():
                self.run(predict_then_learn(rows, names))
                self.tables.keep_labels(self.classes)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        return self._probabilities(X)

    def _probabilities(self, X: Any) -> Floats:
        return self._ask(X)[:, self.tables.sorted_labels(self.classes)[1]]

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row of X; None until a label has been learned."""
        probabilities = self._probabilities(X)
        if not self.classes:
            return np.full(len(probabilities), None)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])


def _number_previous(steps: Steps, classes: list[str]) -> Ints:
    """Per step, the class that its label replaces, or NOT_REVISED."""
    if steps.previous is None:
        return np.full(len(steps.label), NOT_REVISED, np.int64)
    numbers = {name: number for number, name in enumerate(classes)}
    table = [numbers.get(name, NOT_REVISED) for name in steps.names]
    return np.array([*table, NOT_REVISED], np.int64)[steps.previous]
