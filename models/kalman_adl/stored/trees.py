"""The stored form of the trees that have been grown, and of the rows in their window."""

import numpy as np

from driftline.models.kalman_adl.stored.limits import LARGEST, LARGEST_COUNT, read_floats
from driftline.models.kalman_adl.trees.forest import BOOSTING, LEAVES, TREES, Forest, Window
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_WIDEST = 3e37  # of a value or threshold, so that the gap between two is finite


def write(forest: Forest, window: Window) -> Tree:
    trees, rows = slice(forest.boosting["grown"][0]), slice(window.added[0])
    return {
        "boosting": columns_of(forest.boosting),
        "features": forest.features[trees],
        "thresholds": forest.thresholds[trees],
        "leaves": forest.leaves[trees],
        "strengths": forest.strengths[trees],
        "feature_gains": forest.feature_gains,
        "window": {
            "added": int(window.added[0]),
            "values": window.values[:, rows],
            "starts": window.starts[:, rows],
            "scores": window.scores[:, rows],
            "labels": window.labels[rows],
            "weights": window.weights[rows],
        },
    }


def read(stored: Stored, forest: Forest, window: Window) -> None:
    forest.boosting[:] = stored["boosting"].columns(
        BOOSTING, 1, grown=(0, LARGEST_COUNT), rate=(0.0, 1.0), squares=(0.0, np.inf)
    )
    trees, features = min(forest.boosting["grown"][0], TREES), len(forest.feature_gains)
    forest.features[:trees] = stored["features"].array(np.uint16, trees, LEAVES - 1, most=features - 1)
    forest.thresholds[:trees] = read_floats(
        stored["thresholds"], trees, LEAVES - 1, least=-_WIDEST, most=_WIDEST
    )
    forest.leaves[:trees] = read_floats(stored["leaves"], trees, *forest.leaves.shape[1:])
    forest.strengths[:trees] = stored["strengths"].array(np.float64, trees, least=0.0)
    forest.feature_gains[:] = stored["feature_gains"].array(np.float64, features, least=0.0, most=1e30)
    _read_window(stored["window"], window)


def _read_window(stored: Stored, window: Window) -> None:
    window.added[0] = stored["added"].integer()
    rows, classes = min(window.added[0], len(window.labels)), len(window.scores)
    window.values[:, :rows] = read_floats(
        stored["values"], len(window.values), rows, least=-_WIDEST, most=_WIDEST
    )
    window.starts[:, :rows] = read_floats(stored["starts"], classes, rows)
    window.scores[:, :rows] = read_floats(stored["scores"], classes, rows)
    window.labels[:rows] = stored["labels"].array(np.uint16, rows, most=classes - 1)
    window.weights[:rows] = read_floats(stored["weights"], rows, least=1.0, most=LARGEST)
