"""Seeded streams with known drift. They go on for as long as they are read."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.pipeline.datasets.examples import Examples

SEA_BLOCK = 12_500
SEA_THRESHOLDS = (8.0, 9.0, 7.0, 9.5)
SEA_ROWS = 2 * len(SEA_THRESHOLDS) * SEA_BLOCK

HYPERPLANE_ROWS = 120_000

RECURRING_BLOCK = 6_000
RECURRING_ORDER = (0, 1, 2, 0, 1, 2, 1, 0, 2, 1, 0, 2)
RECURRING_ROWS = len(RECURRING_ORDER) * RECURRING_BLOCK

TRIPS_BLOCK = 10_000
TRIPS_ROWS = 4 * TRIPS_BLOCK

_DRAWN_ROWS = 4096


def sea(seed: int) -> Iterator[Examples]:
    """Street and Kim's concepts, in the form that the ADL paper used. The third feature is irrelevant."""
    for rows, uniform, noise in _draws(seed, width=3):
        x = 10 * uniform
        threshold = np.take(SEA_THRESHOLDS, rows // SEA_BLOCK % len(SEA_THRESHOLDS))
        noisy = (rows % SEA_ROWS < SEA_ROWS // 2) & (noise < 0.1)
        yield _examples(x, (x[:, 0] + x[:, 1] <= threshold) ^ noisy)


def hyperplane(seed: int) -> Iterator[Examples]:
    """A plane through the middle of the unit cube, whose weights swing slowly. 5% of labels are flipped."""
    phases = np.random.default_rng(seed).uniform(0, 2 * np.pi, 4)
    for rows, x, noise in _draws(seed, width=4):
        weights = 1 + 0.5 * np.sin(2 * np.pi * rows[:, None] / HYPERPLANE_ROWS + phases)
        yield _examples(x, ((weights * (x - 0.5)).sum(axis=1) > 0) ^ (noise < 0.05))


def _wave(x: Floats) -> Flags:
    return x[:, 1] > 0.7 * np.sin(np.pi * x[:, 0])


def _bowl(x: Floats) -> Flags:
    return x[:, 1] < 1.5 * x[:, 2] ** 2 - 0.5


def _saddle(x: Floats) -> Flags:
    return x[:, 3] + 0.4 * x[:, 0] > 1.5 * x[:, 0] * x[:, 2]


RECURRING_CONCEPTS: tuple[Callable[[Floats], Flags], ...] = (_wave, _bowl, _saddle)


def recurring(seed: int) -> Iterator[Examples]:
    """Three curved boundaries in [-1, 1]⁴ that replace each other at once. 2% of labels are flipped."""
    for rows, uniform, noise in _draws(seed, width=4):
        x = 2 * uniform - 1
        concept = np.take(RECURRING_ORDER, rows % RECURRING_ROWS // RECURRING_BLOCK)
        yield _examples(x, np.choose(concept, [rule(x) for rule in RECURRING_CONCEPTS]) ^ (noise < 0.02))


def trips(seed: int) -> Iterator[Examples]:
    """A trip's minutes. A long one varies more, and in every second block roadworks slow the rush hours."""
    for rows, uniform, noise in _draws(seed, width=4):
        km, hour, rain, stops = (
            1 + 14 * uniform[:, 0] ** 2,
            24 * uniform[:, 1],
            uniform[:, 2] ** 4,
            1 + 3 * uniform[:, 3] // 1,
        )
        rush = np.exp(-((np.abs(hour - 12.5) - 4.5) ** 2) / 4) * (1 + 2 * (rows // TRIPS_BLOCK % 2))
        usual = 3 * stops + km * (2 + rain + rush)
        minutes = usual * (0.85 - 0.15 * np.log1p(-noise))  # with a long tail of late ones
        labels = list(map(repr, minutes.round(1).tolist()))
        yield Examples(np.column_stack([hour, rain, stops, km]), labels, ["hour", "rain", "stops", "km"])


def _draws(seed: int, width: int) -> Iterator[tuple[Ints, Floats, Floats]]:
    """Row numbers, uniform features, and one more uniform number a row for the label's noise."""
    # A child of the seed, so that a learner with the same seed draws other numbers.
    [random] = np.random.default_rng(seed).spawn(1)
    for first in count(0, _DRAWN_ROWS):
        drawn = random.random((_DRAWN_ROWS, width + 1))
        yield np.arange(first, first + _DRAWN_ROWS), drawn[:, :-1], drawn[:, -1]


def _examples(x: Floats, positive: Flags) -> Examples:
    return Examples(x, np.where(positive, "1", "0").tolist(), [f"x{i + 1}" for i in range(x.shape[1])])
