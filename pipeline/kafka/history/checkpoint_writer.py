"""Decides when a partition's models are written to the models topic, and gives the records to commit."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from driftline.models.storage.container import Tree
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.monitors.inputs.wrong_values import WrongValues
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.checkpoints import (
    INDEX,
    CheckpointHeader,
    CheckpointIndex,
    pack_checkpoint,
    pack_index,
)
from driftline.pipeline.kafka.history.placement import RULES, Placement
from driftline.pipeline.kafka.history.settings import USUAL_PUBLISHING, HistorySettings
from driftline.pipeline.kafka.topics.names import Topics

CHUNK_BYTES = 512 << 10  # well under a broker's default limit on a message

_KEPT_PER_HISTORY = 48
# A young model is also kept whenever its labels have doubled, as they do many times over a backlog.
_LEAST_DOUBLING = 1_000


@dataclass(frozen=True, slots=True)
class CurrentModels:
    """What a checkpoint is taken of. It costs nothing to make."""

    group: ModelGroup
    predictions: int = 0
    positive_label: str | None = None
    threshold: float | None = None
    mapping: Tree | None = None  # the state of a FeatureSelection
    extra: Tree = field(default_factory=dict)
    flag_rate: float | None = None
    has_entities: bool = False
    broken: tuple[WrongValues, ...] = ()
    default_label: str | None = None

    @property
    def version(self) -> int:
        return self.group.live.learner.version

    @property
    def learner_names(self) -> dict[str, str]:
        return {name: learner.name for name, learner in self.group.learners.items()}


class CheckpointWriter:
    """Is ahead of Kafka once it has given records: commit them, or drop the writer."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Topics,
        partition: int,
        settings: HistorySettings,
        index: CheckpointIndex,
        history_id: str,
        is_superseded: Callable[[CheckpointHeader], bool] = lambda header: False,
        clock: Callable[[], float] = time.time,
        placement: Placement | None = None,
    ) -> None:
        """Checkpoints of another history, and superseded ones, are deleted when the next one is written.

        Without `placement`, each checkpoint repeats what the one before says of that.
        """
        self._cluster, self._topics, self._partition = cluster, topics, partition
        self._settings, self._history_id, self._clock = settings, history_id, clock
        self._stored = index.headers
        self.headers = [h for h in index.headers if index.history_id == history_id and not is_superseded(h)]
        self._unwritten: deque[tuple[str, bytes | None]] = deque()
        # Followers must hear of this run's mapping and threshold, even if it learns nothing.
        self._owes_first = True
        self._placement = placement
        if placement and index.headers and not index.headers[-1].is_shared:
            placement.go_on_from(index.headers[-1].placement, index.headers[-1].partitions)

    @property
    def is_busy(self) -> bool:
        """Whether a checkpoint has been started, and has records left."""
        return bool(self._unwritten)

    def is_due(self, models: CurrentModels, at_once: bool = False) -> bool:
        """With `at_once`, a model that has changed does not wait for the interval of --publish-model."""
        if self.is_busy:
            return False
        if (
            self._owes_first
            or not self.headers
            or self._must_keep(models)
            or not _is_same_model(last := self.headers[-1], models)
        ):
            return True
        labels = models.positive_label, models.default_label
        if (last.positive_label, last.default_label) != labels or last.is_shared != self._settings.shared:
            return True
        interval = self._settings.publish or USUAL_PUBLISHING
        if (last.threshold, last.broken, last.placement) != (
            models.threshold,
            models.broken,
            self._placed()[1],
        ):
            # A replica decides by these, so a long --publish-model does not hold them back.
            return at_once or self._age(last) >= min(interval, USUAL_PUBLISHING)
        return last.model_version != models.version and (at_once or self._age(last) >= interval)

    def start(
        self,
        models: CurrentModels,
        label_time: int | None,
        offsets: Mapping[int, int] | None = None,
        keep: bool = False,
        is_restored: bool = False,
    ) -> None:
        """Copy the models as they are now. `label_time` and `offsets` are as in the header.

        By default the offset is the end of this partition's outcomes, so none of those may await a commit.
        """
        place, outcomes = (self._topics.models, self._partition), (self._topics.outcomes, self._partition)
        finds_offset = offsets is None and self._settings.writes_outcomes
        ends = end_offsets(self._cluster, [place, outcomes] if finds_offset else [place], committed=False)
        is_kept = keep or self._must_keep(models)
        data = pack_checkpoint(models.group, models.mapping, models.extra)
        chunks = [data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES)]
        partitions, placement = self._placed()
        header = CheckpointHeader(
            partition=self._partition,
            number=self._stored[-1].number + 1 if self._stored else 1,
            written_at=int(1000 * self._clock()),
            offset=ends[place],
            chunks=len(chunks),
            size=len(data),
            is_kept=is_kept,
            is_shared=self._settings.shared,
            model_id=models.group.live.model_id,
            model_version=models.version,
            learners=models.learner_names,
            positive_label=models.positive_label,
            default_label=models.default_label,
            threshold=models.threshold,
            offsets={self._partition: ends[outcomes]} if finds_offset else dict(offsets or {}),
            predictions=models.predictions,
            label_time=self._label_time_since_kept(label_time),
            is_restored=is_restored,
            partitions=partitions,
            placement=placement,
            flag_rate=models.flag_rate,
            has_entities=models.has_entities,
            broken=models.broken,
        )
        retention = self._settings.keep
        self.headers = [
            h for h in self.headers if h.is_kept and (retention is None or self._age(h) <= retention)
        ]
        deleted = [(key, None) for h in self._stored if h not in self.headers for key in h.chunk_keys]
        self._stored = self.headers = [*self.headers, header]
        self._owes_first = False
        index = pack_index(CheckpointIndex(self._history_id, self.headers))
        self._unwritten.extend([*zip(header.chunk_keys, chunks, strict=True), (INDEX, index), *deleted])

    def next_send(self, max_bytes: int) -> Send:
        """The next records of the checkpoint that was started, for one transaction."""
        records, size = [], 0
        # The index and the tombstones go with the last chunk.
        while self._unwritten and (
            size < max_bytes or self._unwritten[0][0] == INDEX or not self._unwritten[0][1]
        ):
            records.append(record := self._unwritten.popleft())
            size += len(record[1] or b"")
        return Send(self._topics.models, self._partition, records)

    def _placed(self) -> tuple[int, tuple[str, ...]]:
        if self._placement:
            return self._placement.partitions, self._placement.rules
        return (self._stored[-1].partitions, self._stored[-1].placement) if self._stored else (0, RULES)

    def _must_keep(self, models: CurrentModels) -> bool:
        if self._settings.keep is None:
            return False
        kept = next((header for header in reversed(self.headers) if header.is_kept), None)
        return (
            kept is None
            or not _is_same_model(kept, models)
            or self._age(kept) >= self._settings.keep / _KEPT_PER_HISTORY
            or models.version >= max(2 * kept.model_version, kept.model_version + _LEAST_DOUBLING)
        )

    def _label_time_since_kept(self, label_time: int | None) -> int | None:
        """A checkpoint that is replaced hands its time on. So does a kept one, if no label followed it."""
        last = self.headers[-1] if self.headers else None
        if last is None or last.label_time is None:
            return label_time
        if label_time is None:
            return last.label_time
        return label_time if last.is_kept else max(label_time, last.label_time)

    def _age(self, header: CheckpointHeader) -> float:
        return 1000 * self._clock() - header.written_at


def _is_same_model(header: CheckpointHeader, models: CurrentModels) -> bool:
    return header.model_id == models.group.live.model_id and header.learners == models.learner_names
