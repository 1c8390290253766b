"""Decodes feature messages into ids, times and rows, with what follows each row into its prediction."""

from dataclasses import replace
from typing import Any

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.mapping.context import PassThrough, trace_headers
from driftline.schemas.mapping.decoder import Decoder, Messages, RecordBatch, Values
from driftline.schemas.mapping.locator import Locator, is_outside_value
from driftline.schemas.mapping.settings import FieldMapping
from driftline.schemas.messages import FeatureBatch, Rejection
from driftline.schemas.records.connect import SNAPSHOT, UPDATE
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.reader import RowReader
from driftline.schemas.records.table import Table


class FeatureDecoder(Decoder[FeatureBatch]):
    def __init__(
        self, reader: MessageReader, mapping: FieldMapping, id_required: bool, one_topic: bool
    ) -> None:
        super().__init__(reader, mapping, "--", mapping.id_field, mapping.time_field)
        if not id_required:
            self._id_required = self._time_required = False
        if one_topic:  # an update or a snapshot may already show the outcome
            self._skipped |= dict.fromkeys((UPDATE, SNAPSHOT), ("update", "only an insert is a row"))
        selection = mapping.selection
        self.rows = RowReader(selection)
        named = dict.fromkeys((*selection.include, *selection.categorical, *selection.numeric))
        self._outside = [Locator(one, "--include", self._read_key) for one in named if is_outside_value(one)]
        self._pass_through = mapping.pass_through and PassThrough(mapping.pass_through, self._read_key)
        self._can_scan &= not self._pass_through

    def decode(self, messages: Messages) -> tuple[FeatureBatch, list[Rejection]]:
        batch, rejections = super().decode(messages)
        self.rows.doubts.of_numbers(batch.rows)
        headers = [message.headers() for message in messages]
        if any(headers):
            rejected = {rejection.index for rejection in rejections}
            traces = [trace_headers(one) for at, one in enumerate(headers) if at not in rejected]
            batch = replace(batch, headers=traces if any(traces) else None)
        return batch, rejections

    def general_path(self, messages: Messages | Table) -> tuple[FeatureBatch, list[Rejection]]:
        batch = self.records(messages)
        return self._features(batch), batch.rejections

    def with_records(self, messages: Any) -> tuple[tuple[FeatureBatch, RecordBatch], list[Rejection]]:
        """The rows, and beside them their records, which in a history hold the labels too."""
        features = self._features(batch := self.records(messages))
        self.rows.doubts.of_numbers(features.rows)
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
        times = np.asarray(batch.columns["times"], np.int64)
        return FeatureBatch(batch.columns["ids"], times, rows, context)

    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[FeatureBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=False)
        return scan.features(self.rows), scan.usual
