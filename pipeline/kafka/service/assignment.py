"""The partitions that an instance holds, kept in step with its assignment."""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field

from driftline.pipeline.core.status import Observer
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.input.readers import Readers
from driftline.pipeline.kafka.service.loader import PartitionLoader
from driftline.pipeline.kafka.service.membership import Membership
from driftline.pipeline.kafka.service.partition import Partition
from driftline.pipeline.kafka.state.restore import StateError, UnwantedError

_SECOND_LOOK_SECONDS = 2


@dataclass
class _Load:
    """Partitions that the background thread is checking or restoring, for the assignment of one epoch."""

    epoch: int
    is_check: bool  # of tasks in memory; otherwise they are restored
    started: float = field(default_factory=time.monotonic)
    results: deque[tuple[int, Partition | None]] = field(default_factory=deque)  # None: no longer current
    is_cancelled: bool = False


class AssignedPartitions:
    """A rebalance revokes every partition. One that comes straight back is checked, not restored again."""

    def __init__(
        self,
        membership: Membership,
        loader: PartitionLoader,
        background: Worker,
        readers: Readers,
        observer: Observer,
    ) -> None:
        self._membership, self._loader, self._background = membership, loader, background
        self._readers, self._observer = readers, observer
        self._held: dict[int, Partition] = {}
        self._confirmed: dict[int, int] = {}  # the epoch in which each was last known to equal its state
        self._is_second_look = False
        self._loading: tuple[_Load, Future[None]] | None = None

    @property
    def active(self) -> list[Partition]:
        """Those that may be worked on."""
        return [
            self._held[number] for number, epoch in self._confirmed.items() if epoch == self._membership.epoch
        ]

    @property
    def missing(self) -> list[int]:
        """Those that are assigned, and not yet active."""
        assigned, epoch = self._membership.partitions or (), self._membership.epoch
        return sorted(number for number in assigned if self._confirmed.get(number) != epoch)

    @property
    def is_complete(self) -> bool:
        return self._membership.partitions is not None and not self.missing

    def update(self) -> Iterator[Partition]:
        """Follow the assignment, and yield each partition that has just been restored."""
        if (assigned := self._membership.partitions) is None:
            return
        for number in list(self._held):
            if number not in assigned or self._held[number].is_outdated:
                self._drop(number)
        if self._loading:
            load, future = self._loading
            is_done = future.done()  # asked first, so that no result can come after the last is taken
            while load.results:
                number, partition = load.results.popleft()
                if number in assigned and (restored := self._accept(load, number, partition)):
                    yield restored
            if is_done:
                self._loading = None
                self._raise_if_failed(future)
        if not self._loading and (missing := self.missing):
            held = [self._held[number] for number in missing if number in self._held]
            load = _Load(self._membership.epoch, is_check=bool(held))
            self._loading = load, self._background.submit(lambda: self._load(load, missing, held))

    def drop_all(self) -> None:
        """Forget every task, because what is in memory may differ from what Kafka holds."""
        if self._loading:
            self._loading[0].is_cancelled, self._loading = True, None
        for number in list(self._held):
            self._drop(number)

    def close(self) -> None:
        for partition in self._held.values():
            partition.close()

    def _raise_if_failed(self, future: "Future[None]") -> None:
        """A state counts as unusable only when a second look says so too.

        A leader that wakes from a freeze answers from its old log for a moment, as if messages had been lost.
        """
        try:
            future.result()
        except StateError:
            if self._is_second_look:
                raise
            self._is_second_look = True
            self._background.submit(lambda: time.sleep(_SECOND_LOOK_SECONDS))
        else:
            self._is_second_look &= bool(self.missing)

    def _load(self, load: _Load, numbers: list[int], held: list[Partition]) -> None:
        """Runs on the background thread. Partitions in memory come first: the rest are left to the next load."""
        if held:
            for partition, is_current in zip(held, self._loader.are_current(held), strict=True):
                load.results.append((partition.number, partition if is_current else None))
        elif not load.is_cancelled:

            def is_wanted(number: int) -> bool:
                assigned = self._membership.partitions
                return not load.is_cancelled and (assigned is None or number in assigned)

            with suppress(UnwantedError):
                for partition in self._loader.open_all(numbers, is_wanted):
                    load.results.append((partition.number, partition))
                    if load.is_cancelled or load.epoch != self._membership.epoch:
                        return

    def _accept(self, load: _Load, number: int, partition: Partition | None) -> Partition | None:
        """Gives the partition if it was not held before."""
        # A new task has no state token by which to check it later, so it is of use only in its own epoch.
        if partition is None or (load.epoch != self._membership.epoch and partition.is_new):
            self._drop(number)
            return None
        is_held = self._held.get(number) is partition
        if not is_held and load.is_check:  # it was given up meanwhile
            return None
        self._confirmed[number] = load.epoch
        if is_held:
            return None
        self._held[number] = partition
        for inbox in partition.inboxes:
            self._readers.of(inbox).attach(inbox)
        self._observer.restored(number, time.monotonic() - load.started)
        return partition

    def _drop(self, number: int) -> None:
        self._confirmed.pop(number, None)
        if partition := self._held.pop(number, None):
            for inbox in partition.inboxes:
                self._readers.of(inbox).detach(inbox)
            partition.close()
            self._observer.released(number)
