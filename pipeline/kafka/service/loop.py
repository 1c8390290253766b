"""The service's loop.

Theory of operation. Each turn reads what has been fetched, lets the partitions process it, and commits the
outputs, the state's change and the input offsets in one transaction. No transaction is open between turns, so
a rebalance finds nothing to finish. Three rules give exactly-once:

1. A task in memory is trusted only while it is known to equal the state in Kafka. When a commit fails, or its
   outcome is unknown, every task is dropped. They are restored once a new producer has fenced the old one.
2. Every transaction carries offsets and the member's credentials, so the group refuses a former owner.
3. A new owner reads the state up to the end that it finds after its assignment, waiting for open transactions.

The loop's thread never calls Kafka's client itself. It waits for other threads, under deadlines (client/deadline.py).
"""

import logging
import math
import secrets
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from confluent_kafka import KafkaException

from driftline.pipeline.core.join.store.folder import DamagedFolderError, StateFolder
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.status import Observer
from driftline.pipeline.core.targets import TARGETS
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import DeadlineError, Worker, reporting_waits
from driftline.pipeline.kafka.client.errors import KAFKA, REGISTRY, ErrorPolicy
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.pipeline.kafka.history.progress import read_progress
from driftline.pipeline.kafka.input.key_check import KeyCheck
from driftline.pipeline.kafka.input.polling import polling_when_busy
from driftline.pipeline.kafka.input.reader import PositionLostError, Reader
from driftline.pipeline.kafka.input.readers import Readers
from driftline.pipeline.kafka.service.assignment import AssignedPartitions
from driftline.pipeline.kafka.service.clock import Clock
from driftline.pipeline.kafka.service.committer import CommitError, Committer
from driftline.pipeline.kafka.service.entities import require_one_partition
from driftline.pipeline.kafka.service.held import held_mapping, held_values, with_held
from driftline.pipeline.kafka.service.loader import PartitionLoader
from driftline.pipeline.kafka.service.membership import Membership
from driftline.pipeline.kafka.service.partition import Partition, TurnResults
from driftline.pipeline.kafka.service.settings import ServiceSettings, group_of
from driftline.pipeline.kafka.service.stop_at_end import StopAtEnd
from driftline.pipeline.kafka.service.stored_layout import StoredLayout, read_stored_layout, with_layout
from driftline.pipeline.kafka.service.waiting import WaitReporter
from driftline.pipeline.kafka.state.restore import StateReader
from driftline.pipeline.kafka.topics.layout import Layout, prepare_layout
from driftline.pipeline.kafka.topics.names import Topics, partition_count
from driftline.schemas.codec import Codec, RegistryUnavailableError
from driftline.schemas.messages import FeatureBatch, LabelBatch

log = logging.getLogger(__name__)

# All in seconds.
_SHORT_PAUSE = 0.005  # for a fetch that is under way
_RESTORE_PAUSE = 0.02
_LONGEST_PAUSE = 0.25  # the group is polled at least this often
_LAG_INTERVAL = 1
_LAYOUT_INTERVAL = 5
_UNREADY_AFTER = 10  # of waiting for one call
_LONGEST_WAIT_WHEN_STOPPING = 5
_FINAL_SNAPSHOTS = 12  # with a last wait and the closing of the clients, this stays within the grace period


class Service:
    """Prepares the topics and the schemas, and then runs the loop."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        codec: Codec,
        settings: ServiceSettings,
        observer: Observer | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.cluster, self.topics, self.codec, self.settings = cluster, topics, codec, settings
        self.observer, self.clock = observer or Observer(), clock or Clock()
        self.error_policy = ErrorPolicy(cluster.redact)
        self.waits = WaitReporter(self.observer, self.clock.now)
        self.stopping = threading.Event()

    def stop(self) -> None:
        """Ask `run` to finish its turn and return. Safe from another thread."""
        self.stopping.set()

    def run(self) -> None:
        with closing(StateFolder(self.settings.state_dir, self.topics.stream)) as folder:
            self._run(folder)

    def _run(self, folder: StateFolder) -> None:
        self.waits.report("Kafka, to find or create the topics")
        self.cluster.check_reachable()
        if (keys := self._follow_what_is_stored()) is None:
            return
        settings = self.settings
        layout = prepare_layout(
            self.cluster, self.topics, settings.partitions, settings.repartition, settings.optional_topics
        )
        if settings.learner.name and not settings.learner.model_file:
            # Before joining the group, so that no partition waits for the compiler.
            self.waits.report("the learner's kernels to compile")
            compile_kernels(settings.learner.fresh())
        while not self._register_outputs():
            if not self._wait_for(REGISTRY):
                return
        with ExitStack() as stack:
            _Loop(self, layout, keys, folder, stack).run()
        log.info("Stopped")

    def _follow_what_is_stored(self) -> KeyCheck | None:
        """Settle the layout and the labels' mapping, before any topic is created. None if it was stopped."""
        cluster, topics, given = self.cluster, self.topics, self.settings
        group = group_of(topics.stream, given.group_id)
        while (stored := self._read_stored_layout(group)) is None:
            if not self._wait_for(KAFKA):
                return None
        counts = {partition_count(cluster, name) or 0 for name in (topics.features, topics.labels)} - {0}
        inputs, is_new = max(counts, default=given.partitions), stored.progress is None
        target = given.learner.target_for(stored.progress.target if stored.progress else None)
        self.settings = replace(
            with_layout(given, stored, topics, inputs), learner=replace(given.learner, target=target)
        )
        if target != self.codec.mapping.target:
            self.codec = self.codec.copy(replace(self.codec.mapping, target=target))
        TARGETS[target].refuse_unsuitable({**held_values(given.join), **given.given})
        if stored.progress:
            held = held_mapping(stored.progress.label_mapping, given.given_mapping)
            durations = read_progress(stored.progress.history, (topics.state, 0)).durations
            self.settings = replace(self.settings, history=self.settings.history.with_stored(durations))
            outcomes = self.settings.history.writes_outcomes
            self.codec = self.codec.copy(replace(self.codec.mapping, **held), outcomes=outcomes)
        else:
            with_held(given.join, None, given.given)  # refuses flags that contradict each other
            if not given.learner.model_file:  # and learners that do not suit their flags
                ModelGroup(self.settings.learner.fresh()).configure(self.settings.learner)

        entities = given.given.get("entities")
        if entities is None and is_new and (warm_start := given.learner.warm_start):
            entities = warm_start.entities
        require_one_partition(entities or (), self.settings.repartition or inputs)

        apart = 1 if self.settings.repartition or len(counts) > 1 else inputs
        keys = KeyCheck(cluster, topics, self.codec, group, apart, is_new, is_new or given.separate_models)
        keys.poll()
        while keys.is_sampling and (is_new or given.stop_at_end):
            if self.stopping.wait(_RESTORE_PAUSE):
                return None
            keys.poll()
        return keys

    def _read_stored_layout(self, group: str) -> StoredLayout | None:
        try:
            return read_stored_layout(self.cluster, self.topics, group)
        except KafkaException as exception:
            self.error_policy.raise_if_fatal(exception, f"Reading {self.topics.state}")
            return None

    def _register_outputs(self) -> bool:
        try:
            self.codec.prepare_outputs()
        except RegistryUnavailableError as error:
            self.error_policy.wait_for(REGISTRY, str(error))
            return False
        self.error_policy.is_back(REGISTRY)
        return True

    def _wait_for(self, what: str) -> bool:
        """Pause before another try. False if the service is to stop."""
        self.waits.report(what, is_logged=True)
        self.observer.turned(False)
        return not self.stopping.wait(1)


class _Loop:
    def __init__(
        self, service: Service, layout: Layout, keys: KeyCheck, folder: StateFolder, stack: ExitStack
    ) -> None:
        """Opens the clients, which `stack` closes."""
        cluster, settings, now = service.cluster, service.settings, service.clock.now
        self._layout, self._observer, self._clock = layout, service.observer, service.clock
        self._errors, self._waits, self._stopping = service.error_policy, service.waits, service.stopping
        self._cluster, self._keys = cluster, keys
        # A row that is copied takes two commits.
        self._interval = settings.commit_interval / (2 if layout.sources else 1)
        self._next_lag = self._next_layout = -math.inf
        self._stop_at_end = StopAtEnd(cluster, layout) if settings.stop_at_end else None
        group = group_of(layout.topics.stream, settings.group_id)
        stack.enter_context(reporting_waits(self._on_slow_call))

        self._membership = Membership(
            cluster, layout.inputs, layout.partitions, group, settings.instance_id, self._errors, now
        )
        stack.callback(self._membership.close)

        self._transactions = Transactions(cluster, f"{group}.{settings.instance_id or secrets.token_hex(8)}")
        stack.callback(self._transactions.close)
        self._committer = Committer(self._transactions, service.codec, self._observer, now)

        when_busy = polling_when_busy(cluster, self._interval)

        def new_reader(topic: str) -> Reader:
            is_copy = bool(layout.sources) and topic in layout.inputs
            # The two topics of copies are written together, so neither may go on without the other.
            max_wait = math.inf if settings.stop_at_end or is_copy else settings.max_input_wait
            return Reader(cluster, topic, group, self._errors, max_wait, when_busy, now, is_copy)

        self._readers = Readers(cluster, new_reader)
        stack.callback(self._readers.close)

        closed, background = threading.Event(), Worker("restore")
        states = StateReader(cluster, layout.topics.state, group, closed.is_set)
        loader = PartitionLoader(
            cluster, layout, service.codec, settings, group, states, folder, self._observer
        )
        self._loader = loader
        stack.callback(background.close, loader.close)
        stack.callback(closed.set)
        self._assigned = AssignedPartitions(
            self._membership, loader, background, self._readers, self._observer
        )
        stack.callback(self._assigned.close)

    def run(self) -> None:
        pause = 0.0  # until the next turn
        while not self._stopping.is_set():
            try:
                self._follow_assignment()
                if pause <= 0:
                    pause = self._turn()
                    if self._is_at_end():
                        break
            except KafkaException as exception:
                if isinstance(exception, CommitError):
                    self._assigned.drop_all()
                    self._cluster.discard_admin()  # leaders may have moved, and it would ask the old ones
                self._errors.raise_if_fatal(exception, "A request")
                pause = _LONGEST_PAUSE
            except PositionLostError as error:
                log.warning("The next offset of %s is gone. Restoring, to find out why.", error)
                self._assigned.drop_all()
            except DamagedFolderError as error:
                log.warning("%s Building it again from %s.", error, self._layout.topics.state)
                self._assigned.drop_all()
            self._report_status()
            if pause > 0:
                self._clock.sleep(min(pause, _LONGEST_PAUSE))
                pause -= _LONGEST_PAUSE
        with suppress(KafkaException, PositionLostError, DamagedFolderError):
            self._write_final_snapshots()

    def _follow_assignment(self) -> None:
        self._membership.poll()
        self._transactions.open()
        for partition in self._assigned.update():
            report = partition.report(TurnResults())
            self._observer.reported(report)
            log.info(
                "Partition %d %s: %s, %d labels learned, %d rows waiting",
                *(partition.number, "starts" if partition.is_new else "restored", report.status.learner),
                *(report.status.model_version, report.status.pending_rows),
            )

    def _turn(self) -> float:
        """Read, process and commit once. Gives the seconds until the next turn."""
        started, partitions = self._clock.now(), self._assigned.active
        if self._stop_at_end:
            self._stop_at_end.set_end_offsets(partitions)
        self._readers.read()
        if self._committer.run(partitions, self._membership.credentials):
            self._errors.is_back(KAFKA)
        self._periodic_checks(partitions)

        idle = [partition for partition in partitions if not self._committer.has_work(partition)]
        inboxes = [inbox for partition in idle for inbox in partition.inboxes]
        for inbox in inboxes:
            inbox.check_bad_run()
        if len(idle) < len(partitions):
            return 0.0
        took = self._clock.now() - started
        if self._stop_at_end or self._readers.is_waiting or not all(one.is_caught_up for one in inboxes):
            return _SHORT_PAUSE - took
        if not self._assigned.is_complete:
            return _RESTORE_PAUSE - took
        # Early by as long as this turn took, so that a row that just missed it is committed within the interval.
        return max(self._interval - took, self._interval / 2) - took

    def _is_at_end(self) -> bool:
        return (
            self._stop_at_end is not None
            and self._assigned.is_complete
            and not any(map(self._committer.has_work, self._assigned.active))
            and all(partition.is_finished for partition in self._assigned.active)
        )

    def _write_final_snapshots(self) -> None:
        """So that the next start, perhaps of a newer release, has nothing to redo."""
        partitions, deadline = self._assigned.active, self._clock.now() + _FINAL_SNAPSHOTS
        for partition in partitions:
            partition.prepare_to_stop()
        while any(partition.has_more for partition in partitions):
            if self._stopping.is_set() and self._clock.now() > deadline:
                return
            self._committer.run(partitions, self._membership.credentials)

    def _periodic_checks(self, partitions: Sequence[Partition]) -> None:
        now = self._clock.now()
        if now >= self._next_lag:
            self._next_lag = now + _LAG_INTERVAL
            self._keys.poll()
            self._loader.periodic(partitions)
            for partition in partitions:
                lags = {FeatureBatch: 0, LabelBatch: 0}
                for inbox in partition.inboxes:
                    if type(inbox.batch) in lags:
                        lags[type(inbox.batch)] += self._readers.of(inbox).lag(inbox)
                self._observer.lagged(partition.number, *lags.values())
        if now >= self._next_layout:
            self._next_layout = now + _LAYOUT_INTERVAL
            with suppress(KafkaException):  # the group's client reports an outage
                self._membership.ask("count the partitions", self._layout.check_unchanged)
                self._errors.is_back(KAFKA)

    def _report_status(self) -> None:
        what = self._errors.awaited
        if what is None and self._membership.partitions is None:
            what = "the consumer group to assign partitions"
        if what is None and self._assigned.missing:
            what = "partitions to be restored"
        if what is None:
            causes = (partition.waiting_for for partition in self._assigned.active)
            what = next(filter(None, causes), None) or self._readers.waiting_for
        self._waits.report(what, is_logged=self._errors.awaited is not None)
        self._observer.turned(self._assigned.is_complete)

    def _on_slow_call(self, what: str, seconds: float) -> None:
        if self._stopping.is_set() and seconds >= _LONGEST_WAIT_WHEN_STOPPING:
            raise DeadlineError(what, seconds)
        self._waits.report(f"Kafka, to {what}")
        self._observer.turned(self._assigned.is_complete and seconds < _UNREADY_AFTER)
