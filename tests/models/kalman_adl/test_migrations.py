"""What the releases stored of `kalman-adl`. `test_files` checks the log loss of its model files."""

import gzip

import numpy as np
import pytest

from driftline.models.base.registry import upgrade_saved
from driftline.models.base.steps import Steps
from driftline.models.files import load_models
from driftline.models.kalman_adl import ensemble
from driftline.models.kalman_adl.saved import CLASSES, CLOCK, HEADER, LAYOUT
from driftline.models.storage.container import ArchiveError
from tests.models.streams import FIXTURES, as_rows, plane, play, purchases


def test_an_upgraded_model_gains_the_effects_and_the_trees():
    [learner] = load_models(FIXTURES / "kalman-adl-1.model")
    features, _ = plane(12_000, seed=9)
    user = np.random.default_rng(0).integers(500, size=12_000)
    rows = [[*row, f"user {n}"] for row, n in zip(features.tolist(), user, strict=True)]
    assert play(learner, rows, (user % 2) & (abs(features[:, 2]) > 0.2)).accuracy(10_000) > 97
    assert learner.snapshot()["network"]["gains"]["trees"] > 10


def test_each_voter_keeps_what_it_said_about_a_waiting_row():
    old = np.zeros((2, 4, 10), np.float32)  # the second row was never predicted
    old[0, 0, :2], old[0, 1] = (2, 777), np.arange(1, 11) / 16
    old[0, 2] = 1 - old[0, 1]
    said, silent = upgrade_saved("kalman-adl", "format-1", old)
    first, second = said[HEADER:][: 2 * ensemble.VOTERS].reshape(2, -1)
    lanes = {"STEADY": 1, "QUICK": 3, "NEAR": 4, "MARKOV": 7, "BOOSTED": 1, "POOL": 8, "RECALL": 9}
    assert [first[getattr(ensemble, name)] for name in lanes] == old[0, 1, list(lanes.values())].tolist()
    assert (said[CLASSES], said[CLOCK]) == (2, 777) and (first + second == 1).all() and not silent.any()


def test_saved_opinions_that_are_no_probabilities_are_refused():
    saved = np.zeros((1, 40), np.float32)
    saved[0, CLASSES], saved[0, HEADER + 3] = 2, -1
    with pytest.raises(ArchiveError, match="probabilities"):
        upgrade_saved("kalman-adl", LAYOUT, saved)


def test_rows_that_waited_under_the_second_release_still_weigh_the_voters(tmp_path):
    (tmp_path / "model").write_bytes(gzip.decompress((FIXTURES / "states-2.model.gz").read_bytes()))
    learner = load_models(tmp_path / "model")[2]
    with gzip.open(FIXTURES / "states-2.saved.npy.gz") as file:
        saved = upgrade_saved("kalman-adl", "kalman-adl-2", np.load(file))
    records, labels = purchases(5_000)
    rows, before = as_rows(records[3_000:3_200]), learner.snapshot()["network"]
    learner.run(Steps(rows, saved, np.arange(200), labels[3_000:3_200], ["0", "1"]))
    after = learner.snapshot()["network"]
    assert (after["ensemble"]["powers"] != before["ensemble"]["powers"]).all()
    assert after["trees"]["window"]["added"] > before["trees"]["window"]["added"] + 100
