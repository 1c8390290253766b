import numpy as np
import pytest

from driftline.models import ADL
from driftline.models.adl.votes import Votes
from driftline.pipeline.datasets.builtin.generators import RECURRING_BLOCK, RECURRING_ROWS
from tests.models.named import named
from tests.models.streams import flipping, plane, play

CHANGES = range(RECURRING_BLOCK, RECURRING_ROWS, RECURRING_BLOCK)


@pytest.fixture(scope="module")
def recurring():
    return [play(ADL(seed), *named("recurring", seed=seed)) for seed in range(3)]


@pytest.mark.parametrize(("source", "target"), [("electricity", 75), ("weather", 76), ("sea", 92.8)])
def test_accuracy_under_the_papers_protocol(source, target, request):
    if source != "sea":
        request.getfixturevalue("data_dir")
    stream = named(source)
    assert np.mean([play(ADL(seed), *stream, label_batch=500).accuracy() for seed in range(5)]) >= target


def test_nine_in_ten_abrupt_changes_are_signalled_within_1000_labels(recurring):
    drifts = [np.array(played.versions("drift")) for played in recurring]
    assert (
        np.mean([((at < found) & (found <= at + 1_000)).any() for found in drifts for at in CHANGES]) >= 0.9
    )


def test_nodes_and_layers_come_and_go(recurring):
    for played in recurring:
        assert played.versions("node_added") and played.versions("node_pruned")
        assert len(played.versions("layer_added")) >= 5 and len(played.versions("layer_pruned")) >= 2
        assert set(played.versions("layer_added")) <= set(played.versions("drift"))


def test_a_stationary_stream_gives_at_most_one_drift():
    features, labels = plane(200_000)
    flipped = np.random.default_rng(1).random(len(labels)) < 0.1
    assert len(play(ADL(), features, labels ^ flipped, sizes=[20_000]).versions("drift")) <= 1


def test_one_drift_gives_one_layer_even_with_late_labels():
    played = play(ADL(), *flipping(10_000, every=5_000), delay=2_000)
    assert played.versions("drift") == played.versions("layer_added") == [5_500]


def test_at_the_caps_a_drift_is_still_signalled_and_learned():
    learner = ADL(max_layers=1, max_nodes=3)
    played = play(learner, *flipping(10_000, every=5_000))
    assert played.versions("drift") and not played.versions("layer_added")
    assert max(signal[3] for signal in played.signals) == 3 and played.accuracy(8_000) > 95


def test_only_the_winning_layer_is_trained():
    features, labels = flipping(8_000, every=5_000)
    learner = ADL().partial_fit(features[:6_000], labels[:6_000])
    before = learner.snapshot()["network"]["layers"]
    after = learner.partial_fit(features[6_000:], labels[6_000:]).snapshot()["network"]["layers"]
    for part in ("weights", "head"):
        unchanged = [np.array_equal(old[part], new[part]) for old, new in zip(before, after, strict=True)]
        assert unchanged == [True, False]


def test_a_chunk_that_warned_also_trains_the_new_layer():
    features, labels = plane(3_000)
    labels[2_480:] ^= 1
    learner = ADL(warning_alpha=0.1, drift_alpha=1e-30)
    played = play(learner, features, labels)
    assert (played.versions("warning"), played.versions("drift")) == ([2_500], [3_000])
    assert learner.snapshot()["network"]["layers"][1]["trends"]["count"].tolist() == [1_000, 1_000]


def test_parameters_count_the_weights_in_use():
    for wiring in ("inputs", "paper"):
        learner = ADL(wiring=wiring).partial_fit(*flipping(6_500, every=5_000))
        layers, structure = learner.snapshot()["network"]["layers"], learner.structure()
        assert structure.layers == 2
        in_use = [np.count_nonzero(layer[part]) for layer in layers for part in ("weights", "head")]
        assert structure.parameters == sum(in_use)


@pytest.mark.parametrize("choice", ["wiring", "rate", "vote"])
def test_each_of_the_papers_choices_takes_effect_and_still_learns(choice):
    stream = flipping(10_000, every=5_000)
    ours, theirs = play(ADL(), *stream), play(ADL(**{choice: "paper"}), *stream)
    assert not np.array_equal(ours.probabilities, theirs.probabilities) and theirs.accuracy(8_000) > 90


def two_layers(paper):
    votes = Votes(paper)
    votes.add_layer()
    votes.add_layer()
    return votes


def outputs_right(*shares):
    """Of layers that are each right, and sure, on a share of 500 rows of class 0."""
    right = np.random.default_rng(0).random((len(shares), 500)) < np.array(shares)[:, None]
    return np.stack([right, ~right], axis=2).astype(float)


def test_the_better_layer_wins_and_an_old_one_can_win_again():
    votes, labels = two_layers(paper=False), np.zeros(500, np.int64)
    votes.score(outputs_right(0.7, 0.9), labels)
    assert votes.winner == 1 and votes.shares[1] > 0.99
    votes.score(outputs_right(0.9, 0.7), labels)
    assert votes.winner == 0


def test_the_papers_vote_follows_its_equations():
    votes = two_layers(paper=True)
    votes.score(np.array([[[1.0, 0.0]] * 2, [[0.0, 1.0]] * 2]), np.zeros(2, np.int64))
    expected = np.array([1.0, 0.5 * 0.999 * 0.998])
    np.testing.assert_allclose(votes.shares, expected / expected.sum())


def test_of_two_layers_that_agree_the_weaker_loses_its_vote_and_only_a_top_one_is_deleted():
    votes = two_layers(paper=False)
    votes.add_layer()
    votes.score(outputs_right(0.7, 0.8, 0.9), np.zeros(500, np.int64))
    same, other = outputs_right(0.5, 0.5)
    assert votes.redundant_layer(np.stack([same, other, same]), 0.05) == 0
    assert votes.redundant_layer(np.stack([same, other, 1 - same]), 0.05) is None
    assert (votes.remove_vote(0), votes.shares[0]) == (3, 0)
    assert (votes.remove_vote(2), votes.shares.tolist()) == (2, [0, 1])
