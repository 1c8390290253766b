"""The base of the built-in learners: an encoder in front of a network that compiled kernels run.

Steps are cut into segments wherever an input is added or reassigned. Between segments the network is resized.
So no array's shape, and no sum's order, depends on how the steps were batched.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any, ClassVar

import numpy as np

from driftline.models.base.classifier import Classifier
from driftline.models.base.learner import BaseLearner, Run
from driftline.models.base.segment import Change, EncodedSegment
from driftline.models.base.steps import PREDICT, Outcome, Steps, Structure
from driftline.models.errors import DriftlineError
from driftline.models.inputs.encoder import Encoder, cells_of
from driftline.models.inputs.vocabulary import CATEGORY
from driftline.models.numeric.arrays import Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.randomness import new_generator
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Schema, Stored

_CELLS_A_SEGMENT = 1 << 17  # so that a segment's inputs stay in the processor's cache


class Network(BaseLearner):
    schema: ClassVar[Schema]  # of `_state`. Its migrations get the settings, inputs, classes and version.

    def __init__(self, seed: int = 0, **settings: Any) -> None:
        super().__init__(seed, **settings)
        self._generator = new_generator(self.seed)
        self._encoder = Encoder(self.settings)
        self._network_classes = 0
        self._cut_short = False
        self._start()

    @abstractmethod
    def _start(self) -> None:
        """Set up a network of no inputs and no classes."""

    @abstractmethod
    def _widen(self, inputs: int, classes: int) -> None:
        """Grow each part to this many inputs and classes, unless it has them. The new ones come last."""

    @abstractmethod
    def _reset_input(self, column: int) -> None:
        """Forget what was learned of an input, which now stands for another feature. `_widen` has just run."""

    @abstractmethod
    def _advance(self, segment: EncodedSegment) -> Iterable[Change]:
        """Take the steps in order. For a predict step, write its probabilities and any saved outputs."""

    @abstractmethod
    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        """The layers that vote, each layer's nodes, each layer's vote, and the number of parameters."""

    @abstractmethod
    def _state(self) -> Tree:
        """All that `_restore` needs, as logical arrays: no padding, no constants. The caller copies it."""

    @abstractmethod
    def _restore(self, stored: Stored) -> None:
        """Check what `_state` gave, and become it. The encoder, classes and version are restored already."""

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Wraps `run`."""
        self._recover()
        try:
            yield
        except BaseException:
            self._cut_short = True
            raise

    def _take(self, run: Run, first: int, last: int) -> Iterator[Change]:
        classes, cells = len(self.classes), cells_of(run.rows)
        if self._network_classes < classes:
            self._resize()
        while first < last:
            end = min(last, first + 1 + _CELLS_A_SEGMENT // max(classes + self._encoder.width, 1))
            inputs = self._encoder.encode(run.rows, run.row[first:end], run.label[first:end])
            if (width := self._saved_width(run.probabilities.shape[1])) > run.saved.shape[1]:
                run.saved = grown(run.saved, (len(run.rows), width))
            span = slice(first, first + len(inputs))
            steps = run.label[span], run.previous[span], run.row[span], run.probabilities[span]
            segment = EncodedSegment(inputs, *steps, run.saved, run.ids, classes, self.version, *cells)
            for step, kind, layers, nodes in self._advance(segment):
                yield first + step, kind, layers, nodes
            self.version += int(np.count_nonzero(segment.label != PREDICT))
            if span.stop < end:
                self._resize()
            first = span.stop

    def _resize(self) -> None:
        """Give the network the encoder's inputs and the learner's classes."""
        self._widen(self._encoder.width, len(self.classes))
        for column in self._encoder.take_reassigned():
            self._reset_input(column)
        self._network_classes = len(self.classes)

    def _recover(self) -> None:
        """If an exception cut a call short, finish its resizing, and let no kernel see unchecked arrays."""
        if not self._cut_short:
            return
        try:
            self._resize()
            self._cut_short = False
            checked = self.from_snapshot(self.snapshot())
        except (ArchiveError, IndexError, ValueError) as error:
            self._cut_short = True
            raise DriftlineError(
                "An earlier call was cut short while it changed this learner. Load a saved copy."
            ) from error
        checked.tables = self.tables
        vars(self).update(vars(checked))

    def structure(self) -> Structure:
        self._recover()
        layers, nodes, votes, parameters = self._shape()
        nodes, votes = tuple(map(int, nodes)), tuple(map(float, votes))
        overflow = {**self._encoder.overflow, "classes": self._lost_labels}
        return Structure(int(layers), sum(nodes), int(parameters), nodes, votes, overflow)

    def feature_keys(self) -> Keys:
        return self._encoder.keys & ~CATEGORY

    def input_keys(self) -> Keys:
        return self._encoder.keys

    def _stored_parts(self) -> Tree:
        self._recover()
        network = self.schema.write(self._state())
        return {"generator": self._generator, "encoder": self._encoder.state(), "network": network}

    def _restore_parts(self, stored: Stored) -> None:
        self._generator = stored["generator"].array(np.uint64, 1)
        self._encoder.restore(stored["encoder"])
        self._network_classes = len(self.classes)
        sizes = self._encoder.width, len(self.classes), self.version
        self._restore(self.schema.read(stored["network"], self.settings, *sizes))


class NetworkLearner(Network, Classifier):
    def run(self, steps: Steps) -> Outcome:
        with self._recovering():
            return super().run(steps)

    def compile_kernels(self) -> None:
        """Compile or load every kernel, by teaching a scratch learner a concept that goes and returns."""
        features = np.random.default_rng(0).normal(size=(2_200, 2))
        labels = (features[:, 0] > 0) ^ (np.arange(len(features)) // 1_000 == 1)
        scratch = type(self)(self.seed, **asdict(self.settings)).partial_fit(features, labels)
        scratch.from_snapshot(scratch.snapshot()).structure()
