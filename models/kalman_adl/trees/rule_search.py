"""The search for a rule that explains the newest row of the long-term window, the *seed*.

Among the latest rows, it adds one condition at a time that the seed meets: a category, or a range of a number.
Each is the one that leaves the strongest *evidence*: the log likelihood ratio of a Poisson count, of the rows that
have the seed's label against those that the long-term trees expect to.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.kalman_adl.trees.features import CODE, INPUT, KINDS
from driftline.models.kalman_adl.trees.forest import Forest
from driftline.models.kalman_adl.trees.rules import CONDITIONS, RULE, Rule
from driftline.models.kalman_adl.trees.window import Window
from driftline.models.numeric.arrays import Floats32, Records
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, lane_min, load, maximum, store, where_less
from driftline.models.numeric.simd_math import log

FEW_HITS, MANY_HITS = 96, 384  # rows of the seed's label, by which a search reaches back
SEARCHED_ROWS = 8_000  # at most
_UNBOUNDED = 3e37
# A range ends at the value of a row of the seed's label, so many such rows away from the seed.
_RANKS = np.array([0, 1, 2, 3, 4, 5, 6, 8, 11, 15, 21, 29, 40, 55, 75, MANY_HITS])
_UNSAMPLED = 0.1  # expected rows that the window may have left out
_CHOICE = 1.0  # the evidence that a further condition must add, and a range besides
_ENOUGH_EVIDENCE, _LEAST_RATIO, _LEAST_RATE = 12.0, 20.0, 0.2
_LUCKY_HITS, _DOUBTED_ROWS = 2.0, 8.0  # what a rule's first rate allows for its having been picked from many
_SAME_BURST = 16.0  # labels between the arrivals of two rows

Places = NDArray[np.uint16]  # of rows in the window


class RuleSpace(NamedTuple):
    """Scratch arrays."""

    rule: Records  # one RULE
    rows: Places  # newest first
    hits: Floats32  # [3, hit]: their values, the rank of each, and the values in order
    lanes: Floats32  # [4, lane]: lows and highs, and the observed and expected rows from each low on

    @classmethod
    def empty(cls) -> Self:
        rows, values = np.zeros(SEARCHED_ROWS, np.uint16), np.zeros((3, MANY_HITS + WIDTH), np.float32)
        return cls(np.zeros(1, RULE), rows, values, np.zeros((4, WIDTH), np.float32))


@inner_kernel
def find_rule(forest: Forest, window: Window, chances: Floats32, hits: int, space: RuleSpace) -> bool:
    """Whether `space.rule` is worth keeping. `chances` are the forest's for the seed's label, by row."""
    rule, rows = space.rule[0], space.rows[: _list_latest(window, hits, space.rows)]
    seed, evidence = rows[0], 0.0
    rule.conditions, rule.label = 0, window.labels[seed]
    for n in range(CONDITIONS):  # unused ones are stored too, and must not depend on the last search
        rule.sources[n], rule.lows[n], rule.highs[n] = 0, 0.0, 0.0
    for n in range(CONDITIONS):
        most, low, high, best = evidence + _CHOICE * (n > 0), 0.0, 0.0, -1
        for feature in range(len(forest.sources)):
            kind = forest.sources[feature] % KINDS
            if kind in (CODE, INPUT):
                found = _best_condition(window, feature, kind == CODE, rows, chances, space)
                if found[0] - _CHOICE * (kind == INPUT) > most:
                    most, best = found[0] - _CHOICE * (kind == INPUT), feature
                    evidence, low, high = found
        if best < 0:
            break
        rule.sources[n], rule.lows[n], rule.highs[n], rule.conditions = best, low, high, n + 1
        rows = rows[: _keep_meeting(window, rule, n, rows)]
    _widen(rule, _count(window, rule.label, rows, chances)[0])
    rows = space.rows[: _list_latest(window, hits, space.rows)]
    for n in range(rule.conditions):
        rows = rows[: _keep_meeting(window, rule, n, rows)]
        rule.sources[n] = forest.sources[rule.sources[n]]
    _, separate, expected, since_first = _count(window, rule.label, rows, chances)
    rule.hits, rule.rows = separate - _LUCKY_HITS, since_first + _DOUBTED_ROWS
    is_sure = _evidence(separate, expected + _UNSAMPLED) > _ENOUGH_EVIDENCE + _CHOICE * rule.conditions
    return bool(
        is_sure and separate > _LEAST_RATIO * (expected + _UNSAMPLED) and rule.hits > _LEAST_RATE * rule.rows
    )


@inner_kernel
def _evidence(observed: float, expected: float) -> float:
    return observed * math.log(observed / expected) - (observed - expected) if observed > expected else 0.0


@inner_kernel
def _list_latest(window: Window, hits: int, places: Places) -> int:
    """Returns how many."""
    count, row = 0, window.added[0] % window.limit
    label = window.labels[(row or window.limit) - 1]
    for _ in range(min(window.added[0], window.limit, len(places))):
        row = (row or window.limit) - 1
        if window.weights[row] > 0.0:
            places[count] = row
            count, hits = count + 1, hits - (window.labels[row] == label)
            if hits == 0:
                break
    return count


@inner_kernel
def _keep_meeting(window: Window, rule: Rule, n: int, rows: Places) -> int:
    """Returns how many meet a condition. Until the search ends, its source is a feature of the window."""
    count = 0
    for row in rows:
        rows[count] = row
        count += rule.lows[n] <= window.values[rule.sources[n], row] <= rule.highs[n]
    return count


@inner_kernel
def _count(window: Window, label: int, rows: Places, chances: Floats32) -> tuple[float, float, float, float]:
    """The hits; those that came apart, as a burst is one event; the expected ones; and the rows since the first."""
    hits = separate = expected = weights = since_first = 0.0
    last_arrival = -math.inf
    for row in rows:
        expected, weights = expected + window.weights[row] * chances[row], weights + window.weights[row]
        if window.labels[row] == label:
            hits, separate = hits + 1.0, separate + (abs(window.arrivals[row] - last_arrival) > _SAME_BURST)
            last_arrival, since_first = window.arrivals[row], weights
    return hits, separate, expected, since_first


@inner_kernel
def _widen(rule: Rule, hits: float) -> None:
    """A few rows span less than the range that they come from."""
    for n in range(rule.conditions):
        if rule.lows[n] > -_UNBOUNDED and rule.highs[n] < _UNBOUNDED:
            margin = (rule.highs[n] - rule.lows[n]) / hits
            rule.lows[n] = max(rule.lows[n] - margin, -_UNBOUNDED)
            rule.highs[n] = min(rule.highs[n] + margin, _UNBOUNDED)


@inner_kernel
def _best_condition(
    window: Window, feature: int, is_code: bool, rows: Places, chances: Floats32, space: RuleSpace
) -> tuple[float, float, float]:
    """Its evidence, and its two ends."""
    values, label, own = (
        window.values[feature],
        window.labels[rows[0]],
        float(window.values[feature, rows[0]]),
    )
    if is_code:
        observed = expected = 0.0
        for row in rows:
            if values[row] == own:
                observed += window.labels[row] == label
                expected += window.weights[row] * chances[row]
        return _evidence(observed, expected + _UNSAMPLED), own, own
    lanes = space.lanes
    _choose_ends(values, window.labels, rows, space)
    lows, highs = load(lanes, 0, 0), load(lanes, 1, 0)
    hits_from = hits_above = expected_from = expected_above = broadcast(0.0)
    for row in rows:
        is_from, is_above = where_less(values[row], lows, 0.0, 1.0), where_less(highs, values[row], 1.0, 0.0)
        is_hit, share = np.float32(window.labels[row] == label), window.weights[row] * chances[row]
        hits_from, hits_above = hits_from + is_from * is_hit, hits_above + is_above * is_hit
        expected_from, expected_above = expected_from + is_from * share, expected_above + is_above * share
    store(hits_from, lanes, 2, 0)
    store(expected_from, lanes, 3, 0)
    best = 0.0, own, own
    for low in range(WIDTH):
        hits = lanes[2, low] - hits_above
        widened = maximum(lanes[3, low] - expected_above, 0.0) * (1.0 + 2.0 / hits) + _UNSAMPLED
        evidences = where_less(widened, hits, hits * log(hits / widened) - (hits - widened), 0.0)
        most = -float(lane_min(0.0 - evidences))
        if most > best[0]:
            best = most, float(lanes[0, low]), float(lane_min(where_less(evidences, most, math.inf, highs)))
    return best


@inner_kernel
def _choose_ends(values: Floats32, labels: NDArray[np.uint16], rows: Places, space: RuleSpace) -> None:
    """Fill in the lanes of lows and highs."""
    hits, ranks, ordered = space.hits[0], space.hits[1], space.hits[2]
    own, label, count, below, equal = values[rows[0]], labels[rows[0]], 0, 0, 0
    for row in rows:
        hits[count] = values[row]
        count += labels[row] == label
    for first in range(0, count, WIDTH):  # sorting by counts needs no branches
        some, lesser = load(hits, first), broadcast(0.0)
        for hit in range(count):
            lesser += where_less(hits[hit], some, 1.0, 0.0)
        store(lesser, ranks, first)
        store(-math.inf, ordered, first)
    for hit in range(count):
        ordered[int(ranks[hit])] = hits[hit]
        below, equal = below + (hits[hit] < own), equal + (hits[hit] == own)
    for hit in range(1, count):  # equal values have one rank
        ordered[hit] = max(ordered[hit], ordered[hit - 1])
    for lane in range(WIDTH):
        low, high = below - _RANKS[lane], below + equal - 1 + _RANKS[lane]
        space.lanes[0, lane] = ordered[low] if low >= 0 else -_UNBOUNDED
        space.lanes[1, lane] = ordered[high] if high < count else _UNBOUNDED
