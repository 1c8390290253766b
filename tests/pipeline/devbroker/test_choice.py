"""Docker is played by a stand-in here. The JVM and the built-in cluster are run by the demo's tests."""

from unittest.mock import MagicMock

from driftline.pipeline.devbroker.choice import any_broker
from driftline.pipeline.kafka.topics.names import Topics


def test_docker_is_next_without_java_and_publishes_on_loopback(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    monkeypatch.setattr("docker.from_env", MagicMock())
    monkeypatch.setattr("testcontainers.core.container.DockerClient", MagicMock())
    started, stopped = [], []
    monkeypatch.setattr(
        "testcontainers.core.container.DockerContainer.start", lambda self: started.append(self)
    )
    monkeypatch.setattr(
        "testcontainers.core.container.DockerContainer.stop", lambda self: stopped.append(self)
    )

    with any_broker(Topics.of("demo")) as broker:
        assert broker.description.endswith("in Docker")
        assert stopped == []
    (container,) = started
    assert stopped == started
    ((host, port),) = container.ports.values()
    assert f"{host}:{port}" == broker.cluster.bootstrap_servers
    assert host == "127.0.0.1"
    assert container.env["KAFKA_ADVERTISED_LISTENERS"] == f"PLAINTEXT://127.0.0.1:{port}"
