"""Reads one topic's messages. A message's first bytes, or a header, say which schema wrote it."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from uuid import UUID

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.schemas import earlier
from driftline.schemas.avro.schema import SINGLE_OBJECT, AvroSchema, own_schema
from driftline.schemas.formats.json import JsonSchema, read_objects
from driftline.schemas.formats.writer import schema_name
from driftline.schemas.limits import MAX_MESSAGE_BYTES
from driftline.schemas.messages import Headers, KafkaMessage, last_header
from driftline.schemas.records.reader import WORTH_COLUMNS

if TYPE_CHECKING:
    from driftline.schemas.protobuf.schema import ProtobufSchema
    from driftline.schemas.registry import Registry

# By a message's first byte: Confluent's prefix with a schema's id, the one with its GUID, and Avro's own.
_PREFIX_SIZES = {b"\x00": 5, b"\x01": 17, SINGLE_OBJECT[:1]: 10}
_INPUTS = ("features", "labels")
_JSON = JsonSchema()
_JSON_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_REMEMBER_UNKNOWN_SECONDS = 30


class _Schema(Protocol):
    def read(self, message: bytes, start: int) -> Any: ...


class MessageReader:
    """With `any_format`, each message is read as what it is. Without, one not in `format` is refused.

    `schema_files` are the producer's Avro schemas, or its Protobuf schema, in which `message_name` is the type.
    A Protobuf field of the name `marked` is Unset where it has its default.
    """

    def __init__(
        self,
        role: str,
        format: str,
        registry: Registry | None,
        any_format: bool = False,
        schema_files: Sequence[Path] = (),
        message_name: str | None = None,
        marked: str | None = None,
    ) -> None:
        self.format, self._role, self._registry, self.marked = format, role, registry, marked
        self._reads_json, self._reads_avro = any_format or format == "json", any_format or format == "avro"
        given = [_load(path, message_name, marked) for path in schema_files]
        avro = [schema for schema in given if isinstance(schema, AvroSchema)]
        if len(given) > max(1, len(avro)) or (message_name and len(avro) == len(given)):
            raise BadInputError(
                f"For Protobuf, give one file to --{role}-schema: the newest, which reads the older messages too. "
                f"--{role}-message names a type in that file."
            )
        self._given = given[0] if given else None
        names = role, schema_name(role, "number"), *earlier.SCHEMAS.get(role, ())
        own = self._own = list(map(own_schema, names)) if self._reads_avro else []
        known: dict[bytes, _Schema] = {schema.header: schema for schema in (*own, *avro) if schema.header}
        self._by_prefix = {"key": known, "value": dict(known)}
        self._unknown: dict[tuple[str, bytes], str] = {}
        self._forget_at = 0.0
        # How messages in Driftline's own schemas start. Those of an input differ only in a union's last branch.
        self._own_prefixes = {schema.header for schema in own}

    def usual_header(self, values: Sequence[bytes | None]) -> bytes:
        """The start of the first value that is in one of Driftline's own schemas."""
        prefixes = (value[: _PREFIX_SIZES.get(value[:1], 0)] for value in values if value)
        return next(filter(self._own_prefixes.__contains__, prefixes), self._own[0].header)

    def all_at_once(self, messages: Sequence[KafkaMessage]) -> Sequence[dict[str, Any]] | None:
        """What `record` gives for each message, if all are valid and alike. It is much faster."""
        values: list[Any] = [message.value() for message in messages]
        if not values or not all(values) or max(map(len, values)) > MAX_MESSAGE_BYTES:
            return None
        prefix = values[0][: _PREFIX_SIZES.get(values[0][:1], 0)]
        schema = self._by_prefix["value"].get(prefix)
        if isinstance(schema, AvroSchema) and len(values) >= WORTH_COLUMNS:
            headers = filter(None, [message.headers() for message in messages])
            have_bare_values = any(last_header(one, "__value_schema_id") for one in headers)
            are_alike = not have_bare_values and all(map(bytes.startswith, values, repeat(prefix)))
            return schema.table(values, len(prefix)) if are_alike else None
        if self._reads_json and not self._given and _JSON_OBJECT.match(values[0]):
            return read_objects(values)
        if self._given and not isinstance(self._given, AvroSchema) and not self._registry:
            # One message of each schema and type first: a later one may show that an earlier one is not what it seems.
            for value in {value[:7]: value for value in values if value[0] == 0}.values():
                with suppress(BadRecordError):
                    self._given.read(value, 5)
        return None

    def compile_kernels(self) -> None:
        """So that the first large batch need not wait for it."""
        if self._reads_json:
            read_objects([b"{}"] * WORTH_COLUMNS)
        if self._reads_avro and (self._registry or self._given):
            schema = '{"type": "record", "name": "A", "fields": [{"name": "a", "type": "int"}]}'
            AvroSchema(schema).table([b"0"], 0)

    def record(self, value: bytes | None, headers: Headers | None = None) -> dict[str, Any]:
        """Raises BadRecordError, or RegistryUnavailableError."""
        schema_id = last_header(headers, "__value_schema_id")
        # A Protobuf message whose fields all have their defaults takes no bytes.
        may_be_empty = (schema_id and self._registry) or (self._given and type(self._given) is not AvroSchema)
        if value is None or not (value or may_be_empty):
            raise BadRecordError("empty", "the value is null" if value is None else "the value has no bytes")
        if len(value) > MAX_MESSAGE_BYTES:
            raise BadRecordError("over_limit", f"{len(value)} bytes, and the limit is {MAX_MESSAGE_BYTES}")
        record = self._read(value, schema_id, "value", self._given)
        if type(record) is not dict:
            raise BadRecordError("invalid", "the value is not a record with fields")
        return record

    def key(self, key: bytes, headers: Headers | None) -> Any:
        return self._read(key, last_header(headers, "__key_schema_id"), "key", None)

    def _read(
        self, data: bytes, schema_id: bytes | None, part: str, given: AvroSchema | ProtobufSchema | None
    ) -> Any:
        if schema_id and type(given) is not AvroSchema and (given or self._registry):
            data = schema_id + data  # the header holds what would otherwise be the prefix
        size = _PREFIX_SIZES.get(data[:1], 0)
        is_framed = data[:1] < b"\2" and 0 < size <= len(data)
        if given and not isinstance(given, AvroSchema):
            if is_framed:
                return given.read(data, size, self._protobuf_writer(data[:size]))
            record = _json_object(data)
            return given.read_bare(data) if record is None else given.read_json(record)
        if schema := self._by_prefix[part].get(data[:size]):
            return schema.read(data, size)
        if given:
            record = _json_object(data)
            return given.read(data, 0) if record is None else record
        if self._registry and is_framed:
            record = _json_object(data, size) if self.format == "json" else None
            return self._registered(data[:size], part).read(data, size) if record is None else record
        may_be_json = self.format == "json" or part == "key" or _JSON_OBJECT.match(data)
        if self._reads_json and may_be_json and not size and not _CONTROL_BYTE.search(data, 0, 16):
            return _JSON.read(data, 0)
        raise self._unreadable(data, size)

    def _protobuf_writer(self, prefix: bytes) -> ProtobufSchema | None:
        """The version of a given Protobuf file that the registry has for this prefix, if it has one."""
        from driftline.schemas.protobuf.schema import ProtobufSchema

        schema = self._by_prefix["value"].get(prefix)
        if schema is None and self._registry:
            with suppress(BadRecordError):
                schema = self._registered(prefix, "value")
        return schema if isinstance(schema, ProtobufSchema) else None

    def _registered(self, prefix: bytes, part: str) -> _Schema:
        if time.monotonic() > self._forget_at:
            self._unknown, self._forget_at = {}, time.monotonic() + _REMEMBER_UNKNOWN_SECONDS
        if (part, prefix) not in self._unknown:
            identity = int.from_bytes(prefix[1:]) if prefix[0] == 0 else UUID(bytes=prefix[1:])
            try:
                schema = self._by_prefix[part][prefix] = self._fetch(identity, part)
            except ValueError as error:
                self._unknown[part, prefix] = f"schema {identity} of the registry is {error}"
            else:
                if part == "value" and type(schema) is AvroSchema and any(map(schema.reads_like, self._own)):
                    self._own_prefixes.add(prefix)
                return schema
        raise BadRecordError("unknown_schema", self._unknown[part, prefix])

    def _fetch(self, identity: int | UUID, part: str) -> _Schema:
        assert self._registry is not None
        if isinstance(identity, int) and identity >= 2**31:  # a registry answers as it would for a wrong URL
            raise ValueError("impossible, as ids have 31 bits: check --format")
        found = self._registry.schema(identity, self._role, part)
        if found.kind == "PROTOBUF":
            from driftline.schemas.protobuf.schema import ProtobufSchema

            return ProtobufSchema.from_registry(found.text, found.references, self.marked)
        if found.kind == "JSON" and self._reads_json:
            return _JSON
        if found.kind == "AVRO" and self._reads_avro:
            return AvroSchema(found.text, found.references.values())
        raise ValueError(f"{found.kind}, not {self.format.upper()}: check --format")

    def _unreadable(self, data: bytes, size: int) -> BadRecordError:
        flag = f"--{self._role}-schema" if self._role in _INPUTS else None
        reason = "unknown_schema" if self._reads_avro and 0 < size <= len(data) else "malformed"
        if data[0] == 0 and len(data) >= size:
            detail = "in Confluent's wire format, of Avro, Protobuf or JSON Schema: set --schema-registry-url"
            return BadRecordError(reason, detail + (f", or give a Protobuf schema to {flag}" if flag else ""))
        if data.startswith(SINGLE_OBJECT) and len(data) >= size:
            if not self._reads_avro:
                return BadRecordError(reason, "Avro, not JSON: use --format avro")
            remedy = f": give it with {flag}" if flag else ""
            return BadRecordError(reason, f"no schema has the fingerprint {data[2:size].hex()}{remedy}")
        if _JSON_OBJECT.match(data):
            detail = (
                "not JSON: it has control bytes" if self._reads_json else "JSON, not Avro: use --format json"
            )
            return BadRecordError("malformed", detail)
        detail = "neither JSON nor a whole header of Avro or of a schema registry: check --format"
        return BadRecordError("malformed", detail + (f". Bare Avro or Protobuf needs {flag}" if flag else ""))


def _load(path: Path, message_name: str | None, marked: str | None) -> AvroSchema | ProtobufSchema:
    try:
        content = path.read_bytes()
        is_json = path.suffix in (".avsc", ".json") or _json_object(content) or content.lstrip()[:1] == b"["
        if is_json and path.suffix != ".proto":
            return AvroSchema(content.decode("utf-8-sig"))
        from driftline.schemas.protobuf.schema import ProtobufSchema

        return ProtobufSchema.from_file(path, message_name, marked)
    except (OSError, ValueError) as error:
        remedy = "Give the producer's .avsc file, .proto file or descriptor set"
        raise BadInputError(f"Cannot use {path}: {error}. {remedy}.") from None


def _json_object(data: bytes, start: int = 0) -> dict[str, Any] | None:
    """None if the bytes are something else, as binary ones that start with a brace may be."""
    with suppress(BadRecordError):
        return _JSON.read(data, start) if _JSON_OBJECT.match(data, start) else None
    return None
