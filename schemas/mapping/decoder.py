"""Decodes batches of the two inputs. A message that cannot be used becomes a rejection, never an error."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.records.connect import PAYLOAD, Envelopes, is_change_event, is_delete
from driftline.models.records.limits import BadRecordError
from driftline.models.records.paths import ABSENT
from driftline.models.records.reader import RowReader
from driftline.models.records.selection import LABEL
from driftline.models.records.table import Table
from driftline.models.records.times import TIMES
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.mapping.batch import RecordBatch
from driftline.schemas.mapping.context import PassThrough, trace_headers
from driftline.schemas.mapping.event_time import EventTimes, are_within
from driftline.schemas.mapping.locator import Locator, is_outside_value
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping
from driftline.schemas.mapping.texts import id_text, label_text, usual_texts
from driftline.schemas.messages import FeatureBatch, KafkaMessage, LabelBatch, Rejection

log = logging.getLogger(__name__)

Messages = Sequence[KafkaMessage]
Batch = TypeVar("Batch", FeatureBatch, LabelBatch)

_ABOUT_DELETES = ("before", "op", "__op", "__deleted")
_MESSAGES_BEFORE_WARNING = 1_000


class _Decoder(ABC, Generic[Batch]):
    def __init__(
        self,
        reader: MessageReader,
        mapping: FieldMapping,
        flag_prefix: str,
        id_field: str,
        time_field: str | None,
        times: EventTimes,
    ) -> None:
        self._reader, self._foreign, self._envelopes = reader, mapping.foreign, Envelopes()
        self._id = Locator(id_field, f"{flag_prefix}id-field", self._read_key)
        self._time = Locator(time_field or EVENT_TIME, f"{flag_prefix}time-field", self._read_key)
        self._times, self._time_required, self._id_required = times, bool(time_field), True
        self._skips_deletes = not _is_about_deletes(id_field)
        self._can_scan = not self._foreign and reader.format == "avro"

    def decode(self, messages: Messages) -> tuple[Batch, list[Rejection]]:
        if not self._can_scan:
            return self.general_path(messages)
        values = [message.value() for message in messages]
        batch, usual = self._scan(self._reader.usual_header, values, _timestamps(messages))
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
    def general_path(self, messages: Messages) -> tuple[Batch, list[Rejection]]:
        """Reads every format and mapping, and so defines what each message means."""

    @abstractmethod
    def _scan(
        self, header: bytes, values: list[bytes | None], timestamps: Ints
    ) -> tuple[Batch | None, Flags]:
        """The fast path for Driftline's own Avro. It imports numba, which `replay` and `tail` do without."""

    def _records(self, messages: Messages) -> RecordBatch:
        records = self._reader.all_at_once(messages)
        if records and not _may_hold_envelopes_or_deletes(records):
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
        if self._skips_deletes and is_delete(record):
            raise BadRecordError("delete", "the row was deleted")
        return record

    def _read_key(self, message: KafkaMessage) -> Any:
        key = self._reader.key(message.key() or b"", message.headers())
        return self._envelopes.open(key) if type(key) is dict else key

    def _add_ids_and_times(self, batch: RecordBatch) -> None:
        def read_id(value: Any, at: int) -> str:
            if not self._id_required and value in (ABSENT, None):
                return ""
            return id_text(batch.require(value, at, self._id))

        values = self._id.column(batch.records, batch.messages)
        if ids := usual_texts(values, booleans=False):
            batch.columns["ids"] = ids
        else:
            batch.convert("ids", values, read_id)

        def read_time(value: Any, at: int) -> int:
            if self._time_required:
                batch.require(value, at, self._time)
            return self._times.read(value, batch.messages[at].timestamp()[1])

        values = self._time.column(batch.records, batch.messages)
        if not self._time_required and values.count(ABSENT) == len(values):
            times = [message.timestamp()[1] for message in batch.messages]
            are_usual = are_within(times, TIMES)
        else:
            times, are_usual = values, self._times.are_milliseconds(values)
        if are_usual:
            batch.columns["times"] = times
        else:
            batch.convert("times", values, read_time)


class FeatureDecoder(_Decoder[FeatureBatch]):
    def __init__(self, reader: MessageReader, mapping: FieldMapping, id_required: bool) -> None:
        times = EventTimes(mapping.time_format or mapping.time_unit, True, not mapping.foreign, "--")
        super().__init__(reader, mapping, "--", mapping.id_field or ID, mapping.time_field, times)
        if not id_required:
            self._id_required = self._time_required = False
        selection = mapping.selection
        self.rows = RowReader(selection)
        named = dict.fromkeys((*selection.include, *selection.categorical, *selection.numeric))
        self._outside = [
            Locator(name, "--include", self._read_key) for name in filter(is_outside_value, named)
        ]
        self._pass_through = (
            PassThrough(mapping.pass_through, self._read_key) if mapping.pass_through else None
        )
        self._can_scan = self._can_scan and not self._pass_through

    def decode(self, messages: Messages) -> tuple[FeatureBatch, list[Rejection]]:
        batch, rejections = super().decode(messages)
        headers = [message.headers() for message in messages]
        if any(headers):
            rejected = {rejection.index for rejection in rejections}
            traces = [trace_headers(one) for at, one in enumerate(headers) if at not in rejected]
            batch = replace(batch, headers=traces if any(traces) else None)
        return batch, rejections

    def general_path(self, messages: Messages) -> tuple[FeatureBatch, list[Rejection]]:
        batch = self._records(messages)
        self._add_ids_and_times(batch)
        for locator in self._outside:  # a key or a header that is a feature joins its record, under its name
            batch.records = list(batch.records)
            values = locator.column(batch.records, batch.messages)
            batch.convert("outside", values, lambda value, _: None if value is ABSENT else value)
            for record, value in zip(batch.records, batch.columns["outside"], strict=True):
                record[locator.field] = value
        rows, errors = self.rows.read(batch.records)
        batch.reject(errors)
        context = self._pass_through.contexts(batch.records, batch.messages) if self._pass_through else None
        times = np.array(batch.columns["times"], np.int64)
        return FeatureBatch(batch.columns["ids"], times, rows, context), batch.rejections

    def _scan(
        self, header: bytes, values: list[bytes | None], timestamps: Ints
    ) -> tuple[FeatureBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=False)
        return scan.features(self.rows), scan.usual


class LabelDecoder(_Decoder[LabelBatch]):
    """With `one_topic`, the messages are the features' too, and those with no label yet are skipped."""

    def __init__(self, reader: MessageReader, mapping: FieldMapping, one_topic: bool) -> None:
        own_format = mapping.label_time_format or mapping.label_time_unit
        format = own_format or mapping.time_format or mapping.time_unit
        super().__init__(
            reader,
            mapping,
            "--label-",
            mapping.label_id_field or mapping.id_field or ID,
            mapping.label_time_field or (mapping.time_field if one_topic else None),
            EventTimes(format, bool(own_format), not mapping.foreign, "--label-"),
        )
        self._label = Locator(mapping.label_field or LABEL, "--label-field", self._read_key)
        self._constant, self._missing, self._one_topic = mapping.label_value, mapping.missing_label, one_topic
        self._skips_deletes = self._skips_deletes and not _is_about_deletes(self._label.field)
        self._absent_so_far: int | None = 0  # messages, until one has the label's field

    def general_path(self, messages: Messages) -> tuple[LabelBatch, list[Rejection]]:
        batch = self._records(messages)
        if self._constant:
            batch.columns["labels"] = [self._constant] * len(batch.records)
        else:
            values = self._label.column(batch.records, batch.messages)
            self._warn_if_never_there(values)
            if labels := usual_texts(values, booleans=True):
                batch.columns["labels"] = labels
            else:
                batch.convert("labels", values, lambda value, at: self._read_label(batch, value, at))
        self._add_ids_and_times(batch)
        columns = batch.columns
        return LabelBatch(
            columns["ids"], np.array(columns["times"], np.int64), columns["labels"]
        ), batch.rejections

    def _read_label(self, batch: RecordBatch, value: Any, at: int) -> str:
        if value is ABSENT or value is None or value == "":
            # In a table, null means "not known yet". Only a field that is left out can mean a default.
            if self._missing and (value is ABSENT or not self._one_topic):
                return self._missing
            if self._one_topic or (value is not ABSENT and is_change_event(batch.records[at])):
                raise BadRecordError("unlabelled", "the record has no label yet")
            if value is ABSENT:
                error = self._label.absence(batch.records[at], batch.messages[at])
                raise BadRecordError(error.reason, f"{error.detail}, or give --missing-label")
        return label_text(value)

    def _warn_if_never_there(self, values: list[Any]) -> None:
        """Where an absent label is no fault, a misspelt --label-field would go unnoticed."""
        if self._absent_so_far is None or not (self._one_topic or self._missing):
            return
        self._absent_so_far += len(values)
        if any(value is not ABSENT for value in values):
            self._absent_so_far = None
        elif self._absent_so_far >= _MESSAGES_BEFORE_WARNING:
            log.warning(
                "--label-field %s matched no field in %d messages", self._label.field, self._absent_so_far
            )
            self._absent_so_far = None

    def _scan(
        self, header: bytes, values: list[bytes | None], timestamps: Ints
    ) -> tuple[LabelBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=True)
        return scan.labels(), scan.usual


def _may_hold_envelopes_or_deletes(records: Sequence[dict[Any, Any]]) -> bool:
    if not isinstance(records, Table):
        return any("payload" in record or "op" in record or "__deleted" in record for record in records)
    operations = records.column("op")
    has_deletes = operations is None or "d" in operations or "t" in operations or "__deleted" in records.shape
    return has_deletes or {"schema", "payload"} <= records.shape.keys()


def _timestamps(messages: Messages) -> Ints:
    return np.array([message.timestamp()[1] for message in messages], np.int64)


def _is_about_deletes(field: str) -> bool:
    """Whether a mapping that names this field means to read Debezium's deletes, as one for churn might."""
    return field.removeprefix("payload.").partition(".")[0] in _ABOUT_DELETES
