"""How the service runs."""

from dataclasses import dataclass, field
from typing import Literal

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings

StartAt = Literal["earliest", "latest"] | int  # or milliseconds since the epoch


@dataclass(frozen=True, slots=True)
class ServiceSettings:
    learner: LearnerChoice = field(default_factory=LearnerChoice)
    join: TaskSettings = field(default_factory=TaskSettings)
    group_id: str | None = None
    instance_id: str | None = None
    commit_interval: float = 0.1  # seconds
    max_input_wait: float = 15.0  # seconds
    max_bad_run: int = 100  # 0 lifts the limit
    partitions: int = 1  # of inputs that have to be created
    repartition: int | None = None
    stop_at_end: bool = False
    start_at: StartAt | None = None  # None: the group's offsets, else the earliest
    history: HistorySettings = field(default_factory=HistorySettings)

    @property
    def optional_topics(self) -> dict[str, dict[str, str]]:
        return self.history.topic_configs()


def group_of(stream: str, group_id: str | None) -> str:
    return group_id or f"{stream}.driftline"
