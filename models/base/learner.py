"""What the built-in learners and users' own share, whatever their labels are: settings and snapshots."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, Self

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.registry import CLASS
from driftline.models.base.segment import Change
from driftline.models.base.settings import Settings
from driftline.models.base.steps import Outcome, Steps, Structure
from driftline.models.errors import BadInputError, UnknownFeaturesWarning
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.inputs.spellings import in_known_forms
from driftline.models.inputs.tables import Tables, predict_only, share_no_feature
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints, Keys
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, pack, unpack
from driftline.models.storage.migrations import FORMAT_1, LEARNER
from driftline.models.storage.stored import Stored

_TRY_A_CHALLENGER = "To try it, run it as a challenger (--challenger), and promote that if it does better."


@dataclass(slots=True)
class Run:
    """One call of `run`: its steps, with any classes numbered as the learner has them, and where results go."""

    rows: Rows
    row: Ints
    label: Ints
    previous: Ints
    ids: Keys
    probabilities: Floats  # [step, class], with room for the classes still to come
    saved: Floats32  # [row, place]


class BaseLearner(ABC):
    """`Classifier` or `Regressor` reads the labels, and a further subclass supplies the model."""

    name: ClassVar[str]
    target: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    saved_layout: ClassVar[str] = "none"
    revises: ClassVar[bool] = False

    def __init__(self, seed: int = 0, **settings: Any) -> None:
        if not isinstance(seed, int | np.integer):
            raise BadInputError(f"The seed must be a whole number, not {seed!r}.")
        self.settings_type.refuse_unknown(settings)
        self.seed = int(seed)
        self.settings = self.settings_type(**settings)
        self.classes: list[str] = []
        self.version = 0
        self.tables = Tables()
        self._lost_labels = 0

    @abstractmethod
    def _take(self, run: Run, first: int, last: int) -> Iterable[Change]:
        """Take these steps, during which the classes stay the same, and count the labels in `version`."""

    @abstractmethod
    def _stored_parts(self) -> Tree:
        """The model's own entries in a snapshot. The caller copies them."""

    @abstractmethod
    def _restore_parts(self, stored: Stored) -> None:
        """Check and take over the model's own entries of a snapshot."""

    @abstractmethod
    def structure(self) -> Structure:
        """The model's present size, and what its caps have left unlearned."""

    def feature_keys(self) -> Keys:
        """The `feature_key` of each feature that it has learned, in any order; none if it cannot tell."""
        return np.zeros(0, np.uint64)

    def input_keys(self) -> Keys:
        """Likewise, but a feature that it has learned as text has keys of categories."""
        return np.zeros(0, np.uint64)

    def knows_categories(self, keys: Keys, values: Floats) -> Flags:
        """Whether it has learned the category of each of these cells."""
        return np.isin(keys, self.input_keys())

    def _saved_width(self, classes: int) -> int:
        """The length of a line of saved outputs."""
        return 0

    def saved_size(self, classes: Ints, cells: Ints) -> Ints:
        return np.full(np.broadcast(classes, cells).shape, self._saved_width(0))

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        if layout == cls.saved_layout:
            return saved.array(np.float32, None, None)
        if layout == FORMAT_1:
            return np.zeros((len(saved.array(np.float32, None, None, None)), 0), np.float32)
        raise NewerArchiveError(
            f"was written by a newer Driftline (the saved outputs of {cls.name} have the layout {layout!r})"
        )

    @abstractmethod
    def run(self, steps: Steps) -> Outcome:
        """Take the steps in order."""

    def _new_run(self, steps: Steps, row: Ints, label: Ints, previous: Ints, outputs: int) -> Run:
        earlier, width = steps.saved.shape
        saved = np.zeros((len(steps.rows), max(width, self._saved_width(outputs))), np.float32)
        saved[:earlier, :width] = steps.saved
        ids = np.zeros(len(steps.rows), np.uint64) if steps.ids is None else np.array(steps.ids, np.uint64)
        return Run(steps.rows, row, label, previous, ids, np.zeros((len(label), outputs)), saved)

    def _ask(self, X: Any) -> Floats:
        """A predict step for each row of a caller's table."""
        outcomes = []
        for rows in self.tables.batches(X, self):
            if self.knows_none_of(rows):
                warnings.warn(UnknownFeaturesWarning(), stacklevel=4)
            outcomes.append(self.run(predict_only(rows)).probabilities)
        return np.concatenate(outcomes)

    def knows_none_of(self, rows: Rows) -> bool:
        """Whether it has learned features, and these rows have only others."""
        return share_no_feature(rows.keys, self.feature_keys())

    def with_settings(self, texts: Mapping[str, str]) -> Self:
        """A trained copy with these `--set` values."""
        present, adjustable = asdict(self.settings), self.settings_type.adjustable()
        wanted = asdict(self.settings_type(**present | self.settings_type.parse(texts)))
        changed = [name for name in wanted if wanted[name] != present[name]]
        if fixed := next((name for name in changed if name not in adjustable), None):
            raise BadInputError(
                f"The model was trained with {fixed}={present[fixed]}, which cannot change to {wanted[fixed]}. "
                f"{_TRY_A_CHALLENGER} A trained {self.name} can change: {', '.join(adjustable)}."
            )
        try:
            copy = self.from_snapshot(self.snapshot() | {"settings": wanted})
        except ArchiveError as error:
            values = ", ".join(f"{name}={wanted[name]}" for name in changed)
            raise BadInputError(
                f"The model has already grown beyond {values}. {_TRY_A_CHALLENGER}"
            ) from error
        copy.tables.mapping = self.tables.mapping
        return copy

    def snapshot(self) -> Tree:
        """A copy of the whole state, from which `from_snapshot` continues bit for bit."""
        tree = {
            "name": self.name,
            "target": self.target,
            "seed": self.seed,
            "settings": asdict(self.settings),
            "classes": self.classes,
            "version": self.version,
            "lost_labels": self._lost_labels,
            "tables": self.tables.state(),
        }
        return deepcopy(LEARNER.write(tree | self._stored_parts()))

    @classmethod
    def from_snapshot(cls, tree: Tree) -> Self:
        stored = LEARNER.read(Stored(deepcopy(tree)))
        stored["seed"].require(isinstance(stored["seed"].value, int), "must be a whole number")
        learner = cls(stored["seed"].value, **_read_settings(cls.settings_type, stored["settings"]))
        learner.classes = stored["classes"].texts(distinct=True)
        stored["classes"].require(
            len(learner.classes) <= learner.settings.max_classes, "must be no more than max_classes"
        )
        learner.version = stored["version"].integer()
        has_classes = cls.target == CLASS and learner.version > 0
        stored["classes"].require(bool(learner.classes) or not has_classes, "must not be empty")
        stored["classes"].require(not learner.classes or cls.target == CLASS, "must be empty")
        learner._lost_labels = stored["lost_labels"].integer()
        learner.tables.restore(stored["tables"])
        learner._restore_parts(stored)
        return learner

    def compile_kernels(self) -> None:  # noqa: B027
        """Do whatever makes a first call slow, without changing the learner."""

    def __getstate__(self) -> bytes:
        """A copy, or a caller's own pickle, holds the stored form and none of the private attributes."""
        return pack(self.snapshot() | {"mapping": self.tables.mapping and self.tables.mapping.state()})

    def __setstate__(self, state: bytes) -> None:
        tree = unpack(state)
        vars(self).update(vars(self.from_snapshot(tree)))
        if mapping := Stored(tree).get("mapping"):
            self.tables.mapping = FeatureSelection.from_state(mapping)

    def __repr__(self) -> str:
        defaults = asdict(self.settings_type())
        changed = (
            f", {key}={value!r}" for key, value in asdict(self.settings).items() if value != defaults[key]
        )
        return f"{type(self).__name__}(seed={self.seed}{''.join(changed)})"


def as_learned(rows: Rows, learner: Learner, *known: Keys) -> Rows:
    """With each feature's name and form as the learner has them. Failing that, a name as in `known`."""
    features = (learner.feature_keys(), *known) if rows.aliases else ()
    return in_known_forms(rows, learner if isinstance(learner, BaseLearner) else None, *features)


def codes_of(learner: Learner) -> tuple[str, ...]:
    """The fields that it was taught as codes, though no --categorical named them."""
    return tuple(sorted(learner.tables.codes)) if isinstance(learner, BaseLearner) else ()


def _read_settings(settings_type: type[Settings], stored: Stored) -> dict[str, Any]:
    """A setting that the snapshot lacks takes its default."""
    values = {name: value.value for name, value in stored.mapping().items()}
    if unknown := values.keys() - asdict(settings_type()).keys():
        raise NewerArchiveError(
            f"was written by a newer Driftline (this one has no setting {min(unknown)!r})"
        )
    try:
        settings_type(**values)
    except BadInputError as error:
        stored.refuse(f"holds a wrong value ({str(error).rstrip('.')})")
    return values
