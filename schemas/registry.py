"""Confluent Schema Registry, through confluent-kafka's client, with its failures sorted by what to do."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError

from driftline.models.errors import BadInputError, DriftlineError
from driftline.schemas.limits import RegistryUnavailableError
from driftline.schemas.secrets import Redactor

# The caller waits and tries again, and has other duties meanwhile.
_DEFAULTS = {"timeout": 3, "max.retries": 0}
_NUMBERS = ("timeout", "max.retries", "retries.wait.ms", "retries.max.wait.ms", "cache.capacity")
_URL = re.compile(r"https?://([^/?#\s]+@)?[^@:/\s][^@\s]*")
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # subject, version, id


@dataclass(frozen=True, slots=True)
class RegisteredSchema:
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: dict[str, str]  # the text of each schema that it uses, by name; dependencies come first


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
        try:
            numbers = {name: float(settings[name]) for name in _NUMBERS if name in settings}
            self._client = SchemaRegistryClient({**_DEFAULTS, **settings, **numbers})
        except (OSError, TypeError, ValueError) as error:
            raise BadInputError(self._redact(f"A schema registry setting is wrong: {error}.")) from None

    def schema(self, identity: int | UUID, role: str, part: str) -> RegisteredSchema:
        """The writer's schema of a "key" or a "value" in a role's topic. Raises ValueError if there is none."""
        with self._sorting_failures(f"read schema {identity}"):
            try:
                found = self._by_identity(identity, role, part)
                references: dict[str, str] = {}
                self._add_references(found, references, set())
                text = found.schema_str or ""
                return RegisteredSchema(_kind(found.schema_type, text), text, references)
            except SchemaRegistryError as error:
                # A registry from before GUIDs knows nothing of their path.
                is_unknown_guid = isinstance(identity, UUID) and error.http_status_code == 404
                if error.error_code not in _NO_SUCH_SCHEMA and not is_unknown_guid:
                    raise
        raise ValueError("missing: check --schema-registry-url")

    def register(self, role: str, avro_text: str) -> int:
        subject, ours = self._subjects[role], Schema(avro_text, "AVRO")
        with self._sorting_failures(f"register the subject {subject}"):
            try:  # looking first needs only the right to read, where someone else has registered it
                return int(self._client.lookup_schema(subject, ours).schema_id or 0)
            except SchemaRegistryError as error:
                if error.http_status_code != 404:
                    raise
            return self._client.register_schema(subject, ours)

    def _by_identity(self, identity: int | UUID, role: str, part: str) -> Schema:
        if isinstance(identity, UUID):
            return self._client.get_schema_by_guid(str(identity))
        # Ids are counted in each context, and the subject tells the registry which one is meant.
        subject = f"{self._subjects[role].removesuffix('-value')}-{part}"
        try:
            return self._client.get_schema(identity, subject)
        except SchemaRegistryError as error:
            if error.http_status_code not in (403, 404):
                raise
        return self._client.get_schema(identity)  # its producer names subjects in another way

    def _add_references(self, schema: Any, texts: dict[str, str], seen: set[str]) -> None:
        for reference in schema.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                target = self._client.get_version(reference.subject, reference.version, deleted=True).schema
                self._add_references(target, texts, seen)
                texts[reference.name] = target.schema_str or ""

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


def _kind(declared: str | None, text: str) -> str:
    """No declared type means Avro, but Apicurio 2.0 declares none for any schema."""
    if declared not in (None, "AVRO"):
        return str(declared)
    if not text.lstrip().startswith(("{", "[", '"')):
        return "PROTOBUF"
    with suppress(RecursionError, ValueError):
        schema = json.loads(text)
        if isinstance(schema, dict) and ("$schema" in schema or schema.get("type", "object") == "object"):
            return "JSON"
    return "AVRO"
