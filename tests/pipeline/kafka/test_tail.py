import json
import signal
import subprocess

import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import ensure_topic
from driftline.schemas.codec import Codec
from driftline.schemas.messages import Event
from tests.support import DRIFTLINE, eventually, free_port

EVENT = Event("drift", None, 7, 1, 2, 0, 1_767_225_600_000, "é\x1b\x9b")
AVRO = Codec("avro").event_record(EVENT)[1]


@pytest.fixture
def cluster(broker, stream):
    cluster = Cluster(broker)
    ensure_topic(cluster, f"{stream}.events", partitions=3, create=True)
    return cluster


def arguments(broker, stream, *flags):
    return ["tail", "events", "--bootstrap-servers", broker, "--stream", stream, *flags]


def tail(*given):
    return CliRunner().invoke(main, arguments(*given), catch_exceptions=False)


@pytest.fixture(autouse=True)
def logs_stay_with_pytest(monkeypatch):
    monkeypatch.setattr("driftline.pipeline.observe.logs.configure_logs", lambda *_: None)


def test_prints_what_is_committed_as_harmless_json(cluster, broker, stream):
    producer = cluster.producer({"transactional.id": stream})
    producer.init_transactions(60)
    for value, end in (
        (AVRO, producer.commit_transaction),
        (b"aborted", producer.abort_transaction),
        (b"open", None),
    ):
        producer.begin_transaction()
        for partition in (0, 1):
            producer.produce(f"{stream}.events", value, partition=partition)
        producer.flush()
        if end:
            end()
    printed = tail(broker, stream, "--from-beginning", "--stop-at-end").stdout
    assert [Event(**json.loads(line)) for line in printed.splitlines()] == [EVENT] * 2
    assert printed.isascii() and "\x1b" not in printed
    assert tail(broker, stream, "--stop-at-end").output == ""


def test_unreadable_messages_are_skipped_and_counted(cluster, broker, stream, caplog):
    producer = cluster.producer({})
    for value in (b"{}", None, AVRO):
        producer.produce(f"{stream}.events", value, partition=0)
    producer.flush()
    result = tail(broker, stream, "--from-beginning", "--stop-at-end")
    assert (result.exit_code, Event(**json.loads(result.stdout))) == (2, EVENT)
    assert "2 message(s)" in result.stderr and "--format json" in caplog.text


@pytest.mark.parametrize("ending", ["interrupt", "closed pipe"])
def test_following_ends_quietly(cluster, broker, stream, ending, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    producer = cluster.producer({})
    producer.produce(f"{stream}.events", AVRO)
    producer.flush()
    command = [*DRIFTLINE, *arguments(broker, stream, "--from-beginning")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert Event(**json.loads(process.stdout.readline())) == EVENT
            if ending == "interrupt":
                process.send_signal(signal.SIGINT)
            else:
                process.stdout.close()
                producer.produce(f"{stream}.events", AVRO)
            eventually(lambda: process.poll() is not None)
        finally:
            process.kill()
        assert (process.returncode, process.stderr.read()) == (0, b"")


def test_no_topic(broker, stream):
    result = tail(broker, stream)
    assert result.exit_code == 2 and "does not exist. Check --stream" in result.stderr


def test_no_broker(monkeypatch):
    monkeypatch.setattr("driftline.pipeline.kafka.client.cluster._REACH_SECONDS", 0.5)
    result = tail(f"127.0.0.1:{free_port()}", "s")
    assert result.exit_code == 1 and "connection refused. Check --bootstrap-servers" in result.stderr
