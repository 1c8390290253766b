"""Copies the user's two topics to internal ones that are keyed by id.

Whoever has partition 0 copies all of them, in the same transactions as its other work. Having one copier lets
the copies keep event-time order across the source partitions, on which the join's window depends.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.kafka.client.transactions import BY_KEY, Send
from driftline.pipeline.kafka.input.copies import encode_copies
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.schemas.messages import FeatureBatch, LabelBatch, Outgoing


def copy(inboxes: Sequence[Inbox[Any]], targets: tuple[str, str], window: int) -> list[Send]:
    """Take from the inboxes all that no message still to be fetched can precede."""
    turns = [_turns(inbox, window) for inbox in inboxes]
    horizon = min(
        MAX_STREAM_TIME if inbox.supply == CAUGHT_UP else int(times.max(initial=MIN_STREAM_TIME))
        for inbox, times in zip(inboxes, turns, strict=True)
    )
    sends = []
    for target, kind in zip(targets, (FeatureBatch, LabelBatch), strict=True):
        records: list[Outgoing] = []
        due: list[Ints] = []
        for inbox, times in zip(inboxes, turns, strict=True):
            count = int(np.searchsorted(times, horizon, side="right")) if isinstance(inbox.batch, kind) else 0
            if count:
                records += encode_copies(inbox.batch[:count])
                due.append(times[:count])
                inbox.take(count)
        if records:
            in_order = np.argsort(np.concatenate(due), kind="stable").tolist()
            sends.append(Send(target, BY_KEY, [records[index] for index in in_order]))
    return sends


def _turns(inbox: Inbox[Any], window: int) -> Ints:
    """When each message is due. They never fall, and a lone time from the far future takes its successor's."""
    times: Ints = inbox.batch.times
    following = np.append(times[1:], times[-1:])
    turns = np.maximum.accumulate(np.where(times - following > window, following, times))
    return turns[:-1] if inbox.supply == BEHIND else turns
