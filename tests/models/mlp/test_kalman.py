import numpy as np
import pytest

from driftline.models import ADL, SGDMLP, KalmanMLP
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.errors import BadInputError
from driftline.models.mlp.layer_filter import Covariance, FilterSettings, correct
from tests.models.named import named
from tests.models.streams import flipping, plane, play


def matrix_of(triangle, pending):
    """P, with the update that is waiting."""
    lower = np.zeros((len(pending), len(pending)))
    lower[np.tril_indices(len(pending))] = triangle
    return lower + np.tril(lower, -1).T - np.outer(pending, pending)


def weights_of(learner):
    return learner.snapshot()["network"]["weights"]


def gradient(weights, features, labels):
    """The mean gradient of the cross-entropy, in plain numpy."""
    inputs = np.column_stack([np.ones(len(labels)), features])
    nodes = np.column_stack([np.ones(len(labels)), np.maximum(inputs @ weights["hidden"], 0)])
    powers = np.exp(nodes @ weights["head"])
    errors = (powers / powers.sum(axis=1, keepdims=True) - np.eye(2)[labels]) / len(labels)
    return {
        "hidden": inputs.T @ (errors @ weights["head"][1:].T * (nodes[:, 1:] > 0)),
        "head": nodes.T @ errors,
    }


@pytest.fixture
def trained():
    """An `sgd` of one unscaled feature, and more rows for it."""
    features, labels = plane(400)
    features, labels[:2] = features[:, :1], (0, 1)
    learner = SGDMLP(nodes=6, batch=20, rate=0.1, scaling="none").partial_fit(features[:200], labels[:200])
    return learner, features[200:], labels[200:]


def test_sgd_steps_down_the_mean_gradient(trained):
    learner, features, labels = trained
    before = weights_of(learner)
    after = weights_of(learner.partial_fit(features[:20], labels[:20]))
    for part, slope in gradient(before, features[:20], labels[:20]).items():
        np.testing.assert_allclose(after[part], before[part] - 0.1 * slope, atol=1e-6)


def test_the_papers_filter_is_algorithm_1(trained):
    model, features, labels = trained
    learner = KalmanMLP.continuing(model, filter="paper", batch=20, rate=0.1, calibration=100)
    weights = weights_of(model)
    variance = {part: abs(slope) for part, slope in gradient(weights, features[:100], labels[:100]).items()}
    for first in range(100, 200, 20):
        for part, slope in gradient(
            weights, features[first : first + 20], labels[first : first + 20]
        ).items():
            measured, total = weights[part] - 0.1 * slope, variance[part] + abs(slope)
            gain = variance[part] / np.where(total > 0, total, 1)
            weights[part] = weights[part] + gain * (measured - weights[part])
            variance[part] *= 1 - gain
    for part, actual in weights_of(learner.partial_fit(features, labels)).items():
        np.testing.assert_allclose(actual, weights[part], atol=1e-6)
        assert abs(actual - weights_of(model)[part]).max() > 1e-3


def test_after_its_warm_up_the_papers_filter_keeps_the_first_concept():
    features, labels = flipping(8_000, every=4_000)
    settings = {"filter": "paper", "warm_up": 3_000, "calibration": 500, "batch": 4}
    learner = KalmanMLP(**settings)
    played = play(learner, features, labels)
    assert (
        played.accuracy(3_000, 4_000) > 95
        and (learner.predict(features[:1_000]) == labels[:1_000].astype(str)).mean() > 0.95
    )
    again = play(
        KalmanMLP(**settings),
        features,
        labels,
        sizes=[7, 999],
        between=lambda it: learner_from_snapshot(it.snapshot()),
    )
    np.testing.assert_array_equal(again.probabilities, played.probabilities)


def test_only_a_fixed_network_of_the_same_shape_can_be_continued(trained):
    model, features, _ = trained
    np.testing.assert_array_equal(
        KalmanMLP.continuing(model).predict_proba(features), model.predict_proba(features)
    )
    with pytest.raises(BadInputError, match="keeps its own nodes"):
        KalmanMLP.continuing(model, nodes=7)
    with pytest.raises(BadInputError, match="cannot continue from adl"):
        KalmanMLP.continuing(ADL())


def test_the_layer_filter_agrees_with_plain_numpy():
    random, tuning = np.random.default_rng(0), FilterSettings(step=10.0, noise=0.5, process_noise=0.01)
    weights, covariance = np.zeros((70, 3), np.float32), Covariance.empty().widened(70)
    expected, variance = np.zeros((70, 3)), np.eye(70)
    for _ in range(200):
        inputs, errors = random.standard_normal(70, np.float32), random.standard_normal(3, np.float32)
        correct(weights, covariance, inputs, errors, np.empty(70, np.float32), tuning)
        variance += 0.01 * (np.eye(70) - variance)
        gain = variance @ inputs / (inputs @ variance @ inputs + 0.5 * 70)
        expected -= 10 * np.outer(gain, errors)
        variance -= np.outer(gain, variance @ inputs)
    np.testing.assert_allclose(weights, expected, atol=1e-3)
    np.testing.assert_allclose(matrix_of(*covariance), variance, atol=1e-5)


@pytest.mark.parametrize("rows", [200_000, pytest.param(5_000_000, marks=pytest.mark.soak)])
def test_covariances_stay_finite_and_positive_with_constant_and_duplicated_columns(rows):
    learner = KalmanMLP()
    for seed in range(rows // 100_000):
        features, labels = plane(100_000, seed=seed)
        features = np.column_stack([features, features[:, 0], features[:, 0], np.full(len(labels), 3.0)])
        learner.partial_fit(features, labels ^ (np.random.default_rng(seed).random(len(labels)) < 0.05))
        for covariance in learner.snapshot()["network"]["filter"]["covariances"]:
            eigenvalues = np.linalg.eigvalsh(matrix_of(**covariance))
            assert 1e-4 < eigenvalues.min() <= eigenvalues.max() < 1.01
    assert (learner.predict(features) == labels).mean() > 0.95


def test_huge_unscaled_inputs_still_give_probabilities():
    features, labels = plane(3_000)
    for kind in (KalmanMLP, SGDMLP, ADL):
        assert np.isfinite(play(kind(scaling="none"), 1e9 * (1 + features), labels).probabilities).all()


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_a_concept_that_returns_is_recalled(noise):
    features, labels = flipping(12_000, every=3_000)
    played = play(KalmanMLP(), features, labels ^ (np.random.default_rng(1).random(12_000) < noise))
    assert [version // 100 for version in played.versions("drift")] == [30, 60, 90]
    assert [version // 300 for version in played.versions("concept_recalled")] == [20, 30]
    assert len(played.versions("warning")) >= 3


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_heavy_label_noise_hides_at_most_one_of_three_changes_and_invents_none(seed):
    features, labels = flipping(12_000, every=3_000)
    played = play(KalmanMLP(), features, labels ^ (np.random.default_rng(seed).random(12_000) < 0.2))
    drifts = [version // 100 for version in played.versions("drift")]
    assert len(drifts) >= 2 and set(drifts) <= {30, 60, 90}
    assert played.versions("concept_recalled")


def test_stored_concepts_stop_at_their_cap():
    learner = KalmanMLP(max_concepts=2)
    features, _ = plane(6_000, width=6)
    played = play(learner, features, features[np.arange(6_000), np.arange(6_000) // 1_000] > 0)
    assert len(played.versions("drift")) == 5
    assert len(learner.snapshot()["network"]["filter"]["concepts"]) == 2


@pytest.mark.soak
def test_accuracy_on_mnist_drift(data_dir):
    played = play(KalmanMLP(), *named("mnist-drift"), label_batch=10)
    assert played.accuracy() >= 91.5
    assert np.mean([played.accuracy(first, first + 1_000) for first in (30_000, 40_000, 50_000)]) >= 89
    assert (len(played.versions("drift")), len(played.versions("concept_recalled"))) == (5, 3)


@pytest.mark.parametrize("rows", [10_000, pytest.param(70_000, marks=pytest.mark.soak)])
def test_plain_mnist_gives_no_drift(data_dir, rows):
    assert not play(KalmanMLP(), *named("mnist", limit=rows), label_batch=10).versions("drift")
