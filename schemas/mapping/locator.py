"""Finds a named field in a batch of messages: in their values, their keys or their headers."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, repeat
from operator import contains, itemgetter
from typing import Any

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.schemas.messages import KafkaMessage, PlainMessage, last_header
from driftline.schemas.records.connect import PAYLOAD
from driftline.schemas.records.paths import ABSENT, Renamed, find, steps_to
from driftline.schemas.records.reader import ROWS_BEFORE_WARNING
from driftline.schemas.records.table import Column, Table, as_list
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)

NO_MESSAGE = PlainMessage(b"", time=NO_TIME)  # beside each row of a table, whose columns may have any name
Records = Sequence[dict[Any, Any]]
ReadKey = Callable[[KafkaMessage], Any]

_KEY, _HEADER, _INTEGER = "@key", "@header.", ":int"


def is_outside_value(field: str) -> bool:
    """Whether the field is a key or a header. Others may start with @ too, as Logstash's @timestamp does."""
    return field == _KEY or field.startswith((f"{_KEY}.", f"{_KEY}:", _HEADER))


class Locator:
    def __init__(self, field: str, flag: str, read_key: ReadKey) -> None:
        if field.startswith(f"{_KEY}:") and field != _KEY + _INTEGER:
            raise BadInputError(f"{flag} cannot be {field!r}. Write @key, @key:int or @key.FIELD.")
        if field.removesuffix(_INTEGER) == _HEADER:
            raise BadInputError(f"{flag} cannot be {field!r}. Name the header, as in @header.ce_id.")
        self.field, self.flag, self._read_key = field, flag, read_key
        self.is_outside, self.warns_if_never_found, self._absent = is_outside_value(field), False, 0

    def column(self, records: Records, messages: Sequence[KafkaMessage]) -> list[Any]:
        """For each message the value, ABSENT, or the BadRecordError of a key that cannot be read."""
        return self.watched(as_list(self.typed_column(records, messages)))

    def watched(self, values: list[Any]) -> list[Any]:
        """Where an absent field is no fault, a misspelt flag would go unnoticed."""
        self.warns_if_never_found = self.warns_if_never_found and values.count(ABSENT) == len(values)
        self._absent += len(values)
        if self.warns_if_never_found and self._absent >= ROWS_BEFORE_WARNING:
            self.warns_if_never_found = False
            log.warning("%s %s matched no field in %d messages", self.flag, self.field, self._absent)
        return values

    def typed_column(self, records: Records, messages: Sequence[KafkaMessage]) -> Column:
        if not self.field or not messages:
            return [ABSENT] * len(messages)
        if self.is_outside and messages[0] is not NO_MESSAGE:
            return list(map(self._outside_value, messages))
        if isinstance(records, Table):
            column = records.column(self.field)
            return self.typed_column(list(records), messages) if column is None else column
        if "." not in self.field and not any(map(contains, records, repeat(PAYLOAD))):
            found = list(map(dict.get, records, repeat(self.field), repeat(ABSENT)))
            if ABSENT not in found or Renamed not in map(type, chain.from_iterable(records)):
                return found
        steps = steps_to(records[0], self.field)
        if steps and int not in map(type, steps):
            with suppress(LookupError, TypeError):  # the others most likely keep it where the first does
                values: Any = records
                for step in steps:
                    values = map(itemgetter(step), values)
                if (found := list(values))[
                    0
                ] is not None:  # else the steps may have ended at a null on the way
                    return found
        return [find(record, self.field) for record in records]

    def absence(self, record: dict[Any, Any], message: KafkaMessage) -> BadRecordError:
        """The error for a message that lacks the field. It lists the names that the message has."""
        if self.field.startswith(_HEADER):
            what, names = "header", [name for name, _ in message.headers() or ()]
        elif not is_outside_value(self.field):
            what, names = "field", list(record.get(PAYLOAD, record))
        elif message.key():
            key = self._key_fields(message)
            what, names = "field", list(key.get(PAYLOAD, key))
        else:
            return BadRecordError("invalid", f"the Kafka key is empty, and {self.flag} names it")
        listed = ", ".join(ascii(str(name)[:40]) for name in names[:12])
        detail = f"there is no {what} {self.field!r} among [{listed}]: check {self.flag}"
        return BadRecordError("invalid", detail)

    def _outside_value(self, message: KafkaMessage) -> Any:
        place = self.field.removesuffix(_INTEGER)
        is_header = place.startswith(_HEADER)
        data = last_header(message.headers(), place.removeprefix(_HEADER)) if is_header else message.key()
        if not data:
            return ABSENT
        if place != self.field:
            if len(data) in (4, 8):
                return int.from_bytes(data, signed=True)
            detail = f"{self.field} has {len(data)} bytes, not the 4 or 8 of an integer: check {self.flag}"
            return BadRecordError("invalid", detail)
        if is_header or place == _KEY:
            return data
        try:
            return find(self._key_fields(message), place.removeprefix(f"{_KEY}."))
        except BadRecordError as error:
            return BadRecordError(error.reason, f"the Kafka key: {error.detail}")

    def _key_fields(self, message: KafkaMessage) -> dict[Any, Any]:
        key = self._read_key(message)
        if isinstance(key, dict) and not isinstance(key.get(PAYLOAD, key), dict):
            key = key[PAYLOAD]
        return key if isinstance(key, dict) else {"value": key}
