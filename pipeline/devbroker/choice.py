"""The best broker that this machine can give a demo: on the JVM, in Docker, or librdkafka's built-in one."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from driftline.pipeline.devbroker.jars import KAFKA_VERSION, KafkaUnavailableError
from driftline.pipeline.devbroker.local import HOST, ONE_NODE, READY_LINE, LocalBroker, claim_port
from driftline.pipeline.kafka.client.cluster import Client, Cluster
from driftline.pipeline.kafka.topics.names import Topics
from driftline.pipeline.kafka.topics.roles import ROLES

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Broker:
    cluster: Cluster
    description: str
    max_backlog_values: float = math.inf  # feature values that can wait unread without being deleted


@contextmanager
def any_broker(topics: Topics) -> Iterator[Broker]:
    """A temporary broker, on which `topics` exist or can be created."""
    with ExitStack() as stack:
        for real in (_on_the_jvm, _in_docker):
            try:
                broker = stack.enter_context(real())
                break
            except KafkaUnavailableError as error:
                log.warning("%s", error)
        else:
            broker = stack.enter_context(_built_in(topics))
        yield broker


@contextmanager
def _on_the_jvm() -> Iterator[Broker]:
    with LocalBroker() as local:
        yield Broker(Cluster(local.bootstrap_servers), f"Apache Kafka {KAFKA_VERSION} on the JVM")


@contextmanager
def _in_docker() -> Iterator[Broker]:
    try:
        import docker
        from testcontainers.core.container import DockerContainer
        from testcontainers.core.wait_strategies import LogMessageWaitStrategy
    except ImportError:
        raise KafkaUnavailableError("Kafka in Docker needs Driftline's `docker` extra.") from None

    port = claim_port(0)
    properties = {
        **ONE_NODE,
        "listeners": "PLAINTEXT://:9092,CONTROLLER://localhost:9093",
        "advertised.listeners": f"PLAINTEXT://{HOST}:{port}",
        "controller.quorum.voters": "1@localhost:9093",
    }
    with ExitStack() as stack:
        try:
            with closing(docker.from_env(timeout=5)) as engine:
                engine.ping()
            container = DockerContainer(f"apache/kafka:{KAFKA_VERSION}")
            container.ports["9092/tcp"] = (HOST, port)  # with_bind_ports would open every interface
            for name, value in properties.items():
                container.with_env("KAFKA_" + name.upper().replace(".", "_"), str(value))
            stack.enter_context(container.waiting_for(LogMessageWaitStrategy(READY_LINE)))
        except (docker.errors.DockerException, OSError, RuntimeError) as error:
            raise KafkaUnavailableError(f"Docker could not run Kafka: {error}") from error
        yield Broker(Cluster(f"{HOST}:{port}"), f"Apache Kafka {KAFKA_VERSION} in Docker")


@contextmanager
def _built_in(topics: Topics) -> Iterator[Broker]:
    # The cluster lives as long as this client. It has no call to create a topic, but asking about one does.
    with Producer({"test.mock.num.brokers": 1, "log_level": 0}) as owner:
        for role in ROLES:
            (node,) = owner.list_topics(getattr(topics, role), timeout=10).brokers.values()
        description = "librdkafka's built-in cluster (not Apache Kafka, and not exactly-once)"
        yield Broker(_BuiltInCluster(f"{node.host}:{node.port}"), description, max_backlog_values=100_000)


class _BuiltInCluster(Cluster):
    def _client(self, kind: Callable[[dict[str, Any]], Client], settings: Mapping[str, Any]) -> Client:
        stand_ins: dict[Any, Any] = {AdminClient: _AdminWithoutController}
        if "transactional.id" not in settings:
            stand_ins[Producer] = _ToFirstPartition
        client: Client = super()._client(stand_ins.get(kind, kind), settings)
        return client


class _ToFirstPartition(Producer):
    """The built-in cluster's topics have four partitions. The replay fills one, to have one model."""

    def produce(self, *arguments: Any, **options: Any) -> None:
        options["partition"] = 0
        super().produce(*arguments, **options)


class _AdminWithoutController(AdminClient):
    """The built-in cluster has no controller, and these requests would wait for one."""

    def describe_configs(self, *arguments: Any, **options: Any) -> Any:
        raise KafkaException(KafkaError(KafkaError._UNSUPPORTED_FEATURE))

    def describe_topics(self, *arguments: Any, **options: Any) -> Any:
        return {}
