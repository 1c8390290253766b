"""Fills the inboxes of one input topic, and knows when each is caught up.

Each topic has a consumer of its own, outside the group's rebalances. So a topic that is fetched faster than
the other is simply not read for a while, and pausing, which drops what was prefetched, stays rare.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.errors import ErrorPolicy
from driftline.pipeline.kafka.input.inbox import Inbox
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
class _Line:
    inbox: Inbox[Any]
    undecoded: list[Message] = field(default_factory=list)
    end_seen: int = -1  # the offset of the latest end-of-partition notice
    is_paused: bool = False
    waited: float = 0.0


class Reader:
    def __init__(
        self,
        cluster: Cluster,
        topic: str,
        group: str,
        error_policy: ErrorPolicy,
        max_wait: float,
        awaits_transactions: bool = False,
        inspect: Callable[[list[Message]], None] = lambda messages: None,
    ) -> None:
        """With `awaits_transactions`, a partition with an open transaction is not caught up."""
        self._topic, self._error_policy, self._max_wait = topic, error_policy, max_wait
        self._awaits_transactions, self._inspect = awaits_transactions, inspect
        self._lines: dict[int, _Line] = {}
        self._read_at = self._retry_at = time.monotonic()
        self._consumer = cluster.consumer(
            {
                "group.id": group,
                "enable.partition.eof": True,
                "auto.offset.reset": "error",
                "queued.min.messages": 2 * _MESSAGES_A_READ,
                "queued.max.messages.kbytes": 16_384,
                "error_cb": self._hear,
            }
        )

    def attach(self, inbox: Inbox[Any]) -> None:
        self._lines[inbox.place[1]] = _Line(inbox)
        self._consumer.incremental_assign([TopicPartition(*inbox.place, inbox.next_offset)])

    def detach(self, inbox: Inbox[Any]) -> None:
        self._set_paused(self._lines.pop(inbox.place[1]), False)
        self._consumer.incremental_unassign([TopicPartition(*inbox.place)])

    def close(self) -> None:
        self._consumer.close()

    def lag(self, inbox: Inbox[Any]) -> int:
        return max(0, self._high_watermark(inbox) - inbox.position[0])

    def read(self) -> None:
        """Take what has been fetched, without waiting."""
        now = time.monotonic()
        # Waiting for the broker is not the time spent on other partitions, or being held up.
        elapsed, self._read_at = min(now - self._read_at, _LONGEST_COUNTED_TURN), now
        lines = self._lines.values()
        is_wanted = sum(line.inbox.load for line in lines) < _ENOUGH_LOAD or any(
            line.inbox.needs_more and not line.inbox.is_fetched for line in lines
        )
        is_drained = False
        if is_wanted and not any(line.undecoded for line in lines):
            messages = self._consumer.consume(_MESSAGES_A_READ, 0)
            self._sort(messages)
            is_drained = len(messages) < _MESSAGES_A_READ
        highs = [self._high_watermark(line.inbox) for line in lines]  # before more is fetched
        for line, high in zip(lines, highs, strict=True):
            if line.undecoded and now >= self._retry_at:
                self._decode(line)
            if not line.undecoded:
                line.inbox.reach(line.end_seen)
            line.inbox.is_caught_up = self._is_caught_up(line, high, elapsed if is_drained else 0.0)
            limit = _PAUSE_LOAD // 2 if line.is_paused else _PAUSE_LOAD
            is_full = line.inbox.load > limit and not line.inbox.needs_more
            self._set_paused(line, is_full or line.inbox.is_fetched or line.inbox.is_blocked)

    def _sort(self, messages: list[Message]) -> None:
        by_partition: defaultdict[Any, list[Message]] = defaultdict(list)
        for message in messages:
            if (error := message.error()) is None:
                by_partition[message.partition()].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                self._lines[message.partition() or 0].end_seen = message.offset() or 0
            elif error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise PositionLostError(f"{self._topic}, partition {message.partition()}")
            else:
                self._error_policy.raise_if_fatal(KafkaException(error), f"Reading {self._topic}")
        for partition, fetched in by_partition.items():
            self._lines[partition].undecoded, self._lines[partition].waited = fetched, 0.0
            self._inspect(fetched)

    def _decode(self, line: _Line) -> None:
        try:
            line.inbox.add(line.undecoded)
        except RegistryUnavailableError as error:
            self._error_policy.wait_for("the schema registry", str(error))
            self._retry_at = time.monotonic() + _REGISTRY_RETRY_SECONDS
        else:
            self._error_policy.is_back("the schema registry")
            line.undecoded = []

    def _is_caught_up(self, line: _Line, high: int, elapsed: float) -> bool:
        inbox = line.inbox
        if (
            inbox.end is not None
            or inbox.is_blocked
            or any(other.undecoded for other in self._lines.values())
        ):
            return inbox.is_fetched
        is_at_end = line.end_seen == inbox.next_offset and not self._awaits_transactions
        if is_at_end or 0 <= high <= inbox.next_offset:
            line.waited = 0.0
            return True
        if inbox.needs_more and line.waited <= self._max_wait < (waited := line.waited + elapsed):
            log.warning(
                "%s, partition %d, has given nothing for %.0f s. The other input goes on without it.",
                *inbox.place,
                waited,
            )
        line.waited += elapsed if inbox.needs_more else 0.0
        return line.waited > self._max_wait

    def _high_watermark(self, inbox: Inbox[Any]) -> int:
        """As of the latest fetch; negative before the first."""
        return int(self._consumer.get_watermark_offsets(TopicPartition(*inbox.place), cached=True)[1])

    def _set_paused(self, line: _Line, is_paused: bool) -> None:
        if is_paused != line.is_paused:
            (self._consumer.pause if is_paused else self._consumer.resume)(
                [TopicPartition(*line.inbox.place)]
            )
            line.is_paused = is_paused

    def _hear(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            for line in self._lines.values():  # an outage is no reason to let one input overtake the other
                line.waited = 0.0
