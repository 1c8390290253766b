"""Turns parsed Protobuf messages into plain records.

Protobuf's own JSON form would not do: it writes 64-bit numbers and times as text, which would be categories.
"""

from collections.abc import Callable
from datetime import date
from typing import Any

import orjson
from confluent_kafka.schema_registry.confluent.type.variant_utils import from_bytes
from google.protobuf.descriptor import Descriptor, FieldDescriptor

from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.values import Milliseconds, Unset, decimal, plain

Convert = Callable[[Any], Any]


def _milliseconds(message: Any) -> Milliseconds:
    return Milliseconds(message.seconds * 1_000 + message.nanos // 1_000_000)


def _date(day: Any) -> Any:
    try:
        return plain(date(day.year, day.month or 1, day.day or 1))
    except ValueError:  # such as a birthday with no year
        return None


def _decimal_text(number: Any) -> float | None:
    try:
        return float(number.value) if number.value else None
    except ValueError:
        raise BadRecordError("invalid", "a google.type.Decimal is not a number") from None


def _json_value(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    inner: Any = None if kind in (None, "null_value") else getattr(value, kind)
    return _WELL_KNOWN[inner.DESCRIPTOR.full_name](inner) if kind in ("struct_value", "list_value") else inner


def _variant(variant: Any) -> Any:
    try:
        return orjson.loads(from_bytes(variant.value, variant.metadata).to_json()) if variant.value else None
    except (LookupError, RecursionError, ValueError):
        raise BadRecordError("invalid", "a confluent.type.Variant is damaged") from None


_WRAPPED = ("Double", "Float", "Int64", "UInt64", "Int32", "UInt32", "Bool", "String", "Bytes")
_WELL_KNOWN: dict[str, Convert] = {
    **{f"google.protobuf.{kind}Value": lambda wrapper: wrapper.value for kind in _WRAPPED},
    "google.protobuf.Timestamp": _milliseconds,
    "google.protobuf.Duration": _milliseconds,
    "google.protobuf.Struct": lambda struct: {name: _json_value(one) for name, one in struct.fields.items()},
    "google.protobuf.ListValue": lambda items: list(map(_json_value, items.values)),
    "google.protobuf.Value": _json_value,
    "google.type.Date": _date,
    "google.type.TimeOfDay": lambda at: Milliseconds(
        (at.hours * 60 + at.minutes) * 60_000 + _milliseconds(at)
    ),
    "google.type.Decimal": _decimal_text,
    "google.type.Money": lambda money: {
        "currency_code": money.currency_code,
        "amount": (money.units * 10**9 + money.nanos) / 10**9,
    },
    "confluent.type.Decimal": lambda number: decimal(number.value, number.scale),
    "confluent.type.Variant": _variant,
}


class Converters:
    """A function for each type of message of one schema, made when it is first needed.

    A field of the name `marked` that cannot tell its default from no value gives Unset for that default.
    """

    def __init__(self, marked: str | None = None) -> None:
        self._by_name, self._marked = dict(_WELL_KNOWN), marked

    def of(self, kind: Descriptor) -> Convert:
        if kind.full_name not in self._by_name:
            fields: list[tuple[str, bool, Convert | None]] = []

            def convert(message: Any) -> dict[str, Any]:
                record: dict[str, Any] = {}
                for name, may_be_absent, convert_field in fields:
                    if may_be_absent and not message.HasField(name):
                        record[name] = None
                    else:
                        value = getattr(message, name)
                        record[name] = convert_field(value) if convert_field else value
                return record

            self._by_name[kind.full_name] = convert  # before its fields, which may be of this type again
            fields += [
                (field.name, field.has_presence and not field.has_default_value, self._of_field(field))
                for field in kind.fields
            ]
        return self._by_name[kind.full_name]

    def _of_field(self, field: FieldDescriptor) -> Convert | None:
        """None if the value needs no change."""
        if field.message_type and field.message_type.GetOptions().map_entry:
            entry = self._of_field(field.message_type.fields_by_name["value"]) or (lambda value: value)
            return lambda entries: {str(key): entry(value) for key, value in entries.items()}
        item = self._of_item(field)
        if field.name == self._marked and not field.is_repeated and not field.has_presence:
            read = item or (lambda value: value)
            return lambda value: read(value) if value else Unset(read(value))
        if not field.is_repeated:
            return item
        return list if item is None else lambda items: list(map(item, items))

    def _of_item(self, field: FieldDescriptor) -> Convert | None:
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number) or str(number)
        return self.of(field.message_type) if field.message_type else None
