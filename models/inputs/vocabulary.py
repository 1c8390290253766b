"""Which feature keys have an input of the network.

A number gets an input the first time that it is learned. So do a text feature's first few categories, one-hot.
Its later ones must recur first, so a column of ids takes next to no inputs. Categories get at most half of all
inputs. Once all are taken, a key that recurs takes over the input that has been idle longest, if that is stale.

A learner that `skips_ids` learns categories and members by other means. It gets one input for a whole set, and with
`max_categories` at 0, one for a whole text column.
"""

import math
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, is_member
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

CATEGORY = np.uint64(CATEGORY_MASK)
WHOLE_COLUMN, WHOLE_SET = CATEGORY, CATEGORY - np.uint64(1)  # the low bits of such an input's key
_CATEGORIES_AT_ONCE = 4
_SIGHTINGS = 3  # that make a key recurrent
_CANDIDATES, _PLACES_TO_TRY = 1_024, 8
_STALE_AFTER = 1_000  # learned rows without the key
_is_member = inlined(is_member)

WIDTH, _CATEGORIES, LOST_FEATURES, LOST_CATEGORIES, ROWS = range(5)
_STORED_COUNTS = {"rows": ROWS, "lost_features": LOST_FEATURES, "lost_categories": LOST_CATEGORIES}


class Vocabulary(NamedTuple):
    keys: Keys  # per input
    last_seen: Ints  # per input, in learned rows
    reassigned: Flags  # per input: it has a new key, and the learner has not been told
    slots: Ints  # a hash table from a key to its input, or -1
    candidates: Keys  # a hash table of the keys seen lately that have no input yet
    sightings: Ints  # per candidate; 0 marks a free place
    counts: Ints  # indexed by WIDTH and the like
    max_categories: int
    skips_ids: bool  # a column stops getting inputs once it is seen to have more values than `max_categories`

    @classmethod
    def empty(cls, max_inputs: int, max_categories: int, skips_ids: bool = False) -> Self:
        return cls(
            keys=np.zeros(max_inputs, np.uint64),
            last_seen=np.zeros(max_inputs, np.int64),
            reassigned=np.zeros(max_inputs, np.bool_),
            slots=np.full(2 << max_inputs.bit_length(), -1, np.int64),
            candidates=np.zeros(_CANDIDATES, np.uint64),
            sightings=np.zeros(_CANDIDATES, np.int64),
            counts=np.zeros(5, np.int64),
            max_categories=max_categories,
            skips_ids=skips_ids,
        )

    def state(self) -> Tree:
        width, places = self.counts[WIDTH], self.sightings.nonzero()[0]
        return {
            "keys": self.keys[:width],
            "last_seen": self.last_seen[:width],
            "candidates": {
                "places": places,
                "keys": self.candidates[places],
                "sightings": self.sightings[places],
            },
            **{name: int(self.counts[place]) for name, place in _STORED_COUNTS.items()},
        }

    def restore(self, stored: Stored) -> None:
        """Fill an empty vocabulary."""
        for name, place in _STORED_COUNTS.items():
            self.counts[place] = stored[name].integer()
        keys = stored["keys"].array(np.uint64, None)
        stored["keys"].require(len(np.unique(keys)) == len(keys), "must be distinct")
        stored["keys"].require(len(keys) <= len(self.keys), "must be no more than max_inputs")
        self.counts[WIDTH], self.counts[_CATEGORIES] = len(keys), np.count_nonzero(keys & CATEGORY)
        self.keys[: len(keys)] = keys
        self.last_seen[: len(keys)] = stored["last_seen"].array(np.int64, len(keys), least=0)
        _index(self)
        candidates = stored["candidates"]
        places = candidates["places"].array(np.int64, None, least=0, most=_CANDIDATES - 1)
        self.candidates[places] = candidates["keys"].array(np.uint64, len(places))
        self.sightings[places] = candidates["sightings"].array(
            np.int64, len(places), least=1, most=_SIGHTINGS
        )


@inlined
def _hash(key: np.uint64) -> int:
    return np.int64((key ^ (key >> np.uint64(32))) & np.uint64(0x7FFFFFFF))  # type: ignore[return-value]


@inlined
def input_key(key: np.uint64, value: float, skips_ids: bool, max_categories: int) -> np.uint64:
    """The key under which a cell has its input."""
    if skips_ids and _is_member(key, value):
        return key & ~CATEGORY | WHOLE_SET
    return key | WHOLE_COLUMN if key & CATEGORY and max_categories == 0 else key


@inlined
def find_slot(slots: Ints, keys: Keys, key: np.uint64) -> int:
    """Where `key` is in the hash table, or else where it would go."""
    slot = _hash(key) & (len(slots) - 1)
    while slots[slot] >= 0 and keys[slots[slot]] != key:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def _index(vocabulary: Vocabulary) -> None:
    slots, keys = vocabulary.slots, vocabulary.keys
    for slot in range(len(slots)):
        slots[slot] = -1
    for column in range(vocabulary.counts[WIDTH]):
        slots[find_slot(slots, keys, keys[column])] = column


@kernel
def admit(vocabulary: Vocabulary, keys: Keys, values: Floats, unknown_count: int) -> bool:
    """Give inputs to a row's unknown keys, in key order. Returns whether any got one."""
    slots, known, counts = vocabulary.slots, vocabulary.keys, vocabulary.counts
    free = _free_input(vocabulary)
    unknown_keys, found = np.empty(unknown_count, np.uint64), 0
    for cell in range(len(keys)):
        if slots[find_slot(slots, known, keys[cell])] < 0 and math.isfinite(values[cell]):
            place = found  # an insertion sort compiles seconds sooner than numpy's
            while place > 0 and unknown_keys[place - 1] > keys[cell] and free >= 0:
                unknown_keys[place] = unknown_keys[place - 1]
                place -= 1
            unknown_keys[place] = keys[cell]
            found += 1
    changed = False
    for key in unknown_keys:
        if slots[find_slot(slots, known, key)] >= 0:
            continue
        if free < 0:
            _count_lost(counts, key, 1)
        elif _earns_input(vocabulary, key):
            _assign(vocabulary, free, key)
            free, changed = _free_input(vocabulary), True
    return changed


@kernel
def _free_input(vocabulary: Vocabulary) -> int:
    """The next unused input, else the one that has been idle longest if it is stale, else -1."""
    last_seen, counts = vocabulary.last_seen, vocabulary.counts
    if counts[WIDTH] < len(last_seen):
        return int(counts[WIDTH])
    oldest = 0
    for column in range(len(last_seen)):
        oldest = column if last_seen[column] < last_seen[oldest] else oldest
    return oldest if counts[ROWS] - last_seen[oldest] >= _STALE_AFTER else -1


@kernel
def _assign(vocabulary: Vocabulary, column: int, key: np.uint64) -> None:
    slots, known, counts = vocabulary.slots, vocabulary.keys, vocabulary.counts
    counts[_CATEGORIES] += int((key & CATEGORY) > 0) - int((known[column] & CATEGORY) > 0)
    known[column], vocabulary.last_seen[column] = key, counts[ROWS]
    if column == counts[WIDTH]:
        slots[find_slot(slots, known, key)] = column
        counts[WIDTH] += 1
    else:
        vocabulary.reassigned[column] = True
        _index(vocabulary)


@kernel
def _earns_input(vocabulary: Vocabulary, key: np.uint64) -> bool:
    known, counts = vocabulary.keys, vocabulary.counts
    is_full, siblings = counts[WIDTH] == len(known), 0
    if key & CATEGORY and not (vocabulary.skips_ids and key & CATEGORY >= WHOLE_SET):
        for column in range(counts[WIDTH]):
            siblings += (known[column] ^ key) <= CATEGORY and (known[column] & CATEGORY) > 0
        if siblings >= vocabulary.max_categories or 2 * counts[_CATEGORIES] >= len(known):
            _count_lost(counts, key, 1)
            return False
    if siblings < _CATEGORIES_AT_ONCE and not is_full:
        return True
    candidates, sightings, place = (
        vocabulary.candidates,
        vocabulary.sightings,
        _candidate_place(vocabulary, key),
    )
    if is_full:
        _count_lost(counts, key, 1)
    elif candidates[place] != key:  # while there is room, a value counts as lost only if it does not recur
        _count_lost(counts, candidates[place], sightings[place])
    sightings[place] = (sightings[place] + 1) % _SIGHTINGS if candidates[place] == key else 1
    candidates[place] = key
    if sightings[place] == 0 and vocabulary.skips_ids and siblings >= _CATEGORIES_AT_ONCE:
        for other in range(_CANDIDATES):
            siblings += sightings[other] > 0 and (candidates[other] ^ key) <= CATEGORY
            if siblings >= vocabulary.max_categories:
                return False
    return bool(sightings[place] == 0)


@inlined
def _count_lost(counts: Ints, key: np.uint64, values: int) -> None:
    counts[LOST_CATEGORIES if key & CATEGORY else LOST_FEATURES] += values


@inlined
def _candidate_place(vocabulary: Vocabulary, key: np.uint64) -> int:
    """Where the key waits, else a free place, else the place whose turn it is to be taken over."""
    first = _hash(key)
    chosen = (first + vocabulary.counts[ROWS] % _PLACES_TO_TRY) % _CANDIDATES
    for offset in range(_PLACES_TO_TRY):
        place = (first + offset) % _CANDIDATES
        if vocabulary.sightings[place] == 0:
            chosen = place
        elif vocabulary.candidates[place] == key:
            return place
    return int(chosen)
