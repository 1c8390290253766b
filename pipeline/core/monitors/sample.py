"""A small sample of the latest rows, on which to ask the model which features it uses."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Self

import numpy as np

from driftline.models.base.learner import BaseLearner
from driftline.models.base.protocol import Learner
from driftline.models.base.reasons import run_with_reasons
from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.inputs.limits import shown
from driftline.models.inputs.rows import CATEGORY_MASK, Rows, starts_of
from driftline.models.numeric.arrays import Floats, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.monitors.inputs.features import SAMPLE_EVERY
from driftline.pipeline.core.monitors.status import Finding

_MAX_ROWS = 64
_MAX_CELLS = 1_024  # Each costs a prediction. A single row may have more.
_LATEST_ROWS = 4
_MOST_NAMES = 5


def feature_keys(rows: Rows) -> set[int]:
    """Of the features that have a value in any of these rows."""
    return set((rows.keys[np.isfinite(rows.values)] & ~np.uint64(CATEGORY_MASK)).tolist())


def _texts_and_numbers(keys: Keys) -> tuple[set[int], set[int]]:
    """The features that have categories among these keys, and those that have numbers."""
    features = keys & ~np.uint64(CATEGORY_MASK)
    return set(features[features != keys].tolist()), set(features[features == keys].tolist())


class RowSample:
    def __init__(self) -> None:
        self._rows: deque[tuple[Keys, Floats]] = deque(maxlen=_MAX_ROWS)

    def observe(self, rows: Rows, first_number: int) -> None:
        sampled = range(-first_number % SAMPLE_EVERY, len(rows), SAMPLE_EVERY)
        for row in sampled[-_MAX_ROWS:]:
            cells = slice(rows.starts[row], rows.starts[row + 1])
            self._rows.append((rows.keys[cells].copy(), rows.values[cells].copy()))
        if sampled:
            size = sum(len(keys) for keys, _ in self._rows)
            while size > _MAX_CELLS and len(self._rows) > 1:
                size -= len(self._rows.popleft()[0])

    def rows(self, count: int = _MAX_ROWS) -> Rows:
        """The latest `count`."""
        if not self._rows:
            return Rows.empty()
        keys, values = zip(*list(self._rows)[-count:], strict=True)
        return Rows(starts_of([len(row) for row in keys]), np.concatenate(keys), np.concatenate(values))

    def lost_features(self, learner: Learner, names: Mapping[int, str]) -> list[Finding]:
        """A finding if most of the model's features have given way to others, or one of its codes to numbers.

        Absence alone is not enough, because features may be rare. The input monitors see a field that vanishes.
        """
        learned, present = set(learner.feature_keys().tolist()), feature_keys(self.rows(_LATEST_ROWS))
        shared = len(learned & present)
        if 2 * shared >= min(len(learned), len(present)):
            return self._lost_codes(learner, names)
        detail = (
            f"The latest rows have only {shared} of the {len(learned)} features that the model was trained on. "
            "Do they have the same names? `driftline check` shows how they are read."
        )
        return [Finding("features_lost", None, None, detail)]

    def _lost_codes(self, learner: Learner, names: Mapping[int, str]) -> list[Finding]:
        if not isinstance(learner, BaseLearner):
            return []
        rows = self.rows(_LATEST_ROWS)
        texts, numbers = _texts_and_numbers(learner.input_keys())
        new_texts, new_numbers = _texts_and_numbers(rows.keys[np.isfinite(rows.values)])
        changed = (texts - numbers) & (new_numbers - new_texts)
        if not (lost := sorted(name for key, name in names.items() if key in changed)):
            return []
        detail = (
            f"The model knows {', '.join(map(shown, lost[:_MOST_NAMES]))} only as categories, and the latest rows "
            "have numbers there. If those are codes, give them to --categorical."
        )
        return [Finding("features_lost", None, None, detail)]

    def importances(self, learner: Learner, names: Mapping[int, str]) -> dict[str, float]:
        """Each feature's share of the contributions to the sample's predictions. Empty if there are none."""
        rows = replace(self.rows(), names=names)
        if not 0 < len(rows.keys) <= 2 * _MAX_CELLS:
            return {}
        steps = Steps(rows, NOTHING_SAVED, np.arange(len(rows)), np.full(len(rows), PREDICT), [])
        sizes: defaultdict[str, float] = defaultdict(float)
        for reasons in run_with_reasons(learner, steps, None)[1]:
            for name, contribution in reasons or ():
                sizes[name] += abs(contribution)
        total = sum(sizes.values())
        return {name: size / total for name, size in sizes.items()}

    def state(self) -> Tree:
        rows = self.rows()
        return {"lengths": np.diff(rows.starts), "keys": rows.keys, "values": rows.values}

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        starts = starts_of(stored["lengths"].array(np.int64, None, least=0, most=2**24))
        keys = stored["keys"].array(np.uint64, starts[-1])
        values = stored["values"].array(np.float64, starts[-1], finite=False)
        sample = cls()
        sample._rows.extend((keys[start:end], values[start:end]) for start, end in pairwise(starts))
        return sample
