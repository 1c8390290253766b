"""Copies the user's two topics to internal ones that are keyed by id.

The join's window depends on the copies keeping event-time order across the source partitions. So whoever has
partition 0 copies all of them, in the same transactions as its other work.

Under `--shared-model`, a dense stream is then spread over all partitions for good. Their copiers keep order only
to within a slack, at the cost of a request for each slack of event time, which a sparse stream could not afford.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.order import CAUGHT_UP, due_times
from driftline.pipeline.core.join.stream_time import (
    MAX_STREAM_TIME,
    MIN_STREAM_TIME,
    count_corrected,
    new_clock,
)
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.client.sends import BY_KEY, Record, Send
from driftline.pipeline.kafka.input.copies import encode_copies
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.watermarks import Watermark, Watermarks, slack_of
from driftline.schemas.messages import LabelBatch, Outgoing

_BYTES_PER_COPY, _BYTES_PER_CELL = 64, 32  # roughly
_MAX_AGE = 600_000  # of a copy's timestamp, in milliseconds. Retention would soon delete a much older one
_DENSE_MESSAGES = 4_000  # within one slack of event time


class Copier:
    def __init__(
        self, inboxes: Sequence[Inbox[Any]], targets: tuple[str, str], window: int, others: Watermarks | None
    ) -> None:
        """`others` is None for a stream's only copier."""
        self.is_dense = False
        self.own_watermarks: dict[TopicPartitionKey, Watermark] = {}  # to commit, if there are others
        self._inboxes, self._targets, self._window, self._others = inboxes, targets, window, others
        self._slack = slack_of(window)
        self._times = [MIN_STREAM_TIME] * len(inboxes)  # of each inbox's next message, or else its last
        self._clocks = [new_clock() for _ in inboxes]  # of each one's copies, to tell a leap into the future
        self._next_due: int | None = None  # of a message that only the budget or the others held back
        self._run = np.empty(0, np.int64)  # the due times of the latest copies

    def has_work(self) -> bool:
        if self._next_due is None:
            return False
        if self._others is None:
            return True
        self._others.refresh(is_held_up=self._next_due > self._others.lowest + self._slack)
        return self._next_due <= self._others.lowest + self._slack

    def has_copied(self, ends: Mapping[TopicPartitionKey, int]) -> bool:
        """Whether every partition of the user's topics is copied up to these offsets."""
        is_done = self._others is None or self._others.have_reached(ends)
        return is_done and all(inbox.is_finished for inbox in self._inboxes)

    def copy(self, budget: Budget) -> list[Send]:
        """Take from the inboxes, in order of event time, what no message still to be fetched can precede."""
        if not (inboxes := self._inboxes):
            return []
        window, wall_time, due = self._window, time.time_ns() // 1_000_000, []
        for inbox, clock in zip(inboxes, self._clocks, strict=True):
            times = count_corrected(clock.copy(), inbox.batch.times, window, wall_time)
            due.append(np.maximum.accumulate(due_times(times, inbox.supply, window)))
        horizon = min(
            MAX_STREAM_TIME if inbox.supply == CAUGHT_UP else int(times.max(initial=MIN_STREAM_TIME - 1))
            for inbox, times in zip(inboxes, due, strict=True)
        )
        horizon = min(horizon, _confirmed_horizon(inboxes, due))
        counts = [int(np.searchsorted(times, horizon, side="right")) for times in due]
        ready = np.concatenate([times[:count] for times, count in zip(due, counts, strict=True)])
        order = np.argsort(ready, kind="stable")
        ready, sizes = ready[order], np.concatenate(list(map(_sizes, inboxes, counts)))[order]
        count = min(len(ready), budget.messages, 1 + int(np.searchsorted(sizes.cumsum(), budget.bytes)))
        if self._others and count:
            self._others.refresh(is_held_up=False)
            count = min(count, int(np.searchsorted(ready, self._others.lowest + self._slack, side="right")))
        self._next_due = int(ready[count]) if count < len(ready) else None

        sources = np.repeat(np.arange(len(inboxes)), counts)[order[:count]]
        taken = np.bincount(sources, minlength=len(inboxes)).tolist()
        for inbox, clock, length in zip(inboxes, self._clocks, taken, strict=True):
            count_corrected(clock, inbox.batch.times[:length], window, wall_time)
        sends = self._take(sources, taken)
        if self._others:
            self._set_watermarks(due, taken)
        else:
            self._run = run = np.concatenate([self._run, ready[:count]])[-_DENSE_MESSAGES:]
            self.is_dense = len(run) == _DENSE_MESSAGES and int(np.ptp(run)) <= self._slack
        return sends

    def _set_watermarks(self, due: Sequence[Ints], taken: Sequence[int]) -> None:
        by_place: dict[TopicPartitionKey, list[Watermark]] = {}
        for number, (inbox, times, count) in enumerate(zip(self._inboxes, due, taken, strict=True)):
            if len(times):
                self._times[number] = int(times[min(count, len(times) - 1)])
            mark = Watermark(self._times[number], 0 if inbox.batch else inbox.next_offset)
            by_place.setdefault(inbox.place, []).append(mark)
        # A topic that is both inputs has two inboxes, and the one that is further behind counts.
        self.own_watermarks = {
            place: min(marks, key=lambda mark: (mark.copied_to, mark.time))
            for place, marks in by_place.items()
        }

    def _take(self, sources: Ints, counts: Sequence[int]) -> list[Send]:
        """Copy the next message of each of these inboxes in turn. `counts` has how many that is of each."""
        sends = []
        for target, takes_labels in zip(self._targets, (False, True), strict=True):
            copies: dict[int, Iterator[Record]] = {}
            for number, (inbox, count) in enumerate(zip(self._inboxes, counts, strict=True)):
                if count and isinstance(inbox.batch, LabelBatch) == takes_labels:
                    encoded, timestamps = encode_copies(inbox.batch[:count]), inbox.take(count)
                    copies[number] = iter(encoded if takes_labels else _dated(encoded, timestamps))
            if copies:
                records = [next(copies[number]) for number in sources.tolist() if number in copies]
                sends.append(Send(target, BY_KEY, records))
        return sends


def _dated(copies: Sequence[Outgoing], timestamps: Ints) -> list[Record]:
    """With the Kafka timestamps of their originals, from which a prediction's latency counts."""
    now = time.time_ns() // 1_000_000
    bounded = np.where(timestamps > 0, timestamps, now).clip(now - _MAX_AGE, now).tolist()
    return [(*copy, timestamp) for copy, timestamp in zip(copies, bounded, strict=True)]


def _confirmed_horizon(inboxes: Sequence[Inbox[Any]], due: Sequence[Ints]) -> int:
    """Up to where every inbox has a message in hand, or those that are caught up are confirmed to have none."""
    confirmed = min((inbox.confirmed for inbox in inboxes if inbox.supply == CAUGHT_UP), default=math.inf)
    latest = [int(times.max(initial=MIN_STREAM_TIME - 1)) for times in due]
    covered = [times[: inbox.count_until(confirmed)] for inbox, times in zip(inboxes, due, strict=True)]
    return max(min(latest), *(int(times[-1]) for times in covered if len(times)), MIN_STREAM_TIME - 1)


def _sizes(inbox: Inbox[Any], count: int) -> Ints:
    if isinstance(inbox.batch, LabelBatch):
        return np.full(count, _BYTES_PER_COPY)
    sizes: Ints = _BYTES_PER_COPY + _BYTES_PER_CELL * np.diff(inbox.batch.rows.starts[: count + 1])
    return sizes + inbox.kept_bytes[:count]
