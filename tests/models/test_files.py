import json
import os
from pathlib import Path

import numpy as np
import pytest

from driftline.models import ADL, SGDMLP
from driftline.models.errors import BadInputError
from driftline.models.files import load_models, save_models
from driftline.models.storage.container import FORMAT_VERSION, pack
from tests.models.streams import plane

# Files that releases wrote. Never make one anew: add another, with the answers that its models gave.
FIXTURES = Path(__file__).parent / "fixtures"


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


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_file_of_every_format_answers_as_it_did_and_learns_on(version):
    recorded = json.loads((FIXTURES / f"format-{version}.json").read_text())
    features, labels = plane(1_000, seed=9)
    learners = load_models(FIXTURES / f"format-{version}.model")
    for learner, probabilities in zip(learners, recorded["probabilities"], strict=True):
        np.testing.assert_allclose(learner.predict_proba(recorded["rows"]), probabilities, atol=1e-4)
        assert (learner.partial_fit(features, labels).predict(features) == labels).mean() > 0.8
        assert learner.version == 3_250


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
