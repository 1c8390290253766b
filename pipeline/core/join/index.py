"""The ids that a task knows: a hash table whose entries also stand in queues, in order of arrival.

An entry's slot is its position in `entries`, and stays the same while it moves between queues. Each queue is a ring
of links through a slot of its own, so the first four slots hold no entry. Ids are kept as 64-bit hashes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Ints, Records
from driftline.models.numeric.jit import inlined, kernel
from driftline.models.numeric.simd import prefetch

WAITING = 0  # a row that waits for its label, or for its window's end
EARLY = 1  # a label that waits for its row
SETTLED = 2  # an id that is finished with, remembered to recognise repeats
FREE = 3
QUEUES = (WAITING, EARLY, SETTLED)
NONE = -1
LINKS = [(link, "i4") for link in ("older", "newer", "chain")]

_ENTRY = np.dtype(
    [
        ("id", "u8"),
        ("time", "i8"),  # its own event time; once settled, when that was
        ("arrival", "i8"),  # the stream time when it came
        ("label_time", "i8"),
        ("number", "i8"),  # a row's, among those predicted. The other queues count their own entries.
        ("home", "i8"),  # its place in a page, or NONE if no page has it as it is: see store/
        ("deadline", "i8"),  # the last moment of its wait
        ("due", "i8"),  # the deadline, or the earlier time at which a row gets a provisional label
        ("label", "i8"),  # any number but NONE. The join only compares labels for equality.
        ("learned", "i8"),  # the label that the models were last given for it, which may be the default
        ("revised", "i8"),  # the one before that, which a rewind brings back
        ("size", "i4"),  # the bytes that a waiting row counts for
        ("queue", "i1"),
        ("is_ignored", "?"),  # whether --ignore-labels covers its label
        ("heap_position", "i4"),
        *LINKS,
    ],
    align=True,
)


class JoinIndex(NamedTuple):
    entries: Records
    buckets: NDArray[np.int32]  # each starts a chain of entries; their number is a power of two
    lengths: Ints  # per queue
    heap: NDArray[np.int32]  # the WAITING and EARLY slots, by `due`: see deadlines.py
    heap_size: Ints  # one number


def new_index(entry: np.dtype[np.void] = _ENTRY) -> JoinIndex:
    """Another kind of entry needs an `id`, a `queue` and the LINKS."""
    entries = np.zeros(FREE + 1, entry)
    entries["queue"] = FREE
    entries["older"] = entries["newer"] = np.arange(FREE + 1)
    lengths, heap = np.zeros(FREE + 1, np.int64), np.zeros(FREE + 1, np.int32)
    return JoinIndex(entries, np.full(1, NONE, np.int32), lengths, heap, np.zeros(1, np.int64))


def with_capacity(index: JoinIndex, count: int) -> JoinIndex:
    """The index, grown if it has fewer than `count` free slots."""
    if index.lengths[FREE] >= count:
        return index
    first_new = len(index.entries)
    # In place and by little, so that a large index is never in memory twice.
    for array in (index.entries, index.heap):
        array.resize(first_new + count + first_new // 16, refcheck=False)
    _free_from(index, first_new)
    if len(index.buckets) < len(index.entries):
        index = index._replace(buckets=np.full(1 << len(index.entries).bit_length(), NONE, np.int32))
        _hash_all(index)
    return index


def compacted(index: JoinIndex) -> tuple[JoinIndex, Ints, Ints]:
    """A copy with no free slot and an empty heap, with the entries' old slots and their new ones."""
    queues = [slots_in(index, queue) for queue in QUEUES]
    old = np.concatenate(queues)
    copy = with_capacity(new_index(), len(old))
    new = np.concatenate([add_all(copy, queue, index.entries["id"][queues[queue]]) for queue in QUEUES])
    for name in set(_ENTRY.names or ()) - dict(LINKS).keys():
        copy.entries[name][new] = index.entries[name][old]
    return copy, old, new


@kernel
def slots_in(index: JoinIndex, queue: int) -> Ints:
    slots = np.empty(index.lengths[queue], np.int64)
    slot = queue
    for position in range(len(slots)):
        slot = slots[position] = index.entries[slot]["newer"]
    return slots


@inlined
def oldest(index: JoinIndex, queue: int) -> int:
    return int(index.entries[queue]["newer"])


@inlined
def find(index: JoinIndex, id_hash: np.uint64) -> int:
    slot = index.buckets[_bucket(index, id_hash)]
    while slot != NONE and index.entries[slot]["id"] != id_hash:
        slot = index.entries[slot]["chain"]
    return int(slot)


@inlined
def prefetch_ids(index: JoinIndex, soon: np.uint64, later: np.uint64) -> None:
    """Start to load what `find` will read for two coming ids. An entry can be loaded only once its bucket has been."""
    prefetch(index.buckets, _bucket(index, later))
    slot = index.buckets[_bucket(index, soon)]
    prefetch(index.entries, slot)
    prefetch(index.entries, slot + 1)  # an entry lies across two lines of the cache


@inlined
def add(index: JoinIndex, queue: int, id_hash: np.uint64) -> int:
    slot = insert(index, queue, id_hash)
    entry = index.entries[slot]
    entry["label"] = entry["learned"] = entry["revised"] = entry["home"] = NONE
    entry["label_time"] = entry["size"] = 0
    entry["is_ignored"] = False
    return slot


@inlined
def insert(index: JoinIndex, queue: int, id_hash: np.uint64) -> int:
    """The entry's other fields are those of the slot's last entry."""
    slot = oldest(index, FREE)
    index.entries[slot]["id"] = id_hash
    _hash(index, slot)
    move(index, slot, queue)
    return slot


@inlined
def forget(index: JoinIndex, slot: int) -> None:
    entries = index.entries
    bucket = _bucket(index, entries[slot]["id"])
    before = index.buckets[bucket]
    if before == slot:
        index.buckets[bucket] = entries[slot]["chain"]
    else:
        while entries[before]["chain"] != slot:
            before = entries[before]["chain"]
        entries[before]["chain"] = entries[slot]["chain"]
    move(index, slot, FREE)


@inlined
def move(index: JoinIndex, slot: int, queue: int) -> None:
    """Make an entry the newest of a queue."""
    entry = index.entries[slot]
    index.entries[entry["older"]]["newer"] = entry["newer"]
    index.entries[entry["newer"]]["older"] = entry["older"]
    index.lengths[entry["queue"]] -= 1
    _link(index, slot, queue)


@inlined
def _link(index: JoinIndex, slot: int, queue: int) -> None:
    entry, ring = index.entries[slot], index.entries[queue]
    entry["queue"], entry["older"], entry["newer"] = queue, ring["older"], queue
    index.entries[ring["older"]]["newer"] = slot
    ring["older"] = slot
    index.lengths[queue] += 1


@inlined
def _bucket(index: JoinIndex, id_hash: np.uint64) -> int:
    return int(np.int64(id_hash) & (len(index.buckets) - 1))


@inlined
def _hash(index: JoinIndex, slot: int) -> None:
    bucket = _bucket(index, index.entries[slot]["id"])
    index.entries[slot]["chain"] = index.buckets[bucket]
    index.buckets[bucket] = slot


@inlined
def _hash_all(index: JoinIndex) -> None:
    for slot in range(len(index.entries)):
        if index.entries[slot]["queue"] != FREE:
            _hash(index, slot)


@inlined
def _free_from(index: JoinIndex, first: int) -> None:
    for slot in range(first, len(index.entries)):
        _link(index, slot, FREE)


@kernel
def find_all(index: JoinIndex, id_hashes: NDArray[np.uint64]) -> Ints:
    slots = np.empty(len(id_hashes), np.int64)
    for position in range(len(slots)):
        slots[position] = find(index, id_hashes[position])
    return slots


@kernel
def move_all(index: JoinIndex, slots: Ints, queue: int) -> None:
    for slot in slots:
        move(index, slot, queue)


@kernel
def add_all(index: JoinIndex, queue: int, id_hashes: NDArray[np.uint64]) -> Ints:
    """Append new ids to a queue, and give their slots. Stops before an id that is already there."""
    slots = np.empty(len(id_hashes), np.int64)
    for position in range(len(slots)):
        if find(index, id_hashes[position]) != NONE:
            return slots[:position]
        slots[position] = insert(index, queue, id_hashes[position])
    return slots
