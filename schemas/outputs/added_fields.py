"""Fields that a released Avro schema lacks. In Avro they travel as Kafka headers, and in JSON as fields."""

from contextlib import suppress
from typing import Any

import orjson

from driftline.schemas.formats.writer import MessageWriter
from driftline.schemas.messages import Headers

# By topic role. The header has the field's name, and holds its text or else its value as JSON.
_TEXT_FIELDS = {"events": ("feature", "detail")}
_JSON_FIELDS = {"predictions": ("truncated",), "dead_letters": ("original_timestamp", "original_headers")}


def write_with_added(writer: MessageWriter, record: dict[str, Any], **added: Any) -> tuple[bytes, Headers]:
    """The value and its headers. An added field that is None is left out."""
    added = {name: value for name, value in added.items() if value is not None}
    if not writer.avro_header():
        return writer.write(record | added), []
    headers = [
        (name, one.encode() if isinstance(one, str) else orjson.dumps(one)) for name, one in added.items()
    ]
    return writer.write(record), headers


def added_fields(role: str, headers: Headers | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in headers or ():
        if value is not None and name in _TEXT_FIELDS.get(role, ()):
            fields[name] = value.decode(errors="replace")
        elif value is not None and name in _JSON_FIELDS.get(role, ()):
            with suppress(orjson.JSONDecodeError):  # another program's header of the same name
                fields[name] = orjson.loads(value)
    return fields
