import os
import socket
import subprocess

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from driftline.pipeline.devbroker.jars import KafkaUnavailableError, kafka_jars
from driftline.pipeline.devbroker.local import LocalBroker
from tests.support import DRIFTLINE, driftline, eventually


@pytest.fixture
def jvm(broker):
    """`broker` skips where there is no Java or no Maven."""


def refuses(address):
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) != 0


@pytest.mark.soak
def test_a_restart_keeps_the_data_the_port_and_the_properties(jvm, tmp_path):
    with LocalBroker(data_dir=tmp_path / "dätä dir", properties={"num.partitions": 3}) as local:
        settings = {"bootstrap.servers": local.bootstrap_servers, "log_level": 0}
        admin = AdminClient(settings)
        admin.create_topics([NewTopic("kept")])["kept"].result()
        producer = Producer(settings)
        producer.produce("kept", b"before", partition=2)
        assert producer.flush(60) == 0
        second = driftline("broker", "--port", 0, "--data-dir", tmp_path / "dätä dir", status=2)
        assert "another broker is using it" in second.stderr

        local.stop()
        assert refuses(local.bootstrap_servers)
        local.start()

        with Consumer({**settings, "group.id": "reader"}) as consumer:
            consumer.assign([TopicPartition("kept", 2, 0)])
            assert consumer.poll(60).value() == b"before"
    assert refuses(local.bootstrap_servers)


def test_nothing_outlives_a_killed_command(jvm, tmp_path):
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [*DRIFTLINE, "broker", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            name, _, address = process.stdout.readline().strip().partition("=")
            assert name == "bootstrap.servers"
            assert not refuses(address)
            assert list(tmp_path.iterdir())
        finally:
            process.kill()
    eventually(lambda: refuses(address) and not list(tmp_path.iterdir()))


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in driftline("broker", "--port", port, status=2).stderr


def test_absent_java_is_named(tmp_path):
    environment = {**os.environ, "PATH": "", "TMPDIR": str(tmp_path)}
    assert "Java 17" in driftline("broker", "--port", 0, status=1, env=environment).stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("maven", "message"), [(None, "`mvn` is not on PATH"), ("echo offline; exit 1", "It said: offline")]
)
def test_a_failed_fetch_is_named_and_leaves_no_jars(monkeypatch, tmp_path, maven, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    if maven:
        (tmp_path / "mvn").write_text(f"#!/bin/sh\n{maven}\n")
        (tmp_path / "mvn").chmod(0o755)
    with pytest.raises(KafkaUnavailableError, match=message):
        kafka_jars()
    assert [path for path in tmp_path.glob("**/driftline/*") if path.is_dir()] == []
