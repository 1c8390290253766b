"""Where a replica's models come from: a file that may be replaced, or a stream's models topic."""

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from confluent_kafka import KafkaException
from xxhash import xxh3_64_hexdigest

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.files import naming_file, read_model_file
from driftline.models.inputs.tables import predict_only, rows_of
from driftline.models.storage.container import pack
from driftline.pipeline.core.entities.requests import RequestHistories
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets import target_of
from driftline.pipeline.core.warm_start import WarmStart
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.history.checkpoints import Checkpoint, CheckpointHeader
from driftline.pipeline.kafka.history.follower import ModelFollower
from driftline.pipeline.kafka.history.mirror import Mirror
from driftline.pipeline.kafka.history.placement import PARTITIONERS, RULES
from driftline.pipeline.kafka.topics.names import Topics
from driftline.pipeline.scoring.scorer import Models, ServedModel
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

_POLL_SECONDS, _SECONDS_AFTER_A_FAILURE = 0.2, 1.0
# In seconds. The first is reported. Beyond the second, which outlasts a restart of the stream, there is no answer.
_LATE_HISTORIES, OLDEST_HISTORIES = 5.0, 30.0
_REMEDY = "run `driftline serve` with --history or --publish-model."


class NoModelError(DriftlineError):
    """The source has no right model now, so any that it gave before must not be used."""


class ModelSource(Protocol):
    def newer(self) -> Models | None:
        """The models, if they have changed since the last call. It may wait a moment for that."""

    def close(self) -> None: ...


class FileSource:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._identity: tuple[int, int, int] | None = None

    def newer(self) -> Models | None:
        if self._identity:
            time.sleep(_POLL_SECONDS)
        status = self._path.stat()
        if (identity := (status.st_ino, status.st_mtime_ns, status.st_size)) == self._identity:
            return None
        learners, mapping, stream = read_model_file(self._path)
        with naming_file(self._path):
            start = WarmStart.from_state(stream) if stream else None
            histories, default = (_own_histories(start), start.default_label) if start else (None, None)
        self._identity = identity
        served = [
            ServedModel(
                one, _content_id(one), status.st_mtime, mapping, histories=histories, default_label=default
            )
            for one in learners
        ]
        return Models(dict(enumerate(served)), len(served))

    def close(self) -> None:
        pass


def _own_histories(warm_start: WarmStart) -> RequestHistories | None:
    if not warm_start.entities:
        return None
    log.warning(
        "The entities' histories are the file's, and grow only by this replica's requests. Send it every row, or "
        "follow the stream without --load-model."
    )
    settings = TaskSettings(window=warm_start.stored["window"].integer(1), entities=warm_start.entities)
    return RequestHistories(warm_start.histories(), settings)


def _content_id(learner: Learner) -> str:
    """The same on every replica that serves this model."""
    return xxh3_64_hexdigest(pack(learner.snapshot()))


class TopicSource:
    def __init__(self, cluster: Cluster, topics: Topics, group: str) -> None:
        self._topic, self._follower = topics.models, ModelFollower(cluster, topics.models, group)
        self._new_mirror = partial(Mirror, cluster, topics.state, group)
        self._mirror: Mirror | None = None
        self._loaded: dict[int, Checkpoint] = {}
        self._given: list[CheckpointHeader] = []

    def newer(self) -> Models | None:
        follower = self._follower
        try:
            self._loaded |= follower.poll(_POLL_SECONDS)
        except (DriftlineError, KafkaException) as error:
            if self._mirror and self._mirror.age > OLDEST_HISTORIES:
                self._given = []
                raise NoModelError(_why_old(self._mirror)) from error
            if any(map(self._is_discarded, self._given)):
                self._given = []
                raise NoModelError(
                    f"The stream's model was replaced, and cannot be loaded: {error}"
                ) from error
            raise
        self._loaded = {n: one for n, one in self._loaded.items() if not self._is_discarded(one.header)}
        try:
            checkpoints = self._whole_set()
            histories = self._histories(checkpoints[0].header)
        except NoModelError:
            self._given = []
            raise
        if (headers := [checkpoint.header for checkpoint in checkpoints]) == self._given:
            if self._mirror and self._mirror.age > _LATE_HISTORIES:
                raise DriftlineError(_why_old(self._mirror))
            return None
        self._given = headers
        served = [_served(checkpoint, histories) for checkpoint in checkpoints]
        return Models(dict(enumerate(served)), len(headers), _placement(headers))

    def close(self) -> None:
        self._follower.close()
        self._close_mirror()

    def _histories(self, header: CheckpointHeader) -> RequestHistories | None:
        if not header.has_entities:
            self._close_mirror()
            return None
        if header.partitions > 1:
            raise NoModelError("The stream has --entity and several partitions, so no history is whole.")
        self._mirror = self._mirror or self._new_mirror()
        if self._mirror.age > OLDEST_HISTORIES:
            raise NoModelError(_why_old(self._mirror))
        return self._mirror.histories

    def _close_mirror(self) -> None:
        if self._mirror:
            self._mirror.close()
            self._mirror = None

    def _is_discarded(self, header: CheckpointHeader) -> bool:
        newest = self._follower.newest.get(header.partition)
        return newest is None or newest.model_id != header.model_id

    def _whole_set(self) -> list[Checkpoint]:
        """The shared model, or that of every partition. With one missing, some ids would meet another's."""
        if not (partitions := self._follower.partitions):
            raise NoModelError(f"There is no topic {self._topic}. Check --stream, and {_REMEDY}")
        if 0 in self._loaded and self._loaded[0].header.is_shared:
            return [self._loaded[0]]
        # The topic gets its new partitions before the stream takes them up.
        count = max((checkpoint.header.partitions for checkpoint in self._loaded.values()), default=0)
        if missing := [number for number in range(count or partitions) if number not in self._loaded]:
            if self._follower.is_catching_up:
                raise NoModelError(f"{self._topic} is being read.")
            raise NoModelError(
                f"{self._topic} has no model in partition {missing[0]}. The stream is new, was reset, or has "
                f"stopped publishing: {_REMEDY}"
            )
        checkpoints = [self._loaded[number] for number in range(count or partitions)]
        if not _placement([checkpoint.header for checkpoint in checkpoints]):
            raise NoModelError(
                "Each partition has its own model, and no partitioner that Driftline knows explains where the rows "
                f"are: it knows {', '.join(PARTITIONERS)}. Serve the stream with --shared-model."
            )
        return checkpoints


def _why_old(mirror: Mirror) -> str:
    state = "are being read" if math.isinf(mirror.age) else "are behind the stream's inputs"
    return f"The entities' histories {state}. {mirror.problem or 'Is `serve` running, and without lag?'}"


def _served(checkpoint: Checkpoint, histories: RequestHistories | None) -> ServedModel:
    header = checkpoint.header
    return ServedModel(
        checkpoint.learner,
        header.model_id,
        header.written_at / 1000,
        checkpoint.mapping,
        header.positive_label,
        header.threshold,
        header.flag_rate,
        header.broken,
        histories,
        header.default_label,
    )


def _placement(headers: list[CheckpointHeader]) -> tuple[str, ...]:
    """The rules that hold in every partition."""
    return tuple(rule for rule in RULES if len(headers) == 1 or all(rule in one.placement for one in headers))


class ModelKeeper:
    """Holds the newest usable models. Through a failure it keeps them, unless the stream has discarded them."""

    def __init__(self, source: ModelSource, flags: Mapping[str, Any] | None = None) -> None:
        """`flags` are the replica's, by the names of TaskSettings' fields. A model that they do not suit is refused."""
        self._flags = flags or {}
        self._refused: Models | None = None  # kept, so that each look gives the cause again
        self.models: Models | None = None
        self.problem: str | None = None  # why the last look failed
        self._source, self._throttled = source, ThrottledLog(log)
        self._stopping = threading.Event()

    def refresh(self) -> None:
        """Look for newer models once. Raises what the source raises."""
        if (models := self._source.newer() or self._refused) is None:
            return
        self._refused = models
        target_of(models.by_partition[0].learner).refuse_unsuitable(self._flags)
        self._refused = None
        before = self.models.by_partition if self.models else {}
        for partition, model in models.by_partition.items():
            if partition not in before or before[partition].model_id != model.model_id:
                learner = model.learner
                learner.run(predict_only(rows_of([{}])))  # which compiles, so that no request does
                if model.histories:
                    model.histories.compile_kernels()
                log.info(
                    "Serving the %s model %s, of version %d.", learner.name, model.model_id, learner.version
                )
        self.models = models

    @contextmanager
    def following(self) -> Iterator[None]:
        thread = threading.Thread(target=self._follow, name="models", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopping.set()
            thread.join(2 * _SECONDS_AFTER_A_FAILURE)  # longer only in an outage, and it has nothing to save

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                self.refresh()
                self.problem = None
            except Exception as error:
                expected = isinstance(error, DriftlineError | KafkaException | OSError)
                self.problem = str(error) if expected else repr(error)
                if isinstance(error, NoModelError):
                    self.models = self._refused = None
                    self._throttled.warning("There is no model to serve: %s", error, key=self.problem)
                    continue  # the source has waited already, and has more to read
                self._throttled.warning("Cannot load a newer model: %s", self.problem, key=self.problem)
                self._stopping.wait(_SECONDS_AFTER_A_FAILURE)
        self._source.close()
