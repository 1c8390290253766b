"""Turns a file back into the Kafka messages that it was dumped from."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import fastavro
import orjson

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.spelling import parse_number
from driftline.pipeline.datasets.readers.jsonl import json_values
from driftline.pipeline.datasets.readers.opening import parts, read_errors
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import Headers, KafkaMessage, PlainMessage
from driftline.schemas.records.table import Table
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)

BATCH = 2_048
NumberedMessage = tuple[int, KafkaMessage]

# What kcat -J and rpk print around a message.
_VALUE_FIELDS, _TIME_FIELDS = ("payload", "value"), ("ts", "timestamp")
_WRAPPER_FIELDS = {
    *_VALUE_FIELDS,
    *_TIME_FIELDS,
    "topic",
    "partition",
    "offset",
    "tstype",
    "broker",
    "key",
    "headers",
}
_AVRO_UNION = re.compile(r'\{\s*"(string|int|long|float|double|boolean)"\s*:[^{},]*\}')


@dataclass(frozen=True, slots=True)
class Messages:
    form: str  # how the file was understood, in a few words
    batches: Iterator[tuple[Sequence[int], Sequence[KafkaMessage] | Table]]  # each with its lines
    line_word: str = "line"
    avro_schema: str | None = None  # if the values are bare Avro, and not JSON
    topic_codec: Codec | None = None  # if they are read from the topic itself

    def codec(self, mapping: FieldMapping, **options: Any) -> Codec:
        """The stream's mapping, for values in the format that they have here."""
        if self.topic_codec:
            return self.topic_codec.copy(mapping, **options)
        if mapping.foreign or self.avro_schema:
            mapping = replace(mapping, stored_selection=mapping.selection)
        mapping = replace(mapping, features_message=None, labels_message=None, pass_through=())
        with TemporaryDirectory() as folder:
            schemas = (Path(folder, "writer.avsc"),) if self.avro_schema else ()
            for path in schemas:
                path.write_text(self.avro_schema or "", encoding="utf-8")
            return Codec("json", replace(mapping, features_schema=schemas, labels_schema=schemas), **options)


def _is_wrapped(line: str) -> bool:
    """Whether a line describes a Kafka message, with its key and timestamp, and is not just its value."""
    try:
        fields = orjson.loads(line)
    except orjson.JSONDecodeError:
        return False
    if not isinstance(fields, dict) or not fields.keys() <= _WRAPPER_FIELDS or len(fields) < 3:
        return False
    value = next((fields[name] for name in _VALUE_FIELDS if name in fields), 0)
    return value is None or isinstance(value, dict) or (isinstance(value, str) and "offset" in fields)


def json_messages(first: str, lines: Iterator[str], settings: SourceSettings) -> Messages:
    if _AVRO_UNION.search(first):
        log.warning(
            '%s has fields such as {"double": 1.5}, as Avro\'s JSON encoding writes a union. If the topic is Avro, '
            "its features have other names than these. Give an Avro or Parquet file of it instead.",
            settings.source,
        )
    if _is_wrapped(first):
        return Messages("Kafka messages as JSON", batches(_unwrapped(*one) for one in json_values(lines)))
    values = ((number, line.encode()) for number, line in enumerate(lines, 1) if not line.isspace())
    if settings.missing:
        missing = {*settings.missing, *(parse_number(text, ".") for text in settings.missing)}
        values = ((number, orjson.dumps(_without(missing, value))) for number, value in json_values(lines))
    return Messages(
        "JSON Lines", batches(_bare(islice(values, None if settings.is_dump else settings.limit)))
    )


def _without(missing: set[Any], value: Any) -> Any:
    if type(value) is dict:
        return {name: _without(missing, inner) for name, inner in value.items()}
    if type(value) is list:
        return [_without(missing, item) for item in value]
    return None if type(value) is not bool and value in missing else value


def avro_messages(path: Path) -> Messages:
    with read_errors():
        schema = next(fastavro.block_reader(part).metadata["avro.schema"] for part in parts(path))
    return Messages("Avro", batches(_bare(enumerate(_avro_values(path), 1))), "record", schema)


def batches(messages: Iterator[NumberedMessage]) -> Iterator[tuple[list[int], list[KafkaMessage]]]:
    """Each batch's lines and messages."""
    for first in messages:
        lines, batch = zip(*chain([first], islice(messages, BATCH - 1)), strict=True)
        yield list(lines), list(batch)


def _bare(values: Iterable[tuple[int, bytes]]) -> Iterator[NumberedMessage]:
    """Console consumers print a tombstone as null."""
    return (
        (line, PlainMessage(None if value == b"null\n" else value, time=NO_TIME)) for line, value in values
    )


def _avro_values(path: Path) -> Iterator[bytes]:
    with read_errors():
        for block in chain.from_iterable(map(fastavro.block_reader, parts(path))):
            stream = block.bytes_  # type: ignore[attr-defined]
            data, start = stream.getvalue(), 0
            for _ in block:
                yield data[start : (start := stream.tell())]


def _unwrapped(line: int, fields: Any) -> NumberedMessage:
    try:
        value = next(fields[name] for name in _VALUE_FIELDS if name in fields)
        time = next((fields[name] for name in _TIME_FIELDS if type(fields.get(name)) is int), NO_TIME)
        return line, PlainMessage(
            _bytes(value), _bytes(fields.get("key")), _headers(fields.get("headers")), time
        )
    except (AttributeError, LookupError, StopIteration, TypeError, ValueError):
        raise BadInputError(
            f"line {line} does not describe a Kafka message, as the first line does. Remove it."
        ) from None


def _headers(headers: Any) -> Headers | None:
    """From an object, from rpk's list of objects, or from kcat's list of names and values in turn."""
    if not headers:
        return None
    if isinstance(headers, dict):
        pairs: Iterable[Any] = headers.items()
    elif isinstance(headers[0], dict):
        pairs = ((header["key"], header["value"]) for header in headers)
    else:
        pairs = zip(headers[::2], headers[1::2], strict=True)
    return [(str(name), _bytes(value)) for name, value in pairs]


def _bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, str):
        return value if value is None else value.encode()
    return memoryview(orjson.dumps(value)).tobytes()  # each of orjson's results keeps a buffer of kilobytes
