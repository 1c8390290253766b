"""`kalman-adl`, the default learner: ADL's self-built structure, with Kalman filters in place of SGD.

Its voters differ in what they are good at, and earn their votes by what they said when a row arrived:

- three live layers, which forget at different speeds, and add the effects of the row's `categories`;
- boosted `trees`: a long-term forest, and a recent one that corrects it and the steadiest layer;
- `rules` for the new patterns of a rare class;
- the nearest of the latest rows, and the latest labels;
- a frozen layer for each concept that has ended.

`ensemble` makes one answer of them, and `dormancy` rests those that add nothing. `predicting` and `learning`
call them all in order.

>>> X = np.random.default_rng(0).normal(size=(500, 2))
>>> KalmanADL(seed=0).partial_fit(X, X[:, 0] * X[:, 1] > 0).predict([[1, 1], [1, -1]]).tolist()
[True, False]
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from driftline.models.base.network_learner import NetworkLearner
from driftline.models.base.segment import Change, EncodedSegment, new_log, read_log
from driftline.models.base.steps import PREDICT, Structure
from driftline.models.inputs.rows import cell_identity
from driftline.models.kalman_adl.categories.columns import MAX_CROSSES, MAX_TEXT_COLUMNS
from driftline.models.kalman_adl.categories.members import most_new_entries
from driftline.models.kalman_adl.categories.table import ABSENT, find_all
from driftline.models.kalman_adl.dormancy import (
    HISTORY_PART,
    LONG_TERM_PART,
    NEIGHBOURS_PART,
    QUICK_PART,
    TREES_PART,
)
from driftline.models.kalman_adl.kernel import take_steps
from driftline.models.kalman_adl.migrations import LAYOUT_2, NETWORK, saved_from_1, saved_from_2
from driftline.models.kalman_adl.saved import LAYOUT, checked_saved, saved_width
from driftline.models.kalman_adl.settings import KalmanADLSettings
from driftline.models.kalman_adl.state import ChangeLog, Limits, ModelState, Workspace
from driftline.models.kalman_adl.stored import read_model, write_model
from driftline.models.kalman_adl.voters.live_layers import LIVE
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints, Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.migrations import FORMAT_1
from driftline.models.storage.stored import Stored

_MOST_CHANGES_A_LABEL = LIVE + 6  # one for each live layer, and those of the drift tests


class KalmanADL(NetworkLearner):
    """Learns by Kalman filters and boosted trees, from numbers and any number of categories."""

    name = "kalman-adl"
    settings_type = KalmanADLSettings
    settings: KalmanADLSettings
    schema = NETWORK
    saved_layout = LAYOUT
    revises = True

    def _saved_width(self, classes: int) -> int:
        return int(saved_width(classes, len(self._model.columns)))

    def saved_size(self, classes: Ints, cells: Ints) -> Ints:
        """As if half of the cells were text, so that it depends on the row alone."""
        text_columns = np.minimum(cells // 2, MAX_TEXT_COLUMNS)
        return saved_width(classes, text_columns + np.minimum(text_columns, MAX_CROSSES))

    @classmethod
    def upgrade_saved(cls, layout: str, saved: Stored) -> Floats32:
        if layout == FORMAT_1:
            layout, saved = LAYOUT_2, Stored(saved_from_1(saved), saved.path)
        lines = saved_from_2(saved) if layout == LAYOUT_2 else super().upgrade_saved(layout, saved)
        return checked_saved(Stored(lines, saved.path))

    def _start(self) -> None:
        settings = self.settings
        self._model = ModelState.empty(settings).widened(0, 0)
        enabled = (
            1 << QUICK_PART
            | (settings.memory > 0) << NEIGHBOURS_PART
            | settings.trees << TREES_PART
            | settings.trees << LONG_TERM_PART
            | settings.history << HISTORY_PART
        )
        self._limits = Limits(min(settings.min_nodes, settings.max_nodes), settings.max_nodes, enabled)

    def _widen(self, inputs: int, classes: int) -> None:
        self._model = self._model.fitted_to(self._encoder.keys, classes, self.settings.category_megabytes)
        self._space = Workspace.of(self._model, self._encoder.keys)

    def _reset_input(self, column: int) -> None:
        self._model.reset_input(column)

    def _advance(self, segment: EncodedSegment) -> Iterable[Change]:
        labels = int(np.count_nonzero(segment.label != PREDICT))
        model = self._model.with_spare(labels, most_new_entries(self._model.columns, segment))
        if model is not self._model:
            self._model, self._space = model, Workspace.of(model, self._encoder.keys)
        lines = new_log(_MOST_CHANGES_A_LABEL * labels)
        log = ChangeLog(lines, model.live.nodes, model.frozen.layers.nodes, model.frozen.voting)
        take_steps(segment, model, self._space, log, self._limits, self._generator)
        return read_log(lines)

    def knows_categories(self, keys: Keys, values: Floats) -> Flags:
        entries = np.empty(len(keys), np.int64)
        find_all(self._model.table, np.column_stack([keys, cell_identity(keys, values)]), entries)
        return np.where(entries == ABSENT, super().knows_categories(keys, values), True)

    def structure(self) -> Structure:
        """A category without an input is still learned. It is lost only when the table evicts it."""
        structure = super().structure()
        return replace(structure, overflow={**structure.overflow, "categories": self._model.table.evicted})

    def _shape(self) -> tuple[int, Iterable[int], Iterable[float], int]:
        """The other voters are not layers, so the live layers are given all that the frozen ones leave."""
        live, frozen = self._model.live, self._model.frozen
        places = np.flatnonzero(frozen.voting[:-1]).tolist()
        layers = [(live, layer) for layer in range(LIVE)] + [(frozen.layers, place) for place in places]
        frozen_votes = self._model.progress["trust"] * frozen.votes[places]
        live_votes = self._model.ensemble.votes[:LIVE].astype(float) + 1e-30
        votes = [*live_votes / live_votes.sum() * max(1.0 - frozen_votes.sum(), 0.0), *frozen_votes]
        nodes = [group.nodes[layer] for group, layer in layers]
        return len(layers), nodes, votes, sum(group.parameters(layer) for group, layer in layers)

    def _state(self) -> Tree:
        return write_model(self._model, self.settings)

    def _restore(self, stored: Stored) -> None:
        inputs, classes = self._encoder.width, len(self.classes)
        self._model = read_model(stored, self.settings, inputs, classes, self.version)
        self._widen(inputs, classes)
