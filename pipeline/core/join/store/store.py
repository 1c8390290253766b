"""The entries in memory, and the ways in which cold ones are fetched and given back."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Keys, Records
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.core.join.index import (
    FREE,
    NONE,
    QUEUES,
    WAITING,
    compacted,
    find_all,
    move_all,
    new_index,
    with_capacity,
)
from driftline.pipeline.core.join.rules import DRAWS, Rules, apply_rules
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.join.store.sealed import Sealed, as_sealed
from driftline.pipeline.core.join.store.table import (
    BLOCK_ROWS,
    BY_DRAW,
    COLD,
    NEVER,
    PAGE,
    PAGE_ROWS,
    REPEATED_ID,
    add_cold,
    blocks_of,
    earliest_dues,
    has_bit,
    mark_cold,
    remove_all,
    rows_of,
    tags_of,
)

if TYPE_CHECKING:
    from driftline.pipeline.core.join.store.disk import Disk

_MOST_FETCHED_BYTES = 8 << 20  # at once, beyond one page's
_MOST_FREE_SLOTS = 1 << 19


class Store:
    def __init__(self, rules: Rules, folder: StateFolder | None = None, partition: int = 0) -> None:
        self.rules, self.folder, self._partition = rules, folder or StateFolder(), partition
        self.index = new_index()
        self.rows = np.full(len(self.index.entries), b"", object)  # by slot, a waiting row's bytes
        self.pages, self.next_page = np.zeros(0, PAGE), 0
        self.cold = np.zeros(1, COLD)
        self.cold["due"], self.cold["in_order_until"] = NEVER, NONE
        # Until the disk has all the pages that the table says it has: gives it those of some rows of the table.
        self.fill_disk: Callable[[Flags], None] | None = None
        self.fetched_bytes = 0  # since entries were last given back

    @cached_property
    def disk(self) -> "Disk":
        disk = self.folder.disk(self._partition)
        disk.follow(tags_of(self.pages), self.next_page)
        return disk

    @property
    def has_disk(self) -> bool:
        return "disk" in vars(self)

    def fill(self, pages: Flags | None = None) -> None:
        """Have these pages on disk, or all."""
        if self.fill_disk:
            self.fill_disk(np.ones(len(self.pages), bool) if pages is None else pages)
            self.fill_disk = None if pages is None else self.fill_disk

    def count(self, queue: int) -> int:
        return int(self.index.lengths[queue] + self.cold[0]["counts"][queue])

    def slots(self, queue: int | None = None) -> Ints:
        """Of the entries in memory, in no order."""
        queues = self.index.entries["queue"]
        return np.flatnonzero(queues != FREE if queue is None else queues == queue)

    def reserve(self, count: int) -> None:
        self.index = with_capacity(self.index, count)
        if (before := len(self.rows)) < len(self.index.entries):
            self.rows.resize(len(self.index.entries), refcheck=False)
            self.rows[before:] = b""

    def put_rows(self, slots: Ints, rows: list[bytes]) -> None:
        # Left to itself, numpy would make fixed-width strings of them and strip their trailing zeros.
        self.rows[slots] = np.fromiter(rows, object, len(rows))

    def copy(self, slots: Ints) -> Sealed:
        return Sealed(as_sealed(self.index.entries, slots), self.rows[slots].tolist())

    def find(self, ids: Keys) -> Ints:
        """Their slots, or NONE."""
        self.fetch(ids)
        return find_all(self.index, ids)

    def rows_from(self, number: int) -> list[bytes]:
        """The waiting rows with at least this number, in order."""
        pages = (self.pages["queue"] == WAITING) & (self.pages["last_number"] >= number)
        self.fetch_where(pages, lambda entries: entries["number"] >= number)
        slots = self.slots(WAITING)
        slots = slots[self.index.entries["number"][slots] >= number]
        return list(self.rows[slots[np.argsort(self.index.entries["number"][slots])]])

    def scan(self, queue: int) -> Iterator[Sealed]:
        """A queue's entries, in parts and in no order. They stay where they are."""
        self.fill(self.pages["queue"] == queue)
        slots = self.slots(queue)
        for start in range(0, len(slots), PAGE_ROWS):
            yield self.copy(slots[start : start + PAGE_ROWS])
        for row in np.flatnonzero((self.pages["queue"] == queue) & (self.pages["cold_count"] > 0)):
            yield self._read(blocks_of(self.pages[row], self.pages[row]["cold"]))

    def fetch(self, ids: Keys) -> None:
        if not self.cold[0]["counts"].any() or not len(ids := ids[find_all(self.index, ids) == NONE]):
            return
        self.fill()
        homes = self.disk.homes(np.unique(ids))
        rows = rows_of(self.pages, homes)
        if len(homes := homes[(rows != NONE) & has_bit(self.pages, "cold", rows, homes)]):
            self.add(self.only_cold(self.disk.read(np.unique(homes // BLOCK_ROWS), homes)))

    def fetch_where(self, pages: Flags, wanted: Callable[[Records], Flags] | None = None) -> None:
        """Read these pages, for all their cold entries or for those that are wanted."""
        self.fill(pages)
        for row in np.flatnonzero(pages & (self.pages["cold_count"] > 0)):
            page = self._read(blocks_of(self.pages[row], self.pages[row]["cold"]))
            self.add(page if wanted is None else page.take(wanted(page.entries)))

    def fetch_due(self, until: int, least_blocks: int) -> None:
        """The cold entries that are due next, and some of those that follow before the time `until`."""
        self.fill()
        pages, dues = self.pages, earliest_dues(self.pages, self.rules)
        rows = np.flatnonzero(dues < until)
        blocks, size = [np.zeros(0, np.int64)], 0
        for row in rows[np.lexsort((pages["first_number"][rows], dues[rows]))]:
            page = pages[row]
            blocks.append(self._next_blocks(page, until, least_blocks))
            size += len(blocks[-1]) * BLOCK_ROWS * max(page["cold_bytes"] // page["cold_count"], 128)
            if size > _MOST_FETCHED_BYTES:
                break
        self.add(self._read(np.concatenate(blocks)), are_first=True)
        self.renew()

    def _next_blocks(self, page: np.void, until: int, least: int) -> Ints:
        """The blocks to read of a page that may have an entry due. If they are its last, its bounds are cleared."""
        is_by_draw = page["order"] == BY_DRAW
        if is_by_draw and page["first_key"] + self.rules.window < until:
            page["first_key"], page["first_draw"] = NEVER, DRAWS
            return blocks_of(page, page["cold"])
        blocks = blocks_of(page, page["cold"] & ~page["defaulted"])
        if is_by_draw:  # the draws are spread evenly
            ages = self.rules.default_ages
            position = np.searchsorted(ages, until - page["first_arrival"]) * page["length"] // len(ages)
            least = 1 + int(np.searchsorted(blocks, (page["number"] * PAGE_ROWS + position) // BLOCK_ROWS))
        if least >= len(blocks):
            page["first_draw" if is_by_draw else "first_key"] = DRAWS if is_by_draw else NEVER
        return blocks[:least]

    def put_in_order(self, queue: int) -> None:
        """Fetch a queue's oldest entries, and sort it, for a cap that evicts them."""
        is_cold = (self.pages["queue"] == queue) & (self.pages["cold_count"] > 0)
        firsts, numbers = self.pages["first_number"], self.index.entries["number"][self.slots(queue)]
        end = min(firsts[is_cold].min(initial=NEVER), numbers.min(initial=NEVER)) + PAGE_ROWS
        self.fetch_where(is_cold & (firsts < end), lambda entries: entries["number"] < end)
        firsts[is_cold] = np.maximum(firsts[is_cold], end)
        slots = self.slots(queue)
        move_all(self.index, slots[np.argsort(self.index.entries["number"][slots])], queue)
        self.cold[0]["in_order_until"][queue] = end if self.cold[0]["counts"][queue] else NEVER

    def add(self, cold: Sealed, are_first: bool = False) -> None:
        if not len(entries := cold.entries):
            return
        self.reserve(len(entries))
        rows = rows_of(self.pages, entries["home"])
        slots = add_cold(self.index, self.pages, rows, entries, self.rules, are_first)
        if slots[-1] == REPEATED_ID:
            raise ArchiveError("is damaged: its pages repeat an id")
        self.put_rows(slots, list(cold.rows))
        self._count_cold(-1, self.pages["queue"][rows], entries["size"])
        self.fetched_bytes += int(entries["size"].sum()) + self.index.entries.itemsize * len(entries)

    def give_back(self, now: int, kept_bytes: int) -> None:
        """Drop from memory what the disk has too, unless it may be due before `now`.

        About `kept_bytes` of the rows that are due next stay, or their blocks would be read over and over.
        """
        slots, entries = self.slots(), self.index.entries
        rows = rows_of(self.pages, entries["home"][slots])
        which = np.append(self.pages["is_on_disk"], False)[rows]
        if len(waiting := np.flatnonzero(which & (np.append(self.pages["queue"], NONE)[rows] == WAITING))):
            kept = min(int(kept_bytes / entries["size"][slots[waiting]].mean()), len(waiting) - 1)
            which[waiting[np.argpartition(entries["due"][slots[waiting]], kept)[:kept]]] = False
        slots = slots[which][mark_cold(self.pages, rows[which], entries, slots[which], self.rules, now)]
        self._count_cold(1, entries["queue"][slots], entries["size"][slots])
        remove_all(self.index, slots)
        self.rows[slots], self.fetched_bytes = b"", 0
        if self.index.lengths[FREE] > max(_MOST_FREE_SLOTS, 0.8 * len(entries)):
            self._compact()
        self.renew()

    def _compact(self) -> None:
        """The index grew while memory held every row. Its free slots would slow each pass over it."""
        self.index, old, new = compacted(self.index)
        rows, self.rows = self.rows[old], np.full(len(self.index.entries), b"", object)
        self.rows[new] = rows
        apply_rules(self.index, self.rules, NEVER)

    def renew(self) -> None:
        """After a change of the rules or of the table, tell the kernels when a cold entry may next be due."""
        dues, cold = earliest_dues(self.pages, self.rules), self.cold[0]
        cold["due"] = dues.min(initial=NEVER)
        cold["number"] = self.pages["first_number"][dues == cold["due"]].min(initial=NEVER)
        cold["counts"] = np.bincount(self.pages["queue"], self.pages["cold_count"], len(QUEUES))
        cold["bytes"] = self.pages["cold_bytes"][self.pages["queue"] == WAITING].sum()

    def only_cold(self, page: Sealed) -> Sealed:
        """The cold entries among those of pages, as they are now."""
        rows = rows_of(self.pages, page.entries["home"])
        is_cold = has_bit(self.pages, "cold", rows, page.entries["home"])
        cold, rows = page.take(is_cold), rows[is_cold]
        is_defaulted = has_bit(self.pages, "defaulted", rows, cold.entries["home"])
        cold.entries["learned"][is_defaulted] = self.pages["default_label"][rows[is_defaulted]]
        cold.entries["revised"][is_defaulted] = NONE
        return cold

    def _read(self, blocks: Ints) -> Sealed:
        cold, homes = self.only_cold(self.disk.read(blocks)), blocks * BLOCK_ROWS
        words = self.pages["cold"][rows_of(self.pages, homes), homes % PAGE_ROWS // BLOCK_ROWS]
        if len(cold.entries) != np.bitwise_count(words).sum():
            raise self.disk.damage("a row is missing")
        return cold

    def _count_cold(self, sign: int, queues: Ints, sizes: Ints) -> None:
        cold, counts = self.cold[0], np.bincount(queues, minlength=len(QUEUES))
        cold["counts"] += sign * counts
        cold["bytes"] += sign * int(sizes.sum())
        cold["in_order_until"][counts > 0] = NONE
