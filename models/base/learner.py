"""What every learner is, and the part that they share: classes, encoding and snapshots.

`run` cuts its steps wherever a class or an input is first learned, lets the learner widen its arrays, and
hands it each piece. So no array's shape, and no sum's order, depends on how the steps were batched.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict
from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.base.segment import KINDS, Change, EncodedSegment
from driftline.models.base.settings import Settings
from driftline.models.base.steps import PREDICT, Outcome, Signal, Steps, Structure
from driftline.models.errors import BadInputError
from driftline.models.inputs.encoder import Encoder
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import Tables, predict_only, predict_then_learn, share_no_feature
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.models.numeric.growing import grown
from driftline.models.numeric.randomness import new_generator
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, pack, unpack
from driftline.models.storage.stored import Schema, Stored

_CELLS_A_PIECE = 1 << 17  # so that a piece's inputs stay in the processor's cache
_UNKNOWN = -2


class Learner(ABC):
    """An online classifier. Public: the constructor, `partial_fit`, `predict`, `predict_proba`, `classes_`,
    `name`, `seed`, `settings`, `version` and `structure`. The rest serves Driftline's own pipeline.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]]
    schema: ClassVar[Schema | None] = None
    saved_layout: ClassVar[str] = "flat-memo"

    def __init__(self, seed: int = 0, **settings: Any) -> None:
        if not isinstance(seed, int | np.integer):
            raise BadInputError(f"The seed must be a whole number, not {seed!r}.")
        self.settings_type.refuse_unknown(settings)
        self.seed = int(seed)
        self.settings = self.settings_type(**settings)
        self.classes: list[str] = []
        self.version = 0
        self._generator = new_generator(self.seed)
        self._encoder = Encoder(self.settings)
        self._tables = Tables()
        self._lost_labels = 0
        self._start()

    @property
    def lanes(self) -> int:
        """Of a memo; constant for given settings."""
        return 1

    def _saved_width(self, classes: int) -> int:
        """The length of a line of saved outputs. It may grow with the classes, and after each `_widen`."""
        return (1 + classes) * self.lanes

    def saved_size(self, classes: Ints, cells: Ints) -> Ints:
        return (1 + classes) * self.lanes

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        if layout == "format-1":
            memos = saved.array(np.float32, None, None, cls().lanes)
            return memos.reshape(len(memos), memos.shape[1] * memos.shape[2])
        if layout != cls.saved_layout:
            raise NewerArchiveError(
                f"was written by a newer Driftline (the saved outputs of {cls.name} have the layout {layout!r})"
            )
        return saved.array(np.float32, None, None)

    def with_settings(self, texts: Mapping[str, str]) -> Self:
        present, adjustable = asdict(self.settings), self.settings_type.adjustable()
        wanted = asdict(self.settings_type(**present | self.settings_type.parse(texts)))
        changed = [name for name in wanted if wanted[name] != present[name]]
        remedy = (
            "To try it, add a challenger with that setting (--challenger), and promote it if it does better."
        )
        if fixed := [name for name in changed if name not in adjustable]:
            raise BadInputError(
                f"The model was trained with {fixed[0]}={present[fixed[0]]}, which cannot be changed to "
                f"{wanted[fixed[0]]}. {remedy} A trained {self.name} can change: {', '.join(adjustable)}."
            )
        try:
            return self.from_snapshot(self.snapshot() | {"settings": wanted})
        except ArchiveError as error:
            values = ", ".join(f"{name}={wanted[name]}" for name in changed)
            raise BadInputError(f"The model has already grown beyond {values}. {remedy}") from error

    @abstractmethod
    def _start(self) -> None:
        """Set up a network of no inputs and no classes."""

    @abstractmethod
    def _widen(self, inputs: int, classes: int) -> None:
        """Grow to this many inputs and classes. The new ones come last."""

    @abstractmethod
    def _advance(self, piece: EncodedSegment) -> Iterable[Change]:
        """Take the steps in order. For a predict step, write its probabilities and `send` them."""

    @abstractmethod
    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        """The layers that vote, each layer's nodes, each layer's vote, and the number of parameters."""

    @abstractmethod
    def _state(self) -> Tree:
        """All that `_restore` needs, in a form that stays readable for ever. The caller copies it."""

    @abstractmethod
    def _restore(self, state: Any) -> None:
        """Become what `_state` described. The arrays are the learner's to keep."""

    def run(self, steps: Steps) -> Outcome:
        """Take the steps in order. A label of a class beyond `max_classes` is counted and not learned."""
        label, newcomers = self._number_labels(steps)
        taken = (label != _UNKNOWN).nonzero()[0]
        self._lost_labels += len(label) - len(taken)
        row, label = np.asarray(steps.row, np.int64)[taken], label[taken]
        classes = len(self.classes) + len(newcomers)
        earlier = steps.saved.reshape(len(steps.saved), math.prod(steps.saved.shape[1:]))
        if not len(earlier):
            earlier = earlier[:, :0]
        self._saved = grown(earlier, (len(steps.rows), max(earlier.shape[1], self._saved_width(classes))))
        predicts = label == PREDICT
        versions = self.version + (~predicts).cumsum()
        known = np.maximum(np.maximum.accumulate(label) + 1, len(self.classes))
        probabilities = np.zeros((len(row), classes))
        signals = [
            Signal(int(taken[step]), KINDS[kind], int(versions[step]), layers, nodes)
            for step, kind, layers, nodes in self._take(steps.rows, row, label, newcomers, probabilities)
        ]
        saved = vars(self).pop("_saved")
        return Outcome(probabilities[predicts], known[predicts], versions[predicts], saved, signals)

    def _number_labels(self, steps: Steps) -> tuple[Ints, list[str]]:
        """Per step its class, PREDICT or _UNKNOWN; and the classes that these steps add, in order."""
        numbers = {name: number for number, name in enumerate(self.classes)}

        def look_up() -> Ints:
            table = [numbers.get(name, _UNKNOWN) for name in steps.names]
            return np.array([*table, PREDICT], np.int64)[steps.label]

        label = look_up()
        strangers = steps.label[label == _UNKNOWN]
        if not len(strangers):
            return label, []
        newcomers = list(dict.fromkeys(steps.names[index] for index in strangers.tolist()))
        del newcomers[self.settings.max_classes - len(self.classes) :]
        numbers |= {name: number for number, name in enumerate(newcomers, len(numbers))}
        return look_up(), newcomers

    def _take(
        self, rows: Rows, row: Ints, label: Ints, newcomers: list[str], probabilities: Floats
    ) -> Iterator[Change]:
        debuts = [int(np.argmax(label == len(self.classes) + i)) for i in range(len(newcomers))]
        for (first, last), newcomer in zip(pairwise([0, *debuts, len(row)]), [None, *newcomers], strict=True):
            if newcomer is not None:
                self.classes.append(newcomer)
                self._widen(self._encoder.width, len(self.classes))
            classes = len(self.classes)
            while classes and first < last:
                span = slice(first, min(last, first + 1 + _CELLS_A_PIECE // (classes + self._encoder.width)))
                inputs = self._encoder.encode(rows, row[span], label[span])
                span = slice(first, first + len(inputs))
                if (width := self._saved_width(probabilities.shape[1])) > self._saved.shape[1]:
                    self._saved = grown(self._saved, (len(rows), width))
                lines = self._saved.shape[1] // self.lanes
                memos = self._saved[:, : lines * self.lanes].reshape(len(rows), lines, self.lanes)
                cells: Iterable[Any] = (
                    np.require(part, requirements=("C", "W"))
                    for part in (rows.starts, rows.keys, rows.values)
                )
                piece = EncodedSegment(
                    inputs,
                    label[span],
                    row[span],
                    np.ascontiguousarray(memos),
                    probabilities[span],
                    classes,
                    self.version,
                    self._saved,
                    *cells,
                )
                yield from ((first + step, *rest) for step, *rest in self._advance(piece))  # type: ignore[misc]
                self.version += int(np.count_nonzero(piece.label != PREDICT))
                first = span.stop
                if self._encoder.width > inputs.shape[1]:
                    self._widen(self._encoder.width, classes)

    def structure(self) -> Structure:
        """The network's present shape, and what its caps have left unlearned."""
        layers, nodes, votes, parameters = self._shape()
        nodes, votes = tuple(map(int, nodes)), tuple(map(float, votes))
        overflow = {**self._encoder.overflow, "classes": self._lost_labels}
        return Structure(int(layers), sum(nodes), int(parameters), nodes, votes, overflow)

    def knows_none_of(self, rows: Rows) -> bool:
        """Whether it has learned features, and these rows have only others."""
        return share_no_feature(rows.keys, self._encoder.keys)

    def snapshot(self) -> Tree:
        """A copy of the whole state, from which `from_snapshot` continues bit for bit."""
        return deepcopy(
            {
                "name": self.name,
                "seed": self.seed,
                "settings": asdict(self.settings),
                "classes": self.classes,
                "version": self.version,
                "lost_labels": self._lost_labels,
                "generator": self._generator,
                "encoder": self._encoder.state(),
                "tables": self._tables.state(),
                "network": self.schema.write(self._state()) if self.schema else self._state(),
            }
        )

    @classmethod
    def from_snapshot(cls, tree: Tree) -> Self:
        tree = deepcopy(tree)
        try:
            learner = cls(tree["seed"], **tree["settings"])
        except BadInputError as error:
            raise BadInputError(
                f"The model is from a newer release, so upgrade Driftline. {error}"
            ) from error
        learner.classes, learner.version = tree["classes"], tree["version"]
        learner._lost_labels, learner._generator = tree["lost_labels"], tree["generator"]
        learner._encoder.restore(tree["encoder"])
        learner._tables.restore(tree["tables"])
        network = Stored(tree)["network"]
        learner._restore(
            cls.schema.read(network, learner.settings, learner._encoder.width, len(learner.classes))
            if cls.schema
            else network.value
        )
        return learner

    def compile_kernels(self) -> None:
        """Compile or load every kernel, by teaching a scratch learner a concept that goes and returns."""
        features = np.random.default_rng(0).normal(size=(2_200, 2))
        labels = (features[:, 0] > 0) ^ (np.arange(len(features)) // 1_000 == 1)
        scratch = type(self)(self.seed, **asdict(self.settings)).partial_fit(features, labels)
        scratch.from_snapshot(scratch.snapshot()).structure()

    @property
    def classes_(self) -> NDArray[Any]:
        """The labels learned so far, sorted: the columns of `predict_proba`."""
        return self._tables.sorted_labels(self.classes)[0]

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Predict each row and then learn its label, in order.

        X is a 2-D array, a data frame, or a list of lists or of dicts. Text is a category, and None or NaN is
        a missing value. A label is text, a number or a boolean.
        """
        for rows, names in self._tables.labelled_batches(X, y, self._encoder.keys):
            self.run(predict_then_learn(rows, names))
            self._tables.keep_labels(self.classes)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """A row of probabilities for each row of X, in the order of `classes_`."""
        batches = self._tables.batches(X, self._encoder.keys)
        parts = [self.run(predict_only(rows)).probabilities for rows in batches]
        return np.concatenate(parts)[:, self._tables.sorted_labels(self.classes)[1]]

    def predict(self, X: Any) -> NDArray[Any]:
        """The likeliest label of each row of X; None until a label has been learned."""
        probabilities = self.predict_proba(X)
        if not self.classes:
            return np.full(len(probabilities), None)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def __getstate__(self) -> bytes:
        """A copy, or a caller's own pickle, holds the stored form and none of the private attributes."""
        return pack(self.snapshot())

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(vars(self.from_snapshot(unpack(state))))

    def __repr__(self) -> str:
        defaults = asdict(self.settings_type())
        changed = (
            f", {key}={value!r}" for key, value in asdict(self.settings).items() if value != defaults[key]
        )
        return f"{type(self).__name__}(seed={self.seed}{''.join(changed)})"
