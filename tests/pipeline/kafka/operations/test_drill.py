"""A seeded drill: a mode, and then operators' actions at random, on real Kafka with a replica attached.

After each action: every id is predicted once, every label is joined, the counts add up, and the replica gives the
stream's answers. To run one seed again: pytest -m soak -s tests/pipeline/kafka/operations -k seed-7-
"""

import os
import time

import pytest

from driftline.pipeline.kafka.history import follower
from tests.pipeline.kafka.history.streams import Stream
from tests.pipeline.kafka.operations import actions
from tests.pipeline.kafka.operations.instances import start_spinner
from tests.pipeline.kafka.operations.stream import Mode, Operated
from tests.support import ROOT


@pytest.fixture
def operated(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "LOOK_SECONDS", 0.5)
    monkeypatch.chdir(ROOT)  # where the process that forks the instances finds the tests' modules
    rig = Stream(broker, tmp_path)
    with rig.cleanup:
        yield lambda seed: Operated(rig, Mode.of(seed), seed)


def run(stream, chosen):
    print(stream.mode)
    stream.wave(rows=1_200)  # longer than a window
    stream.start()
    stream.check()
    for action in chosen:
        started = time.monotonic()
        print(action.__name__, end=" ", flush=True)
        action(stream)
        stream.check()
        print(f"held, after {time.monotonic() - started:.0f} s")
    stream.stop()


def test_a_few_repairs_of_a_default_stream(operated):
    run(operated(1), [actions.kill, actions.rewind, actions.reset_keeping_offsets])


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(20), ids="seed-{}-".format)
def test_ten_actions_at_random(operated, seed):
    stream = operated(seed)
    for _ in range(max(1, os.cpu_count() - 1)):
        stream.rig.cleanup.callback(start_spinner().kill)
    run(stream, stream.draw.choices(actions.ACTIONS, k=10))
