"""`kalman-adl` for labels that are numbers.

`labels` gives them a unit. `predicting` makes an expected value from two `layers` with the `effects` of categories, and
from `trees`, and `quantiles` puts an interval round it. `learning` trains them all, and `structure` reshapes them.

>>> X = np.random.default_rng(0).uniform(1, 9, size=(3_000, 2))
>>> KalmanADLRegressor(seed=0).partial_fit(X, 100 * X[:, 0] * X[:, 1]).predict([[2, 5], [8, 5]]).round(-3).tolist()
[1000.0, 4000.0]
"""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace

import numpy as np

from driftline.models.base.network_learner import Network
from driftline.models.base.regressor import Regressor
from driftline.models.base.segment import DRIFT, Change, EncodedSegment, new_log, read_log
from driftline.models.base.steps import NOT_REVISED, PREDICT, Outcome, Steps, Structure, label_numbers
from driftline.models.kalman_adl.categories.columns import MAX_TEXT_COLUMNS
from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.regressor.effects import FIRST_TEXT
from driftline.models.regressor.fields import Fields
from driftline.models.regressor.heads import LARGEST_SUM
from driftline.models.regressor.kernel import take_steps
from driftline.models.regressor.labels import LARGEST_LABEL, FirstLabels
from driftline.models.regressor.saved import LAYOUT, saved_width
from driftline.models.regressor.settings import RegressorSettings
from driftline.models.regressor.state import Context, Model, Workspace
from driftline.models.regressor.stored import read_model, write_model
from driftline.models.regressor.structure import MOST_CHANGES_A_LABEL
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored


class KalmanADLRegressor(Network, Regressor):
    """Predicts a number's expected value, and its quantiles at 0.1, 0.5 and 0.9."""

    name = "kalman-adl"
    settings_type = RegressorSettings
    settings: RegressorSettings
    schema = Schema("kalman-adl for numbers")
    saved_layout = LAYOUT
    revises = True

    def run(self, steps: Steps) -> Outcome:
        with self._recovering():
            return super().run(steps)

    def _saved_width(self, classes: int) -> int:
        return int(saved_width(FIRST_TEXT + min(len(self._fields.text_inputs), MAX_TEXT_COLUMNS)))

    def saved_size(self, classes: Ints, cells: Ints) -> Ints:
        """As if half of the cells were text, so that it depends on the row alone."""
        return np.asarray(saved_width(FIRST_TEXT + np.minimum(cells // 2, MAX_TEXT_COLUMNS)))

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        lines = Stored(super().upgrade_saved(layout, saved), saved.path)
        return lines.array(np.float32, None, None, least=-LARGEST_SUM, most=LARGEST_SUM)

    def _start(self) -> None:
        self._first_labels, self._fields = FirstLabels(), Fields.of(self._encoder.keys)
        self._model: Model | None = None

    def _adopt(self, model: Model) -> None:
        self._model = model.fitted_to(self._fields)
        self._space = Workspace.of(self._model, self._fields)

    def _widen(self, inputs: int, classes: int) -> None:
        self._fields = Fields.of(self._encoder.keys)
        if self._model:
            self._adopt(self._model)

    def _reset_input(self, column: int) -> None:
        if self._model:
            self._model.reset_input(column)
            self._adopt(self._model)

    def _advance(self, segment: EncodedSegment) -> Iterator[Change]:
        step = 0
        while step < len(segment.label):
            if self._model is None:
                step = self._take_first_steps(segment, step)
                continue
            settings, rows = self.settings, segment.row[segment.label != PREDICT]
            cells = int((segment.starts[rows + 1] - segment.starts[rows]).sum())
            table = self._model.table.with_spare(cells + FIRST_TEXT * len(rows))
            if table is not self._model.table:
                self._model = self._model._replace(table=table)
            log = new_log(MOST_CHANGES_A_LABEL * len(rows))
            context = Context(settings.min_nodes, settings.max_nodes, settings.trees, self._generator, log)
            step = take_steps(segment, step, self._model, self._space, context)
            yield from read_log(log)
            if step < len(segment.label):
                self._model = None
                yield step, DRIFT, 1, 0

    def _take_first_steps(self, segment: EncodedSegment, first: int) -> int:
        """Up to the label with which the model can start. Returns the next step."""
        known, outputs = self._first_labels, None
        labels, previous = (
            label_numbers(bits[first:]).clip(-LARGEST_LABEL, LARGEST_LABEL).tolist()
            for bits in (segment.label, segment.previous)
        )
        for step, (label, replaced) in enumerate(zip(labels, previous, strict=True), first):
            if segment.label[step] != PREDICT:
                known.add(label, None if segment.previous[step] == NOT_REVISED else replaced)
                outputs = None
                if known.are_enough:
                    version = segment.version + int(np.count_nonzero(segment.label[: step + 1] != PREDICT))
                    self._adopt(Model.start(known.start(version), self.settings))
                    self._first_labels = FirstLabels()
                    return step + 1
            elif known.counts:
                segment.probabilities[step] = outputs = outputs or known.outputs()
        return len(segment.label)

    def structure(self) -> Structure:
        """A category without an input is still learned. It is lost only when the table evicts it."""
        structure, evicted = super().structure(), self._model.table.evicted if self._model else 0
        return replace(structure, overflow={**structure.overflow, "categories": evicted})

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        if self._model is None:
            return 1, [0, 0], [1.0, 0.0], 1
        model, progress = self._model, self._model.progress[0]
        vote = float(np.clip(progress["blend_products"] / (progress["blend_squares"] + 1.0), 0.0, 1.0))
        nodes, inputs = [int(layer.taken.sum()) for layer in model.layers], self._encoder.width
        parameters = sum(nodes) * (inputs + 2) + len(nodes) * (inputs + 1) + model.stack.size
        return 1 + int(progress["multiplies"]), nodes, [1.0 - vote, vote], parameters

    def _state(self) -> Tree:
        return {"first_labels": self._first_labels.state(), "model": self._model and write_model(self._model)}

    def _restore(self, stored: Stored) -> None:
        self._first_labels, self._fields = (
            FirstLabels.read(stored["first_labels"]),
            Fields.of(self._encoder.keys),
        )
        if model := stored.get("model"):
            self._adopt(read_model(model, self.settings, self._fields, self.version))
        elif self.version:
            stored["first_labels"].require(bool(self._first_labels.counts), "must not be empty")

    def compile_kernels(self) -> None:
        features = np.random.default_rng(0).normal(size=(50, 2))
        scratch = type(self)(self.seed, **asdict(self.settings)).partial_fit(features, features[:, 0])
        scratch.from_snapshot(scratch.snapshot())
