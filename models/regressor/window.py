"""A random sample of the rows that were learned, in random order, from which the trees and the nodes learn.

Once it is full, a new row replaces any one, so older rows are rarer. A row's error is `amount − count · prediction`.
A label has the amount `count · label`. A revision is a row of its own, whose amount is the change and whose count is 0.
"""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.regressor.fields import LARGEST_VALUE, MISSING
from driftline.models.regressor.heads import LARGEST_SUM
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

# SCORE is the sum of the present trees. The offsets are the effects of the row's categories when it was learned.
FACTS = ("additive_offset", "multiplicative_offset", "amount", "count", "score")
AMOUNT, COUNT, SCORE = range(2, len(FACTS))
_FLOATS, _LEAST_ROWS, _MOST_ROWS = 3 << 19, 2_000, 32_000


class Window(NamedTuple):
    values: Floats32  # [input, row], for the trees
    inputs: Floats32  # [row, input], for the layers
    facts: Floats32  # [fact, row]
    versions: Ints  # per row, the learner's when it came in
    used: Ints  # one number

    @classmethod
    def empty(cls) -> Self:
        values, facts = np.zeros((0, 0), np.float32), np.zeros((len(FACTS), 0), np.float32)
        return cls(values, values, facts, np.zeros(0, np.int64), np.zeros(1, np.int64))

    def widened(self, inputs: int) -> "Window":
        """It holds fewer of wider rows. Its memory is touched only as it fills."""
        size = min(max(_FLOATS // (2 * inputs + len(FACTS) + 2) // 1_000 * 1_000, _LEAST_ROWS), _MOST_ROWS)
        if (inputs, size) == self.values.shape:
            return self
        rows = min(int(self.used[0]), size)
        values = grown(self.values[:, :rows], (inputs, size))
        values[len(self.values) :, :rows] = MISSING
        return Window(
            values,
            grown(self.inputs[:rows], (size, inputs)),
            grown(self.facts[:, :rows], (len(FACTS), size)),
            grown(self.versions[:rows], (size,)),
            np.array([rows]),
        )

    def reset_input(self, column: int) -> None:
        self.values[column, : self.used[0]], self.inputs[: self.used[0], column] = MISSING, 0.0

    def state(self) -> Tree:
        rows = self.used[0]
        arrays = {
            "values": self.values[:, :rows],
            "inputs": self.inputs[:rows],
            "versions": self.versions[:rows],
        }
        return arrays | dict(zip(FACTS, self.facts[:, :rows], strict=True))

    def restore(self, stored: Stored) -> None:
        """Fill a window of the right width."""
        versions, inputs = stored["versions"].array(np.int64, None), len(self.values)
        stored.require(len(versions) <= len(self.versions), f"cannot have {len(versions)} rows")
        rows = self.used[0] = len(versions)
        self.versions[:rows] = versions
        self.values[:, :rows] = stored["values"].array(
            np.float32, inputs, rows, least=2 * MISSING, most=2 * LARGEST_VALUE
        )
        self.inputs[:rows] = stored["inputs"].array(np.float32, rows, inputs, least=-100, most=100)
        for fact, name in enumerate(FACTS):
            least = 0.0 if fact == COUNT else -LARGEST_SUM
            self.facts[fact, :rows] = stored[name].array(np.float32, rows, least=least, most=LARGEST_SUM)


@inner_kernel
def add_row(window: Window, values: Floats32, inputs: Floats32, version: int, generator: Keys) -> int:
    """Returns the row's place, whose facts the caller fills in."""
    used = window.used[0]
    place = int(uniform(generator) * min(used + 1, len(window.versions)))
    if used < len(window.versions):
        _move_row(window, place, used)
        window.used[0] += 1
    for i in range(len(values)):
        window.values[i, place], window.inputs[place, i] = values[i], inputs[i]
    window.versions[place] = version
    return place


@inner_kernel
def skill_kept(window: Window, cut: int, mean: float) -> float:
    """The share of the labels' variance that the trees explain since the version `cut`, over the share before it."""
    old_loss = new_loss = 0.0
    old_variance = new_variance = 1e-30
    for row in range(window.used[0]):
        count = window.facts[COUNT, row]
        weight, label = (count, window.facts[AMOUNT, row] / count) if count else (0.0, 0.0)
        loss, variance = weight * (label - window.facts[SCORE, row]) ** 2, weight * (label - mean) ** 2
        if window.versions[row] < cut:
            old_loss, old_variance = old_loss + loss, old_variance + variance
        else:
            new_loss, new_variance = new_loss + loss, new_variance + variance
    return min(max(1.0 - new_loss / new_variance, 0.0) / max(1.0 - old_loss / old_variance, 0.01), 1.0)


@inner_kernel
def thin_rows(window: Window, cut: int, share: float, generator: Keys) -> None:
    """Keep this share of the rows from before the version `cut`."""
    kept = int(np.int64(0))
    for row in range(window.used[0]):
        if window.versions[row] >= cut or uniform(generator) < share:
            _move_row(window, row, kept)
            kept += 1
    window.used[0] = kept


@inner_kernel
def _move_row(window: Window, row: int, place: int) -> None:
    for i in range(len(window.values)):
        window.values[i, place], window.inputs[place, i] = window.values[i, row], window.inputs[row, i]
    for fact in range(len(window.facts)):
        window.facts[fact, place] = window.facts[fact, row]
    window.versions[place] = window.versions[row]
