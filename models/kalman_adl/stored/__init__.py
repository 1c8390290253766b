"""The stored form of `kalman-adl`: logical arrays, without padding or constants, checked when they are read.

To change it, add a migration to `migrations`. Each reader fills the arrays of a model that has its sizes already.
"""

import math

import numpy as np

from driftline.models.detectors.drift import recent_errors, restore_errors
from driftline.models.kalman_adl.dormancy import PART_NAMES
from driftline.models.kalman_adl.ensemble import POOLED, VOTING, Ensemble
from driftline.models.kalman_adl.saved import CLOCK_PERIOD
from driftline.models.kalman_adl.settings import KalmanADLSettings
from driftline.models.kalman_adl.state import PROGRESS, ModelState
from driftline.models.kalman_adl.stored import categories, layers, trees, voters
from driftline.models.kalman_adl.stored.limits import LARGEST, LARGEST_COUNT, read_covariances, read_floats
from driftline.models.kalman_adl.voters.frozen_layers import NONE
from driftline.models.numeric.arrays import Records
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_STORED_PROGRESS = [name for name in PROGRESS.names or () if name != "learned"]  # that is the model's version


def write_model(model: ModelState, settings: KalmanADLSettings) -> Tree:
    progress, ensemble, rare = model.progress[0], model.ensemble, model.rare_tests
    return {
        "progress": {name: progress[name].item() for name in _STORED_PROGRESS},
        "live": layers.write_live(model.live, model.training, settings.max_nodes),
        "copies": layers.write_copies(model.copies, settings.max_nodes),
        "frozen": layers.write_frozen(model.frozen, settings.max_nodes),
        "neighbours": voters.write_memory(model.memory, progress["learned"]),
        "history": voters.write_history(model.history),
        "categories": categories.write(model.columns, model.table),
        "trees": trees.write(model.forest, model.window),
        "long_term": trees.write(model.long_forest, model.long_window),
        "rules": columns_of(model.rules),
        "ensemble": {
            "losses": ensemble.losses[VOTING],
            "powers": ensemble.powers[0, POOLED],
            "covariance": ensemble.covariance[np.ix_(POOLED, POOLED)],
            "unused_variance": float(ensemble.covariance[-1, -1]),
        },
        "gains": dict(zip(PART_NAMES, model.gains.tolist(), strict=True)),
        "errors": recent_errors(model.drift_test),
        "bursts": columns_of(model.bursts),
        "rare": {
            "misses": recent_errors(rare.misses),
            "gaps": recent_errors(rare.gaps),
            "dispersions": columns_of(rare.dispersions),
            "gap": float(rare.gap[0]),
        },
    }


def read_model(
    stored: Stored, settings: KalmanADLSettings, inputs: int, classes: int, learned: int
) -> ModelState:
    """A part that is absent is new since the model was stored, and starts empty."""
    model = ModelState.empty(settings)
    if part := stored.get("categories"):
        columns, table = categories.read(part, classes, learned)
        model = model._replace(columns=columns, table=table)
    model = model.widened(inputs, classes)
    _read_progress(stored["progress"], model, learned)
    layers.read_live(stored["live"], model.live, model.training, settings.max_nodes)
    layers.read_copies(stored["copies"], model.copies, settings.max_nodes)
    layers.read_frozen(stored["frozen"], model.frozen, settings.max_nodes)
    voters.read_memory(stored["neighbours"], model.memory, classes, learned)
    voters.read_history(stored["history"], model.history)
    numbers = max(inputs, len(model.columns))
    if part := stored.get("trees"):
        forest, window = trees.read(part, False, numbers, classes)
        model = model._replace(forest=forest, window=window)
    if part := stored.get("long_term"):
        forest, window = trees.read(part, True, numbers, classes)
        model = model._replace(long_forest=forest, long_window=window)
    if part := stored.get("rules"):
        model.rules[:] = trees.read_rules(part, numbers, classes)
    _read_ensemble(stored["ensemble"], model.ensemble)
    if part := stored.get("gains"):
        model.gains[:] = [part[name].number(-LARGEST, LARGEST) for name in PART_NAMES]
    restore_errors(model.drift_test, stored["errors"])
    _read_dispersions(stored["bursts"], model.bursts)
    if part := stored.get("rare"):
        restore_errors(model.rare_tests.misses, part["misses"])
        restore_errors(model.rare_tests.gaps, part["gaps"])
        _read_dispersions(part["dispersions"], model.rare_tests.dispersions)
        model.rare_tests.gap[0] = part["gap"].number(0.0)
    return model


def _read_dispersions(stored: Stored, own: Records) -> None:
    counts = dict.fromkeys(("blocks", "block_labels", "block_errors"), (0, LARGEST_COUNT))
    own[:] = stored.columns(
        own.dtype, len(own), **counts, last_error_rate=(0.0, 1.0), dispersion=(math.ulp(1.0), LARGEST)
    )
    stored.require((own["block_errors"] <= own["block_labels"]).all(), "has more errors than labels")


def _read_progress(stored: Stored, model: ModelState, learned: int) -> None:
    progress = model.progress[0]
    progress["learned"] = learned
    for name in ("next_warning_at", "next_recall_at", "searches", "searched_until", "last_pair"):
        progress[name] = stored[name].integer()
    progress["recalled"] = stored["recalled"].integer(NONE, len(model.frozen.led_at) - 1)
    progress["recall_lead"] = stored["recall_lead"].number(-LARGEST, LARGEST)
    progress["trust"] = stored["trust"].number(0.0, 1.0)
    progress["floor"] = stored["floor"].number(0.0, 1.0)
    progress["floor_information"] = stored["floor_information"].number(0.0)
    progress["usual_delay"] = stored["usual_delay"].number(0.0, CLOCK_PERIOD)
    progress["blend_share"] = stored["blend_share"].number(0.0, 1.0)
    progress["blend_information"] = stored["blend_information"].number(0.0)


def _read_ensemble(stored: Stored, ensemble: Ensemble) -> None:
    ensemble.losses[VOTING] = read_floats(stored["losses"], len(VOTING))
    ensemble.powers[0, POOLED] = read_floats(stored["powers"], len(POOLED))
    ensemble.covariance[np.ix_(POOLED, POOLED)] = read_covariances(stored["covariance"], len(POOLED))
    # The lanes beyond the pool's voters all have one variance, which counts in the trace that `age_pool` takes.
    if variance := stored.get("unused_variance"):
        np.fill_diagonal(ensemble.covariance[len(POOLED) :, len(POOLED) :], variance.number(0.0, 100.0))
