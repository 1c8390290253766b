"""The stored form of a forest, of the rows in its window, and of the rules."""

import numpy as np

from driftline.models.kalman_adl.stored.limits import LARGEST, LARGEST_COUNT, read_floats
from driftline.models.kalman_adl.trees.features import KINDS
from driftline.models.kalman_adl.trees.forest import BOOSTING, LEAVES, TREES, Forest
from driftline.models.kalman_adl.trees.rules import CONDITIONS, RULE, RULES
from driftline.models.kalman_adl.trees.window import Window
from driftline.models.numeric.arrays import Records
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of

_WIDEST = 3e37  # of a value or threshold, so that the gap between two is finite


def write(forest: Forest, window: Window) -> Tree:
    trees, rows = slice(forest.boosting["grown"][0]), slice(window.rows)
    return {
        "boosting": columns_of(forest.boosting),
        "features": forest.features.T[trees].astype(np.uint16),
        "thresholds": forest.thresholds.T[trees].copy(),
        "leaves": forest.leaves[trees],
        "strengths": forest.strengths[trees],
        "biases": forest.biases,
        "sources": forest.sources,
        "feature_gains": forest.feature_gains,
        "window": {
            "added": int(window.added[0]),
            "values": window.values[:, rows],
            "starts": window.starts[:, rows],
            "scores": window.scores[:, rows],
            "labels": window.labels[rows],
            "weights": window.weights[rows],
            "ids": window.ids[rows],
            "arrivals": window.arrivals[rows],
        },
    }


def read(stored: Stored, long_term: bool, numbers: int, classes: int) -> tuple[Forest, Window]:
    """`numbers` is how many inputs or columns there are, whichever is more."""
    sources = stored["sources"].array(np.int64, None, least=0, most=KINDS * max(numbers, 1) - 1)
    stored["sources"].require(len(np.unique(sources)) == len(sources), "must be distinct")
    forest, counts, sums = Forest.empty(long_term).widened(sources, classes), (0, LARGEST_COUNT), (0.0, 1e300)
    forest.boosting[:] = stored["boosting"].columns(
        BOOSTING, 1, grown=counts, waiting=counts, rate=(0.0, 1.0), squares=sums, span=sums
    )
    trees, features = min(forest.boosting["grown"][0], TREES), len(sources)
    forest.features.T[:trees] = stored["features"].array(np.uint16, trees, LEAVES - 1, most=features - 1)
    forest.thresholds.T[:trees] = read_floats(
        stored["thresholds"], trees, LEAVES - 1, least=-_WIDEST, most=_WIDEST
    )
    forest.leaves[:trees] = read_floats(stored["leaves"], trees, *forest.leaves.shape[1:])
    forest.strengths[:trees] = stored["strengths"].array(np.float64, trees, least=0.0)
    forest.biases[:] = read_floats(stored["biases"], classes)
    forest.feature_gains[:] = stored["feature_gains"].array(np.float64, features, least=0.0, most=1e30)
    return forest, _read_window(stored["window"], Window.empty().fitted_to(forest))


def _read_window(stored: Stored, empty: Window) -> Window:
    added = stored["added"].integer()
    window = empty.with_spare(added)
    window.added[0] = added
    rows, classes = window.rows, len(window.scores)
    window.values[:, :rows] = read_floats(
        stored["values"], len(window.values), rows, least=-_WIDEST, most=_WIDEST
    )
    window.starts[:, :rows] = read_floats(stored["starts"], len(window.starts), rows)
    window.scores[:, :rows] = read_floats(stored["scores"], classes, rows)
    window.labels[:rows] = stored["labels"].array(np.uint16, rows, most=classes - 1)
    window.weights[:rows] = read_floats(stored["weights"], rows, least=0.0, most=LARGEST)
    window.ids[:rows] = stored["ids"].array(np.uint64, rows)
    window.arrivals[:rows] = read_floats(stored["arrivals"], rows, least=-1e15, most=1e15)
    return window


def read_rules(stored: Stored, numbers: int, classes: int) -> Records:
    rules = stored.columns(
        RULE,
        RULES,
        conditions=(0, CONDITIONS if classes else 0),
        sources=(0, KINDS * max(numbers, 1) - 1),
        label=(0, max(classes - 1, 0)),
        hits=(0.0, 1e300),
    )
    in_use = rules[rules["conditions"] > 0]
    stored.require((in_use["hits"] < in_use["rows"]).all(), "must have more rows than hits")
    return rules
