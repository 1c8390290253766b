"""The flags that set how a task joins, decides and learns. `serve` and `evaluate` share them."""

from dataclasses import fields

import click

from driftline.pipeline.cli.options.common import DURATION, SIZE, bundle
from driftline.pipeline.core.settings import TaskSettings


def _fraction(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if not 0 < value <= 1:
        raise click.BadParameter("give a fraction above 0, up to 1.")
    return value


_JOIN = TaskSettings()
task_options = bundle(
    "join",
    TaskSettings,
    [field.name for field in fields(TaskSettings)],
    click.option(
        "--join-window", "window", type=DURATION, default="24h", help="How long a row waits for its label."
    ),
    click.option(
        "--default-label", metavar="LABEL", help="Learn a row as this if its window ends without a label."
    ),
    click.option(
        "--train-sample",
        default=_JOIN.train_sample,
        callback=_fraction,
        metavar="FRACTION",
        help="Hold and learn only this share of the ids. All are predicted.",
    ),
    click.option(
        "--max-pending-rows",
        type=click.IntRange(1, 10**9),
        default=_JOIN.max_pending_rows,
        metavar="N",
        help="Per partition. Past it the oldest rows are evicted.",
    ),
    click.option("--max-pending-bytes", type=SIZE, default="1GiB", help="The same, in bytes."),
    click.option(
        "--max-remembered-ids",
        type=click.IntRange(0, 10**9),
        default=_JOIN.max_remembered_ids,
        metavar="N",
        help="Finished ids kept per partition, to recognise repeats.",
    ),
)
