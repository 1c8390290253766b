"""`driftline serve`: the service."""

import logging
import math
import platform
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, Literal

import click

from driftline.pipeline.cli.options.common import DURATION, Command, OrEmpty, bundle, is_given, section
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.options.learner import learner_options
from driftline.pipeline.cli.options.mapping import mapping_options
from driftline.pipeline.cli.options.task import TIME, given_task_options, state_dir_option
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HELD_DURATIONS, HistorySettings
from driftline.pipeline.kafka.service.held import HELD, HELD_MAPPING
from driftline.pipeline.kafka.service.settings import ServiceSettings, StartAt

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

log = logging.getLogger(__name__)


def _start_at(context: click.Context, parameter: click.Parameter, text: str | None) -> StartAt | None:
    if text is None:
        return None
    if (word := str(text).lower()) in ("earliest", "latest"):
        return "earliest" if word == "earliest" else "latest"
    return TIME.convert(text, parameter, context)


_PARTITION_COUNT = click.IntRange(1, 10_000)

_input_options = section(
    "Reading the inputs",
    click.option(
        "--start-at",
        callback=_start_at,
        metavar="earliest|latest|TIME",
        help="Where a new stream begins.  [default: the group's offsets, else earliest]",
    ),
    click.option("--stop-at-end", is_flag=True, help="Process what the inputs hold now, then exit."),
    click.option(
        "--max-bad-run",
        type=click.IntRange(min=0),
        default=100,
        metavar="N",
        help="Stop after N bad messages in a row on a partition. 0 never stops.",
    ),
    click.option(
        "--max-input-wait",
        type=DURATION,
        help="Go on without an input that cannot be read for this long. Its labels may then miss their rows.",
    ),
    click.option(
        "--commit-interval", type=DURATION, default="100ms", help="How often results are committed."
    ),
)
_scaling_options = section(
    "Partitions and instances",
    click.option("--partitions", type=_PARTITION_COUNT, default=1, metavar="N", help="Of new input topics."),
    click.option(
        "--repartition",
        type=_PARTITION_COUNT,
        metavar="N",
        help="Copy both inputs to internal topics of N partitions, keyed by id, each with a model.",
    ),
    click.option(
        "--separate-models",
        is_flag=True,
        help="Give a new stream a model for each input partition. The inputs must be keyed alike.",
    ),
    group_option,
    click.option("--instance-id", metavar="NAME", help="A name that this instance keeps across restarts."),
)
_history_options = bundle(
    "history",
    lambda **values: HistorySettings(**values, left_out=tuple(filterfalse(is_given, HELD_DURATIONS))),
    click.option(
        "--history",
        "keep",
        type=OrEmpty(DURATION),
        help="Write STREAM.outcomes and STREAM.models, and keep them this long, for rewinds and challengers.",
    ),
    click.option(
        "--publish-model",
        "publish",
        type=OrEmpty(DURATION),
        help="Write the model to STREAM.models this often, for `driftline score`.  [default: 30s with --history]",
    ),
    section(
        "Partitions and instances",
        click.option(
            "--shared-model", "shared", is_flag=True, help="One model that all instances predict with."
        ),
    ),
    title="History",
)
_monitoring_options = section(
    "Metrics and logs",
    click.option(
        "--metrics-host", default="127.0.0.1", metavar="HOST", help="For /metrics, /healthz and /readyz."
    ),
    click.option(
        "--metrics-port",
        type=click.IntRange(0, 65_535),
        default=8000,
        metavar="PORT",
        help="0 takes a free one.",
    ),
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
    ),
    click.option("--log-format", type=click.Choice(["text", "json"]), default="text"),
)


@click.command(cls=Command)
@kafka_options
@mapping_options
@_input_options
@given_task_options
@state_dir_option("in the user's cache folder")
@learner_options
@_history_options
@_scaling_options
@_monitoring_options
def serve(
    kafka: KafkaOptions,
    mapping: "FieldMapping",
    given: dict[str, Any],
    commit_interval: int,
    max_input_wait: int | None,
    metrics_host: str,
    metrics_port: int,
    log_level: str,
    log_format: Literal["text", "json"],
    **flags: Any,
) -> None:
    """Predict, join labels and learn, exactly once.

    Every flag can also come from a DRIFTLINE_* variable or from the --config file. A stream keeps its layout,
    and the flags that say what its labels mean, when a restart leaves them out. An empty value takes one away.
    """
    from driftline.pipeline.kafka.service.loop import Service
    from driftline.pipeline.kafka.service.shutdown import stopping_on_signals
    from driftline.pipeline.observe.exporter import Exporter
    from driftline.pipeline.observe.logs import configure_logs

    if flags["separate_models"] and flags["history"].shared:
        raise click.UsageError(
            "--separate-models and --shared-model contradict each other. Give one of them."
        )
    configure_logs(log_level, log_format)
    _keep_the_heap_compact()
    settings = ServiceSettings(
        join=TaskSettings(**{name: value for name, value in given.items() if name not in HELD}),
        given={name: value for name, value in given.items() if name in HELD},
        given_mapping={name: getattr(mapping, name) for name in HELD_MAPPING if is_given(name)},
        commit_interval=commit_interval / 1000,
        max_input_wait=max_input_wait / 1000 if max_input_wait else math.inf,
        **flags,
    )
    exporter = Exporter(kafka.stream)
    codec = kafka.codec(mapping, outcomes=settings.history.writes_outcomes)
    service = Service(kafka.cluster(), kafka.topics(), codec, settings, exporter)
    with stopping_on_signals(service.stop), exporter.serving(metrics_host, metrics_port) as port:
        log.info("Metrics are at http://%s:%d/metrics", metrics_host, port)
        service.run()
    if settings.stop_at_end:
        click.echo(exporter.summary())


def _keep_the_heap_compact() -> None:
    """Left to itself, glibc keeps growing arrays in its heap, where each move leaves a hole."""
    if platform.libc_ver()[0] == "glibc":
        import ctypes

        trim_threshold, mmap_threshold, arena_max = -1, -3, -8  # mallopt's names
        # What a turn frees is kept for the next, because fresh pages from the system are slow to touch.
        for option, value in ((trim_threshold, 64 << 20), (mmap_threshold, 2 << 20), (arena_max, 2)):
            ctypes.CDLL(None).mallopt(option, value)
