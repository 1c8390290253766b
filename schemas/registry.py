"""Confluent Schema Registry, through confluent-kafka's client, with its failures sorted by what to do."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from driftline.models.errors import BadInputError, DriftlineError
from driftline.schemas.avro.schema import AvroSchema
from driftline.schemas.formats import RegistryUnavailableError
from driftline.schemas.limits import BadMessageError
from driftline.schemas.secrets import Redactor

# The caller waits and tries again, and has other duties meanwhile.
_DEFAULTS = {"timeout": 3, "max.retries": 0}
_NUMBERS = ("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")
_URL = re.compile(r"https?://([^/?#\s]+@)?[^@:/\s][^@\s]*")
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # subject, version, id
_REMEMBER_UNKNOWN_SECONDS = 30


class Registry:
    def __init__(self, settings: Mapping[str, str], subjects: Mapping[str, str]) -> None:
        """`settings` are the client's own, with `url`. `subjects` names the subject of each topic role."""
        if "url" not in settings:
            raise BadInputError("Registry settings are given, but no registry. Add --schema-registry-url.")
        if not all(
            _URL.fullmatch(url.strip()) for url in settings["url"].split(",")
        ):  # it may hold a password
            raise BadInputError(
                "--schema-registry-url must look like https://HOST:PORT. Give credentials as the registry "
                "setting basic.auth.user.info."
            )
        self._redact = Redactor(settings)
        self._name = self._redact(f"The schema registry at {settings['url']}")
        self._subjects = subjects
        self._unknown: dict[int, str] = {}
        self._forget_at = 0.0
        try:
            numbers = {name: float(settings[name]) for name in _NUMBERS if name in settings}
            self._client = SchemaRegistryClient({**_DEFAULTS, **settings, **numbers})
        except (OSError, TypeError, ValueError) as error:
            raise BadInputError(self._redact(f"A schema registry setting is wrong: {error}.")) from None

    def schema(self, number: int) -> AvroSchema:
        """The writer's schema with this id."""
        if time.monotonic() > self._forget_at:
            self._unknown, self._forget_at = {}, time.monotonic() + _REMEMBER_UNKNOWN_SECONDS
        if number not in self._unknown:
            try:
                return self._fetch(number)
            except ValueError as error:
                self._unknown[number] = f"schema {number} of the registry is {error}"
        raise BadMessageError("unknown_schema", self._unknown[number])

    def register(self, role: str, schema: AvroSchema) -> int:
        subject, ours = self._subjects[role], Schema(schema.text, "AVRO")
        with self._sorting_failures(f"register the subject {subject}"):
            try:  # looking first needs only the right to read, where someone else has registered it
                return int(self._client.lookup_schema(subject, ours).schema_id or 0)
            except SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
            return self._client.register_schema(subject, ours)

    def _fetch(self, number: int) -> AvroSchema:
        with self._sorting_failures(f"read schema {number}"):
            try:
                found: Schema | None = self._client.get_schema(number)
                references = list(dict.fromkeys(self._references(found)))
            except SchemaRegistryError as error:
                if error.error_code not in _NO_SUCH_SCHEMA:
                    raise
                found = None
        if found is None:
            raise ValueError("missing: check --schema-registry-url")
        if found.schema_type not in (None, "AVRO"):
            raise ValueError(f"{found.schema_type}, not Avro: check --format")
        return AvroSchema(found.schema_str or "", references)

    def _references(self, schema: Any) -> Iterator[str]:
        for reference in schema.references or ():
            target = self._client.get_version(reference.subject, reference.version, deleted=True).schema
            yield from self._references(target)
            yield target.schema_str or ""

    @contextmanager
    def _sorting_failures(self, action: str) -> Iterator[None]:
        try:
            yield
        except SchemaRegistryError as error:
            status = error.http_status_code
            answer = f"HTTP {status}, {self._redact(str(error.error_message))[:200]!r}"
            if status in (408, 429) or status >= 500:
                raise RegistryUnavailableError(f"{self._name} is unavailable: {answer}.") from None
            remedy = {
                401: "Check basic.auth.user.info among the registry settings.",
                403: "Grant this user the right to do so.",
                409: "It holds another kind of message: choose another topic.",
            }.get(status, "Check --schema-registry-url.")
            raise DriftlineError(f"{self._name} refused to {action}: {answer}. {remedy}") from None
        except Exception as error:  # the client passes on whatever its HTTP and OAuth libraries raise
            cause = self._redact(f"{type(error).__name__}: {error}")
            raise RegistryUnavailableError(f"{self._name} is unavailable: {cause}.") from None
