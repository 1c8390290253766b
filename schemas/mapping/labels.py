"""Decodes label messages into ids, times and labels."""

from typing import Any

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.selection import LABEL
from driftline.models.inputs.texts import is_blank, label_text, number_text, usual_labels
from driftline.models.inputs.values import Unset
from driftline.models.numeric.arrays import Flags, Ints
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.mapping.decoder import Decoder, Messages, RecordBatch, Values
from driftline.schemas.mapping.locator import Locator
from driftline.schemas.mapping.settings import FieldMapping
from driftline.schemas.messages import LabelBatch, Rejection
from driftline.schemas.records.connect import INSERT, PAYLOAD, Envelopes, operation
from driftline.schemas.records.doubts import LabelDoubts
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import Table


class LabelDecoder(Decoder[LabelBatch]):
    """With `one_topic`, the messages are the features' too, and those with no label yet are skipped."""

    def __init__(self, reader: MessageReader, mapping: FieldMapping, one_topic: bool) -> None:
        time_field = mapping.label_time_field or (mapping.time_field if one_topic else None)
        id_field = mapping.label_id_field or mapping.id_field or None
        super().__init__(reader, mapping, "--label-", id_field, time_field)
        self._label = Locator(mapping.label_field or LABEL, "--label-field", self._read_key)
        self.text, self._one_topic = number_text if mapping.target == "number" else label_text, one_topic
        try:
            self.constant = mapping.label_value and self.text(mapping.label_value)
            self.missing = mapping.missing_label and self.text(mapping.missing_label)
        except BadRecordError as error:
            raise BadInputError(f"--label-value and --missing-label must fit --target: {error}.") from None
        self._read_deletes_if_named(self._label.field)
        self._envelopes = Envelopes(reader.marked)
        if one_topic:  # a column's default would pass for a label
            self._skipped[INSERT] = "unlabelled", "an insert is a row, and no label"
        self._doubts = LabelDoubts(self._label.field)
        self._label.warns_if_never_found = bool(one_topic or self.missing)  # else each is a dead letter

    def decode(self, messages: Messages) -> tuple[LabelBatch, list[Rejection]]:
        batch, rejections = super().decode(messages)
        if self.text is label_text:
            self._doubts.warn(batch.labels)
        return batch, rejections

    def general_path(self, messages: Messages | Table) -> tuple[LabelBatch, list[Rejection]]:
        batch = self.records(messages)
        if self.constant:
            batch.columns["labels"] = [self.constant] * len(batch.records)
        else:
            values = self._label.column(batch.records, batch.messages)
            if self._one_topic:
                batch.columns["unset"] = [value is ABSENT or type(value) is Unset for value in values]
                values = self._with_defaults(batch, values)
            if labels := usual_labels(values, self.text):
                batch.columns["labels"] = labels
            else:
                batch.convert("labels", values, lambda value, at: self._read_label(batch, value, at))
        self._add_ids_and_times(batch)
        times = np.asarray(batch.columns["times"], np.int64)
        # A default that stands for an unset field is no label in an id's first record. Such a label is dated one
        # millisecond before its row, by which the join knows to ignore it.
        times = times - np.array(batch.columns["unset"], np.int64) if "unset" in batch.columns else times
        return LabelBatch(batch.columns["ids"], times, batch.columns["labels"]), batch.rejections

    def _with_defaults(self, batch: RecordBatch, values: list[Any]) -> list[Any]:
        """A field that was left unset is no label while the label's own time is not there either."""
        if not any(batch.columns["unset"]):
            return values
        times = self._time.column(batch.records, batch.messages)
        columns = zip(values, batch.columns["unset"], times, strict=True)
        return [
            None if is_unset and time is None else value.default if type(value) is Unset else value
            for value, is_unset, time in columns
        ]

    def _read_label(self, batch: RecordBatch, value: Any, at: int) -> str:
        if value is ABSENT or is_blank(value):
            # In a table, null means "not known yet". Only a field that is left out can mean a default.
            if self.missing and (value is ABSENT or not self._one_topic):
                return self.missing
            record = batch.records[at]
            if self._one_topic or (value is not ABSENT and operation(record.get(PAYLOAD, record))):
                raise BadRecordError("unlabelled", "the record has no label yet")
            if value is ABSENT:
                error = self._label.absence(record, batch.messages[at])
                raise BadRecordError(error.reason, f"{error.detail}, or give --missing-label")
        return self.text(value)

    def _scan(self, header: bytes, values: Values, timestamps: Ints) -> tuple[LabelBatch | None, Flags]:
        from driftline.schemas.avro.scan import Scan

        scan = Scan(header, values, timestamps, labels=True)
        return scan.labels(self.text is number_text), scan.usual
