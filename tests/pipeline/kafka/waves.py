"""Seeded faults on three brokers and three instances at once. The outputs over a backlog equal a calm run's.

Faults come in waves of three that overlap: one on the brokers, and one on each of two instances.
"""

import random
import shutil
import signal
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.client.offsets import member_count
from driftline.pipeline.kafka.service.shutdown import GRACE_SECONDS
from tests.pipeline.kafka.drill import Audience, await_replicas, set_quota
from tests.pipeline.kafka.rig import Rig
from tests.support import eventually

PARTITIONS = 3
ROWS_A_WAVE = 4_000
# The cleaner compacts the state every few seconds, under the restores that read it.
BUSY_CLEANER = {"cleanup_policy": "compact", "segment_ms": "3000", "min_cleanable_dirty_ratio": "0.01"}


class Instance:
    """Each fault returns with the instance running again."""

    def __init__(self, rig, flags):
        self.rig, self.flags = rig, flags
        self.start()

    def start(self):
        self.process = self.rig.spawn(*self.flags, die_at="crawl:0")

    def is_working(self):
        assert self.process.poll() is None, self.process.log()
        return "labels learned" in self.process.log()

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.start()

    def terminate(self):
        """It comes back with an empty disk."""
        self.process.terminate()
        assert self.process.wait(GRACE_SECONDS + 5) == 0, self.process.log()
        shutil.rmtree(self.flags[-1], ignore_errors=True)
        self.start()

    def freeze(self):
        """Past the timeouts of its session and its transaction."""
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(8)
        self.process.send_signal(signal.SIGCONT)


class Brokers:
    """Each fault returns with every node running again."""

    def __init__(self, cluster):
        self.cluster = cluster

    def kill(self, node):
        node.kill()
        node.start()

    def terminate(self, node):
        node.stop()
        node.start()

    def freeze(self, node):
        node.freeze()
        time.sleep(12)
        node.resume()

    def lose_minimum_isr(self, survivor):
        """One replica is left, and with it no quorum of controllers."""
        others = [node for node in self.cluster.nodes if node is not survivor]
        others[0].stop()
        others[1].kill()
        for node in others:
            node.launch()
        for node in others:
            node.await_ready()

    def throttle(self, node):
        set_quota(self.cluster.bootstrap_servers, "soak", 10_000)
        time.sleep(5)
        set_quota(self.cluster.bootstrap_servers, "soak", 10**9)


def run_waves(rig, cluster, waves, seed, *flags):
    """Prints each wave's stall: the longest time for which some partition gave no prediction."""
    chance, brokers, audience = random.Random(seed), Brokers(cluster), Audience(rig, PARTITIONS)
    flags = *flags, "-X", "client.id=soak"
    instances = [
        Instance(rig, (*flags, *named, "--state-dir", rig.logs / f"state-{number}"))
        for number, named in enumerate((["--instance-id", "a"], ["--instance-id", "b"], []))
    ]
    on_brokers = [brokers.kill, brokers.terminate, brokers.freeze, brokers.lose_minimum_isr, brokers.throttle]
    chance.shuffle(on_brokers)

    def await_recovery():
        await_replicas(rig)
        eventually(lambda: all([instance.is_working() for instance in instances]), 180)  # noqa: C419
        audience.await_progress()

    def after(seconds, fault, *arguments):
        time.sleep(seconds)
        fault(*arguments)

    await_recovery()
    stalls = []
    for wave in range(waves):
        since, faults = time.monotonic(), [(on_brokers[wave % 5], chance.choice(cluster.nodes))]
        faults += [
            (chance.choice([one.kill, one.terminate, one.freeze]),) for one in chance.sample(instances, 2)
        ]
        with ThreadPoolExecutor(3) as pool:
            for struck in [pool.submit(after, chance.uniform(0, 2), *fault) for fault in faults]:
                struck.result()
        await_recovery()
        stalls.append(audience.longest_gap(since))
        names = ", ".join(fault.__qualname__ for fault, *_ in faults)
        print(
            f"{names}: stalled {stalls[-1]:.1f} s of {time.monotonic() - since:.0f}; {len(audience.ids)} rows"
        )
    audience.assert_each_id_at_one_offset()
    for instance in instances:
        instance.process.kill()
    # Otherwise the run that finishes the backlog would be given only its share of the partitions.
    eventually(lambda: not member_count(rig.cluster, rig.group))
    print(
        f"{3 * waves} faults. Stalls: median {statistics.median(stalls):.1f} s, maximum {max(stalls):.1f} s"
    )


def backlog(address, logs, rows):
    rig = Rig(address, logs, "avro")
    rig.separate_models = True
    rig.replay(partitions=PARTITIONS, limit=rows, label_delay=1_000)
    rig.create("state", PARTITIONS, **BUSY_CLEANER)
    return rig


def assert_a_calm_runs_outputs(cluster, logs, learner, waves, seed):
    rows = ROWS_A_WAVE * (waves + 1)
    calm, rough = (backlog(cluster.bootstrap_servers, logs, rows) for _ in range(2))
    calm.serve(learner=LearnerChoice(learner))
    with rough.cleanup:
        # A twentieth of what a partition's 333 waiting rows need.
        memory = ["--max-pending-bytes", "9kB"] if seed % 3 == 0 else []
        run_waves(rough, cluster, waves, seed, "--learner", learner, *memory)
    finished = rough.serve(learner=LearnerChoice(), instance_id="a")

    expected = calm.outputs()
    assert (len(expected[0]), finished.total("model_version")) == (rows, rows)
    assert rough.outputs() == expected
    return rough
