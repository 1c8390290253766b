"""Turns JSON Lines and Avro files back into the Kafka messages that they were dumped from, and decodes those."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import fastavro
import numpy as np
import orjson

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.selection import OWN_FIELD, FeatureSelection
from driftline.models.inputs.values import as_text
from driftline.pipeline.datasets.columns.spelling import parse_number
from driftline.pipeline.datasets.readers.opening import parts, read_errors
from driftline.pipeline.datasets.readers.table import NumberedRow, Sheet, blocks_of, check_width, positions
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.codec import Codec
from driftline.schemas.formats.json import JsonSchema
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import Headers, KafkaMessage, PlainMessage, Rejection
from driftline.schemas.records.connect import converted_inside
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.table import Table
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)

_Batch = TypeVar("_Batch")
_BATCH = 2_048
_ONE_A_LINE = "Each line must hold one whole object; jq -c '.[]' makes that of an array."
# What kcat -J and rpk print around a message.
_VALUES, _TIMES = ("payload", "value"), ("ts", "timestamp")
_WRAPPER = {*_VALUES, *_TIMES, "topic", "partition", "offset", "tstype", "broker", "key", "headers"}
_AVRO_UNION = re.compile(r'\{\s*"(string|int|long|float|double|boolean)"\s*:[^{},]*\}')


@dataclass(frozen=True, slots=True)
class Messages:
    form: str  # how the file was understood, in a few words
    batches: Iterator[tuple[Sequence[int], Sequence[KafkaMessage] | Table]]  # each with its lines
    line_word: str = "line"
    avro_schema: str | None = None  # if the values are bare Avro, and not JSON
    topic_codec: Codec | None = None  # if they are read from the topic itself

    @property
    def is_own_avro(self) -> bool:
        schema = orjson.loads(self.avro_schema or "{}")
        return type(schema) is dict and any(one["name"] == OWN_FIELD for one in schema.get("fields", ()))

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

    def decoded(
        self, name: str, decode: Callable[[Any], tuple[_Batch, list[Rejection]]], is_strict: bool
    ) -> Iterator[tuple[_Batch, Sequence[int]]]:
        """Each batch that has a usable record, with their lines. Unless `is_strict`, a few bad ones are left out."""
        count, first = 0, ""
        for lines, batch in self.batches:
            usable, rejections = decode(batch)
            if bad := [rejection for rejection in rejections if not rejection.is_skipped]:
                place = f"{self.line_word} {lines[bad[0].index]}"
                reason, detail = bad[0].reason, bad[0].detail
                if is_strict:
                    raise BadInputError(f"{place}: {detail}." + f" {_ONE_A_LINE}" * (reason == "malformed"))
                fault = f"The first, at {place}, is {reason}: {detail}."
                if len(bad) == len(batch) and (len(batch) >= 100 or lines[0] <= _BATCH):
                    raise BadInputError(f"{len(bad):,} messages in a row cannot be used. {fault}")
                count, first = count + len(bad), first or fault
            if len(left := [rejection.index for rejection in rejections]) < len(batch):
                yield usable, np.delete(lines, left).tolist() if left else lines
        if count:
            log.warning("%s: %d message(s) were left out, and would be dead letters. %s", name, count, first)


def batches(messages: Iterator[tuple[int, KafkaMessage | bytes]]) -> Iterator[tuple[Sequence[int], Any]]:
    """Each batch's lines and messages."""
    while batch := list(islice(messages, _BATCH)):
        lines, messages_alone = zip(*batch, strict=True)
        yield lines, messages_alone


def read_avro(path: Path) -> Messages:
    def values() -> Iterator[bytes]:
        with read_errors():
            for block in chain.from_iterable(map(fastavro.block_reader, parts(path))):
                stream = block.bytes_  # type: ignore[attr-defined]
                data, start = stream.getvalue(), 0
                for _ in block:
                    yield data[start : (start := stream.tell())]

    with read_errors():
        schema = next(fastavro.block_reader(part).metadata["avro.schema"] for part in parts(path))
    return Messages("Avro", _bare(enumerate(values(), 1)), "record", schema)


def read_json_lines(open_lines: Callable[[], Iterator[str]], settings: SourceSettings) -> Messages | Sheet:
    first = next((line for line in open_lines() if not line.isspace()), "")
    lines = ((number, line.encode()) for number, line in enumerate(open_lines(), 1) if not line.isspace())
    if first.lstrip().startswith("["):
        opening = next(rows := _arrays(lines))
        check_width(width := len(opening[1]))
        return Sheet(
            "JSON Lines", positions(width), blocks_of(chain([opening], rows), width or 1, settings.limit)
        )
    if _AVRO_UNION.search(first):
        log.warning(
            '%s has fields such as {"double": 1.5}, as Avro\'s JSON encoding writes a union. If the topic is Avro, '
            "its features have other names than these. Give an Avro or Parquet file of it instead.",
            settings.source,
        )
    if _is_wrapped(first):
        return Messages("Kafka messages as JSON", batches((at, _unwrapped(at, line)) for at, line in lines))
    missing = [*settings.missing, *(parse_number(text, ".") for text in settings.missing)]

    def known(value: Any) -> Any:
        return None if type(value) is not bool and value in missing else value

    if missing:
        lines = ((at, orjson.dumps(converted_inside(_parsed(at, line), known))) for at, line in lines)
    return Messages("JSON Lines", _bare(islice(lines, None if settings.is_dump else settings.limit)))


def _bare(values: Iterator[tuple[int, bytes]]) -> Iterator[tuple[Sequence[int], Any]]:
    """Console consumers print a tombstone as null."""
    for lines, batch in batches(values):
        yield lines, [PlainMessage(None if one == b"null\n" else one, None, None, NO_TIME) for one in batch]


def _parsed(number: int, line: bytes) -> Any:
    try:
        return JsonSchema().read(line, 0)
    except BadRecordError as error:
        raise BadInputError(f"line {number}: {error.detail}. {_ONE_A_LINE}") from None


def _arrays(lines: Iterable[tuple[int, bytes]]) -> Iterator[NumberedRow]:
    fields, width = FieldTree(FeatureSelection()), 0
    for number, line in lines:
        is_row = type(row := _parsed(number, line)) is list and dict not in map(type, row)
        if not is_row or len(cells := fields.flatten(row).values()) != (width := width or len(cells)):
            raise BadInputError(f"line {number} is not one row, or not as long as the first. {_ONE_A_LINE}")
        yield number, ["" if value is None else as_text(value) for value in cells]


def _is_wrapped(line: str) -> bool:
    """Whether a line describes a Kafka message, with its key and timestamp, and is not just its value."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(fields := orjson.loads(line), dict) and fields.keys() <= _WRAPPER and len(fields) > 2:
            value = next((fields[name] for name in _VALUES if name in fields), 0)
            return isinstance(value, dict | None) or (isinstance(value, str) and "offset" in fields)
    return False


def _unwrapped(number: int, line: bytes) -> KafkaMessage:
    fields = _parsed(number, line)
    with suppress(AttributeError, LookupError, StopIteration, TypeError, ValueError):
        value = next(fields[name] for name in _VALUES if name in fields)
        time = next((fields[name] for name in _TIMES if type(fields.get(name)) is int), NO_TIME)
        return PlainMessage(_bytes(value), _bytes(fields.get("key")), _headers(fields.get("headers")), time)
    raise BadInputError(
        f"line {number} does not describe a Kafka message, as the first line does. Remove it."
    )


def _headers(headers: Any) -> Headers | None:
    """From an object, from rpk's list of objects, or from kcat's list of names and values in turn."""
    if not headers or isinstance(headers, dict):
        pairs: Iterable[Any] = (headers or {}).items()
    elif isinstance(headers[0], dict):
        pairs = ((header["key"], header["value"]) for header in headers)
    else:
        pairs = zip(headers[::2], headers[1::2], strict=True)
    return [(str(name), _bytes(value)) for name, value in pairs] or None


def _bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, str):
        return value if value is None else value.encode()
    return memoryview(orjson.dumps(value)).tobytes()  # each of orjson's results keeps a buffer of kilobytes
