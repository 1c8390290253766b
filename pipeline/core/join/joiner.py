"""A task's first stage: the state of the join, and the call that takes a batch through it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Flags, Ints, Keys, Records
from driftline.pipeline.core.join import kernel
from driftline.pipeline.core.join.deadlines import is_due
from driftline.pipeline.core.join.index import EARLY, NONE, WAITING, new_index, slots_in, with_capacity
from driftline.pipeline.core.join.rules import Rules, apply_rules, can_forget
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, new_clock
from driftline.pipeline.core.settings import TaskSettings, TimeRange
from driftline.schemas.messages import FeatureBatch, LabelBatch

# What a row counts for against the cap on bytes, beside the models' outputs. Changing these changes which rows a
# redo evicts.
BYTES_PER_ROW = 128
BYTES_PER_CELL = 16


class Joined(NamedTuple):
    is_used: Flags  # per message taken; not for a repeat that was skipped
    updates: Records  # of kernel.UPDATE
    ids: Keys  # per row predicted, hashed
    slots: Ints  # per row predicted, the slot in which it still waits, or NONE
    label_outcomes: Ints  # per label taken
    delays: Ints  # per label joined, the milliseconds since its row


class Join:
    def __init__(self) -> None:
        self.index = new_index()
        self.clock = new_clock()
        self.counts = np.zeros(1, kernel.COUNTS)
        self._settings: TaskSettings | None = None  # those that the deadlines follow
        self._rules = _rules(TaskSettings(), NONE)

    def use(self, settings: TaskSettings, default_label: int) -> None:
        if settings != self._settings:
            self._settings, self._rules = settings, _rules(settings, default_label)
            apply_rules(self.index, self._rules, MAX_STREAM_TIME)

    def take(self, messages: Records, limits: kernel.Limits) -> Joined:
        count = len(messages)
        self.index = with_capacity(self.index, count)
        earlier = min(
            self.index.lengths[WAITING], limits.max_bytes // BYTES_PER_ROW + kernel.EXPIRIES_FIRST + 2
        )
        progress, settled = np.zeros(1, kernel.PROGRESS), np.empty(count + earlier, kernel.UPDATE)
        delays, label_outcomes, slots = np.empty((3, count), np.int64)
        is_used = np.ones(count, bool)
        work = kernel.Work(
            self.index,
            self.clock,
            self._rules,
            limits,
            self.counts,
            progress,
            settled,
            delays,
            label_outcomes,
            slots,
        )
        taken = kernel.take_messages(work, messages, is_used)
        done = progress[0]
        return Joined(
            is_used[:taken],
            settled[: done["settled"]],
            messages["id"][:taken][is_used[:taken] & ~messages["is_label"][:taken]],
            slots[: done["rows"]],
            label_outcomes[: done["labels"]],
            delays[: done["delays"]],
        )

    def has_overdue(self, until: int) -> bool:
        """Whether a call with no message would end a wait."""
        now = max(self.stream_time, until)
        return (
            is_due(self.index, now)
            or can_forget(self.index, self._rules, now)
            or max(self.index.lengths[WAITING], self.index.lengths[EARLY]) > self._rules.max_rows
            or bool(self.counts[0]["pending_bytes"] > self._rules.max_bytes)
        )

    @property
    def stream_time(self) -> int:
        return int(self.clock.reading[0]["now"])

    def pending_slots(self) -> Ints:
        """Of the waiting rows, in order of arrival."""
        return slots_in(self.index, WAITING)

    def ignore_labels(self, ranges: Sequence[TimeRange]) -> int:
        """Disregard for good the waiting labels with an event time in these ranges. Gives their number."""
        before = self._waiting_labels()
        apply_rules(self.index, self._rules._replace(ignored=_lines(ranges)), MAX_STREAM_TIME)
        return before - self._waiting_labels()

    def _waiting_labels(self) -> int:
        entries = self.index.entries
        waits = np.isin(entries["queue"], (WAITING, EARLY))
        return int(np.count_nonzero(waits & (entries["label"] != NONE) & ~entries["is_ignored"]))


def join_messages(
    features: FeatureBatch, labels: LabelBatch, is_label: Flags, values: Ints, wall_time: int | Ints
) -> Records:
    """The two inputs as one array of kernel.MESSAGE."""
    messages = np.empty(len(is_label), kernel.MESSAGE)
    messages["is_label"], messages["value"], messages["wall_time"] = is_label, values, wall_time
    for batch, positions in ((features, np.flatnonzero(~is_label)), (labels, np.flatnonzero(is_label))):
        hashes = map(xxh3_64_intdigest, map(str.encode, batch.ids))
        messages["id"][positions] = np.fromiter(hashes, np.uint64, len(batch))
        messages["time"][positions] = batch.times
    return messages


def _rules(settings: TaskSettings, default_label: int) -> Rules:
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
    )


def _lines(ranges: Sequence[TimeRange]) -> Ints:
    return np.array(ranges, np.int64).reshape(-1, 2)
