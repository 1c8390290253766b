"""Gathers the partitions' work for one turn, within a budget, and commits it as one transaction."""

import logging
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from confluent_kafka import KafkaException

from driftline.pipeline.core.status import Observer
from driftline.pipeline.kafka.client.budget import AdaptiveBudget, Budget
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.pipeline.kafka.service.partition import Partition, TurnResults
from driftline.schemas.codec import Codec

log = logging.getLogger(__name__)

_LONGEST_WORK_SECONDS = 1  # of one turn, after which the remaining partitions wait for the next
# Each partition in a transaction costs requests of its own, which delay the predictions of all.
_LABEL_WAIT_A_PARTITION, _LONGEST_LABEL_WAIT = 0.01, 1.0  # seconds
_FEW_LABELS = 100


class CommitError(KafkaException):
    """A transaction failed, or its outcome is unknown. No task in memory can be trusted."""


class Committer:
    def __init__(
        self, transactions: Transactions, codec: Codec, observer: Observer, clock: Callable[[], float]
    ) -> None:
        self._transactions, self._codec, self._observer, self._clock = transactions, codec, observer, clock
        self._budget = AdaptiveBudget(transactions.timeout)
        self._inputs_seen: WeakKeyDictionary[Partition, object] = WeakKeyDictionary()
        self._labels_due: WeakKeyDictionary[Partition, float] = WeakKeyDictionary()
        self._last_number = -1

    def has_work(self, partition: Partition) -> bool:
        return partition.has_more or (
            self._inputs_seen.get(partition) != _inputs_of(partition) and not self._can_wait(partition)
        )

    def _can_wait(self, partition: Partition) -> bool:
        """A few labels wait for the partition's next row, unless other partitions' rows need them too."""
        return (
            not (partition.features.batch or partition.sharing)
            and 0 < len(partition.labels.batch) <= _FEW_LABELS
            and self._clock() < self._labels_due.get(partition, 0)
        )

    def run(self, partitions: Sequence[Partition], credentials: Any) -> bool:
        """Gives whether anything was committed. Raises CommitError."""
        started = self._clock()
        try:
            done = self._gather(partitions)
        except KafkaException as exception:  # some tasks may be ahead of Kafka already
            raise CommitError(exception.args[0]) from exception
        if done:
            self._budget.worked(self._clock() - started)
            self._commit(done, credentials)
        for partition, work in done.items():
            self._observer.reported(partition.report(work))
        return bool(done)

    def _gather(self, partitions: Sequence[Partition]) -> dict[Partition, TurnResults]:
        """Partitions take turns to go first, so that a backlog on one cannot starve another."""
        done, left = {}, self._budget.current
        deadline, last = self._clock() + _LONGEST_WORK_SECONDS, self._last_number
        label_wait = min(_LABEL_WAIT_A_PARTITION * (len(partitions) - 1), _LONGEST_LABEL_WAIT)
        for partition in sorted(partitions, key=lambda one: (one.number <= last, one.number)):
            if not self.has_work(partition):
                continue
            work = partition.work(self._codec, left)
            if not work or work.messages:  # otherwise it may not have looked at its inputs
                self._inputs_seen[partition] = _inputs_of(partition)
            if work:
                self._labels_due[partition] = self._clock() + label_wait
                done[partition], self._last_number = work, partition.number
                left = Budget(left.bytes - work.bytes, left.messages - work.messages)
                if left.bytes <= 0 or left.messages <= 0 or self._clock() > deadline:
                    break
        return done

    def _commit(self, done: dict[Partition, TurnResults], credentials: Any) -> None:
        sends = [send for work in done.values() for send in work.sends]
        offsets = [offset for partition in done for offset in partition.offsets_to_commit()]
        size, started = sum(work.bytes for work in done.values()), self._clock()
        try:
            self._transactions.commit(sends, offsets, credentials)
        except KafkaException as exception:
            seconds = self._clock() - started
            self._budget.failed(size, seconds)
            self._transactions.discard()
            log.warning(
                "A commit of %d kB failed after %.0f s (%s). Going back to the last one that held.%s",
                *(size // 1000, seconds, exception.args[0].name(), self._quota_advice()),
            )
            self._observer.aborted()
            raise CommitError(exception.args[0]) from exception
        seconds = self._clock() - started
        self._budget.committed(size, seconds)
        self._observer.committed(seconds)

    def _quota_advice(self) -> str:
        if not self._transactions.was_throttled:
            return ""
        return (
            f" The brokers are throttling this client, so commits will be of about "
            f"{self._budget.current.bytes // 1000} kB. If they still fail, raise the quota, or "
            f"transaction.timeout.ms (now {1000 * self._transactions.timeout:.0f})."
        )


def _inputs_of(partition: Partition) -> object:
    """Changes whenever the readers give the partition something new to act on."""
    is_waiting = any(inbox.batch for inbox in partition.inboxes)
    return [(inbox.next_offset, inbox.supply, is_waiting and inbox.confirmed) for inbox in partition.inboxes]
