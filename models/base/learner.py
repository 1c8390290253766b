"""What the built-in learners and users' own share: classes, settings, snapshots, and the calls on tables."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.interrupts import ctrl_c_deferred
from driftline.models.base.segment import KINDS, Change
from driftline.models.base.settings import Settings
from driftline.models.base.steps import NOT_REVISED, PREDICT, Outcome, Signal, Steps, Structure
from driftline.models.errors import BadInputError, UnknownFeaturesWarning
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import Tables, predict_only, predict_then_learn, share_no_feature
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys
from driftline.models.records.selection import FeatureSelection
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, pack, unpack
from driftline.models.storage.migrations import FORMAT_1, LEARNER
from driftline.models.storage.stored import Stored

_BEYOND_CAP = -2
_TRY_A_CHALLENGER = "To try it, run it as a challenger (--challenger), and promote that if it does better."


@dataclass(slots=True)
class Run:
    """One call of `run`: its steps, with the labels as the learner's class numbers, and where results go."""

    rows: Rows
    row: Ints
    label: Ints
    previous: Ints
    ids: Keys
    probabilities: Floats  # [step, class], with room for the classes still to come
    saved: Floats32  # [row, place]


class BaseLearner(ABC):
    """An online classifier. A subclass supplies the model; this class makes a `protocol.Learner` of it."""

    name: ClassVar[str]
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

    def run(self, steps: Steps) -> Outcome:
        """Take the steps in order. A label of a class beyond `max_classes` is counted and not learned."""
        label, new_classes = self._number_labels(steps)
        taken = (label != _BEYOND_CAP).nonzero()[0]
        self._lost_labels += len(label) - len(taken)
        label, classes = label[taken], len(self.classes) + len(new_classes)
        earlier, width = steps.saved.shape
        saved = np.zeros((len(steps.rows), max(width, self._saved_width(classes))), np.float32)
        saved[:earlier, :width] = steps.saved
        predicts = label == PREDICT
        versions = self.version + (~predicts).cumsum()
        known = np.maximum(np.maximum.accumulate(label) + 1, len(self.classes))
        previous = _number_previous(steps, [*self.classes, *new_classes])[taken]
        previous[previous >= known] = NOT_REVISED  # what was never learned cannot be taken back
        ids = np.zeros(len(steps.rows), np.uint64) if steps.ids is None else np.array(steps.ids, np.uint64)
        row = np.asarray(steps.row, np.int64)[taken]
        run = Run(steps.rows, row, label, previous, ids, np.zeros((len(label), classes)), saved)

        # A class exists from its first label on, wherever the call began, so batching changes no result.
        first_steps = [int(np.argmax(label == number)) for number in range(len(self.classes), classes)]
        signals = []
        for span, added in zip(pairwise([0, *first_steps, len(label)]), [None, *new_classes], strict=True):
            if added is not None:
                self.classes.append(added)
            for step, kind, layers, nodes in self._take(run, *span) if self.classes else ():
                signals.append(Signal(int(taken[step]), KINDS[kind], int(versions[step]), layers, nodes))
        return Outcome(run.probabilities[predicts], known[predicts], versions[predicts], run.saved, signals)

    def _number_labels(self, steps: Steps) -> tuple[Ints, list[str]]:
        """Per step its class, PREDICT or _BEYOND_CAP; and the classes that these steps add, in order."""
        numbers = {name: number for number, name in enumerate(self.classes)}

        def look_up() -> Ints:
            table = [numbers.get(name, _BEYOND_CAP) for name in steps.names]
            return np.array([*table, PREDICT], np.int64)[steps.label]

        label = look_up()
        unknown = steps.label[label == _BEYOND_CAP]
        if not len(unknown):
            return label, []
        new_classes = list(dict.fromkeys(steps.names[index] for index in unknown.tolist()))
        del new_classes[self.settings.max_classes - len(self.classes) :]
        numbers |= {name: number for number, name in enumerate(new_classes, len(numbers))}
        return look_up(), new_classes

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
        stored["classes"].require(bool(learner.classes) or not learner.version, "must not be empty")
        learner._lost_labels = stored["lost_labels"].integer()
        learner.tables.restore(stored["tables"])
        learner._restore_parts(stored)
        return learner

    def compile_kernels(self) -> None:  # noqa: B027
        """Do whatever makes a first call slow, without changing the learner."""

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels learned so far, sorted: the columns of `predict_proba`."""
        return self.tables.sorted_labels(self.classes)[0]

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Predict each row and then learn its label, in order.

        X is a 2-D array, a data frame, or a list of lists or of dicts. Text is a category, and None or NaN is
        a missing value. A label is text, a number or a boolean. After Ctrl-C, `version` says how far it got.
        """
        for rows, names in self.tables.labelled_batches(X, y, self.feature_keys(), self.classes):
            with ctrl_c_deferred():
                self.run(predict_then_learn(rows, names))
                self.tables.keep_labels(self.classes)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        return self._probabilities(X)

    def _probabilities(self, X: Any) -> Floats:
        parts = []
        for rows in self.tables.batches(X, self.feature_keys()):
            if self.knows_none_of(rows):
                warnings.warn(UnknownFeaturesWarning(), stacklevel=3)
            parts.append(self.run(predict_only(rows)).probabilities)
        return np.concatenate(parts)[:, self.tables.sorted_labels(self.classes)[1]]

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row of X; None until a label has been learned."""
        probabilities = self._probabilities(X)
        if not self.classes:
            return np.full(len(probabilities), None)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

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


def _number_previous(steps: Steps, classes: list[str]) -> Ints:
    """Per step, the class that its label replaces, or NOT_REVISED."""
    if steps.previous is None:
        return np.full(len(steps.label), NOT_REVISED, np.int64)
    numbers = {name: number for number, name in enumerate(classes)}
    table = [numbers.get(name, NOT_REVISED) for name in steps.names]
    return np.array([*table, NOT_REVISED], np.int64)[steps.previous]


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
