"""`driftline score`: predictions over HTTP."""

import logging
import os
import socket
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from driftline.pipeline.cli.options.common import Command, section
from driftline.pipeline.cli.options.kafka import KafkaOptions, group_option, kafka_options
from driftline.pipeline.cli.options.mapping import mapping_options
from driftline.pipeline.cli.options.task import decision_flags

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

log = logging.getLogger(__name__)


def _not_blank(context: click.Context, parameter: click.Parameter, text: str | None) -> str | None:
    if text is not None and not text.strip():
        raise click.BadParameter("it is empty.")
    return text


def _check_access(host: str, token: str | None, no_token: bool) -> None:
    if token is not None:
        return
    if "DRIFTLINE_TOKEN" in os.environ:  # click takes an empty variable for none
        raise click.UsageError("DRIFTLINE_TOKEN is empty. Give it the token, or unset it.")
    if not (no_token or _is_loopback(host)):
        raise click.UsageError(
            f"Anyone who can reach {host} could ask for predictions. Set DRIFTLINE_TOKEN, or pass --no-token."
        )


def _is_loopback(host: str) -> bool:
    try:
        return all(ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))
    except (OSError, ValueError) as error:
        raise click.UsageError(f"Cannot listen on {host}: {error}. Check --host.") from None


_http_options = section(
    "HTTP",
    click.option("--host", default="127.0.0.1", callback=_not_blank, metavar="HOST", help="Where to listen."),
    click.option(
        "--port", type=click.IntRange(0, 65_535), default=8080, metavar="PORT", help="0 takes a free one."
    ),
    click.option(
        "--token",
        callback=_not_blank,
        metavar="TEXT",
        show_default=False,
        help="Require this bearer token of /predict. Give it as DRIFTLINE_TOKEN, to keep it out of `ps`.",
    ),
    click.option("--no-token", is_flag=True, help="Allow a --host other than loopback with no token."),
)
_model_options = section(
    "The model",
    click.option(
        "--load-model",
        "model_file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Serve this file, and each one that replaces it.  [default: follow STREAM.models]",
    ),
)


@click.command(cls=Command)
@_http_options
@_model_options
@decision_flags
@mapping_options
@kafka_options
@section("Kafka", group_option)
@click.option("--log-level", type=click.Choice(["debug", "info", "warning", "error"]), default="info")
@click.option("--log-format", type=click.Choice(["text", "json"]), default="text")
def score(
    kafka: KafkaOptions,
    mapping: "FieldMapping",
    host: str,
    port: int,
    token: str | None,
    no_token: bool,
    model_file: Path | None,
    flag_rate: float | None,
    group_id: str | None,
    log_level: str,
    log_format: Literal["text", "json"],
    **decision: Any,
) -> None:
    """Answer POST /predict with a stream's published model, or with a model file.

    A replica holds no state and learns nothing, so run as many as you need. It takes the stream's --config.
    Without --positive-label and --threshold, it decides as the stream did when it published the model.
    """
    _check_access(host, token, no_token)

    import asyncio

    from driftline.pipeline.kafka.service.settings import group_of
    from driftline.pipeline.observe.logs import configure_logs
    from driftline.pipeline.scoring.metrics import ScoreMetrics
    from driftline.pipeline.scoring.scorer import Scorer, ScoreSettings
    from driftline.pipeline.scoring.server import Replica, serve
    from driftline.pipeline.scoring.sources import FileSource, ModelKeeper, TopicSource

    if decision["threshold"] is not None and decision["positive_label"] is None:
        raise click.UsageError("--threshold needs --positive-label.")
    if flag_rate and model_file and decision["threshold"] is None:
        raise click.UsageError("A file holds no threshold for --flag-rate. Give --threshold.")
    configure_logs(log_level, log_format)
    flags = decision | {"flag_rate": flag_rate}
    if model_file is None:
        keeper = ModelKeeper(
            TopicSource(kafka.cluster(), kafka.topics(), group_of(kafka.stream, group_id)), flags
        )
    else:
        if (
            click.get_current_context().get_parameter_source("model_file")
            is click.core.ParameterSource.DEFAULT_MAP
        ):
            log.warning(
                "The --config file has load-model, so this serves that file, not the stream's own model."
            )
        keeper = ModelKeeper(FileSource(model_file), flags)
        keeper.refresh()
    replica = Replica(keeper, Scorer(ScoreSettings(mapping, **decision)), ScoreMetrics(kafka.stream), token)
    with keeper.following():
        asyncio.run(serve(replica.application(), host, port))
