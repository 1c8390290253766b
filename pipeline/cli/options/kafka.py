"""The flags of every command that talks to Kafka."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.config_file import config_option, read_text, table

if TYPE_CHECKING:
    from driftline.pipeline.kafka.client.cluster import Cluster
    from driftline.pipeline.kafka.topics.names import Topics
    from driftline.schemas.codec import Codec
    from driftline.schemas.mapping import FieldMapping

Callback = Callable[..., Any]

_ROLES = ("features", "labels", "predictions", "events", "dead-letters", "state")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
# --kafka-properties has a variable of its own. Kubernetes makes the others for a Service `driftline-kafka`.
_NOT_A_SETTING = re.compile(r"PROPERTIES$|PORT(_|$)|SERVICE_")


@dataclass(frozen=True)
class KafkaOptions:
    bootstrap_servers: str
    stream: str
    format: str
    topic_names: dict[str, str | None]
    create_topics: bool
    properties: dict[str, str] = field(repr=False)
    registry: dict[str, str] = field(repr=False)

    def cluster(self) -> Cluster:
        from driftline.pipeline.kafka.client.cluster import Cluster

        return Cluster(self.bootstrap_servers, self.properties)

    def topics(self) -> Topics:
        from driftline.pipeline.kafka.topics.names import Topics

        return Topics.of(self.stream, create=self.create_topics, **self.topic_names)

    def codec(self, mapping: FieldMapping | None = None) -> Codec:
        from driftline.schemas.codec import Codec

        if not self.registry:
            return Codec(self.format, mapping)
        from driftline.pipeline.kafka.topics.names import ROLES
        from driftline.schemas.registry import Registry

        topics = self.topics()
        subjects = {role: f"{getattr(topics, role)}-value" for role in ROLES}
        return Codec(self.format, mapping, Registry(self.registry, subjects))


def _option(*names: str, metavar: str, help: str, **more: Any) -> Callable[[Callback], Callback]:
    """An option whose value, which may be a secret from the config file, stays out of --help."""
    return click.option(*names, metavar=metavar, help=help, show_default=False, **more)


_KAFKA_OPTIONS = (
    config_option,
    _option("--bootstrap-servers", metavar="HOST:PORT", help="Kafka's address.  [default: localhost:9092]"),
    click.option(
        "--stream", metavar="NAME", default="driftline", help="Names the topics: NAME.features, ..."
    ),
    click.option("--format", type=click.Choice(["avro", "json"]), default="avro", help="Of the messages."),
    *(_option(f"--{role}-topic", metavar="NAME", help=f"In place of STREAM.{role}.") for role in _ROLES),
    click.option("--no-create-topics", is_flag=True, help="Stop if a topic is missing."),
    _option("-X", "--kafka", metavar="KEY=VALUE", multiple=True, help="A librdkafka setting. Repeatable."),
    _option("--kafka-properties", metavar="FILE", type=_FILE, help="librdkafka settings, KEY=VALUE a line."),
    _option("--schema-registry-url", metavar="URL", help="Use this registry and Confluent's wire format."),
    _option("--registry", metavar="KEY=VALUE", multiple=True, help="A registry client setting. Repeatable."),
)


def kafka_options(command: Callback) -> Callback:
    """Adds the flags, and passes them as `kafka: KafkaOptions`. Put it among the other options."""

    @wraps(command)
    def gathered(*arguments: Any, **given: Any) -> Any:
        path = given.pop("kafka_properties")
        properties = _pairs(read_text(path).splitlines(), f"{path}, line") if path else {}
        properties |= _client_settings("kafka", given.pop("kafka"))
        listed = properties.pop("bootstrap.servers", properties.pop("metadata.broker.list", "localhost:9092"))
        servers = given.pop("bootstrap_servers")
        registry = _client_settings("registry", given.pop("registry"))
        if url := given.pop("schema_registry_url"):
            registry["url"] = url
        roles = (role.replace("-", "_") for role in _ROLES)
        kafka = KafkaOptions(
            bootstrap_servers=listed if servers is None else servers,
            stream=given.pop("stream"),
            format=given.pop("format"),
            topic_names={role: given.pop(f"{role}_topic") for role in roles},
            create_topics=not given.pop("no_create_topics"),
            properties=properties,
            registry=registry,
        )
        return command(*arguments, kafka=kafka, **given)

    return _decorated(gathered, _KAFKA_OPTIONS)


def _decorated(command: Callback, options: Sequence[Callable[[Callback], Callback]]) -> Callback:
    for option in reversed(options):
        command = option(command)
    return command


def _client_settings(flag: str, given: Iterable[str]) -> dict[str, str]:
    """Key by key: the file's table, then DRIFTLINE_KAFKA_SASL_USERNAME and the like, then the flags."""
    ctx, prefix = click.get_current_context(), f"DRIFTLINE_{flag.upper()}_"
    variables = {
        name.removeprefix(prefix).lower().replace("_", ".").replace("..", "_"): value
        for name, value in os.environ.items()
        if name.startswith(prefix) and not _NOT_A_SETTING.match(name.removeprefix(prefix))
    }
    flags = _pairs(given, f"--{flag}, value")
    if ctx.get_parameter_source(flag) is click.core.ParameterSource.DEFAULT_MAP:
        return flags | variables
    return table(ctx, flag) | variables | flags


def _pairs(lines: Iterable[str], where: str) -> dict[str, str]:
    pairs = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if match := re.fullmatch(r"([a-z][\w.]*)\s*=\s*(.*)", line, re.DOTALL):
            pairs[match[1]] = match[2]
        elif line and not line.startswith(("#", "!")):  # not shown, because it may be a secret
            raise BadInputError(f"{where} {number}: write it as KEY=VALUE, such as security.protocol=SSL.")
    return pairs


group_option = click.option(
    "--group-id", metavar="NAME", help="The consumer group.  [default: STREAM.driftline]"
)
