"""All that the regressor has learned once its first labels are in, and its scratch arrays."""

from typing import Any, NamedTuple

import numpy as np

from driftline.models.detectors.drift import DriftTest, new_drift_test
from driftline.models.kalman_adl.categories.table import ENTRY, CategoryTable, entry_limit
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Keys, Records
from driftline.models.numeric.growing import aligned_zeros, grown
from driftline.models.numeric.simd import WIDTH, padded
from driftline.models.regressor.amounts import AMOUNT
from driftline.models.regressor.effects import (
    ENTRY_PARTS,
    NONE,
    OUTPUTS,
    Terms,
    first_columns,
    with_text_columns,
)
from driftline.models.regressor.fields import Fields
from driftline.models.regressor.heads import Head, reset_features
from driftline.models.regressor.layers import CORRELATED_INPUTS, Layer
from driftline.models.regressor.quantiles import first_spreads
from driftline.models.regressor.saved import BY_TREES, COLUMN_WIDTH, HEADER, VOTERS
from driftline.models.regressor.settings import RegressorSettings
from driftline.models.regressor.trees import Forest, GrowthSpace
from driftline.models.regressor.window import Window

# The quick head and the spread's head have the additive layer's features, after these of their own.
OWN_FEATURES = 3
_FIRST_TREE_WEIGHT, _TESTED_LABELS = 0.4, 2_000

Progress = Any  # one record of PROGRESS
PROGRESS = np.dtype(
    [
        ("multiplies", "<i8"),  # 1 while the multiplicative layer votes
        ("scale", "<f8"),  # in units above the label 0: what that layer's factor multiplies
        ("dispersion", "<f8"),  # of the labels about that layer, as for a Poisson count of mean 1
        *((name, "<f8") for name in ("blend_products", "blend_squares")),  # their ratio is that layer's vote
        *((name, "<f8") for name in ("next_trial", "next_width")),  # when a column or a node is judged
        ("drifted", "<i8"),  # the learner's version by which it had reacted to the last drift
        ("kept", "<f8"),  # the share of the window that outlived it
        ("warned", "<i8"),
    ]
)
PROGRESS_LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("multiplies", "kept", "warned"), (0, 1)),
    **dict.fromkeys(("dispersion", "blend_squares"), (0, 1e100)),
    "scale": (1e-30, 1e30),
    "drifted": (0, 2**62),
}


class Model(NamedTuple):
    labels: Records  # one LABELS
    progress: Records  # one PROGRESS
    spreads: Records  # one SPREADS
    amounts: Records  # an AMOUNT for each input
    columns: Records  # of COLUMN
    table: CategoryTable
    layers: tuple[Layer, Layer]  # the additive and the multiplicative one
    quick: Head
    spread: Head
    stack: Head
    window: Window
    forest: Forest
    drift_test: DriftTest

    @classmethod
    def start(cls, labels: Records, settings: RegressorSettings) -> "Model":
        """Of no inputs."""
        progress = np.zeros(1, PROGRESS)
        progress["scale"] = progress["dispersion"] = progress["kept"] = 1.0
        filters = np.zeros((0, len(ENTRY_PARTS), OUTPUTS), np.float32)
        table = CategoryTable.of(np.zeros(0, ENTRY), filters, entry_limit(settings.category_megabytes, 4), 0)
        layers = Layer.empty(settings.max_nodes, 1.0), Layer.empty(settings.max_nodes, 0.3)
        correlated = layers[0].head.correlated + WIDTH
        stack = Head.empty(CORRELATED_INPUTS, 0.02).widened(VOTERS)
        stack.weights[0, BY_TREES] = _FIRST_TREE_WEIGHT
        heads = Head.empty(correlated, 1.0), Head.empty(correlated, 0.02), stack
        drift_test = new_drift_test(_TESTED_LABELS, settings.warning_alpha, settings.drift_alpha)
        records = labels, progress, first_spreads(labels), np.zeros(0, AMOUNT), first_columns()
        return cls(*records, table, layers, *heads, Window.empty(), Forest.empty(), drift_test)

    def fitted_to(self, fields: Fields) -> "Model":
        """With the encoder's inputs, and a column for each of its text fields."""
        inputs = len(fields.inputs)
        columns, added = with_text_columns(self.columns, fields, int(self.labels["learned"][0]))
        layers = self.layers[0].widened(inputs), self.layers[1].widened(inputs)
        features = OWN_FEATURES + layers[0].head.size
        stack = self.stack.widened(VOTERS + COLUMN_WIDTH * len(columns))
        for place in added:
            reset_features(stack, VOTERS + COLUMN_WIDTH * place, VOTERS + COLUMN_WIDTH * (place + 1))
        return self._replace(
            amounts=grown(self.amounts, (inputs,)),
            columns=columns,
            layers=layers,
            quick=self.quick.widened(features),
            spread=self.spread.widened(features),
            stack=stack,
            window=self.window.widened(inputs),
            forest=self.forest.widened(inputs),
        )

    def reset_input(self, column: int) -> None:
        """Its columns end. `fitted_to` starts the one that the new field may need."""
        feature = OWN_FEATURES + len(self.layers[0].taken) + 1 + column
        for head in (self.quick, self.spread):
            reset_features(head, feature, feature + 1)
        for part in (*self.layers, self.window):
            part.reset_input(column)
        self.amounts[column] = 0
        ended = (self.columns["left"] == column) | (self.columns["right"] == column)
        self.columns["left"][ended] = self.columns["right"][ended] = NONE


class Workspace(NamedTuple):
    """The row in hand."""

    fields: Fields
    terms: Terms
    growth: GrowthSpace
    features: Floats32  # of the quick head and the spread's head
    now: Floats32  # a line of saved outputs, with what the model says now
    arrival: Floats32  # another, with what it said when the row arrived
    unsaved: Floats  # what the quick head and the trees say now
    gaps: Ints  # the inputs for which the trees need other rows' values
    bridged: Floats32  # the row's values, with those
    logarithms: Floats32  # the multiplicative layer's inputs

    @classmethod
    def of(cls, model: Model, fields: Fields) -> "Workspace":
        line = HEADER + padded(model.stack.size)
        arrays = (aligned_zeros((size,), np.float32) for size in (len(model.quick.work), line, line))
        features, now, arrival = arrays
        terms = Terms.of(model.columns, len(fields.inputs))
        values = fields.values
        by_input = np.zeros(len(values), np.int64), np.zeros_like(values), np.zeros_like(values)
        growth = GrowthSpace.of(model.window)
        return cls(fields, terms, growth, features, now, arrival, np.zeros(2), *by_input)


class Context(NamedTuple):
    """What a call of the kernel needs besides the model."""

    min_nodes: int
    max_nodes: int
    trees: bool
    generator: Keys
    log: Any  # as `segment.new_log` makes it
