"""Decodes feature messages into ids, times and rows, with what follows each row into its prediction."""

from dataclasses import replace

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.mapping.batch import RecordBatch
from driftline.schemas.mapping.context import PassThrough, trace_headers
from driftline.schemas.mapping.decoder import Decoder, Messages
from driftline.schemas.mapping.event_time import EventTimes
from driftline.schemas.mapping.locator import Locator, is_outside_value
from driftline.schemas.mapping.settings import ID, FieldMapping
from driftline.schemas.messages import FeatureBatch, Rejection
from driftline.schemas.records.debezium import SNAPSHOT, UPDATE
from driftline.schemas.records.doubts import NumberDoubts
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.reader import RowReader
from driftline.schemas.records.table import Table


class FeatureDecoder(Decoder[FeatureBatch]):
    def __init__(
        self, reader: MessageReader, mapping: FieldMapping, id_required: bool, one_topic: bool
    ) -> None:
        times = EventTimes(mapping.time_format or mapping.time_unit, True, mapping, "--")
        super().__init__(
            reader,
            mapping,
            "--",
            ID if mapping.id_field is None else mapping.id_field,
            mapping.time_field,
            times,
        )
        if not id_required:
            self._id_required = self._time_required = False
        if one_topic:  # an update or a snapshot may already show the outcome
            self._skipped |= dict.fromkeys((UPDATE, SNAPSHOT), ("update", "only an insert is a row"))
        selection = mapping.selection
        self.rows = RowReader(selection)
        self._doubts = NumberDoubts(self.rows.is_numeric)
        named = dict.fromkeys((*selection.include, *selection.categorical, *selection.numeric))
        self._outside = [
            Locator(name, "--include", self._read_key) for name in filter(is_outside_value, named)
        ]
        self._pass_through = (
            PassThrough(mapping.pass_through, self._read_key) if mapping.pass_through else None
        )
        self._can_scan = (
            self._can_scan and not self._pass_through and not any(map(str.isdecimal, selection.categorical))
        )

    def decode(self, messages: Messages) -> tuple[FeatureBatch, list[Rejection]]:
        batch, rejections = super().decode(messages)
        self._doubts.warn(batch.rows)
        headers = [message.headers() for message in messages]
        if any(headers):
            rejected = {rejection.index for rejection in rejections}
            traces = [trace_headers(one) for at, one in enumerate(headers) if at not in rejected]
            batch = replace(batch, headers=traces if any(traces) else None)
        return batch, rejections

    def general_path(self, messages: Messages | Table) -> tuple[FeatureBatch, list[Rejection]]:
        batch = self.records(messages)
        return self._features(batch), batch.rejections

    def with_records(
        self, messages: Messages | Table
    ) -> tuple[tuple[FeatureBatch, RecordBatch], list[Rejection]]:
        """The rows, and beside them their records, which in a history hold the labels too."""
        features = self._features(batch := self.records(messages))
        self._doubts.warn(features.rows)
        return (features, batch), batch.rejections

    def _features(self, batch: RecordBatch) -> FeatureBatch:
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
        return FeatureBatch(batch.columns["ids"], times, rows, context)

    def _scan(
        self, header: bytes, values: list[bytes | None], timestamps: Ints
    ) -> tuple[FeatureBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=False)
        return scan.features(self.rows), scan.usual
