import gzip
import json
import os
import pickle

import numpy as np
import pytest

from driftline.models import ADL, SGDMLP
from driftline.models.errors import BadInputError
from driftline.models.files import load_models, save_models
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.storage.container import pack, unpack
from tests.models.inputs.test_tables import Frame
from tests.models.streams import FIXTURES, mixed, plane, purchases


def tolerance(name):
    """Of an upgraded model's probabilities. kalman-adl has gained voters since, so its log loss is what counts."""
    return 0.1 if name == "kalman-adl" else 1e-4


def log_loss_from(start, learner, records, labels):
    """And the accuracy, of predicting and then learning ten rows at a time."""
    parts = []
    for first in range(start, len(labels), 10):
        parts.append(learner.predict_proba(records[first : first + 10]))
        learner.partial_fit(records[first : first + 10], labels[first : first + 10])
    probabilities, labels = np.vstack(parts), labels[start:]
    loss = -np.log(probabilities[np.arange(len(labels)), labels]).mean()
    return loss, (probabilities.argmax(axis=1) == labels).mean()


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "two.model"
    save_models(path, [SGDMLP(1).partial_fit(*plane(50)), ADL(2)])
    return path


def test_a_file_keeps_its_learners_in_order(saved):
    assert [(repr(one), one.version) for one in load_models(str(saved))] == [
        ("SGDMLP(seed=1)", 50),
        ("ADL(seed=2)", 0),
    ]


def test_a_file_of_format_1_answers_as_it_did_and_learns_on():
    recorded = json.loads((FIXTURES / "format-1.json").read_text())
    features, labels = plane(1_000, seed=9)
    learners = load_models(FIXTURES / "format-1.model")
    for learner, probabilities in zip(learners, recorded["probabilities"], strict=True):
        np.testing.assert_allclose(
            learner.predict_proba(recorded["rows"]), probabilities, atol=tolerance(learner.name)
        )
        before = (learner.predict(features) == labels).mean()
        after = (learner.partial_fit(features, labels).predict(features) == labels).mean()
        if (
            getattr(learner.settings, "filter", None) == "paper"
        ):  # which by design hardly moves once it filters
            assert after == pytest.approx(before, abs=0.01) and after > 0.84
        else:
            assert after > 0.97
        assert learner.version == 3_250


@pytest.mark.parametrize("place", range(6))
def test_a_released_model_of_each_learner_goes_on_as_well_as_it_would_have(place):
    recorded = json.loads((FIXTURES / "released-mixed.json").read_text())[place]
    learner = load_models(FIXTURES / "released-mixed.model")[place]
    records, labels = mixed(5_000)
    assert learner.version == 3_730
    np.testing.assert_allclose(
        learner.predict_proba(records[3_730:3_735]), recorded["probabilities"], atol=tolerance(learner.name)
    )
    loss, accuracy = log_loss_from(3_730, learner, records, labels)
    assert loss < 1.03 * recorded["log_loss"] and accuracy > recorded["accuracy"] - 0.01


@pytest.mark.parametrize("release", [1, 2])
def test_released_models_that_are_untrained_or_know_one_class_or_ids_go_on_as_well(release, tmp_path):
    (tmp_path / "model").write_bytes(gzip.decompress((FIXTURES / f"states-{release}.model.gz").read_bytes()))
    recorded = json.loads((FIXTURES / f"states-{release}.json").read_text())
    records, labels = purchases(5_000)
    for learner, was in zip(load_models(tmp_path / "model"), recorded, strict=True):
        assert (learner.name, learner.version) == (was["learner"], was["version"])
        learner.partial_fit(records[3_000:3_100], labels[3_000:3_100])
        loss = log_loss_from(3_100, learner, records, labels)[0]
        assert loss < 1.01 * was["log_loss"], was


def test_a_loaded_model_reads_raw_records_through_the_mapping_in_its_file(tmp_path):
    flat = [{"pay.amount": float(row % 10), "pay.zip": str(row % 3)} for row in range(300)]
    raw = [{"ref": row, "pay": {"amount": str(row % 10), "zip": row % 3}} for row in range(300)]
    trained, path = SGDMLP().partial_fit(flat, [row % 3 for row in range(300)]), tmp_path / "model"
    save_models(
        path, [trained], FeatureSelection(categorical=("pay.zip",), numeric=("*amount",), reserved=("ref",))
    )
    save_models(path, [pickle.loads(pickle.dumps(load_models(path)[0]))])
    np.testing.assert_array_equal(load_models(path)[0].predict_proba(raw), trained.predict_proba(flat))
    frame = Frame(**{"pay.amount": [0.0, 1.0], "pay.zip": [0, 1]})
    np.testing.assert_array_equal(load_models(path)[0].predict_proba(frame), trained.predict_proba(flat[:2]))


def test_a_model_of_an_unmapped_stream_reads_its_messages_and_plain_rows(tmp_path):
    records, labels = mixed(200)
    save_models(
        tmp_path / "model", [SGDMLP().partial_fit(records, labels)], FeatureSelection(own_messages=True)
    )
    [loaded], messages = load_models(tmp_path / "model"), [{"id": "r", "features": row} for row in records]
    np.testing.assert_array_equal(loaded.predict_proba(messages), loaded.predict_proba(records))


def test_pickles_made_with_the_first_release_still_load():
    models, answers = pickle.loads(gzip.decompress((FIXTURES / "released.pickle.gz").read_bytes()))
    records = mixed(2)[0]
    found = {
        "river": [list(models.pop("river").predict_proba_one(records[0]).values())],
        "sklearn": models.pop("sklearn").predict_proba([[row["a"], row["b"]] for row in records]),
        **{name: learner.predict_proba(records) for name, learner in models.items()},
    }
    assert len(answers) == 6
    for name, answer in answers.items():
        np.testing.assert_allclose(found[name], answer, atol=tolerance(name))


@pytest.mark.parametrize(("part", "name"), [("network", "sgd"), ("encoder", "the encoder")])
def test_a_part_from_a_later_release_is_refused_by_name(saved, part, name):
    tree = unpack(saved.read_bytes())
    tree["models"][0][part]["schema"] = 99
    saved.write_bytes(pack(tree))
    with pytest.raises(BadInputError, match=f"newer Driftline \\({name} has schema 99.*Upgrade"):
        load_models(saved)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:4] + b"\xff" + data[5:], "newer Driftline.*Upgrade"),
        (lambda data: data[:-1], "checksum does not match"),
        (lambda data: data[:100] + bytes([data[100] ^ 1]) + data[101:], "checksum does not match"),
        (lambda data: b"", "lacks Driftline's header"),
        (lambda data: b"a,b\n1,2\n" * 9, "lacks Driftline's header"),
        (lambda data: pack({"state": 1}), "not a model file"),
    ],
)
def test_a_newer_or_damaged_file_is_refused_with_the_cause(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(BadInputError, match=f"two.model.*{message}"):
        load_models(saved)


def test_a_wrong_path_is_named(tmp_path):
    with pytest.raises(BadInputError, match=r"Cannot read .*absent: No such file"):
        load_models(tmp_path / "absent")
    with pytest.raises(BadInputError, match=r"Cannot write .*absent/model: No such file"):
        save_models(tmp_path / "absent" / "model", [ADL()])


def test_a_failed_write_leaves_the_old_file_and_nothing_else(saved, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(BadInputError, match="No space left"):
        save_models(saved, [ADL()])
    assert list(saved.parent.iterdir()) == [saved] and saved.read_bytes() == before
