"""The two formats, between a message's bytes and a plain record of dicts, lists, numbers and text."""

from __future__ import annotations

import json
from base64 import b64encode
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from driftline.models.errors import BadInputError, DriftlineError
from driftline.schemas.avro.schema import SINGLE_OBJECT, AvroSchema, own_schema
from driftline.schemas.limits import MAX_MESSAGE_BYTES, BadMessageError, too_deep

if TYPE_CHECKING:
    from driftline.schemas.registry import Registry

_CONFLUENT = b"\x00"  # followed by the schema's id, in four bytes
_CONFLUENT_SIZE = 5
_SINGLE_OBJECT_SIZE = 10


class RegistryUnavailableError(DriftlineError):
    """Nothing is wrong with the messages: wait, and make the same call again."""


class JsonFormat:
    def __init__(self, registry: Registry | None) -> None:
        self._has_registry = registry is not None

    def read(self, message: bytes) -> Any:
        if self._has_registry and message.startswith(_CONFLUENT):
            message = message[_CONFLUENT_SIZE:]
        try:
            return orjson.loads(message)
        except orjson.JSONDecodeError:
            return _read_lenient_json(message)

    def write(self, record: dict[str, Any]) -> bytes:
        return orjson.dumps(record, default=_base64)


def json_line(record: dict[str, Any]) -> bytes:
    """A record of either format, in ASCII, so that no text in it can drive a terminal."""
    return json.dumps(record, default=_base64).encode() + b"\n"


def _base64(data: bytes) -> str:
    return b64encode(data).decode()


def _read_lenient_json(message: bytes) -> Any:
    """Python's producers write NaN and Infinity, which strict JSON lacks."""
    if message.startswith((SINGLE_OBJECT, _CONFLUENT)):
        raise BadMessageError("malformed", "binary, not JSON: check --format and --schema-registry-url")
    try:
        record = json.loads(message.decode("utf-8-sig"), parse_int=_number)
        json.dumps(record, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except RecursionError:
        raise too_deep() from None
    except UnicodeError:
        raise BadMessageError("malformed", "not JSON: the text is not valid Unicode in UTF-8") from None
    except ValueError as error:
        raise BadMessageError("malformed", f"not JSON: {error}") from None
    return record


def _number(digits: str) -> float:
    return int(digits) if len(digits) <= 20 else float(digits)


class AvroFormat:
    """Reads what any known schema wrote, and writes Driftline's schema for one topic role."""

    def __init__(self, role: str, registry: Registry | None, schema_files: Sequence[Path] = ()) -> None:
        self._role, self._registry, self._own = role, registry, own_schema(role)
        given = [_load(path) for path in schema_files]
        self._unframed = given[0] if given else None
        self._by_header = {schema.header: schema for schema in (self._own, *given)}
        self._header = None if registry else self._own.header
        # How messages in Driftline's own schema were last seen to start.
        self.usual_header = self._own.header

    def header(self) -> bytes:
        """How written messages start. With a registry, the first call registers the schema."""
        if self._header is None:
            assert self._registry is not None
            self._header = _CONFLUENT + self._registry.register(self._role, self._own).to_bytes(4)
        return self._header

    def write(self, record: dict[str, Any]) -> bytes:
        return self._own.write(self.header(), record)

    def read(self, message: bytes) -> Any:
        header = message[: _CONFLUENT_SIZE if message.startswith(_CONFLUENT) else _SINGLE_OBJECT_SIZE]
        if schema := self._by_header.get(header):
            return schema.read(message, len(header))
        if self._unframed:
            return self._unframed.read(message, 0)
        schema = self._by_header[header] = self._look_up(header)
        if schema.reads_like(self._own):
            self.usual_header = header
        return schema.read(message, len(header))

    def _look_up(self, header: bytes) -> AvroSchema:
        if header.startswith(_CONFLUENT) and len(header) == _CONFLUENT_SIZE:
            if self._registry is None:
                raise BadMessageError("unknown_schema", "in Confluent's format: set --schema-registry-url")
            return self._registry.schema(int.from_bytes(header[1:]))
        if header.startswith(SINGLE_OBJECT) and len(header) == _SINGLE_OBJECT_SIZE:
            remedy = f": give it with --{self._role}-schema" if self._role in ("features", "labels") else ""
            raise BadMessageError(
                "unknown_schema", f"no schema has the fingerprint {header[2:].hex()}{remedy}"
            )
        if header.lstrip().startswith(b"{"):
            raise BadMessageError("malformed", "JSON, not Avro: use --format json")
        raise BadMessageError(
            "malformed", "no whole Avro header, single-object or Confluent's: check --format"
        )


def _load(path: Path) -> AvroSchema:
    try:
        return AvroSchema(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BadInputError(f"Cannot use {path}: {error}. Give the .avsc file of the producer.") from None


Format = AvroFormat | JsonFormat


def read_record(format: Format, value: bytes | None) -> dict[str, Any]:
    if not value:
        raise BadMessageError("empty", "the value is null" if value is None else "the value has no bytes")
    if len(value) > MAX_MESSAGE_BYTES:
        raise BadMessageError("over_limit", f"{len(value)} bytes, and the limit is {MAX_MESSAGE_BYTES}")
    record = format.read(value)
    if type(record) is not dict:
        raise BadMessageError("invalid", "the value is not a record with fields")
    return record
