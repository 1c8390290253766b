"""The page table, and the kernels that move entries between it and the index.

A page's entries are sorted by when they fall due, so that those due next are in its first blocks.
"""

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.models.numeric.jit import inner_kernel, kernel
from driftline.pipeline.core.join.deadlines import schedule, unschedule
from driftline.pipeline.core.join.index import NONE, QUEUES, SETTLED, WAITING, JoinIndex, add, find, forget
from driftline.pipeline.core.join.rules import DRAWS, Rules, age_draw, default_age, set_deadline, window_start
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME

PAGE_ROWS = 16_384  # a home is a page's number times this, plus a position
BLOCK_ROWS = 32  # the disk reads so many at once
NEVER = MAX_STREAM_TIME
REPEATED_ID = -2  # in place of a slot

# How a page is sorted.
BY_DRAW = 0  # rows with no label so far, by the draw that decides when they get the default
BY_START = 1  # by the start of the window
REPORTED = 2  # likewise, but the rows have a label, and only a default label makes them wait the window out
BY_LABEL = 3  # by the start of the label's settling time

# What a snapshot stores of a page.
STORED_PAGE = np.dtype(
    [
        ("number", "<i8"),
        ("tag", "<u8"),  # random, which tells it from another stream's page of that number
        ("queue", "<i8"),
        ("order", "<i8"),
        ("length", "<i8"),
        ("default_label", "<i8"),  # that the `defaulted` rows were learned with, or NONE
        ("first_arrival", "<i8"),
        ("last_start", "<i8"),
        ("last_number", "<i8"),
        # No cold entry has less than these three.
        ("first_key", "<i8"),
        ("first_draw", "<i8"),
        ("first_number", "<i8"),
        ("cold_count", "<i8"),
        ("cold_bytes", "<i8"),
        # A word for each block, and a bit for each entry.
        ("cold", "<u4", PAGE_ROWS // BLOCK_ROWS),
        ("defaulted", "<u4", PAGE_ROWS // BLOCK_ROWS),
    ]
)
PAGE = np.dtype([*STORED_PAGE.descr, ("is_on_disk", "?")], align=True)

# What the join's kernels know of the cold entries.
COLD = np.dtype(
    [
        ("counts", "i8", len(QUEUES)),
        ("bytes", "i8"),
        ("due", "i8"),  # none is due before this time, or at it with a lower number than `number`
        ("number", "i8"),
        ("in_order_until", "i8", len(QUEUES)),  # the entries with lower numbers lead their queue, in order
    ]
)


@kernel
def sort_keys(entries: Records, slots: Ints, rules: Rules) -> Ints:
    """Per entry: the order of the page that it belongs in, its key in that order, and its draw."""
    keys = np.empty((3, len(slots)), np.int64)
    for position, slot in enumerate(slots):
        entry, order = entries[slot], BY_START
        if entry["queue"] == WAITING and entry["label"] != NONE:
            order = (
                BY_LABEL if rules.default_label == NONE or entry["label"] != entry["learned"] else REPORTED
            )
        elif entry["queue"] == WAITING and entry["learned"] == NONE and not entry["is_ignored"]:
            order = BY_DRAW
        keys[0, position], keys[1, position], keys[2, position] = (
            order,
            _key(entry, order),
            age_draw(entry["id"]),
        )
    return keys


@inner_kernel
def _key(entry: np.void, order: int) -> int:
    if order != BY_LABEL:
        return window_start(entry)
    if entry["label"] != entry["learned"]:  # the models may get its label at any moment
        return MIN_STREAM_TIME
    return int(max(entry["label_time"], window_start(entry)))


@inner_kernel
def _earliest_due(page: np.void, key: int, draw: int, rules: Rules) -> int:
    """For an entry of this page with at least this key and draw."""
    if page["queue"] == SETTLED:
        return NEVER
    settles = page["order"] == BY_LABEL or (page["order"] == REPORTED and rules.default_label == NONE)
    due = key + (rules.label_settle if settles else rules.window)
    if draw < DRAWS and rules.is_provisional and len(rules.default_ages):
        due = min(due, page["first_arrival"] + default_age(rules, draw))
    return min(due, NEVER)


@kernel
def earliest_dues(pages: Records, rules: Rules) -> Ints:
    dues = np.full(len(pages), NEVER)
    for row in range(len(pages)):
        if pages[row]["cold_count"]:
            dues[row] = _earliest_due(pages[row], pages[row]["first_key"], pages[row]["first_draw"], rules)
    return dues


@kernel
def mark_cold(pages: Records, rows: Ints, entries: Records, slots: Ints, rules: Rules, now: int) -> Flags:
    """Count these entries among the cold ones of the pages in `rows`, unless they may be due before `now`."""
    is_marked = np.zeros(len(slots), np.bool_)
    for position, slot in enumerate(slots):
        entry, page = entries[slot], pages[rows[position]]
        is_defaulted = page["order"] == BY_DRAW and entry["learned"] != NONE
        if is_defaulted and page["default_label"] == NONE:
            page["default_label"] = entry["learned"]
        if is_defaulted and page["default_label"] != entry["learned"]:
            entry["home"] = NONE
            continue
        key = _key(entry, page["order"])
        draw = age_draw(entry["id"]) if page["order"] == BY_DRAW and not is_defaulted else DRAWS
        if _earliest_due(page, key, draw, rules) < now:
            continue
        block, bit = entry["home"] % PAGE_ROWS // BLOCK_ROWS, 1 << entry["home"] % BLOCK_ROWS
        page["cold"][block] |= bit
        page["defaulted"][block] |= bit if is_defaulted else 0
        page["cold_count"] += 1
        page["cold_bytes"] += entry["size"]
        page["first_key"], page["first_draw"] = min(page["first_key"], key), min(page["first_draw"], draw)
        page["first_number"] = min(page["first_number"], entry["number"])
        is_marked[position] = True
    return is_marked


@kernel
def remove_all(index: JoinIndex, slots: Ints) -> None:
    for slot in slots:
        if index.entries[slot]["queue"] != SETTLED:
            unschedule(index, slot)
        forget(index, slot)


@kernel
def add_cold(
    index: JoinIndex, pages: Records, rows: Ints, stored: Records, rules: Rules, are_first: bool
) -> Ints:
    """Move cold entries of the pages in `rows` into the index, and give their slots.

    With `are_first`, no entry that stays cold comes before them in its page's order.
    """
    slots = np.full(len(stored), REPEATED_ID)
    for position in range(len(stored)):
        one, page = stored[position], pages[rows[position]]
        if find(index, one["id"]) != NONE:
            break
        slot = slots[position] = add(index, page["queue"], one["id"])
        entry = index.entries[slot]
        entry["home"], entry["number"], entry["size"] = one["home"], one["number"], one["size"]
        entry["time"], entry["arrival"], entry["label_time"] = one["time"], one["arrival"], one["label_time"]
        entry["label"], entry["learned"], entry["revised"] = one["label"], one["learned"], one["revised"]
        entry["is_ignored"] = one["is_ignored"]
        set_deadline(entry, rules)
        if page["queue"] != SETTLED:
            schedule(index, slot)
        page["cold"][one["home"] % PAGE_ROWS // BLOCK_ROWS] &= ~(1 << one["home"] % BLOCK_ROWS)
        page["cold_count"] -= 1
        page["cold_bytes"] -= one["size"]
        if are_first and page["order"] == BY_DRAW:
            page["first_draw"] = max(page["first_draw"], age_draw(one["id"]))
        elif are_first:
            page["first_key"] = max(page["first_key"], _key(entry, page["order"]))
    return slots


def rows_of(pages: Records, homes: Ints) -> Ints:
    """Where the table has the pages of these homes, or NONE."""
    numbers, wanted = np.append(pages["number"], NONE), homes // PAGE_ROWS
    rows = np.searchsorted(numbers[:-1], wanted)
    return np.where(numbers[rows] == wanted, rows, NONE)


def tags_of(pages: Records) -> dict[int, int]:
    return dict(zip(pages["number"].tolist(), pages["tag"].tolist(), strict=True))


def has_bit(pages: Records, name: str, rows: Ints, homes: Ints) -> Flags:
    return np.asarray((pages[name][rows, homes % PAGE_ROWS // BLOCK_ROWS] >> homes % BLOCK_ROWS & 1) == 1)


def blocks_of(page: np.void, words: Records) -> Ints:
    """The disk's numbers for the page's blocks whose word is not 0."""
    return np.asarray(page["number"] * (PAGE_ROWS // BLOCK_ROWS) + np.flatnonzero(words))
