from itertools import combinations, pairwise

import numpy as np
import pytest

from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.builtin.generators import (
    RECURRING_BLOCK,
    RECURRING_CONCEPTS,
    RECURRING_ORDER,
)
from driftline.pipeline.datasets.settings import SourceSettings
from tests.pipeline.datasets.reading import read


def arrays(name, **settings):
    arrivals = open_arrivals(SourceSettings(name, **settings))
    parts = list(arrivals)
    y = np.array([label == "1" for part in parts for label in part.labels.labels])
    assert arrivals.total_rows == len(y)
    return np.concatenate([part.features.rows.values for part in parts]).reshape(len(y), -1), y


def plane(x, y):
    """Whether each row is on the positive side of a least-squares plane."""
    x = np.c_[x, np.ones(len(x))]
    weights = np.linalg.lstsq(x, y - 0.5)[0]
    return lambda rows: rows @ weights[:-1] + weights[-1] > 0


@pytest.mark.parametrize("name", ["sea", "hyperplane", "recurring"])
def test_a_shorter_stream_is_a_prefix_and_the_seed_decides_it(name):
    long, short = read(name, limit=5000, seed=3), read(name, chunk_rows=700, limit=4200, seed=3)
    assert (short.records, short.labels) == (long.records[:4200], long.labels[:4200])
    assert read(name, limit=5, seed=4).records != long.records[:5]


def test_sea_has_the_papers_thresholds_and_noise_and_goes_on():
    assert len(arrays("sea")[1]) == 100_000
    x, y = arrays("sea", limit=112_500)
    thresholds = np.repeat([8, 9, 7, 9.5, 8, 9, 7, 9.5, 8], 12_500)
    noise = (y != (x[:, 0] + x[:, 1] <= thresholds)).reshape(9, -1).mean(axis=1)
    assert noise[[0, 1, 2, 3, 8]] == pytest.approx(0.1, abs=0.01)
    assert not noise[4:8].any()


def test_the_hyperplane_turns():
    x, y = arrays("hyperplane")
    assert x.shape == (120_000, 4)
    early = plane(x[:2000], y[:2000])
    assert np.mean(early(x[2000:4000]) == y[2000:4000]) > 0.91
    assert np.mean(early(x[60_000:62_000]) == y[60_000:62_000]) < 0.85


def test_recurring_concepts_are_curved_conflict_and_follow_their_order():
    x, y = arrays("recurring")
    assert sum(a != b for a, b in pairwise(RECURRING_ORDER)) >= 10
    truths = np.array([rule(x) for rule in RECURRING_CONCEPTS])
    current = truths[np.repeat(RECURRING_ORDER, RECURRING_BLOCK), np.arange(len(y))]
    assert np.mean(current != y) == pytest.approx(0.02, abs=0.003)
    assert all(np.mean(a == b) < 0.6 for a, b in combinations(truths, 2))
    assert all(np.mean(plane(x, truth)(x) == truth) < 0.88 for truth in truths)
