"""Chooses how long the brokers hold the fetches of one topic.

A consumer has one fetch in flight to each broker, and the broker holds it until it has `fetch.min.bytes`, or for
`fetch.wait.max.ms`. Until then no other partition can be added to the fetch, and none is reported to be at its end.
"""

import math
from typing import NamedTuple


class Polling(NamedTuple):
    wait_ms: int
    min_bytes: int = 1


SHORT = Polling(10)  # while a partition is behind
LONG = Polling(1_000)  # saves requests, and delays no new message

_BEHIND_SECONDS = 0.25  # a partition that is behind for this long brings back short polling
_FIRST_QUIET_SECONDS, _LONGEST_QUIET_SECONDS = 2, 64  # with none behind, which ends it; a relapse doubles it

# A long poll is answered for every message, and each time the broker reads all the partitions that it lists.
_MANY_PARTITIONS = 24  # with fewer, that costs less time than waiting for a batch
_BATCH_BYTES = 64 << 10
_LONGEST_BATCH_WAIT_MS = 40
_BUSY_SECONDS_TO_BATCH = 2  # in a row, so that a single burst changes nothing
_BATCHING_SECONDS = 30  # after the last of them


class PollingPolicy:
    """A change of polling costs a new consumer, so it is slow to change back."""

    def __init__(self, commit_interval: float, now: float) -> None:
        wait_ms = min(max(round(1000 * commit_interval / 2), SHORT.wait_ms), _LONGEST_BATCH_WAIT_MS)
        self._batched = Polling(wait_ms, _BATCH_BYTES)
        self._quiet_seconds = _FIRST_QUIET_SECONDS
        self._short_until, self._batched_until = now + self._quiet_seconds, -math.inf
        self._counted_from, self._messages, self._busy_seconds = now, 0, 0

    def current(self, now: float) -> Polling:
        return SHORT if now < self._short_until else self._batched if now < self._batched_until else LONG

    def on_new_partition(self, now: float) -> None:
        self._short_until = now + self._quiet_seconds

    def on_behind(self, since: float, now: float) -> None:
        if now - since > _BEHIND_SECONDS:
            if now >= self._short_until:
                self._quiet_seconds = min(2 * self._quiet_seconds, _LONGEST_QUIET_SECONDS)
            self._short_until = now + self._quiet_seconds

    def on_fetched(self, messages: int, partitions: int, now: float) -> None:
        """A second is busy if batches would have taken fewer fetches than its messages did."""
        self._messages += messages
        if (seconds := now - self._counted_from) < 1:
            return
        is_busy = partitions >= _MANY_PARTITIONS and self._messages > 1000 * seconds / self._batched.wait_ms
        self._counted_from, self._messages = now, 0
        self._busy_seconds = self._busy_seconds + 1 if is_busy else 0
        if self._busy_seconds >= _BUSY_SECONDS_TO_BATCH:
            self._batched_until = now + _BATCHING_SECONDS
