"""How the service runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings

StartAt = Literal["earliest", "latest"] | int  # or milliseconds since the epoch


@dataclass(frozen=True, slots=True)
class ServiceSettings:
    learner: LearnerChoice = field(default_factory=LearnerChoice)
    join: TaskSettings = field(default_factory=TaskSettings)  # but for what is stored, or `given`
    given: Mapping[str, Any] = field(default_factory=dict)  # of the settings that a stream keeps: see held.py
    given_mapping: Mapping[str, str | None] = field(default_factory=dict)  # likewise
    group_id: str | None = None
    instance_id: str | None = None
    state_dir: Path | None = None
    commit_interval: float = 0.1  # seconds
    max_input_wait: float = math.inf  # seconds
    max_bad_run: int = 100  # 0 lifts the limit
    partitions: int = 1  # of inputs that have to be created
    repartition: int | None = None
    separate_models: bool = False
    stop_at_end: bool = False
    start_at: StartAt | None = None  # None: the group's offsets, else the earliest
    history: HistorySettings = field(default_factory=HistorySettings)

    @property
    def optional_topics(self) -> dict[str, dict[str, str]]:
        return self.history.topic_configs()


def group_of(stream: str, group_id: str | None) -> str:
    return group_id or f"{stream}.driftline"
