"""The light entry points stay light. import-linter holds the layers: see pyproject.toml."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        ("from driftline.models import ADL, KalmanADL, KalmanMLP, SGDMLP", {"confluent_kafka"}),
        (
            "from driftline.pipeline.cli.main import main; main(['--help'], standalone_mode=False)",
            {"numpy", "numba", "confluent_kafka", "rich"},
        ),
    ],
)
def test_heavy_libraries_load_only_when_needed(code, absent):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "driftline.models" in loaded
    assert not loaded & absent
