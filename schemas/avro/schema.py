"""One Avro schema, prepared for reading bytes that cannot be trusted, and for writing."""

import json
from collections.abc import Iterable
from functools import cache, cached_property
from importlib.resources import files
from io import BytesIO
from typing import TYPE_CHECKING, Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from driftline.models.inputs.limits import BadRecordError
from driftline.schemas.avro.rewrite import Rewriter
from driftline.schemas.records.table import Table

if TYPE_CHECKING:
    from driftline.schemas.avro.table import TableReader

SINGLE_OBJECT = b"\xc3\x01"
_CANONICAL_KEYS = ("type", "name", "namespace", "fields", "symbols", "items", "values", "size")


class AvroSchema:
    def __init__(self, text: str, references: Iterable[str] = ()) -> None:
        """`references` define the names that `text` uses. Raises ValueError."""
        self.text = text
        try:
            rewriter = Rewriter()
            for source in (*references, text):
                rewriter.define(json.loads(source))
            self._rewritten = rewriter.rewrite(json.loads(text))
            self._bounded = fastavro.parse_schema(self._rewritten)
        except Exception as error:  # fastavro raises many kinds, and so does JSON of the wrong shape
            raise ValueError(f"not an Avro schema ({type(error).__name__}: {error})") from None

    @cached_property
    def header(self) -> bytes:
        """How a message starts in single-object encoding. Empty if the schema has no canonical form."""
        try:
            canonical = to_parsing_canonical_form(_essentials(json.loads(self.text)))
        except Exception:  # as above
            return b""
        return SINGLE_OBJECT + bytes.fromhex(fingerprint(canonical, "CRC-64-AVRO"))

    def reads_like(self, other: "AvroSchema") -> bool:
        return self._bounded == other._bounded

    def read(self, message: bytes, start: int) -> Any:
        source = BytesIO(message)
        source.seek(start)
        try:
            record = fastavro.schemaless_reader(source, self._bounded)
        except (EOFError, LookupError, OverflowError, TypeError, ValueError):
            raise BadRecordError("malformed", "cut short, or not written with its Avro schema") from None
        if left := len(message) - source.tell():
            raise BadRecordError("malformed", f"{left} byte(s) follow the Avro record")
        return record

    def table(self, messages: list[bytes], start: int) -> Table | None:
        """Many messages as columns, or None if the schema or one of the messages is not usual."""
        reader = self._table_reader
        return reader.read(messages, start, lambda at: self.read(messages[at], start)) if reader else None

    @cached_property
    def _table_reader(self) -> "TableReader | None":
        from driftline.schemas.avro.table import TableReader, UnsupportedSchemaError  # which imports numba

        try:
            return TableReader(self._rewritten)
        except UnsupportedSchemaError:
            return None

    def write(self, header: bytes, record: dict[str, Any]) -> bytes:
        sink = BytesIO()
        fastavro.schemaless_writer(sink, self._parsed, record)
        return header + sink.getvalue()

    @cached_property
    def _parsed(self) -> Any:
        return fastavro.parse_schema(json.loads(self.text))


@cache
def own_schema(name: str) -> AvroSchema:
    return AvroSchema((files("driftline.schemas") / f"{name}.avsc").read_text(encoding="utf-8"))


def _essentials(schema: Any) -> Any:
    """The parts that a fingerprint is made of. fastavro would check the others too."""
    if isinstance(schema, dict):
        return {key: _essentials(schema[key]) for key in _CANONICAL_KEYS if key in schema}
    return list(map(_essentials, schema)) if isinstance(schema, list) else schema
