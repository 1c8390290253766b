import os
import signal
import subprocess

import pytest

from driftline.models.errors import BadInputError
from driftline.pipeline.devbroker.cluster import require_size
from tests.pipeline.kafka.drill import await_replicas
from tests.pipeline.kafka.rig import Rig, row
from tests.support import DRIFTLINE


@pytest.mark.parametrize(("folders", "size"), [([""], 3), (["node-1", "node-2", "node-3"], 1)])
def test_the_data_of_a_cluster_of_another_size_is_refused(tmp_path, folders, size):
    for folder in folders:
        (tmp_path / folder / "kafka-data").mkdir(parents=True)
    require_size(tmp_path, len(folders))
    with pytest.raises(BadInputError, match=f"--nodes {len(folders)}"):
        require_size(tmp_path, size)


@pytest.mark.soak
@pytest.mark.usefixtures("broker")
def test_a_node_that_is_killed_comes_back_and_the_data_outlasts_the_command(tmp_path):
    command = [*DRIFTLINE, "broker", "--nodes=3", "--port=0", "--restart-after=1s", f"--data-dir={tmp_path}"]
    topics = None
    for _ in range(2):
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                said = dict(process.stdout.readline().strip().split("=") for _ in range(4))
                rig = Rig(said["bootstrap.servers"], tmp_path)
                if topics is None:
                    topics = rig.topics
                    rig.send("features", [row(1)])
                    os.kill(int(said["node.2.pid"]), signal.SIGKILL)
                    assert process.stdout.readline().startswith("node.2.pid=")
                rig.topics = topics
                await_replicas(rig)
                assert len(rig.messages("features")) == 1
            finally:
                process.terminate()
            assert process.wait(60) == 0
