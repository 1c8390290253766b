"""Which learner a task starts with, and whether a stored one is the one that the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from driftline.models.base.registry import DEFAULT_LEARNER, create_learner, learner_from_snapshot
from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.models.base.learner import Learner


@dataclass(frozen=True)
class LearnerChoice:
    name: str | None = None  # None takes the stored learner, else the default
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)
    model_file: Path | None = None

    def fresh(self, partition: int = 0, partitions: int = 1) -> "Learner":
        """The learner for a partition without state."""
        if self.model_file is None:
            return create_learner(self.name or DEFAULT_LEARNER, self.seed, self.settings)
        if len(self._loaded) not in (1, partitions):
            raise BadInputError(
                f"{self.model_file} holds the models of {len(self._loaded)} partitions, and this stream has "
                f"{partitions}. Use a file with one model, as `driftline model export --partition N` writes."
            )
        learner = learner_from_snapshot(self._loaded[partition % len(self._loaded)].snapshot())
        if (difference := self.difference_from(learner)) is None:
            return learner
        if (self.name or learner.name) != "kalman":
            raise BadInputError(f"{self.model_file} holds {difference}. Leave that flag out, or the file.")

        from driftline.models.mlp.kalman import KalmanMLP

        return KalmanMLP.continuing(learner, **KalmanMLP.settings_type.parse(self.settings))

    def difference_from(self, learner: "Learner") -> str | None:
        """How a learner that already exists contradicts the flags, if it does."""
        if self.name not in (None, learner.name):
            return f"the learner {learner.name}, but --learner says {self.name}"
        for key, wanted in learner.settings_type.parse(self.settings).items():
            if (actual := getattr(learner.settings, key)) != wanted:
                return f"a learner with {key}={actual}, but --set says {key}={wanted}"
        return None

    @cached_property
    def _loaded(self) -> list["Learner"]:
        from driftline.models.files import load_models

        return load_models(self.model_file or "")
