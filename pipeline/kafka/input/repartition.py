"""Copies the user's two topics to internal ones that are keyed by id.

Whoever has partition 0 copies all of them, in the same transactions as its other work. Having one copier lets
the copies keep event-time order across the source partitions, on which the join's window depends.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.order import CAUGHT_UP, due_times
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.kafka.client.budget import Budget
from driftline.pipeline.kafka.client.transactions import BY_KEY, Send
from driftline.pipeline.kafka.input.copies import encode_copies
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.schemas.messages import FeatureBatch, LabelBatch

_BYTES_PER_COPY, _BYTES_PER_CELL = 64, 32  # roughly


class Copier:
    def __init__(self, inboxes: Sequence[Inbox[Any]], targets: tuple[str, str], window: int) -> None:
        self._inboxes, self._targets, self._window = inboxes, targets, window

    def copy(self, budget: Budget) -> list[Send]:
        """Take from the inboxes, in order of event time, what no message still to be fetched can precede."""
        inboxes = self._inboxes
        due = [np.maximum.accumulate(due_times(one.batch.times, one.supply, self._window)) for one in inboxes]
        horizon = min(
            MAX_STREAM_TIME
            if inbox.supply == CAUGHT_UP
            else int(times[-1])
            if len(times)
            else MIN_STREAM_TIME - 1
            for inbox, times in zip(inboxes, due, strict=True)
        )
        due = [times[: np.searchsorted(times, horizon, side="right")] for times in due]
        order = np.argsort(np.concatenate(due), kind="stable")[: budget.messages]
        sizes = np.concatenate([_sizes(inbox, len(times)) for inbox, times in zip(inboxes, due, strict=True)])
        order = order[: 1 + np.searchsorted(sizes[order].cumsum(), budget.bytes)]
        sources = np.repeat(np.arange(len(inboxes)), list(map(len, due)))[order]
        return self._take(sources)

    def _take(self, sources: Ints) -> list[Send]:
        """Copy the next message of each of these inboxes in turn."""
        counts, sends = np.bincount(sources, minlength=len(self._inboxes)).tolist(), []
        for target, kind in zip(self._targets, (FeatureBatch, LabelBatch), strict=True):
            copies = {}
            for number, (inbox, count) in enumerate(zip(self._inboxes, counts, strict=True)):
                if count and isinstance(inbox.batch, kind):
                    copies[number] = iter(encode_copies(inbox.batch[:count]))
                    inbox.take(count)
            if copies:
                records = [next(copies[number]) for number in sources.tolist() if number in copies]
                sends.append(Send(target, BY_KEY, records))
        return sends


def _sizes(inbox: Inbox[Any], count: int) -> Ints:
    if isinstance(inbox.batch, LabelBatch):
        return np.full(count, _BYTES_PER_COPY)
    sizes: Ints = _BYTES_PER_COPY + _BYTES_PER_CELL * np.diff(inbox.batch.rows.starts[: count + 1])
    return sizes
