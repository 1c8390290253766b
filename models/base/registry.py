"""The learners by name: the built-in ones, and those that other packages offer by entry point.

A learner's module, and with it numpy, is imported only when it is asked for.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.models.base.protocol import Learner
    from driftline.models.numeric.arrays import Floats32
    from driftline.models.storage.container import Tree

TARGETS = CLASS, NUMBER = "class", "number"  # what a label is
DEFAULT_LEARNER = "kalman-adl"
ENTRY_POINT_GROUP = "driftline.learners"
BUILT_IN = {
    "adl": "driftline.models.adl.learner:ADL",
    "kalman": "driftline.models.mlp.kalman:KalmanMLP",
    "kalman-adl": "driftline.models.kalman_adl.learner:KalmanADL",
    "sgd": "driftline.models.mlp.sgd:SGDMLP",
}
REGRESSORS = {"kalman-adl": "driftline.models.regressor.learner:KalmanADLRegressor"}


class _Registry(Mapping[str, "type[Learner]"]):
    @cached_property
    def _paths(self) -> dict[str, str]:
        from importlib.metadata import entry_points

        offered = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
        return BUILT_IN | {name: offered[name] for name in sorted(offered.keys() - BUILT_IN.keys())}

    def __getitem__(self, name: str) -> "type[Learner]":
        learner: type[Learner] = (
            resolve_name(BUILT_IN[name]) if name in BUILT_IN else _load_offered(name, self._paths[name])
        )
        return learner

    def __contains__(self, name: object) -> bool:
        return name in BUILT_IN or name in self._paths

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


LEARNERS = _Registry()


def _load_offered(name: str, path: str) -> Any:
    try:
        learner = resolve_name(path)
    except Exception as error:
        raise BadInputError(
            f"The learner {name!r} cannot be imported from {path}: {type(error).__name__}: {error}. "
            "Check the package that offers it."
        ) from error
    if getattr(learner, "name", None) != name:
        raise BadInputError(f"{path} is offered as the learner {name!r}, so give it `name = {name!r}`.")
    return learner


def learner_type(name: str, target: str = CLASS) -> "type[Learner]":
    if name not in LEARNERS:
        raise BadInputError(f"There is no learner {name!r}. Choose one of: {', '.join(LEARNERS)}.")
    if target == CLASS:
        return LEARNERS[name]
    if name not in REGRESSORS:
        raise BadInputError(
            f"The learner {name} predicts only classes. For a number, choose {' or '.join(REGRESSORS)}."
        )
    regressor: type[Learner] = resolve_name(REGRESSORS[name])
    return regressor


def create_learner(
    name: str, seed: int = 0, settings: Mapping[str, str] | None = None, target: str = CLASS
) -> "Learner":
    """A fresh learner. The settings are text, as in `--set KEY=VALUE`."""
    learner = learner_type(name, target)
    return learner(seed, **learner.settings_type.parse(settings or {}))


def learner_from_snapshot(tree: "Tree") -> "Learner":
    """The learner whose `snapshot()` this is. It shares no memory with the tree."""
    from driftline.models.storage.container import NewerArchiveError
    from driftline.models.storage.stored import Stored

    name = Stored(tree)["name"].text()
    target = Stored(tree)["target"].text(TARGETS) if "target" in tree else CLASS
    if name not in (LEARNERS if target == CLASS else REGRESSORS):
        raise NewerArchiveError(
            f"holds the learner {name!r}, which is not installed (install the package that offers it, "
            "unless it comes with a newer Driftline)"
        )
    return learner_type(name, target).from_snapshot(tree)


def upgrade_saved(name: str, layout: str, saved: Any, target: str = CLASS) -> "Floats32":
    """The stored saved outputs of a learner's waiting rows, checked, and in the layout that it has now.

    The layout "format-1" is that of the first release, with the shape (rows, 1 + classes, voters).
    """
    from driftline.models.storage.stored import Stored

    return learner_type(name, target).upgrade_saved(layout, Stored(saved, "saved"))
