"""`driftline replay`."""

from dataclasses import replace

import click

from driftline.pipeline.cli.options.common import Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, kafka_options
from driftline.pipeline.cli.options.learner import target_option
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.datasets.settings import SourceSettings


@click.command(cls=Command)
@source_options()
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="Of a generated stream.")
@click.option(
    "--rate", type=click.FloatRange(min=0.001), metavar="ROWS_PER_S", help="[default: as fast as it can]"
)
@click.option(
    "--partitions", type=click.IntRange(1, 10_000), metavar="N", help="Of new topics.  [default: 1]"
)
@target_option
@kafka_options
def replay(
    source: SourceSettings,
    seed: int,
    rate: float | None,
    partitions: int | None,
    target: str | None,
    kafka: KafkaOptions,
) -> None:
    """Write a data set to the feature and label topics.

    SOURCE is a path, or a name from `driftline datasets`.
    """
    from driftline.pipeline.cli.stored_stream import stream_target
    from driftline.pipeline.datasets.arrivals import open_arrivals
    from driftline.pipeline.kafka.tools import replay as writer
    from driftline.pipeline.observe.logs import configure_logs, printable
    from driftline.pipeline.report.progress import progress
    from driftline.schemas.mapping import FieldMapping

    configure_logs("info", "text")
    cluster, topics = kafka.cluster(), kafka.topics()
    target = stream_target(kafka, LearnerChoice(target=target))
    codec, arrivals = (
        kafka.codec(FieldMapping(target=target)),
        open_arrivals(replace(source, seed=seed, target=target)),
    )
    click.echo(printable(arrivals.description), err=True)
    writer.create_inputs(cluster, topics, partitions)
    with progress("Replaying", arrivals.total_rows) as advance:
        sent = writer.replay(cluster, topics, codec, arrivals, rate=rate, on_progress=advance)
    click.echo(f"Wrote {sent.rows:,} rows to {topics.features} and {sent.labels:,} labels to {topics.labels}")
