"""The service's side of the history: what each partition adds to its transactions for it."""

import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, ConfigResource

from driftline.models.errors import DriftlineError
from driftline.models.storage.container import Tree
from driftline.pipeline.core.history.relearn import provisional_rows, relearn_in_task
from driftline.pipeline.core.history.training import without
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.task import Processed, Task
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS, ask, topic_ids
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.checkpoint_writer import CheckpointWriter, CurrentModels
from driftline.pipeline.kafka.history.checkpoints import read_index, withdrawal
from driftline.pipeline.kafka.history.outcomes import learned_rows, outcome_records, training_records
from driftline.pipeline.kafka.history.placement import Placement
from driftline.pipeline.kafka.history.progress import HistoryProgress, learned_until, read_progress
from driftline.pipeline.kafka.history.promotions import PromotionRequests
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.topics.names import Topics, partition_count
from driftline.schemas.codec import Codec
from driftline.schemas.messages import Event

log = logging.getLogger(__name__)

# Its partition makes no predictions while a challenger catches up, so that must not take long.
MAX_CATCH_UP_OFFSETS = 1_000_000


class ModelHistory:
    """One for an instance. Without flags or challengers it makes no request, so it needs no topic or right."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        codec: Codec,
        settings: HistorySettings,
        group: str,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self.cluster, self.topics, self.codec, self.settings = cluster, topics, codec, settings
        codec.keep_texts |= settings.writes_outcomes
        self.promotions = PromotionRequests(cluster, topics.state, group)
        self._group, self._is_cancelled = group, is_cancelled

    def open(
        self,
        task: Task,
        stored: Tree,
        new_challengers: Sequence[str] = (),
        mapping: Tree | None = None,
        placement: Placement | None = None,
    ) -> "Recorder":
        """May take long. `stored` is the partition's `Progress.history`, which is kept up to date in place."""
        progress = read_progress(stored, (self.topics.state, task.partition))
        task.settings = replace(
            task.settings,
            keep_outcomes=self.settings.writes_outcomes,
            outcome_format=self.codec.format,
            ignore_labels=tuple(dict.fromkeys(task.settings.ignore_labels + progress.ignored_ranges)),
        )
        for first, last in dict.fromkeys(progress.ignored_ranges) if task.partition == 0 else ():
            log.info(
                "Since a rewind, labels from %s to %s are ignored", format_time(first), format_time(last)
            )
        if self.settings.keep and task.partition == 0:
            self._check_retention(self.settings.keep)
        if progress.id and not self.settings.writes_outcomes:
            log.warning("Partition %d runs without --history, so its history ends here.", task.partition)
            progress.id = ""
        writer = None
        if self.settings.writes_models:
            with closing(Scanner(self.cluster, self._group, self._is_cancelled)) as scanner:
                if self.settings.writes_outcomes:
                    self._continue_or_begin(scanner, task, progress)
                if not self.settings.shared:  # otherwise the trainer has the models
                    writer = self._writer(scanner, task.partition, progress, placement)
                    earlier = (
                        one for name, one in task.models.learners.items() if name not in new_challengers
                    )
                    was_revising = any(learner.revises for learner in earlier)
                    for name in new_challengers if progress.id else ():
                        self._catch_up(scanner, task, name, progress, was_revising)
        withdrawn = self._withdrawal(task.partition) if progress.has_published else []
        progress.has_published |= self.settings.writes_models
        progress.durations = self.settings.durations
        if len(task.models.models) > 1:
            # A promotion that the last owner left undone comes before the first batch.
            self.promotions.fetch()
        progress.store(stored)
        return Recorder(self, task, progress, stored, mapping, writer, withdrawn)

    def _withdrawal(self, partition: int) -> list[Send]:
        """A run that publishes no model deletes the last one, or replicas would go on with it."""
        place = self.topics.models, partition
        with suppress(DriftlineError):  # the topic is no longer this stream's concern
            if not self.settings.writes_models and partition < (partition_count(self.cluster, place[0]) or 0):
                with closing(Scanner(self.cluster, self._group, self._is_cancelled)) as scanner:
                    if headers := read_index(scanner, place).headers:
                        log.warning(
                            "Partition %d runs without --publish-model or --history, so replicas lose its model.",
                            partition,
                        )
                        return [withdrawal(place, headers)]
        return []

    def _check_retention(self, keep: int) -> None:
        """The topic may have been made by hand, or under a shorter --history."""
        resource = ConfigResource(ConfigResource.Type.TOPIC, topic := self.topics.outcomes)

        def describe(admin: AdminClient) -> int:
            answers = admin.describe_configs([resource], request_timeout=REQUEST_SECONDS)
            return int(answers[resource].result()["retention.ms"].value)

        with suppress(KafkaException):  # it only gives advice
            if 0 <= (retention := ask(self.cluster, f"describe {topic}", describe)) < keep:
                log.warning(
                    "%s has retention.ms=%d, so a rewind cannot reach as far back as --history says. Set it to %d.",
                    *(topic, retention, keep),
                )

    def _continue_or_begin(self, scanner: Scanner, task: Task, progress: HistoryProgress) -> None:
        topic = self.topics.outcomes
        topic_id = topic_ids(self.cluster, [topic])[topic]
        if progress.id and (progress.topic_id, progress.is_shared) == (topic_id, self.settings.shared):
            return
        progress.id, progress.topic_id, progress.is_shared = (
            secrets.token_hex(8),
            topic_id,
            self.settings.shared,
        )
        progress.start, progress.labelled = scanner.extent((topic, task.partition))[1], 0
        progress.label_time = learned_until(task) if task.learner.version else None
        progress.rewinds = [replace(past, offset=0, superseded=range(0)) for past in progress.rewinds]

    def _writer(
        self, scanner: Scanner, partition: int, progress: HistoryProgress, placement: Placement | None
    ) -> CheckpointWriter:
        index = read_index(scanner, (self.topics.models, partition))
        if not index.headers:  # the topic is new, so its numbers start again
            progress.rewinds = [replace(past, superseded=range(0)) for past in progress.rewinds]
        return CheckpointWriter(
            self.cluster,
            self.topics,
            partition,
            self.settings,
            index,
            progress.id,
            progress.is_superseded,
            placement=placement,
        )

    def _catch_up(
        self, scanner: Scanner, task: Task, name: str, progress: HistoryProgress, was_revising: bool
    ) -> None:
        place = self.topics.outcomes, task.partition
        first, end = scanner.extent(place)
        start, learner = max(first, progress.start, end - MAX_CATCH_UP_OFFSETS), task.models.learners[name]
        log.info(
            "Partition %d: the challenger %s catches up on %d offsets",
            task.partition,
            name,
            max(end - start, 0),
        )
        rows = (row for _, row in learned_rows(scanner, place, start, end, progress)) if start < end else ()
        wanted = chain(
            without(rows, task.settings.ignore_labels), () if was_revising else provisional_rows(task)
        )
        relearn_in_task(task, name, learner, wanted, first_number=0)


class Recorder:
    """One partition's. What it gives must be committed with the partition's progress."""

    def __init__(
        self,
        history: ModelHistory,
        task: Task,
        progress: HistoryProgress,
        stored: Tree,
        mapping: Tree | None,
        writer: CheckpointWriter | None,
        withdrawn: list[Send],
    ) -> None:
        self.progress, self._mapping, self._withdrawn = progress, mapping, withdrawn
        self._history, self._task, self._stored, self._writer = history, task, stored, writer
        # `progress.label_time` must cover a checkpoint that is under way too, in case that is never finished.
        self._label_time_since_start: int | None = None

    @property
    def is_busy(self) -> bool:
        """Whether `checkpoint` has more to give."""
        return self._writer is not None and self._writer.is_busy

    def checkpoint(self, stopping: bool = False, max_bytes: int = 4 << 20) -> list[Send]:
        """The next records of a checkpoint, if one is due. Call it before the turn's batch."""
        if (writer := self._writer) is None:
            sends, self._withdrawn = self._withdrawn, []
            return sends
        if writer.is_due(models := current_models(self._task, self._mapping), at_once=stopping):
            writer.start(models, self.progress.label_time)
            self._label_time_since_start = None
        if not writer.is_busy:
            return []
        send = writer.next_send(max_bytes)
        if not writer.is_busy:
            self.progress.label_time = self._label_time_since_start
            self.progress.store(self._stored)
        return [send]

    def take_events(self) -> list[Event]:
        """Those of what commands did while the stream was stopped."""
        events, self.progress.unsent_events = self.progress.unsent_events, []
        if events:
            self.progress.store(self._stored)
        return events

    def promotion(self) -> str | None:
        """The challenger that `driftline model promote` has asked for. It does not wait for Kafka."""
        models, requests = self._task.models, self._history.promotions
        if len(models.models) == 1 or self._history.settings.shared:
            return None
        requests.poll()
        name = requests.challenger(self._task.partition, models.live.model_id)
        return name if name in models.models and name != models.live_name else None

    def outcomes(self, processed: Processed) -> list[Send]:
        if not (outcomes := processed.outcomes):
            return []
        progress, partition = self.progress, self._task.partition
        label_times = outcomes.updates.label_times[outcomes.updates.is_learned]
        if len(label_times):
            progress.labelled += len(label_times)
            progress.label_time = latest(progress.label_time, int(label_times.max()))
            self._label_time_since_start = latest(self._label_time_since_start, int(label_times.max()))
            progress.store(self._stored)
        if self._history.settings.keep is None:
            records = training_records(outcomes)
        else:
            records = outcome_records(outcomes, partition, self._history.codec)
        return [Send(self._history.topics.outcomes, partition, records)] if records else []


def current_models(task: Task, mapping: Tree | None) -> CurrentModels:
    return CurrentModels(
        task.models,
        task.predictions,
        task.settings.positive_label,
        task.threshold,
        mapping,
        default_label=task.settings.default_label,
        flag_rate=task.settings.flag_rate,
        has_entities=bool(task.settings.entities),
        broken=task.monitors.wrong_values(task.settings.entities),
    )


def latest(*times: int | None) -> int | None:
    return max((time for time in times if time is not None), default=None)
