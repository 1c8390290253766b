"""What decoding either input takes. A message that cannot be used becomes a rejection, never an error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, Generic, TypeVar

import numpy as np

from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.texts import id_text, usual_ids
from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.mapping.event_time import EventTimes, if_within
from driftline.schemas.mapping.locator import NO_MESSAGE, Locator
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping
from driftline.schemas.messages import FeatureBatch, KafkaMessage, LabelBatch, Rejection
from driftline.schemas.records import connect
from driftline.schemas.records.connect import PAYLOAD, Envelopes
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import Column, Table, as_list
from driftline.schemas.records.times import NO_TIME, TIMES

Messages = Sequence[KafkaMessage]
Values = list[bytes | None]
Batch = TypeVar("Batch", FeatureBatch, LabelBatch)

_ABOUT_DELETES = ("before", "op", "__op", "__deleted")
_MARKS = frozenset({"payload", "op", "__op", "__deleted", "ts_ms"})  # of Connect's and Debezium's records
_NO_ROWS = {
    connect.DELETE: ("delete", "the row was deleted"),
    connect.TRUNCATE: ("delete", "the table was emptied"),
    connect.MESSAGE: ("other_type", "a message in the database's log"),
}


class RecordBatch:
    """`messages`, `records` and each of `columns` have one item for each message that is not yet rejected."""

    def __init__(self, messages: Sequence[KafkaMessage], records: Sequence[Any]) -> None:
        self.messages, self.records = messages, records
        self.columns: dict[str, Any] = {}
        self.rejections: list[Rejection] = []
        self._places: Sequence[int] = range(len(messages))

    def convert(self, name: str, values: Sequence[Any], convert: Callable[[Any, int], Any]) -> None:
        """Adds a column of `convert(value, position)`, and rejects each message for which that raises."""
        column, errors = [], {}
        for position, value in enumerate(values):
            try:
                if isinstance(value, BadRecordError):
                    raise value
                column.append(convert(value, position))
            except BadRecordError as error:
                errors[position] = error.with_traceback(None)
                column.append(None)
        self.columns[name] = column
        self.reject(errors)

    def require(self, value: Any, position: int, locator: Locator) -> Any:
        if value is ABSENT:
            raise locator.absence(self.records[position], self.messages[position])
        return value

    def reject(self, errors: Mapping[int, BadRecordError]) -> None:
        """`errors` are by position among the messages that are left."""
        if not errors:
            return
        self.rejections += [Rejection(self._places[at], one.reason, one.detail) for at, one in errors.items()]
        self.rejections.sort(key=lambda rejection: rejection.index)
        is_kept = [at not in errors for at in range(len(self.records))]
        parts: tuple[Any, ...] = self.messages, self.records, self._places
        self.messages, self.records, self._places = (list(compress(part, is_kept)) for part in parts)
        self.columns = {name: list(compress(column, is_kept)) for name, column in self.columns.items()}


class Decoder(ABC, Generic[Batch]):
    """`flag` is how this input's flags start. `fields` are those of the id and the time."""

    def __init__(self, reader: MessageReader, mapping: FieldMapping, flag: str, *fields: str | None) -> None:
        self._reader, self._foreign, self._envelopes = reader, mapping.foreign, Envelopes()
        id_field, time_field = fields
        self._id = Locator(ID if id_field is None else id_field, f"{flag}id-field", self._read_key)
        self._time_required, self._id_required = bool(time_field), True
        time_field = EVENT_TIME if time_field is None else time_field
        self._time = Locator(time_field, f"{flag}time-field", self._read_key)
        self._times = EventTimes(mapping, flag)
        self._skipped = dict(_NO_ROWS)  # by a change event's operation, the reason and the detail
        self._read_deletes_if_named(self._id.field)
        self._can_scan = not self._foreign and reader.format == "avro"

    def decode(self, messages: Messages) -> tuple[Batch, list[Rejection]]:
        if not self._can_scan:
            return self.general_path(messages)
        values = [message.value() for message in messages]
        batch, usual = self._scan(self._reader.usual_header(values), values, _timestamps(messages))
        if not batch:
            return self.general_path(messages)
        if len(batch) == len(messages):
            return batch, []
        # Decode what the scan left, and put it back in its place.
        left = np.flatnonzero(~usual).tolist()
        rest, rejections = self.general_path([messages[at] for at in left])
        if rest:
            accepted = np.delete(left, [rejection.index for rejection in rejections])
            order = np.concatenate((np.flatnonzero(usual), accepted)).argsort()
            batch = batch.concatenate([batch, rest]).take(order)
        return batch, [replace(rejection, index=left[rejection.index]) for rejection in rejections]

    @abstractmethod
    def general_path(self, messages: Messages | Table) -> tuple[Batch, list[Rejection]]:
        """Reads every format and mapping, and so defines what each message means."""

    @abstractmethod
    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[Batch | None, Flags]:
        """The fast path for Driftline's own Avro. It imports numba, which `replay` and `tail` do without."""

    def column(self, batch: RecordBatch, name: str) -> Column:
        """A field's value, or ABSENT, in each record."""
        return Locator(name, "A column's flag", self._read_key).typed_column(batch.records, batch.messages)

    def records(self, source: Messages | Table) -> RecordBatch:
        """Those that hold a row or a label. A file's table stands for the messages that its rows would be."""
        messages = [NO_MESSAGE] * len(source) if isinstance(source, Table) else source
        records = source if isinstance(source, Table) else self._reader.all_at_once(source)
        if records and not self._need_a_look(records):
            return RecordBatch(messages, records)
        batch = RecordBatch(messages, [None] * len(messages))
        parsed: Sequence[Any] = records or batch.records
        batch.convert("records", parsed, lambda record, at: self._record(messages[at], record))
        batch.records = batch.columns.pop("records")
        return batch

    def _record(self, message: KafkaMessage, record: dict[Any, Any] | None) -> dict[Any, Any]:
        if record is None:
            if self._foreign and message.value() is None:
                raise BadRecordError("tombstone", "the value is null")
            record = self._reader.record(message.value(), message.headers())
        if not self._foreign:
            return record
        record = self._envelopes.open(record)
        if PAYLOAD in record and type(record[PAYLOAD]) is not dict:
            if record[PAYLOAD] is None:
                raise BadRecordError("tombstone", "the payload is null")
            record = {PAYLOAD: {"value": record[PAYLOAD]}}
        event = record.get(PAYLOAD, record)
        if type(operation := connect.operation(event)) is str and operation in self._skipped:
            raise BadRecordError(*self._skipped[operation])
        if event.keys() == {"ts_ms"} and (b"serverName" in (message.key() or b"") or not self._id.is_outside):
            raise BadRecordError("other_type", "a heartbeat")
        return record

    def _read_deletes_if_named(self, field: str) -> None:
        """A mapping that names such a field means to read Debezium's deletes, as one for churn might."""
        if field.removeprefix("payload.").partition(".")[0] in _ABOUT_DELETES:
            self._skipped = {op: why for op, why in self._skipped.items() if why[0] != "delete"}

    def _need_a_look(self, records: Sequence[dict[Any, Any]]) -> bool:
        """Whether `_record` may change or skip one of them."""
        if not isinstance(records, Table):
            return not all(map(_MARKS.isdisjoint, records))
        shape, operations = records.shape, records.column("op")
        if (
            operations is None
            or {"schema", "payload"} <= shape.keys()
            or shape.keys() & {"__op", "__deleted"}
        ):
            return True
        rows = (shape.get("before"), shape.get("after"))
        has_documents = any(type(at) is int and any(as_list(records.columns[at])) for at in rows)
        # Debezium's heartbeats have only ts_ms. If every record has some other field, the batch holds none.
        may_beat = type(at := shape.get("ts_ms")) is int and records.complete <= {at}
        has_no_row = "op" in shape and any(map(as_list(operations).__contains__, self._skipped))
        return has_documents or may_beat or has_no_row

    def _read_key(self, message: KafkaMessage) -> Any:
        key = self._reader.key(message.key() or b"", message.headers())
        return self._envelopes.open(key) if type(key) is dict else key

    def _add_ids_and_times(self, batch: RecordBatch) -> None:
        def read_id(value: Any, at: int) -> str:
            if not self._id_required and value in (ABSENT, None):
                return ""
            return id_text(batch.require(value, at, self._id))

        values = self._id.column(batch.records, batch.messages)
        if not self._id.field:
            batch.columns["ids"] = [""] * len(values)
        elif ids := usual_ids(values):
            batch.columns["ids"] = ids
        else:
            batch.convert("ids", values, read_id)

        def read_time(value: Any, at: int) -> int:
            if self._time_required:
                batch.require(value, at, self._time)
            return self._times.read(value, batch.messages[at].timestamp()[1])

        values = self._time.typed_column(batch.records, batch.messages)
        if not self._time.field:
            times: Any = np.full(len(batch.messages), NO_TIME)
        elif not self._time_required and type(values) is list and values.count(ABSENT) == len(values):
            times = if_within(_timestamps(batch.messages), TIMES)
        else:
            times = self._times.usual(values)
        if times is not None:
            batch.columns["times"] = times
        else:
            batch.convert("times", as_list(values), read_time)


def _timestamps(messages: Messages) -> Ints:
    return np.array([message.timestamp()[1] for message in messages], np.int64)
