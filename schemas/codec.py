"""Between Kafka's messages and Driftline's batches. The rest of Driftline reads and writes through this."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import orjson

from driftline.models.base.registry import NUMBER
from driftline.models.inputs.limits import MAX_TEXT
from driftline.models.inputs.rows import Record
from driftline.models.inputs.selection import LABEL
from driftline.schemas.avro import templates
from driftline.schemas.byte_strings import ByteStrings
from driftline.schemas.earlier import fields_in_headers
from driftline.schemas.formats.reader import MessageReader
from driftline.schemas.formats.writer import MessageWriter
from driftline.schemas.limits import RegistryUnavailableError
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.mapping.features import FeatureDecoder
from driftline.schemas.mapping.labels import LabelDecoder
from driftline.schemas.messages import (
    DeadLetter,
    Event,
    FeatureBatch,
    KafkaMessage,
    LabelBatch,
    Outgoing,
    PredictionBatch,
    Rejection,
)
from driftline.schemas.outputs.dead_letters import dead_letter_record, read_dead_letter
from driftline.schemas.outputs.outcomes import OutcomeColumns, avro_outcomes, json_outcomes
from driftline.schemas.outputs.predictions import prediction_records

if TYPE_CHECKING:
    from driftline.schemas.registry import Registry

__all__ = ["Codec", "RegistryUnavailableError"]


class Codec:
    """Decoding is for one thread at a time.

    `one_topic` says that the two inputs are the same topic. Without `id_required`, an absent id is "".
    `outcomes` says that they will be written, so that `prepare_outputs` registers their schema.
    """

    def __init__(
        self,
        format: str,
        mapping: FieldMapping | None = None,
        registry: Registry | None = None,
        *,
        keep_texts: bool = False,
        one_topic: bool = False,
        id_required: bool = True,
        outcomes: bool = False,
    ) -> None:
        self.format, self.mapping, self._registry = format, mapping or FieldMapping(), registry
        mapping = self.mapping
        files = {"features": (mapping.features_schema, mapping.features_message)}
        files["labels"] = mapping.labels_schema, mapping.labels_message
        if one_topic and not mapping.labels_schema:
            files["labels"] = mapping.features_schema, mapping.labels_message or mapping.features_message
        label = (mapping.label_field or LABEL).rpartition(".")[2] if one_topic else None
        self._readers = {
            role: MessageReader(role, format, registry, mapping.foreign, *files[role], marked)
            for role, marked in (("features", None), ("labels", label))
        }
        self._writers: dict[str, MessageWriter] = {}
        self.features = FeatureDecoder(self._readers["features"], mapping, id_required, one_topic)
        self.labels = LabelDecoder(self._readers["labels"], mapping, one_topic)
        self._options = {"one_topic": one_topic, "id_required": id_required, "outcomes": outcomes}
        self.keep_texts = keep_texts

    def copy(self, mapping: FieldMapping | None = None, **options: bool) -> Codec:
        """The same codec with decoders of its own, for another thread or another mapping."""
        options = self._options | {"keep_texts": self.keep_texts} | options
        return Codec(self.format, mapping or self.mapping, self._registry, **options)

    @property
    def keep_texts(self) -> bool:
        """Whether decoded rows have the text of each category."""
        return self.features.rows.keep_texts

    @keep_texts.setter
    def keep_texts(self, wanted: bool) -> None:
        self.features.rows.keep_texts = wanted

    def decode_features(self, messages: Sequence[KafkaMessage]) -> tuple[FeatureBatch, list[Rejection]]:
        return self.features.decode(messages)

    def decode_labels(self, messages: Sequence[KafkaMessage]) -> tuple[LabelBatch, list[Rejection]]:
        return self.labels.decode(messages)

    def decode(self, role: str, value: bytes | None) -> dict[str, Any]:
        """One message of a topic role, as a plain record. Raises BadRecordError."""
        if role not in self._readers:
            self._readers[role] = MessageReader(role, self.format, self._registry)
        return self._readers[role].record(value)

    def decode_message(self, role: str, message: KafkaMessage) -> dict[str, Any]:
        """As `decode`, with the fields that earlier releases put in headers."""
        return self.decode(role, message.value()) | fields_in_headers(role, message.headers())

    def read_dead_letter(self, message: KafkaMessage) -> DeadLetter:
        """Raises BadRecordError."""
        return read_dead_letter(self.decode_message("dead_letters", message))

    def prepare_outputs(self) -> None:
        """Does what would hold up the first batch: compiles the readers, and registers the output schemas."""
        self.decode_labels([])
        self._readers["labels"].compile_kernels()
        self._readers["features"].compile_kernels()
        for role in ("predictions", "events", "dead_letters", *["outcomes"] * self._options["outcomes"]):
            self._writer(role).avro_header()

    def encode_outcomes(self, columns: OutcomeColumns, listed_field: str, partition: int) -> ByteStrings:
        if header := self._writer("outcomes").avro_header():
            return avro_outcomes(header, columns, partition)
        return json_outcomes(listed_field, columns, partition)

    def encode_features(self, row_id: str, record: Record, time: int) -> bytes:
        if header := self._writer("features").avro_header():
            return templates.features(header, row_id, record, time)
        return orjson.dumps({"id": row_id, "features": record, "event_time": time})

    def encode_label(self, row_id: str, text: str, time: int) -> bytes:
        label = float(text) if self.mapping.target == NUMBER else text
        if header := self._writer("labels").avro_header():
            return templates.label(header, row_id, label, time)
        return orjson.dumps({"id": row_id, "label": label, "event_time": time})

    def prediction_records(self, batch: PredictionBatch) -> list[Outgoing]:
        return prediction_records(self._writer("predictions"), batch)

    def event_record(self, event: Event) -> Outgoing:
        record = {name: getattr(event, name) for name in Event.__slots__}
        optional = {"feature": record.pop("feature"), "detail": (record.pop("detail") or "")[: 10 * MAX_TEXT]}
        record |= {name: text for name, text in optional.items() if text}
        return event.model_id, self._writer("events").write(record), None

    def dead_letter_record(self, letter: DeadLetter) -> Outgoing:
        return dead_letter_record(self._writer("dead_letters"), letter)

    def _writer(self, role: str) -> MessageWriter:
        if role not in self._writers:
            self._writers[role] = MessageWriter(role, self.format, self._registry, self.mapping.target)
        return self._writers[role]
