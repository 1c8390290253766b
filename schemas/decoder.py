"""Decodes batches of the two inputs. A message that cannot be used becomes a rejection, never an error."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.cells import RowBuilder
from driftline.schemas.formats import AvroFormat, Format, read_record
from driftline.schemas.limits import BadMessageError
from driftline.schemas.mapping import LABEL, Envelope, FieldMapping, label_of
from driftline.schemas.messages import FeatureBatch, LabelBatch, Rejection

Values = Sequence[bytes | None]
KeyOf = Callable[[int], bytes | None]
Batch = TypeVar("Batch", FeatureBatch, LabelBatch)


class _Decoder(ABC, Generic[Batch]):
    def __init__(self, format: Format, mapping: FieldMapping, envelope: Envelope) -> None:
        self._format, self._foreign, self._envelope = format, mapping.foreign, envelope

    def decode(self, values: Values, keys: KeyOf, timestamps: Ints) -> tuple[Batch, list[Rejection]]:
        if self._foreign or not isinstance(self._format, AvroFormat):
            return self.one_by_one(values, keys, timestamps)
        batch, usual = self._scan(self._format.usual_header, values, timestamps)
        if not batch:
            return self.one_by_one(values, keys, timestamps)
        if len(batch) == len(values):
            return batch, []
        # Decode what the scan left, and put it back in its place.
        left = np.flatnonzero(~usual).tolist()
        rest, rejections = self.one_by_one(
            [values[at] for at in left], lambda at: keys(left[at]), timestamps[left]
        )
        if rest:
            accepted = np.delete(left, [rejection.index for rejection in rejections])
            order = np.concatenate((np.flatnonzero(usual), accepted)).argsort()
            batch = batch.concatenate([batch, rest]).take(order)
        return batch, [replace(rejection, index=left[rejection.index]) for rejection in rejections]

    @abstractmethod
    def one_by_one(self, values: Values, keys: KeyOf, timestamps: Ints) -> tuple[Batch, list[Rejection]]:
        """The general path, which defines what every message means."""

    @abstractmethod
    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[Batch | None, Flags]:
        """The fast path. It imports numba, which `replay` and `tail` do without."""

    def _each(
        self, add: Callable[[dict[str, Any]], None], values: Values, keys: KeyOf, timestamps: Ints
    ) -> tuple[list[str], Ints, list[Rejection]]:
        format, envelope = self._format, self._envelope
        ids, times, rejections = [], [], []
        for index, (value, timestamp) in enumerate(zip(values, timestamps.tolist(), strict=True)):
            try:
                record = read_record(format, value)
                row_id = envelope.id_from_key(keys(index)) if envelope.id_is_key else envelope.id(record)
                time = envelope.time(record, timestamp)
                add(record)
            except BadMessageError as error:
                rejections.append(Rejection(index, error.reason, error.detail))
            else:
                ids.append(row_id)
                times.append(time)
        return ids, np.array(times, np.int64), rejections


class FeatureDecoder(_Decoder[FeatureBatch]):
    def __init__(self, format: Format, mapping: FieldMapping) -> None:
        envelope = Envelope(mapping.id_field, mapping.time_field, mapping.time_unit, "--", format.read)
        super().__init__(format, mapping, envelope)
        self._rows = RowBuilder(mapping, (envelope.id_field, envelope.time_field))

    def one_by_one(
        self, values: Values, keys: KeyOf, timestamps: Ints
    ) -> tuple[FeatureBatch, list[Rejection]]:
        try:
            ids, times, rejections = self._each(self._rows.add, values, keys, timestamps)
        finally:  # also when the registry interrupts the batch
            rows = self._rows.take()
        return FeatureBatch(ids, times, rows), rejections

    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[FeatureBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=False)
        return scan.features(), scan.usual


class LabelDecoder(_Decoder[LabelBatch]):
    def __init__(self, format: Format, mapping: FieldMapping) -> None:
        id_field = mapping.label_id_field or mapping.id_field
        unit = mapping.label_time_unit or mapping.time_unit
        super().__init__(
            format, mapping, Envelope(id_field, mapping.label_time_field, unit, "--label-", format.read)
        )
        self._constant, self._field = mapping.label_value, mapping.label_field or LABEL

    def one_by_one(self, values: Values, keys: KeyOf, timestamps: Ints) -> tuple[LabelBatch, list[Rejection]]:
        labels: list[str] = []

        def add(record: dict[str, Any]) -> None:
            labels.append(self._constant or label_of(record, self._field))

        ids, times, rejections = self._each(add, values, keys, timestamps)
        return LabelBatch(ids, times, labels), rejections

    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[LabelBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=True)
        return scan.labels(), scan.usual
