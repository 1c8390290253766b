"""One Protobuf schema, and the messages that are written with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from driftline.models.records.limits import MAX_DEPTH, BadRecordError
from driftline.schemas.protobuf import descriptors
from driftline.schemas.protobuf.records import Converters


class ProtobufSchema:
    """The constructors raise ValueError."""

    def __init__(self, files: descriptors.Files, message_name: str | None = None) -> None:
        """The last of `files` is the schema. With `message_name`, every message is read as that type."""
        self._pool, self._converters = DescriptorPool(), Converters()
        self._file = list(files.values())[-1]
        available, added = descriptors.built_in_files() | files, set[str]()
        for name in files:
            self._add(name, available, added)
        self._named = None if message_name is None else self._find(message_name, files)
        if not self._file.message_type and not self._named:
            raise ValueError("a Protobuf schema with no message")
        self._by_indexes: dict[tuple[int, ...], Descriptor] = {}

    @classmethod
    def from_file(cls, path: Path, message_name: str | None) -> Self:
        return cls(descriptors.from_file(path), message_name)

    @classmethod
    def from_registry(cls, text: str, references: Mapping[str, str]) -> Self:
        return cls(descriptors.from_texts({**references, "driftline/schema.proto": text}))

    def read(self, message: bytes, start: int) -> Any:
        """In Confluent's wire format, where a path of indexes to the message's type follows the schema's id."""
        count, start = _varint(message, start)
        indexes = []
        for _ in range(min(count, MAX_DEPTH)):
            index, start = _varint(message, start)
            indexes.append(index)
        return self._parse(self._named or self._type_at(tuple(indexes) or (0,)), message[start:])

    def read_bare(self, message: bytes) -> Any:
        return self._parse(self._named or self._type_at((0,)), message)

    def _parse(self, kind: Descriptor, payload: bytes) -> Any:
        try:
            return self._converters.of(kind)(GetMessageClass(kind).FromString(payload))
        except DecodeError:
            raise BadRecordError(
                "malformed", f"cut short, or not the Protobuf message {kind.full_name}"
            ) from None

    def _type_at(self, indexes: tuple[int, ...]) -> Descriptor:
        if indexes not in self._by_indexes:
            names, choices = [self._file.package], self._file.message_type
            for index in indexes:
                if not 0 <= index < len(choices):
                    raise BadRecordError(
                        "unknown_schema", f"the Protobuf schema has no message at {list(indexes)}"
                    )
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
            try:
                found: Descriptor = self._pool.FindMessageTypeByName(full_name)
                return found
            except KeyError:
                continue
        known = ", ".join(message.name for message in self._file.message_type)
        raise ValueError(f"it has no message {name!r}, only {known}")


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A zigzag number, and the position after it."""
    bits = 0
    for size, byte in enumerate(data[at : at + 5], 1):
        bits |= (byte & 0x7F) << 7 * (size - 1)
        if byte < 0x80:
            return (bits >> 1) ^ -(bits & 1), at + size
    raise BadRecordError("malformed", "cut short in the indexes of its Protobuf type")
