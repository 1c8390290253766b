"""Between Kafka's bytes and Driftline's messages. This is the package's front door."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import orjson

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Record
from driftline.models.numeric.arrays import Ints
from driftline.schemas.avro import templates
from driftline.schemas.decoder import FeatureDecoder, KeyOf, LabelDecoder, Values
from driftline.schemas.formats import AvroFormat, Format, JsonFormat, RegistryUnavailableError, read_record
from driftline.schemas.limits import MAX_TEXT
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import (
    DeadLetter,
    Event,
    FeatureBatch,
    LabelBatch,
    Outgoing,
    PredictionBatch,
    Rejection,
)

if TYPE_CHECKING:
    from driftline.schemas.registry import Registry

__all__ = ["MAX_KEPT_KEY", "Codec", "RegistryUnavailableError"]

_OUTPUTS = ("predictions", "events", "dead_letters")
# In base64, and with the key again as the record's own, these fit a producer's default 1,000,000 bytes.
MAX_KEPT_KEY = 10_000
_MAX_KEPT_VALUE = {"avro": 950_000, "json": 700_000}


class Codec:
    """Decoding is for one thread at a time."""

    def __init__(
        self, format: str, mapping: FieldMapping | None = None, registry: Registry | None = None
    ) -> None:
        self.format = format
        mapping = mapping or FieldMapping()
        files = {"features": mapping.features_schema, "labels": mapping.labels_schema}
        if format != "avro" and any(files.values()):
            raise BadInputError("--features-schema and --labels-schema are for Avro. Use --format avro.")
        self._formats: dict[str, Format] = {
            role: AvroFormat(role, registry, files.get(role, ()))
            if format == "avro"
            else JsonFormat(registry)
            for role in (*files, *_OUTPUTS)
        }
        self._features = FeatureDecoder(self._formats["features"], mapping)
        self._labels = LabelDecoder(self._formats["labels"], mapping)

    def decode_features(
        self, messages: Sequence[Any], keys: KeyOf | None = None, timestamps: Ints | None = None
    ) -> tuple[FeatureBatch, list[Rejection]]:
        return self._features.decode(*_columns(messages, keys, timestamps))

    def decode_labels(
        self, messages: Sequence[Any], keys: KeyOf | None = None, timestamps: Ints | None = None
    ) -> tuple[LabelBatch, list[Rejection]]:
        return self._labels.decode(*_columns(messages, keys, timestamps))

    def prediction_records(self, batch: PredictionBatch) -> list[Outgoing]:
        headers = batch.headers or [None] * len(batch)
        return list(zip(batch.ids, self.encode_predictions(batch), headers, strict=True))

    def event_record(self, event: Event) -> Outgoing:
        return event.model_id, self.encode_event(event), None

    def dead_letter_record(self, letter: DeadLetter) -> Outgoing:
        return letter.key and letter.key[:MAX_KEPT_KEY], self.encode_dead_letter(letter), None

    def decode(self, role: str, value: bytes | None) -> dict[str, Any]:
        """One message of a topic role, as a plain record. Raises BadMessageError."""
        return read_record(self._formats[role], value)

    def prepare_outputs(self) -> None:
        """Does what would hold up the first batch: compiles the reader, and registers the output schemas."""
        self.decode_labels([], lambda _: None, np.empty(0, np.int64))
        for role in _OUTPUTS:
            self._avro_header(role)

    def encode_features(self, row_id: str, record: Record, time: int) -> bytes:
        if header := self._avro_header("features"):
            return templates.features(header, row_id, record, time)
        return orjson.dumps({"id": row_id, "features": record, "event_time": time})

    def encode_label(self, row_id: str, label: str, time: int) -> bytes:
        if header := self._avro_header("labels"):
            return templates.label(header, row_id, label, time)
        return orjson.dumps({"id": row_id, "label": label, "event_time": time})

    def encode_predictions(self, batch: PredictionBatch) -> list[bytes]:
        if header := self._avro_header("predictions"):
            return templates.predictions(header, batch)
        # Copied, because each of orjson's results keeps a buffer of kilobytes.
        return [memoryview(orjson.dumps(record)).tobytes() for record in _prediction_records(batch)]

    def encode_event(self, event: Event) -> bytes:
        fields = asdict(event).items()
        return self._formats["events"].write(
            {name: value for name, value in fields if value is not None or name == "change"}
        )

    def encode_dead_letter(self, letter: DeadLetter) -> bytes:
        """Cuts an original that would not fit. Cut the record's own key to MAX_KEPT_KEY bytes too."""
        key = letter.key and letter.key[:MAX_KEPT_KEY]
        value = letter.value and letter.value[: _MAX_KEPT_VALUE[self.format]]
        truncated = letter.truncated or (key, value) != (letter.key, letter.value)
        kept = replace(letter, key=key, value=value, detail=letter.detail[:MAX_TEXT], truncated=truncated)
        fields = asdict(kept)
        del fields["headers"], fields["timestamp"]
        return self._formats["dead_letters"].write(fields)

    def _avro_header(self, role: str) -> bytes | None:
        format = self._formats[role]
        return format.header() if isinstance(format, AvroFormat) else None


def _prediction_records(batch: PredictionBatch) -> Iterator[dict[str, Any]]:
    classes = batch.classes
    listed = {known: classes[:known] for known in set(batch.known.tolist())}
    chances = batch.probabilities[:, : max(listed, default=0)]
    columns = (batch.predicted, chances, batch.known, batch.versions, batch.times)
    for row_id, predicted, probabilities, known, version, time in zip(
        batch.ids, *(column.tolist() for column in columns), strict=True
    ):
        yield {
            "id": row_id,
            "prediction": classes[predicted] if predicted >= 0 else None,
            "probabilities": dict(zip(listed[known], probabilities)),  # noqa: B905 (a keyword is slow)
            "model_version": version,
            "event_time": time,
            "partition": batch.partition,
            "model_id": batch.model_id,
        }


def _columns(
    messages: Sequence[Any], keys: KeyOf | None, timestamps: Ints | None
) -> tuple[Values, KeyOf, Ints]:
    if timestamps is not None:
        return messages, keys or (lambda _: None), timestamps
    times = np.array([message.timestamp()[1] for message in messages], np.int64)
    return [message.value() for message in messages], lambda at: messages[at].key(), times
