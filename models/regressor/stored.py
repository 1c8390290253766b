"""The stored form of the model. Every value is checked before a kernel sees it."""

import numpy as np

from driftline.models.detectors.drift import recent_errors, restore_errors
from driftline.models.kalman_adl.categories.table import CategoryTable
from driftline.models.kalman_adl.stored.categories import read_entries, write_entries
from driftline.models.kalman_adl.stored.limits import LARGEST_COUNT, read_floats
from driftline.models.numeric.arrays import Records
from driftline.models.regressor.amounts import AMOUNT, AMOUNT_LIMITS
from driftline.models.regressor.effects import (
    COLUMN,
    ENTRY_PARTS,
    FIRST_TEXT,
    MAX_COLUMNS,
    NONE,
    OUTPUTS,
    PRIOR_LIMITS,
)
from driftline.models.regressor.fields import Fields
from driftline.models.regressor.heads import LARGEST_SUM
from driftline.models.regressor.labels import LABEL_LIMITS, LABELS
from driftline.models.regressor.quantiles import SPREAD_LIMITS, SPREADS
from driftline.models.regressor.settings import RegressorSettings
from driftline.models.regressor.state import PROGRESS, PROGRESS_LIMITS, Model
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_RECORDS = ("labels", "progress", "spreads", "amounts", "columns")
_PARTS = ("quick", "spread", "stack", "window", "forest")
_NEVER_NEGATIVE = ("precision", "recent_counts")


def write_model(model: Model) -> Tree:
    filters = model.table.filters[: model.table.used]
    return {
        **{name: columns_of(getattr(model, name)) for name in _RECORDS},
        **{name: getattr(model, name).state() for name in _PARTS},
        "layers": [layer.state() for layer in model.layers],
        "entries": write_entries(model.table),
        "filters": {name: filters[:, part] for part, name in enumerate(ENTRY_PARTS)},
        "evicted": model.table.evicted,
        "errors": recent_errors(model.drift_test),
    }


def read_model(stored: Stored, settings: RegressorSettings, fields: Fields, version: int) -> Model:
    limits = LABEL_LIMITS | {"learned": (version, version), "started": (1, version)}
    labels = stored["labels"].columns(LABELS, 1, **limits)
    stored["labels"].require(
        abs(labels["origin"][0]) < 1e18 * labels["unit"][0], "must have a unit that a float64 can tell"
    )
    model = Model.start(labels, settings)
    model = model._replace(
        progress=stored["progress"].columns(PROGRESS, 1, **PROGRESS_LIMITS),
        spreads=stored["spreads"].columns(SPREADS, 1, **SPREAD_LIMITS),
        amounts=stored["amounts"].columns(AMOUNT, len(fields.inputs), **AMOUNT_LIMITS),
        columns=_read_columns(stored["columns"], len(fields.inputs)),
        table=_read_table(stored, model.table.limit, version),
    ).fitted_to(fields)
    for name in _PARTS:
        getattr(model, name).restore(stored[name])
    for layer, part in zip(model.layers, stored["layers"].items(2, 2), strict=True):
        layer.restore(part)
    restore_errors(model.drift_test, stored["errors"])
    return model


def _read_columns(stored: Stored, inputs: int) -> Records:
    count = len(stored["left"].array(np.int64, None))
    stored.require(FIRST_TEXT <= count <= MAX_COLUMNS, f"cannot have {count} items")
    limits = dict.fromkeys(("since", "age"), (0, LARGEST_COUNT)) | dict.fromkeys(
        ("left", "right"), (NONE, inputs - 1)
    )
    return stored.columns(
        COLUMN,
        count,
        priors=PRIOR_LIMITS,
        usual=(-LARGEST_SUM, LARGEST_SUM),
        unknown=(0, 2),
        mean_squares=(0, 1e200),
        **limits,
    )


def _read_table(stored: Stored, limit: int, version: int) -> CategoryTable:
    entries = read_entries(stored["entries"], version)
    stored["entries"].require(len(entries) <= limit, "must fit in category_megabytes")
    parts = [
        read_floats(
            stored["filters"][name],
            len(entries),
            OUTPUTS,
            least=0.0 if name in _NEVER_NEGATIVE else -LARGEST_SUM,
            most=LARGEST_SUM,
        )
        for name in ENTRY_PARTS
    ]
    return CategoryTable.of(entries, np.stack(parts, axis=1), limit, stored["evicted"].integer())
