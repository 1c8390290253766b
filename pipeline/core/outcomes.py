"""Updated rows in full, for the outcomes topic and for learning them again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import orjson

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Floats32, Ints
from driftline.pipeline.core.activity import Sent, Updates
from driftline.schemas.messages import FeatureBatch, PredictionBatch


def stacked(*matrices: Floats32 | Floats) -> Floats32:
    """The matrices one under the other, the narrower ones padded with zeros."""
    starts = list(accumulate(map(len, matrices), initial=0))
    whole = np.zeros((starts[-1], max(matrix.shape[1] for matrix in matrices)), np.float32)
    for start, matrix in zip(starts, matrices, strict=False):
        whole[start : start + len(matrix), : matrix.shape[1]] = matrix
    return whole


class ModelOutputs(NamedTuple):
    """What one model said of some rows when they arrived. A line of zeros means that it said nothing."""

    saved: Floats32  # for the learner itself
    probabilities: Floats32  # in the order of its own classes; of no width unless there are challengers

    def take(self, rows: Ints | slice) -> "ModelOutputs":
        return ModelOutputs(self.saved[rows], self.probabilities[rows])

    @staticmethod
    def concatenate(parts: Sequence["ModelOutputs"]) -> "ModelOutputs":
        return ModelOutputs(
            stacked(*(part.saved for part in parts)), stacked(*(part.probabilities for part in parts))
        )


class RowDetails(NamedTuple):
    """What a waiting row keeps only for the history."""

    id: str
    features: dict[str, Any] | None  # by name, with categories as text; None if they came without
    context: dict[str, Any] | None
    model_id: str  # of the model that predicted it
    model_version: int


@dataclass(frozen=True, slots=True)
class OutcomeBatch:
    """All but `classes`, `saved_layouts` and `target` are per update."""

    updates: Updates
    sent: Sent
    classes: Sequence[str]
    rows: Rows
    outputs: Mapping[str, ModelOutputs]  # by model name
    saved_layouts: Mapping[str, str]  # likewise
    details: list[RowDetails | None]  # None for a row that arrived before outcomes were kept
    target: str

    def __len__(self) -> int:
        return len(self.updates)


def describe_rows(features: FeatureBatch) -> list[bytes]:
    """The start of each row's packed `RowDetails`: all that is known before it is predicted."""
    columns = zip(
        features.ids, _records(features.rows), features.context or [None] * len(features), strict=True
    )
    return [orjson.dumps(facts)[:-1] for facts in columns]


def pack_details(described: Sequence[bytes], predictions: PredictionBatch) -> list[bytes]:
    model_id = orjson.dumps(predictions.model_id)
    versions = predictions.versions.tolist()
    return [
        b"%b,%b,%d]" % (start, model_id, version) for start, version in zip(described, versions, strict=True)
    ]


def _records(rows: Rows) -> Sequence[dict[str, Any] | None]:
    try:
        return rows.records()
    except (KeyError, ValueError):  # `--repartition` copied them before their names or texts were kept
        return [None] * len(rows)


def unpack_details(packed: bytes) -> RowDetails | None:
    """None if there are none. Restoring does not parse a million of these, so damage shows only here."""
    try:
        match orjson.loads(packed):
            case [
                str(row_id),
                dict() | None as features,
                dict() | None as context,
                str(model_id),
                int(version),
            ]:
                return RowDetails(row_id, features, context, model_id, version)
    except orjson.JSONDecodeError:
        pass
    return None
