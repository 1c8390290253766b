"""A base class for a learner that is written in plain Python, one row at a time."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping

from driftline.models.base.classifier import Classifier
from driftline.models.base.learner import Run
from driftline.models.base.segment import Change
from driftline.models.base.steps import OVERFLOWS, PREDICT, Structure
from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import CATEGORY_MASK, Rows
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Stored

Row = dict[int, float]


class RowLearner(Classifier):
    """Give a subclass a `name` and the four methods below. It then works wherever a built-in learner does.

    A row maps keys to values, in the order of the keys. A number has the key `feature_key(name)`. Text has the
    key `category_key(name, text)` and the value 1. A missing value is left out.
    """

    @abstractmethod
    def predict_one(self, row: Row) -> Mapping[str, float]:
        """A weight of 0 or more for any of `self.classes`. They are scaled to sum to 1. Change nothing here."""

    @abstractmethod
    def learn_one(self, row: Row, label: str) -> None:
        """Learn one row. `label` is already in `self.classes`."""

    @abstractmethod
    def get_state(self) -> Tree:
        """All that has been learned, in dicts with text keys, lists, JSON values and numeric arrays."""

    @abstractmethod
    def set_state(self, state: Tree) -> None:
        """Make a new learner continue from what `get_state` gave."""

    def structure(self) -> Structure:
        return Structure(0, 0, 0, (), (), dict.fromkeys(OVERFLOWS, 0) | {"classes": self._lost_labels})

    def _take(self, run: Run, first: int, last: int) -> Iterable[Change]:
        for step in range(first, last):
            row, label = _as_dict(run.rows, run.row[step]), run.label[step]
            if label == PREDICT:
                run.probabilities[step, : len(self.classes)] = self._as_probabilities(self.predict_one(row))
            else:
                self.learn_one(row, self.classes[label])
                self.version += 1
        return ()

    def _as_probabilities(self, said: Mapping[str, float]) -> list[float]:
        weights = [said.get(name, 0.0) for name in self.classes]
        total = sum(weights)
        if not (min(weights) >= 0 and total < math.inf and said.keys() <= set(self.classes)):
            raise DriftlineError(
                f"The learner {self.name} predicted {said!r:.200}. Its predict_one must give finite weights of 0 "
                "or more, by the names in self.classes."
            )
        return [weight / total if total else 1 / len(weights) for weight in weights]

    def _stored_parts(self) -> Tree:
        return {"state": self.get_state()}

    def _restore_parts(self, stored: Stored) -> None:
        try:
            self.set_state(stored["state"].value)
        except ArchiveError:
            raise
        except Exception as error:
            raise ArchiveError(
                f"holds a state that the learner {self.name} cannot read ({type(error).__name__}: {error})"
            ) from error


def _as_dict(rows: Rows, row: int) -> Row:
    span = slice(rows.starts[row], rows.starts[row + 1])
    cells = zip(rows.keys[span].tolist(), rows.values[span].tolist(), strict=True)
    return {
        key: 1.0 if key & CATEGORY_MASK else value for key, value in sorted(cells) if math.isfinite(value)
    }
