"""JSON, as producers really write it, and as `tail` prints it."""

import json
from base64 import b64encode
from collections.abc import Sequence
from typing import Any

import orjson

from driftline.models.inputs.limits import BadRecordError, too_deep
from driftline.schemas.records.connect import may_need_schema, without_schema
from driftline.schemas.records.reader import WORTH_COLUMNS


class JsonSchema:
    """Stands where the other formats have a schema. JSON is read without one."""

    def read(self, message: bytes, start: int) -> Any:
        try:
            record = orjson.loads(message[start:])
        except orjson.JSONDecodeError:
            record = _read_leniently(message[start:])
        return without_schema(record) if may_need_schema(message) else record


def read_objects(messages: list[bytes]) -> Sequence[dict[str, Any]] | None:
    """A whole batch in one step, if each message is an object in strict JSON."""
    if len(messages) >= WORTH_COLUMNS:
        from driftline.schemas.formats.json_table import json_table  # which imports numba

        if table := json_table(messages):
            return table
    if may_need_schema(b"".join(messages)):
        return None
    try:
        records = list(map(orjson.loads, messages))
    except orjson.JSONDecodeError:
        return None
    return records if set(map(type, records)) == {dict} else None


def write_json(record: dict[str, Any]) -> bytes:
    return orjson.dumps(record, default=base64_text)


def json_line(record: dict[str, Any]) -> bytes:
    """A record of any format, in ASCII, so that no text in it can drive a terminal."""
    return json.dumps(record, default=base64_text).encode() + b"\n"


def base64_text(data: bytes) -> str:
    return b64encode(data).decode()


def _read_leniently(message: bytes) -> Any:
    """Python's producers write NaN and Infinity, which strict JSON lacks."""
    try:
        text = message.decode("utf-8-sig")
        record = json.loads(text, parse_int=lambda digits: (int if len(digits) <= 20 else float)(digits))
        json.dumps(record, ensure_ascii=False).encode()  # refuses half a surrogate pair
    except RecursionError:
        raise too_deep() from None
    except UnicodeError:
        raise BadRecordError("malformed", "not JSON: the text is not valid Unicode in UTF-8") from None
    except ValueError as error:
        raise BadRecordError("malformed", f"not JSON: {error}") from None
    return record
