"""Kafka clients, configured in layers: defaults, then the caller's settings, then the user's properties."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.client.tokens import Provider, SharedToken
from driftline.schemas.secrets import Redactor
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)
Client = TypeVar("Client")

_COMMON = {
    "client.id": "driftline",
    "allow.auto.create.topics": False,
    "reconnect.backoff.max.ms": 1000,
    # A frozen broker accepts connections and never answers. The client's own limits are 60 and 30 seconds.
    "socket.timeout.ms": 10_000,
    "socket.connection.setup.timeout.ms": 5_000,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
}
_CONSUMER = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "fetch.queue.backoff.ms": 10,  # the client's own 1,000 stalls a backlog
    "fetch.wait.max.ms": 10,
    "fetch.error.backoff.ms": 100,
}
_PRODUCER = {
    "enable.idempotence": True,
    "partitioner": "murmur2_random",  # as Java's producers do
}

# Properties that the guarantees rest on: why, and the values that only repeat what Driftline sets.
_OFFSETS = "offsets are committed with the outputs, in one transaction"
_TOGETHER = "partition N of both inputs must go to the same instance"
_DURABLE = "an acknowledged write must be neither lost nor repeated"
_RESERVED: dict[str, tuple[str, ...]] = {
    "isolation.level": ("aborted messages must stay unread", "read_committed"),
    "enable.auto.commit": (_OFFSETS, "false"),
    "auto.commit.enable": (_OFFSETS, "false"),
    "enable.auto.offset.store": (_OFFSETS, "false"),
    "offset.store.method": (_OFFSETS, "broker"),
    "auto.offset.reset": ("no message may be skipped unnoticed",),
    "enable.partition.eof": ("the inputs are merged by knowing when each is caught up",),
    "group.id": ("use --group-id",),
    "group.instance.id": ("use --instance-id",),
    "transactional.id": ("it fences a dead instance, and follows --instance-id",),
    "partition.assignment.strategy": (_TOGETHER, "range"),
    "group.protocol": (_TOGETHER, "classic"),
    "group.protocol.type": (_TOGETHER, "consumer"),
    "group.remote.assignor": (_TOGETHER,),
    "partitioner": ("a key must go to the partition that Java's producers choose", "murmur2_random"),
    "enable.idempotence": (_DURABLE, "true"),
    "acks": (_DURABLE, "all", "-1"),
    "request.required.acks": (_DURABLE, "all", "-1"),
    "delivery.report.only.error": ("Driftline chooses which deliveries it follows",),
    "allow.auto.create.topics": ("a topic made by accident has the wrong partitions and retention", "false"),
    "logger": ("the client's logs go to Driftline's",),
    "default.topic.config": ("give each topic property by its own name",),
}

_REACH_SECONDS = 8  # enough to give up on a frozen broker and try another
_QUIET_SECONDS = 30


class Cluster:
    def __init__(
        self,
        bootstrap_servers: str,
        properties: Mapping[str, str] | None = None,
        token_provider: Provider | None = None,
    ) -> None:
        if not bootstrap_servers.strip(", "):
            raise BadInputError("--bootstrap-servers is empty. Give it as HOST:PORT.")
        self.bootstrap_servers = bootstrap_servers
        self.redact = Redactor(properties or {})
        self._properties = {
            name: value for name, value in (properties or {}).items() if _tunable(name, value)
        }
        self._log = _ClientLog(self.redact)
        self._admin: AdminClient | None = None
        self._token = self._first_token(token_provider) if token_provider else None
        if self._properties:  # only the client knows its properties; with no servers, it connects to none
            self._client(Producer, {"bootstrap.servers": ""})

    def setting(self, name: str, default: object) -> str:
        """The user's value for a client property, or else `default`."""
        return str(self._properties.get(name, default))

    def consumer(self, settings: Mapping[str, Any]) -> Consumer:
        return self._client(Consumer, {**_CONSUMER, **settings})

    def producer(self, settings: Mapping[str, Any]) -> Producer:
        return self._client(Producer, {**_PRODUCER, **settings})

    def admin(self) -> AdminClient:
        """The one admin client, which callers share."""
        admin = self._admin
        if admin is None:
            admin = self._admin = self._client(AdminClient, {})
        admin.poll(0)  # its logs queue up until it is polled
        return admin

    def discard_admin(self) -> None:
        """Have `admin` make a new client, which knows nothing outdated about the cluster."""
        discarded, self._admin = [self._admin], None
        Worker("kafka-admin").finish(discarded.clear)  # destroying a client waits for its threads

    def check_reachable(self) -> None:
        """Return once a broker answers. Otherwise raise, within seconds, with the cause and the remedy."""
        errors: list[KafkaError] = []
        probe = self._client(Producer, {"error_cb": errors.append, "log_level": 0})
        deadline = time.monotonic() + _REACH_SECONDS
        while time.monotonic() < deadline:
            if _answers(probe):
                return
            if any(error.code() == KafkaError._AUTHENTICATION for error in errors):
                break
        raise DriftlineError(
            self.redact(f"Cannot reach Kafka at {self.bootstrap_servers}: {_diagnose(errors)}")
        )

    def _first_token(self, provider: Provider) -> SharedToken:
        mechanism = self.setting("sasl.mechanism", self.setting("sasl.mechanisms", "OAUTHBEARER"))
        protocol = self.setting("security.protocol", "SASL_SSL")
        if mechanism.upper() != "OAUTHBEARER" or not protocol.upper().startswith("SASL_"):
            raise BadInputError(
                f"--token-provider needs SASL with OAUTHBEARER, but the settings say {protocol} with {mechanism}."
            )
        token = SharedToken(provider)
        try:
            token.get()
        except KafkaException as exception:
            raise DriftlineError(self.redact(exception.args[0].str())) from None
        return token

    def _client(self, kind: Callable[[dict[str, Any]], Client], settings: Mapping[str, Any]) -> Client:
        base = {**_COMMON, "bootstrap.servers": self.bootstrap_servers, "logger": self._log}
        if self._token:
            self._token.get()  # a provider that is down is no wrong setting, so its error passes through
            base |= {
                "security.protocol": "SASL_SSL",
                "sasl.mechanism": "OAUTHBEARER",
                "oauth_cb": self._token.get,
            }
        try:
            return kind({**base, **settings, **self._properties})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise BadInputError(
                f"A Kafka client setting is wrong: {self.redact(cause)}. "
                "Settings take librdkafka's names and values, which differ in places from Java's."
            ) from None


def _answers(probe: Producer) -> bool:
    try:
        probe.list_topics("__consumer_offsets", timeout=0.5)  # any name will do; all topics may be many
    except KafkaException:
        probe.poll(0)
        return False
    return True


def _tunable(name: str, value: str) -> bool:
    """False for a property that repeats what Driftline sets. Raises for one that contradicts it."""
    if name in ("bootstrap.servers", "metadata.broker.list"):
        raise BadInputError(f"The Kafka setting {name} is not allowed: use --bootstrap-servers.")
    # librdkafka also takes a topic's properties with this prefix.
    reason, *harmless = _RESERVED.get(name.removeprefix("topic."), ("",))
    if reason and str(value).lower() not in harmless:
        raise BadInputError(f"The Kafka setting {name} is not allowed: {reason}. Remove it.")
    return not reason


def _diagnose(errors: list[KafkaError]) -> str:
    remedies = {
        KafkaError._AUTHENTICATION: "Check sasl.mechanism, and sasl.username and sasl.password or the token.",
        KafkaError._SSL: "Check security.protocol, ssl.ca.location and the certificate's host name.",
        KafkaError._RESOLVE: "Check the host name in --bootstrap-servers.",
    }
    causes = [error for error in errors if error.code() != KafkaError._ALL_BROKERS_DOWN]
    if not causes:
        return "no answer. Check --bootstrap-servers, security.protocol and any firewall on the way."
    error = next((error for error in causes if error.code() in remedies), causes[0])
    cause = re.sub(r"^\S+/\S+: | \(after \d+ms in state .*", "", error.str())
    if re.search(r"alert (bad certificate|certificate)", cause):
        return (
            f"{cause}. The brokers want a client certificate that they trust: check ssl.certificate.location."
        )
    if "refused" in cause:
        return "connection refused. Check --bootstrap-servers, or start one with `driftline broker`."
    return f"{cause}. " + remedies.get(
        error.code(), "Check that security.protocol is what this port expects."
    )


class _ClientLog:
    """librdkafka's log lines, without secrets, and with repeats of each kind left out."""

    def __init__(self, redact: Redactor) -> None:
        self._redact = redact
        self._complaints = ThrottledLog(log, _QUIET_SECONDS)

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        line = "Kafka client: %s", self._redact(re.sub(r"^\[thrd:.*?\]: ", "", text))
        # These only say that consumers and producers get each other's properties, or that a broker is starting.
        is_routine = facility == "CONFWARN" or "Coordinator load in progress" in text
        if level <= logging.DEBUG:  # only when the `debug` property asks for them
            log.info(*line)
        elif not is_routine:
            self._complaints.log(min(level, logging.WARNING), *line, key=facility)
