"""What the pipeline relies on: the same results however the steps come, and a state that can be stored."""

import doctest
from dataclasses import astuple

import numpy as np
import pytest

from driftline.models import KalmanADLRegressor
from driftline.models.base import reasons
from driftline.models.base.registry import NUMBER, create_learner, learner_from_snapshot, upgrade_saved
from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps, number_labels
from driftline.models.errors import BadInputError
from driftline.models.files import load_models, save_models
from driftline.models.inputs.rows import Rows
from driftline.models.inputs.tables import rows_of
from driftline.models.regressor import learner as module
from driftline.models.storage.container import ArchiveError, pack, unpack
from tests.models.regressor.streams import conversions, curve, eventful, play
from tests.models.storage.editing import edited

pytestmark = pytest.mark.checked


def stored(learner):
    return pack(learner.snapshot())


def restore(learner):
    return learner_from_snapshot(unpack(stored(learner)))


def assert_sound(outputs):
    assert np.isfinite(outputs).all() and (np.diff(outputs[:, 1:]) >= 0).all()


def assert_same(first, second):
    np.testing.assert_array_equal(first.outputs, second.outputs)
    assert first.signals == second.signals


def changing_unit():
    features, labels = curve(2_600)
    return features, labels * np.where(np.arange(2_600) < 300, 1, 1e9)


def amounts():
    features, labels = curve(2_000)
    return np.exp(features).round(), np.exp(labels / 3)


def passing_names():
    records, labels = eventful(2_000)
    return [record | {f"name {row // 300}": f"v{row % 3}"} for row, record in enumerate(records)], labels


STREAMS = {
    "eventful": (eventful, {}, {}),
    "one-hot": (eventful, {"max_categories": 8, "max_nodes": 40}, {}),
    "revised": (lambda: conversions(3_000, rate=0.05)[:2], {}, {"default": 0.0}),
    "amounts": (amounts, {}, {}),
    "starting over": (changing_unit, {}, {}),
    "inputs reassigned": (passing_names, {"max_inputs": 10}, {}),
}


def test_the_example_runs():
    results = doctest.testmod(module)
    assert results.attempted and not results.failed


@pytest.mark.parametrize(("make", "settings", "how"), STREAMS.values(), ids=STREAMS)
def test_neither_batching_nor_restoring_nor_predicting_changes_a_bit(make, settings, how):
    def ask_and_restore(learner):
        before = stored(learner)
        learner.run(Steps(rows_of([{"a": 1e9, "shop": "new"}]), NOTHING_SAVED, [0], [PREDICT], ()))
        assert stored(learner) == before
        return restore(learner)

    features, labels = make()
    whole = play(KalmanADLRegressor(3, **settings), features, labels, delay=40, **how)
    in_pieces = {"sizes": [1, 47, 3, 411], "between": ask_and_restore}
    pieces = play(KalmanADLRegressor(3, **settings), features, labels, delay=40, **how, **in_pieces)
    assert_same(whole, pieces)
    assert_sound(whole.outputs[41:])


def test_the_seed_decides_the_result_and_the_order_of_keys_does_not():
    records, labels = eventful(1_000)
    first = play(KalmanADLRegressor(1), records, labels)
    assert_same(first, play(KalmanADLRegressor(1), [dict(reversed(row.items())) for row in records], labels))
    assert not np.array_equal(first.outputs[1:], play(KalmanADLRegressor(2), records, labels).outputs[1:])


def test_there_is_no_prediction_before_the_first_label_and_then_it_is_that_label():
    learner = create_learner("kalman-adl", target=NUMBER)
    assert np.isnan(learner.predict([[1.0]])).all() and np.isnan(learner.predict_quantiles([[1.0]])).all()
    learner.partial_fit([[1.0]], [-33.5])
    assert learner.predict([[2.0]]).tolist() == [-33.5]
    assert learner.predict_quantiles([[2.0]]).tolist() == [[-33.5] * 3]


@pytest.mark.parametrize("label", [np.nan, np.inf, None, "high", 10**400])
def test_a_label_that_is_no_finite_number_is_refused_and_nothing_is_learned(label):
    learner = KalmanADLRegressor()
    with pytest.raises(BadInputError, match="must be a finite number"):
        learner.partial_fit([[1.0], [2.0]], [1.0, label])
    assert learner.version == 0


def test_a_learner_of_classes_alone_is_refused():
    with pytest.raises(BadInputError, match=r"adl predicts only classes\. For a number, choose kalman-adl"):
        create_learner("adl", target=NUMBER)


def test_rows_of_which_nothing_was_saved_are_learned():
    coverages = []
    for seed in range(6):
        features, labels = curve(4_000, seed)
        learner, rows = KalmanADLRegressor(), Rows.from_matrix(features[:3_000])
        learner.run(Steps(rows, NOTHING_SAVED, np.arange(3_000), number_labels(labels[:3_000]), ()))
        played = play(learner, features[3_000:], labels[3_000:], delay=1_000)
        assert played.rmse() < 1.15
        coverages.append(played.coverage(slice(None)))
    assert 76 < np.mean(coverages) < 84


def test_rows_without_features_get_the_mean_and_the_quantiles_of_all():
    labels = np.random.default_rng(0).exponential(size=6_000)
    outputs = play(KalmanADLRegressor(), [{}] * 6_000, labels).outputs[3_000:]
    np.testing.assert_allclose(outputs.mean(axis=0), [1, 0.105, 0.693, 2.303], rtol=0.1, atol=0.02)


def test_signals_and_structure_agree():
    learner = KalmanADLRegressor()
    played, structure = play(learner, *eventful(), delay=40), learner.structure()
    assert {"layer_added", "node_added", "drift"} <= {signal[0] for signal in played.signals}
    assert played.signals[-1][2:] == (structure.layers, structure.nodes)
    assert sum(structure.layer_votes) == pytest.approx(1.0) and not any(structure.overflow.values())


def test_a_full_table_evicts_and_says_so():
    features, labels = curve(5_000)
    records = [[*row, f"a{i}", f"b{i}", f"c{i}"] for i, row in enumerate(features.tolist())]
    learner = KalmanADLRegressor(category_megabytes=1)
    assert play(learner, records, labels, sizes=[3_001]).rmse(4_000) < 1.15
    assert restore(learner).structure().overflow["categories"] > 4_000


@pytest.mark.parametrize(
    "settings",
    [{"max_inputs": 1, "max_nodes": 1}, {"min_nodes": 1, "trees": False}, {"scaling": "none"}],
    ids=str,
)
def test_settings_at_their_limits(settings):
    learner = KalmanADLRegressor(**settings)
    assert_sound(play(learner, *eventful(2_000)).outputs[1:])
    assert restore(learner).settings == learner.settings


def test_wide_rows_with_many_text_fields():
    random = np.random.default_rng(0)
    numbers, codes = random.normal(size=(700, 150)), random.integers(3, size=(700, 70)).astype(str)
    records = [
        [*row, *np.char.add("v", texts).tolist()] for row, texts in zip(numbers.tolist(), codes, strict=True)
    ]
    labels = numbers[:, :5].sum(axis=1)
    played = play(KalmanADLRegressor(), records, labels, sizes=[801], between=restore)
    assert played.rmse(500) < 0.75 * labels.std()


def test_a_model_file_holds_it_and_its_settings_can_change(tmp_path):
    records, labels = eventful(600)
    learner = KalmanADLRegressor().partial_fit(records, labels)
    save_models(tmp_path / "model", [learner])
    loaded = load_models(tmp_path / "model")[0].with_settings({"min_nodes": "16", "category_megabytes": "64"})
    np.testing.assert_array_equal(loaded.predict_quantiles(records), learner.predict_quantiles(records))
    assert loaded.partial_fit(records, labels).structure().layer_nodes == (16, 16)


def test_reasons_are_in_the_labels_unit_and_change_no_result(monkeypatch):
    features, _ = curve(1_500)
    records = [{"far": a, "noise": b, "rain": "yes" if c > 0 else "no"} for a, b, c, _ in features.tolist()]
    label = np.full(3_000, PREDICT)
    label[1::2] = number_labels(100 + 20 * features[:, 0] + 10 * np.sign(features[:, 2]))
    steps = Steps(rows_of(records), NOTHING_SAVED, np.arange(3_000) // 2, label, ())
    monkeypatch.setattr(reasons, "_NUMBERS_A_CALL", 20_000)
    outcome, found = reasons.run_with_reasons(KalmanADLRegressor(), steps, 3)
    np.testing.assert_equal(astuple(outcome), astuple(KalmanADLRegressor().run(steps)))
    assert found[0] is None
    sizes = np.array([[dict(row).get(name, 0.0) for name in records[0]] for row in found[1_000:]])
    truth = np.column_stack([20 * features[:, 0], np.zeros(1_500), 10 * np.sign(features[:, 2])])[1_000:]
    assert (np.abs(sizes - truth).mean(axis=0) < 3).all()


def test_saved_outputs_that_are_not_numbers_are_refused():
    with pytest.raises(ArchiveError, match="finite"):
        upgrade_saved(
            "kalman-adl", KalmanADLRegressor.saved_layout, np.full((1, 20), np.nan, np.float32), NUMBER
        )


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::driftline.models.errors.UnknownFeaturesWarning"
)
@pytest.mark.parametrize("count", [250, pytest.param(5_000, marks=pytest.mark.soak)])
def test_an_edited_snapshot_is_sound_or_refused(count):
    records, labels = eventful(1_500)
    tree, refused = KalmanADLRegressor().partial_fit(records[-400:], labels[-400:]).snapshot(), 0
    rows = rows_of(records[-100:])
    for edit, network in edited(tree["network"], count):
        try:
            learner = learner_from_snapshot(unpack(pack(tree | {"network": network})))
        except ArchiveError:
            refused += 1
            continue
        outputs = play(learner, rows, labels[-100:], delay=3).outputs
        assert np.isfinite(outputs).all() and np.isfinite(learner.structure().layer_votes).all(), edit
    assert 0.3 * count < refused < count
