"""`driftline demo`"""

import logging
import signal
from dataclasses import replace
from pathlib import Path

import click
from click.core import ParameterSource

from driftline.models.base.registry import NUMBER
from driftline.pipeline.cli.options.common import OUTPUT_FILE
from driftline.pipeline.cli.options.learner import learner_options
from driftline.pipeline.cli.options.named_source import with_labels_of
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.cli.options.task import task_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.kafka.service.settings import ServiceSettings

_RATE = 2_500
_SHORTEST_SECONDS, _LONGEST_SECONDS = 5, 30
_ENTITIES, _FLAG_RATE = (("card",), ("merchant",)), 0.01  # for `payments`


@click.command()
@source_options(default_source="recurring", default_label_delay=200)
@learner_options
@task_options
@click.option(
    "--rate",
    type=click.FloatRange(min=0.001),
    metavar="ROWS_PER_S",
    help=f"[default: {_RATE}, or what makes it last {_SHORTEST_SECONDS} to {_LONGEST_SECONDS} s]",
)
@click.option("--report", **OUTPUT_FILE, default="driftline-report.html", help="Where the HTML page goes.")
def demo(
    source: SourceSettings, learner: LearnerChoice, join: TaskSettings, rate: float | None, report: Path
) -> None:
    """Watch a network learn from Kafka, with nothing to set up.

    Starts a broker, the service and a replay of SOURCE, which is a path or a name from `driftline datasets`.
    Without one it uses a generated stream whose concepts change and return, and breaks one input for a while.
    """
    if report.resolve() in [Path(path).resolve() for path in (source.source, learner.model_file) if path]:
        raise click.UsageError("--report would overwrite an input. Give it a path of its own.")

    from driftline.pipeline.cli.demo_run import CHUNK_ROWS, DemoRun
    from driftline.pipeline.datasets.arrivals import open_arrivals
    from driftline.pipeline.observe.logs import configure_logs, printable
    from driftline.pipeline.report.page import write_report

    configure_logs("warning", "text")
    # A broker that has just started makes its clients retry, which is no news here.
    logging.getLogger("driftline.pipeline.kafka.client.cluster").setLevel(logging.ERROR)
    first_learner, join = learner.fresh(), with_labels_of(source.source, join)
    is_own_stream = click.get_current_context().get_parameter_source("source") is ParameterSource.DEFAULT
    if is_own_stream and first_learner.target == NUMBER:
        source = replace(source, source="trips")
    if source.source == "payments":
        rate_of_flags = _FLAG_RATE if join.threshold is None else None
        join = replace(join, entities=join.entities or _ENTITIES, flag_rate=join.flag_rate or rate_of_flags)
    arrivals = open_arrivals(replace(source, seed=learner.seed, target=first_learner.target), CHUNK_ROWS)
    click.echo(printable(arrivals.description), err=True)

    rate = rate or _watchable_rate(arrivals.total_rows)
    # The built-in cluster gives every topic several partitions, of which the demo uses one.
    settings = ServiceSettings(learner, join, separate_models=True)
    run = DemoRun(arrivals, first_learner, settings, rate, break_input=is_own_stream)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: run.interrupt())
    run.run()
    click.echo(run.summary())
    if run.timeline.status:
        write_report(report, arrivals.name, [run.timeline], arrivals.has_times)
        click.echo(f"Report    {report}")


def _watchable_rate(rows: int | None) -> float:
    return min(max(_RATE, rows / _LONGEST_SECONDS), rows / _SHORTEST_SECONDS) if rows else _RATE
