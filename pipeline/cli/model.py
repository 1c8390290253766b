"""`driftline model`: a stream's models, as files and as they were and are."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.common import OUTPUT_FILE, Command
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.options.task import ignore_labels_option
from driftline.pipeline.cli.stored_stream import echo_table, json_option, opened_stream, time_text
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TimeRange

if TYPE_CHECKING:
    from driftline.pipeline.kafka.tools.rewind import Rewinder

_MODEL_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def model() -> None:
    """Export, inspect, restore, rewind and promote models."""


@model.command(cls=Command)
@click.argument("file", **OUTPUT_FILE)
@kafka_options
@group_option
@click.option("--partition", type=click.IntRange(min=0), metavar="N", help="Only this partition's model.")
def export(file: Path, kafka: KafkaOptions, group_id: str | None, partition: int | None) -> None:
    """Write a stream's live models, one per partition, to FILE. The stream may be running."""
    from driftline.models.files import save_models
    from driftline.pipeline.kafka.tools.maintenance import live_learners

    with opened_stream(kafka, group_id) as stream:
        stream.require_state_topic()
        if partition is not None and partition >= stream.partitions:
            raise BadInputError(
                f"{kafka.stream} has the partitions 0 to {stream.partitions - 1}. Choose one of them."
            )
        learners, mapping, warm_start = live_learners(
            stream, range(stream.partitions) if partition is None else [partition]
        )
    save_models(file, learners, mapping, warm_start)
    click.echo(f"Wrote {len(learners)} model(s) to {file}.")


@model.command()
@click.argument("file", type=_MODEL_FILE)
@json_option
def inspect(file: Path, as_json: bool) -> None:
    """Describe a model file."""
    from driftline.models.files import load_models
    from driftline.pipeline.observe.logs import printable

    described = [
        {
            "partition": partition,
            "learner": learner.name,
            "target": learner.target,
            "model_version": learner.version,
            "classes": learner.classes,
            **{size: getattr(learner.structure(), size) for size in ("layers", "nodes", "parameters")},
            "seed": learner.seed,
            "settings": asdict(learner.settings),
        }
        for partition, learner in enumerate(load_models(file))
    ]
    if as_json:
        click.echo(json.dumps({"models": described}))
        return
    paragraphs = (
        "\n".join(
            printable(f"{name:<15}{json.dumps(value, ensure_ascii=False)}") for name, value in facts.items()
        )
        for facts in described
    )
    click.echo("\n\n".join(paragraphs))


@model.command(cls=Command)
@click.argument("file", type=_MODEL_FILE)
@kafka_options
@group_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask, as when there is no terminal.")
def restore(file: Path, kafka: KafkaOptions, group_id: str | None, yes: bool) -> None:
    """Roll a stopped stream back to the models in FILE. Its waiting rows stay."""
    from driftline.pipeline.kafka.tools.maintenance import is_shared, replace_learners, require_entities

    with opened_stream(kafka, group_id) as stream:
        stream.require_state_topic()
        choice, count = LearnerChoice(model_file=file), 1 if is_shared(stream) else stream.partitions
        learners = [choice.fresh(number, count) for number in range(count)]
        require_entities(stream, file, warm_start.entities if (warm_start := choice.warm_start) else ())
        if not yes and sys.stdin.isatty():
            click.confirm(f"Replace what {kafka.stream} has learned with {file}?", abort=True, err=True)
        stream.require_stopped()
        replace_learners(stream, learners)
    click.echo(f"{kafka.stream} now has the model(s) of {file}.")


@model.command(cls=Command)
@kafka_options
@group_option
@json_option
def history(kafka: KafkaOptions, group_id: str | None, as_json: bool) -> None:
    """List the checkpoints that `serve --history` has written. The stream may be running."""
    from driftline.pipeline.kafka.tools.checkpoint_list import list_checkpoints

    with opened_stream(kafka, group_id) as stream:
        checkpoints = list_checkpoints(stream)
    if as_json:
        click.echo(json.dumps({"checkpoints": checkpoints}))
        return
    headings = (
        "partition",
        "checkpoint",
        "written",
        "learner",
        "model_id",
        "version",
        "labels up to",
        "rewindable",
    )
    lines = (
        [
            "all" if one["partition"] is None else one["partition"],
            one["checkpoint"],
            time_text(one["written_at"]),
            *(one[fact] for fact in ("learner", "model_id", "model_version")),
            time_text(one["label_time"]),
            "yes" if one["rewindable"] else "no",
        ]
        for one in checkpoints
    )
    echo_table(headings, lines)


@model.command(cls=Command)
@kafka_options
@group_option
@ignore_labels_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def rewind(
    kafka: KafkaOptions, group_id: str | None, ignore_labels: tuple[TimeRange, ...], yes: bool
) -> None:
    """Rebuild a stopped stream's models as if some labels had never been learned.

    It needs `serve --history`. Waiting rows stay, and lose those labels. It can be run again if it is cut short.
    """
    from driftline.pipeline.kafka.tools.rewind import Rewinder

    if not ignore_labels:
        raise click.UsageError("Give the event times of the bad labels, as --ignore-labels FROM..TO.")
    with opened_stream(kafka, group_id) as stream:
        stream.require_state_topic()
        stream.require_stopped()
        rewinder = Rewinder(stream, ignore_labels)
        _echo_plan(rewinder)
        if not yes:
            click.confirm(f"Rewind {kafka.stream}?", abort=True, err=True)
        for partition in rewinder.run():
            click.echo(f"Partition {partition} is done.", err=True)
    click.echo(f"{kafka.stream} is rewound. Start `serve` again.")


def _echo_plan(rewinder: "Rewinder") -> None:
    for first, last in rewinder.ignored_ranges:
        click.echo(f"Labels from {time_text(first)} to {time_text(last)} will be ignored, read yet or not.")
    for rebuild in rewinder.rebuilds.values():
        base, owner = (
            rebuild.base,
            "The shared model" if rewinder.is_shared else f"Partition {rebuild.base.partition}",
        )
        click.echo(
            f"{owner} will go back to checkpoint {base.number} (version {base.model_version}), leave out "
            f"{rebuild.left_out} label(s) and relearn {rebuild.relearned}."
        )
        if rebuild.is_outage:
            click.echo(
                f"  Far fewer labels than usual came then, so it will leave out {rebuild.defaults_left_out} default "
                "label(s) of that time too."
            )
        for name in rebuild.from_nothing:
            click.echo(f"  That checkpoint lacks the model {name}, which will learn the whole history anew.")
        for restored in rebuild.restores:
            click.echo(f"  That undoes the `model restore` of {time_text(restored.written_at)}.")
    if not rewinder.rebuilds:
        click.echo("No model has learned such a label from this stream.")
    click.echo(f"{rewinder.waiting_labels} waiting label(s) will be dropped. All waiting rows stay.")


@model.command(cls=Command)
@click.argument("name")
@kafka_options
@group_option
@click.option(
    "-y", "--yes", is_flag=True, help="Do not ask, even if it has not been compared with the live model."
)
def promote(name: str, kafka: KafkaOptions, group_id: str | None, yes: bool) -> None:
    """Make the challenger NAME the live model, running or stopped. The live one stays as a challenger."""
    from driftline.pipeline.kafka.tools.promote import Promoter

    with opened_stream(kafka, group_id) as stream:
        stream.require_state_topic()
        promoter = Promoter(stream, name)
        if promoter.uncompared and not yes:
            click.confirm(
                f"{name} has not been compared with the live model on any row, in {len(promoter.uncompared)} "
                "partition(s). Promote it all the same, as --yes does?",
                abort=True,
                err=True,
            )
        promoter.run()
    if promoter.replaced:
        click.echo(f"{name} is the live model. To go back, promote {' or '.join(promoter.replaced)}.")
    else:
        click.echo(f"{name} is the live model already.")
