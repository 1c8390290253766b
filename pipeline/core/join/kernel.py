"""The join: gives every message one outcome, and says which rows have stopped waiting.

Theory of operation. An id is in at most one of the index's queues, and a message moves it on:

    id is      | a row comes                           | a label comes
    -----------+---------------------------------------+---------------------------------------------
    unknown    | WAITING                               | EARLY
    WAITING    | row: repeated                         | joined; SETTLED
    EARLY      | joined; SETTLED                       | label: duplicate, conflict or corrected
    SETTLED    | row: repeated (WAITING if unlearned)  | label: duplicate or conflict (or unmatched)

With a default label or a settling time, a joined row stays WAITING until its deadline, and has a *provisional* label
meanwhile: its latest label, or from a drawn age on, the default. After each message, entries whose time has passed
are dealt with, and then the oldest leave until the caps hold. Stream time lags, so a message that meets an entry
also compares its own time with the deadline.

The join knows nothing of features or the learner, so it runs ahead of them over a whole batch.
"""

import numpy as np

from driftline.models.numeric.arrays import Flags, Records
from driftline.models.numeric.jit import inlined, outer_kernel
from driftline.pipeline.core.join.admission import admit, is_in_share
from driftline.pipeline.core.join.deadlines import is_due, schedule, unschedule
from driftline.pipeline.core.join.index import (
    EARLY,
    NONE,
    SETTLED,
    WAITING,
    add,
    find,
    forget,
    move,
    prefetch_ids,
)
from driftline.pipeline.core.join.reports import (
    count_report,
    count_row,
    is_ahead_of_defaults,
    is_check_due,
    window_time,
)
from driftline.pipeline.core.join.rules import (
    NO_LIMIT,
    came_with_row,
    is_backfilled,
    is_ignored,
    is_known_label,
    is_sampled,
    label_due,
    set_deadline,
    window_start,
)
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME, corrected, tick
from driftline.pipeline.core.join.waits import (
    add_update,
    cold_may_be_next,
    expire,
    is_forgotten,
    label_provisionally,
    release_one,
    remember,
    settle,
    take_first_due,
)
from driftline.pipeline.core.join.work import (
    ADMISSION_CHANGED,
    AT_END,
    AT_LIMIT,
    CHECK_IS_DUE,
    COLD_MAY_BE_DUE,
    DEFAULTED,
    GO_ON,
    JOINED,
    LABEL_CONFLICT,
    LABEL_CORRECTED,
    LABEL_DUPLICATE,
    LABEL_IGNORED,
    LABEL_JOINED,
    LABEL_UNMATCHED,
    LABEL_UNSAMPLED,
    REPEATED,
    TIME_FELL,
    UNSAMPLED,
    Work,
)

# When a message's time ends many windows, this many end before it is taken. The rest may need further calls.
EXPIRIES_FIRST = 64
_LOOKAHEAD = 4  # in messages


@outer_kernel
def take_messages(work: Work, messages: Records, is_used: Flags) -> int:
    """Go on from `work.progress`, and give the reason for returning.

    The index must have capacity for all the messages, and the entries of their ids.
    """
    reading, progress, pace = work.clock.reading[0], work.progress[0], work.pace[0]
    while True:
        if not progress["has_ticked"]:
            reason = GO_ON
            while progress["bytes"] < work.limits.max_bytes and reason == GO_ON:
                reason = release_one(work)
            if reason != AT_END:
                return AT_LIMIT if reason == GO_ON else reason
            if _paces_defaults(work) and is_check_due(pace, reading["now"]):
                return CHECK_IS_DUE
            if progress["messages"] == len(messages):
                return AT_END
            message, before = messages[progress["messages"]], reading["now"]
            progress["has_ticked"], progress["expiries"] = 1, 0
            pace["messages"] += _paces_defaults(work)
            tick(work.clock, message["time"], work.rules.window, message["wall_time"])
            if reading["now"] < max(before - work.rules.window, work.counts[0]["remembered_start"]):
                return TIME_FELL
        while progress["expiries"] < EXPIRIES_FIRST:
            now = window_time(work.pace, work.clock, MIN_STREAM_TIME)
            if cold_may_be_next(work, now):
                return COLD_MAY_BE_DUE
            if not is_due(work.ids, now):
                break
            take_first_due(work)
            progress["expiries"] += 1
        message, was_limited = messages[progress["messages"]], work.admission[0]["is_limited"]
        progress["messages"] += 1
        progress["has_ticked"] = 0
        later = progress["messages"] + 2 * _LOOKAHEAD
        if later < len(messages):
            prefetch_ids(work.ids, messages[later - _LOOKAHEAD]["id"], messages[later]["id"])
        slot = find(work.ids, message["id"])
        if (
            slot != NONE
            and work.ids.entries[slot]["queue"] == SETTLED
            and is_forgotten(work, work.ids.entries[slot])
        ):
            forget(work.ids, slot)
            slot = NONE
        if message["is_label"]:
            outcome = work.label_outcomes[progress["labels"]] = _take_label(work, message, slot)
            progress["labels"] += 1
            if outcome != NONE:
                work.counts[0]["labels"][outcome] += 1
        elif work.rules.skip_repeats and slot != NONE and work.ids.entries[slot]["queue"] != EARLY:
            is_used[progress["messages"] - 1] = False
        else:
            _take_row(work, message, slot)
            if progress["rows"] == work.limits.max_rows:
                return AT_LIMIT
            if work.admission[0]["is_limited"] != was_limited:
                return ADMISSION_CHANGED


@inlined
def _paces_defaults(work: Work) -> bool:
    return bool(work.rules.is_provisional and work.rules.default_label != NONE)


@inlined
def _has_ended(work: Work, entry: np.void, time: int) -> bool:
    """Whether the entry's wait is over for a message with this time. An outage of the labels lengthens it."""
    pace = work.pace[0]
    return bool(entry["deadline"] < (min(time, pace["held_at"]) if pace["is_disturbed"] else time))


@inlined
def _is_held(work: Work, row: np.void) -> bool:
    rules, held, now = work.rules, work.counts[0]["pending_bytes"], work.clock.reading[0]["now"]
    return is_sampled(rules, row["id"]) and (
        rules.max_held_bytes == NO_LIMIT or admit(work.admission[0], rules, row, held, now)
    )


@inlined
def _take_row(work: Work, message: np.void, slot: int) -> None:
    index, counts, progress = work.ids, work.counts[0], work.progress[0]
    if slot != NONE and _has_ended(work, index.entries[slot], message["time"]):
        expire(work, slot)
        slot = find(index, message["id"])
    row, number = progress["rows"], counts["predictions"]
    progress["rows"] += 1
    progress["bytes"] += message["value"]
    counts["predictions"] += 1
    work.slots[row], work.arrivals[row] = NONE, MIN_STREAM_TIME
    work.times[row] = corrected(work.clock, message["time"], message["wall_time"])

    if slot == NONE:
        if not _is_held(work, message):
            add_update(work, row, number, message, UNSAMPLED, message["time"])
            if work.rules.skip_repeats:
                remember(work, add(index, SETTLED, message["id"]), message["time"])
            return
        slot = add(index, WAITING, message["id"])
    else:
        known = index.entries[slot]
        if known["queue"] == WAITING or (
            known["queue"] == SETTLED and (known["label"] != NONE or known["learned"] != NONE)
        ):
            add_update(work, row, number, message, REPEATED, message["time"])
            return
        if known["queue"] == EARLY:
            unschedule(index, slot)
        else:
            known["is_ignored"] = False
        move(index, slot, WAITING)

    entry = index.entries[slot]
    entry["time"], entry["arrival"] = message["time"], work.clock.reading[0]["now"]
    entry["number"], entry["size"], entry["home"] = number, message["value"], NONE
    counts["pending_bytes"] += entry["size"]
    work.slots[row], work.arrivals[row] = slot, entry["arrival"]
    if _paces_defaults(work) and not is_backfilled(entry, work.rules):
        count_row(work.pace[0])
    if entry["label"] != NONE and _is_part_of_row(work, entry, entry["label"], entry["label_time"]):
        entry["label"], entry["is_ignored"] = NONE, False
        counts["labels"][LABEL_DUPLICATE] += 1
    if entry["label"] != NONE:
        counts["labels"][LABEL_IGNORED if entry["is_ignored"] else LABEL_JOINED] += 1
        if entry["is_ignored"]:
            entry["label"] = NONE
            _count_report(work, entry)
    _wait_or_settle(work, slot, message["time"])


@inlined
def _take_label(work: Work, message: np.void, slot: int) -> int:
    """Gives the label's outcome, or NONE if it now waits for its row."""
    index, rules, time = work.ids, work.rules, message["time"]
    if not is_sampled(rules, message["id"]) and (slot == NONE or index.entries[slot]["queue"] == SETTLED):
        return LABEL_UNSAMPLED
    if slot == NONE and not is_in_share(work.admission[0], message["id"]):
        return LABEL_UNSAMPLED
    if (
        slot != NONE
        and index.entries[slot]["queue"] != WAITING
        and _has_ended(work, index.entries[slot], time)
    ):
        expire(work, slot)
        slot = NONE
    if slot == NONE:
        slot = add(index, EARLY, message["id"])
        entry = index.entries[slot]
        entry["time"], entry["arrival"], entry["number"] = (
            time,
            work.clock.reading[0]["now"],
            work.counts[0]["early"],
        )
        work.counts[0]["early"] += 1
        _set_label(entry, message, is_ignored(rules, time))
        set_deadline(entry, rules)
        schedule(index, slot)
        return NONE

    entry = index.entries[slot]
    if entry["queue"] != EARLY and _is_part_of_row(work, entry, message["value"], time):
        return LABEL_DUPLICATE
    is_open = entry["queue"] != SETTLED and not _has_ended(work, entry, time)
    if is_ignored(rules, time):
        if is_open and entry["label"] == NONE and not entry["is_ignored"]:
            entry["is_ignored"], entry["home"] = True, NONE
            _count_report(work, entry)
            unschedule(index, slot)
            _wait(work, slot, time)
        return LABEL_IGNORED
    if entry["queue"] == EARLY and entry["is_ignored"]:  # this label takes the ignored one's place
        _set_label(entry, message, False)
        work.counts[0]["labels"][LABEL_IGNORED] += 1
        return NONE
    if entry["label"] == message["value"]:
        return LABEL_DUPLICATE
    if entry["label"] == NONE:
        if not is_open:
            return LABEL_UNMATCHED
        _set_label(entry, message, False)
        unschedule(index, slot)
        _wait_or_settle(work, slot, time)
        return LABEL_JOINED
    if not (is_open and rules.label_settle):
        return LABEL_CONFLICT
    _set_label(entry, message, False)
    unschedule(index, slot)
    _wait(work, slot, time)
    return LABEL_CORRECTED


@inlined
def _is_part_of_row(work: Work, row: np.void, label: int, time: int) -> bool:
    """On a topic that is both inputs, whether a label is only what the row's own record had by default.

    The decoder dates a field that was left unset one millisecond early.
    """
    is_default = time == row["time"] and label == work.rules.default_label
    return bool(work.rules.skip_repeats and (is_default or time == row["time"] - 1))


@inlined
def _set_label(entry: np.void, message: np.void, ignored: bool) -> None:
    entry["label"], entry["label_time"], entry["is_ignored"] = message["value"], message["time"], ignored
    entry["home"] = NONE


@inlined
def _count_report(work: Work, entry: np.void) -> None:
    """Ignored labels count too, so that ignoring a label has the same result as taking it back by a rewind."""
    if _paces_defaults(work) and not is_backfilled(entry, work.rules):
        now, progress = work.clock.reading[0]["now"], work.progress[0]
        work.ages[progress["reports"]] = now - entry["arrival"]
        progress["reports"] += 1
        count_report(work.pace[0], now)


@inlined
def _wait_or_settle(work: Work, slot: int, time: int) -> None:
    """For a row that has just come, or has just got its first label."""
    entry, rules, progress = work.ids.entries[slot], work.rules, work.progress[0]
    if entry["label"] != NONE:
        work.delays[progress["delays"]] = max(0, time - window_start(entry))
        progress["delays"] += 1
        _count_report(work, entry)
        if rules.default_label == NONE and not rules.label_settle:
            settle(work, slot, JOINED, time)
            return
    _wait(work, slot, time)


@inlined
def _wait(work: Work, slot: int, time: int) -> None:
    """Schedule an entry. The models get a row's new label at once, unless the defaults would not keep up with it."""
    entry, rules = work.ids.entries[slot], work.rules
    is_balanced = rules.default_label == NONE or len(rules.default_ages) or work.counts[0]["rows"][DEFAULTED]
    is_new = entry["queue"] == WAITING and entry["label"] != NONE and entry["label"] != entry["learned"]
    now = work.clock.reading[0]["now"]
    is_ahead = len(rules.default_ages) > 0 and is_ahead_of_defaults(work.pace[0], label_due(entry), now)
    is_ahead |= came_with_row(entry, rules)
    if rules.is_provisional and is_balanced and is_new and (is_known_label(entry, rules) or not is_ahead):
        label_provisionally(work, slot, time)
    else:
        set_deadline(entry, rules)
        schedule(work.ids, slot)
