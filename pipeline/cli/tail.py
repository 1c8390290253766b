"""`driftline tail`."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.common import Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, kafka_options


@click.command(cls=Command)
@click.argument("topic_role", type=click.Choice(["predictions", "events", "dead-letters", "outcomes"]))
@click.option("--from-beginning", is_flag=True, help="Start at the oldest message, not at the next one.")
@click.option("--stop-at-end", is_flag=True, help="Stop after the messages that are there at the start.")
@kafka_options
def tail(topic_role: str, from_beginning: bool, stop_at_end: bool, kafka: KafkaOptions) -> None:
    """Print a stream's predictions, events, dead letters or outcomes as JSON lines."""
    from driftline.models.inputs.limits import BadRecordError
    from driftline.pipeline.kafka.tools.tail import tail as read
    from driftline.pipeline.observe.logs import configure_logs
    from driftline.schemas.formats.json import json_line

    configure_logs("info", "text")
    role = topic_role.replace("-", "_")
    cluster, topic, codec = kafka.cluster(), getattr(kafka.topics(), role), kafka.codec()
    skipped = 0
    with suppress(KeyboardInterrupt), _until_the_reader_leaves():
        cluster.check_reachable()
        group = f"{kafka.stream}.tail"
        for batch in read(
            cluster, topic, group=group, from_beginning=from_beginning, stop_at_end=stop_at_end
        ):
            for message in batch:
                try:
                    sys.stdout.buffer.write(json_line(codec.decode_message(role, message)))
                except BadRecordError as error:
                    if not skipped:
                        place = f"partition {message.partition()}, offset {message.offset()}"
                        logging.getLogger(__name__).warning(
                            "Skipping what cannot be read. At %s: %s", place, error
                        )
                    skipped += 1
            sys.stdout.buffer.flush()
    if skipped:
        raise BadInputError(
            f"{skipped} message(s) of {topic} could not be read. Give the --format, and the registry, that `serve` "
            "had when it wrote them."
        )


@contextmanager
def _until_the_reader_leaves() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # as after `| head`; what is still buffered must not fail again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
