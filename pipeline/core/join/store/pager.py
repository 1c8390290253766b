"""Seals a store's new entries into pages, and moves the pages to disk when memory is short."""

import secrets
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.join.index import EARLY, NONE, QUEUES, SETTLED, WAITING
from driftline.pipeline.core.join.rules import DRAWS
from driftline.pipeline.core.join.store.sealed import SEALED, Sealed
from driftline.pipeline.core.join.store.store import Store
from driftline.pipeline.core.join.store.table import (
    BY_DRAW,
    NEVER,
    PAGE,
    PAGE_ROWS,
    blocks_of,
    mark_cold,
    remove_all,
    rows_of,
    sort_keys,
    tags_of,
)
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME

_PAGE_BYTES = 8 << 20
_LEAST_PAGE_BYTES = 4 * PAGE.itemsize  # since every snapshot holds each page's row of the table
# Beside what a row counts for: its entry, and its share of a copy while the pages go to disk.
_MEMORY_AN_ENTRY = {WAITING: 256, EARLY: 128, SETTLED: 128}
_SHARE_OF_MEMORY = {WAITING: 1, EARLY: 1 / 16, SETTLED: 1 / 16}
_SHARE_FOR_DUE_ROWS = 1 / 32  # of memory, for rows that are on disk too
_MOST_FETCHED_BYTES = 32 << 20
_SPARSE_PAGES_A_SEAL = 16
_MOST_SPILLED_A_SEAL = 24 * PAGE_ROWS  # entries, since predictions wait while they are copied

# The entries of the pages with these numbers, in any order.
ReadPages = Callable[[list[int]], Iterable[Sealed]]


@dataclass(frozen=True)
class Seal:
    """The pages at one moment."""

    table: Records  # as a restore is to find it, with every entry cold
    copies: dict[int, Sealed]  # of the pages that the disk lacks, and that it or the state topic needs
    for_disk: list[int]


class Pager:
    def __init__(self, store: Store, counts: Records) -> None:
        """`counts` are the join's."""
        self._store, self._counts = store, counts
        self.memory = 1 << 30  # bytes
        self._left = 0  # the rows in memory after pages last went to disk
        self._unwritten: deque[tuple[int, int, Sealed]] = deque()  # each with its number and tag

    @property
    def is_writing(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_short_of_memory(self) -> bool:
        """Whether it needs a seal, because only sealed entries can leave memory."""
        return not self._unwritten and any(map(self._is_over, QUEUES))

    def relieve(self, now: int, cannot_wait: bool = False) -> None:
        """Between batches. Pages that go to disk before a commit make a restore discard the folder."""
        store = self._store
        if store.fetched_bytes > min(_MOST_FETCHED_BYTES, self.memory / 4):
            self._give_back(now)
        if cannot_wait or store.folder.is_private:
            # Small seals make short pauses, once the disk is in use anyway.
            is_due = store.index.lengths[WAITING] > 8 * PAGE_ROWS + self._left and self._has_spilled(WAITING)
            if self.is_short_of_memory or (is_due and not self._unwritten):
                self.follow(self.seal(now, range(NEVER)))
            self.write(now)

    def seal(self, now: int, stored: Container[int]) -> Seal:
        """`stored` has the numbers of the pages that the state topic already holds."""
        store = self._store
        self.forget_old_ids()
        if store.fetched_bytes:
            self._give_back(now)
        self._unseal_sparse_pages()
        self._add_pages(now)
        table = self._as_if_cold()
        is_kept = table["cold_count"] > 0
        store.pages, table = store.pages[is_kept], table[is_kept]
        store.renew()

        spilled = [one for one in QUEUES if self._is_over(one) or self._has_spilled(one)]
        numbers, is_lacking = table["number"], ~table["is_on_disk"]
        is_new = is_lacking & np.array([number not in stored for number in numbers.tolist()], bool)
        spills = is_lacking & np.isin(table["queue"], spilled)
        spills &= is_new | ((spills * table["cold_count"]).cumsum() <= _MOST_SPILLED_A_SEAL)
        for_disk, copied = numbers[spills].tolist(), numbers[spills | is_new].tolist()
        slots = store.slots()
        homes = store.index.entries["home"][slots]
        which = np.flatnonzero(np.isin(homes // PAGE_ROWS, copied))
        which = which[np.argsort(homes[which])]
        starts = [*np.searchsorted(homes[which] // PAGE_ROWS, copied).tolist(), len(which)]
        pages = (store.copy(slots[which[start:end]]) for start, end in pairwise(starts))
        return Seal(table, dict(zip(copied, pages, strict=True)), for_disk)

    def read(self, seal: Seal, number: int) -> Sealed:
        if number in seal.copies:
            return seal.copies[number]
        page = seal.table[np.searchsorted(seal.table["number"], number)]
        return self._store.disk.read(blocks_of(page, page["cold"]))

    def follow(self, seal: Seal) -> None:
        """No restore will go back before this seal. The disk may now have its pages, and drop all others."""
        store, tags = self._store, tags_of(seal.table)
        self._unwritten = deque((number, tags[number], seal.copies[number]) for number in seal.for_disk)
        if store.has_disk:
            store.disk.remove(store.disk.tags.keys() - tags.keys())

    def write(self, now: int, pages: int = 4) -> None:
        """A few at a time, so that predictions go on."""
        store = self._store
        for _ in range(count := min(pages, len(self._unwritten))):
            number, tag, page = self._unwritten.popleft()
            store.disk.add(number, tag, page)
            store.pages["is_on_disk"] |= store.pages["number"] == number
        if count:
            self._give_back(now)
            self._left = int(store.index.lengths[WAITING])

    @property
    def needs_no_disk(self) -> bool:
        """Whether a restore, which has read the page table and no page yet, can keep them all in memory."""
        return all(map(self._cold_fit, QUEUES))

    def _cold_fit(self, queue: int) -> bool:
        pages = self._store.pages[["cold_count", "cold_bytes"]][self._store.pages["queue"] == queue]
        return fits_in_memory(queue, pages["cold_count"].sum(), pages["cold_bytes"].sum(), self.memory)

    def load(self, read: ReadPages) -> None:
        """Give a store that has only its table the pages, in memory or on disk.

        A temporary folder is filled only once it is needed, since most commands never look at the rows.
        """
        store, table = self._store, self._store.pages
        table["is_on_disk"] = ~np.array(list(map(self._cold_fit, QUEUES)))[table["queue"]]
        for page, _ in self._checked(read, table["number"][~table["is_on_disk"]]):
            store.add(page)
        store.fetched_bytes = 0
        store.renew()
        if table["is_on_disk"].any():
            store.fill_disk = partial(self._fill, read)
            if not store.folder.is_temporary:
                store.fill()
                store.disk.remove(store.disk.tags.keys() - set(table["number"].tolist()))

    def _fill(self, read: ReadPages, pages: Flags) -> None:
        table = self._store.pages
        if not (pages := pages & table["is_on_disk"]).any():
            return
        disk = self._store.disk
        is_lacking = pages & (table["cold_count"] > 0) & ~np.isin(table["number"], list(disk.tags))
        for page, row in self._checked(read, table["number"][is_lacking]):
            disk.add(int(row["number"]), int(row["tag"]), page)

    def _checked(self, read: ReadPages, numbers: Ints) -> Iterator[tuple[Sealed, np.void]]:
        """The cold entries of each page, and its row of the table."""
        store, wanted = self._store, set(numbers.tolist())
        for page in read(numbers.tolist()) if wanted else ():
            if (number := int(page.entries["home"][0]) // PAGE_ROWS) not in wanted:
                raise ArchiveError(f"is damaged: it has a page {number} too many")
            wanted.remove(number)
            row, cold = store.pages[np.searchsorted(store.pages["number"], number)], store.only_cold(page)
            if (len(cold.entries), cold.entries["size"].sum()) != (row["cold_count"], row["cold_bytes"]):
                raise ArchiveError(f"is damaged: its page {number} does not have the rows that it should")
            yield cold, row
        if wanted:
            raise ArchiveError(f"is damaged: its page {min(wanted)} is missing")

    def forget_old_ids(self) -> None:
        """Drop the ids that the join regards as forgotten, as far as that needs no reading."""
        store, counts = self._store, self._counts[0]
        slots, entries, pages = store.slots(SETTLED), store.index.entries, store.pages
        start, number = counts["remembered_start"], counts["remembered_number"]
        starts = np.maximum(entries["time"][slots], entries["arrival"][slots])
        remove_all(store.index, slots[(starts < start) | (entries["number"][slots] < number)])
        is_old = (pages["queue"] == SETTLED) & (
            (pages["last_start"] < start) | (pages["last_number"] < number)
        )
        pages["cold"][is_old] = pages["cold_count"][is_old] = 0
        store.renew()

    def _give_back(self, now: int) -> None:
        self._store.give_back(now, int(self.memory * _SHARE_FOR_DUE_ROWS))

    def _has_spilled(self, queue: int) -> bool:
        return bool(queue in self._store.pages["queue"][self._store.pages["is_on_disk"]])

    def _is_over(self, queue: int) -> bool:
        size = int(self._counts[0]["pending_bytes"] - self._store.cold[0]["bytes"]) if queue == WAITING else 0
        return not fits_in_memory(queue, self._store.index.lengths[queue], size, self.memory)

    def _as_if_cold(self) -> Records:
        store, table = self._store, self._store.pages.copy()
        slots = store.slots()
        homes = store.index.entries["home"][slots]
        slots, rows = slots[homes != NONE], rows_of(table, homes[homes != NONE])
        mark_cold(table, rows, store.index.entries, slots, store.rules, MIN_STREAM_TIME)
        return table

    def _unseal_sparse_pages(self) -> None:
        """Their few entries join the new pages. Otherwise one row could keep a page for the whole window."""
        store, table = self._store, self._as_if_cold()
        counts = table["cold_count"]
        is_small = table["cold_bytes"] + counts * SEALED.itemsize < _LEAST_PAGE_BYTES
        is_small &= np.isin(table["queue"], store.index.entries["queue"][self._unsealed_slots()])
        is_sparse = (counts > 0) & (is_small | (3 * counts < table["length"]))
        is_sparse &= ~table["is_on_disk"] | (store.fill_disk is None)
        is_sparse &= is_sparse.cumsum() <= _SPARSE_PAGES_A_SEAL
        if is_sparse.any():
            store.fetch_where(is_sparse)
            homes = store.index.entries["home"]
            homes[np.isin(homes // PAGE_ROWS, table["number"][is_sparse])] = NONE

    def _unsealed_slots(self) -> Ints:
        slots = self._store.slots()
        is_unsealed: Flags = self._store.index.entries["home"][slots] == NONE
        return slots[is_unsealed]

    def _add_pages(self, now: int) -> None:
        store, slots = self._store, self._unsealed_slots()
        entries = store.index.entries
        (orders, keys, draws), pages = sort_keys(entries, slots, store.rules), []
        # Each page has one queue and one order. Rows that are dated far ahead get pages of their own, since a
        # page is kept until its last row has settled.
        kinds = 8 * entries["queue"][slots] + 2 * orders + (keys > now + store.rules.window // 8)
        for which in _cut(kinds, np.lexsort((entries["number"][slots], keys, kinds)), entries["size"][slots]):
            if orders[which[0]] == BY_DRAW:
                which = which[np.argsort(draws[which], kind="stable")]
            entries["home"][slots[which]] = store.next_page * PAGE_ROWS + np.arange(len(which))
            pages.append(_new_page(store.next_page, orders[which[0]], entries, slots[which]))
            store.next_page += 1
        store.pages = np.concatenate([store.pages, *pages], dtype=PAGE)


def fits_in_memory(queue: int, count: float, size: float, memory: int) -> bool:
    """Of so many entries, whose rows count for `size` bytes."""
    return bool(size + count * _MEMORY_AN_ENTRY[queue] <= memory * _SHARE_OF_MEMORY[queue])


def _cut(kinds: Ints, order: Ints, sizes: Ints) -> Iterator[Ints]:
    """`order` in pieces that each fit a page, and are of one kind."""
    for which in np.split(order, 1 + np.flatnonzero(np.diff(kinds[order]))):
        while len(which):
            count = min(1 + int(np.searchsorted(sizes[which[:PAGE_ROWS]].cumsum(), _PAGE_BYTES)), PAGE_ROWS)
            yield which[:count]
            which = which[count:]


def _new_page(number: int, order: int, entries: Records, slots: Ints) -> Records:
    page, arrivals = np.zeros(1, PAGE), entries["arrival"][slots]
    page["number"], page["tag"], page["length"] = number, secrets.randbits(64), len(slots)
    page["queue"], page["order"], page["default_label"] = entries["queue"][slots[0]], order, NONE
    page["first_arrival"], page["last_number"] = arrivals.min(), entries["number"][slots].max()
    page["last_start"] = max(arrivals.max(), entries["time"][slots].max())
    page["first_key"], page["first_draw"], page["first_number"] = NEVER, DRAWS, NEVER
    return page
