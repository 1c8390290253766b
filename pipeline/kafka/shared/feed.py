"""An instance's copy of the shared model, kept up to date by a thread of its own."""

import logging
import threading
from contextlib import closing
from dataclasses import dataclass

from confluent_kafka import KafkaException

from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.offline import compile_kernels
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.history.checkpoints import naming_damage
from driftline.pipeline.kafka.history.follower import ModelFollower
from driftline.pipeline.kafka.shared.progress import TrainerProgress
from driftline.schemas.throttled_log import ThrottledLog

log = ThrottledLog(logging.getLogger(__name__), seconds=60)


@dataclass(frozen=True, slots=True)
class Published:
    models: ModelGroup  # all the partitions of an instance predict with these, and none changes them
    progress: TrainerProgress


class ModelFeed:
    def __init__(self, cluster: Cluster, topic: str, group: str) -> None:
        self._newest: Published | None = None
        self._failure: Exception | None = None
        self._closed = threading.Event()
        follower = ModelFollower(cluster, topic, group, only=[0])
        self._thread = threading.Thread(target=self._run, args=(follower, topic), name="models", daemon=True)
        self._thread.start()

    @property
    def newest(self) -> Published | None:
        """None until there is a shared model. Raises what stopped the thread."""
        if self._failure:
            raise self._failure
        return self._newest

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

    def _run(self, follower: ModelFollower, topic: str) -> None:
        with closing(follower):
            while not self._closed.is_set():
                try:
                    checkpoint = follower.poll(0.1).get(0)
                    if checkpoint is None or not checkpoint.header.is_shared:
                        continue
                    for learner in checkpoint.models.learners.values():
                        compile_kernels(learner)
                    with naming_damage((topic, 0)):
                        self._newest = Published(
                            checkpoint.models, TrainerProgress.from_state(checkpoint.extra)
                        )
                except KafkaException as exception:
                    log.warning("Cannot read the shared model from %s: %s", topic, exception.args[0].name())
                    self._closed.wait(0.5)
                except Exception as error:
                    self._failure = error
                    return
