"""What follows a row into its prediction: the fields of --pass-through, and trace headers."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import orjson

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.models.inputs.selection import OWN_FIELD
from driftline.models.inputs.values import as_text
from driftline.schemas.mapping.locator import Locator, ReadKey, Records
from driftline.schemas.messages import Context, Headers, KafkaMessage
from driftline.schemas.records.paths import ABSENT, find
from driftline.schemas.records.table import as_list
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

TRACE_HEADERS = ("traceparent", "tracestate")
_MAX_TRACE_BYTES = 2_048  # W3C Trace Context asks for 512
_MAX_CONTEXT_BYTES = 100_000  # shared by the fields, so that a prediction fits a topic of default size


def trace_headers(headers: Headers | None) -> Headers | None:
    last = {name: value for name, value in headers or () if name in TRACE_HEADERS}
    return [(name, one) for name, one in last.items() if 0 < len(one or b"") <= _MAX_TRACE_BYTES] or None


class PassThrough:
    def __init__(self, fields: Sequence[str], read_key: ReadKey) -> None:
        self._locators = [Locator(field, "--pass-through", read_key) for field in dict.fromkeys(fields)]
        self._most_bytes = _MAX_CONTEXT_BYTES // len(self._locators)
        for locator in self._locators:
            locator.warns_if_never_found = True
        self._throttled = ThrottledLog(log)

    def contexts(self, records: Records, messages: Sequence[KafkaMessage]) -> list[Context | None]:
        """Every field is in every context. One that a record lacks is None."""
        columns = [self._column(locator, records, messages) for locator in self._locators]
        names = [locator.field for locator in self._locators]
        return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]

    def _column(self, locator: Locator, records: Records, messages: Sequence[KafkaMessage]) -> list[Any]:
        field, values = locator.field, as_list(locator.typed_column(records, messages))
        inside = f"{OWN_FIELD}.{field}"
        values = [find(records[at], inside) if one is ABSENT else one for at, one in enumerate(values)]
        return [self._within_limit(field, _as_json(value, 1)) for value in locator.watched(values)]

    def _within_limit(self, field: str, value: Any) -> Any:
        if type(value) in (str, dict, list) and len(orjson.dumps(value)) > self._most_bytes:
            template = "--pass-through %s has more than %d bytes, so it is passed on as null."
            self._throttled.warning(template, field, self._most_bytes, key=field)
            return None
        return value


def _as_json(value: Any, depth: int) -> Any:
    """The value as JSON and Avro can both hold it."""
    if value is ABSENT or isinstance(value, BadRecordError) or depth > MAX_DEPTH:
        return None
    match value:
        case str() | bool() | None:
            return value
        case float():
            return value if math.isfinite(value) else None
        case int():
            return int(value) if value.bit_length() < 64 else str(value)
        case dict():
            return {str(name): _as_json(inner, depth + 1) for name, inner in value.items()}
        case list():
            return [_as_json(inner, depth + 1) for inner in value]
    return as_text(value)
