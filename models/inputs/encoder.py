"""From raw rows to a network's inputs. Only learn steps change the encoder.

A number gets an input, scaled online, the first time that it is learned. So do a text feature's first few
categories, one-hot. Its later ones must recur first, so a column of ids takes next to no inputs. Categories
get at most half of all inputs. A missing or unknown value is 0, which for a number is its mean.
"""

import math
from typing import NamedTuple

import numpy as np

from driftline.models.base.settings import Settings
from driftline.models.base.steps import PREDICT
from driftline.models.inputs.rows import CATEGORY_MASK, Rows
from driftline.models.inputs.scaling import SCALE, observe, standardise
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import Array
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.storage.container import Tree

_CATEGORY = np.uint64(CATEGORY_MASK)
_CATEGORIES_AT_ONCE = 4
_SIGHTINGS = 3
_CANDIDATES, _PLACES_TO_TRY = 1_024, 8
_LARGEST_UNSCALED = 1e6

_WIDTH, _CATEGORIES, _LOST_FEATURES, _LOST_CATEGORIES, _ROWS = range(5)


class _Vocabulary(NamedTuple):
    keys: Keys  # per input
    slots: Ints  # a hash table from a key to its input, or -1
    candidates: Keys  # categories seen lately that have no input yet
    sightings: Ints  # per candidate
    counts: Ints  # indexed by _WIDTH and the like
    max_categories: int


class Encoder:
    def __init__(self, settings: Settings) -> None:
        self._scaled = settings.scaling == "standard"
        self._scales = np.zeros(settings.max_inputs, SCALE)
        self._vocabulary = _Vocabulary(
            keys=np.zeros(settings.max_inputs, np.uint64),
            slots=np.full(2 << settings.max_inputs.bit_length(), -1, np.int64),
            candidates=np.zeros(_CANDIDATES, np.uint64),
            sightings=np.zeros(_CANDIDATES, np.int64),
            counts=np.zeros(5, np.int64),
            max_categories=settings.max_categories,
        )
        self._widened = False

    @property
    def width(self) -> int:
        return int(self._vocabulary.counts[_WIDTH])

    @property
    def keys(self) -> Keys:
        return self._vocabulary.keys[: self.width]

    @property
    def overflow(self) -> dict[str, int]:
        counts = self._vocabulary.counts
        return {"features": int(counts[_LOST_FEATURES]), "categories": int(counts[_LOST_CATEGORIES])}

    def encode(self, rows: Rows, row: Ints, label: Ints) -> Floats32:
        """The inputs of each step, up to the first that adds an input. The next call must start with that."""
        inputs = np.empty((len(row), self.width), np.float32)
        cells = _plain(rows.starts), _plain(rows.keys), _plain(rows.values)
        done = _encode(
            self._vocabulary, self._scales, self._scaled, self._widened, *cells, row, label, inputs
        )
        self._widened = done < len(row)
        return inputs[:done]

    def state(self) -> Tree:
        kept = {name: getattr(self._vocabulary, name) for name in ("candidates", "sightings", "counts")}
        return {**kept, "keys": self.keys, "scales": self._scales[: self.width]}

    def restore(self, state: Tree) -> None:
        for name in ("candidates", "sightings", "counts", "keys"):
            getattr(self._vocabulary, name)[: len(state[name])] = state[name]
        self._scales[: self.width] = state["scales"]
        _index(self._vocabulary.slots, self.keys)


def _plain(array: Array) -> Array:
    """numba would compile anew for an array that is read-only or has gaps."""
    return array if array.flags.carray else array.copy()


@inlined
def _mix(key: np.uint64) -> int:
    return np.int64((key ^ (key >> np.uint64(32))) & np.uint64(0x7FFFFFFF))  # type: ignore[return-value]


@kernel
def _slot(slots: Ints, keys: Keys, key: np.uint64) -> int:
    """Where `key` is, or else where it would go."""
    slot = _mix(key) & (len(slots) - 1)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _index(slots: Ints, keys: Keys) -> None:
    for column in range(len(keys)):
        slots[_slot(slots, keys, keys[column])] = column


@kernel
def _encode(
    vocabulary: _Vocabulary,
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
    slots, known, counts = vocabulary.slots, vocabulary.keys, vocabulary.counts
    for step in range(len(row)):
        first, last = starts[row[step]], starts[row[step] + 1]
        learning = label[step] != PREDICT
        if learning and not (step == 0 and first_is_admitted):
            strangers = 0
            for cell in range(first, last):
                strangers += slots[_slot(slots, known, keys[cell])] < 0 and math.isfinite(values[cell])
            if strangers and _admit(vocabulary, keys[first:last], values[first:last], strangers):
                return step
        counts[_ROWS] += learning
        for column in range(inputs.shape[1]):
            inputs[step, column] = 0.0
        for cell in range(first, last):
            column, value = slots[_slot(slots, known, keys[cell])], values[cell]
            if column < 0 or not math.isfinite(value):
                continue
            if scaled and not keys[cell] & _CATEGORY:
                if learning:
                    observe(scales[column], value)
                value = standardise(scales[column], value, counts[_ROWS])
            inputs[step, column] = min(max(value, -_LARGEST_UNSCALED), _LARGEST_UNSCALED)
    return len(row)


@kernel
def _admit(vocabulary: _Vocabulary, keys: Keys, values: Floats, strangers: int) -> bool:
    """Give inputs to a row's unknown keys, in key order. Whether any got one."""
    slots, known, counts = vocabulary.slots, vocabulary.keys, vocabulary.counts
    width = counts[_WIDTH]
    queue, queued = np.empty(strangers, np.uint64), 0
    for cell in range(len(keys)):
        if slots[_slot(slots, known, keys[cell])] < 0 and math.isfinite(values[cell]):
            place = queued  # an insertion sort compiles seconds sooner than numpy's
            while place > 0 and queue[place - 1] > keys[cell] and width < len(known):
                queue[place] = queue[place - 1]
                place -= 1
            queue[place] = keys[cell]
            queued += 1
    for key in queue:
        slot = _slot(slots, known, key)
        if slots[slot] >= 0:
            continue
        if counts[_WIDTH] == len(known):
            counts[_LOST_CATEGORIES if key & _CATEGORY else _LOST_FEATURES] += 1
        elif not key & _CATEGORY or _earns_input(vocabulary, key):
            slots[slot], known[counts[_WIDTH]] = counts[_WIDTH], key
            counts[_WIDTH] += 1
            counts[_CATEGORIES] += 1 if key & _CATEGORY else 0
    return bool(counts[_WIDTH] > width)


@kernel
def _earns_input(vocabulary: _Vocabulary, category: np.uint64) -> bool:
    known, counts = vocabulary.keys, vocabulary.counts
    siblings = 0
    for column in range(counts[_WIDTH]):
        siblings += (known[column] ^ category) <= _CATEGORY and (known[column] & _CATEGORY) > 0
    if siblings >= vocabulary.max_categories or 2 * counts[_CATEGORIES] >= len(known):
        counts[_LOST_CATEGORIES] += 1
        return False
    if siblings < _CATEGORIES_AT_ONCE:
        return True
    place = _candidate_place(vocabulary, category)
    if vocabulary.candidates[place] != category:
        counts[_LOST_CATEGORIES] += vocabulary.sightings[place]
        vocabulary.candidates[place], vocabulary.sightings[place] = category, 0
    vocabulary.sightings[place] = (vocabulary.sightings[place] + 1) % _SIGHTINGS
    return bool(vocabulary.sightings[place] == 0)


@inlined
def _candidate_place(vocabulary: _Vocabulary, category: np.uint64) -> int:
    """Where the category waits, else a free place, else the place whose turn it is to be taken over."""
    first = _mix(category)
    chosen = (first + vocabulary.counts[_ROWS] % _PLACES_TO_TRY) % _CANDIDATES
    for offset in range(_PLACES_TO_TRY):
        place = (first + offset) % _CANDIDATES
        if vocabulary.candidates[place] == category:
            return place
        if vocabulary.sightings[place] == 0:
            chosen = place
    return int(chosen)
