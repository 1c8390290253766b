"""Settled rows in full, for the outcomes topic and for learning them again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Keys
from driftline.pipeline.core.activity import SettledRows
from driftline.schemas.messages import PredictionBatch


class RowDetails(NamedTuple):
    """What a waiting row keeps only for the history."""

    id: str
    features: dict[str, Any]  # by name, with categories as text
    context: dict[str, Any] | None
    model_id: str  # of the model that predicted it
    model_version: int


@dataclass(frozen=True, slots=True)
class OutcomeBatch:
    settled: SettledRows
    classes: Sequence[str]
    is_learned: bool  # whether those with a label were learned, which --pause-learning prevents
    id_hashes: Keys
    rows: Rows
    saved: Floats32  # the live model's saved outputs
    saved_layout: str
    details: list[RowDetails | None]  # None for a row that arrived before outcomes were kept

    def __len__(self) -> int:
        return len(self.settled)


def pack_details(predictions: PredictionBatch, rows: Rows) -> list[bytes]:
    contexts = predictions.context or [None] * len(rows)
    columns = zip(predictions.ids, rows.records(), contexts, predictions.versions.tolist(), strict=True)
    # Copied, because each of orjson's results keeps a buffer of kilobytes.
    return [
        memoryview(orjson.dumps((row_id, features, context, predictions.model_id, version))).tobytes()
        for row_id, features, context, version in columns
    ]


def unpack_details(packed: bytes) -> RowDetails | None:
    return RowDetails(*orjson.loads(packed)) if packed else None
