"""No call to the client can hang the service, or keep it from stopping."""

import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from driftline.pipeline.kafka.client import cluster, deadline, offsets, transactions
from driftline.pipeline.kafka.client.deadline import DeadlineError, GuardedClient
from driftline.pipeline.kafka.service import loop, membership
from driftline.pipeline.kafka.state.topic import Index, StateTopic
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually


class Hang:
    """Makes the next call of one method hang, once armed, until the test ends. Then the call is carried out."""

    def __init__(self, rig, monkeypatch, kind, method):
        self.is_armed, self.has_begun, self.release = False, False, threading.Event()
        rig.cleanup.callback(self.release.set)

        def call(client, *arguments, **options):
            if self.is_armed:
                self.is_armed, self.has_begun = False, True
                self.release.wait()
            return getattr(kind, method)(client, *arguments, **options)

        monkeypatch.setattr(cluster, kind.__name__, type("Hanging", (kind,), {method: call}))


def test_a_client_whose_call_passed_its_deadline_is_replaced_and_closed_when_the_call_returns():
    release, closed, numbers = threading.Event(), [], iter(range(2))
    client = GuardedClient(lambda: next(numbers), closed.append)
    with pytest.raises(DeadlineError, match="trying to wait"):
        client.call("wait", 0.1, lambda number: release.wait())
    assert (client.call("ask", 60, lambda number: number), closed) == (1, [])
    release.set()
    eventually(lambda: closed == [0])


@pytest.mark.parametrize(
    ("kind", "method", "wait"),
    [
        (Producer, "send_offsets_to_transaction", "Kafka, to add offsets to a transaction"),
        (Producer, "commit_transaction", "Kafka, to commit a transaction"),
        (Consumer, "get_watermark_offsets", "Kafka, to read"),
    ],
)
def test_the_service_recovers_from_a_call_that_hangs(rig, monkeypatch, caplog, kind, method, wait):
    monkeypatch.setattr(transactions, "_REQUEST_SECONDS", 2)
    hang = Hang(rig, monkeypatch, kind, method)
    with rig.serving() as service:
        hang.is_armed = True
        rig.send("features", map(row, range(1, 21)))
        eventually(lambda: hang.has_begun and "no answer in" in caplog.text)
        eventually(lambda: service.total("predictions") == 20)
        hang.release.set()  # the abandoned call must do no harm when it wakes
        rig.send("labels", [label(number, 30) for number in range(1, 21)])
        eventually(lambda: service.total("model_version") == 20)
    assert any(what and what.startswith(wait) for what in service.waits)
    assert [message["id"] for message in rig.read("predictions")] == [f"r{n}" for n in range(1, 21)]


def test_stopping_does_not_wait_for_a_call_that_hangs(rig, monkeypatch):
    monkeypatch.setattr(transactions, "_REQUEST_SECONDS", 600)
    monkeypatch.setattr(loop, "_LONGEST_WAIT_WHEN_STOPPING", 0.5)
    monkeypatch.setattr(loop, "_UNREADY_AFTER", 0.5)
    monkeypatch.setattr(deadline, "_CLOSE_SECONDS", 0.5)
    hang = Hang(rig, monkeypatch, Producer, "send_offsets_to_transaction")
    with rig.serving(properties={"transaction.timeout.ms": "600000"}, instance_id="one") as service:
        hang.is_armed = True
        rig.send("features", [row(1)])
        eventually(lambda: hang.has_begun and not service.ready)
    assert service.aborts == 1
    assert rig.serve(instance_id="one").status.predictions == len(rig.messages("predictions")) == 1


def test_an_instance_that_fenced_itself_joins_again(rig, monkeypatch, caplog):
    """Another join with the same id, from a member that then falls silent, is what a retried join amounts to."""
    join, joins = membership._Member.__init__, []

    def noting(self, *arguments):
        joins.append(arguments)  # the id in the group is more than the --instance-id
        join(self, *arguments)

    monkeypatch.setattr(membership._Member, "__init__", noting)
    with rig.serving(instance_id="one") as service:
        ghost = membership._Member(*joins[0])
        eventually(ghost.poll)
        eventually(lambda: "Joining the consumer group again" in caplog.text)
        rig.send("features", [row(1)])
        eventually(lambda: service.total("predictions") == 1)
        assert not service.run.done()
    assert len(rig.messages("predictions")) == 1


CLOSE_LATE = """
import sys, time
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.service.membership import _Member
address, topic = sys.argv[1:]
limits = {"session.timeout.ms": "2000", "heartbeat.interval.ms": "200", "max.poll.interval.ms": "2000"}
members = [_Member(Cluster(address, limits), (topic, topic), f"{topic}.{name}", name) for name in ("one", None)]
time.sleep(5)
for member in members:
    member.close()
"""


def test_a_member_closes_though_it_lost_an_assignment_that_it_had_not_yet_heard_of(rig):
    """In a process of its own, because that hang keeps the interpreter's lock."""
    rig.create("features")
    closing = subprocess.run([sys.executable, "-c", CLOSE_LATE, rig.address, rig.topics.features], timeout=60)
    assert closing.returncode == 0


def test_an_instance_without_an_id_leaves_the_group_when_it_stops(rig):
    rig.send("features", [row(1)])
    rig.serve(properties={"session.timeout.ms": "300000"})
    eventually(lambda: offsets.member_count(rig.cluster, rig.group) == 0)


def stale_epoch():
    raise KafkaException(KafkaError(KafkaError.FENCED_LEADER_EPOCH))


def frozen_leader():
    """Taken at its word, this would make a healthy state look empty."""
    return SimpleNamespace(offset=-1)


@pytest.mark.parametrize("answer", [stale_epoch, frozen_leader])
def test_an_admin_client_that_asks_a_former_leader_is_replaced(rig, monkeypatch, answer):
    class Stale(AdminClient):
        def list_offsets(self, wanted, **options):
            return {place: SimpleNamespace(result=answer) for place in wanted}

    with monkeypatch.context() as patch:
        patch.setattr(cluster, "AdminClient", Stale)
        rig.send("features", [row(1), row(2)])
    place = rig.topics.features, 0
    assert offsets.end_offsets(rig.cluster, [place], committed=True) == {place: 2}


def test_a_state_that_looks_gone_for_a_moment_is_looked_at_again(rig, monkeypatch):
    rig.send("features", [row(1)])
    rig.serve()
    index, looks = StateTopic.index, []

    def empty_at_first(self, partitions):
        looks.append(partitions)
        return index(self, partitions) if len(looks) > 1 else {0: Index()}

    monkeypatch.setattr(StateTopic, "index", empty_at_first)
    assert rig.serve().status.pending_rows == 1


STUCK = """
import ctypes, signal
from driftline.pipeline.kafka.service import shutdown
shutdown.GRACE_SECONDS = 0.2
with shutdown.stopping_on_signals(lambda: print("asked to stop", flush=True)):
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # so that it does not interrupt the call
    print("running", flush=True)
    ctypes.CDLL(None).sleep(600)
"""


def test_sigterm_ends_a_process_whose_main_thread_is_stuck_in_c():
    with subprocess.Popen([sys.executable, "-c", STUCK], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "running\n"
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
            assert process.stdout.read() == "asked to stop\n"
        finally:
            process.kill()
