"""`driftline broker`"""

import signal
from contextlib import suppress
from itertools import chain
from pathlib import Path

import click

from driftline.pipeline.cli.options.common import DURATION


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=9092,
    help="On 127.0.0.1. Further nodes take the next ports; 0 picks free ones.",
)
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the topics here between runs. Without it they go when the broker stops.",
)
@click.option("--nodes", type=click.IntRange(1, 9), default=1, help="With 3, any one of them can fail.")
@click.option(
    "--restart-after",
    type=DURATION,
    default="5s",
    help="When one of several nodes ends, it restarts after this.",
)
def broker(port: int, data_dir: Path | None, nodes: int, restart_after: int) -> None:
    """Run a local Apache Kafka until stopped.

    It needs Java 17 or later, and Maven for the first run. With several nodes it prints the process id of each,
    so that you can stop, kill or freeze one.
    """
    from driftline.pipeline.devbroker.cluster import LocalCluster, require_size
    from driftline.pipeline.devbroker.local import LocalBroker
    from driftline.pipeline.observe.logs import configure_logs

    configure_logs("info", "text")
    if data_dir:
        require_size(data_dir, nodes)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if nodes == 1:
            with LocalBroker(port, data_dir) as local:
                click.echo(f"bootstrap.servers={local.bootstrap_servers}")
                local.wait()
        else:
            with LocalCluster(nodes, port, data_dir) as cluster:
                click.echo(f"bootstrap.servers={cluster.bootstrap_servers}")
                for number in chain(range(1, nodes + 1), cluster.restarting(restart_after / 1000)):
                    click.echo(f"node.{number}.pid={cluster.nodes[number - 1].pid}")
