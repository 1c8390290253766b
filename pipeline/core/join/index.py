"""The ids that a task knows: a hash table whose entries also stand in queues, oldest first.

An entry's slot is its index, and stays the same while it moves between queues. Each queue is a ring of links
through a slot of its own, so the first four slots hold no entry. Ids are kept as 64-bit hashes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Ints, Records
from driftline.models.numeric.jit import inlined, kernel, kernel_without_refcounts

WAITING = 0  # a row that waits for its label, or for its window's end
EARLY = 1  # a label that waits for its row
SETTLED = 2  # an id that is finished with, remembered to recognise repeats
FREE = 3
QUEUES = (WAITING, EARLY, SETTLED)

NONE = -1

# What is stored of an entry. The rest is links.
FACTS = np.dtype(
    [
        ("id", "<u8"),
        ("time", "<i8"),  # its own event time
        ("stamp", "<i8"),  # the clock on arrival
        ("size", "<i4"),  # the bytes that a waiting row counts for
        ("label", "<i4"),
    ]
)
_ENTRY = np.dtype([*FACTS.descr, *((link, "<i4") for link in ("queue", "older", "newer", "chain"))])


class JoinIndex(NamedTuple):
    entries: Records
    buckets: NDArray[np.int32]  # each starts a chain of entries; their number is a power of two
    lengths: Ints  # per queue


def new_ledger() -> JoinIndex:
    entries = np.zeros(FREE + 1, _ENTRY)
    entries["queue"] = FREE
    entries["older"] = entries["newer"] = np.arange(FREE + 1)
    return JoinIndex(entries, np.full(1, NONE, np.int32), np.zeros(FREE + 1, np.int64))


def with_room(ledger: JoinIndex, count: int) -> JoinIndex:
    """The ledger, grown if it has fewer than `count` free slots."""
    entries, buckets, lengths = ledger
    if lengths[FREE] >= count:
        return ledger
    first_new = len(entries)
    # In place and by little, so that a large ledger is never in memory twice.
    entries.resize(first_new + count + first_new // 16, refcheck=False)
    _free_from(ledger, first_new)
    if len(buckets) < len(entries):
        ledger = JoinIndex(entries, np.full(1 << len(entries).bit_length(), NONE, np.int32), lengths)
        _index_all(ledger)
    return ledger


def facts_of(ledger: JoinIndex, slots: Ints) -> Records:
    return ledger.entries[slots][list(FACTS.names or ())].astype(FACTS)


def add_all(ledger: JoinIndex, queue: int, facts: Records) -> Ints:
    """Append stored entries to a queue, and give their slots. There must be room."""
    slots = _add_all(ledger, queue, np.ascontiguousarray(facts["id"]))
    for name in FACTS.names or ():
        ledger.entries[name][slots] = facts[name]
    return slots


@kernel
def slots_in(ledger: JoinIndex, queue: int) -> Ints:
    slots = np.empty(ledger.lengths[queue], np.int64)
    slot = queue
    for position in range(len(slots)):
        slot = slots[position] = ledger.entries[slot]["newer"]
    return slots


@inlined
def oldest(ledger: JoinIndex, queue: int) -> int:
    return int(ledger.entries[queue]["newer"])


@kernel_without_refcounts
def find(ledger: JoinIndex, id_hash: np.uint64) -> int:
    slot = ledger.buckets[_bucket(ledger, id_hash)]
    while slot != NONE and ledger.entries[slot]["id"] != id_hash:
        slot = ledger.entries[slot]["chain"]
    return int(slot)


@kernel_without_refcounts
def add(ledger: JoinIndex, queue: int, id_hash: np.uint64) -> int:
    slot = oldest(ledger, FREE)
    ledger.entries[slot]["id"] = id_hash
    ledger.entries[slot]["label"] = NONE
    _index(ledger, slot)
    move(ledger, slot, queue)
    return slot


@kernel_without_refcounts
def forget(ledger: JoinIndex, slot: int) -> None:
    entries = ledger.entries
    bucket = _bucket(ledger, entries[slot]["id"])
    before = ledger.buckets[bucket]
    if before == slot:
        ledger.buckets[bucket] = entries[slot]["chain"]
    else:
        while entries[before]["chain"] != slot:
            before = entries[before]["chain"]
        entries[before]["chain"] = entries[slot]["chain"]
    move(ledger, slot, FREE)


@kernel_without_refcounts
def move(ledger: JoinIndex, slot: int, queue: int) -> None:
    """Make an entry the newest of a queue."""
    entry = ledger.entries[slot]
    ledger.entries[entry["older"]]["newer"] = entry["newer"]
    ledger.entries[entry["newer"]]["older"] = entry["older"]
    ledger.lengths[entry["queue"]] -= 1
    _link(ledger, slot, queue)


@inlined
def _link(ledger: JoinIndex, slot: int, queue: int) -> None:
    entry, ring = ledger.entries[slot], ledger.entries[queue]
    entry["queue"], entry["older"], entry["newer"] = queue, ring["older"], queue
    ledger.entries[ring["older"]]["newer"] = slot
    ring["older"] = slot
    ledger.lengths[queue] += 1


@inlined
def _bucket(ledger: JoinIndex, id_hash: np.uint64) -> int:
    return int(np.int64(id_hash) & (len(ledger.buckets) - 1))


@inlined
def _index(ledger: JoinIndex, slot: int) -> None:
    bucket = _bucket(ledger, ledger.entries[slot]["id"])
    ledger.entries[slot]["chain"] = ledger.buckets[bucket]
    ledger.buckets[bucket] = slot


@kernel_without_refcounts
def _index_all(ledger: JoinIndex) -> None:
    for slot in range(len(ledger.entries)):
        if ledger.entries[slot]["queue"] != FREE:
            _index(ledger, slot)


@kernel_without_refcounts
def _free_from(ledger: JoinIndex, first: int) -> None:
    for slot in range(first, len(ledger.entries)):
        _link(ledger, slot, FREE)


@kernel
def _add_all(ledger: JoinIndex, queue: int, id_hashes: NDArray[np.uint64]) -> Ints:
    slots = np.empty(len(id_hashes), np.int64)
    for position in range(len(slots)):
        slots[position] = add(ledger, queue, id_hashes[position])
    return slots
