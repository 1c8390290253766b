"""The image's scripts, outside Docker."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driftline.models.base.registry import LEARNERS
from tests.pipeline.deploy.files import DEPLOY


@pytest.mark.soak
def test_the_service_finds_every_kernel_compiled_ahead(broker, stream, tmp_path):
    image = shutil.copytree(DEPLOY, tmp_path / "image")
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "TMPDIR": str(tmp_path),
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_DEBUG_CACHE": "1",
        "DRIFTLINE_BOOTSTRAP_SERVERS": broker,
    }

    def run(script, *arguments):
        return subprocess.check_output(["sh", image / script, *arguments], env=environment, text=True)

    assert "data saved" in run("compile-kernels.sh")
    for learner in LEARNERS:
        place = f"--stream={stream}-{learner}"
        run("entrypoint.sh", "replay", "recurring", "--limit=8000", "--label-delay=100", place)
        cache_log = run(
            "entrypoint.sh", "serve", f"--learner={learner}", "--stop-at-end", "--metrics-port=0", place
        )
        assert "data loaded" in cache_log
        assert "data saved" not in cache_log
