"""What must hold for each learner in the registry, whatever its algorithm."""

import doctest
import subprocess
import sys
from dataclasses import asdict, fields
from functools import cache

import numpy as np
import pytest

import driftline.models
from driftline.models.base.registry import BUILT_IN, LEARNERS, learner_from_snapshot
from driftline.models.base.steps import DRIFT_LEVELS, NOTHING_SAVED, PREDICT, STRUCTURE_CHANGES, Steps
from driftline.models.custom import check_learner
from driftline.models.errors import BadInputError, UnknownFeaturesWarning
from driftline.models.files import save_models
from driftline.models.inputs.rows import Rows
from driftline.models.storage.container import pack, unpack
from tests.models.streams import flipping, plane, play
from tests.support import ROOT

pytestmark = pytest.mark.checked

LEARN_EVERY_CATEGORY = {"kalman-adl"}  # also those that have no input


@pytest.fixture(params=BUILT_IN)
def kind(request):
    return LEARNERS[request.param]


def eventful(count=4_000):
    """Drifts, with a class, a number and categories that each turn up late."""
    features, labels = flipping(count, every=1_200)
    records = [dict(zip("abcd", row, strict=True)) for row in features.tolist()]
    for row, record in enumerate(records):
        record["shop"] = f"shop {row % (1 + row // 400)}"
        record["late"] = float(row % 7) if row > 1_700 else None
    labels[(np.arange(count) > 2_100) & (features[:, 2] > 1)] = 2
    return records, labels


def stored(learner):
    return pack(learner.snapshot())


def restore(learner):
    return learner_from_snapshot(unpack(stored(learner)))


@cache
def played_plainly(kind):
    return play(kind(), *plane(8_000))


def assert_sound(played):
    answered = played.probabilities[played.known > 0]
    assert len(answered) and (answered >= 0).all()
    np.testing.assert_allclose(answered.sum(axis=1), 1.0, atol=1e-6)


def assert_same(first, second):
    np.testing.assert_array_equal(first.probabilities, second.probabilities)
    assert first.signals == second.signals


def test_is_exported_with_an_example_that_runs(kind):
    assert getattr(driftline.models, kind.__name__) is kind
    results = doctest.testmod(sys.modules[kind.__module__])
    assert results.attempted and not results.failed


def test_passes_the_public_checks(kind):
    check_learner(kind)


def test_the_seed_decides_the_result(kind):
    first, again, other = (play(kind(seed), *eventful(), delay=30) for seed in (1, 1, 2))
    assert_same(first, again)
    assert not np.array_equal(first.probabilities, other.probabilities)


@pytest.mark.parametrize("delay", [0, 300])
def test_batching_changes_nothing(kind, delay):
    whole, pieces = kind(), kind()
    assert_same(
        play(whole, *eventful(), delay=delay, sizes=[20_000]),
        play(pieces, *eventful(), delay=delay, sizes=[1, 2, 1, 7, 64, 1, 3]),
    )
    assert stored(whole) == stored(pieces)


def test_predicting_changes_nothing(kind):
    def ask(learner):
        before = stored(learner)
        learner.predict([{"a": 1e9, "shop": "unheard of", "new": 1.0}, {}])
        assert stored(learner) == before
        return learner

    assert_same(play(kind(), *eventful(), sizes=[401], between=ask), play(kind(), *eventful()))


def test_a_restored_learner_continues_bit_for_bit(kind):
    assert_same(
        play(kind(3), *eventful(), delay=50, sizes=[1, 50, 3, 211], between=restore),
        play(kind(3), *eventful(), delay=50),
    )


def test_a_snapshot_shares_no_memory_with_any_learner(kind):
    learner = kind().partial_fit(*plane(600))
    snapshot = learner.snapshot()
    before = pack(snapshot)
    for other in (learner, learner_from_snapshot(snapshot)):
        other.partial_fit(*flipping(600, every=100))
    assert pack(snapshot) == before


def test_settings_missing_from_a_snapshot_take_their_defaults(kind):
    snapshot = kind().partial_fit(*plane(50)).snapshot()
    assert learner_from_snapshot({**snapshot, "settings": {}}).settings == kind().settings


def test_a_saved_learner_continues_in_a_new_process(kind, tmp_path):
    features, labels = flipping(3_000, every=1_200)
    learner = kind().partial_fit(features[:2_000], labels[:2_000])
    save_models(tmp_path / "model", [learner])
    np.savez(tmp_path / "rest", features=features[2_000:], labels=labels[2_000:])
    program = """if True:
        import numpy as np
        from driftline.models.files import load_models
        [learner], rest = load_models("model"), np.load("rest.npz")
        np.save("outputs", learner.partial_fit(*rest.values()).predict_proba(rest["features"]))
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = learner.partial_fit(features[2_000:], labels[2_000:]).predict_proba(features[2_000:])
    np.testing.assert_array_equal(np.load(tmp_path / "outputs.npy"), expected)


def test_compiling_ahead_covers_every_kernel_and_changes_nothing(kind):
    program = f"""if True:
        from numba.core.event import install_recorder
        from tests.models.base.test_every_learner import LEARNERS, eventful, play, restore, stored
        learner = LEARNERS["{kind.name}"]()
        before = stored(learner)
        learner.compile_kernels()
        assert stored(learner) == before
        with install_recorder("numba:compiler_lock") as loads:
            play(learner, *eventful(), sizes=[1, 99], between=restore)
        assert not loads.buffer
    """
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_coin_tosses_cannot_be_predicted(kind):
    features, _ = plane(10_000)
    assert 48 < play(kind(), features, np.random.default_rng(1).integers(2, size=10_000)).accuracy() < 52


def test_there_is_no_prediction_before_the_first_label_and_always_one_after_it(kind):
    played = play(kind(), *plane(1_500), delay=999)
    assert not played.known[:1_000].any() and not played.probabilities[:1_000].any()
    assert played.known[1_000:].all()
    assert_sound(played)


def test_the_first_few_hundred_labels_already_teach(kind):
    assert play(kind(), *plane(500)).accuracy(150) > 85


def test_a_prediction_knows_the_classes_and_labels_before_it(kind):
    rows = Rows.from_matrix(plane(4)[0])
    label = np.array([PREDICT, 0, PREDICT, 1, PREDICT, 2, PREDICT])
    learner = kind()
    outcome = learner.run(Steps(rows, NOTHING_SAVED, np.arange(7) // 2, label, "bac"))
    assert (learner.classes, learner.version) == (["b", "a", "c"], 3)
    assert outcome.known.tolist() == outcome.versions.tolist() == [0, 1, 2, 3]


def test_rows_of_which_nothing_was_saved_are_learned(kind):
    features, labels = plane(3_000)
    learner = kind()
    blank = np.zeros((2_000, 0), np.float32)
    learner.run(Steps(Rows.from_matrix(features[:2_000]), blank, np.arange(2_000), labels[:2_000], "01"))
    assert play(learner, features[2_000:], labels[2_000:], delay=1_000).accuracy() > 92


def test_signals_and_structure_agree(kind):
    learner = kind()
    played, structure = play(learner, *eventful()), learner.structure()
    assert {signal[0] for signal in played.signals} <= {*DRIFT_LEVELS, *STRUCTURE_CHANGES}
    assert [signal[1] for signal in played.signals] == sorted(signal[1] for signal in played.signals)
    assert all(signal[2:] == (structure.layers, structure.nodes) for signal in played.signals[-1:])
    assert len(structure.layer_votes) == len(structure.layer_nodes) >= structure.layers >= 1
    assert sum(structure.layer_votes) == pytest.approx(1.0)
    assert structure.parameters > structure.nodes


def test_a_column_that_is_missing_for_long_is_learned_when_it_comes(kind):
    features, labels = plane(6_000)
    features[:2_000, 0] = np.nan
    played = play(kind(), features, labels)
    assert_sound(played)
    assert played.accuracy(4_500) > 94


@pytest.mark.parametrize("row", [0, 1, 40, 2_000])
@pytest.mark.parametrize("reading", [1e308, -999_999_999, np.inf, np.nan])
def test_one_absurd_reading_costs_under_a_point(kind, row, reading):
    features, labels = plane(8_000)
    clean = played_plainly(kind)
    features[row, 0] = reading
    spoilt = play(kind(), features, labels)
    assert_sound(spoilt)
    assert spoilt.accuracy(row + 1) > clean.accuracy(row + 1) - 1


@pytest.mark.parametrize(("factor", "offset"), [(1e6, 0), (1e-6, 0), (1e3, 1.7e12)])
def test_a_columns_unit_does_not_matter(kind, factor, offset):
    features, labels = plane(8_000)
    plain = played_plainly(kind)
    features[:, 0] = factor * features[:, 0] + offset
    assert play(kind(), features, labels).accuracy() == pytest.approx(plain.accuracy(), abs=0.3)


@pytest.mark.parametrize("offset", [0, 5])
def test_a_feature_that_shrinks_a_thousandfold_is_followed_as_quickly_as_one_that_grows(kind, offset):
    accuracies = []
    for factor in (1e3, 1e-3):
        features, labels = plane(9_000)
        features[:, 0] = (features[:, 0] + offset) * np.where(np.arange(9_000) < 6_000, 1, factor)
        accuracies.append(play(kind(), features, labels).accuracy(7_000))
    assert accuracies[1] > max(accuracies[0] - 1, 94)


def test_stale_feature_names_give_their_inputs_to_a_useful_feature(kind):
    features, _ = plane(5_000)
    records = [{"kept": b, f"name {row}": 1.0} for row, b in enumerate(features[:, 1].tolist())]
    for row in range(2_000, 5_000):
        records[row]["useful"] = features[row, 0]
    whole, pieces = kind(max_inputs=40), kind(max_inputs=40)
    played = play(whole, records, features[:, 0] > features[:, 1])
    assert played.accuracy(4_000) > 92
    assert_same(
        played, play(pieces, records, features[:, 0] > features[:, 1], sizes=[1, 500], between=restore)
    )


def test_settings_that_keep_the_shape_can_change_after_training(kind):
    records, labels = eventful(600)
    learner = kind(max_inputs=4).partial_fit(records, labels)
    changed = learner.with_settings({"max_inputs": "500", "scaling": "standard"})
    np.testing.assert_allclose(changed.predict_proba(records), learner.predict_proba(records), atol=1e-6)
    assert (changed.version, changed.settings.max_inputs) == (600, 500)
    assert changed.partial_fit(records, labels).structure().parameters > learner.structure().parameters
    with pytest.raises(BadInputError, match=r"scaling=standard, which cannot change to none.*--challenger"):
        learner.with_settings({"scaling": "none"})
    with pytest.raises(BadInputError, match=r"already grown beyond max_inputs=2.*--challenger"):
        learner.with_settings({"max_inputs": "2"})


def test_each_adjustable_setting_can_change_in_mid_stream(kind):
    records, labels = eventful(1_500)
    learner = kind().partial_fit(records[:1_250], labels[:1_250])
    for field in fields(kind.settings_type):
        if field.name in kind.settings_type.adjustable():
            rules, value = field.metadata, field.default
            other = rules["choices"][-1] if "choices" in rules else min(2 * value, rules["limits"][1])
            changed = learner.with_settings({field.name: str(other)})
            assert getattr(changed.settings, field.name) == other
            assert_sound(play(changed, records[:600], labels[:600]))


def test_rows_that_share_no_feature_with_the_model_give_a_warning(kind):
    learner = kind().partial_fit(*eventful(50))
    with pytest.warns(UnknownFeaturesWarning, match="share no feature"):
        learner.predict([{"payment.a": 1.0}])


def test_a_column_that_stood_still_is_learned_when_it_moves(kind):
    features, labels = plane(14_000)
    labels[:10_000], features[:10_000, 0] = features[:10_000, 1] > 0, 0.0
    features[:, 0] = 7 + 1e-3 * features[:, 0]
    assert play(kind(), features, labels).accuracy(12_500) > 92


def test_rows_may_lose_their_features(kind):
    features, labels = plane(1_300, width=8)
    records = [row[: 8 if i < 1_100 else 1 if i < 1_200 else 0] for i, row in enumerate(features.tolist())]
    played = play(kind(), records, labels)
    assert played.known[1:].all() and played.accuracy(1_100, 1_200) > 60
    assert_sound(played)


def test_rows_that_never_had_features_give_the_commonest_class(kind):
    played = play(kind(), [{}] * 2_000, np.random.default_rng(0).random(2_000) < 0.9)
    assert played.accuracy(1_000) > 85


def test_the_order_of_keys_is_irrelevant(kind):
    records, labels = eventful()
    backwards = [dict(reversed(record.items())) for record in records]
    assert_same(play(kind(), records, labels), play(kind(), backwards, labels))


def test_categories_are_learned(kind):
    shops = np.random.default_rng(0).integers(20, size=5_000)
    assert play(kind(), [{"shop": f"s{shop}"} for shop in shops], shops % 2).accuracy(4_000) > 95


@pytest.mark.parametrize("drift_at", [10_000, 4_400], ids=["when stable", "just after a drift"])
def test_a_third_class_is_learned_undeclared(kind, drift_at):
    features, labels = flipping(9_000, every=drift_at)
    third = (np.arange(9_000) >= 5_000) & (features[:, 2] > 0.5)
    played = play(kind(), features, np.where(third, 2, labels))
    assert played.right[7_500:][third[7_500:]].mean() > 0.85
    assert_sound(played)


def test_endless_new_names_categories_and_classes_stop_at_the_caps(kind):
    learner = kind(max_inputs=24, max_categories=3, max_classes=5)
    records = [{f"name {row}": 1.0, "id": f"id{row}"} for row in range(3_000)]
    assert_sound(play(learner, records, np.arange(3_000) % 10))
    assert (learner.classes, learner.version) == (list("01234"), 1_500)
    overflow = learner.structure().overflow
    assert (overflow["features"], overflow["classes"]) == (1_500 - 21, 1_500)
    assert overflow["categories"] == (0 if kind.name in LEARN_EVERY_CATEGORY else 1_500 - 3)


def test_a_column_of_ids_does_no_harm(kind):
    features, labels = plane(6_000)
    records = [[*row, f"id{i}"] for i, row in enumerate(features.tolist())]
    learner = kind()
    assert play(learner, records, labels).accuracy() > play(kind(), features, labels).accuracy() - 1
    unlearned = learner.structure().overflow["categories"]
    assert unlearned == 0 if kind.name in LEARN_EVERY_CATEGORY else unlearned > 4_000


@pytest.mark.parametrize("rows", [60_000, pytest.param(3_000_000, marks=pytest.mark.soak)])
def test_noise_cannot_grow_a_learner_past_its_caps(kind, rows):
    learner, random = kind(), np.random.default_rng(0)
    for _ in range(rows // 20_000):
        learner.partial_fit(random.normal(size=(20_000, 4)), random.integers(3, size=20_000))
    long_term_window = 65_008 * 46 * (kind.name == "kalman-adl")  # its rows, and the bytes of each here
    assert learner.structure().nodes <= 512 and len(stored(learner)) < 1_000_000 + long_term_window
    assert np.isfinite(learner.predict_proba(random.normal(size=(10, 4)))).all()


def test_every_cap_and_period_may_be_at_its_least(kind):
    limited = [field for field in fields(kind.settings_type) if isinstance(field.default, int)]
    least = {field.name: field.metadata["limits"][0] for field in limited if "limits" in field.metadata}
    for settings in [least, *({name: value} for name, value in least.items())]:
        learner = kind(**settings)
        assert_sound(play(learner, *eventful(2_500), delay=5))
        assert asdict(learner_from_snapshot(learner.snapshot()).settings).items() >= settings.items()
