import numpy as np
import pytest

from driftline.models.detectors.redundancy import mici_ratio

FIRST, OTHER = np.random.default_rng(0).random((2, 500, 1), np.float32)


def test_the_ratio_is_the_smaller_eigenvalue_over_the_smaller_variance():
    mixed = FIRST + OTHER
    covariance = np.cov(FIRST[:, 0], mixed[:, 0])
    expected = np.linalg.eigvalsh(covariance)[0] / covariance.diagonal().min()
    assert mici_ratio(FIRST, mixed) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("second", "ratio"),
    [(FIRST, 0), (FIRST / 3 + 1, 0), (1 - FIRST, 1), (OTHER, 1), (0 * FIRST, 1)],
    ids=["same", "in step", "opposed", "unrelated", "still"],
)
def test_only_outputs_that_move_together_are_redundant(second, ratio):
    assert mici_ratio(FIRST, second) == pytest.approx(ratio, abs=0.08)
