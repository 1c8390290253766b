"""`driftline evaluate`: the service's processing, on a history."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

from driftline.pipeline.cli.options.common import Command, section
from driftline.pipeline.cli.options.kafka import KafkaOptions, kafka_options
from driftline.pipeline.cli.options.learner import learners_options
from driftline.pipeline.cli.options.mapping import mapping_options_without
from driftline.pipeline.cli.options.named_source import with_labels_of
from driftline.pipeline.cli.options.outputs import Outputs, outputs_options
from driftline.pipeline.cli.options.source import source_options
from driftline.pipeline.cli.options.task import state_dir_option, task_options
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.datasets.settings import SourceSettings

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

_KAFKA_KEYS = ("kafka_properties", "features_schema", "labels_schema", "features_message", "labels_message")


def _ignore_kafka_keys(context: click.Context, _: click.Parameter, source: str) -> str:
    """A file is read without them, and the files that they name need not be on this machine."""
    if source and context.default_map:
        context.default_map = {
            key: value for key, value in context.default_map.items() if key not in _KAFKA_KEYS
        }
    return source


@click.command(cls=Command)
@section(
    "Your stream",
    click.option(
        "--label-file",
        type=click.Path(exists=True),
        help="A dump of the labels topic. SOURCE is then a dump of the features.",
    ),
)
@source_options(default_source="", callback=_ignore_kafka_keys)
@mapping_options_without("time_format", "time_zone", "pass_through")
@learners_options
@task_options
@state_dir_option("a temporary folder")
@outputs_options
@kafka_options
def evaluate(
    source: SourceSettings,
    label_file: str | None,
    mapping: "FieldMapping",
    learners: Sequence[LearnerChoice],
    join: TaskSettings,
    state_dir: Path | None,
    outputs: Outputs,
    kafka: KafkaOptions,
) -> None:
    """Score learners on a data set, a file or a stream's topics.

    Each row is predicted before its label is learned, exactly as `serve` would do it. With the stream's
    --config, a file is read as a dump of its topics. With no SOURCE, the topics themselves are read, and
    nothing is written to Kafka.
    """
    if len(learners) > 1 and (outputs.predictions or outputs.events or outputs.save_model):
        raise click.UsageError("--predictions, --events and --save-model take one --learner, not several.")
    if _is_from_config("model_file") and _is_same(learners[0].model_file, outputs.save_model):
        # This run makes the model that the stream will load.
        learners = [replace(learners[0], model_file=None)]
    _refuse_overwriting(outputs, (source.source, label_file), learners[0].model_file)
    if not source.source and (
        label_file or source.file_flags() not in ([], ["--time-format"]) or not _names_a_stream()
    ):
        raise click.UsageError("Give a SOURCE, or only the --config of a stream whose topics are to be read.")
    join = with_labels_of(source.source, join)
    entities = join.entities or (warm_start.entities if (warm_start := learners[0].warm_start) else ())
    if not source.source:
        from driftline.pipeline.cli.stored_stream import stream_target

        target = stream_target(kafka, learners[0])
        learners = [replace(choice, target=target) for choice in learners]
    target = learners[0].target_for()
    mapping = replace(mapping, time_zone=source.time_zone, target=target).with_entities(entities)
    if source.time_format and (mapping.foreign or not source.source or _is_from_config("time_format")):
        mapping = replace(mapping, time_format=source.time_format)
    seed, default_label = learners[0].seed, join.default_label

    from driftline.pipeline.cli.evaluate_run import run

    source = replace(source, seed=seed, default_label=default_label, mapping=mapping, label_file=label_file)
    source = replace(source, target=target, keep_texts=bool(join.reasons))  # a reason can name a word
    if not source.source:
        from driftline.pipeline.cli.topic_source import from_topics

        source = from_topics(source, kafka)
    run(source, learners, replace(join, skip_repeats=source.is_both_inputs), outputs, state_dir)


def _names_a_stream() -> bool:
    origin = click.get_current_context().get_parameter_source
    return any(origin(name) is not ParameterSource.DEFAULT for name in ("config", "stream", "features_topic"))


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
