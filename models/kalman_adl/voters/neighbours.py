"""A memory of the latest labelled rows, whose nearest ones vote. It knows a new class from a single row.

Rows are dealt into 32 buckets, and each bucket offers its nearest. That needs no sorting, always finds the
very nearest, and finds most of the next few. With squared distances d = Σ w·(x − x′)², a neighbour weighs

    closeness = (least d + s) / (d + s),    s = mean d / 10

in the *wide* vote, and closeness⁶ in the *near* one. The relevances w are learned, as in neighbourhood
components analysis: they climb the log of the true class's share of a vote by closeness³.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Floats32, Ints, Keys
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inner_kernel
from driftline.models.numeric.randomness import uniform
from driftline.models.numeric.simd import (
    WIDTH,
    Vector,
    broadcast,
    lane_min,
    lane_sum,
    load,
    minimum,
    store,
    where_less,
)

_BUCKETS = 2 * WIDTH
_BLOCK = 2 * _BUCKETS  # places that are measured together
_MAX_AXES = 128  # further inputs are added onto these, in turn
_FAR = 1e12  # where the empty places lie, on the first axis
_SLACK = 0.1
_ALONE = 0.25  # a mean closeness below which the nearest row is far nearer than chance would have it
_RATE = 0.1
_RETURN = 1e-4  # of the relevances towards 1, so that an ignored input can come back


class Memory(NamedTuple):
    """Place n is in bucket n modulo the number of buckets."""

    points: Floats32  # [block, axis, place in the block]
    labels: NDArray[np.int16]  # per place
    relevances: Floats32  # per axis; their mean is 1

    @classmethod
    def empty(cls, rows: int) -> Self:
        points = np.full((-(-rows // _BLOCK), 1, _BLOCK), _FAR, np.float32)
        return cls(points, np.zeros(rows, np.int16), np.ones(1, np.float32))

    def widened(self, inputs: int) -> "Memory":
        axes = min(max(inputs, 1), _MAX_AXES)
        points = grown(self.points, (len(self.points), axes, _BLOCK))
        return Memory(points, self.labels, grown(self.relevances, (axes,), 1.0))


class Search(NamedTuple):
    """Scratch arrays for finding one row's neighbours."""

    point: Floats32  # per axis, like the next two
    stretches: Floats32  # the roots of the relevances
    stretched: Floats32  # the point times those
    closeness: Floats32  # per bucket, like the rest
    labels: Floats32
    rounds: Floats32  # the place of the bucket's nearest row, less the bucket's number
    places: Ints

    @classmethod
    def within(cls, memory: Memory) -> Self:
        point, stretches, stretched = np.zeros((3, len(memory.relevances)), np.float32)
        closeness, labels, rounds = np.zeros((3, _BUCKETS), np.float32)
        return cls(point, stretches, stretched, closeness, labels, rounds, np.zeros(_BUCKETS, np.int64))


@inner_kernel
def ask_neighbours(
    memory: Memory, search: Search, inputs: Floats32, learned: int, near: Floats32, wide: Floats32
) -> None:
    """Fill `near` and `wide` with each class's share of the two votes."""
    _locate(inputs, search.point)
    found, _ = _find(memory, search, learned)
    low, high = load(search.closeness, 0), load(search.closeness, WIDTH)
    near_low, near_high = _sixth(low), _sixth(high)
    near_total, wide_total = lane_sum(near_low + near_high) + 1e-30, lane_sum(low + high) + 1e-30
    for n in range(found):
        search.labels[n] = memory.labels[search.places[n]]
    for c in range(len(near)):
        is_low = where_less(_squared(load(search.labels, 0) - c), 0.5, 1.0, 0.0)
        is_high = where_less(_squared(load(search.labels, WIDTH) - c), 0.5, 1.0, 0.0)
        near[c] = lane_sum(is_low * near_low + is_high * near_high) / near_total
        wide[c] = lane_sum(is_low * low + is_high * high) / wide_total


@inner_kernel
def remember(
    memory: Memory, search: Search, inputs: Floats32, label: int, learned: int, generator: Keys
) -> None:
    """Keep a row in place of one of the oldest."""
    points, labels = memory.points, memory.labels
    _locate(inputs, search.point)
    # Each round of the buckets is shuffled, or classes that come in a cycle would each keep to their own.
    oldest = learned % len(labels)
    place = oldest - int((1 + oldest % _BUCKETS) * uniform(generator))
    labels[oldest] = labels[place]
    labels[place] = label
    block = points[oldest // _BLOCK]
    for axis in range(len(block)):
        block[axis, oldest % _BLOCK] = block[axis, place % _BLOCK]
        block[axis, place % _BLOCK] = search.point[axis]


@inner_kernel
def relabel(
    memory: Memory, search: Search, inputs: Floats32, previous: int, label: int, learned: int
) -> None:
    """Change the label of the remembered row that has these inputs, as nearly as their moving scales allow."""
    if learned == 0:
        return
    _locate(inputs, search.point)
    found, _ = _find(memory, search, learned)
    total, nearest = 0.0, -1
    for n in range(found):
        total += search.closeness[n]
        if search.closeness[n] > 0.99 and memory.labels[search.places[n]] == previous:
            nearest = search.places[n]
    if nearest >= 0 and total < _ALONE * found:
        memory.labels[nearest] = label


@inner_kernel
def learn_relevances(memory: Memory, search: Search, inputs: Floats32, label: int, learned: int) -> None:
    """Learn which inputs matter from a row that is not in the memory yet."""
    if learned >= _BUCKETS:
        _locate(inputs, search.point)
        found, scale = _find(memory, search, learned)
        _climb(memory, search.point, search.places, search.closeness[:found], scale, label)


@inner_kernel
def _sixth(value: Vector) -> Vector:
    cube = value * value * value
    return cube * cube


@inner_kernel
def _locate(inputs: Floats32, point: Floats32) -> None:
    for axis in range(len(point)):
        point[axis] = 0.0
    for i in range(len(inputs)):
        point[i % _MAX_AXES] += inputs[i]


@inner_kernel
def _find(memory: Memory, search: Search, learned: int) -> tuple[int, float]:
    """Fill in the neighbours of the search's point. How many there are, and closeness's numerator."""
    rows = min(learned, len(memory.labels))
    found = min(rows, _BUCKETS)
    low, high = _scan(memory, search, rows)
    for n in range(found):
        search.places[n] = int(search.rounds[n]) + n
    total = lane_sum(where_less(low, _FAR, low, 0.0) + where_less(high, _FAR, high, 0.0))
    slack = _SLACK * total / found
    scale = lane_min(minimum(low, high)) + slack
    store(where_less(low, _FAR, scale / (low + slack), 0.0), search.closeness, 0)
    store(where_less(high, _FAR, scale / (high + slack), 0.0), search.closeness, WIDTH)
    return found, scale


@inner_kernel
def _scan(memory: Memory, search: Search, rows: int) -> tuple[Vector, Vector]:
    """The least distance in the low buckets and in the high ones. Fills in their rounds."""
    points, stretches, stretched = memory.points, search.stretches, search.stretched
    for axis in range(len(stretches)):
        stretches[axis] = np.sqrt(memory.relevances[axis])
        stretched[axis] = stretches[axis] * search.point[axis]
    low = high = broadcast(math.inf)
    low_rounds = high_rounds = first = broadcast(0.0)
    for block in range(-(-rows // _BLOCK)):
        a = b = c = d = broadcast(1e-9)
        for axis in range(len(stretches)):
            stretch, here = stretches[axis], stretched[axis]
            a += _squared(stretch * load(points, block, axis, 0) - here)
            b += _squared(stretch * load(points, block, axis, WIDTH) - here)
            c += _squared(stretch * load(points, block, axis, 2 * WIDTH) - here)
            d += _squared(stretch * load(points, block, axis, 3 * WIDTH) - here)
        for lows, highs in ((a, b), (c, d)):
            low_rounds, low = where_less(lows, low, first, low_rounds), minimum(lows, low)
            high_rounds, high = where_less(highs, high, first, high_rounds), minimum(highs, high)
            first += _BUCKETS
    store(low_rounds, search.rounds, 0)
    store(high_rounds, search.rounds, WIDTH)
    return low, high


@inner_kernel
def _squared(gaps: Vector) -> Vector:
    return gaps * gaps


@inner_kernel
def _climb(
    memory: Memory, point: Floats32, places: Ints, closeness: Floats32, scale: float, label: int
) -> None:
    points, labels, relevances = memory.points, memory.labels, memory.relevances
    total = right = 0.0
    for n in range(len(closeness)):
        total += closeness[n] ** 3
        right += closeness[n] ** 3 * (labels[places[n]] == label)
    share, pulls = right / total, closeness
    for n in range(len(pulls)):
        # The derivative of log(share + 0.1) by this neighbour's distance.
        pulls[n] = (
            3.0 * closeness[n] ** 4 * (share - (labels[places[n]] == label)) / (total * scale * (share + 0.1))
        )
    mean = 0.0
    for axis in range(len(point)):
        slope = np.float32(0.0)
        for n in range(len(pulls)):
            block, place = divmod(np.uint32(places[n]), np.uint32(_BLOCK))
            slope += pulls[n] * (points[block, axis, place] - point[axis]) ** 2
        step = min(max(_RATE * float(slope) * math.sqrt(relevances[axis] * len(point)), -0.5), 0.5)
        relevances[axis] *= 1.0 + step * (1.0 + step * (0.5 + step / 6.0))  # about exp(step)
        mean += relevances[axis] / len(point)
    for axis in range(len(point)):
        relevances[axis] = (1.0 - _RETURN) * relevances[axis] / mean + _RETURN
