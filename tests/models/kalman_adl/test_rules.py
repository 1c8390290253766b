"""The rules of `kalman-adl`, for new patterns of a rare class."""

import numpy as np
import pytest

from driftline.models import KalmanADL
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.kalman_adl.trees.rules import RULES
from driftline.models.storage.container import pack
from tests.models.streams import play

PATTERN = {"shop": "s3", "amount": 0.42, "hour": 0.81}


def payments(count, seed, pattern_rows=(), pattern_label=True):
    """1% are positive by chance alone."""
    random = np.random.default_rng(seed)
    shops, numbers = random.integers(10, size=count), random.random((count, 2))
    labels = (random.random(count) < 0.01).astype(int)
    for row in pattern_rows:
        shops[row], numbers[row], labels[row] = 3, random.normal([0.42, 0.81], 0.005), pattern_label
    rows = [{"shop": f"s{shop}", "amount": a, "hour": b} for shop, (a, b) in zip(shops, numbers, strict=True)]
    return rows, labels


@pytest.fixture(scope="module")
def trained():
    return KalmanADL().partial_fit(*payments(20_000, 0)).snapshot()


def rules_of(learner):
    return np.count_nonzero(learner.snapshot()["network"]["rules"]["conditions"])


def test_a_dozen_rows_make_a_rule_which_goes_when_the_pattern_ends():
    usual, with_pattern = payments(20_000, 0), payments(6_000, 1, range(499, 6_000, 500))
    near_misses, outside = [PATTERN | {"amount": 0.9}, PATTERN | {"hour": 0.1}], []
    learners = [KalmanADL(seed).partial_fit(*usual) for seed in range(3)]
    for learner in learners:
        assert rules_of(learner) == 0
        learner.partial_fit(*with_pattern)
        assert 0 < rules_of(learner) < 12, "each row after the first few may add one"
        assert learner.predict_proba([PATTERN])[0, 1] > 0.25
        outside.append(learner.predict_proba(near_misses)[:, 1].max())
    assert np.median(outside) < 0.05, "the window's sample may lack the rows that call for a third condition"
    learner = learners[0].partial_fit(*payments(4_000, 2, range(0, 4_000, 20), pattern_label=False))
    assert rules_of(learner) == 0 and learner.predict_proba([PATTERN])[0, 1] < 0.1


def test_a_frequent_pattern_leaves_room_for_the_rules_of_others():
    learner, most = KalmanADL().partial_fit(*payments(20_000, 0)), 0
    for seed in range(1, 8):
        most = max(most, rules_of(learner.partial_fit(*payments(4_000, seed, range(0, 4_000, 400)))))
    assert 0 < most < RULES


def test_one_burst_makes_no_rule(trained):
    learner = learner_from_snapshot(trained).partial_fit(*payments(3_000, 1, range(2_988, 3_000)))
    assert rules_of(learner) == 0


def test_rules_continue_bit_for_bit(trained):
    stream, learners = (
        payments(8_000, 1, range(499, 8_000, 500)),
        [learner_from_snapshot(trained) for _ in range(2)],
    )

    restored_rules = []

    def restore(learner):
        restored_rules.append(rules_of(learner))
        learners[1] = learner_from_snapshot(learner.snapshot())
        return learners[1]

    whole = play(learners[0], *stream, delay=100)
    in_parts = play(learners[1], *stream, delay=100, sizes=[1_001], between=restore)
    np.testing.assert_array_equal(whole.probabilities, in_parts.probabilities)
    assert any(restored_rules) and pack(learners[0].snapshot()) == pack(learners[1].snapshot())
