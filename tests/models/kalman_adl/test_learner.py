"""What `kalman-adl` achieves as a whole. The checks that every learner passes are elsewhere."""

import json
from pathlib import Path

import numpy as np
import pytest

from driftline.models import SGDMLP, KalmanADL
from driftline.models.files import load_models
from driftline.pipeline.datasets.builtin.generators import RECURRING_BLOCK, RECURRING_ORDER
from tests.models.named import named
from tests.models.streams import flipping, plane, play

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.usefixtures("data_dir")
@pytest.mark.parametrize(
    ("source", "limit", "prompt", "late"),
    [
        ("electricity", None, 92.0, 76.0),
        ("weather", None, 80.5, 79.2),
        pytest.param("kddcup", 100_000, 99.8, 92.0, marks=pytest.mark.soak),
    ],
)
def test_accuracy_on_real_streams(source, limit, prompt, late):
    stream = named(source, limit=limit)
    for delay, least in ((0, prompt), (1_000, late)):
        assert np.mean([play(KalmanADL(seed), *stream, delay=delay).accuracy() for seed in range(3)]) >= least


@pytest.fixture(scope="module")
def recurring():
    return named("recurring")


@pytest.mark.parametrize("delay", [0, 1_000])
def test_a_concept_that_returns_is_recalled(recurring, delay):
    played = play(KalmanADL(), *recurring, delay=delay)
    changes = RECURRING_BLOCK * np.arange(1, len(RECURRING_ORDER))
    after = [played.accuracy(change + delay, change + delay + 500) for change in changes]
    assert np.mean(after[2:]) > np.mean(after[:2]) + 5
    for kind in ("drift", "layer_added"):
        assert (np.array(played.versions(kind)) // 250 * 250).tolist() == changes.tolist()
    recalls = np.array(played.versions("concept_recalled"))
    assert len(recalls) >= 7 and recalls.min() > changes[2]
    assert (recalls % RECURRING_BLOCK < 500 + delay).all(), "the trust in a recall waits for its labels"
    assert played.signals[-1][2] == 3 + len(set(RECURRING_ORDER)), "a frozen layer for each concept"


@pytest.mark.parametrize(
    "lesser",
    [SGDMLP(), KalmanADL(max_layers=3), KalmanADL(max_nodes=4), KalmanADL(filter=False)],
    ids=repr,
)
def test_depth_width_and_the_filter_each_pay_on_recurring_concepts(recurring, lesser):
    assert play(KalmanADL(), *recurring).accuracy() > play(lesser, *recurring).accuracy() + 0.2


def test_drifts_are_found_at_the_same_labels_however_late_they_come():
    stream = flipping(8_000, every=2_000)
    for delay in (0, 1_000):
        assert play(KalmanADL(), *stream, delay=delay).versions("drift") == [2_025, 4_025, 6_025]


def test_at_the_cap_a_new_layer_replaces_an_old_one():
    played = play(KalmanADL(max_layers=4), *flipping(8_000, every=2_000))
    changes = [(kind, layers) for kind, _, layers, _ in played.signals if kind.startswith("layer")]
    assert changes == [("layer_added", 4)] + [("layer_pruned", 3), ("layer_added", 4)] * 2


def test_nodes_grow_on_a_hard_concept_and_are_pruned_when_it_turns_to_noise():
    features, _ = plane(6_000)
    labels = np.where(np.arange(6_000) < 2_000, features[:, 0] * features[:, 1] > 0, plane(6_000, seed=1)[1])
    played = play(KalmanADL(min_nodes=1), features, labels)
    assert sum(version < 2_000 for version in played.versions("node_added")) > 9
    assert sum(version > 2_000 for version in played.versions("node_pruned")) > 0


@pytest.mark.parametrize("noise", [0.0, 0.2])
def test_a_stationary_stream_is_quiet(noise):
    features, labels = plane(200_000)
    played = play(KalmanADL(), features, labels ^ (np.random.default_rng(1).random(len(labels)) < noise))
    assert len(played.versions("drift")) == 0 and len(played.versions("warning")) <= 5
    assert len(played.signals) < 200


def test_a_rare_class_has_usable_probabilities_and_they_recover_from_its_drift():
    features, _ = plane(100_000, width=8)
    a, b, c, d = features.T[:4]
    chances = 1 / (1 + np.exp(6.9 - 1.3 * np.where(np.arange(len(a)) < 50_000, a + b, c - d)))
    labels = np.random.default_rng(1).random(len(a)) < chances
    assert labels.mean() == pytest.approx(0.005, abs=0.0005)
    learner = KalmanADL()
    said = play(learner, features, labels, delay=1_000).probabilities[:, learner.classes.index("True")]

    def log_loss(guess, span):
        return -np.log(np.where(labels, guess, 1 - guess)[span].clip(1e-15)).mean()

    assert log_loss(said, slice(1_001, None)) < log_loss(labels.mean(), slice(1_001, None))
    for settled in (slice(25_000, 50_000), slice(75_000, None)):
        prior, best = log_loss(labels.mean(), settled), log_loss(chances, settled)
        assert log_loss(said, settled) < (prior + best) / 2
        assert said[settled].mean() == pytest.approx(labels[settled].mean(), rel=0.2)


def test_probabilities_are_calibrated():
    features, _ = plane(30_000)
    labels = np.random.default_rng(1).random(30_000) < 1 / (1 + np.exp(-2 * features[:, 0] * features[:, 1]))
    learner = KalmanADL()
    said = play(learner, features, labels).probabilities[:, learner.classes.index("True")]
    for fifth in np.array_split(np.argsort(said), 5):
        assert said[fifth].mean() == pytest.approx(labels[fifth].mean(), abs=0.03)


@pytest.mark.parametrize("labels", [np.arange(3_000) % 7, np.arange(3_000) // 50 % 7], ids=["cycle", "runs"])
def test_the_order_of_labels_is_used_where_features_say_nothing(labels):
    features, _ = plane(3_000)
    assert play(KalmanADL(), features, labels).accuracy(1_000) > 97


def test_a_voter_that_is_right_only_once_the_label_is_in_earns_no_vote():
    random = np.random.default_rng(0)
    labels = np.repeat(random.integers(2, size=600), 50)
    features = random.normal(size=(len(labels), 2)) + labels[:, None]
    best = 100 * ((features.sum(axis=1) > 1) == labels)[10_000:].mean()
    assert play(KalmanADL(), features, labels, delay=1_000).accuracy(10_000) > best - 1.5


def test_the_neighbours_learn_a_chessboard():
    features = np.random.default_rng(0).random((5_000, 2))
    labels = (features * 6).astype(int).sum(axis=1) % 2
    assert play(KalmanADL(trees=False), features, labels).accuracy(2_000) > 88
    assert play(KalmanADL(memory=0, trees=False), features, labels).accuracy(2_000) < 75


def test_every_input_of_a_wide_row_counts():
    features, _ = plane(4_000, width=300)
    assert play(KalmanADL(), features, features.sum(axis=1) > 0).accuracy(3_000) > 85


def test_unscaled_inputs_cannot_overflow():
    features, labels = plane(2_000)
    played = play(KalmanADL(scaling="none"), features * [1, 1, 1e30, 1e-30], labels)
    assert np.isfinite(played.probabilities).all() and played.accuracy(1_000) > 90


@pytest.mark.parametrize("rows", [100_000, pytest.param(5_000_000, marks=pytest.mark.soak)])
def test_covariances_stay_finite_and_positive_with_constant_and_equal_columns(rows):
    learner, random = KalmanADL(), np.random.default_rng(0)
    for seed in range(rows // 25_000):
        features, labels = plane(25_000, seed=seed)
        features = np.c_[features, features[:, :2], -3 * features[:, 0], np.ones(25_000), np.zeros(25_000)]
        labels ^= random.random(25_000) < 0.1
        network = learner.partial_fit(features, labels).snapshot()["network"]
        for covariance in (*network["live"]["covariances"], network["ensemble"]["covariance"]):
            eigenvalues = np.linalg.eigvalsh(covariance.astype(float))
            assert (covariance == covariance.T).all() and 0 < eigenvalues[0] < eigenvalues[-1] < 200
    assert (learner.predict(features) == labels).mean() > 0.88


def test_a_model_file_of_the_first_release_answers_much_as_it_did_and_learns_on():
    [learner] = load_models(FIXTURES / "kalman-adl-1.model")
    recorded = json.loads((FIXTURES / "kalman-adl-1.json").read_text())
    np.testing.assert_allclose(learner.predict_proba(recorded["rows"]), recorded["probabilities"], atol=0.1)
    assert learner.structure().layers == 4
    assert play(learner, *plane(500, seed=9)).accuracy() > 85


def test_each_decile_of_scores_predicts_its_positives_at_one_in_a_thousand():
    random = np.random.default_rng(0)
    features, shop = random.normal(size=(200_000, 3)), random.integers(300, size=200_000)
    log_odds = -8.05 + 1.3 * features[:, 0] + 2 * (features[:, 1] > 2) + random.normal(size=300)[shop]
    labels = random.logistic(size=200_000) < log_odds
    assert labels.mean() == pytest.approx(0.001, abs=0.0002)
    learner, rows = KalmanADL(), [[*row, f"shop {n}"] for row, n in zip(features.tolist(), shop, strict=True)]
    said = play(learner, rows, labels, delay=1_000).probabilities[40_000:, learner.classes.index("True")]
    deciles = np.array_split(np.argsort(said), 10)
    # Against the true chances, since a decile has so few positives that their count is mostly noise.
    chances = 1 / (1 + np.exp(-log_odds[40_000:]))
    for decile in deciles:
        predicted, true = said[decile].sum(), chances[decile].sum()
        assert true / 1.5 <= predicted <= 1.5 * true or abs(predicted - true) <= np.sqrt(true)
    assert said[deciles[0]].mean() < 1e-4


def test_errors_that_come_in_bursts_are_not_drifts():
    features, labels = plane(60_000)
    noise = np.repeat(np.random.default_rng(1).uniform(0, 0.4, 200), 300)
    played = play(KalmanADL(), features, labels ^ (np.random.default_rng(2).random(60_000) < noise))
    assert sum(version > 10_000 for version in played.versions("drift")) <= 5
