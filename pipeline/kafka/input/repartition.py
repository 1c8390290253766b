"""Copies the user's two topics to internal ones that are keyed by id.

Whoever has partition 0 copies all of them, in the same transactions as its other work. Having one copier lets
the copies keep event-time order across the source partitions, on which the join's window depends.

A copy's value is a format byte, the event time, and then the row's keys and values or the label's text.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import Rows, starts_of
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.kafka.client.transactions import BY_KEY, Send
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.schemas.messages import FeatureBatch, LabelBatch, Rejection

_FORMAT = 1
_HEAD = struct.Struct("<Bq")

KeyOf = Callable[[int], bytes | None]


def copy(inboxes: Sequence[Inbox[Any]], targets: tuple[str, str], window: int) -> list[Send]:
    """Take from the inboxes all that no message still to be fetched can precede."""
    turns = [_turns(inbox, window) for inbox in inboxes]
    horizon = min(
        MAX_STREAM_TIME if inbox.supply == CAUGHT_UP else int(times.max(initial=MIN_STREAM_TIME))
        for inbox, times in zip(inboxes, turns, strict=True)
    )
    sends = []
    for target, kind in zip(targets, (FeatureBatch, LabelBatch), strict=True):
        records: list[tuple[str, bytes]] = []
        due: list[Ints] = []
        for inbox, times in zip(inboxes, turns, strict=True):
            count = int(np.searchsorted(times, horizon, side="right")) if isinstance(inbox.batch, kind) else 0
            if count:
                records += zip(inbox.batch.ids[:count], _encode(inbox.batch[:count]), strict=True)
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


def _encode(batch: FeatureBatch | LabelBatch) -> Iterator[bytes]:
    if isinstance(batch, LabelBatch):
        bodies = map(str.encode, batch.labels)
    else:
        keys, values, starts = batch.rows.keys.tobytes(), batch.rows.values.tobytes(), batch.rows.starts * 8
        spans = map(slice, starts[:-1].tolist(), starts[1:].tolist())
        bodies = map(lambda span: keys[span] + values[span], spans)  # noqa: C417
    return (_HEAD.pack(_FORMAT, time) + body for time, body in zip(batch.times.tolist(), bodies, strict=True))


def decode_copied_features(
    values: Sequence[bytes | None], keys: KeyOf, timestamps: Ints
) -> tuple[FeatureBatch, list[Rejection]]:
    ids, times, bodies = _decode(values, keys)
    rows = Rows(
        starts_of([len(body) // 16 for body in bodies]),
        np.frombuffer(bytearray().join([body[: len(body) // 2] for body in bodies]), np.uint64),
        np.frombuffer(bytearray().join([body[len(body) // 2 :] for body in bodies]), np.float64),
    )
    return FeatureBatch(ids, times, rows), []


def decode_copied_labels(
    values: Sequence[bytes | None], keys: KeyOf, timestamps: Ints
) -> tuple[LabelBatch, list[Rejection]]:
    ids, times, bodies = _decode(values, keys)
    return LabelBatch(ids, times, [body.decode() for body in bodies]), []


def _decode(values: Sequence[bytes | None], keys: KeyOf) -> tuple[list[str], Ints, list[bytes]]:
    copies = [value for value in values if value and value[0] == _FORMAT and len(value) >= _HEAD.size]
    if len(copies) < len(values):
        raise DriftlineError(
            "A topic of --repartition holds a message that this release did not write. If a newer release did, "
            "run that one. Otherwise stop whatever writes there, and run `driftline reset`."
        )
    ids = [(keys(index) or b"").decode() for index in range(len(copies))]
    times = np.array([_HEAD.unpack_from(value)[1] for value in copies], np.int64)
    return ids, times, [value[_HEAD.size :] for value in copies]
