"""Exactly once: under faults, a `read_committed` reader gets what a run without faults gives."""

import random
import signal
import time

import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.devbroker.local import LocalBroker
from tests.pipeline.kafka.mortal import STEPS
from tests.pipeline.kafka.rig import Rig
from tests.support import eventually

PARTITIONS = 4


class Chaos:
    """Each fault strikes while the backlog is being worked on, and leaves one instance running."""

    def __init__(self, rig, broker, learner, rows, seed):
        self.rig, self.broker, self.learner, self.rows = rig, broker, learner, rows
        self.random = random.Random(seed)
        self.instance = self.spawn()

    def spawn(self, name="main", **options):
        named = ["--instance-id", name] if name else []
        return self.rig.spawn("--learner", self.learner, *named, **options)

    def await_progress(self, process=None):
        process = process or self.instance
        eventually(lambda: "labels learned" in process.log() or process.poll() is not None)
        before = self.rig.committed("features", PARTITIONS)
        eventually(lambda: self.rig.committed("features", PARTITIONS) > before or process.poll() is not None)
        assert process.poll() is None, process.log()
        assert self.rig.committed("features", PARTITIONS) < self.rows, "the backlog ran out before the faults"

    def kill_at_random(self):
        time.sleep(self.random.uniform(0, 0.5))
        self.instance.kill()
        self.instance.wait()
        self.instance = self.spawn()

    def kill_at(self, step):
        self.instance.kill()
        self.instance.wait()
        doomed = self.spawn(
            die_at=f"{step}:{self.random.randint(100, 900) if step == 'produce' else self.random.randint(2, 9)}"
        )
        assert doomed.wait(120) == -signal.SIGKILL, doomed.log()
        self.instance = self.spawn()

    def join_and_leave(self):
        second = self.spawn(name=None)
        self.await_progress(second)
        second.terminate()
        assert second.wait(60) == 0, second.log()

    def join_and_die(self):
        """Without an instance id, nobody fences its open transaction, which has to time out."""
        second = self.spawn(name=None, die_at="send_offsets_to_transaction:3")
        assert second.wait(120) == -signal.SIGKILL, second.log()

    def freeze(self):
        """Past the transaction's timeout, and until another instance has worked on its partitions."""
        self.instance.send_signal(signal.SIGSTOP)
        frozen_at = time.monotonic()
        second = self.spawn(name=None)
        self.await_progress(second)
        time.sleep(max(0, frozen_at + 6 - time.monotonic()))
        self.instance.send_signal(signal.SIGCONT)
        self.await_progress(second)
        second.terminate()
        assert second.wait(60) == 0, second.log()

    def restart_broker(self):
        self.random.choice([self.broker.kill, self.broker.stop])()
        eventually(lambda: "Waiting for Kafka" in self.instance.log())
        self.broker.start()


@pytest.mark.usefixtures("broker")
def test_ten_faults(tmp_path):
    learner, rows = "kalman-adl", 100_000
    with LocalBroker() as broker:
        calm, rough = (Rig(broker.bootstrap_servers, tmp_path, "avro") for _ in range(2))
        for rig in (calm, rough):
            rig.separate_models = True
            rig.replay(partitions=PARTITIONS, limit=rows, label_delay=1_000)
        calm.serve(learner=LearnerChoice(learner))
        expected = calm.outputs()

        with rough.cleanup:
            chaos = Chaos(rough, broker, learner, rows, seed=rows)
            faults = [
                chaos.kill_at_random,
                chaos.join_and_leave,
                chaos.join_and_die,
                chaos.freeze,
                chaos.restart_broker,
            ]
            faults += [lambda step=step: chaos.kill_at(step) for step in STEPS]
            for fault in chaos.random.sample(faults, len(faults)):
                chaos.await_progress()
                fault()
            chaos.await_progress()
        finished = rough.serve(learner=LearnerChoice(), instance_id="main")

        assert (len(expected[0]), finished.total("model_version")) == (rows, rows)
        assert "drift" in {event["type"] for event in expected[1]}
        assert rough.outputs() == expected
        assert len(rough.messages("predictions", "read_uncommitted")) > rows, "no fault hit a transaction"
