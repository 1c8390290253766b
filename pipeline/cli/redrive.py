"""`driftline redrive`: dead letters, sent back to their input."""

import click

from driftline.pipeline.cli.options.common import Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.stored_stream import opened_stream


@click.command(cls=Command)
@kafka_options
@group_option
@click.option("--dry-run", is_flag=True, help="Count the letters that would be sent, and send none.")
def redrive(kafka: KafkaOptions, group_id: str | None, dry_run: bool) -> None:
    """Send dead letters back to their input, each once.

    Fix their cause first, and restart `serve` with the fix. A message that is still bad becomes a new dead letter.
    """
    from driftline.pipeline.kafka.tools import redrive as tool
    from driftline.pipeline.observe.logs import printable

    with opened_stream(kafka, group_id) as stream:
        done = tool.redrive(stream, kafka.codec(), dry_run)
    click.echo(f"{'Would send' if dry_run else 'Sent'} {done.sent.total()} dead letter(s) back.")
    for (topic, reason), count in sorted(done.sent.items()):
        click.echo(printable(f"  {count} to {topic} ({reason})"))
    if done.void:
        click.echo(
            f"{done.void} more are from before a reset, after which `serve` reads their messages again."
        )
    if done.truncated:
        click.echo(f"{done.truncated} more were cut to fit, so only their producer can send them again.")
