"""Fills the inboxes of one input topic, and knows when each is caught up.

Each topic has a consumer of its own. So a topic that is fetched faster than the other is simply not read for a
while, and pausing a partition, which drops what was prefetched, stays rare. What a consumer says of a partition's
end is only a hint: readers.py has it confirmed, round by round.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import KafkaError, KafkaException, Message

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.errors import REGISTRY, ErrorPolicy
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.polling import SHORT, Polling, PollingPolicy
from driftline.schemas.codec import RegistryUnavailableError

log = logging.getLogger(__name__)

_MESSAGES_A_READ = 8_192
_ENOUGH_LOAD = 8_192  # in all inboxes together
_PAUSE_LOAD = 131_072  # in one
_REGISTRY_RETRY_SECONDS = 1
_NOTICED_SECONDS = 5
_LONGEST_COUNTED_TURN = 0.05


class PositionLostError(Exception):
    """An input no longer holds the offset that was to be read next."""


class _End(NamedTuple):
    """Where a partition ended after a round of reads."""

    round: int
    offset: int


@dataclass
class _PartitionInput:
    inbox: Inbox[Any]
    fetch_offset: int
    undecoded: list[Message] = field(default_factory=list)
    position: int = -1  # the consumer's, which passes transaction markers
    end_seen: int = -1  # the offset of the latest end-of-partition notice
    high_watermark: int = -1
    has_answered: bool = False  # until then, the consumer's high watermark may be from an earlier assignment
    is_at_end: bool = False  # as far as the consumer knows
    confirmed: int = -1  # the latest round of reads for which it has reached the end that the brokers named
    # Such ends that are still ahead. The oldest is kept beside the latest, which a busy partition never reaches.
    ends: list[_End] = field(default_factory=list)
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
        self.awaits_transactions = awaits_transactions
        self.latest_round = -1  # in which a message or a partition came
        self._ended_round, self._is_stalled = -1, False
        self._inputs: dict[int, _PartitionInput] = {}
        self._read_at = self._retry_at = clock()
        self._policy, self._polling = PollingPolicy(when_busy, self._read_at), SHORT
        self._fetcher = Fetcher(cluster, topic, group, self._on_error)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether a partition that counts as caught up is not yet confirmed for the round that ended last."""
        inboxes = (one.inbox for one in self._inputs.values())
        return any(inbox.is_caught_up and inbox.confirmed < self._ended_round for inbox in inboxes)

    @property
    def is_about_to_confirm(self) -> bool:
        """Whether such a partition only lacks what was written in the last moment."""
        return any(
            one.inbox.is_caught_up and one.ends[0].round == self._ended_round
            for one in self._inputs.values()
            if one.ends
        )

    @property
    def awaited(self) -> TopicPartitionKey | None:
        """A partition that has given nothing for a while, and holds up the other input."""
        late = (one for one in self._inputs.values() if _NOTICED_SECONDS < one.waited <= self._max_wait)
        return next((one.inbox.place for one in late), None)

    def attach(self, inbox: Inbox[Any]) -> None:
        self._inputs[inbox.place[1]] = _PartitionInput(inbox, inbox.next_offset)
        self._fetcher.restart(inbox.place[1])
        self._policy.on_new_partition(self._clock())
        self.latest_round = max(self.latest_round, self._ended_round + 1)  # so that its end is asked for

    def detach(self, inbox: Inbox[Any]) -> None:
        del self._inputs[inbox.place[1]]

    def close(self) -> None:
        self._fetcher.close()

    def lag(self, inbox: Inbox[Any]) -> int:
        return max(0, self._inputs[inbox.place[1]].high_watermark - inbox.position[0])

    def end_round(self, number: int) -> list[TopicPartitionKey]:
        """Gives the partitions whose ends must be asked for."""
        self._ended_round = number
        return [one.inbox.place for one in self._inputs.values() if one.inbox.end is None]

    def hear(self, number: int, ends: Mapping[TopicPartitionKey, int]) -> None:
        """Where the partitions ended after this round."""
        for one in self._inputs.values():
            if one.inbox.place in ends:
                end = _End(number, ends[one.inbox.place])
                # An earlier end can be the greater, if a new leader has lost messages.
                one.ends = [*(old for old in one.ends[:1] if old.offset <= end.offset), end]
                self._set_supply(one, 0.0)

    def read(self, number: int) -> None:
        """Take what has been fetched, without waiting, as part of the round of this number."""
        now = self._clock()
        # Only time spent waiting for the broker counts, not time spent on other partitions or in a commit.
        elapsed, self._read_at = min(now - self._read_at, _LONGEST_COUNTED_TURN), now
        inputs, count = self._inputs, self._wanted_count()
        offsets = {
            partition: max(one.fetch_offset, one.end_seen)
            for partition, one in inputs.items()
            if not one.is_paused
        }
        self._choose_polling(now)
        fetched = self._fetcher.fetch(offsets, count, self._polling)
        errors = self._distribute(fetched.messages, now)
        for one in inputs.values():
            if one.undecoded and now >= self._retry_at:
                self._decode(one, number)
        self._is_stalled = any(one.undecoded for one in inputs.values())
        for partition, one in inputs.items():
            inbox = one.inbox
            if not one.undecoded:
                inbox.reach(one.end_seen)
            if one.has_answered:
                one.high_watermark = max(one.high_watermark, fetched.high_watermarks.get(partition, -1))
                one.position = max(one.position, fetched.positions.get(partition, -1))
            one.is_at_end = one.has_answered and self._is_at_end(one)
            self._track_backlog(one, now)
            self._set_supply(one, elapsed if fetched.is_drained else 0.0)
            limit = _PAUSE_LOAD // 2 if one.is_paused else _PAUSE_LOAD
            is_full = inbox.load > limit and not inbox.needs_more
            one.is_paused = is_full or inbox.is_fetched or inbox.is_blocked
        for error in errors:
            self._error_policy.raise_if_fatal(KafkaException(error), f"Reading {self._topic}")

    def _set_supply(self, one: _PartitionInput, elapsed: float) -> None:
        inbox = one.inbox
        if inbox.end is not None or inbox.is_blocked or self._is_stalled:
            inbox.is_caught_up, inbox.confirmed = inbox.is_fetched, math.inf
            one.ends = []
            return
        while one.ends and one.ends[0].offset <= max(inbox.next_offset, one.position):
            one.confirmed, one.waited = max(one.confirmed, one.ends.pop(0).round), 0.0
        if one.is_at_end and one.confirmed >= self._ended_round:
            one.waited = 0.0
        elif self._is_given_up(one, elapsed):
            inbox.is_caught_up, inbox.confirmed = True, math.inf
            return
        # With enough messages in hand, the merge can go on without knowing the end.
        inbox.is_caught_up = one.is_at_end and (inbox.needs_more or not one.ends)
        inbox.confirmed = one.confirmed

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
            one.has_answered = True
            if one.ends or not one.is_at_end:  # otherwise what it may be waiting for is the brokers' answer
                one.waited = 0.0
        return errors

    def _decode(self, one: _PartitionInput, number: int) -> None:
        try:
            one.inbox.add(one.undecoded, number)
        except RegistryUnavailableError as error:
            self._error_policy.wait_for(REGISTRY, str(error))
            self._retry_at = self._clock() + _REGISTRY_RETRY_SECONDS
        else:
            self._error_policy.is_back(REGISTRY)
            one.undecoded, self.latest_round = [], number

    def _is_at_end(self, one: _PartitionInput) -> bool:
        next_offset = one.inbox.next_offset
        return 0 <= one.high_watermark <= max(next_offset, one.position) or (
            one.end_seen == next_offset and not self.awaits_transactions
        )

    def _track_backlog(self, one: _PartitionInput, now: float) -> None:
        if one.is_at_end:
            one.behind_since = None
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
