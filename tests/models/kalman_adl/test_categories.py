"""`kalman-adl` on columns of ids."""

from dataclasses import replace

import numpy as np
import pytest

from driftline.models import KalmanADL
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.files import load_models
from driftline.models.inputs.rows import category_cells, category_key, cell_identity, feature_key
from driftline.models.inputs.tables import rows_of
from driftline.models.kalman_adl.categories.columns import PACE, PRIOR
from driftline.models.storage.container import pack
from tests.models.streams import FIXTURES, play


def with_ids(**columns):
    return [dict(zip(columns, map(str, row), strict=True)) for row in zip(*columns.values(), strict=True)]


def tossed(log_odds, random):
    return random.logistic(size=len(log_odds)) < log_odds


def parameters(learner):
    """Of the text columns, in the order of their places."""
    columns = learner._model.columns
    return columns["parameters"][columns["left"] < 0]


def test_thousands_of_ids_are_learned_and_a_useless_column_gets_a_small_prior():
    random = np.random.default_rng(0)
    user, noise = random.integers(2_000, size=(2, 30_000))
    log_odds = 2 * random.normal(size=2_000)[user]
    labels, learner = tossed(log_odds, random), KalmanADL()
    played = play(learner, with_ids(user=user, noise=noise), labels, delay=100)
    assert played.accuracy(20_000) > 100 * ((log_odds > 0) == labels)[20_000:].mean() - 4
    useless, useful = np.sort(parameters(learner)[:, PRIOR])
    assert useful > 0.3 and useless < 0.03


def test_the_pace_is_learned():
    paces = []
    for wander in (0.0, 0.3):
        random = np.random.default_rng(0)
        effects = random.normal(size=100) + wander * random.normal(size=(300, 100)).cumsum(axis=0)
        learner = KalmanADL()
        play(learner, with_ids(shop=np.arange(30_000) % 100), tossed(effects.ravel(), random))
        paces.append(parameters(learner)[0, PACE] * parameters(learner)[0, PRIOR])
    assert paces[1] > 10 * paces[0]


def test_ids_decide_among_many_classes():
    random = np.random.default_rng(0)
    flight, usual = random.integers(1_000, size=12_000), random.integers(48, size=1_000)
    labels = np.where(random.random(12_000) < 0.8, usual[flight], random.integers(48, size=12_000))
    assert play(KalmanADL(), with_ids(flight=flight), labels, delay=100).accuracy(9_000) > 75


def test_the_one_pair_of_columns_that_matters_is_found():
    random = np.random.default_rng(0)
    columns = dict(zip("abcde", random.integers(20, size=(5, 20_000)), strict=True))
    pairs = random.integers(2, size=(20, 20))
    for left, right in ("ae", "bc"):
        labels = pairs[columns[left], columns[right]]
        assert play(KalmanADL(), with_ids(**columns), labels).accuracy(17_000) > 95


@pytest.mark.parametrize("delay", [0, 500])
def test_coin_tosses_cannot_be_predicted_from_ids(delay):
    random = np.random.default_rng(0)
    rows = with_ids(
        unique=range(10_000), user=random.integers(3_000, size=10_000), run=np.arange(10_000) // 20
    )
    assert 48 < play(KalmanADL(), rows, random.integers(2, size=10_000), delay=delay).accuracy() < 52


def test_one_off_ids_give_way_to_those_that_recur_however_the_steps_are_cut():
    user = np.random.default_rng(0).integers(500, size=20_000)
    rows = with_ids(user=user, order=range(20_000), session=range(20_000))
    whole, restored = KalmanADL(category_megabytes=1), [KalmanADL(category_megabytes=1)]

    def restore(learner):
        restored.append(learner_from_snapshot(learner.snapshot()))
        return restored[-1]

    played = play(whole, rows, user % 2)
    play(restored[0], rows, user % 2, sizes=[3, 7_001], between=restore)
    entries = len(whole.snapshot()["network"]["categories"]["entries"]["key"])
    assert entries < 16_000 and entries + whole.structure().overflow["categories"] > 40_000
    assert played.accuracy(15_000) > 99
    assert pack(restored[-1].snapshot()) == pack(whole.snapshot())


def ids_that_share_a_key(pairs):
    by_key = {}
    for number in range(100_000):
        by_key.setdefault(category_key("user", f"u{number}"), []).append(f"u{number}")
    return [ids[:2] for ids in by_key.values() if len(ids) > 1][:pairs]


def test_a_million_ids_are_told_apart():
    keys, values = category_cells(feature_key("user"), [f"u{number}" for number in range(1_000_000)])
    assert len(np.unique(cell_identity(keys, values))) == 1_000_000
    assert (values.astype(np.float32) == 1).all()


def test_ids_that_share_a_key_are_learned_apart():
    users = np.ravel(ids_that_share_a_key(200))
    drawn = np.random.default_rng(0).integers(400, size=8_000)
    assert play(KalmanADL(), with_ids(user=users[drawn]), drawn % 2).accuracy(6_000) > 99


def test_a_model_that_stored_only_keys_knows_its_ids_and_keeps_one_entry_for_each():
    """The fixture learned that each of 300 users has the class of its number's parity."""
    [learner] = load_models(FIXTURES / "ids-2.model")
    rows, labels = [{"user": f"u{number}"} for number in range(300)], np.arange(300) % 2
    for _ in range(2):
        assert learner.predict_proba(rows)[np.arange(300), labels].min() > 0.9
        learner.partial_fit(rows, labels)
    assert len(learner.snapshot()["network"]["categories"]["entries"]["key"]) == 300


def test_a_row_that_was_stored_with_only_its_key_finds_what_its_id_has_learned():
    user = np.random.default_rng(0).integers(300, size=6_000)
    learner = KalmanADL()
    play(learner, with_ids(user=user), user % 2)
    rows = rows_of(with_ids(user=range(300)))
    assert play(learner, replace(rows, values=np.ones(300)), np.arange(300) % 2).accuracy() == 100
    assert len(learner.snapshot()["network"]["categories"]["entries"]["key"]) == 300


@pytest.mark.parametrize("pair", ["ab", "cf", "de"])
def test_the_pair_that_matters_is_found_though_labels_are_later_than_a_pairs_trial(pair):
    random = np.random.default_rng(0)
    columns = dict(zip("abcdef", random.integers(30, size=(6, 60_000)), strict=True))
    labels = tossed(random.choice([-2.0, 2.0], (30, 30))[columns[pair[0]], columns[pair[1]]], random)
    learner = KalmanADL(trees=False)
    said = play(learner, with_ids(**columns), labels, delay=10_000).chances(learner, True)
    assert -np.log(np.where(labels, said, 1 - said)[45_000:]).mean() < 0.43  # the best there is: 0.365
