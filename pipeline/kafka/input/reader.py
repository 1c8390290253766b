"""Fills the inboxes of one input topic, and knows when each is caught up.

Each topic has a consumer of its own. So a topic that is fetched faster than the other is simply not read for a
while, and pausing a partition, which drops what was prefetched, stays rare.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.errors import REGISTRY, ErrorPolicy
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.polling import SHORT, Polling, PollingPolicy
from driftline.schemas.codec import RegistryUnavailableError

log = logging.getLogger(__name__)

_MESSAGES_A_READ = 8_192
_ENOUGH_LOAD = 8_192  # in all inboxes together
_PAUSE_LOAD = 131_072  # in one
_REGISTRY_RETRY_SECONDS = 1
_LONGEST_COUNTED_TURN = 0.05


class PositionLostError(Exception):
    """An input no longer holds the offset that was to be read next."""


@dataclass
class _PartitionInput:
    inbox: Inbox[Any]
    fetch_offset: int
    undecoded: list[Message] = field(default_factory=list)
    end_seen: int = -1  # the offset of the latest end-of-partition notice
    high_watermark: int = -1
    has_answered: bool = False  # until then, the consumer's high watermark may be from an earlier assignment
    is_paused: bool = False
    behind_since: float | None = None
    waited: float = 0.0  # for a message that the merge needs


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        group: str,
        error_policy: ErrorPolicy,
        max_wait: float,
        when_busy: Polling,
        clock: Callable[[], float],
        awaits_transactions: bool = False,
    ) -> None:
        """With `awaits_transactions`, a partition with an open transaction is not caught up."""
        self._topic, self._error_policy, self._max_wait, self._clock = topic, error_policy, max_wait, clock
        self._awaits_transactions = awaits_transactions
        self._inputs: dict[int, _PartitionInput] = {}
        self._read_at = self._retry_at = clock()
        self._policy, self._polling = PollingPolicy(when_busy, self._read_at), SHORT
        self._fetcher = Fetcher(cluster, topic, group, self._on_error)

    def attach(self, inbox: Inbox[Any]) -> None:
        self._inputs[inbox.place[1]] = _PartitionInput(inbox, inbox.next_offset)
        self._fetcher.restart(inbox.place[1])
        self._policy.on_new_partition(self._clock())

    def detach(self, inbox: Inbox[Any]) -> None:
        del self._inputs[inbox.place[1]]

    def close(self) -> None:
        self._fetcher.close()

    def lag(self, inbox: Inbox[Any]) -> int:
        return max(0, self._inputs[inbox.place[1]].high_watermark - inbox.position[0])

    def read(self) -> None:
        """Take what has been fetched, without waiting."""
        now = self._clock()
        # Only time spent waiting for the broker counts, not time spent on other partitions or in a commit.
        elapsed, self._read_at = min(now - self._read_at, _LONGEST_COUNTED_TURN), now
        inputs, count = self._inputs, self._wanted_count()
        offsets = {
            number: max(one.fetch_offset, one.end_seen) for number, one in inputs.items() if not one.is_paused
        }
        self._choose_polling(now)
        fetched = self._fetcher.fetch(offsets, count, self._polling)
        errors = self._distribute(fetched.messages, now)
        for one in inputs.values():
            if one.undecoded and now >= self._retry_at:
                self._decode(one)
        is_stalled = any(one.undecoded for one in inputs.values())
        is_drained = len(fetched.messages) < count
        for number, one in inputs.items():
            inbox = one.inbox
            if not one.undecoded:
                inbox.reach(one.end_seen)
            if one.has_answered:
                one.high_watermark = max(one.high_watermark, fetched.high_watermarks.get(number, -1))
            is_at_end = one.has_answered and self._is_at_end(one, fetched.positions.get(number, -1))
            self._track_backlog(one, is_at_end, now)
            if inbox.end is not None or inbox.is_blocked or is_stalled:
                inbox.is_caught_up = inbox.is_fetched
            else:
                inbox.is_caught_up = is_at_end or self._is_given_up(one, elapsed if is_drained else 0.0)
            limit = _PAUSE_LOAD // 2 if one.is_paused else _PAUSE_LOAD
            is_full = inbox.load > limit and not inbox.needs_more
            one.is_paused = is_full or inbox.is_fetched or inbox.is_blocked
        for error in errors:
            self._error_policy.raise_if_fatal(KafkaException(error), f"Reading {self._topic}")

    def _choose_polling(self, now: float) -> None:
        before, self._polling = self._polling, self._policy.current(now)
        if self._polling.is_batched and not before.is_batched:
            # The topic is busy, so the consumer that is now replaced had messages that were not yet taken.
            for one in self._inputs.values():
                one.has_answered = False

    def _wanted_count(self) -> int:
        inputs = self._inputs.values()
        is_wanted = any(one.inbox.needs_more and not one.inbox.is_fetched for one in inputs) or (
            sum(one.inbox.load for one in inputs) < _ENOUGH_LOAD
        )
        return _MESSAGES_A_READ if is_wanted and not any(one.undecoded for one in inputs) else 0

    def _distribute(self, messages: list[Message], now: float) -> list[KafkaError]:
        """Give each partition its messages, and return the errors among them."""
        by_partition: defaultdict[Any, list[Message]] = defaultdict(list)
        errors = []
        for message in messages:
            if (error := message.error()) is None:
                by_partition[message.partition()].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                one = self._inputs[message.partition() or 0]
                one.end_seen, one.has_answered = message.offset() or 0, True
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise PositionLostError(f"{self._topic}, partition {message.partition()}")
            else:
                errors.append(error)
        self._policy.on_fetched(sum(map(len, by_partition.values())), len(self._inputs), now)
        for partition, fetched in by_partition.items():
            one = self._inputs[partition]
            if not (fetched := _without_repeats(fetched, one.fetch_offset)):
                continue
            one.undecoded, one.fetch_offset = fetched, (fetched[-1].offset() or 0) + 1
            one.waited, one.has_answered = 0.0, True
        return errors

    def _decode(self, one: _PartitionInput) -> None:
        try:
            one.inbox.add(one.undecoded)
        except RegistryUnavailableError as error:
            self._error_policy.wait_for(REGISTRY, str(error))
            self._retry_at = self._clock() + _REGISTRY_RETRY_SECONDS
        else:
            self._error_policy.is_back(REGISTRY)
            one.undecoded = []

    def _is_at_end(self, one: _PartitionInput, position: int) -> bool:
        next_offset = one.inbox.next_offset
        return 0 <= one.high_watermark <= max(next_offset, position) or (
            one.end_seen == next_offset and not self._awaits_transactions
        )

    def _track_backlog(self, one: _PartitionInput, is_at_end: bool, now: float) -> None:
        if is_at_end:
            one.behind_since, one.waited = None, 0.0
        elif self._polling.is_batched and not one.has_answered:
            one.behind_since = None  # the new consumer is connecting
        elif one.behind_since is None:
            one.behind_since = now
        else:
            self._policy.on_behind(one.behind_since, now)

    def _is_given_up(self, one: _PartitionInput, elapsed: float) -> bool:
        """Whether the merge has waited --max-input-wait for a partition that is behind."""
        if one.inbox.needs_more:
            if one.waited <= self._max_wait < one.waited + elapsed:
                log.warning(
                    "%s, partition %d, has given nothing for %.0f s. The other input goes on without it.",
                    *(*one.inbox.place, one.waited + elapsed),
                )
            one.waited += elapsed
        return one.waited > self._max_wait

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:  # no reason to let one input overtake the other
            for one in list(self._inputs.values()):
                one.waited = 0.0


def _without_repeats(messages: list[Message], first: int) -> list[Message]:
    """Those from the offset `first` on, each once. The client may go back when a partition's leader changes."""
    offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
    is_new = offsets > np.maximum.accumulate(np.concatenate([[first - 1], offsets[:-1]]))
    if is_new.all():
        return messages
    log.info(
        "The client gave %d messages of %s again; they are left out", (~is_new).sum(), messages[0].topic()
    )
    return list(compress(messages, is_new))


class Readers:
    """A reader for each topic, made when its first inbox comes. A topic that is both inputs gets two."""

    def __init__(self, new_reader: Callable[[str], Reader]) -> None:
        self._new_reader = new_reader
        self._readers: dict[tuple[str, type], Reader] = {}

    def of(self, inbox: Inbox[Any]) -> Reader:
        key = inbox.place[0], type(inbox.batch)
        if key not in self._readers:
            self._readers[key] = self._new_reader(inbox.place[0])
        return self._readers[key]

    def read(self) -> None:
        for reader in self._readers.values():
            reader.read()

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
