"""A task's first stage: the state of the join, and the call that takes a batch through it."""

from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys, Records
from driftline.pipeline.core.activity import STILL_WAITS
from driftline.pipeline.core.join import work
from driftline.pipeline.core.join.admission import limit_event, new_admission
from driftline.pipeline.core.join.deadlines import is_due
from driftline.pipeline.core.join.ignoring import fetch_labelled, lines_of
from driftline.pipeline.core.join.index import EARLY, NONE, SETTLED, WAITING
from driftline.pipeline.core.join.kernel import EXPIRIES_FIRST, take_messages
from driftline.pipeline.core.join.report_watch import LabelEvent
from driftline.pipeline.core.join.reports import NO_AGES, Reports, is_check_due, new_pace, window_time
from driftline.pipeline.core.join.rules import NO_LIMIT, Rules, apply_rules
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.join.store.pager import Pager
from driftline.pipeline.core.join.store.store import Store
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME, RECENT_TIMES, new_clock
from driftline.pipeline.core.join.work import COUNTS, EVICTED, MESSAGE, PROGRESS, UPDATE, CallLimits, Work
from driftline.pipeline.core.settings import TaskSettings, TimeRange
from driftline.schemas.messages import FeatureBatch, LabelBatch

# What a row counts for against --max-state-bytes, beside the models' outputs. Changing these changes which rows a
# redo holds.
BYTES_PER_ROW = 128
BYTES_PER_CELL = 16
BYTES_PER_ID = 64  # of an early label, or an id that is remembered
ROWS_SHARE = 12 / 16  # of that limit. Early labels get a sixteenth, and the ids three.

_MESSAGES_AHEAD = 4_096  # whose cold entries are fetched together


class Known(NamedTuple):
    """The event times up to which the models have learned a stream elsewhere."""

    rows: int = MIN_STREAM_TIME
    labels: int = MIN_STREAM_TIME
    windows: int = MIN_STREAM_TIME  # of the default labels, and the windows' ends


class Joined(NamedTuple):
    is_used: Flags  # per message taken; not for a repeat that was skipped
    updates: Records  # of UPDATE
    earlier: list[bytes]  # per update of a row from an earlier batch, that row
    ids: Keys  # per row predicted, hashed
    slots: Ints  # per row predicted, the slot in which it still waits, or NONE
    arrivals: Ints  # per row predicted, the stream time at which it began to wait, or MIN_STREAM_TIME
    times: Ints  # per row predicted, its time, corrected if that leapt into the future
    label_outcomes: Ints  # per label taken
    delays: Ints  # per label joined, the milliseconds since its row
    events: list[tuple[int, LabelEvent]]  # each with the number of predictions and updates before it


class Join:
    def __init__(self, folder: StateFolder | None = None, partition: int = 0) -> None:
        self.clock = new_clock()
        self.counts = np.zeros(1, COUNTS)
        self.counts["remembered_start"] = MIN_STREAM_TIME
        self.admission = new_admission()
        self.reports: Reports | None = None  # with a default label
        self.known = Known()
        self.store = Store(_rules(TaskSettings(), NONE, NO_AGES, self.known), folder, partition)
        self.pager = Pager(self.store, self.counts)
        self.ignored: tuple[TimeRange, ...] = ()  # the ranges whose labels the pages already lack
        self._settings: TaskSettings | None = None  # those that the deadlines follow
        self._no_pace = new_pace()

    def use(self, settings: TaskSettings, default_label: int) -> None:
        if settings == self._settings:
            return
        if default_label == NONE or not settings.provisional_labels:
            self.reports = None
        elif self.reports is None:
            waiting = (part.entries for part in self.store.scan(WAITING))
            self.reports = Reports.of_waiting_rows(waiting, settings.window)
        if settings.max_state_bytes is None:
            self.admission = new_admission()
        fetch_labelled(self.store, [one for one in settings.ignore_labels if one not in self.ignored])
        self._settings, self.ignored, self.pager.memory = (
            settings,
            settings.ignore_labels,
            settings.max_pending_bytes,
        )
        self._follow(
            _rules(
                settings, default_label, self.reports.default_ages if self.reports else NO_AGES, self.known
            )
        )

    def take(self, messages: Records, limits: CallLimits) -> Joined:
        store, count = self.store, len(messages)
        # A row is updated at most twice, and once more for each label.
        most_earlier = min(2 * store.count(WAITING), limits.max_bytes // BYTES_PER_ROW + EXPIRIES_FIRST + 2)
        progress, updates = np.zeros(1, PROGRESS), np.empty(2 * count + most_earlier, UPDATE)
        delays, ages, label_outcomes, slots, arrivals, times = lists = np.empty((6, count), np.int64)
        is_used, done, events, earlier = np.ones(count, bool), progress[0], [], []
        fetched, rounds = 0 if store.cold[0]["counts"].any() else count, 0  # the messages with no cold entry
        while True:
            if done["messages"] == fetched < count:
                store.fetch(messages["id"][fetched : (fetched := min(fetched + _MESSAGES_AHEAD, count))])
            store.reserve(count - int(done["messages"]))
            first_update, first_report = int(done["updates"]), int(done["reports"])
            was_limited = bool(self.admission[0]["is_limited"])
            state = self.counts, progress, self._pace, store.cold, self.admission
            reason = take_messages(
                Work(store.index, self.clock, store.rules, limits, *state, updates, *lists),
                messages[:fetched],
                is_used,
            )
            earlier += self._earlier_rows(updates[first_update : done["updates"]])
            if self.reports is not None:
                self.reports.add(ages[first_report : done["reports"]], store.rules.window)

            step = int(done["rows"] + done["updates"])
            if self.admission[0]["is_limited"] != was_limited:
                events.append((step, limit_event(self.admission[0], self.stream_time)))
            if reason == work.AT_LIMIT or (reason == work.AT_END and fetched == count):
                break
            if reason == work.CHECK_IS_DUE and self.reports is not None:
                events += [(step, one) for one in self._check(self.reports)]
            elif reason == work.TIME_FELL:
                self._follow_fallen_time()
            elif reason == work.COLD_MAY_BE_DUE:
                rounds += 1
                store.fetch_due(self._coming_time(messages[done["messages"] : fetched], limits.until), rounds)
            elif reason in (work.NEEDS_OLDEST_ROWS, work.NEEDS_OLDEST_LABELS):
                store.put_in_order(WAITING if reason == work.NEEDS_OLDEST_ROWS else EARLY)
        taken = messages[: done["messages"]]
        return Joined(
            is_used[: len(taken)],
            updates[: done["updates"]],
            earlier,
            taken["id"][is_used[: len(taken)] & ~taken["is_label"]],
            slots[: done["rows"]],
            arrivals[: done["rows"]],
            times[: done["rows"]],
            label_outcomes[: done["labels"]],
            delays[: done["delays"]],
            events,
        )

    def has_overdue(self, until: int) -> bool:
        """Whether a call with no message may do anything."""
        store, now = self.store, window_time(self._pace, self.clock, until)
        return bool(
            is_due(store.index, now)
            or store.cold[0]["due"] < now
            or store.count(WAITING) > store.rules.max_rows
            or store.count(EARLY) > store.rules.max_labels
            or self.counts[0]["pending_bytes"] > store.rules.max_bytes
            or (self.reports is not None and is_check_due(self._pace[0], self.stream_time))
        )

    @property
    def _pace(self) -> Records:
        return self._no_pace if self.reports is None else self.reports.pace

    def _earlier_rows(self, updates: Records) -> list[bytes]:
        """Taken at once, because a fetch may reuse the slots of those that have settled."""
        is_earlier = updates["row"] < 0
        slots = ~updates["row"][is_earlier]
        rows: list[bytes] = self.store.rows[slots].tolist()
        self.store.rows[slots[updates["outcome"][is_earlier] != STILL_WAITS]] = b""
        return rows

    def _coming_time(self, messages: Records, until: int) -> int:
        """About the time on which windows will run after these messages."""
        times = np.sort(messages["time"][-RECENT_TIMES:])
        return window_time(
            self._pace, self.clock, max(until, int(times[len(times) // 2])) if len(times) else until
        )

    def _check(self, reports: Reports) -> list[LabelEvent]:
        now, window, counts = self.stream_time, self.store.rules.window, self.counts[0]
        is_new, evicted_age = now > self.known.windows, now - int(counts["evicted_arrival"])
        events = reports.check(now, window, int(counts["rows"][EVICTED]), evicted_age, is_new)
        if is_new and reports.draw_again(now, window, self.store.count(WAITING)):
            self._follow(self.store.rules._replace(default_ages=reports.default_ages))
        return events

    def _follow(self, rules: Rules, latest_arrival: int = MAX_STREAM_TIME) -> None:
        self.store.rules = rules
        apply_rules(self.store.index, rules, latest_arrival)
        self.store.renew()

    def _follow_fallen_time(self) -> None:
        """What came while stream time was wrong must not wait for that time to come again."""
        store, now, start = self.store, self.stream_time, self.counts[0]["remembered_start"]
        self.pager.forget_old_ids()
        store.fetch_where(
            store.pages["last_start"] > now, lambda one: one["arrival"] > np.maximum(one["time"], now)
        )
        store.fetch_where((store.pages["queue"] == SETTLED) & (store.pages["first_key"] < start))
        self.pager.forget_old_ids()
        self.counts["remembered_start"] = MIN_STREAM_TIME
        self._follow(store.rules, now)

    @property
    def stream_time(self) -> int:
        return int(self.clock.reading[0]["now"])

    @property
    def window_time(self) -> int:
        """Stream time, or the earlier time at which windows stand while reports are missing."""
        return window_time(self._pace, self.clock, MIN_STREAM_TIME)

    def reported_since(self, arrivals: Floats) -> Floats:
        """The share of the reports that should have come for rows that arrived at these stream times."""
        delays = self.reports and self.reports.delays(self.store.rules.window)
        return delays.reported_by(self.window_time - arrivals) if delays else np.zeros(len(arrivals))

    def findings(self) -> list[LabelEvent]:
        limit = [limit_event(self.admission[0], self.stream_time)] if self.admission[0]["is_limited"] else []
        return limit + (self.reports.watch.findings() if self.reports else [])


def join_messages(
    features: FeatureBatch, labels: LabelBatch, is_label: Flags, values: Ints, wall_time: int | Ints
) -> Records:
    """The two inputs as one array of MESSAGE."""
    messages = np.empty(len(is_label), MESSAGE)
    messages["is_label"], messages["value"], messages["wall_time"] = is_label, values, wall_time
    for batch, positions in ((features, np.flatnonzero(~is_label)), (labels, np.flatnonzero(is_label))):
        hashes = map(xxh3_64_intdigest, map(str.encode, batch.ids))
        messages["id"][positions] = np.fromiter(hashes, np.uint64, len(batch))
        messages["time"][positions] = batch.times
    return messages


def _rules(settings: TaskSettings, default_label: int, default_ages: Ints, known: Known) -> Rules:
    limit = settings.max_state_bytes
    max_ids = NO_LIMIT if limit is None else limit // BYTES_PER_ID // 16
    max_rows, max_settled = (
        NO_LIMIT if cap is None else cap for cap in (settings.max_pending_rows, settings.max_remembered_ids)
    )
    return Rules(
        window=settings.window,
        label_settle=settings.label_settle,
        default_label=default_label,
        ignored=lines_of(settings.ignore_labels),
        sample=float(settings.train_sample),
        skip_repeats=settings.skip_repeats,
        max_held_bytes=NO_LIMIT if limit is None else int(limit * ROWS_SHARE) + 1,
        max_rows=max_rows,
        max_bytes=NO_LIMIT if settings.provisional_labels else settings.max_pending_bytes,
        max_labels=min(max_rows, max_ids),
        max_settled=min(max_settled, 3 * max_ids),
        is_provisional=settings.provisional_labels and (default_label != NONE or settings.label_settle > 0),
        default_ages=default_ages,
        known_rows=known.rows,
        known_labels=known.labels,
        known_windows=known.windows,
    )
