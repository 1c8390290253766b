"""Chooses how long the brokers hold the fetches of one topic.

A consumer has one fetch in flight to each broker, and the broker holds it until it has `fetch.min.bytes`, or for
`fetch.wait.max.ms`. Until then no other partition can be added to the fetch, and none is reported to be at its end.
"""

from typing import NamedTuple

from driftline.pipeline.kafka.client.cluster import Cluster


class Polling(NamedTuple):
    wait_ms: int
    min_bytes: int = 1

    @property
    def is_batched(self) -> bool:
        return self.min_bytes > 1


SHORT = Polling(10)  # while a partition is behind
LONG = Polling(1_000)  # saves requests, and is answered as soon as there is a message

_BEHIND_SECONDS = 0.25  # a partition that is behind for this long brings back short polling
# Short polling ends when no partition has been behind for a time, which doubles whenever it comes back.
_FIRST_QUIET_SECONDS, _LONGEST_QUIET_SECONDS = 2, 64

# A long poll is answered for every message, and each time the broker reads all the partitions that it lists.
_MANY_PARTITIONS = 24  # with fewer, that costs less time than waiting for a batch
_BATCH_BYTES = 64 << 10
_LONGEST_BATCH_WAIT_MS = 40
_LEAST_BATCHING_SECONDS = 30  # after the topic was last busy


def polling_when_busy(cluster: Cluster, commit_interval: float) -> Polling:
    """Batched, unless the user has set one of its two properties, with which the other would not agree."""
    if cluster.setting("fetch.wait.max.ms", "") or cluster.setting("fetch.min.bytes", ""):
        return LONG
    wait_ms = round(1000 * commit_interval / 2)
    return Polling(min(max(wait_ms, SHORT.wait_ms), _LONGEST_BATCH_WAIT_MS), _BATCH_BYTES)


class PollingPolicy:
    """A change of polling costs a new consumer, so it is slow to change back."""

    def __init__(self, when_busy: Polling, now: float) -> None:
        self._when_busy, self._when_caught_up = when_busy, LONG
        self._quiet_seconds = _FIRST_QUIET_SECONDS
        self._short_until = now + self._quiet_seconds
        self._counted_from = self._busy_at = now
        self._messages, self._was_busy = 0, False

    def current(self, now: float) -> Polling:
        return SHORT if now < self._short_until else self._when_caught_up

    def on_new_partition(self, now: float) -> None:
        self._short_until = now + self._quiet_seconds

    def on_behind(self, since: float, now: float) -> None:
        if now - since > _BEHIND_SECONDS:
            if now >= self._short_until:
                self._quiet_seconds = min(2 * self._quiet_seconds, _LONGEST_QUIET_SECONDS)
            self._short_until = now + self._quiet_seconds

    def on_fetched(self, messages: int, partitions: int, now: float) -> None:
        """Counts messages over a second or a turn, whichever is longer. Two counts in a row must agree."""
        self._messages += messages
        if (seconds := now - self._counted_from) < 1:
            return
        batches = 1000 * seconds / self._when_busy.wait_ms
        is_busy = partitions >= _MANY_PARTITIONS and self._messages > batches
        if is_busy:
            self._busy_at = now
        if is_busy and self._was_busy:
            self._when_caught_up = self._when_busy
        elif not self._was_busy and now - self._busy_at >= _LEAST_BATCHING_SECONDS:
            self._when_caught_up = LONG
        self._counted_from, self._messages, self._was_busy = now, 0, is_busy
