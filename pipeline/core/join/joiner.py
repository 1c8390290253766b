"""A task's first stage: the state of the join, and the call that takes a batch through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys, Records
from driftline.pipeline.core.join.deadlines import is_due
from driftline.pipeline.core.join.index import (
    EARLY,
    NONE,
    WAITING,
    new_index,
    oldest,
    slots_in,
    with_capacity,
)
from driftline.pipeline.core.join.kernel import EXPIRIES_FIRST, take_messages
from driftline.pipeline.core.join.report_watch import LabelEvent
from driftline.pipeline.core.join.reports import NO_AGES, Reports, is_check_due, new_pace, window_time
from driftline.pipeline.core.join.rules import Rules, apply_rules, can_forget
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME, new_clock
from driftline.pipeline.core.join.work import COUNTS, EVICTED, MESSAGE, PROGRESS, UPDATE, CallLimits, Work
from driftline.pipeline.core.settings import TaskSettings, TimeRange
from driftline.schemas.messages import FeatureBatch, LabelBatch

# What a row counts for against the cap on bytes, beside the models' outputs. Changing these changes which rows a
# redo evicts.
BYTES_PER_ROW = 128
BYTES_PER_CELL = 16


class Known(NamedTuple):
    """The event times up to which the models have learned a stream elsewhere."""

    rows: int = MIN_STREAM_TIME
    labels: int = MIN_STREAM_TIME
    windows: int = MIN_STREAM_TIME  # of the default labels, and the windows' ends


class Joined(NamedTuple):
    is_used: Flags  # per message taken; not for a repeat that was skipped
    updates: Records  # of UPDATE
    ids: Keys  # per row predicted, hashed
    slots: Ints  # per row predicted, the slot in which it still waits, or NONE
    arrivals: Ints  # per row predicted, the stream time at which it began to wait, or MIN_STREAM_TIME
    label_outcomes: Ints  # per label taken
    delays: Ints  # per label joined, the milliseconds since its row
    events: list[tuple[int, LabelEvent]]  # each with the number of predictions and updates before it


class Join:
    def __init__(self) -> None:
        self.index = new_index()
        self.clock = new_clock()
        self.counts = np.zeros(1, COUNTS)
        self.reports: Reports | None = None  # with a default label
        self.known = Known()
        self._settings: TaskSettings | None = None  # those that the deadlines follow
        self._rules = _rules(TaskSettings(), NONE, NO_AGES, self.known)
        self._no_pace = new_pace()

    def use(self, settings: TaskSettings, default_label: int) -> None:
        if settings == self._settings:
            return
        if default_label == NONE or not settings.provisional_labels:
            self.reports = None
        elif self.reports is None:
            waiting = self.index.entries[self.pending_slots()]
            ages = (waiting["label_time"] - waiting["time"])[waiting["label"] != NONE]
            self.reports = Reports.of_waiting_rows(waiting["arrival"], ages, settings.window)
        self._settings = settings
        self._follow(
            _rules(
                settings, default_label, self.reports.default_ages if self.reports else NO_AGES, self.known
            )
        )

    def take(self, messages: Records, limits: CallLimits) -> Joined:
        count = len(messages)
        self.index = with_capacity(self.index, count)
        # A row is updated at most twice, and once more for each label.
        earlier = min(2 * self.index.lengths[WAITING], limits.max_bytes // BYTES_PER_ROW + EXPIRIES_FIRST + 2)
        progress, updates = np.zeros(1, PROGRESS), np.empty(2 * count + earlier, UPDATE)
        delays, ages, label_outcomes, slots, arrivals = lists = np.empty((5, count), np.int64)
        is_used, done, events = np.ones(count, bool), progress[0], []
        while True:
            first_report, state = int(done["reports"]), (self.counts, progress, self._pace)
            work = Work(self.index, self.clock, self._rules, limits, *state, updates, *lists)
            is_checked = take_messages(work, messages, is_used)
            if self.reports is not None:
                self.reports.add(ages[first_report : done["reports"]], self._rules.window)
            if self.reports is None or not is_checked:
                break
            events += [(int(done["rows"] + done["updates"]), one) for one in self._check(self.reports)]
        taken = messages[: done["messages"]]
        return Joined(
            is_used[: len(taken)],
            updates[: done["updates"]],
            taken["id"][is_used[: len(taken)] & ~taken["is_label"]],
            slots[: done["rows"]],
            arrivals[: done["rows"]],
            label_outcomes[: done["labels"]],
            delays[: done["delays"]],
            events,
        )

    def has_overdue(self, until: int) -> bool:
        """Whether a call with no message would do anything."""
        now = window_time(self._pace, self.clock, until)
        return (
            is_due(self.index, now)
            or can_forget(self.index, self._rules, now)
            or max(self.index.lengths[WAITING], self.index.lengths[EARLY]) > self._rules.max_rows
            or bool(self.counts[0]["pending_bytes"] > self._rules.max_bytes)
            or (self.reports is not None and is_check_due(self._pace[0], self.stream_time))
        )

    @property
    def _pace(self) -> Records:
        return self._no_pace if self.reports is None else self.reports.pace

    def _check(self, reports: Reports) -> list[LabelEvent]:
        now, window, waiting = self.stream_time, self._rules.window, int(self.index.lengths[WAITING])
        oldest_age = now - int(self.index.entries[oldest(self.index, WAITING)]["arrival"]) if waiting else 0
        is_new = now > self.known.windows
        events = reports.check(now, window, int(self.counts[0]["rows"][EVICTED]), oldest_age, is_new)
        if is_new and reports.draw_again(window, waiting):
            self._follow(self._rules._replace(default_ages=reports.default_ages))
        return events

    def _follow(self, rules: Rules) -> None:
        self._rules = rules
        apply_rules(self.index, rules, MAX_STREAM_TIME)

    @property
    def stream_time(self) -> int:
        return int(self.clock.reading[0]["now"])

    @property
    def window_time(self) -> int:
        """Stream time, or the earlier time at which windows stand while reports are missing."""
        return window_time(self._pace, self.clock, MIN_STREAM_TIME)

    def reported_since(self, arrivals: Floats) -> Floats:
        """The share of the reports that should have come for rows that arrived at these stream times."""
        delays = self.reports and self.reports.delays(self._rules.window)
        return delays.reported_by(self.window_time - arrivals) if delays else np.zeros(len(arrivals))

    def findings(self) -> list[LabelEvent]:
        return self.reports.watch.findings() if self.reports else []

    def pending_slots(self) -> Ints:
        """Of the waiting rows, in order of arrival."""
        return slots_in(self.index, WAITING)

    def ignore_labels(self, ranges: Sequence[TimeRange]) -> int:
        """Disregard for good the waiting labels with an event time in these ranges. Gives their number."""
        before, entries = self._waiting_labels(), self.index.entries
        apply_rules(self.index, self._rules._replace(ignored=_lines(ranges)), MAX_STREAM_TIME)
        # A rewind takes them out of the models too.
        had_label = (entries["queue"] == WAITING) & (entries["learned"] != self._rules.default_label)
        for first, last in ranges:
            is_taken_back = had_label & (first <= entries["label_time"]) & (entries["label_time"] <= last)
            entries["learned"][is_taken_back] = entries["revised"][is_taken_back]
        return before - self._waiting_labels()

    def _waiting_labels(self) -> int:
        entries = self.index.entries
        waits = np.isin(entries["queue"], (WAITING, EARLY))
        return int(np.count_nonzero(waits & (entries["label"] != NONE) & ~entries["is_ignored"]))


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
    return Rules(
        window=settings.window,
        label_settle=settings.label_settle,
        default_label=default_label,
        ignored=_lines(settings.ignore_labels),
        sample=float(settings.train_sample),
        skip_repeats=settings.skip_repeats,
        max_rows=settings.max_pending_rows,
        max_bytes=settings.max_pending_bytes,
        max_settled=settings.max_remembered_ids,
        is_provisional=settings.provisional_labels and (default_label != NONE or settings.label_settle > 0),
        default_ages=default_ages,
        known_rows=known.rows,
        known_labels=known.labels,
        known_windows=known.windows,
    )


def _lines(ranges: Sequence[TimeRange]) -> Ints:
    return np.array(ranges, np.int64).reshape(-1, 2)
