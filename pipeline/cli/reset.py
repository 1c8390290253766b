"""`driftline reset`: the explicit way to start a stream over."""

import click

from driftline.pipeline.cli.options.common import Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.stored_stream import opened_stream


@click.command(cls=Command)
@kafka_options
@group_option
@click.option(
    "--keep-offsets", is_flag=True, help="Go on from where the inputs were left, not from their start."
)
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def reset(kafka: KafkaOptions, group_id: str | None, keep_offsets: bool, yes: bool) -> None:
    """Discard a stopped stream's models, checkpoints, waiting rows, scores and stored settings."""
    from driftline.pipeline.kafka.client.group_offsets import group_offsets
    from driftline.pipeline.kafka.tools import reset as tool

    afterwards = (
        "goes on from where the inputs were left"
        if keep_offsets
        else "reads the inputs from their start, or from its --start-at, and predicts those rows again"
    )
    with opened_stream(kafka, group_id) as stream:
        # A group without a state topic means that the topic was deleted, which is a reason to be here.
        if not group_offsets(stream.cluster, stream.group):
            stream.require_state_topic()
        stream.require_stopped()
        if not yes:
            question = (
                f"Discard the models and waiting rows of {kafka.stream}? The next `serve` {afterwards}."
            )
            click.confirm(question, abort=True, err=True)
        tool.reset(stream, keep_offsets)
        if stream.partitions > 1:
            click.echo(
                f"Its {stream.partitions} partitions will share one model, unless `serve` is given "
                "--separate-models or --repartition. For one partition, delete the state topic and reset again."
            )
    click.echo(f"{kafka.stream} is reset. The next `serve` {afterwards}.")
    click.echo(
        "Its stored settings are gone too, so give flags such as --join-window and --default-label again."
    )
