"""A linear function of some features, whose weights are the state of a Kalman filter."""

from typing import NamedTuple, Self

import numpy as np

from driftline.models.kalman_adl.head_filter import TAIL_SHARE, correct, forget
from driftline.models.kalman_adl.stored.limits import read_covariances, read_floats
from driftline.models.numeric.arrays import Floats, Floats32
from driftline.models.numeric.growing import grown
from driftline.models.numeric.jit import inlined, inner_kernel
from driftline.models.numeric.simd import WIDTH, broadcast, lane_sum, load, padded
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored

LARGEST_SUM = 1e15  # far beyond what labels of at most a million units lead to
_EARLY_NOISE = 2.5


class Head(NamedTuple):
    weights: Floats32  # [1, feature]
    covariance: Floats32
    tail: Floats32  # a variance for each feature beyond the covariance
    work: Floats32
    error: Floats  # one number
    size: int  # the features, without padding
    correlated: int  # the most that the covariance may cover; whole vectors
    first_variance: float

    @classmethod
    def empty(cls, correlated: int, first_variance: float) -> Self:
        weights, covariance, tail = (np.zeros(shape, np.float32) for shape in ((1, 0), (0, 0), 0))
        return cls(weights, covariance, tail, tail, np.zeros(1), 0, correlated, first_variance)

    def widened(self, size: int) -> "Head":
        """For this many features. The new ones come last."""
        if size == self.size:
            return self
        width = padded(size)
        full = min(width, self.correlated)
        head = self._replace(
            weights=grown(self.weights, (1, width)),
            covariance=grown(self.covariance, (full, full)),
            tail=grown(self.tail, (width - full,)),
            work=grown(self.work, (width,)),
            size=size,
        )
        reset_features(head, self.size, width)
        return head

    def state(self) -> Tree:
        full = min(self.size, self.correlated)
        return {
            "weights": self.weights[0, : self.size],
            "covariance": self.covariance[:full, :full],
            "tail": self.tail[: self.size - full],
        }

    def restore(self, stored: Stored) -> None:
        """Fill a head of the right size."""
        full = min(self.size, self.correlated)
        self.weights[0, : self.size] = read_floats(
            stored["weights"], self.size, least=-LARGEST_SUM, most=LARGEST_SUM
        )
        self.covariance[:full, :full] = read_covariances(stored["covariance"], full)
        self.tail[: self.size - full] = read_floats(stored["tail"], self.size - full, least=0.0, most=100.0)


@inlined
def reset_features(head: Head, first: int, last: int) -> None:
    """Make these features new: no weight, and nothing known of it."""
    for feature in range(first, last):
        if feature < len(head.covariance):
            forget(head.weights, head.covariance, feature, head.first_variance)
        else:
            head.weights[0, feature] = 0.0
            head.tail[feature - len(head.covariance)] = TAIL_SHARE * head.first_variance


@inner_kernel
def ask_head(head: Head, features: Floats32) -> float:
    sums = broadcast(0.0)
    for j in range(0, len(features), WIDTH):
        sums += load(head.weights, 0, j) * load(features, j)
    return float(lane_sum(sums))


@inner_kernel
def train_head(
    head: Head, features: Floats32, error: float, curvature: float, noise: float, age: float, variety: float
) -> None:
    """`error` is the log likelihood's slope. A `variety` of 0 moves the weights alone, as a revision should.

    The first labels were learned around poor weights. Noise that dies away with `age` lets the filter get over them.
    """
    noise = variety * (noise + _EARLY_NOISE * head.first_variance / (age + 20.0) ** 2)
    head.error[0] = -error
    correct(head.weights, head.covariance, head.tail, features, head.error, curvature, noise, head.work)


@inner_kernel
def add_doubt(head: Head, variance: float) -> None:
    for feature in range(len(head.covariance)):
        head.covariance[feature, feature] += variance
    for feature in range(len(head.tail)):
        head.tail[feature] += TAIL_SHARE * variance
