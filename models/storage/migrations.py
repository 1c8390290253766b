"""The schemas of the learners' shared parts and of `adl`, `kalman` and `sgd`, with their migrations.

To change a stored form, add a migration from the latest schema to the end of its list, and a model file
written by the release before it to tests/models/fixtures. A migration uses none of the learners' code or
constants, because those move on. A network's migrations also get its settings, inputs, classes and version.
"""

from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats32
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored, columns_of

FORMAT_1 = "format-1"  # the layout of the first release's saved outputs: [row, 1 + class, voter]


def _encoder_from_1(stored: Stored) -> Tree:
    _, _, lost_features, lost_categories, rows = stored["counts"].array(np.int64, 5).tolist()
    keys, sightings, scales = (
        stored["keys"].value,
        stored["sightings"].value,
        columns_of(stored["scales"].value),
    )
    places = sightings.nonzero()[0]
    scales |= {
        "typical_change": scales["stride"],
        "usual_change": scales["stride"],
        "outlier_run": scales["strays"].astype(np.int64),
        "small_run": np.zeros(len(keys), np.int64),
        "distinct": scales["distinct"].astype(np.int64),
    }
    return {
        "keys": keys,
        "last_seen": np.full(len(keys), rows, np.int64),
        "candidates": {
            "places": places,
            "keys": stored["candidates"].value[places],
            "sightings": sightings[places],
        },
        "rows": rows,
        "lost_features": lost_features,
        "lost_categories": lost_categories,
        "scales": scales,
    }


def errors_from_1(stored: Stored) -> Flags:
    """The outcomes in a drift test's window. Schema 1 held a ring of running totals."""
    totals, seen = stored["totals"].array(np.int64, None), stored["seen"].array(np.int64, 1, least=0).item()
    size = min(seen, len(totals) - 1)
    return np.asarray(np.diff(totals[(seen - size + np.arange(size + 1)) % len(totals)]) > 0)


def _adl_from_1(stored: Stored, settings: Any, inputs: int, classes: int, version: int) -> Tree:
    stack, chunk = stored["stack"].value, stored["chunk"].value
    nodes = stored["stack"]["nodes"].array(np.int64, None, least=1).tolist()
    layers = [
        {
            "weights": stack["weights"][layer, :count, : 1 + inputs + below],
            "head": stack["heads"][layer, :, : 1 + count],
            "trends": columns_of(stack["trends"][layer]),
        }
        for layer, (count, below) in enumerate(zip(nodes, [0, *nodes], strict=False))
    ]
    return {
        **{name: stored[name].value for name in ("votes", "warned", "sums", "era")},
        "layers": layers,
        "errors": errors_from_1(stored["errors"]),
        "chunk": {name: array[: version % settings.chunk] for name, array in chunk.items()},
    }


def adl_saved_from_1(saved: Stored) -> Floats32:
    """Each row's era, and 1 more than the class that was predicted."""
    old = saved.array(np.float32, None, None, 2)
    saved.require(old.shape[1] > 0, "must have a line for each class, and one more")
    sent = old[:, :, 0].copy()
    sent[:, 0] = 0.0
    return np.column_stack([old[:, 0, 1], sent.argmax(axis=1)]).astype(np.float32)


def _kalman_from_1(stored: Stored, settings: Any, *_: int) -> Tree:
    state = stored["filter"].value
    if settings.filter == "stream":
        old = state["watch"]
        state = {
            "covariances": state["covariances"],
            "concepts": state["concepts"],
            "retries": state["looks"],
            "cusum": columns_of(old["cusum"]),
            "before_drift": {"weights": old["calm"], "rate": old["calm_rate"].item()},
            "recent": {name: old[name] for name in ("inputs", "labels", "errors")},
        }
    return {"weights": stored["weights"].value, "filter": state}


MODEL_FILE = Schema("the model file")
LEARNER = Schema("the learner")
ENCODER = Schema("the encoder", [_encoder_from_1])
ADL_NETWORK = Schema("adl", [_adl_from_1])
KALMAN_NETWORK = Schema("kalman", [_kalman_from_1])
SGD_NETWORK = Schema("sgd")
