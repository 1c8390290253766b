"""Regression trees whose sum gives each class a score.

Each tree is complete: node n has the children 2n + 1 and 2n + 2. The second takes the values that are above the
node's threshold by no more than the feature's *reach*. That is 1 for a code, and has no limit for a number.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from driftline.models.base.segment import softmax
from driftline.models.kalman_adl.trees.features import CODE, KINDS, TreeRow, pick_features
from driftline.models.numeric.arrays import Floats, Floats32, Ints, Records
from driftline.models.numeric.growing import aligned_zeros, grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, Vector, broadcast, load, padded, permute, store, where_less

TREES, DEPTH = 64, 5
LEAVES = 1 << DEPTH
NO_SPLIT = 2e37  # a threshold above every value
_LEAST_CHANCE = 1e-6
_FREQUENT = 0.01  # a category's share of the labels
_FIRST_RATE, _LONG_TERM_RATE = 0.15, 0.16

Boosting = Any  # one record of BOOSTING
BOOSTING = np.dtype(
    [
        ("grown", "<i8"),  # trees so far
        ("waiting", "<i8"),  # rows that have entered the window since the last tree
        ("rate", "<f8"),  # the share of a Newton step that a new tree takes
        ("slope", "<f8"),  # of the log likelihood by the scale of the trees, summed since the last tree
        ("squares", "<f8"),  # of that slope, likewise
        ("span", "<f8"),  # the labels that the window stood for, at the last tree
    ]
)


class Forest(NamedTuple):
    boosting: Records  # one BOOSTING
    features: Floats32  # [node, tree], like the next
    thresholds: Floats32
    leaves: Floats32  # [tree, leaf, class]
    strengths: Floats  # per tree, the loss that it accounts for
    biases: Floats32  # per class
    sources: Ints  # per feature, like the next two
    reaches: Floats32  # in whole vectors; see `goes_second`
    feature_gains: Floats  # what its splits gained, summed with a decay
    is_long_term: bool

    @classmethod
    def empty(cls, long_term: bool) -> Self:
        boosting, nodes = np.zeros(1, BOOSTING), (LEAVES - 1, TREES)
        boosting["rate"] = _LONG_TERM_RATE if long_term else _FIRST_RATE
        return cls(
            boosting=boosting,
            features=aligned_zeros(nodes, np.float32),
            thresholds=grown(np.zeros((0, 0), np.float32), nodes, NO_SPLIT),
            leaves=np.zeros((TREES, LEAVES, 0), np.float32),
            strengths=np.zeros(TREES),
            biases=np.zeros(0, np.float32),
            sources=np.zeros(0, np.int64),
            reaches=np.zeros(0, np.float32),
            feature_gains=np.zeros(0),
            is_long_term=long_term,
        )

    def widened(self, wanted: Ints, classes: int) -> "Forest":
        """With a feature for each of these sources. The new ones come last."""
        sources = np.concatenate([self.sources, wanted[~np.isin(wanted, self.sources)]])
        unseen = (
            self.biases.max(initial=0.0) - math.log(self.boosting["span"][0] + 1)
            if self.is_long_term
            else 0.0
        )
        return self._replace(
            leaves=grown(self.leaves, (TREES, LEAVES, classes)),
            biases=grown(self.biases, (classes,), unseen),
            sources=sources,
            reaches=grown(
                np.where(sources % KINDS == CODE, 1.0, np.inf).astype(np.float32), (padded(len(sources)),)
            ),
            feature_gains=grown(self.feature_gains, sources.shape),
        )


@inner_kernel
def ask_trees(forest: Forest, row: TreeRow, learned: int, start: Floats32, output: Floats) -> None:
    """Give probabilities, after `read_sources`. The recent forest corrects those of `start`."""
    sum_trees(forest, row, learned, output)
    scores_to_chances(forest, start, output)


@inner_kernel
def scores_to_chances(forest: Forest, start: Floats32, output: Floats) -> None:
    """In place, after `sum_trees`."""
    for c in range(len(output)):
        output[c] += forest.biases[c] if forest.is_long_term else log_chance(start[c])
    softmax(output, len(output))


@inner_kernel
def record_outcome(boosting: Boosting, start: Floats32, said: Floats32, label: int, weight: float) -> None:
    """Note whether trees of a larger scale would have predicted this row better."""
    slope = 0.0
    for c in range(len(said)):
        slope += ((c == label) - said[c]) * (log_chance(said[c]) - log_chance(start[c]))
    boosting.slope += weight * slope
    boosting.squares += slope * slope


@inner_kernel
def log_chance(chance: np.float32) -> float:
    return math.log(max(chance, np.float32(_LEAST_CHANCE)))


@inner_kernel
def goes_second(value: np.float32, threshold: np.float32, reach: np.float32) -> bool:
    return bool((value > threshold) & (value - threshold <= reach))


@inner_kernel
def sum_trees(forest: Forest, row: TreeRow, learned: int, scores: Floats) -> None:
    """Leaves the forest's features in `row.values`."""
    pick_features(row, forest.sources, _FREQUENT * learned if forest.is_long_term else math.inf)
    trees = min(forest.boosting[0].grown, TREES)
    for first in range(0, trees, WIDTH):
        store(0.0, row.nodes, first)
    for level in range(DEPTH):
        for first in range(0, trees, WIDTH):  # within a level, so that no step waits for the last
            store(_descend(forest, level, first, load(row.nodes, first), row.values), row.nodes, first)
    for c in range(len(scores)):
        total = np.float32(0.0)
        if is_negated(c, len(scores)):
            total -= np.float32(scores[0])
        else:
            for tree in range(trees):
                total += forest.leaves[tree, np.uint32(row.nodes[tree]), c]
        scores[c] = total


@inner_kernel
def is_negated(c: int, classes: int) -> bool:
    """Of two classes, the second has the first's errors and leaves, negated."""
    return c == 1 and classes == 2


@inner_kernel
def _descend(forest: Forest, level: int, first: int, nodes: Vector, values: Floats32) -> Vector:
    """A step down in each of a vector of trees. A level's nodes, numbered from 0, are all read, without branches."""
    feature = threshold = value = reach = passed = broadcast(0.0)
    for node in range((1 << level) - 1, (2 << level) - 1):
        feature = where_less(nodes, passed, feature, load(forest.features, node, first))
        threshold = where_less(nodes, passed, threshold, load(forest.thresholds, node, first))
        passed += 1.0
    for at in range(0, len(forest.reaches), WIDTH):
        value = where_less(feature, 0.0, value, permute(load(values, at), feature))
        reach = where_less(feature, 0.0, reach, permute(load(forest.reaches, at), feature))
        feature -= WIDTH
    is_within = where_less(reach, value - threshold, 0.0, 1.0)
    return nodes + nodes + where_less(threshold, value, is_within, 0.0)
