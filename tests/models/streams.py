"""Streams for the learners' tests, and a driver that plays one as the pipeline would."""

from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path

import numpy as np

from driftline.models.base.steps import NOT_REVISED, PREDICT, Steps
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import rows_of

# Files that releases wrote. Never make one anew: add another, with the answers that its models gave.
FIXTURES = Path(__file__).parent / "fixtures"


@dataclass
class Played:
    probabilities: np.ndarray  # per row, over the learner's final classes
    known: np.ndarray
    right: np.ndarray  # per row
    signals: list  # of (kind, version, layers, nodes)

    def accuracy(self, first=0, last=None):
        """In percent, over the rows that were answered."""
        return 100 * self.right[first:last][self.known[first:last] > 0].mean()

    def chances(self, learner, label):
        return self.probabilities[:, learner.classes.index(str(label))]

    def versions(self, kind):
        return [signal[1] for signal in self.signals if signal[0] == kind]


def play(learner, features, labels, *, delay=0, label_batch=1, sizes=(4096,), between=None, provisional=None):
    """Row t's label comes after row t + delay, in groups of `label_batch`. Calls take `sizes` steps in turn.

    `between` may replace the learner after each call. With `provisional` labels, a row gets that one halfway
    through its delay, and is revised at the end if it was wrong.
    """
    rows = as_rows(features)
    count = len(rows)
    both = np.asarray(labels if provisional is None else [*provisional, *labels]).astype(str)
    names, label = np.unique(both, return_inverse=True)
    names, early, label = names.tolist(), label[:count], label[-count:]
    due = (np.arange(count) // label_batch + 1) * label_batch - 1 + delay
    times = np.concatenate(
        [2 * np.arange(count), 2 * (due - (provisional is not None) * delay // 2) + 1, 2 * due + 1]
    )
    order = np.argsort(times, kind="stable")
    order = order[(order < 2 * count) | (early != label)[order % count]]
    step_rows, step_labels = order % count, np.concatenate([np.full(count, PREDICT), early, label])[order]
    previous = np.where(order < 2 * count, NOT_REVISED, early[step_rows])
    saved = np.zeros((count, 0), np.float32)
    probabilities, known, signals = np.zeros((count, 0)), np.zeros(count, int), []
    first, sizes = 0, cycle(sizes)
    while first < len(order):
        span = slice(first, first + next(sizes))
        row, asked = step_rows[span], step_rows[span][step_labels[span] == PREDICT]
        used = slice(row.min(), row.max() + 1)
        steps = Steps(rows[used], saved[used], row - used.start, step_labels[span], names)
        if provisional is not None:
            steps = replace(steps, previous=previous[span], ids=1 + np.arange(count, dtype=np.uint64)[used])
        outcome = learner.run(steps)
        if extra := len(learner.classes) - probabilities.shape[1]:
            probabilities = np.pad(probabilities, ((0, 0), (0, extra)))
        if extra := outcome.saved.shape[1] - saved.shape[1]:
            saved = np.pad(saved, ((0, 0), (0, extra)))
        saved[used], probabilities[asked], known[asked] = outcome.saved, outcome.probabilities, outcome.known
        signals += [(signal.kind, signal.version, signal.layers, signal.nodes) for signal in outcome.signals]
        learner = between(learner) if between else learner
        first = span.stop
    right = np.array(learner.classes)[probabilities.argmax(axis=1)] == np.array(names)[label]
    return Played(probabilities, known, right, signals)


def as_rows(features):
    if isinstance(features, Rows):
        return features
    return Rows.from_matrix(features) if isinstance(features, np.ndarray) else rows_of(features)


def plane(count, width=4, seed=0):
    """Normal features, and labels that the first two of them decide."""
    features = np.random.default_rng(seed).normal(size=(count, width))
    return features, (features[:, 0] + features[:, 1] > 0).astype(int)


def flipping(count, every, seed=0):
    """`plane`, with its labels turned round every so many rows."""
    features, labels = plane(count, seed=seed)
    return features, labels ^ (np.arange(count) // every % 2)


def mixed(count):
    """Numbers, text and missing values, with three classes and two drifts. The fixtures learned these rows."""
    numbers, shops = np.random.default_rng(7).normal(size=(count, 3)), np.arange(count) * 7 % 9
    records = [
        {"a": a, "b": 50 + 10 * b, "shop": f"s{shop}", "rare": c if c > 1 else None}
        for (a, b, c), shop in zip(numbers.tolist(), shops, strict=True)
    ]
    sides = (numbers[:, 0] + numbers[:, 1] + shops % 2 > 0.5) ^ (np.arange(count) // 1_500 == 1)
    return records, np.where(numbers[:, 2] > 1, 2, sides)


def purchases(count):
    """Two columns of ids, a small category and two numbers, of which a threshold matters. Fixtures learned these."""
    random = np.random.default_rng(11)
    effects, draws = random.normal(size=(2, 300)), random.random((count, 6))
    user, shop, (price, hour) = (300 * draws[:, 0]).astype(int), (40 * draws[:, 1]).astype(int), draws.T[2:4]
    records = [
        {"user": f"u{user[n]}", "shop": f"s{shop[n]}", "till": f"t{n % 3}", "price": price[n], "hour": hour[n]}
        for n in range(count)
    ]  # fmt: skip
    log_odds = effects[0, user] + effects[1, shop] + 3 * ((price > 0.7) & (hour < 0.5)) - 1
    return records, (draws[:, 4] < 1 / (1 + np.exp(-log_odds))).astype(int)
