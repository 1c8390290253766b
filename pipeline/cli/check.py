"""`driftline check`: would `serve` learn from these topics?"""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.common import Command, section
from driftline.pipeline.cli.options.kafka import KafkaOptions, kafka_options
from driftline.pipeline.cli.options.learner import target_option
from driftline.pipeline.cli.options.mapping import mapping_options
from driftline.pipeline.cli.options.task import TIME, task_options
from driftline.pipeline.cli.stored_stream import stream_target
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.service.settings import StartAt

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping


def _start_at(context: click.Context, parameter: click.Parameter, text: str) -> str | int:
    return text.lower() if text.lower() in ("earliest", "latest") else TIME.convert(text, parameter, context)


@click.command(cls=Command)
@section(
    "The sample",
    click.option(
        "--sample",
        type=click.IntRange(1, 10**7),
        default=100_000,
        metavar="N",
        help="Messages to read of each input.",
    ),
    click.option(
        "--start-at",
        default="earliest",
        callback=_start_at,
        metavar="earliest|latest|TIME",
        help="Read the oldest messages, the newest, or those written from this time.",
    ),
    click.option("--repartition", type=click.IntRange(1), metavar="N", help="As it will be given to serve."),
    click.option("--separate-models", is_flag=True, help="Likewise."),
    click.option("--shared-model", is_flag=True, help="Likewise."),
    click.option("--max-bad-run", type=click.IntRange(0), default=100, metavar="N", help="Likewise."),
)
@kafka_options
@mapping_options
@section("Learner", target_option)
@task_options
def check(
    kafka: KafkaOptions,
    mapping: "FieldMapping",
    join: TaskSettings,
    target: str | None,
    sample: int,
    start_at: StartAt,
    repartition: int | None,
    separate_models: bool,
    shared_model: bool,
    max_bad_run: int,
) -> None:
    """Show how `serve` would read your topics, and whether it would learn.

    Give it the same --config. It reads a sample of both inputs and writes nothing. The exit status is 2 if
    `serve` would not learn.
    """
    from driftline.pipeline.core.targets import TARGETS
    from driftline.pipeline.kafka.tools.check.diagnosis import Diagnosis
    from driftline.pipeline.kafka.tools.check.fields import left_out_fields, summarise_features
    from driftline.pipeline.kafka.tools.check.joins import join_samples
    from driftline.pipeline.kafka.tools.check.sample import Sampler
    from driftline.pipeline.kafka.tools.check.sizing import size_of
    from driftline.pipeline.observe.logs import configure_logs
    from driftline.pipeline.report.check import describe, describe_storage, paragraph
    from driftline.pipeline.report.progress import progress

    configure_logs("warning", "text")
    mapping = replace(mapping, target=stream_target(kafka, LearnerChoice(target=target))).with_entities(
        join.entities
    )
    TARGETS[mapping.target].refuse_unsuitable(asdict(join))
    cluster, topics, codec = kafka.cluster(), kafka.topics(), kafka.codec(mapping)
    codec.keep_texts = True
    cluster.check_reachable()
    sampler = Sampler(cluster, f"{kafka.stream}.check", sample, start_at)
    with progress("Reading", None) as advance:
        rows = sampler.sample(topics.features, codec.decode_features, advance)
        labels = sampler.sample(topics.labels, codec.decode_labels, advance)
    by_partition = (separate_models or shared_model) and not repartition
    joins = join_samples(rows, labels, join, by_partition and rows.partitions == labels.partitions)
    diagnosis = Diagnosis(
        rows, labels, list(summarise_features(rows)), joins, mapping, join, by_partition, max_bad_run
    )

    click.echo(describe(diagnosis, left_out_fields(rows, codec)))
    tasks = repartition or (rows.partitions if by_partition else 1)
    if sizing := size_of(rows, joins, join, mapping.target, tasks):
        click.echo("\n" + describe_storage(sizing, join.window))
    issues = diagnosis.issues()
    for issue in issues:
        if not issue.is_fatal:
            click.echo("\n" + paragraph("Warning", issue.text))
    if problems := [paragraph("Problem", issue.text) for issue in issues if issue.is_fatal]:
        click.echo()
        raise BadInputError("\n\n".join(["serve would not learn from these topics.", *problems]))
    verdict = "serve would learn from these topics" if joins.found else "No join could be confirmed"
    click.echo(f"\n{verdict}{', but see the warnings above' if issues else ''}.")
