"""A bounded hash table from a category's identity to the state of its Kalman filters, one for each class.

A stored cell or entry may have only the category's key, which ids can share. Such an entry
goes to the first identity that is learned with that key. Both are in the same bucket, so nothing moves.

When the table is full, a new category replaces the stalest of a few entries drawn at random. Staleness is
the time since an entry's last label, over the square root of its count, so one-off ids go first.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.inputs.rows import SHARED_BITS
from driftline.models.numeric.arrays import Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import prefetch

ABSENT = -1
# The state of a filter. `effects` says what each part means.
FILTER_PARTS = ("information", "precision", "pace_trace", "recent_error")
INFORMATION, PRECISION, PACE_TRACE, RECENT_ERROR = range(len(FILTER_PARTS))
ENTRY = np.dtype([("key", "<u8"), ("learned_at", "<i8"), ("count", "<f4"), ("next", "<i4")])
USED, LIMIT, EVICTED = range(3)
_EVICTION_CANDIDATES = 8
_SHARED = np.uint64((1 << SHARED_BITS) - 1)


class CategoryTable(NamedTuple):
    entries: Records  # of ENTRY; the first `counts[USED]` are in use
    filters: Floats32  # [entry, part, class]
    buckets: NDArray[np.int32]  # the first entry of each chain; a power of two of them
    counts: Ints  # indexed by USED, LIMIT and EVICTED

    @classmethod
    def of(cls, entries: Records, filters: Floats32, limit: int, evicted: int, spare: int = 0) -> Self:
        """A table of these entries, with memory for `spare` more, as far as `limit` allows."""
        used, capacity = len(entries), min(len(entries) + spare, limit)
        table = cls(
            grown(entries, (capacity,)),
            grown(filters, (capacity, *filters.shape[1:])),
            np.full(1 << capacity.bit_length(), ABSENT, np.int32),
            np.array([used, limit, evicted]),
        )
        _link_all(table)
        return table

    @classmethod
    def empty(cls) -> Self:
        entries, filters = np.zeros(0, ENTRY), np.zeros((0, len(FILTER_PARTS), 0), np.float32)
        return cls(entries, filters, np.full(1, ABSENT, np.int32), np.zeros(3, np.int64))

    @property
    def used(self) -> int:
        return int(self.counts[USED])

    @property
    def limit(self) -> int:
        return int(self.counts[LIMIT])

    @property
    def evicted(self) -> int:
        return int(self.counts[EVICTED])

    def with_spare(self, spare: int) -> "CategoryTable":
        """Kernels cannot allocate, so this comes before one that may add `spare` entries."""
        used = self.used
        if min(used + spare, self.limit) <= len(self.entries):
            return self
        return self.of(self.entries[:used], self.filters[:used], self.limit, self.evicted, spare + used)

    def resized(self, classes: int, limit: int, learned: int) -> "CategoryTable":
        """For this many classes, and without the stalest entries beyond `limit`."""
        entries = self.entries[: self.used]
        staleness = (learned - entries["learned_at"]) / np.sqrt(entries["count"])
        kept = np.sort(np.argsort(staleness, kind="stable")[:limit])
        filters = grown(self.filters[kept], (len(kept), len(FILTER_PARTS), classes))
        return self.of(entries[kept], filters, limit, self.evicted + self.used - len(kept))


def entry_limit(megabytes: int, classes: int) -> int:
    """How many entries fit, each with its share of the buckets."""
    return megabytes * 10**6 // (ENTRY.itemsize + 8 + 4 * len(FILTER_PARTS) * max(classes, 2))


@inner_kernel
def find(table: CategoryTable, key: np.uint64, identity: np.uint64) -> int:
    """The identity's entry, else one that matches as far as the bits that both have, else ABSENT."""
    entry, found = table.buckets[_bucket(table, key)], ABSENT
    while entry != ABSENT:
        held = table.entries[entry].key
        if held == identity:
            return int(entry)
        if held == key or (identity == key and not (held ^ key) & _SHARED):
            found = max(found, entry)  # whatever the chain's order, which a restore changes
        entry = table.entries[entry].next
    return int(found)


@inner_kernel
def prefetch_buckets(table: CategoryTable, categories: Keys) -> None:
    for place in range(len(categories)):
        prefetch(table.buckets, _bucket(table, categories[place, 0]))


@inner_kernel
def prefetch_entries(table: CategoryTable, categories: Keys) -> None:
    for place in range(len(categories)):
        entry = table.buckets[_bucket(table, categories[place, 0])]
        prefetch(table.entries, entry)
        prefetch(table.entries, entry + 1)  # an entry may lie across two lines of the cache
        prefetch(table.filters, entry)


@inner_kernel
def find_all(table: CategoryTable, categories: Keys, entries: Ints) -> None:
    """`find` for each line of a key and an identity; ABSENT for the key 0."""
    for place in range(len(entries)):
        key = categories[place, 0]
        entries[place] = find(table, key, categories[place, 1]) if key else ABSENT


@inner_kernel
def insert(table: CategoryTable, key: np.uint64, learned: int, generator: Keys) -> int:
    """A blank entry for a key that has none. Entries of the label being learned are never replaced."""
    entry = table.counts[USED]
    if entry < table.counts[LIMIT]:
        table.counts[USED] += 1
    else:
        entry = _choose_stale(table, learned, generator)
        if entry == ABSENT:
            return ABSENT
        _unlink(table, entry)
        table.counts[EVICTED] += 1
    record = table.entries[entry]
    record.key, record.learned_at, record.count = key, learned, 0.0
    for part in range(table.filters.shape[1]):
        for c in range(table.filters.shape[2]):
            table.filters[entry, part, c] = 0.0
    _append(table, entry)
    return int(entry)


@inner_kernel
def _bucket(table: CategoryTable, key: np.uint64) -> int:
    spread = (key & _SHARED) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(spread >> np.uint64(33)) & (len(table.buckets) - 1))


@inner_kernel
def _choose_stale(table: CategoryTable, learned: int, generator: Keys) -> int:
    stalest, most = ABSENT, 0.0
    for _ in range(_EVICTION_CANDIDATES):
        entry = int(uniform(generator) * table.counts[USED])
        record = table.entries[entry]
        staleness = (learned - record.learned_at) / math.sqrt(max(record.count, 1.0))
        if staleness > most:
            stalest, most = entry, staleness
    return stalest


@inner_kernel
def _append(table: CategoryTable, entry: int) -> None:
    """At the end of its chain, since the older entries are asked for more often."""
    bucket = _bucket(table, table.entries[entry].key)
    last, table.entries[entry].next = table.buckets[bucket], ABSENT
    if last == ABSENT:
        table.buckets[bucket] = entry
        return
    while table.entries[last].next != ABSENT:
        last = table.entries[last].next
    table.entries[last].next = entry


@inner_kernel
def _unlink(table: CategoryTable, entry: int) -> None:
    bucket, following = _bucket(table, table.entries[entry].key), table.entries[entry].next
    before = table.buckets[bucket]
    if before == entry:
        table.buckets[bucket] = following
        return
    while table.entries[before].next != entry:
        before = table.entries[before].next
    table.entries[before].next = following


@inner_kernel
def _link_all(table: CategoryTable) -> None:
    for entry in range(table.counts[USED]):
        _append(table, entry)
