"""From raw rows to a network's inputs. Only learn steps change the encoder.

A number is scaled online, and a category or a member of a set is one-hot. A missing or unknown value is 0, which for
a number is its mean. The input of a whole text column has a value that follows from the category's hash, so equal
categories are near each other. That of a whole set is the root of its size, scaled down.
"""

import math

import numpy as np

from driftline.models.base.settings import Settings
from driftline.models.base.steps import PREDICT
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.scaling import SCALE, observe, read_scales, standardise
from driftline.models.inputs.vocabulary import (
    CATEGORY,
    LOST_CATEGORIES,
    LOST_FEATURES,
    ROWS,
    WHOLE_SET,
    WIDTH,
    Vocabulary,
    admit,
    find_slot,
    input_key,
)
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import Array
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import ENCODER
from driftline.models.storage.stored import Stored, columns_of

_LARGEST_INPUT = 1e6
_MEMBER_SQUARE, _CODE_RANGE = 1 / 64, 1.0


def cells_of(rows: Rows) -> tuple[Ints, Keys, Floats]:
    """The rows' arrays, for a kernel. numba would compile anew for one that is read-only or has gaps."""
    return _plain(rows.starts), _plain(rows.keys), _plain(rows.values)


def _plain(array: Array) -> Array:
    return array if array.flags.carray else array.copy()


class Encoder:
    def __init__(self, settings: Settings) -> None:
        self._scaled = settings.scaling == "standard"
        self._scales = np.zeros(settings.max_inputs, SCALE)
        self._vocabulary = Vocabulary.empty(settings.max_inputs, settings.max_categories, settings.skips_ids)
        self._stopped_early = False

    @property
    def width(self) -> int:
        return int(self._vocabulary.counts[WIDTH])

    @property
    def keys(self) -> Keys:
        return self._vocabulary.keys[: self.width]

    @property
    def overflow(self) -> dict[str, int]:
        counts = self._vocabulary.counts
        return {"features": int(counts[LOST_FEATURES]), "categories": int(counts[LOST_CATEGORIES])}

    def encode(self, rows: Rows, row: Ints, label: Ints) -> Floats32:
        """The inputs of each step, up to the first that adds or reassigns an input.

        If it stops early, call `take_reassigned`, and start the next call with that step.
        """
        inputs = np.empty((len(row), self.width), np.float32)
        state = self._vocabulary, self._scales, self._scaled, self._stopped_early
        done = _encode(*state, *cells_of(rows), row, label, inputs)
        self._stopped_early = done < len(row)
        return inputs[:done]

    def take_reassigned(self) -> list[int]:
        """The inputs that have gone from a stale key to a new one since the last call."""
        columns = self._vocabulary.reassigned.nonzero()[0]
        self._scales[columns] = 0
        self._vocabulary.reassigned[columns] = False
        return list(columns.tolist())

    def state(self) -> Tree:
        return ENCODER.write(self._vocabulary.state() | {"scales": columns_of(self._scales[: self.width])})

    def restore(self, stored: Stored) -> None:
        stored = ENCODER.read(stored)
        self._vocabulary.restore(stored)
        self._scales[: self.width] = read_scales(stored["scales"], self.width)


@kernel
def _encode(
    vocabulary: Vocabulary,
    scales: Records,
    scaled: bool,
    first_is_admitted: bool,
    starts: Ints,
    keys: Keys,
    values: Floats,
    row: Ints,
    label: Ints,
    inputs: Floats32,
) -> int:
    slots, known, last_seen, counts = (
        vocabulary.slots,
        vocabulary.keys,
        vocabulary.last_seen,
        vocabulary.counts,
    )
    longest = 0
    for step in range(len(row)):
        longest = max(longest, starts[row[step] + 1] - starts[row[step]])
    columns = np.empty(longest, np.int64)  # per cell of a row, its input, or -1
    input_keys, skips_ids, max_categories = (
        np.empty(longest, np.uint64),
        vocabulary.skips_ids,
        vocabulary.max_categories,
    )
    for step in range(len(row)):
        first, last = starts[row[step]], starts[row[step] + 1]
        learning, unknown_count = label[step] != PREDICT, 0
        for cell in range(first, last):
            is_present = math.isfinite(values[cell])
            key = input_keys[cell - first] = input_key(keys[cell], values[cell], skips_ids, max_categories)
            column = columns[cell - first] = slots[find_slot(slots, known, key)] if is_present else -1
            unknown_count += is_present and column < 0
            if learning and column >= 0:
                last_seen[column] = counts[ROWS]
        may_admit = learning and unknown_count > 0 and not (step == 0 and first_is_admitted)
        if may_admit and admit(vocabulary, input_keys[: last - first], values[first:last], unknown_count):
            return step
        counts[ROWS] += learning
        for column in range(inputs.shape[1]):
            inputs[step, column] = 0.0
        for cell in range(first, last):
            column, value = columns[cell - first], values[cell]
            if column < 0:
                continue
            if keys[cell] & CATEGORY:
                if skips_ids and known[column] & CATEGORY == WHOLE_SET:
                    value = math.sqrt(inputs[step, column] ** 2 + _MEMBER_SQUARE)
                elif max_categories == 0:
                    value = _CODE_RANGE * ((keys[cell] & CATEGORY) / CATEGORY - 0.5)
                else:
                    value = 1.0
            elif scaled:
                if learning:
                    observe(scales[column], value)
                value = standardise(scales[column], value, counts[ROWS])
            inputs[step, column] = min(max(value, -_LARGEST_INPUT), _LARGEST_INPUT)
    return len(row)
