"""The join: gives every message one outcome, and says which rows have stopped waiting.

Theory of operation. An id is in at most one of the index's queues, and a message moves it on:

    id is      | a row comes                           | a label comes
    -----------+---------------------------------------+---------------------------------------------
    unknown    | WAITING                               | EARLY
    WAITING    | row: repeated                         | joined; SETTLED
    EARLY      | joined; SETTLED                       | label: duplicate, conflict or corrected
    SETTLED    | row: repeated (WAITING if unlabelled) | label: duplicate or conflict (or unmatched)

With a default label or a settling time, a joined row stays WAITING until its deadline. After each message, entries
whose deadline stream time has passed leave their queues, and then the oldest leave until the caps hold. Stream time
lags, so a message that meets an entry also compares its own time with the deadline.

The join knows nothing of features or the learner, so it runs ahead of them over a whole batch.
"""

from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.models.numeric.jit import inlined, kernel_without_refcounts
from driftline.pipeline.core.join.deadlines import is_due, schedule, unschedule
from driftline.pipeline.core.join.index import (
    EARLY,
    NONE,
    SETTLED,
    WAITING,
    JoinIndex,
    add,
    find,
    forget,
    move,
    oldest,
)
from driftline.pipeline.core.join.rules import (
    Rules,
    apply_rules,
    can_forget,
    is_ignored,
    is_sampled,
    set_deadline,
    window_start,
)
from driftline.pipeline.core.join.stream_time import StreamClock, tick
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES

_JOINED, _DEFAULTED, _EXPIRED, _EVICTED, _REPEATED, _UNSAMPLED, _IGNORED = range(len(ROW_OUTCOMES))
(
    _LABEL_JOINED,
    _LABEL_DUPLICATE,
    _LABEL_CONFLICT,
    _LABEL_UNMATCHED,
    _LABEL_UNSAMPLED,
    _LABEL_CORRECTED,
    _LABEL_IGNORED,
) = range(len(LABEL_OUTCOMES))

# When a message's time ends many windows, this many end before it is taken. The rest may need further calls.
EXPIRIES_FIRST = 64

# `value` is a row's size in bytes, or a label's class.
MESSAGE = np.dtype(
    [("is_label", "?"), ("id", "u8"), ("time", "i8"), ("value", "i8"), ("wall_time", "i8")], align=True
)
# `row` is a position among the batch's rows, or ~slot for a row from an earlier batch. `at` is when it settled.
UPDATE = np.dtype(
    [
        ("id", "u8"),
        *((name, "i8") for name in ("row", "number", "after", "time", "stream_time", "at")),
        *((name, "i8") for name in ("outcome", "label", "previous", "label_time")),
        ("is_default", "?"),
        ("is_learned", "?"),
    ],
    align=True,
)
COUNTS = np.dtype(
    [
        ("rows", "i8", len(ROW_OUTCOMES)),
        ("labels", "i8", len(LABEL_OUTCOMES)),
        ("predictions", "i8"),
        ("pending_bytes", "i8"),
    ]
)
PROGRESS = np.dtype([(name, "i8") for name in ("rows", "labels", "settled", "delays", "bytes")])


class Limits(NamedTuple):
    """Of one call."""

    max_bytes: int  # for the rows that it predicts or settles
    extra_row_bytes: (
        int  # what a row from an earlier batch may have grown by, now that there are more classes
    )
    max_rows: int  # it stops right after predicting this many
    until: int  # windows end as if stream time were at least this


class Work(NamedTuple):
    ids: JoinIndex
    clock: StreamClock
    rules: Rules
    limits: Limits
    counts: Records  # one record, as is the next
    progress: Records
    settled: Records
    delays: Ints  # per label joined, the milliseconds since its row
    label_outcomes: Ints
    slots: Ints  # per row of the batch, the slot in which it still waits, or NONE


@kernel_without_refcounts
def take_messages(work: Work, messages: Records, is_used: Flags) -> int:
    """Take as many as the limits allow, and give that number. The index must have capacity for all."""
    reading, progress = work.clock.reading[0], work.progress[0]
    position = 0
    while True:
        while progress["bytes"] < work.limits.max_bytes and _release_one(work):
            pass
        if position == len(messages) or progress["bytes"] >= work.limits.max_bytes:
            return position
        message, before = messages[position], reading["now"]
        position += 1
        tick(work.clock, message["time"], work.rules.window, message["wall_time"])
        if before - reading["now"] > work.rules.window:
            apply_rules(work.ids, work.rules, reading["now"])
        for _ in range(EXPIRIES_FIRST):
            if not is_due(work.ids, reading["now"]):
                break
            _expire(work, int(work.ids.heap[0]))
        if message["is_label"]:
            outcome = work.label_outcomes[progress["labels"]] = _take_label(work, message)
            progress["labels"] += 1
            if outcome != NONE:
                work.counts[0]["labels"][outcome] += 1
        elif work.rules.skip_repeats and _is_known_row(work, message):
            is_used[position - 1] = False
        else:
            _take_row(work, message)
            if progress["rows"] == work.limits.max_rows:
                return position


@inlined
def _is_known_row(work: Work, message: np.void) -> bool:
    slot = find(work.ids, message["id"])
    return bool(slot != NONE and work.ids.entries[slot]["queue"] != EARLY)


@kernel_without_refcounts
def _take_row(work: Work, message: np.void) -> None:
    index, counts, progress = work.ids, work.counts[0], work.progress[0]
    slot = find(index, message["id"])
    if slot != NONE and index.entries[slot]["deadline"] < message["time"]:
        _expire(work, slot)
        slot = find(index, message["id"])
    row, number = progress["rows"], counts["predictions"]
    progress["rows"] += 1
    progress["bytes"] += message["value"]
    counts["predictions"] += 1
    work.slots[row] = NONE

    if slot == NONE:
        if not is_sampled(work.rules, message["id"]):
            _report(work, row, number, message, _UNSAMPLED, message["time"])
            if work.rules.skip_repeats:
                _remember(work, add(index, SETTLED, message["id"]), message["time"])
            return
        slot = add(index, WAITING, message["id"])
    else:
        known = index.entries[slot]
        if known["queue"] == WAITING or (known["queue"] == SETTLED and known["label"] != NONE):
            _report(work, row, number, message, _REPEATED, message["time"])
            return
        if known["queue"] == EARLY:
            unschedule(index, slot)
        else:
            known["is_ignored"] = False
        move(index, slot, WAITING)

    entry = index.entries[slot]
    entry["time"], entry["arrival"] = message["time"], work.clock.reading[0]["now"]
    entry["number"], entry["size"] = number, message["value"]
    counts["pending_bytes"] += entry["size"]
    work.slots[row] = slot
    if entry["label"] != NONE:
        counts["labels"][_LABEL_IGNORED if entry["is_ignored"] else _LABEL_JOINED] += 1
        if entry["is_ignored"]:
            entry["label"] = NONE
    _wait_or_settle(work, slot, message["time"])


@kernel_without_refcounts
def _take_label(work: Work, message: np.void) -> int:
    """Gives the label's outcome, or NONE if it now waits for its row."""
    index, rules, time = work.ids, work.rules, message["time"]
    slot = find(index, message["id"])
    if not is_sampled(rules, message["id"]) and (slot == NONE or index.entries[slot]["queue"] == SETTLED):
        return _LABEL_UNSAMPLED
    if slot != NONE and index.entries[slot]["queue"] != WAITING and index.entries[slot]["deadline"] < time:
        _expire(work, slot)
        slot = NONE
    if slot == NONE:
        slot = add(index, EARLY, message["id"])
        entry = index.entries[slot]
        entry["time"], entry["arrival"], entry["number"] = time, work.clock.reading[0]["now"], NONE
        entry["size"] = 0
        _set_label(entry, message, is_ignored(rules, time))
        set_deadline(entry, rules)
        schedule(index, slot)
        return NONE

    entry = index.entries[slot]
    is_open = entry["queue"] != SETTLED and time <= entry["deadline"]
    if is_ignored(rules, time):
        if is_open and entry["label"] == NONE:
            entry["is_ignored"] = True
        return _LABEL_IGNORED
    if entry["queue"] == EARLY and entry["is_ignored"]:  # this label takes the ignored one's place
        _set_label(entry, message, False)
        work.counts[0]["labels"][_LABEL_IGNORED] += 1
        return NONE
    if entry["label"] == message["value"]:
        return _LABEL_DUPLICATE
    if entry["label"] == NONE:
        if not is_open:
            return _LABEL_UNMATCHED
        _set_label(entry, message, False)
        unschedule(index, slot)
        _wait_or_settle(work, slot, time)
        return _LABEL_JOINED
    if not (is_open and rules.label_settle):
        return _LABEL_CONFLICT
    _set_label(entry, message, False)
    unschedule(index, slot)
    set_deadline(entry, rules)
    schedule(index, slot)
    return _LABEL_CORRECTED


@inlined
def _set_label(entry: np.void, message: np.void, ignored: bool) -> None:
    entry["label"], entry["label_time"], entry["is_ignored"] = message["value"], message["time"], ignored


@kernel_without_refcounts
def _wait_or_settle(work: Work, slot: int, time: int) -> None:
    """For a row that has just come, or has just got its first label."""
    entry, rules, progress = work.ids.entries[slot], work.rules, work.progress[0]
    if entry["label"] != NONE:
        work.delays[progress["delays"]] = max(0, time - window_start(entry))
        progress["delays"] += 1
        if rules.default_label == NONE and not rules.label_settle:
            _settle(work, slot, _JOINED, time)
            return
    set_deadline(entry, rules)
    schedule(work.ids, slot)


@kernel_without_refcounts
def _release_one(work: Work) -> bool:
    """End one wait that is overdue or over a cap. Gives whether there was one."""
    index, rules, now = work.ids, work.rules, max(work.clock.reading[0]["now"], work.limits.until)
    if is_due(index, now):
        _expire(work, int(index.heap[0]))
    elif index.lengths[WAITING] > rules.max_rows or work.counts[0]["pending_bytes"] > rules.max_bytes:
        unschedule(index, oldest(index, WAITING))
        _settle(work, oldest(index, WAITING), _EVICTED, now)
    elif index.lengths[EARLY] > rules.max_rows:
        _expire(work, oldest(index, EARLY))
    elif can_forget(index, rules, now):
        forget(index, oldest(index, SETTLED))
    else:
        return False
    return True


@kernel_without_refcounts
def _expire(work: Work, slot: int) -> None:
    entry = work.ids.entries[slot]
    if entry["queue"] != SETTLED:
        unschedule(work.ids, slot)
    if entry["queue"] != WAITING:
        work.counts[0]["labels"][_LABEL_UNMATCHED] += entry["queue"] == EARLY
        forget(work.ids, slot)
        return
    if entry["label"] != NONE:
        outcome = _JOINED
    elif entry["is_ignored"]:
        outcome = _IGNORED
    else:
        outcome = _EXPIRED if work.rules.default_label == NONE else _DEFAULTED
    _settle(work, slot, outcome, entry["deadline"])


@kernel_without_refcounts
def _settle(work: Work, slot: int, outcome: int, time: int) -> None:
    """End the wait of a row that has no deadline scheduled."""
    entry, counts, progress = work.ids.entries[slot], work.counts[0], work.progress[0]
    row = entry["number"] - (counts["predictions"] - progress["rows"])
    if row >= 0:
        work.slots[row] = NONE
    else:
        row = ~slot
        progress["bytes"] += entry["size"] + work.limits.extra_row_bytes
    settled = work.settled[progress["settled"]]
    _report(work, row, entry["number"], entry, outcome, time)
    if outcome == _JOINED:
        settled["label"], settled["label_time"] = entry["label"], entry["label_time"]
    elif outcome == _DEFAULTED:
        settled["label"] = work.rules.default_label
    settled["is_default"], settled["is_learned"] = outcome == _DEFAULTED, settled["label"] != NONE
    counts["pending_bytes"] -= entry["size"]
    move(work.ids, slot, SETTLED)
    _remember(work, slot, time)


@inlined
def _remember(work: Work, slot: int, time: int) -> None:
    """Start the window for which a SETTLED id is known."""
    entry = work.ids.entries[slot]
    entry["time"], entry["arrival"] = time, work.clock.reading[0]["now"]
    set_deadline(entry, work.rules)


@inlined
def _report(work: Work, row: int, number: int, source: np.void, outcome: int, time: int) -> None:
    """Count a row's outcome, and list it as settled without a label. `source` is its message or its entry."""
    settled = work.settled[work.progress[0]["settled"]]
    work.progress[0]["settled"] += 1
    work.counts[0]["rows"][outcome] += 1
    settled["id"], settled["time"], settled["row"], settled["number"] = (
        source["id"],
        source["time"],
        row,
        number,
    )
    settled["after"], settled["outcome"], settled["label"] = work.counts[0]["predictions"], outcome, NONE
    settled["label_time"] = settled["at"] = time
    settled["previous"], settled["stream_time"] = NONE, work.clock.reading[0]["now"]
    settled["is_default"] = settled["is_learned"] = False
