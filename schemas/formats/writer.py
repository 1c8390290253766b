"""Writes one of Driftline's schemas to one topic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from driftline.models.base.registry import CLASS
from driftline.schemas.avro.schema import own_schema
from driftline.schemas.formats.json import write_json

if TYPE_CHECKING:
    from driftline.schemas.registry import Registry


def schema_name(role: str, target: str) -> str:
    """The outputs that hold a prediction have a schema for each target."""
    return f"{target}_{role}" if target != CLASS and role in ("predictions", "outcomes") else role


class MessageWriter:
    def __init__(self, role: str, format: str, registry: Registry | None, target: str = CLASS) -> None:
        self._role, self._registry = role, registry
        self._schema = own_schema(schema_name(role, target)) if format == "avro" else None
        self._header: bytes | None = None

    def avro_header(self) -> bytes | None:
        """How messages start, or None for JSON. With a registry, the first call registers the schema."""
        if self._schema and self._header is None:
            if self._registry:
                self._header = b"\0" + self._registry.register(self._role, self._schema.text).to_bytes(4)
            else:
                self._header = self._schema.header
        return self._header

    def write(self, record: dict[str, Any]) -> bytes:
        header = self.avro_header()
        return self._schema.write(header, record) if self._schema and header else write_json(record)
