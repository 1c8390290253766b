"""The partitions that an instance holds, kept in step with its assignment."""

import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, Future
from typing import NamedTuple

from driftline.pipeline.core.status import Observer
from driftline.pipeline.kafka.input.reader import Reader
from driftline.pipeline.kafka.service.loader import PartitionLoader
from driftline.pipeline.kafka.service.membership import Membership
from driftline.pipeline.kafka.service.partition import Partition


class _Job(NamedTuple):
    epoch: int
    started: float
    future: Future[Partition | None]


class AssignedPartitions:
    """A rebalance revokes every partition. One that comes straight back is checked, not restored again."""

    def __init__(
        self,
        membership: Membership,
        loader: PartitionLoader,
        background: Executor,
        readers: Mapping[str, Reader],
        observer: Observer,
    ) -> None:
        self._membership, self._loader, self._background = membership, loader, background
        self._readers, self._observer = readers, observer
        self._held: dict[int, Partition] = {}
        self._confirmed: dict[int, int] = {}  # the epoch in which each was last known to equal its state
        self._jobs: dict[int, _Job] = {}

    @property
    def active(self) -> list[Partition]:
        """Those that may be worked on."""
        return [
            self._held[number] for number, epoch in self._confirmed.items() if epoch == self._membership.epoch
        ]

    @property
    def is_complete(self) -> bool:
        return frozenset(partition.number for partition in self.active) == self._membership.partitions

    def update(self) -> Iterator[Partition]:
        """Follow the assignment, and yield each partition that has just been restored."""
        assigned, epoch = self._membership.partitions, self._membership.epoch
        if assigned is None:
            return
        for number in (self._held.keys() | self._jobs.keys()) - assigned:
            self._drop(number)
        for number in sorted(assigned):
            if self._confirmed.get(number) == epoch:
                continue
            if number not in self._jobs:
                future = self._background.submit(self._prepare, number, self._held.get(number))
                self._jobs[number] = _Job(epoch, time.monotonic(), future)
            if self._jobs[number].future.done() and (partition := self._settle(number)):
                yield partition

    def drop_all(self) -> None:
        """What is in memory may differ from what Kafka holds."""
        for number in self._held.keys() | self._jobs.keys():
            self._drop(number)

    def _prepare(self, number: int, held: Partition | None) -> Partition | None:
        if held is None:
            return self._loader.open(number)
        return held if self._loader.is_current(held) else None

    def _settle(self, number: int) -> Partition | None:
        job = self._jobs.pop(number)
        partition = job.future.result()
        # A new task must be stored before it is held, and only a present owner can do that.
        if partition is None or (job.epoch != self._membership.epoch and partition.is_new):
            self._drop(number)
            return None
        self._confirmed[number] = job.epoch
        if number in self._held:
            return None
        self._held[number] = partition
        for inbox in partition.inboxes:
            self._readers[inbox.place[0]].attach(inbox)
        self._observer.restored(number, time.monotonic() - job.started)
        return partition

    def _drop(self, number: int) -> None:
        self._confirmed.pop(number, None)
        if job := self._jobs.pop(number, None):
            job.future.cancel()
        if partition := self._held.pop(number, None):
            for inbox in partition.inboxes:
                self._readers[inbox.place[0]].detach(inbox)
            self._observer.released(number)
