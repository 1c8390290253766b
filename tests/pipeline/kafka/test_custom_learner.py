"""The manual's example learner, installed as a package and killed in the middle of a stream."""

import os
import signal
import subprocess
import sys

import pytest

from tests.models.test_custom import PROJECT, SOURCE
from tests.pipeline.kafka.rig import Rig

ROWS = 2_000


@pytest.mark.soak
def test_an_installed_learner_is_killed_and_gives_the_outputs_of_a_calm_run(
    rig, broker, tmp_path, monkeypatch
):
    (package := tmp_path / "package").mkdir()
    (package / "perceptron.py").write_text(SOURCE)
    (package / "pyproject.toml").write_text(PROJECT)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target"]
    subprocess.run([*install, tmp_path / "site", package], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    flags = "--learner", "perceptron", "--set", "rate=0.1", "--instance-id", "one", "--stop-at-end"

    calm = Rig(broker, tmp_path)
    for stream in (rig, calm):
        stream.replay("sea", limit=ROWS, label_delay=100)
    calm.run("serve", "--format", "json", "--metrics-port", 0, *flags)
    doomed = rig.spawn(*flags, die_at="send_offsets_to_transaction:5")
    assert doomed.wait(120) == -signal.SIGKILL, doomed.log()
    assert 0 < rig.committed("features") < ROWS
    rig.run("serve", "--format", "json", "--metrics-port", 0, *flags)

    predictions, _ = outputs = rig.outputs()
    assert outputs == calm.outputs()
    assert len({one["id"] for one in predictions}) == len(predictions) == ROWS
    assert predictions[-1]["model_version"] == ROWS - 101
