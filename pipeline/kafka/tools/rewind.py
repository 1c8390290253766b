"""Rebuilds a stopped stream's models as if the labels of some event times had never been learned.

A model starts again from the last checkpoint before the first of those labels, and relearns the outcomes since,
but for them. A partition's new state records the rewind, and replaces the old one atomically. Later rewinds and
new challengers read that record and leave the same labels out, so a second run finds only what the first left.
"""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from itertools import islice, takewhile

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.errors import BadInputError
from driftline.pipeline.core.history.relearn import relearn_in_task, relearn_shared
from driftline.pipeline.core.history.training import TrainingRow, unpack_cells, without
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.history.checkpoints import CheckpointHeader, read_checkpoint
from driftline.pipeline.kafka.history.outcomes import learned_rows
from driftline.pipeline.kafka.history.progress import HistoryProgress, Rewind, read_progress
from driftline.pipeline.kafka.history.recorder import latest
from driftline.pipeline.kafka.tools.checkpoint_list import rewindable
from driftline.pipeline.kafka.tools.stored_stream import StoredStream

_REMEDY = "Roll back with `driftline model restore` instead, and start `serve` with --ignore-labels."
_ROWS_AT_ONCE = 8_192
_OUTAGE_SHARE, _LEAST_REPORTS_MISSED = 0.6, 5


@dataclass(frozen=True, slots=True)
class Rebuild:
    """How one partition's models, or the shared ones, will be rebuilt."""

    base: CheckpointHeader  # the last checkpoint without the bad labels
    superseded: range  # the numbers of those after it
    ends: Mapping[int, int]  # by partition of the outcomes topic
    left_out: int
    defaults_left_out: int  # in an outage
    is_outage: bool
    relearned: int
    label_time: int | None  # the latest of the relearned
    from_nothing: Sequence[str]  # the models that `base` lacks, which learn the whole history
    restores: Sequence[CheckpointHeader]  # the checkpoints of each `model restore` that is undone


class Rewinder:
    """Making one reads the stream and changes nothing. `run` then does what `rebuilds` says."""

    def __init__(self, stream: StoredStream, ranges: Sequence[TimeRange]) -> None:
        self._stream, self._ranges = stream, tuple(ranges)
        self._progress: dict[int, HistoryProgress] = {}
        self._extents: dict[int, tuple[int, int]] = {}
        self._reports = self._rows = 0  # in the whole stream, if it has a default label
        self.waiting_labels = 0  # that will be dropped
        self._time, learners = int(1000 * time.time()), {}
        for partition, state in enumerate(stream.states()):
            self._progress[partition] = progress = read_progress(
                state.progress.history, (stream.topics.state, partition)
            )
            if not progress.id:
                raise _no_history(partition)
            self._extents[partition] = stream.scanner.extent((stream.topics.outcomes, partition))
            self.waiting_labels += state.task.ignore_waiting_labels(self._ranges)
            if state.task.settings.default_label is not None:
                status = state.task.status()
                self._reports += status.labels["joined"]
                self._rows += status.predictions - status.rows["unsampled"] - status.rows["repeated"]
            learners[partition] = state.task.models.learners
        self.is_shared = self._progress[0].is_shared
        if self.is_shared:
            learners = {0: stream.shared_checkpoint().models.learners}
        planned = (self._plan(partition, current) for partition, current in learners.items())
        self.rebuilds = {rebuild.base.partition: rebuild for rebuild in planned if rebuild}

    @property
    def ignored_ranges(self) -> tuple[TimeRange, ...]:
        return Rewind(self._ranges, 0, self._time, range(0)).ignored_ranges

    def run(self) -> Iterator[int]:
        """Yields each partition once it is rewound."""
        stream = self._stream
        stream.require_stopped()
        if self.is_shared and self.rebuilds:
            self._rebuild_shared(self.rebuilds[0])
        shared = stream.shared_checkpoint().models if self.is_shared else None
        for partition in self._progress:
            self._rewind_partition(partition, shared)
            yield partition

    def _rewind_partition(self, partition: int, shared: ModelGroup | None) -> None:
        stream, progress, end = self._stream, self._progress[partition], self._extents[partition][1]
        state, rebuild = stream.state(partition), None if shared else self.rebuilds.get(partition)
        if shared:
            _follow_rebuilt(state.task, shared)
        elif rebuild:
            self._rebuild_in(state.task, rebuild)
            progress.label_time = rebuild.label_time
        is_recorded = any((past.ranges, past.offset) == (self._ranges, end) for past in progress.rewinds)
        if rebuild or not is_recorded:
            state.task.ignore_waiting_labels(self._ranges)
            self._take_back_reports(state.task)
            superseded = rebuild.superseded if rebuild else range(0)
            plan = self.rebuilds.get(0) if shared else rebuild
            progress.rewinds.append(
                Rewind(self._ranges, end, self._time, superseded, bool(plan and plan.is_outage))
            )
            progress.store(state.progress.history)
            stream.write_state(state)
        # Also after a run that was cut short just here. Replicas must not go on with the old model.
        stream.publish(state)

    def _take_back_reports(self, task: Task) -> None:
        """Out of the entities' histories, for the rows that have settled."""
        if not (
            task.settings.entities and (plan := self.rebuilds.get(0 if self.is_shared else task.partition))
        ):
            return
        learned = self._learned(plan.base.offsets, {task.partition: self._extents[task.partition][1]})
        bad = (row for _, _, row in learned if row.settles and row.is_labelled_in(self._ranges))
        while rows := list(islice(bad, _ROWS_AT_ONCE)):
            labels = task.target.encode([row.label for row in rows], task.classes)
            times, row_times = np.array(
                [[row.label_time for row in rows], [row.time for row in rows]], np.int64
            )
            task.take_back_reports(unpack_cells([row.cells for row in rows]), labels, times, row_times)

    def _plan(self, partition: int, current: Mapping[str, Learner]) -> Rebuild | None:
        """None if the model has learned no label in the ranges."""
        index, progress = self._stream.index(partition), self._progress[partition]
        headers = index.headers if index.history_id == progress.id else []
        kept = [header for header in headers if header.is_kept and not progress.is_superseded(header)]
        if not kept:
            raise _no_history(partition)
        base = self._last_surely_clean(partition, kept)
        ends = headers[-1].offsets if self.is_shared else {partition: self._extents[partition][1]}
        is_outage = self._is_outage(base, ends, current)
        # A checkpoint stores only its latest label's time. The outcomes may show that a later one has no bad label.
        first_bad: dict[int, int] = {}
        for number, offset, row in self._learned(base.offsets, ends):
            if row.is_labelled_in(self._ranges, is_outage):
                first_bad.setdefault(number, offset)
                if len(first_bad) == len(ends):
                    break
        # A model file may have learned the labels that an earlier rewind took back.
        if not (self._was_rewound(progress) and any(h.is_restored for h in kept if h.number > base.number)):
            if not first_bad:
                return None
            *_, base = (
                h for h in kept if all(h.offsets.get(number, 0) <= bad for number, bad in first_bad.items())
            )
        left_out, relearned, label_time, live = Counter[bool](), 0, None, next(iter(current.values()))
        for _, _, row in self._learned(base.offsets, ends):
            if row.is_labelled_in(self._ranges, is_outage):
                left_out[row.is_default] += row.is_taken_by(live)
            else:
                relearned, label_time = relearned + row.is_taken_by(live), latest(label_time, row.label_time)
        from_nothing = [
            name for name, learner in self._starting_points(base, current).items() if learner is None
        ]
        superseded = range(base.number + 1, headers[-1].number + 1)
        restores = [header for header in kept if header.is_restored and header.number in superseded]
        omitted = left_out[False], left_out[True], is_outage
        return Rebuild(base, superseded, ends, *omitted, relearned, label_time, from_nothing, restores)

    def _is_outage(
        self, base: CheckpointHeader, ends: Mapping[int, int], current: Mapping[str, Learner]
    ) -> bool:
        """Whether far too few reports came in the ranges. Then it is the defaults of those times that misled."""
        if not self._rows:
            return False
        rows = (row for _, _, row in self._learned(base.offsets, ends) if row.label != row.previous)
        by_default = Counter(
            row.is_default for row in rows if row.is_labelled_in(self._ranges, defaults=True)
        )
        if not any(
            learner.revises for learner in current.values()
        ):  # then a report that waits has no outcome yet
            by_default[False] += self.waiting_labels
        expected = by_default.total() * self._reports / self._rows
        return expected >= _LEAST_REPORTS_MISSED and by_default[False] < _OUTAGE_SHARE * expected

    def _was_rewound(self, progress: HistoryProgress) -> bool:
        earlier = [one for past in progress.rewinds for one in past.ranges]
        return any(first <= end and start <= last for first, last in self._ranges for start, end in earlier)

    def _last_surely_clean(self, partition: int, kept: list[CheckpointHeader]) -> CheckpointHeader:
        earliest = min(first for first, _ in self._ranges)
        clean = list(takewhile(lambda h: h.label_time is None or h.label_time < earliest, kept))
        whole = rewindable(self._stream, kept)
        if clean and clean[-1] in whole:
            return clean[-1]
        if not whole:
            raise BadInputError(
                f"Partition {partition} has no checkpoint whose later outcomes are all still there. {_REMEDY}"
            )
        reach = latest(*(header.label_time for header in kept if header.number <= whole[0].number)) or 0
        raise BadInputError(
            f"The history of partition {partition} does not reach back to {format_time(earliest)}: its oldest "
            f"checkpoint has learned labels up to {format_time(reach)} ({reach}). Begin the range after that. "
            f"Or: {_REMEDY}"
        )

    def _starting_points(
        self, base: CheckpointHeader, current: Mapping[str, Learner]
    ) -> dict[str, Learner | None]:
        """Each present model as `base` has it, with its present settings. None if `base` has no such model."""
        stored = read_checkpoint(self._stream.scanner, self._stream.topics.models, base).models.learners
        points: dict[str, Learner | None] = dict.fromkeys(current)
        for name, learner in current.items():
            if name in stored and stored[name].name == learner.name:
                with suppress(BadInputError):  # it has another shape
                    texts = {key: str(value) for key, value in asdict(learner.settings).items()}
                    points[name] = stored[name].with_settings(texts)
        return points

    def _relearning(
        self, rebuild: Rebuild, current: Mapping[str, Learner]
    ) -> Iterator[tuple[str, Learner, Iterator[TrainingRow], bool]]:
        """Per model: its name, the learner to start from, the rows to learn, and whether that is a checkpoint."""
        beginning = {p: max(self._extents[p][0], self._progress[p].start) for p in rebuild.ends}
        for name, learner in self._starting_points(rebuild.base, current).items():
            learned = self._learned(beginning if learner is None else rebuild.base.offsets, rebuild.ends)
            rows = without((row for _, _, row in learned), self._ranges, rebuild.is_outage)
            present = current[name]
            yield (
                name,
                learner or type(present)(present.seed, **asdict(present.settings)),
                rows,
                learner is not None,
            )

    def _rebuild_in(self, task: Task, rebuild: Rebuild) -> None:
        for name, learner, rows, is_stored in self._relearning(rebuild, task.models.learners):
            relearn_in_task(task, name, learner, rows, rebuild.base.predictions if is_stored else 0)

    def _rebuild_shared(self, rebuild: Rebuild) -> None:
        newest = self._stream.shared_checkpoint()
        for name, learner, rows, is_stored in self._relearning(rebuild, newest.models.learners):
            relearn_shared(learner, name, rows, rebuild.base.label_time if is_stored else None)
            newest.models.replace_learner(name, learner)
        self._stream.write_shared(
            newest, rebuild.label_time, lambda header: header.number in rebuild.superseded
        )

    def _learned(
        self, starts: Mapping[int, int], ends: Mapping[int, int]
    ) -> Iterator[tuple[int, int, TrainingRow]]:
        """Each learned row, with its partition and offset. `starts` lacks the partitions that were added since."""
        for partition, end in ends.items():
            place, progress = (self._stream.topics.outcomes, partition), self._progress[partition]
            start = starts.get(partition, progress.start)
            for offset, row in learned_rows(self._stream.scanner, place, start, end, progress):
                yield partition, offset, row


def _no_history(partition: int) -> BadInputError:
    return BadInputError(
        f"Partition {partition} has no history: `serve` last ran without --history. {_REMEDY}"
    )


def _follow_rebuilt(task: Task, models: ModelGroup) -> None:
    """Waiting rows keep what the old model said of them, unless that numbered its classes differently."""
    for name, learner in task.models.learners.items():
        if name in models.models and models.learners[name].classes[: len(learner.classes)] != learner.classes:
            task.pending.forget_model(name)
    task.follow(models)
