"""The flags of every command that talks to Kafka."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.options.common import Decorator, bundle, section
from driftline.pipeline.cli.options.config_file import config_option, read_text, table
from driftline.pipeline.kafka.topics.roles import ROLES

if TYPE_CHECKING:
    from driftline.pipeline.kafka.client.cluster import Cluster
    from driftline.pipeline.kafka.topics.names import Topics
    from driftline.schemas.codec import Codec
    from driftline.schemas.mapping import FieldMapping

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
    token_provider: str | None = None

    def cluster(self) -> Cluster:
        from driftline.pipeline.kafka.client.cluster import Cluster
        from driftline.pipeline.kafka.client.tokens import token_provider

        provider = (
            token_provider(self.token_provider, self.bootstrap_servers) if self.token_provider else None
        )
        return Cluster(self.bootstrap_servers, self.properties, provider)

    def topics(self) -> Topics:
        from driftline.pipeline.kafka.topics.names import Topics

        return Topics.of(self.stream, create=self.create_topics, **self.topic_names)

    def codec(self, mapping: FieldMapping | None = None, **options: bool) -> Codec:
        """`options` are `Codec`'s."""
        from driftline.schemas.codec import Codec

        topics, registry = self.topics(), None
        if self.registry:
            from driftline.schemas.registry import Registry

            registry = Registry(self.registry, {role: f"{getattr(topics, role)}-value" for role in ROLES})
        return Codec(self.format, mapping, registry, one_topic=topics.features == topics.labels, **options)


def _option(*names: str, metavar: str, help: str, **more: Any) -> Decorator:
    """An option whose value, which may be a secret from the config file, stays out of --help."""
    return click.option(*names, metavar=metavar, help=help, show_default=False, **more)


def _kafka_options(
    bootstrap_servers: str | None,
    stream: str,
    format: str,
    no_create_topics: bool,
    kafka: Sequence[str],
    kafka_properties: Path | None,
    token_provider: str | None,
    schema_registry_url: str | None,
    registry: Sequence[str],
    **topics: str | None,
) -> KafkaOptions:
    path = kafka_properties
    properties = _pairs(read_text(path).splitlines(), f"{path}, line") if path else {}
    properties |= _client_settings("kafka", kafka)
    listed = properties.pop("bootstrap.servers", properties.pop("metadata.broker.list", "localhost:9092"))
    url = {"url": schema_registry_url} if schema_registry_url else {}
    return KafkaOptions(
        bootstrap_servers=listed if bootstrap_servers is None else bootstrap_servers,
        stream=stream,
        format=format,
        topic_names={role: topics[f"{role}_topic"] for role in ROLES},
        create_topics=not no_create_topics,
        properties=properties,
        registry=_client_settings("registry", registry) | url,
        token_provider=token_provider,
    )


# Adds the flags, and passes them as `kafka: KafkaOptions`.
kafka_options = bundle(
    "kafka",
    _kafka_options,
    config_option,
    _option("--bootstrap-servers", metavar="HOST:PORT", help="Kafka's address.  [default: localhost:9092]"),
    click.option(
        "--stream", metavar="NAME", default="driftline", help="Names the topics: NAME.features, ..."
    ),
    click.option("--format", type=click.Choice(["avro", "json"]), default="avro", help="Of the messages."),
    _option("-X", "--kafka", metavar="KEY=VALUE", multiple=True, help="A librdkafka setting. Repeatable."),
    _option("--kafka-properties", metavar="FILE", type=_FILE, help="librdkafka settings, KEY=VALUE a line."),
    _option("--token-provider", metavar="NAME", help="For SASL OAUTHBEARER: aws-msk, or MODULE:FUNCTION."),
    _option("--schema-registry-url", metavar="URL", help="Use this registry and Confluent's wire format."),
    _option("--registry", metavar="KEY=VALUE", multiple=True, help="A registry client setting. Repeatable."),
    section(
        "Topics",
        *(
            _option(f"--{role.suffix}-topic", metavar="NAME", help=f"In place of STREAM.{role.suffix}.")
            for role in ROLES.values()
        ),
        click.option("--no-create-topics", is_flag=True, help="Stop if a topic is missing."),
    ),
    title="Kafka",
)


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


group_option = section(
    "Kafka",
    click.option("--group-id", metavar="NAME", help="The consumer group.  [default: STREAM.driftline]"),
)
