"""All that `kalman-adl` holds, as arrays that its kernels can take. `stored` gives it a lasting form."""

from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.base.segment import log_change
from driftline.models.detectors.drift import DriftTest, new_drift_test
from driftline.models.kalman_adl.categories.columns import COLUMN, with_text_columns
from driftline.models.kalman_adl.categories.effects import RowEffects
from driftline.models.kalman_adl.categories.table import CategoryTable, entry_limit
from driftline.models.kalman_adl.dormancy import DORMANT_PARTS, TRIAL_GAIN
from driftline.models.kalman_adl.ensemble import Ensemble, PoolSpace, count_votes
from driftline.models.kalman_adl.floor import FIRST_HEIGHT
from driftline.models.kalman_adl.layers import LayerRow, Layers
from driftline.models.kalman_adl.settings import KalmanADLSettings
from driftline.models.kalman_adl.trees.features import (
    MISSING,
    TreeRow,
    first_input_feature,
    new_feature_places,
)
from driftline.models.kalman_adl.trees.forest import NO_SPLIT, Forest, Window
from driftline.models.kalman_adl.trees.sampling import GrowthSpace
from driftline.models.kalman_adl.voters.frozen_layers import NONE, Copies, Frozen
from driftline.models.kalman_adl.voters.label_history import History
from driftline.models.kalman_adl.voters.live_layers import LIVE, Training
from driftline.models.kalman_adl.voters.neighbours import Memory, Search
from driftline.models.numeric.arrays import Flags, Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import aligned_zeros
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, padded

_DRIFT_WINDOW = 2_000

Progress = Any  # one record of PROGRESS
PROGRESS = np.dtype(
    [
        ("learned", "<i8"),  # labels; the next two are times in that count
        ("next_warning_at", "<i8"),  # at the earliest
        ("next_recall_at", "<i8"),
        ("recalled", "<i8"),  # the frozen layer last announced, for as long as it has a vote
        ("recall_lead", "<f8"),  # in loss, of the quick vote's result over the live answer
        ("trust", "<f8"),  # the slow vote for that result
        ("blocks", "<i8"),  # of labels that the reference layer was tested on
        ("block_labels", "<i8"),  # so far in this block, like the next
        ("block_errors", "<i8"),
        ("last_error_rate", "<f8"),  # in the block before
        ("dispersion", "<f8"),  # how many times more that rate varies than chance would make it
        ("floor", "<f8"),  # its height
        ("floor_information", "<f8"),  # the squared slopes of the loss by that, summed with a decay
        ("last_pair", "<i8"),  # of columns, that was tried as a cross
    ]
)


class ModelState(NamedTuple):
    progress: Records  # one PROGRESS
    live: Layers
    training: Training
    memory: Memory
    history: History
    columns: Records
    table: CategoryTable
    forest: Forest
    window: Window
    ensemble: Ensemble
    gains: Floats  # per part that can go dormant
    copies: Copies
    frozen: Frozen
    drift_test: DriftTest

    @classmethod
    def empty(cls, settings: KalmanADLSettings) -> Self:
        capacity, progress = padded(settings.max_nodes), np.zeros(1, PROGRESS)
        progress["recalled"], progress["dispersion"], progress["floor"] = NONE, 1.0, FIRST_HEIGHT
        return cls(
            progress=progress,
            live=Layers.empty(LIVE, capacity),
            training=Training.empty(capacity, filtered=settings.filter),
            memory=Memory.empty(settings.memory),
            history=History.empty(),
            columns=np.zeros(0, COLUMN),
            table=CategoryTable.empty(),
            forest=Forest.empty(),
            window=Window.empty(),
            ensemble=Ensemble.empty(),
            gains=np.full(DORMANT_PARTS, TRIAL_GAIN),
            copies=Copies.empty(capacity),
            frozen=Frozen.empty(settings.max_layers - LIVE, capacity),
            drift_test=new_drift_test(_DRIFT_WINDOW, settings.warning_alpha, settings.drift_alpha),
        )

    def widened(self, inputs: int, classes: int) -> "ModelState":
        """With this many inputs and classes, and tree features for those and for the present columns."""
        return self._widened(inputs, classes, self.columns)

    def fitted_to(self, input_keys: Keys, classes: int, megabytes: int) -> "ModelState":
        """Widened for the encoder's inputs and their text columns, with a table of at most this size."""
        table, limit = self.table, entry_limit(megabytes, classes)
        if (table.filters.shape[2], table.limit) != (classes, limit):
            table = table.resized(classes, limit, self.progress["learned"][0])
        model = self._widened(len(input_keys), classes, with_text_columns(self.columns, input_keys))
        count_votes(model.ensemble)
        return model._replace(table=table)

    def _widened(self, inputs: int, classes: int, columns: Records) -> "ModelState":
        places = new_feature_places(len(self.forest.feature_gains), len(self.columns), len(columns), inputs)
        return self._replace(
            live=self.live.widened(inputs, classes),
            training=self.training.widened(self.live.inputs, inputs),
            memory=self.memory.widened(inputs),
            history=self.history.widened(classes),
            columns=columns,
            forest=self.forest.widened(places, classes),
            window=self.window.widened(places, classes),
            copies=self.copies.widened(inputs, classes),
            frozen=self.frozen.widened(inputs, classes),
        )

    def reset_input(self, column: int) -> None:
        """Forget an input, which now stands for another feature."""
        for layers in (self.live, self.copies.layers, self.frozen.layers):
            layers.reset_input(column)
        self.training.reset_inputs(column, column + 1)
        feature = first_input_feature(len(self.columns)) + column
        # The stale feature was missing lately, and a missing value goes to the first child.
        self.forest.thresholds[self.forest.features == feature] = NO_SPLIT
        self.window.values[feature] = MISSING


class Workspace(NamedTuple):
    """Scratch arrays. Nothing that a step leaves here is read by the next."""

    row: LayerRow
    inputs: Floats32  # a part of `row.features`
    work: Floats32
    opinions: Floats32
    output: Floats
    answer: Floats  # of the live voters together
    prior: Floats32
    tree_row: TreeRow
    search: Search
    effects: RowEffects
    pool: PoolSpace
    growth: GrowthSpace

    @classmethod
    def of(cls, model: ModelState, input_keys: Keys) -> Self:
        (_, with_bias, capacity), (_, classes, width) = model.live.hidden.shape, model.live.heads.shape
        features, work = aligned_zeros((2, width), np.float32)
        features[capacity] = 1.0
        effects = RowEffects.empty(len(model.columns), classes)
        return cls(
            row=LayerRow(features, effects.offsets),
            inputs=features[capacity + 1 : capacity + with_bias],
            work=work,
            opinions=aligned_zeros((classes, WIDTH), np.float32),
            output=np.zeros(classes),
            answer=np.zeros(classes),
            prior=np.zeros(classes, np.float32),
            tree_row=TreeRow.of(len(model.columns), input_keys),
            search=Search.within(model.memory),
            effects=effects,
            pool=PoolSpace.of(classes),
            growth=GrowthSpace.of(model.window),
        )


class Step(NamedTuple):
    number: int  # in its segment
    keys: Keys  # the row's cells
    values: Floats
    saved: Floats32  # the row's saved outputs
    working: int  # a bit for each part that is not dormant


class Limits(NamedTuple):
    """What the settings allow."""

    min_nodes: int
    max_nodes: int
    enabled_parts: int  # a bit for each


class ChangeLog(NamedTuple):
    """The log of changes, with what it takes to tell the network's size."""

    lines: Ints
    live_nodes: Ints
    frozen_nodes: Ints
    frozen_voting: Flags


@inner_kernel
def log_with_size(log: ChangeLog, step: int, kind: int) -> None:
    layers = nodes = 0
    for layer in range(len(log.live_nodes)):
        layers, nodes = layers + 1, nodes + log.live_nodes[layer]
    for place in range(len(log.frozen_nodes)):
        layers, nodes = layers + log.frozen_voting[place], nodes + log.frozen_nodes[place]
    log_change(log.lines, step, kind, layers, nodes)
