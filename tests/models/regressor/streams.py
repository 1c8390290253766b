"""Streams whose labels are numbers, and a driver that plays one as the pipeline would."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np

from driftline.models.base.steps import NOT_REVISED, PREDICT, Steps, number_labels
from driftline.models.numeric.growing import grown
from tests.models.streams import as_rows


@dataclass
class Played:
    outputs: np.ndarray  # per row, the expected value and the quantiles; NaN if there was no prediction
    labels: np.ndarray
    signals: list  # of (kind, version, layers, nodes)

    def rmse(self, first=0, last=None, truth=None):
        errors = self.outputs[:, 0] - (self.labels if truth is None else truth)
        return np.sqrt(np.mean(errors[first:last] ** 2))

    def coverage(self, rows):
        """In percent."""
        return 100 * ((self.outputs[:, 1] <= self.labels) & (self.labels <= self.outputs[:, 3]))[rows].mean()

    def versions(self, kind):
        return [signal[1] for signal in self.signals if signal[0] == kind]


def play(learner, features, labels, *, delay=0, sizes=(8192,), between=None, default=None):
    """Row t's label comes after row t + delay. Calls take `sizes` steps in turn, and `between` may replace the learner.

    With a `default`, each row is learned as that halfway through its delay, and revised at the end if need be.
    """
    rows, labels = as_rows(features), np.asarray(labels, float)
    count, early = len(labels), labels if default is None else np.full(len(labels), default)
    places, first_delay = 2 * np.arange(count), delay if default is None else delay // 2
    order = np.argsort(
        np.concatenate([places, places + 2 * first_delay + 1, places + 2 * delay + 1]), kind="stable"
    )
    order = order[(order < 2 * count) | (early != labels)[order % count]]
    step_rows = order % count
    step_labels = np.concatenate([np.full(count, PREDICT), number_labels(early), number_labels(labels)])[
        order
    ]
    previous = np.where(order < 2 * count, NOT_REVISED, number_labels(early)[step_rows])
    saved, outputs, signals = np.zeros((count, 0), np.float32), np.full((count, 4), np.nan), []
    first, sizes = 0, cycle(sizes)
    while first < len(order):
        span = slice(first, first + next(sizes))
        row, label = step_rows[span], step_labels[span]
        used = slice(row.min(), row.max() + 1)
        outcome = learner.run(Steps(rows[used], saved[used], row - used.start, label, (), previous[span]))
        if outcome.saved.shape[1] > saved.shape[1]:
            saved = grown(saved, (count, outcome.saved.shape[1]))
        saved[used], answered = outcome.saved, outcome.known > 0
        outputs[row[label == PREDICT][answered]] = outcome.probabilities[answered]
        signals += [(signal.kind, signal.version, signal.layers, signal.nodes) for signal in outcome.signals]
        learner, first = between(learner) if between else learner, span.stop
    return Played(outputs, labels, signals)


def curve(count, seed=0):
    """Four normal features, and labels with noise of deviation 1."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(count, 4))
    return features, 3 * features[:, 0] + 2 * np.abs(features[:, 1]) + random.normal(size=count)


def eventful(count=3_000):
    """Positive labels with a drift, and a number, categories and words that each turn up late."""
    features, labels = curve(count)
    records = [dict(zip("abcd", row, strict=True)) for row in features.tolist()]
    for row, record in enumerate(records):
        record["shop"] = f"shop{row % (1 + row // 200)}"
        record["late"] = 1.5 ** (row % 13) if row > 900 else None
        record["note"] = f"word{row % 5} and word{row % 11}" if row > 1_100 else None
    return records, 30 + np.where(np.arange(count) < 1_500, labels, -labels)


def conversions(count, rate=0.02, seed=0):
    """Records, labels that are mostly 0 and else skewed, and their expected values."""
    random = np.random.default_rng(seed)
    campaign, interest = random.integers(10, size=count), random.normal(size=count)
    chance = rate * np.linspace(0.2, 1.8, 10)[campaign] * np.exp(0.6 * interest - 0.18)
    labels = (random.random(count) < chance) * random.lognormal(np.log(80) - 0.32, 0.8, count)
    records = [
        {"campaign": f"c{c}", "interest": x}
        for c, x in zip(campaign.tolist(), interest.tolist(), strict=True)
    ]
    return records, labels, 80 * chance
