"""The join: turns merged messages into the learner's steps, and gives every message one outcome.

Theory of operation. An id is in at most one of the ledger's queues, and a message moves it on:

    id is      | a row comes                          | a label comes
    -----------+--------------------------------------+---------------------------------------------
    unknown    | WAITING                              | EARLY
    WAITING    | row: repeated                        | joined; learn; SETTLED
    EARLY      | joined; learn; SETTLED               | label: duplicate or conflict
    SETTLED    | row: repeated (WAITING if unlabelled)| label: duplicate or conflict (or unmatched)

Every row is predicted, whatever else becomes of it. Before each message, entries whose window has ended
leave their queues; after it, the oldest leave until the caps hold. With a default label a joined row stays
WAITING, and is learned when it leaves by time.

The join knows nothing of features or the learner, so it runs ahead of them over a whole batch.
"""

from typing import NamedTuple

import numpy as np

from driftline.models.base.steps import PREDICT
from driftline.models.numeric.arrays import Ints, Records
from driftline.models.numeric.jit import inlined, kernel_without_refcounts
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
from driftline.pipeline.core.join.order import MIN_STREAM_TIME
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES

ROW, LABEL, TICK = range(3)  # kinds of message; a tick only moves the clock

MESSAGE = np.dtype(
    [
        ("kind", "i8"),
        ("id", "u8"),
        ("time", "i8"),
        ("now", "i8"),
        ("value", "i8"),  # a row's size in bytes, or a label's class
    ]
)
# `row` indexes the batch's rows, or is ~slot for a row from an earlier batch.
STEP = np.dtype([("row", "i8"), ("label", "i8"), ("time", "i8")])
TALLY = np.dtype(
    [(f"rows_{outcome}", "<i8") for outcome in ROW_OUTCOMES]
    + [(f"labels_{outcome}", "<i8") for outcome in LABEL_OUTCOMES]
    + [("predictions", "<i8"), ("pending_bytes", "<i8")]
)
_FILLED = np.dtype([("steps", "i8"), ("delays", "i8"), ("released", "i8"), ("rows", "i8")])


class Rules(NamedTuple):
    window: int
    max_rows: int
    max_bytes: int
    max_settled: int
    sample: float
    default_label: int  # or NONE


class Joined(NamedTuple):
    steps: Records
    delays: Ints  # per label joined, the milliseconds since its row
    released: Ints  # slots whose rows, from earlier batches, no longer wait
    held: Ints  # per row of the batch, the slot in which it still waits, or NONE


class _Work(NamedTuple):
    ledger: JoinIndex
    rules: Rules
    tally: np.void
    joined: Joined
    filled: np.void  # how much of each array in `joined` is used
    row_in_slot: Ints  # the batch's row plus 1, or 0


def join(ledger: JoinIndex, rules: Rules, tally: Records, messages: Records) -> Joined:
    """The ledger must have room for every message."""
    count, waiting = len(messages), ledger.lengths[WAITING]
    joined = Joined(
        np.empty(2 * count + waiting, STEP), *(np.empty(size, np.int64) for size in (count, waiting, count))
    )
    filled = np.zeros(1, _FILLED)
    _join(ledger, rules, tally, joined, filled, np.zeros(len(ledger.entries), np.int64), messages)
    steps, delays, released, rows = filled[0].item()
    return Joined(
        joined.steps[:steps], joined.delays[:delays], joined.released[:released], joined.held[:rows]
    )


@kernel_without_refcounts
def _join(
    ledger: JoinIndex,
    rules: Rules,
    tally: Records,
    joined: Joined,
    filled: Records,
    row_in_slot: Ints,
    messages: Records,
) -> None:
    work = _Work(ledger, rules, tally[0], joined, filled[0], row_in_slot)
    for message in messages:
        _expire(work, message["now"])
        if message["kind"] == ROW:
            _take_row(work, message)
        elif message["kind"] == LABEL:
            _take_label(work, message)
        _enforce_caps(work, message["now"])


@kernel_without_refcounts
def _take_row(work: _Work, message: np.void) -> None:
    ledger, tally = work.ledger, work.tally
    row = work.filled["rows"]
    work.filled["rows"] += 1
    work.joined.held[row] = NONE
    tally["predictions"] += 1
    _emit(work, row, PREDICT, message["time"])

    slot = find(ledger, message["id"])
    if slot == NONE:
        if not _is_sampled(work.rules, message):
            tally["rows_unsampled"] += 1
            return
        slot = add(ledger, WAITING, message["id"])
    else:
        known = ledger.entries[slot]
        if known["queue"] == WAITING or (known["queue"] == SETTLED and known["label"] != NONE):
            tally["rows_repeated"] += 1
            return
        move(ledger, slot, WAITING)

    entry = ledger.entries[slot]
    entry["time"], entry["stamp"] = message["time"], message["now"]
    entry["size"] = message["value"]
    tally["pending_bytes"] += entry["size"]
    work.joined.held[row] = slot
    work.row_in_slot[slot] = row + 1
    if entry["label"] != NONE:
        _pair(work, slot, message)


@kernel_without_refcounts
def _take_label(work: _Work, message: np.void) -> None:
    ledger, tally, label = work.ledger, work.tally, message["value"]
    slot = find(ledger, message["id"])
    if slot == NONE:
        if _is_sampled(work.rules, message):
            entry = ledger.entries[add(ledger, EARLY, message["id"])]
            entry["label"], entry["time"], entry["stamp"] = label, message["time"], message["now"]
        else:
            tally["labels_unsampled"] += 1
        return

    entry = ledger.entries[slot]
    if entry["label"] == label:
        tally["labels_duplicate"] += 1
    elif entry["label"] != NONE:
        tally["labels_conflict"] += 1
    elif entry["queue"] == SETTLED or message["time"] - _since(entry) > work.rules.window:
        tally["labels_unmatched"] += 1
    else:
        entry["label"] = label
        _pair(work, slot, message)


@kernel_without_refcounts
def _pair(work: _Work, slot: int, message: np.void) -> None:
    """A waiting row has its label."""
    entry = work.ledger.entries[slot]
    work.tally["labels_joined"] += 1
    work.joined.delays[work.filled["delays"]] = max(0, message["time"] - _since(entry))
    work.filled["delays"] += 1
    if work.rules.default_label == NONE:
        work.tally["rows_joined"] += 1
        _emit(work, _settle(work, slot, message["now"]), entry["label"], message["time"])


@kernel_without_refcounts
def _expire(work: _Work, now: int) -> None:
    ledger, rules, tally = work.ledger, work.rules, work.tally
    while _is_overdue(ledger, WAITING, now, rules.window):
        entry = ledger.entries[oldest(ledger, WAITING)]
        window_end = min(now, _since(entry) + rules.window)
        row = _settle(work, oldest(ledger, WAITING), now)
        if entry["label"] != NONE:
            tally["rows_joined"] += 1
            _emit(work, row, entry["label"], window_end)
        elif rules.default_label != NONE:
            tally["rows_defaulted"] += 1
            _emit(work, row, rules.default_label, window_end)
        else:
            tally["rows_expired"] += 1
    while _is_overdue(ledger, EARLY, now, rules.window):
        tally["labels_unmatched"] += 1
        forget(ledger, oldest(ledger, EARLY))
    while _is_overdue(ledger, SETTLED, now, rules.window):
        forget(ledger, oldest(ledger, SETTLED))


@kernel_without_refcounts
def _enforce_caps(work: _Work, now: int) -> None:
    ledger, rules, tally = work.ledger, work.rules, work.tally
    while ledger.lengths[WAITING] > rules.max_rows or tally["pending_bytes"] > rules.max_bytes:
        tally["rows_evicted"] += 1
        _settle(work, oldest(ledger, WAITING), now)
    while ledger.lengths[EARLY] > rules.max_rows:
        tally["labels_unmatched"] += 1
        forget(ledger, oldest(ledger, EARLY))
    while ledger.lengths[SETTLED] > rules.max_settled:
        forget(ledger, oldest(ledger, SETTLED))


@kernel_without_refcounts
def _settle(work: _Work, slot: int, now: int) -> int:
    """End a row's wait, and give what a step calls that row."""
    entry = work.ledger.entries[slot]
    work.tally["pending_bytes"] -= entry["size"]
    entry["stamp"] = now
    move(work.ledger, slot, SETTLED)
    row: int = work.row_in_slot[slot] - 1
    if row >= 0:
        work.joined.held[row] = NONE
        return row
    work.joined.released[work.filled["released"]] = slot
    work.filled["released"] += 1
    return ~slot


@inlined
def _is_overdue(ledger: JoinIndex, queue: int, now: int, window: int) -> bool:
    if ledger.lengths[queue] == 0:
        return False
    entry = ledger.entries[oldest(ledger, queue)]
    if not MIN_STREAM_TIME < entry["stamp"] <= now:
        _restamp(ledger, queue, now)
    # A time from the far future that the clock never believed is no reason to wait.
    return bool(now - (_since(entry) if entry["time"] - now <= window else entry["stamp"]) > window)


@kernel_without_refcounts
def _restamp(ledger: JoinIndex, queue: int, now: int) -> None:
    """For entries that came before the clock had a reading, or during a jump that was taken back."""
    slot = oldest(ledger, queue)
    while slot != queue:
        entry = ledger.entries[slot]
        if not MIN_STREAM_TIME < entry["stamp"] <= now:
            entry["stamp"] = min(entry["time"], now)
        slot = entry["newer"]


@inlined
def _since(entry: np.void) -> int:
    """When an entry's window began: a message from behind the clock still gets a whole one."""
    return int(max(entry["time"], entry["stamp"]))


@inlined
def _is_sampled(rules: Rules, message: np.void) -> bool:
    # The hash's high half: the ledger's buckets use the low one.
    return bool(message["id"] >> np.uint64(32) < rules.sample * 2.0**32)


@inlined
def _emit(work: _Work, row: int, label: int, time: int) -> None:
    step = work.joined.steps[work.filled["steps"]]
    step["row"], step["label"], step["time"] = row, label, time
    work.filled["steps"] += 1
