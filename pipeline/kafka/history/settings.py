"""What a stream keeps of its past, and how often it publishes its model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

# How long outcomes are kept for the trainer of a shared model, without --history.
_TRAINER_RETENTION = 24 * 60 * 60 * 1000
# How soon a change is published without --publish-model. A replica then has it within a minute.
USUAL_PUBLISHING = 30_000
HELD_DURATIONS = "keep", "publish"


@dataclass(frozen=True, slots=True)
class HistorySettings:
    """Durations are milliseconds of the wall clock."""

    keep: int | None = None  # --history
    publish: int | None = None  # --publish-model
    shared: bool = False  # --shared-model
    left_out: tuple[str, ...] = ()  # of HELD_DURATIONS: those that are to be as the stream has stored them

    @property
    def durations(self) -> dict[str, int]:
        return {name: value for name in HELD_DURATIONS if (value := getattr(self, name))}

    def with_stored(self, durations: Mapping[str, int]) -> Self:
        """So that a forgotten flag neither ends a history nor takes the replicas' model away."""
        stored: dict[str, Any] = {name: durations.get(name) for name in self.left_out}
        return replace(self, **stored)

    @property
    def writes_outcomes(self) -> bool:
        return self.keep is not None or self.shared

    @property
    def writes_models(self) -> bool:
        return self.writes_outcomes or self.publish is not None

    def topic_configs(self) -> dict[str, dict[str, str]]:
        """The optional topic roles that are in use, each with the settings that the flags imply."""
        configs: dict[str, dict[str, str]] = {"models": {}} if self.writes_models else {}
        if self.writes_outcomes:
            configs["outcomes"] = {"retention.ms": str(self.keep or _TRAINER_RETENTION)}
        return configs
