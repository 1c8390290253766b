"""The work of `driftline evaluate`, apart from its flags so that --help need not import it."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import click

from driftline.models.base.learner import BaseLearner, as_learned, codes_of
from driftline.models.base.protocol import Learner
from driftline.models.files import save_models
from driftline.models.inputs.rows import category_cells
from driftline.pipeline.cli.options.outputs import Outputs
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.evaluation import Evaluation
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Processed, Task
from driftline.pipeline.datasets.arrivals import Arrivals, open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.observe.logs import printable
from driftline.pipeline.report.notes import MOST_EVENT_NOTES, input_notes, learning_notes
from driftline.pipeline.report.page import write_report
from driftline.pipeline.report.progress import progress
from driftline.pipeline.report.results import events_file, predictions_file, summary_table
from driftline.pipeline.report.timeline import Timeline
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import Event, FeatureBatch, LabelBatch
from driftline.schemas.records.times import TIMES

_REPORT_POINTS = 400
# Ids that are row numbers never repeat. The join would keep a large file's on disk, which is slow, for no gain.
_REMEMBERED_ROW_NUMBERS = 250_000


def run(
    source: SourceSettings,
    learners: Sequence[LearnerChoice],
    settings: TaskSettings,
    outputs: Outputs,
    state_dir: Path | None,
) -> None:
    evaluations = [
        Evaluation(Task.start(choice, settings, folder=StateFolder(state_dir))) for choice in learners
    ]
    if learners[0].model_file and isinstance(loaded := evaluations[0].task.learner, BaseLearner):
        mapping = replace(source.mapping or FieldMapping(), learned_codes=codes_of(loaded))
        source = replace(source, mapping=mapping, count_known=partial(_count_known, loaded))
    arrivals = open_arrivals(source)
    click.echo(printable(arrivals.description), err=True)
    if not arrivals.may_repeat_ids and settings.max_remembered_ids is None:
        for task in (evaluation.task for evaluation in evaluations):
            task.settings = replace(task.settings, max_remembered_ids=_REMEMBERED_ROW_NUMBERS)
    timelines = [Timeline(evaluation.task.learner.name) for evaluation in evaluations]
    notes = []
    for evaluation, timeline in zip(evaluations, timelines, strict=True):
        notes += _run_one(evaluation, arrivals, timeline, outputs)

    summaries = [evaluation.summary() for evaluation in evaluations]
    start_at = _iso_time(evaluations[0].continues_at) if arrivals.has_times else None
    if outputs.as_json:
        click.echo("\n".join(json.dumps(summary | {"start_at": start_at}) for summary in summaries))
    else:
        click.echo(summary_table(summaries))
    if outputs.save_model:
        _save(evaluations[0], arrivals, source.mapping or FieldMapping(), outputs.save_model)
        if start_at:
            notes.append(f"to continue this history, serve with --start-at {start_at} and --load-model.")
        if start_at and settings.default_label is not None and not arrivals.has_label_times:
            notes.append(
                f"the last rows were learned as {settings.default_label!r} unless they had a label. If labels may yet "
                "come for them, give --label-time-column or --label-file, or the model will miss that class."
            )
    for note in dict.fromkeys(notes):
        click.echo(printable(f"Note: {note}"), err=True)
    if outputs.report:
        write_report(outputs.report, arrivals.name, timelines, arrivals.has_times)


def _save(evaluation: Evaluation, arrivals: Arrivals, mapping: FieldMapping, path: Path) -> None:
    if isinstance(learner := evaluation.task.learner, BaseLearner):
        flagged = replace(mapping, learned_codes=()).selection.categorical
        learner.tables.codes = set(arrivals.codes or mapping.learned_codes).difference(flagged)
        mapping = replace(mapping, learned_codes=codes_of(learner))
    selection = mapping.selection if mapping.foreign or mapping.entity_fields else None
    save_models(path, [learner], selection, evaluation.warm_start(arrivals.has_times).state())


def _count_known(learner: BaseLearner, feature: int, texts: Sequence[str]) -> int:
    return int(learner.knows_categories(*category_cells(feature, texts)).sum())


def _run_one(evaluation: Evaluation, arrivals: Arrivals, timeline: Timeline, outputs: Outputs) -> list[str]:
    """Gives the notes on the run."""
    task, findings, total = evaluation.task, list[Event](), 0
    with ExitStack() as stack:
        advance = stack.enter_context(progress(timeline.name, arrivals.total_rows))
        writers: list[Callable[[Processed], None]] = []
        if outputs.predictions:
            writers.append(
                stack.enter_context(
                    predictions_file(outputs.predictions, task.target.name, task.settings, arrivals.has_ids)
                )
            )
        if outputs.events:
            writers.append(stack.enter_context(events_file(outputs.events)))
        if outputs.report:
            writers.append(lambda processed: timeline.record(task.status(), processed.events))
        for processed in _batches(evaluation, arrivals, finely=outputs.report is not None):
            advance(len(processed.predictions))
            found = [event for event in processed.events if event.type in ("input", "label")]
            findings, total = [*findings, *found][:MOST_EVENT_NOTES], total + len(found)
            for write in writers:
                write(processed)
    status = task.status()
    return [
        *arrivals.notes,
        *input_notes(findings, total, arrivals.has_times),
        *learning_notes(status, task.settings, arrivals.has_times),
    ]


def _batches(evaluation: Evaluation, arrivals: Arrivals, finely: bool) -> Iterator[Processed]:
    yield from evaluation.run(_pairs(arrivals, evaluation.task.learner, finely))
    yield from evaluation.finish(arrivals.has_label_times)


def _pairs(arrivals: Arrivals, learner: Learner, finely: bool) -> Iterator[tuple[FeatureBatch, LabelBatch]]:
    """The batches to process. `finely` makes them small, since a report plots one point for each."""
    rows = 0
    for arrival in arrivals:
        features, labels = arrival.features, arrival.labels
        if features and not rows and learner.knows_none_of(as_learned(features.rows, learner)):
            click.echo(
                "Note: the model knows none of these features. Was it trained on other names?", err=True
            )
        size = max(len(features), len(labels), 1)
        pieces = 1 + size // max(25, (arrivals.total_rows or rows) // _REPORT_POINTS) if finely else 1
        step = -(-size // pieces)
        for start in range(0, size, step):
            yield features[start : start + step], labels[start : start + step]
        rows += len(features)


def _iso_time(time: int) -> str:
    """To the millisecond, as --start-at takes it."""
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=min(max(time, 0), TIMES[-1]))
    return moment.isoformat(timespec="milliseconds" if time % 1000 else "seconds").replace("+00:00", "Z")
