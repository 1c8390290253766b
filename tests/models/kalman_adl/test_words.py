"""The learners on free text and on sets."""

import numpy as np
import pytest

from driftline.models import KalmanADL
from driftline.models.base.reasons import run_with_reasons
from driftline.models.base.registry import BUILT_IN, create_learner, learner_from_snapshot
from driftline.models.inputs.tables import predict_then_learn, rows_of
from driftline.models.storage.container import pack
from tests.models.streams import plane, play


def articles(count, topics=4):
    """Texts of 5 to 40 words, a few of them common. Also their topics, and the best possible accuracy."""
    random = np.random.default_rng(0)
    rates = np.exp(0.8 * random.normal(size=(topics, 3_000))) / np.arange(10, 3_010)
    rates /= rates.sum(axis=1, keepdims=True)
    labels = random.integers(topics, size=count)
    drawn = [rates[label].cumsum().searchsorted(random.random(random.integers(5, 41))) for label in labels]
    best = np.array([np.log(rates[:, words]).sum(axis=1).argmax() for words in drawn])
    records = [{"text": " ".join(f"w{word}" for word in words)} for words in drawn]
    return records, labels, 100 * (best == labels).mean()


def tagged(count):
    """The label says whether one tag of 30 is there."""
    has = np.random.default_rng(0).random((count, 30)) < 0.3
    return [{"tags": [f"t{tag}" for tag in np.flatnonzero(row)]} for row in has], has[:, 7]


def test_topics_are_learned_from_late_labels_and_the_answers_are_calibrated():
    records, labels, best = articles(6_000)
    played = play(KalmanADL(), records, labels, delay=100)
    assert played.accuracy(4_000) > best - 4
    assert 100 * played.probabilities[4_000:].max(axis=1).mean() == pytest.approx(
        played.accuracy(4_000), abs=2
    )


def test_words_that_change_their_meaning_are_learned_anew():
    records, labels, best = articles(12_000, topics=2)
    assert play(KalmanADL(), records, labels ^ (np.arange(12_000) >= 5_000)).accuracy(10_000) > best - 8


def test_a_default_that_is_revised_does_not_count_against_its_words():
    records, labels, best = articles(6_000, topics=2)
    provisional = np.where(np.random.default_rng(1).random(6_000) < 0.5, 0, labels)
    assert play(KalmanADL(), records, labels, delay=200, provisional=provisional).accuracy(4_000) > best - 4


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_learner_learns_a_set_and_names_the_member_that_decides(name):
    records, labels = tagged(6_000)
    assert play(create_learner(name), records, labels).accuracy(5_000) > 97
    steps = predict_then_learn(rows_of(records, keep_texts=True), labels.astype(str).tolist())
    explained = labels & (np.arange(6_000) >= 5_900)
    found = run_with_reasons(create_learner(name), steps, 1, "True", explained)[1]
    assert {found[row][0][0] for row in np.flatnonzero(explained)} == {"tags: t7"}


def test_text_of_one_word_gets_what_longer_texts_have_taught():
    word = np.random.default_rng(0).integers(50, size=2_000)
    learner = KalmanADL().partial_fit([{"query": f"buy w{one} n{n}"} for n, one in enumerate(word)], word % 2)
    assert (learner.predict([{"query": f"w{one}"} for one in range(50)]) == np.arange(50) % 2).all()


def test_text_that_says_nothing_does_no_harm():
    (features, labels), (records, _, _) = plane(5_000), articles(5_000)
    both = [
        record | dict(zip("abcd", row, strict=True)) for record, row in zip(records, features, strict=True)
    ]
    assert (
        play(KalmanADL(), both, labels).accuracy(2_000)
        > play(KalmanADL(), features, labels).accuracy(2_000) - 1
    )


def test_endless_new_words_stay_within_the_table_however_the_steps_are_cut():
    word = np.random.default_rng(0).integers(100, size=4_000)
    records = [
        {"text": " ".join([f"w{one}", *(f"x{n}y{i}" for i in range(10))])} for n, one in enumerate(word)
    ]
    whole, restored = KalmanADL(category_megabytes=1), [KalmanADL(category_megabytes=1)]

    def restore(learner):
        restored.append(learner_from_snapshot(learner.snapshot()))
        return restored[-1]

    assert play(whole, records, word % 2).accuracy(3_000) > 99
    play(restored[0], records, word % 2, sizes=[3, 1_001], between=restore)
    entries = len(whole.snapshot()["network"]["categories"]["entries"]["key"])
    assert entries < 16_000 and entries + whole.structure().overflow["categories"] > 40_000
    assert pack(restored[-1].snapshot()) == pack(whole.snapshot())
