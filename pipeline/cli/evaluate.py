"""`driftline evaluate`: the service's processing, with no Kafka."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click

from driftline.pipeline.cli.options.common import OUTPUT_FILE, Command, bundle
from driftline.pipeline.cli.options.learner import learners_options
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.cli.options.task import task_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.datasets.settings import SourceSettings


class Outputs(NamedTuple):
    as_json: bool
    predictions: Path | None
    events: Path | None
    report: Path | None
    save_model: Path | None


@click.command(cls=Command)
@source_options()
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
    source: SourceSettings, learners: Sequence[LearnerChoice], join: TaskSettings, outputs: Outputs
) -> None:
    """Score learners on a data set or a file, with no Kafka.

    Each row is predicted before its label is learned, exactly as `serve` would do it.
    """
    if len(learners) > 1 and (outputs.predictions or outputs.events or outputs.save_model):
        raise click.UsageError("--predictions, --events and --save-model take one --learner, not several.")
    files = source.source, outputs.predictions, outputs.events, outputs.report
    for model_file in (
        learners[0].model_file,
        outputs.save_model,
    ):  # these may be one, to train a model further
        paths = [Path(path).resolve() for path in (*files, model_file) if path]
        if len(set(paths)) < len(paths):
            raise click.UsageError("The inputs and the outputs each need a path of their own.")

    from driftline.pipeline.cli.evaluate_run import run

    run(replace(source, seed=learners[0].seed, default_label=join.default_label), learners, join, outputs)
