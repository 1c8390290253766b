"""The service's loop.

Theory of operation. Each turn reads what has been fetched, lets every partition process it, and commits the
outputs, the state's change and the input offsets in one transaction. No transaction is open between turns, so
a rebalance finds nothing to finish. Three rules give exactly-once:

1. A task in memory is trusted only while it is known to equal the state in Kafka. When a commit fails, or its
   outcome is unknown, every task is dropped and restored.
2. Every transaction carries offsets and the member's credentials, so the group refuses a former owner.
3. A new owner reads the state up to the end that it finds after its assignment, waiting for open transactions.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

from confluent_kafka import KafkaException

from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.status import Observer
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.errors import KAFKA, ErrorPolicy
from driftline.pipeline.kafka.client.transactions import Send, Transactions, in_portions
from driftline.pipeline.kafka.input.partitioner_check import PartitionerCheck
from driftline.pipeline.kafka.input.reader import PositionLostError, Reader
from driftline.pipeline.kafka.service.assignment import AssignedPartitions
from driftline.pipeline.kafka.service.loader import PartitionLoader
from driftline.pipeline.kafka.service.membership import Membership
from driftline.pipeline.kafka.service.partition import Partition, Work
from driftline.pipeline.kafka.service.settings import ServiceSettings, group_of
from driftline.pipeline.kafka.service.stop_at_end import StopAtEnd
from driftline.pipeline.kafka.state.restore import StateReader
from driftline.pipeline.kafka.topics.layout import Layout, prepare_layout
from driftline.pipeline.kafka.topics.names import Topics
from driftline.schemas.codec import Codec, RegistryUnavailableError
from driftline.schemas.messages import FeatureBatch, LabelBatch

log = logging.getLogger(__name__)

_SHORT_WAIT = 0.005  # seconds, for a fetch or a restore that is under way
_LONGEST_WAIT = 0.25
_LAG_SECONDS = 1
_LAYOUT_SECONDS = 5


class Service:
    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        codec: Codec,
        settings: ServiceSettings,
        observer: Observer | None = None,
    ) -> None:
        self._cluster, self._topics, self._codec, self._settings = cluster, topics, codec, settings
        self._observer = observer or Observer()
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Ask `run` to finish its turn and return. Safe from another thread."""
        self._stopping.set()

    def run(self) -> None:
        settings, error_policy = self._settings, ErrorPolicy(self._cluster.redact)
        self._cluster.check_reachable()
        layout = prepare_layout(self._cluster, self._topics, settings.partitions, settings.repartition)
        if settings.learner.name and not settings.learner.model_file:
            # Before joining the group, so that no partition waits for the compiler.
            compile_kernels(settings.learner.fresh())
        while not self._register_outputs(error_policy):
            self._observer.turned(False)
            if self._stopping.wait(1):
                return
        with ExitStack() as stack:
            loop = _Loop(self._cluster, layout, self._codec, settings, self._observer, error_policy, stack)
            loop.run(self._stopping)

    def _register_outputs(self, error_policy: ErrorPolicy) -> bool:
        try:
            self._codec.prepare_outputs()
        except RegistryUnavailableError as error:
            error_policy.wait_for("the schema registry", str(error))
            return False
        return True


class _Loop:
    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        codec: Codec,
        settings: ServiceSettings,
        observer: Observer,
        error_policy: ErrorPolicy,
        stack: ExitStack,
    ) -> None:
        """Opens the clients, which `stack` closes."""
        self._layout, self._codec, self._observer, self._error_policy = layout, codec, observer, error_policy
        self._interval = settings.commit_interval
        self._next_turn = self._next_lag = self._next_layout = 0.0
        self._finish = StopAtEnd(cluster, layout) if settings.stop_at_end else None

        group = group_of(layout.topics.stream, settings.group_id)
        self._transactions = Transactions(cluster, f"{group}.{settings.instance_id or secrets.token_hex(8)}")
        stack.callback(self._transactions.close)

        max_wait = math.inf if settings.stop_at_end else settings.max_input_wait
        keys = PartitionerCheck(layout.inputs, layout.partitions)
        self._readers = {
            topic: Reader(cluster, topic, group, error_policy, max_wait, bool(layout.sources), keys.inspect)
            for topic in layout.inputs
        } | {topic: Reader(cluster, topic, group, error_policy, max_wait) for topic in layout.sources}
        for reader in self._readers.values():
            stack.callback(reader.close)

        closed = threading.Event()
        states = stack.enter_context(closing(StateReader(cluster, layout.topics.state, group, closed.is_set)))
        background = ThreadPoolExecutor(1, "restore")
        stack.callback(background.shutdown, cancel_futures=True)
        stack.callback(closed.set)

        self._membership = Membership(cluster, layout.inputs, group, settings.instance_id, error_policy)
        stack.callback(self._membership.close)
        loader = PartitionLoader(cluster, layout, codec, settings, group, states)
        self._assigned_partitions = AssignedPartitions(
            self._membership, loader, background, self._readers, observer
        )

    def run(self, stopping: threading.Event) -> None:
        while not stopping.is_set():
            self._membership.poll()
            try:
                if self._turn():
                    break
            except KafkaException as exception:
                self._error_policy.raise_if_fatal(exception, "A request")
                self._next_turn = time.monotonic() + _LONGEST_WAIT
            except PositionLostError as error:
                log.warning("The next offset of %s is gone. Restoring, to find out why.", error)
                self._assigned_partitions.drop_all()
            self._observer.turned(self._assigned_partitions.is_complete)
            time.sleep(min(max(self._next_turn - time.monotonic(), 0), _LONGEST_WAIT))
        # So that the next start, perhaps of a newer release, has nothing to redo.
        with suppress(KafkaException):
            for partition in self._assigned_partitions.active:
                if partition.log.batches:
                    self._snapshot(partition)
        log.info("Stopped")

    def _turn(self) -> bool:
        """Gives True when `--stop-at-end` has reached it."""
        started = time.monotonic()
        self._transactions.open(seconds=2)
        for partition in self._assigned_partitions.update():
            self._on_restored(partition)
        if started < self._next_turn:
            return False

        partitions = self._assigned_partitions.active
        if self._finish:
            self._finish.set_end_offsets(partitions)
        for reader in self._readers.values():
            reader.read()
        self._work(partitions)
        self._periodic_checks(partitions)

        inboxes = [inbox for partition in partitions for inbox in partition.inboxes]
        for inbox in inboxes:
            inbox.check_bad_run()
        if any(partition.has_more for partition in partitions):
            self._next_turn = started
        elif (
            self._assigned_partitions.is_complete
            and all(inbox.is_caught_up for inbox in inboxes)
            and not self._finish
        ):
            # Early by as long as this turn took, so that a row that just missed it is committed within the interval.
            took = time.monotonic() - started
            self._next_turn = started + max(self._interval - took, self._interval / 2)
        else:
            self._next_turn = started + _SHORT_WAIT
        return (
            bool(self._finish)
            and self._assigned_partitions.is_complete
            and all(inbox.is_finished for inbox in inboxes)
        )

    def _on_restored(self, partition: Partition) -> None:
        is_new = partition.is_new
        if is_new:  # in one transaction, so that state without a manifest always means damage
            self._commit([partition], [partition.state_send(list(partition.snapshot()))])
        report = partition.report(Work())
        self._observer.reported(report)
        log.info(
            "Partition %d %s: %s, %d labels learned, %d rows waiting",
            *(partition.number, "starts" if is_new else "restored", report.status.learner),
            *(report.status.model_version, report.status.pending_rows),
        )

    def _work(self, partitions: Sequence[Partition]) -> None:
        done = {partition: work for partition in partitions if (work := partition.work(self._codec))}
        if done:
            self._commit(list(done), [send for work in done.values() for send in work.sends])
        for partition, work in done.items():
            self._observer.reported(partition.report(work))
            if partition.log.is_outgrown:
                self._snapshot(partition)

    def _snapshot(self, partition: Partition) -> None:
        for writes in in_portions(partition.snapshot()):
            self._commit([partition], [partition.state_send(writes)])

    def _commit(self, partitions: Sequence[Partition], sends: Sequence[Send]) -> None:
        started = time.monotonic()
        offsets = [offset for partition in partitions for offset in partition.marked_offsets()]
        try:
            self._transactions.commit(sends, offsets, self._membership.credentials)
        except KafkaException as exception:
            log.warning(
                "A commit failed (%s). Going back to the last one that held.", exception.args[0].name()
            )
            self._transactions.discard()
            self._assigned_partitions.drop_all()
            self._observer.aborted()
            raise
        self._error_policy.is_back(KAFKA)
        self._observer.committed(time.monotonic() - started)

    def _periodic_checks(self, partitions: Sequence[Partition]) -> None:
        now = time.monotonic()
        if now >= self._next_lag:
            self._next_lag = now + _LAG_SECONDS
            for partition in partitions:
                lags = {FeatureBatch: 0, LabelBatch: 0}
                for inbox in partition.inboxes:
                    lags[type(inbox.batch)] += self._readers[inbox.place[0]].lag(inbox)
                self._observer.lagged(partition.number, *lags.values())
        if now >= self._next_layout:
            self._next_layout = now + _LAYOUT_SECONDS
            with suppress(KafkaException):  # the group's client reports an outage
                self._layout.check_unchanged(self._membership.consumer)
                self._error_policy.is_back(KAFKA)
