"""The learners by name. A learner's module, and with it numpy, is imported only when it is asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.models.base.learner import Learner
    from driftline.models.numeric.arrays import Floats32
    from driftline.models.storage.container import Tree


@dataclass(frozen=True)
class _Registry(Mapping[str, "type[Learner]"]):
    paths: Mapping[str, str]

    def __getitem__(self, name: str) -> "type[Learner]":
        module, _, class_name = self.paths[name].rpartition(".")
        learner: type[Learner] = getattr(import_module(module), class_name)
        return learner

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


DEFAULT_LEARNER = "kalman-adl"
LEARNERS = _Registry(
    {
        "adl": "driftline.models.adl.learner.ADL",
        "kalman": "driftline.models.mlp.kalman.KalmanMLP",
        "kalman-adl": "driftline.models.kalman_adl.learner.KalmanADL",
        "sgd": "driftline.models.mlp.sgd.SGDMLP",
    }
)


def learner_type(name: str) -> "type[Learner]":
    if name not in LEARNERS:
        raise BadInputError(f"There is no learner {name!r}. Choose one of: {', '.join(LEARNERS)}.")
    return LEARNERS[name]


def create_learner(name: str, seed: int = 0, settings: Mapping[str, str] | None = None) -> "Learner":
    """A fresh learner. The settings are text, as in `--set KEY=VALUE`."""
    learner = learner_type(name)
    return learner(seed, **learner.settings_type.parse(settings or {}))


def learner_from_snapshot(tree: "Tree") -> "Learner":
    """The learner whose `snapshot()` this is. It shares no memory with the tree."""
    name = tree["name"]
    if name not in LEARNERS:
        raise BadInputError(
            f"The model is of a learner that this release lacks, {name!r}. Upgrade Driftline."
        )
    return LEARNERS[name].from_snapshot(tree)


def upgrade_saved(name: str, layout: str, saved: Any) -> "Floats32":
    """The stored saved outputs of a learner's waiting rows, checked, and in the layout that it has now.

    The layout "format-1" is that of the first release, with the shape (rows, 1 + classes, voters).
    """
    from driftline.models.storage.stored import Stored

    return learner_type(name).upgrade_saved(layout, Stored(saved, "saved"))
