"""Which learner a task starts with, and whether a stored one is the one that the user asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from driftline.models.base.registry import CLASS, DEFAULT_LEARNER, create_learner, learner_from_snapshot
from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.models.base.protocol import Learner
    from driftline.models.files import ModelFile
    from driftline.pipeline.core.warm_start import WarmStart

INITIAL = "initial"  # the name of the model that a stream starts with


@dataclass(frozen=True)
class LearnerChoice:
    name: str | None = None  # None takes the stored learner, else the default
    seed: int = 0
    settings: Mapping[str, str] = field(default_factory=dict)
    model_file: Path | None = None
    challengers: Mapping[str, "LearnerChoice"] = field(default_factory=dict)  # by name
    target: str | None = None  # None takes the stored learner's, else the model file's, else "class"

    def target_for(self, stored: str | None = None) -> str:
        """What the labels are, given what a stream's state says of that. BadInputError if --target differs."""
        if stored and self.target not in (None, stored):
            raise BadInputError(
                f"The stream's model predicts a {stored}, but --target says {self.target}. Leave that flag out to go "
                "on with it, or start over with `driftline reset`."
            )
        return stored or self.target or (self._loaded[0].target if self.model_file else CLASS)

    def fresh(self, partition: int = 0, partitions: int = 1) -> "Learner":
        """The learner for a partition without state."""
        if self.model_file is None:
            return create_learner(self.name or DEFAULT_LEARNER, self.seed, self.settings, self.target_for())
        if len(self._loaded) not in (1, partitions):
            raise BadInputError(
                f"{self.model_file} holds the models of {len(self._loaded)} partitions, and this stream has "
                f"{partitions}. Use a file with one model, as `driftline model export --partition N` writes."
            )
        learner = learner_from_snapshot(self._loaded[partition % len(self._loaded)].snapshot())
        if self.target not in (None, learner.target):
            raise BadInputError(
                f"The model in {self.model_file} predicts a {learner.target}, and the labels are to be read as a "
                f"{self.target}. Change --target, or leave the file out."
            )
        if (
            (self.name or learner.name) == "kalman"
            and learner.target == CLASS
            and (learner.name != "kalman" or self._changes(learner))
        ):
            from driftline.models.mlp.kalman import KalmanMLP

            return KalmanMLP.continuing(learner, **KalmanMLP.settings_type.parse(self.settings))
        if self.name not in (None, learner.name):
            raise BadInputError(
                f"{self.model_file} holds the learner {learner.name}, but --learner says {self.name}. "
                "Leave that flag out, or the file."
            )
        return self.applied_to(learner)

    def applied_to(self, learner: "Learner", challenger: str | None = None) -> "Learner":
        """A stored learner with the settings of these flags: itself, unless they change one."""
        self.target_for(learner.target)
        if self.name in (None, learner.name):
            return learner.with_settings(self.settings) if self._changes(learner) else learner
        if challenger:
            raise BadInputError(
                f"The state holds the learner {learner.name} as the challenger {challenger}, but --challenger says "
                f"{self.name}. Give the new one another name."
            )
        raise BadInputError(
            f"The state holds the learner {learner.name}, but --learner says {self.name}. Leave that flag out to go "
            f"on with it, try the other beside it with --challenger NAME={self.name}, or start over with "
            "`driftline reset`."
        )

    def _changes(self, learner: "Learner") -> bool:
        wanted = learner.settings_type.parse(self.settings)
        return any(getattr(learner.settings, key) != value for key, value in wanted.items())

    @property
    def warm_start(self) -> "WarmStart | None":
        from driftline.models.files import naming_file
        from driftline.pipeline.core.warm_start import WarmStart

        if self.model_file is None or self._file.stream is None:
            return None
        with naming_file(self.model_file):
            return WarmStart.from_state(self._file.stream)

    @property
    def _loaded(self) -> list["Learner"]:
        return self._file.learners

    @cached_property
    def _file(self) -> "ModelFile":
        from driftline.models.files import read_model_file

        return read_model_file(self.model_file or "")
