"""`driftline evaluate`: the service's processing, with no Kafka."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click
from click.core import ParameterSource

from driftline.pipeline.cli.options.common import OUTPUT_FILE, Command, bundle, section
from driftline.pipeline.cli.options.config_file import config_option
from driftline.pipeline.cli.options.learner import learners_options
from driftline.pipeline.cli.options.mapping import mapping_options_without
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.cli.options.task import task_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.datasets.settings import SourceSettings

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping


class Outputs(NamedTuple):
    as_json: bool
    predictions: Path | None
    events: Path | None
    report: Path | None
    save_model: Path | None


@click.command(cls=Command)
@section(
    "Your stream",
    config_option,
    click.option(
        "--label-file",
        type=click.Path(exists=True, dir_okay=False),
        help="A dump of the labels topic. SOURCE is then a dump of the features.",
    ),
)
@source_options()
@mapping_options_without(
    "time_format", "pass_through", "features_schema", "labels_schema", "features_message", "labels_message"
)
@learners_options
@task_options
@bundle(
    "outputs",
    Outputs,
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each learner."),
    click.option("--predictions", **OUTPUT_FILE, help="Write every prediction to a CSV file."),
    click.option("--events", **OUTPUT_FILE, help="Write the events as JSON lines."),
    click.option("--report", **OUTPUT_FILE, help="Write a self-contained HTML page."),
    click.option("--save-model", **OUTPUT_FILE, help="Write the trained model."),
    title="Output",
)
def evaluate(
    source: SourceSettings,
    label_file: str | None,
    mapping: "FieldMapping",
    learners: Sequence[LearnerChoice],
    join: TaskSettings,
    outputs: Outputs,
) -> None:
    """Score learners on a data set or a file, with no Kafka.

    Each row is predicted before its label is learned, exactly as `serve` would do it. With the stream's
    --config, a file is read as a dump of its topics.
    """
    if len(learners) > 1 and (outputs.predictions or outputs.events or outputs.save_model):
        raise click.UsageError("--predictions, --events and --save-model take one --learner, not several.")
    if _is_from_config("model_file") and _is_same(learners[0].model_file, outputs.save_model):
        # This run makes the model that the stream will load.
        learners = [replace(learners[0], model_file=None)]
    _refuse_overwriting(outputs, (source.source, label_file), learners[0].model_file)
    if source.time_format and (mapping.foreign or _is_from_config("time_format")):
        mapping = replace(mapping, time_format=source.time_format)
    join = replace(join, skip_repeats=_is_same(source.source, label_file))
    seed, default_label = learners[0].seed, join.default_label

    from driftline.pipeline.cli.evaluate_run import run

    source = replace(source, seed=seed, default_label=default_label, mapping=mapping, label_file=label_file)
    run(source, learners, join, outputs)


def _is_from_config(name: str) -> bool:
    origin = click.get_current_context().get_parameter_source(name)
    return origin in (ParameterSource.DEFAULT_MAP, ParameterSource.ENVIRONMENT)


def _is_same(one: Path | str | None, other: Path | str | None) -> bool:
    return one is not None and other is not None and Path(one).resolve() == Path(other).resolve()


def _refuse_overwriting(outputs: Outputs, inputs: Sequence[str | None], loaded_model: Path | None) -> None:
    """--save-model may be the loaded model, to train that further."""
    results = outputs.predictions, outputs.events, outputs.report
    pairs = chain(
        combinations((*results, outputs.save_model), 2),
        product((*results, outputs.save_model), inputs),
        product(results, [loaded_model]),
    )
    if any(_is_same(*pair) for pair in pairs):
        raise click.UsageError("The inputs and the outputs each need a path of their own.")
