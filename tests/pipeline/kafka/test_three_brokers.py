"""Three brokers with default timeouts: live traffic through restarts and freezes, and a backlog through many faults.

Stalls are printed (`pytest -s`). Only the soak asserts their length, because that depends on the machine.
"""

import statistics
import time
from collections import Counter

import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.devbroker.cluster import LocalCluster
from tests.pipeline.kafka.drill import Audience, Traffic, await_replicas, coordinator
from tests.pipeline.kafka.rig import Rig
from tests.pipeline.kafka.test_shared_model import SHARED, version
from tests.pipeline.kafka.waves import PARTITIONS, ROWS_A_WAVE, assert_a_calm_runs_outputs, backlog, run_waves
from tests.support import eventually


class LiveStream:
    def __init__(self, rig, cluster):
        self.rig, self.cluster, self.stalls = rig, cluster, []
        rig.separate_models = True
        rig.create("features", PARTITIONS)
        rig.create("labels", PARTITIONS)
        self.audience, self.traffic = Audience(rig, PARTITIONS), Traffic(rig)
        self.service = rig.spawn_plain("--learner", "sgd", "--instance-id", "only")
        self.audience.await_progress()

    def restart(self, node, *, in_a_lull):
        """In a lull the traffic resumes once the broker has exited, which is what used to hang a commit."""
        if in_a_lull:
            self.settle()
        since = time.monotonic()
        node.stop()
        if in_a_lull:
            since, self.traffic.is_paused = time.monotonic(), False
            self.audience.await_progress()
        node.start()
        self.recover(since)

    def freeze(self, node):
        since = time.monotonic()
        node.freeze()
        try:
            self.audience.await_rows_after(self.traffic.ids.copy())
        finally:
            node.resume()
        self.recover(since)

    def recover(self, since):
        await_replicas(self.rig)
        self.audience.await_rows_after(self.traffic.ids.copy())
        assert self.service.poll() is None, self.service.log()
        self.stalls.append(self.audience.longest_gap(since))

    def settle(self):
        self.traffic.pause()
        eventually(lambda: self.audience.ids == self.traffic.ids)

    def finish(self):
        self.settle()
        self.audience.assert_each_id_at_one_offset()
        self.service.terminate()
        assert self.service.wait(60) == 0, self.service.log()
        for role in ("features", "predictions"):
            assert Counter(m.key().decode() for m in self.rig.messages(role)) == dict.fromkeys(
                self.traffic.ids, 1
            ), role
        assert "reset" not in self.service.log().replace("reset by peer", "")
        assert self.rig.serve(instance_id="only").total("model_version") == len(self.traffic.ids)
        print(
            f"\nStalls: median {statistics.median(self.stalls):.1f} s of", [round(s, 1) for s in self.stalls]
        )


@pytest.fixture
def properties():
    return {}


@pytest.fixture
def cluster(broker, properties):
    with LocalCluster(properties=properties) as cluster:
        yield cluster


@pytest.fixture
def live(cluster, tmp_path):
    rig = Rig(cluster.bootstrap_servers, tmp_path)
    with rig.cleanup:
        yield LiveStream(rig, cluster)


@pytest.mark.soak
def test_the_coordinator_restarts_in_a_lull_and_then_three_faults_strike(live, cluster, tmp_path):
    live.restart(coordinator(live.rig, cluster), in_a_lull=True)
    live.finish()
    assert_a_calm_runs_outputs(cluster, tmp_path, "sgd", waves=1, seed=0)


@pytest.mark.soak
@pytest.mark.parametrize("in_a_lull", [False, True], ids=["load", "lull"])
def test_five_rolling_restarts(live, in_a_lull):
    for node in live.cluster.nodes * 5:
        live.restart(node, in_a_lull=in_a_lull)
    live.finish()
    assert max(live.stalls) < 30


@pytest.mark.soak
@pytest.mark.parametrize(
    ("properties", "longest"), [({}, 45), ({"request.timeout.ms": 15_000}, 30)], ids=["default", "shorter"]
)
def test_each_broker_is_frozen_in_turn(live, longest):
    """A commit marker that was sent to the frozen broker holds readers up for the brokers' request timeout."""
    for node in live.cluster.nodes * 3:
        live.freeze(node)
    live.finish()
    assert statistics.median(live.stalls) < 30
    assert max(live.stalls) < longest


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(7))
def test_thirty_faults(cluster, tmp_path, seed):
    rough = assert_a_calm_runs_outputs(cluster, tmp_path, ["kalman-adl", "adl"][seed % 2], 10, seed)
    uncommitted = rough.messages("predictions", "read_uncommitted")
    assert len(uncommitted) > len(rough.messages("predictions")), "no fault hit a transaction"
    assert rough.messages("state")[0].offset() > 0, "the log cleaner never ran"


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(7, 9))
def test_thirty_faults_with_a_shared_model(cluster, tmp_path, seed):
    """Which version predicts a row depends on timing, so the counts are checked, and not the values."""
    rows = ROWS_A_WAVE * 11
    rig = backlog(cluster.bootstrap_servers, tmp_path, rows)
    with rig.cleanup:
        run_waves(rig, cluster, 10, seed, "--learner", "kalman-adl", "--shared-model")
    finished = rig.serve(learner=LearnerChoice(), instance_id="a", **SHARED)

    assert sorted(message.key() for message in rig.messages("predictions")) == sorted(
        message.key() for message in rig.messages("features")
    )
    statuses = [report.status for report in finished.reports.values()]
    assert sum(status.labels["joined"] for status in statuses) == rows
    assert version(rig) == rows
