"""`driftline broker`"""

import signal
from contextlib import suppress
from pathlib import Path

import click


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=9092, help="On 127.0.0.1; 0 picks a free one.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the topics here between runs. Without it they go when the broker stops.",
)
def broker(port: int, data_dir: Path | None) -> None:
    """Run a local Apache Kafka until stopped.

    It needs Java 17 or later, and Maven for the first run.
    """
    from driftline.pipeline.devbroker.local import LocalBroker
    from driftline.pipeline.observe.logs import configure_logs

    configure_logs("info", "text")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), LocalBroker(port, data_dir) as local:
        click.echo(f"bootstrap.servers={local.bootstrap_servers}")
        local.wait()
