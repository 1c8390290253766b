"""One Protobuf schema, and the messages that are written with it."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import ParseDict, ParseError
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.schemas.protobuf import descriptors
from driftline.schemas.protobuf.records import Converters


class ProtobufSchema:
    """The constructors raise ValueError."""

    def __init__(self, files: descriptors.Files, message_name: str | None, marked: str | None) -> None:
        """The last of `files` is the schema. With `message_name`, only that type is read. See Converters."""
        self._pool, self._converters = DescriptorPool(), Converters(marked)
        self._file = list(files.values())[-1]
        available, added = descriptors.built_in_files() | files, set[str]()
        for name in files:
            self._add(name, available, added)
        self._named = None if message_name is None else self._find(message_name, files)
        if not self._file.message_type and not self._named:
            raise ValueError("a Protobuf schema with no message")
        self._is_writers = False  # whether it is the very version that its messages were written with
        self._reordered = set[bytes | None]()  # the ids of schemas whose types are in another order
        self._by_indexes: dict[tuple[int, ...], Descriptor] = {}

    @classmethod
    def from_file(cls, path: Path, message_name: str | None, marked: str | None) -> Self:
        return cls(descriptors.from_file(path), message_name, marked)

    @classmethod
    def from_registry(cls, text: str, references: Mapping[str, str], marked: str | None) -> Self:
        schema = cls(descriptors.from_texts({**references, "driftline/schema.proto": text}), None, marked)
        schema._is_writers = True
        return schema

    def read(self, message: bytes, start: int, writer: "ProtobufSchema | None" = None) -> Any:
        """In Confluent's wire format, where a path of indexes to the message's type follows the schema's id.

        Those count in the `writer`'s version of the file. Without that they count in this one, where another type may
        since have taken a place. So only the first type, or a named one, is read, and only while nothing shows that.
        """
        schema_id, (count, start) = message[:start], _varint(message, start)
        indexes = []
        for _ in range(min(count, MAX_DEPTH)):
            index, start = _varint(message, start)
            indexes.append(index)
        path, payload = tuple(indexes) or (0,), message[start:]
        if writer or self._is_writers:
            return self._record(self._wanted((writer or self)._type_at(path).full_name), payload)
        kind = self._type_at(path)
        record = self._record(kind, payload, schema_id)
        if kind != (self._named or (None if path[0] else kind)):
            cause = f"it is type {list(path)} of its file, which --features-message or --labels-message does not name"
            raise _unknown_type(cause)
        if path[0] and schema_id in self._reordered:
            raise _unknown_type(
                "other messages of its schema show that its file has the types in another order"
            )
        return record

    def read_bare(self, message: bytes) -> Any:
        return self._record(self._named or self._type_at((0,)), message)

    def read_json(self, record: dict[str, Any]) -> Any:
        """From Protobuf's standard JSON, with what the binary message would give. Other fields stay."""
        kind = self._named or self._type_at((0,))
        try:
            parsed = ParseDict(record, GetMessageClass(kind)(), True, self._pool)
        except (ParseError, TypeError, ValueError) as error:
            if any(one.json_name != one.name and one.json_name in record for one in kind.fields):
                raise BadRecordError("invalid", f"not the JSON of {kind.full_name}: {error}") from None
            return record  # as the stream reads its records, with times as numbers
        own = {name for one in kind.fields for name in (one.name, one.json_name)}
        return {name: record[name] for name in record if name not in own} | self._converters.of(kind)(parsed)

    def _wanted(self, name: str) -> Descriptor:
        with suppress(KeyError):
            kind: Descriptor = self._pool.FindMessageTypeByName(name)
            if self._named in (None, kind):
                return kind
        raise BadRecordError("other_type", f"the Protobuf message is a {name}")

    def _record(self, kind: Descriptor, payload: bytes, unseen_schema: bytes | None = None) -> Any:
        try:
            parsed = GetMessageClass(kind).FromString(payload)
        except DecodeError:
            raise BadRecordError("malformed", f"cut short, or not a Protobuf {kind.full_name}") from None
        # The parser sets a field aside if it has a known number and another encoding, or is a new value of an enum.
        unknowns: Any = UnknownFieldSet(parsed) if unseen_schema else ()
        for unknown in unknowns:
            if (field := kind.fields_by_number.get(unknown.field_number)) and not field.enum_type:
                self._reordered.add(unseen_schema)
                raise _unknown_type(f"it is no {kind.full_name}, as {field.name} has another type")
        return self._converters.of(kind)(parsed)

    def _type_at(self, indexes: tuple[int, ...]) -> Descriptor:
        if indexes not in self._by_indexes:
            names, choices = [self._file.package], self._file.message_type
            for index in indexes:
                if not 0 <= index < len(choices):
                    raise BadRecordError("unknown_schema", f"the Protobuf schema has no type {[*indexes]}")
                names.append(choices[index].name)
                choices = choices[index].nested_type
            self._by_indexes[indexes] = self._pool.FindMessageTypeByName(".".join(filter(None, names)))
        return self._by_indexes[indexes]

    def _add(self, name: str, files: descriptors.Files, added: set[str]) -> None:
        if name in added:
            return
        if name not in files:
            raise ValueError(f"a Protobuf schema that lacks its import {name}: give protoc --include_imports")
        added.add(name)
        for dependency in files[name].dependency:
            self._add(dependency, files, added)
        try:
            self._pool.Add(files[name])
        except TypeError as error:
            raise ValueError(f"not a Protobuf schema ({error})") from None

    def _find(self, name: str, files: descriptors.Files) -> Descriptor:
        """By its full name, or by its name in a package. The schema's own package comes first."""
        for full_name in (name, *(f"{file.package}.{name}" for file in reversed(files.values()))):
            with suppress(KeyError):
                found: Descriptor = self._pool.FindMessageTypeByName(full_name)
                return found
        known = ", ".join(message.name for message in self._file.message_type)
        raise ValueError(f"it has no message {name!r}, only {known}")


def _unknown_type(cause: str) -> BadRecordError:
    remedy = "With --schema-registry-url, each message's type is known by its name"
    return BadRecordError("unknown_schema", f"the Protobuf message cannot be read: {cause}. {remedy}")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag number, and the position after it."""
    bits = 0
    for size, byte in enumerate(data[at : at + 5], 1):
        bits |= (byte & 0x7F) << 7 * (size - 1)
        if byte < 0x80:
            return (bits >> 1) ^ -(bits & 1), at + size
    raise BadRecordError("malformed", "cut short in the indexes of its Protobuf type")
