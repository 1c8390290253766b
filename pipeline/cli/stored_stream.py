"""What the commands that work on a stream's stored state share."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from driftline.pipeline.cli.options.kafka import KafkaOptions
from driftline.pipeline.kafka.service.settings import group_of

if TYPE_CHECKING:
    from driftline.pipeline.core.choice import LearnerChoice
    from driftline.pipeline.kafka.tools.stored_stream import StoredStream

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def opened_stream(kafka: KafkaOptions, group_id: str | None) -> AbstractContextManager["StoredStream"]:
    from driftline.pipeline.kafka.tools.stored_stream import open_stream

    return open_stream(kafka.cluster(), kafka.topics(), group_of(kafka.stream, group_id))


def stream_target(kafka: KafkaOptions, choice: "LearnerChoice") -> str:
    """What the labels are: as --target says, else as the stream has stored it."""
    from driftline.pipeline.kafka.tools.stored_target import stored_target

    return choice.target or choice.target_for(stored_target(kafka.cluster(), kafka.topics()))


def echo_table(headings: Sequence[str], lines: Iterable[Sequence[object]]) -> None:
    """Plain columns, never wrapped, so that `grep` and `awk` can read them. None is shown as a dash."""
    from driftline.pipeline.observe.logs import printable

    table = [
        list(headings),
        *([printable("-" if cell is None else str(cell)) for cell in line] for line in lines),
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def time_text(time: float | None) -> str | None:
    from driftline.pipeline.core.monitors.labels import format_time

    return None if time is None else format_time(int(time))
