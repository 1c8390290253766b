"""The Avro schemas in which earlier releases wrote their messages. They are only ever read."""

from contextlib import suppress
from typing import Any

import orjson

from driftline.schemas.messages import Headers

# By topic role.
SCHEMAS = {
    "features": ("earlier/features-1",),
    "predictions": ("earlier/predictions-1", "earlier/predictions-2"),
    "events": ("earlier/events-1",),
    "dead_letters": ("earlier/dead_letters-1",),
}
# The fields that those schemas lack were Kafka headers of the same name, as text or as JSON.
_TEXT_HEADERS = {"events": ("feature", "detail")}
_JSON_HEADERS = {"predictions": ("truncated",), "dead_letters": ("original_timestamp", "original_headers")}


def fields_in_headers(role: str, headers: Headers | None) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in headers or ():
        with suppress(ValueError):  # another program's header of the same name
            if value is not None and name in _TEXT_HEADERS.get(role, ()):
                fields[name] = value.decode()
            elif value is not None and name in _JSON_HEADERS.get(role, ()):
                fields[name] = orjson.loads(value)
    return fields
