"""`driftline evaluate`: the service's processing, with no Kafka."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftline.pipeline.cli.options.common import OUTPUT_FILE, Command, section
from driftline.pipeline.cli.options.learner import learners_options
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.cli.options.task import task_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.datasets.settings import SourceSettings

if TYPE_CHECKING:
    from driftline.models.base.learner import Learner
    from driftline.pipeline.datasets.arrivals import Arrivals
    from driftline.schemas.messages import FeatureBatch, LabelBatch

_REPORT_POINTS = 400


@click.command(cls=Command)
@source_options()
@learners_options
@task_options
@section(
    "Output",
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each learner."),
    click.option("--predictions", **OUTPUT_FILE, help="Write every prediction to a CSV file."),
    click.option("--report", **OUTPUT_FILE, help="Write a self-contained HTML page."),
    click.option("--save-model", **OUTPUT_FILE, help="Write the trained model."),
)
def evaluate(
    source: SourceSettings,
    learners: Sequence[LearnerChoice],
    join: TaskSettings,
    as_json: bool,
    predictions: Path | None,
    report: Path | None,
    save_model: Path | None,
) -> None:
    """Score learners on a data set or a file, with no Kafka.

    Each row is predicted before its label is learned, exactly as `serve` would do it.
    """
    if len(learners) > 1 and (predictions or save_model):
        raise click.UsageError("--predictions and --save-model take one --learner, not several.")
    for model_file in (learners[0].model_file, save_model):  # these two may be one, to train a model further
        paths = [Path(path).resolve() for path in (source.source, predictions, report, model_file) if path]
        if len(set(paths)) < len(paths):
            raise click.UsageError("The inputs and the outputs each need a path of their own.")

    from driftline.models.files import save_models
    from driftline.pipeline.core.evaluation import Evaluation
    from driftline.pipeline.core.task import Task
    from driftline.pipeline.datasets.arrivals import open_arrivals
    from driftline.pipeline.report.page import write_report
    from driftline.pipeline.report.progress import progress
    from driftline.pipeline.report.results import predictions_file, summary_table
    from driftline.pipeline.report.timeline import Timeline

    evaluations = [Evaluation(Task(choice.fresh(), join)) for choice in learners]
    arrivals = open_arrivals(replace(source, seed=learners[0].seed, default_label=join.default_label))
    click.echo(arrivals.description, err=True)
    timelines = [Timeline(evaluation.task.learner.name) for evaluation in evaluations]
    for evaluation, timeline in zip(evaluations, timelines, strict=True):
        with ExitStack() as stack:
            advance = stack.enter_context(progress(timeline.name, arrivals.total_rows))
            write = stack.enter_context(predictions_file(predictions)) if predictions else None
            for processed in evaluation.run(
                _pairs(arrivals, evaluation.task.learner, finely=report is not None)
            ):
                advance(len(processed.predictions))
                if write:
                    write(processed.predictions)
                if report:
                    timeline.record(evaluation.task.status(), processed.events)

    summaries = [evaluation.summary() for evaluation in evaluations]
    click.echo("\n".join(map(json.dumps, summaries)) if as_json else summary_table(summaries))
    for note in dict.fromkeys(note for summary in summaries for note in _notes(summary, join)):
        click.echo(f"Note: {note}", err=True)
    if save_model:
        save_models(save_model, [evaluations[0].task.learner])
    if report:
        write_report(report, arrivals.name, timelines)


def _pairs(
    arrivals: "Arrivals", learner: "Learner", finely: bool
) -> Iterator[tuple["FeatureBatch", "LabelBatch"]]:
    """The batches to process. `finely` makes them small, since a report plots one point for each."""
    rows = 0
    for arrival in arrivals:
        features, labels = arrival.features, arrival.labels
        if not rows and learner.knows_none_of(features.rows):
            click.echo(
                "Note: the model knows none of these features. Was it trained on other names?", err=True
            )
        size = max(len(features), len(labels), 1)
        pieces = 1 + size // max(25, (arrivals.total_rows or rows) // _REPORT_POINTS) if finely else 1
        step = -(-size // pieces)
        for start in range(0, size, step):
            yield features[start : start + step], labels[start : start + step]
        rows += len(features)


def _notes(summary: Mapping[str, Any], join: TaskSettings) -> Iterator[str]:
    """Warnings about rows, labels or values that were not learned."""
    if evicted := summary["row_outcomes"]["evicted"]:
        yield f"{evicted:,} rows were evicted unlearned. Raise --max-pending-rows or --max-pending-bytes."
    if unmatched := summary["label_outcomes"]["unmatched"]:
        yield f"{unmatched:,} labels came after their row had gone. Is --join-window long enough?"
    if join.default_label is not None and not summary["answered"]:
        yield "no row's window ended before the data did. Shorten --join-window, or give a --time-column."
    for kind, count in summary["overflow"].items():
        if count:
            yield f"the learner's cap on {kind} left {count:,} values unlearned."
