"""Updated rows in full, for the outcomes topic and for learning them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.pipeline.core.activity import Sent, Updates


def stacked(*matrices: Floats32 | Floats) -> Floats32:
    """The matrices one under the other, the narrower ones padded with zeros."""
    starts = list(accumulate(map(len, matrices), initial=0))
    whole = np.zeros((starts[-1], max(matrix.shape[1] for matrix in matrices)), np.float32)
    for start, matrix in zip(starts, matrices, strict=False):
        whole[start : start + len(matrix), : matrix.shape[1]] = matrix
    return whole


class ModelOutputs(NamedTuple):
    """What one model said of some rows when they arrived. A line of zeros means that it said nothing."""

    saved: Floats32  # for the learner itself
    probabilities: Floats32  # in the order of its own classes; of no width unless there are challengers

    def take(self, rows: Ints | slice) -> "ModelOutputs":
        return ModelOutputs(self.saved[rows], self.probabilities[rows])

    @staticmethod
    def concatenate(parts: Sequence["ModelOutputs"]) -> "ModelOutputs":
        return ModelOutputs(
            stacked(*(part.saved for part in parts)), stacked(*(part.probabilities for part in parts))
        )


@dataclass(frozen=True, slots=True)
class OutcomeBatch:
    """All but `classes`, `saved_layouts` and `target` are per update."""

    updates: Updates
    sent: Sent
    classes: Sequence[str]
    rows: Rows
    outputs: Mapping[str, ModelOutputs]  # by model name
    saved_layouts: Mapping[str, str]  # likewise
    packed_details: Sequence[bytes]  # empty for a row that arrived before outcomes were kept
    target: str
    added: Rows | None = None  # the features that entities added, which the details lack

    def __len__(self) -> int:
        return len(self.updates)
