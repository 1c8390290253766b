"""What happens to an entry when its time comes: a row gets a provisional label or settles, or an id is forgotten."""

import numpy as np

from driftline.models.numeric.jit import inlined
from driftline.pipeline.core.activity import STILL_WAITS
from driftline.pipeline.core.join.deadlines import is_due, schedule, unschedule
from driftline.pipeline.core.join.index import EARLY, NONE, SETTLED, WAITING, forget, move, oldest
from driftline.pipeline.core.join.reports import window_time
from driftline.pipeline.core.join.rules import is_known_label, set_deadline, window_start
from driftline.pipeline.core.join.stream_time import lag
from driftline.pipeline.core.join.work import (
    AT_END,
    COLD_MAY_BE_DUE,
    DEFAULTED,
    EVICTED,
    EXPIRED,
    GO_ON,
    IGNORED,
    JOINED,
    LABEL_UNMATCHED,
    NEEDS_OLDEST_LABELS,
    NEEDS_OLDEST_ROWS,
    Work,
)


@inlined
def release_one(work: Work) -> int:
    """Deal with one entry that is overdue or over a cap. Gives GO_ON, or AT_END if there is none, or what it needs."""
    index, rules, now = work.ids, work.rules, window_time(work.pace, work.clock, work.limits.until)
    counts, cold = work.counts[0], work.cold[0]
    counts["remembered_start"] = max(counts["remembered_start"], now - rules.window)
    counts["remembered_number"] = max(counts["remembered_number"], counts["settled"] - rules.max_settled)
    if cold_may_be_next(work, now):
        return COLD_MAY_BE_DUE
    if is_due(index, now):
        take_first_due(work)
    elif (
        index.lengths[WAITING] + cold["counts"][WAITING] > rules.max_rows
        or counts["pending_bytes"] > rules.max_bytes
    ):
        if not _is_in_order(work, WAITING):
            return NEEDS_OLDEST_ROWS
        slot = oldest(index, WAITING)
        entry = index.entries[slot]
        unschedule(index, slot)
        if len(rules.default_ages) and entry["label"] != NONE and entry["label"] != entry["learned"]:
            label_provisionally(work, slot, entry["label_time"])  # a report that waited for stream time
        else:
            counts["evicted_arrival"] = entry["arrival"]
            settle(work, slot, EVICTED, max(work.clock.reading[0]["now"], work.limits.until))
    elif index.lengths[EARLY] + cold["counts"][EARLY] > rules.max_labels:
        if not _is_in_order(work, EARLY):
            return NEEDS_OLDEST_LABELS
        expire(work, oldest(index, EARLY))
    elif index.lengths[SETTLED] and is_forgotten(work, index.entries[oldest(index, SETTLED)]):
        forget(index, oldest(index, SETTLED))
    else:
        return AT_END
    return GO_ON


@inlined
def cold_may_be_next(work: Work, now: int) -> bool:
    """Whether a cold entry may be due, and before every entry of the index."""
    cold, first = work.cold[0], work.ids.entries[work.ids.heap[0]]
    return bool(
        cold["due"] < now
        and (work.ids.heap_size[0] == 0 or (cold["due"], cold["number"]) <= (first["due"], first["number"]))
    )


@inlined
def _is_in_order(work: Work, queue: int) -> bool:
    first = work.ids.entries[oldest(work.ids, queue)]
    return bool(work.ids.lengths[queue] > 0 and first["number"] < work.cold[0]["in_order_until"][queue])


@inlined
def is_forgotten(work: Work, entry: np.void) -> bool:
    """Of a SETTLED entry. Which of the forgotten ones still take up room then makes no difference."""
    counts = work.counts[0]
    return bool(
        window_start(entry) < counts["remembered_start"] or entry["number"] < counts["remembered_number"]
    )


@inlined
def take_first_due(work: Work) -> None:
    slot = int(work.ids.heap[0])
    entry = work.ids.entries[slot]
    if entry["due"] == entry["deadline"]:
        expire(work, slot)
    else:
        unschedule(work.ids, slot)
        label_provisionally(work, slot, entry["due"] if entry["label"] == NONE else entry["label_time"])


@inlined
def label_provisionally(work: Work, slot: int, time: int) -> None:
    """Give the models the label that an unscheduled row has so far, or else the default. It goes on waiting."""
    entry = work.ids.entries[slot]
    _update_entry(work, slot, STILL_WAITS, time)
    set_deadline(entry, work.rules)
    schedule(work.ids, slot)


@inlined
def expire(work: Work, slot: int) -> None:
    entry = work.ids.entries[slot]
    if entry["queue"] != SETTLED:
        unschedule(work.ids, slot)
    if entry["queue"] != WAITING:
        work.counts[0]["labels"][LABEL_UNMATCHED] += entry["queue"] == EARLY
        forget(work.ids, slot)
        return
    if entry["label"] != NONE:
        outcome = JOINED
    elif entry["is_ignored"]:
        outcome = IGNORED
    else:
        outcome = EXPIRED if work.rules.default_label == NONE else DEFAULTED
    settle(work, slot, outcome, entry["deadline"])


@inlined
def settle(work: Work, slot: int, outcome: int, time: int) -> None:
    """End the wait of an unscheduled row."""
    _update_entry(work, slot, outcome, time)
    work.counts[0]["pending_bytes"] -= work.ids.entries[slot]["size"]
    work.admission[0]["settled_bytes"] += work.ids.entries[slot]["size"]
    move(work.ids, slot, SETTLED)
    remember(work, slot, time)


@inlined
def remember(work: Work, slot: int, time: int) -> None:
    """Start the window for which a SETTLED id is known."""
    entry, counts = work.ids.entries[slot], work.counts[0]
    entry["time"], entry["arrival"], entry["number"] = time, work.clock.reading[0]["now"], counts["settled"]
    entry["home"] = entry["revised"] = NONE
    entry["label_time"] = entry["size"] = 0
    counts["settled"] += 1
    set_deadline(entry, work.rules)


@inlined
def _update_entry(work: Work, slot: int, outcome: int, time: int) -> None:
    entry, rules, progress = work.ids.entries[slot], work.rules, work.progress[0]
    row = entry["number"] - (work.counts[0]["predictions"] - progress["rows"])
    if row < 0:
        row = ~slot
        progress["bytes"] += entry["size"] + work.limits.extra_row_bytes
    elif outcome != STILL_WAITS:
        work.slots[row] = NONE
    update = work.updates[progress["updates"]]
    add_update(work, row, entry["number"], entry, outcome, time)
    if outcome not in (STILL_WAITS, JOINED, DEFAULTED):
        return
    update["is_default"] = entry["label"] == NONE
    if update["is_default"]:
        update["label"] = rules.default_label
        if outcome == STILL_WAITS:  # it fell due in stream time, and a rewind goes by event time
            update["label_time"] += max(min(entry["time"] - entry["arrival"], lag(work.clock)), 0)
    else:
        update["label"], update["label_time"] = entry["label"], entry["label_time"]
    update["previous"] = entry["learned"]
    if entry["learned"] != update["label"]:
        if entry["learned"] != NONE or not update["is_default"]:
            entry["home"] = NONE
        entry["revised"], entry["learned"] = entry["learned"], update["label"]
    is_known_row = entry["time"] <= rules.known_rows
    if update["is_default"] or (outcome != STILL_WAITS and rules.default_label != NONE):
        # A warm start's history was learned in order of time, so no row was late there.
        lateness = max(entry["arrival"] - entry["time"], 0)
        update["is_learned"] = not (is_known_row and time - lateness < rules.known_windows)
    else:
        update["is_learned"] = not is_known_label(entry, rules)
    update["is_scored"] = outcome != STILL_WAITS and not is_known_row


@inlined
def add_update(work: Work, row: int, number: int, source: np.void, outcome: int, time: int) -> None:
    """List an update that has no label so far, and count its outcome. `source` is the row's message or its entry."""
    update, counts = work.updates[work.progress[0]["updates"]], work.counts[0]
    work.progress[0]["updates"] += 1
    if outcome != STILL_WAITS:
        counts["rows"][outcome] += 1
    update["id"], update["time"], update["row"], update["number"] = source["id"], source["time"], row, number
    update["after"], update["stream_time"] = counts["predictions"], work.clock.reading[0]["now"]
    update["outcome"], update["label"], update["previous"] = outcome, NONE, NONE
    update["label_time"] = update["at"] = time
    update["is_default"] = update["is_learned"] = update["is_scored"] = False
