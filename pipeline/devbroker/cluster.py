"""Several nodes of Apache Kafka on this machine, with replication, for drills of what a real cluster goes through."""

import logging
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from driftline.models.errors import BadInputError
from driftline.pipeline.devbroker.local import HOST, LocalBroker, claim_port, new_cluster_id

log = logging.getLogger(__name__)

# Kafka's own values, which a lone broker shortens. A drill should take as long as the real thing.
_DEFAULT_TIMEOUTS = {
    "broker.heartbeat.interval.ms": 2_000,
    "broker.session.timeout.ms": 9_000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000,
}


class LocalCluster:
    """Runs inside a `with` block. Each of `nodes` is both a broker and a controller, and can be stopped alone.

    They listen on `port` and the ports after it, or on free ones. Topics have up to three replicas.
    """

    def __init__(
        self,
        size: int = 3,
        port: int | None = None,
        data_dir: Path | None = None,
        properties: Mapping[str, object] = {},
    ) -> None:
        ports = [claim_port(port + index) for index in range(size)] if port else []
        while len(ports) < 2 * size:  # the second half are the controllers'
            ports = list(dict.fromkeys([*ports, claim_port(0)]))
        numbers, replicas = range(1, size + 1), min(size, 3)
        shared = {
            **_DEFAULT_TIMEOUTS,
            "controller.quorum.voters": ",".join(f"{n}@{HOST}:{ports[size + n - 1]}" for n in numbers),
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "min.insync.replicas": replicas - 1,
            "transaction.state.log.min.isr": replicas - 1,
            "offsets.topic.num.partitions": size,
            "transaction.state.log.num.partitions": size,
            **properties,
        }
        # A first start that was cut short must give the remaining nodes the same id.
        seed = uuid.uuid5(uuid.NAMESPACE_URL, data_dir.resolve().as_uri()) if data_dir else None
        cluster_id = new_cluster_id(seed)
        self.nodes = [
            LocalBroker(
                ports[number - 1],
                data_dir and data_dir / f"node-{number}",
                {
                    "node.id": number,
                    "listeners": f"PLAINTEXT://{HOST}:{{port}},CONTROLLER://{HOST}:{ports[size + number - 1]}",
                    **shared,
                },
                cluster_id,
            )
            for number in numbers
        ]
        self.bootstrap_servers = ",".join(node.bootstrap_servers for node in self.nodes)

    def __enter__(self) -> Self:
        try:
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.await_ready()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as stack:
            for node in self.nodes:
                stack.callback(node.__exit__)
                stack.callback(node.kill)  # a clean shutdown would wait for a quorum that is gone

    def restarting(self, delay: float) -> Iterator[int]:
        """For ever, start each node again `delay` seconds after it has ended, and yield its number."""
        due: dict[int, float] = {}
        while True:
            time.sleep(0.2)
            for number, node in enumerate(self.nodes, 1):
                if node.pid is None and number not in due:
                    log.info("Node %d has ended. It starts again in %g s.", number, delay)
                    due[number] = time.monotonic() + delay
                if number in due and time.monotonic() >= due[number]:
                    del due[number]
                    node.launch()
                    yield number


def require_size(data_dir: Path, size: int) -> None:
    """Refuse a folder that holds a cluster of another size, whose topics would seem to be gone."""
    stored = 1 if (data_dir / "kafka-data").is_dir() else len(list(data_dir.glob("node-*/kafka-data")))
    if stored not in (0, size):
        raise BadInputError(
            f"{data_dir} holds the data of {stored} node(s). Pass --nodes {stored}, or choose another --data-dir."
        )
