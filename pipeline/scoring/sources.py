"""Where a replica's models come from: a file that may be replaced, or a stream's models topic."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from confluent_kafka import KafkaException
from xxhash import xxh3_64_hexdigest

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.files import read_model_file
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import predict_only
from driftline.models.storage.container import pack
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.history.follower import ModelFollower
from driftline.pipeline.scoring.scorer import Models, ServedModel
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

_POLL_SECONDS, _SECONDS_AFTER_A_FAILURE = 0.2, 1.0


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
        learners, mapping = read_model_file(self._path)
        self._identity = identity
        served = [ServedModel(one, _content_id(one), status.st_mtime, mapping) for one in learners]
        return Models(dict(enumerate(served)), len(served))

    def close(self) -> None:
        pass


def _content_id(learner: Learner) -> str:
    """The same on every replica that serves this model."""
    return xxh3_64_hexdigest(pack(learner.snapshot()))


class TopicSource:
    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self._place = cluster, topic, group
        self._follower: ModelFollower | None = None
        self._served: dict[int, ServedModel] = {}
        self._is_shared = self._has_caught_up = False

    def newer(self) -> Models | None:
        self._follower = self._follower or ModelFollower(*self._place)
        # The first answer waits for every partition's model, or some ids would meet another partition's.
        checkpoints = self._follower.poll(_POLL_SECONDS) if self._has_caught_up else self._follower.latest()
        self._has_caught_up = True
        for partition, checkpoint in checkpoints.items():
            header = checkpoint.header
            self._is_shared = header.is_shared if partition == 0 else self._is_shared
            self._served[partition] = ServedModel(
                checkpoint.learner,
                header.model_id,
                header.written_at / 1000,
                checkpoint.mapping,
                header.positive_label,
                header.threshold,
            )
        if not checkpoints:
            return None
        if self._is_shared:
            return Models({0: self._served[0]}, 1)
        return Models(dict(self._served), self._follower.partitions)

    def close(self) -> None:
        if self._follower:
            self._follower.close()


class ModelKeeper:
    """Holds the newest usable models. Whatever fails, it keeps those that it has, and tries again."""

    def __init__(self, source: ModelSource) -> None:
        self.models: Models | None = None
        self.problem: str | None = None  # why the last look failed
        self._source, self._throttled = source, ThrottledLog(log)
        self._stopping = threading.Event()

    def refresh(self) -> None:
        """Look for newer models once. Raises what the source raises."""
        if (models := self._source.newer()) is None:
            return
        before = self.models.by_partition if self.models else {}
        for partition, model in models.by_partition.items():
            if partition not in before or before[partition].model_id != model.model_id:
                learner = model.learner
                learner.run(predict_only(Rows.from_records([{}])))  # which compiles, so that no request does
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
                self._throttled.warning("Cannot load a newer model: %s", self.problem, key=self.problem)
                self._stopping.wait(_SECONDS_AFTER_A_FAILURE)
        self._source.close()
