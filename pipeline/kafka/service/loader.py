"""Makes assigned partitions ready for work: from the tasks still in memory, from their state, or afresh."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from driftline.models.base.learner import codes_of
from driftline.models.errors import BadInputError
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.status import Observer
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import committed_offsets, member_count
from driftline.pipeline.kafka.history.placement import Placement
from driftline.pipeline.kafka.history.recorder import ModelHistory, Recorder
from driftline.pipeline.kafka.input.inbox import Inbox, limiting_classes
from driftline.pipeline.kafka.input.repartition import Copier
from driftline.pipeline.kafka.input.watermarks import Watermarks
from driftline.pipeline.kafka.service.entities import follow_entities, require_one_partition
from driftline.pipeline.kafka.service.fresh_start import resumed_positions
from driftline.pipeline.kafka.service.held import (
    HELD_MAPPING,
    held_values,
    log_changes,
    log_dropped_models,
    with_held,
)
from driftline.pipeline.kafka.service.input_offsets import InputOffsets
from driftline.pipeline.kafka.service.inputs import inputs_of
from driftline.pipeline.kafka.service.partition import Partition
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.service.start_at import first_offsets
from driftline.pipeline.kafka.service.stored_flags import follow_selection, require_current
from driftline.pipeline.kafka.shared.feed import ModelFeed
from driftline.pipeline.kafka.shared.sharing import Sharing, shared_status
from driftline.pipeline.kafka.shared.start import start_trainer
from driftline.pipeline.kafka.state.changelog import StateLog
from driftline.pipeline.kafka.state.manifest import RESUME
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.restore import WITHOUT_ROWS, PartitionState, Placing, StateReader
from driftline.pipeline.kafka.state.topic import Index
from driftline.pipeline.kafka.topics.layout import Layout
from driftline.schemas.codec import Codec
from driftline.schemas.messages import LabelBatch


class PartitionLoader:
    """Runs on a thread of its own, because a large state takes a while."""

    def __init__(
        self,
        cluster: Cluster,
        layout: Layout,
        codec: Codec,
        settings: ServiceSettings,
        group: str,
        reader: StateReader,
        folder: StateFolder,
        observer: Observer | None = None,
    ) -> None:
        self._cluster, self._layout, self._codec, self._settings = cluster, layout, codec, settings
        self._group, self._reader, self._observer = group, reader, observer or Observer()
        self._placing = Placing(folder, settings.given.get("max_pending_bytes"))
        codec.keep_texts = settings.history.keep is not None or bool(settings.join.reasons)
        self._history = ModelHistory(
            cluster, layout.topics, codec, settings.history, group, reader.is_cancelled
        )
        self._watermarks = Watermarks(cluster, group, layout.places(*set(layout.sources)))
        self._feed: ModelFeed | None = None

    def close(self) -> None:
        if self._feed:
            self._feed.close()

    def periodic(self, partitions: Sequence[Partition]) -> None:
        """Tell the observer how the shared model stands. For the loop's thread."""
        if self._settings.history.shared:
            self._observer.shared_model(shared_status([one.sharing for one in partitions if one.sharing]))

    def are_current(self, partitions: Sequence[Partition]) -> list[bool]:
        """For each, whether nobody has changed its state since this instance last had it."""
        committed = committed_offsets(self._cluster, self._group, [one.features.place for one in partitions])
        return [
            partition.token is not None and committed[partition.features.place].metadata == partition.token
            for partition in partitions
        ]

    def open_all(self, numbers: Sequence[int], is_wanted: Callable[[int], bool]) -> Iterator[Partition]:
        """The partitions in this order. They share each request to the brokers. Raises UnwantedError."""
        self._cluster.discard_admin()  # a load often follows a change of leaders
        layout = self._layout
        places = {(topic, number) for topic in layout.inputs for number in numbers}
        places |= {*layout.places(*layout.sources)}
        # In this order, so that the state is no older than the offsets, and no newer than the inputs' ends.
        committed = committed_offsets(self._cluster, self._group, places)
        indexes = self._reader.topic.index(numbers)
        offsets = InputOffsets(self._cluster, layout, self._group, committed)
        first_settings = cache(self._first_settings)
        for number in numbers:
            index = indexes.pop(number)
            state = self._reader.restore(
                number, index, replace(self._placing, is_wanted=is_wanted)
            ) or self._fresh(number, index, offsets, first_settings() if number else None)
            yield self._open(state, offsets)

    def _first_settings(self) -> TaskSettings | None:
        """Partition 0's, which a partition that is added later must have too."""
        first = self._reader.restore(0, placing=WITHOUT_ROWS)
        return first.task.settings if first else None

    def _fresh(
        self, number: int, index: Index, offsets: InputOffsets, stored: TaskSettings | None
    ) -> PartitionState:
        layout, settings, progress = self._layout, self._settings, Progress()
        resumed = resumed_positions(self._cluster, layout, number, index, offsets)
        if settings.start_at is not None:
            # The loop's thread may be decoding with the codec itself.
            theirs = [one for one in inputs_of(number, layout, self._codec.copy()) if not one.is_copy]
            first = first_offsets(self._cluster, layout, self._group, theirs, settings.start_at)
            progress.positions = {name: [offset, offset] for name, offset in first.items()}
        for name in (one.name for one in inputs_of(number, layout, self._codec)):
            progress.positions |= {key: resumed[key] for key in (name, f"{name}/backlog") if key in resumed}
        join, continues = with_held(settings.join, stored, settings.given), settings.start_at is not None
        task = Task.start(settings.learner, join, number, layout.partitions, continues, self._placing.folder)
        return PartitionState(
            task, StateLog(obsolete=[RESUME] if RESUME.encode() in index.offsets else []), progress
        )

    def _open(self, state: PartitionState, offsets: InputOffsets) -> Partition:
        task, progress, layout, settings = state.task, state.progress, self._layout, self._settings
        before, join = held_values(task.settings), with_held(settings.join, task.settings, settings.given)
        require_one_partition(join.entities, layout.partitions)
        settings.learner.target_for(task.target.name)
        codec = self._codec
        if (codes := codes_of(task.learner)) or join.entities:
            codec = codec.copy(replace(codec.mapping.with_entities(join.entities), learned_codes=codes))
        inputs = inputs_of(task.partition, layout, codec, progress.spread_copying)
        offsets.check(progress, inputs)
        was_shared = progress.shared_model
        self._claim(progress)
        if task.partition == 0 and state.log.has_snapshot:
            require_current(self._cluster, layout.topics, self._group, settings, codec.mapping)
        if progress.mapping:
            follow_selection(progress, codec.mapping.selection, is_bare=not settings.given_mapping)
        durations = progress.history.get("durations", {})
        inboxes: dict[str, Inbox[Any]] = {}
        placement = Placement(task.partition, layout.partitions, is_copied=bool(layout.sources))
        classes = set(task.classes)
        for one in inputs:
            # One task's labels are limited before they are copied too, so that a dead letter has the original.
            is_limited = isinstance(one.empty, LabelBatch) and (one is inputs[1] or layout.partitions == 1)
            decode = (
                limiting_classes(one.decode, classes)
                if is_limited and task.target.has_classes
                else one.decode
            )
            if one is inputs[0] and settings.history.writes_models:
                decode = placement.watching(one.decode)
            position = offsets.position(progress, one)
            backlog = offsets.first_backlog(progress, one, is_new=not state.log.has_snapshot)
            inboxes[one.name] = Inbox(one.place, position, decode, one.empty, settings.max_bad_run, backlog)

        # The trainer applies the flags to a shared model.
        is_shared = settings.history.shared
        models = list(task.models.models)
        changed, new_challengers = (False, []) if is_shared else task.configure(settings.learner)
        log_dropped_models(models, task.models.models, f"Partition {task.partition}")
        if is_shared and not was_shared and task.partition != 0:
            # What this partition's own models said of the waiting rows means nothing to partition 0's.
            for name in task.models.models:
                task.pending.forget_model(name)
            changed = True
        task.settings = replace(
            join, shared_model=is_shared, skip_repeats=layout.topics.features == layout.topics.labels
        )
        for learner in task.models.learners.values():
            compile_kernels(learner)
        progress.mapping = codec.mapping.selection.state()
        recorder = self._history.open(task, progress.history, new_challengers, progress.mapping, placement)
        follow_entities(task, before["entities"])
        progress.target = task.target.name
        progress.entities = ["+".join(one) for one in task.settings.entities]
        changed |= self._hold(task, progress, before) or durations != progress.history.get("durations", {})

        copier, sources = None, list(inboxes.values())[2:]
        if sources or progress.spread_copying:
            others = self._watermarks if progress.spread_copying else None
            copier = Copier(sources, layout.inputs, task.settings.window, others)
        sharing = self._sharing(state, recorder, offsets) if is_shared else None
        partition = Partition(state, layout, inboxes, recorder, copier, sharing)
        partition.token = offsets.committed[inputs[0].place].metadata or None
        if changed:
            partition.save_whole()
        return partition

    def _hold(self, task: Task, progress: Progress, before: Mapping[str, Any]) -> bool:
        """Whether a setting that the stream keeps has changed, which must be stored even if no message comes."""
        mapping = self._codec.mapping
        label_mapping = {name: value for name in HELD_MAPPING if (value := getattr(mapping, name))}
        # Earlier releases stored no mapping, so for them it is no change that there is one.
        is_comparable = bool(progress.label_mapping)
        if task.partition == 0:
            log_changes(before, held_values(task.settings))
            log_changes(progress.label_mapping, label_mapping if is_comparable else {})
        is_changed = (before, progress.label_mapping) != (held_values(task.settings), label_mapping)
        progress.label_mapping = label_mapping
        return is_changed

    def _claim(self, progress: Progress) -> None:
        if progress.group not in ("", self._group) and member_count(self._cluster, progress.group):
            raise BadInputError(
                f"The group {progress.group} is serving this stream, and two groups would spoil its state. "
                "Use that --group-id, or another --stream."
            )
        if progress.shared_model and not self._settings.history.shared:
            raise BadInputError(
                "Another instance has switched this stream to a shared model. Start this one again."
            )
        progress.group, progress.shared_model = self._group, self._settings.history.shared

    def _sharing(self, state: PartitionState, recorder: Recorder, offsets: InputOffsets) -> Sharing:
        task, layout, trainer = state.task, self._layout, None
        self._feed = self._feed or ModelFeed(self._cluster, layout.topics.models, self._group)
        if task.partition == 0:
            host = task, state.progress
            trainer = start_trainer(
                self._history, self._group, self._settings, layout.partitions, host, recorder.progress
            )
        backlog_end = offsets.backlog_end(task.partition)
        return Sharing(self._feed, task, recorder.progress, layout.partitions, backlog_end, trainer)
