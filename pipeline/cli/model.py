"""`driftline model`: a stream's models as a file."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.common import OUTPUT_FILE
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.service.settings import group_of

_MODEL_FILE = click.Path(dir_okay=False, path_type=Path)


@click.group()
def model() -> None:
    """Export, inspect and restore model files."""


@model.command()
@click.argument("file", **OUTPUT_FILE)
@kafka_options
@group_option
@click.option("--partition", type=click.IntRange(min=0), metavar="N", help="Only this partition's model.")
def export(file: Path, kafka: KafkaOptions, group_id: str | None, partition: int | None) -> None:
    """Write a stream's models, one per partition, to FILE. The stream may be running."""
    from driftline.models.files import save_models
    from driftline.pipeline.kafka.tools.maintenance import maintaining

    with maintaining(kafka.cluster(), kafka.topics(), group_of(kafka.stream, group_id)) as stream:
        stream.require_state_topic()
        if partition is not None and partition >= stream.partitions:
            raise BadInputError(
                f"{kafka.stream} has the partitions 0 to {stream.partitions - 1}. Choose one of them."
            )
        numbers = range(stream.partitions) if partition is None else [partition]
        learners = [stream.learner(number) for number in numbers]
    save_models(file, learners)
    click.echo(f"Wrote {len(learners)} model(s) to {file}.")


@model.command()
@click.argument("file", type=_MODEL_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(file: Path, as_json: bool) -> None:
    """Describe a model file."""
    from driftline.models.files import load_models
    from driftline.pipeline.observe.logs import printable

    described = [
        {
            "partition": partition,
            "learner": learner.name,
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


@model.command()
@click.argument("file", type=_MODEL_FILE)
@kafka_options
@group_option
@click.option("-y", "--yes", is_flag=True, help="Do not ask, as when there is no terminal.")
def restore(file: Path, kafka: KafkaOptions, group_id: str | None, yes: bool) -> None:
    """Roll a stopped stream back to the models in FILE. Its waiting rows stay."""
    from driftline.pipeline.kafka.tools.maintenance import maintaining

    with maintaining(kafka.cluster(), kafka.topics(), group_of(kafka.stream, group_id)) as stream:
        stream.require_state_topic()
        choice = LearnerChoice(model_file=file)
        learners = [choice.fresh(number, stream.partitions) for number in range(stream.partitions)]
        if not yes and sys.stdin.isatty():
            click.confirm(f"Replace what {kafka.stream} has learned with {file}?", abort=True, err=True)
        stream.require_stopped()
        stream.roll_back(learners)
    click.echo(f"{kafka.stream} now has the model(s) of {file}.")
