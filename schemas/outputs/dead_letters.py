"""Writes a dead letter with as much of the original as fits, and reads it back."""

from base64 import b64decode
from typing import Any

import orjson

from driftline.models.inputs.limits import MAX_TEXT, BadRecordError
from driftline.schemas.formats.json import base64_text
from driftline.schemas.formats.writer import MessageWriter
from driftline.schemas.mapping.context import trace_headers
from driftline.schemas.messages import DeadLetter, Outgoing

# In base64, and with the key again as the record's own, these fit a producer's default 1,000,000 bytes.
MAX_KEPT_KEY = 10_000
_MAX_KEPT_AVRO_VALUE = 950_000
_MAX_KEPT_JSON_VALUE = 700_000
_MAX_KEPT_HEADERS = 16_000


def dead_letter_record(writer: MessageWriter, letter: DeadLetter) -> Outgoing:
    key = letter.key and letter.key[:MAX_KEPT_KEY]
    value = (
        letter.value
        and letter.value[: _MAX_KEPT_AVRO_VALUE if writer.avro_header() else _MAX_KEPT_JSON_VALUE]
    )
    headers = [[name, None if data is None else base64_text(data)] for name, data in letter.headers or ()]
    headers_fit = len(orjson.dumps(headers)) <= _MAX_KEPT_HEADERS
    record = {
        "topic": letter.topic,
        "partition": letter.partition,
        "offset": letter.offset,
        "key": key,
        "value": value,
        "reason": letter.reason,
        "detail": letter.detail[:MAX_TEXT],
        "truncated": letter.truncated or (key, value) != (letter.key, letter.value) or not headers_fit,
    }
    if letter.timestamp is not None:
        record["original_timestamp"] = letter.timestamp
    if headers and headers_fit:
        record["original_headers"] = headers
    return key, writer.write(record), trace_headers(letter.headers)


def read_dead_letter(record: dict[str, Any]) -> DeadLetter:
    """From a decoded record of either format."""
    try:
        headers = [(str(name), _bytes(data)) for name, data in record.get("original_headers") or ()]
        timestamp = record.get("original_timestamp")
        return DeadLetter(
            str(record["topic"]),
            int(record["partition"]),
            int(record["offset"]),
            _bytes(record["key"]),
            _bytes(record["value"]),
            str(record["reason"]),
            str(record["detail"]),
            bool(record["truncated"]),
            headers or None,
            None if timestamp is None else int(timestamp),
        )
    except (KeyError, TypeError, ValueError):
        raise BadRecordError("invalid", "the record is not a dead letter") from None


def _bytes(value: str | bytes | None) -> bytes | None:
    return value if value is None or isinstance(value, bytes) else b64decode(value)
