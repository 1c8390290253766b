"""All that `kalman-adl` holds, as arrays that its kernels can take. `stored` gives it a lasting form."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.base.segment import log_change
from driftline.models.detectors.drift import DriftTest, new_drift_test
from driftline.models.kalman_adl.categories.columns import COLUMN, with_text_columns
from driftline.models.kalman_adl.categories.effects import SUMMARY_WIDTH, RowEffects
from driftline.models.kalman_adl.categories.table import CategoryTable, entry_limit
from driftline.models.kalman_adl.dispersion import DISPERSION
from driftline.models.kalman_adl.dormancy import DORMANT_PARTS, TRIAL_GAIN
from driftline.models.kalman_adl.ensemble import QUICK, Ensemble, PoolSpace, count_votes
from driftline.models.kalman_adl.floor import FIRST_HEIGHT
from driftline.models.kalman_adl.layers import LayerRow, Layers
from driftline.models.kalman_adl.rare_drift import RareTests
from driftline.models.kalman_adl.saved import saved_width
from driftline.models.kalman_adl.settings import KalmanADLSettings
from driftline.models.kalman_adl.trees.features import INPUT, KINDS, MISSING, TreeRow, wanted_sources
from driftline.models.kalman_adl.trees.forest import NO_SPLIT, TREES, Forest
from driftline.models.kalman_adl.trees.rule_search import RuleSpace
from driftline.models.kalman_adl.trees.rules import RULE, RULES
from driftline.models.kalman_adl.trees.sampling import GrowthSpace
from driftline.models.kalman_adl.trees.window import Window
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
        ("trust", "<f8"),  # the share of the answer that the quick vote's result gets
        ("usual_delay", "<f8"),  # in labels, from a row to its own
        ("blend_share", "<f8"),
        ("blend_information", "<f8"),  # the squared slopes of the loss by that, summed with a decay
        ("floor", "<f8"),  # its height
        ("floor_information", "<f8"),  # likewise
        ("searches", "<i8"),  # for a rule
        ("searched_until", "<i8"),  # the labels that have paid for those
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
    long_forest: Forest
    long_window: Window
    rules: Records
    ensemble: Ensemble
    gains: Floats  # per part that can go dormant
    copies: Copies
    frozen: Frozen
    drift_test: DriftTest
    bursts: Records  # one DISPERSION, of that test's errors
    rare_tests: RareTests

    @classmethod
    def empty(cls, settings: KalmanADLSettings) -> Self:
        capacity, progress = padded(settings.max_nodes), np.zeros(1, PROGRESS)
        progress["recalled"], progress["floor"] = NONE, FIRST_HEIGHT
        bursts = np.zeros(1, DISPERSION)
        bursts["dispersion"] = 1.0
        return cls(
            progress=progress,
            live=Layers.empty(LIVE, capacity),
            training=Training.empty(capacity, filtered=settings.filter),
            memory=Memory.empty(settings.memory),
            history=History.empty(),
            columns=np.zeros(0, COLUMN),
            table=CategoryTable.empty(),
            forest=Forest.empty(long_term=False),
            window=Window.empty(),
            long_forest=Forest.empty(long_term=True),
            long_window=Window.empty(),
            rules=np.zeros(RULES, RULE),
            ensemble=Ensemble.empty(),
            gains=np.full(DORMANT_PARTS, TRIAL_GAIN),
            copies=Copies.empty(capacity),
            frozen=Frozen.empty(settings.max_layers - LIVE, capacity),
            drift_test=new_drift_test(_DRIFT_WINDOW, settings.warning_alpha, settings.drift_alpha),
            bursts=bursts,
            rare_tests=RareTests.empty(settings.warning_alpha, settings.drift_alpha),
        )

    def widened(self, inputs: int, classes: int) -> "ModelState":
        """With this many inputs and classes in every part but the table and the trees."""
        return self._replace(
            live=self.live.widened(inputs, classes),
            training=self.training.widened(self.live.inputs, inputs),
            memory=self.memory.widened(inputs),
            history=self.history.widened(classes),
            copies=self.copies.widened(inputs, classes),
            frozen=self.frozen.widened(inputs, classes),
        )

    def fitted_to(self, input_keys: Keys, classes: int, megabytes: int) -> "ModelState":
        """Widened for the encoder's inputs and their text columns, with a table of at most this size."""
        table, limit = self.table, entry_limit(megabytes, classes)
        if (table.filters.shape[2], table.limit) != (classes, limit):
            table = table.resized(classes, limit, self.progress["learned"][0])
        columns = with_text_columns(self.columns, input_keys)
        forest, long_forest = (
            one.widened(wanted_sources(columns, input_keys, one.is_long_term), classes)
            for one in (self.forest, self.long_forest)
        )
        count_votes(self.ensemble)
        wider = self.widened(len(input_keys), classes)
        if len(self.history.prior) == 1 < classes:  # after a run of one class, the second starts as rare
            bias = wider.live.hidden.shape[2]
            wider.live.heads[:QUICK, 1:, bias] = -math.log(max(self.progress["learned"][0], 1))
        return wider._replace(
            columns=columns,
            table=table,
            forest=forest,
            window=self.window.fitted_to(forest),
            long_forest=long_forest,
            long_window=self.long_window.fitted_to(long_forest),
        )

    def with_spare(self, labels: int, entries: int) -> "ModelState":
        """With the memory for this many more labels and entries of the table; itself, if it has that."""
        table = self.table.with_spare(entries)
        window, long_window = self.window.with_spare(labels), self.long_window.with_spare(labels)
        if table is self.table and window is self.window and long_window is self.long_window:
            return self
        return self._replace(table=table, window=window, long_window=long_window)

    def reset_input(self, column: int) -> None:
        """Forget an input, which now stands for another feature."""
        for layers in (self.live, self.copies.layers, self.frozen.layers):
            layers.reset_input(column)
        self.training.reset_inputs(column, column + 1)
        for forest, window in ((self.forest, self.window), (self.long_forest, self.long_window)):
            for feature in np.flatnonzero(forest.sources == KINDS * column + INPUT):
                # The stale feature was missing lately, and a missing value goes to the first child.
                forest.thresholds[forest.features == feature] = NO_SPLIT
                window.values[feature] = MISSING
        self.rules["conditions"][(self.rules["sources"] == KINDS * column + INPUT).any(axis=1)] = 0


class Workspace(NamedTuple):
    """Scratch arrays. Nothing that a step leaves here is read by the next."""

    row: LayerRow
    inputs: Floats32  # a part of `row.features`
    work: Floats32
    opinions: Floats32
    output: Floats
    answer: Floats  # of the live voters together
    start: Floats32  # of the recent trees
    prior: Floats32
    present: Floats32  # saved outputs, as they would be if the row came now
    summaries: Floats32  # of the columns, likewise
    tree_row: TreeRow
    search: Search
    effects: RowEffects
    pool: PoolSpace
    growth: GrowthSpace
    long_growth: GrowthSpace
    rule: RuleSpace

    @classmethod
    def of(cls, model: ModelState, input_keys: Keys) -> Self:
        (_, with_bias, capacity), (_, classes, width) = model.live.hidden.shape, model.live.heads.shape
        features, work = aligned_zeros((2, width), np.float32)
        features[capacity] = 1.0
        effects = RowEffects.of(model.columns, classes)
        return cls(
            row=LayerRow(features, effects.offsets),
            inputs=features[capacity + 1 : capacity + with_bias],
            work=work,
            opinions=aligned_zeros((classes, WIDTH), np.float32),
            output=np.zeros(classes),
            answer=np.zeros(classes),
            present=np.zeros(saved_width(classes, len(model.columns)), np.float32),
            summaries=np.zeros(SUMMARY_WIDTH * len(model.columns), np.float32),
            start=np.zeros(classes, np.float32),
            prior=np.zeros(classes, np.float32),
            tree_row=TreeRow.of(len(model.columns), input_keys, TREES),
            search=Search.within(model.memory),
            effects=effects,
            pool=PoolSpace.of(classes),
            growth=GrowthSpace.of(model.forest, model.window),
            long_growth=GrowthSpace.of(model.long_forest, model.long_window),
            rule=RuleSpace.empty(),
        )


class Step(NamedTuple):
    number: int  # in its segment
    keys: Keys  # the row's cells
    values: Floats
    saved: Floats32  # the row's saved outputs
    working: int  # a bit for each part that is not dormant
    commonest: float  # the share of the commonest class
    label: int  # PREDICT or a class
    previous: int  # NOT_REVISED, or the class that the label replaces
    id: np.uint64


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
