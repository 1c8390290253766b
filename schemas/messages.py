"""The messages, decoded. Inputs and predictions travel in batches, as columns.

Times are milliseconds since the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Ints

# Decoders refuse a time outside ±MAX_TIME (year 9999), so sums of times and windows cannot overflow.
MAX_TIME = 253_402_300_799_999

DEAD_LETTER_REASONS = (
    "empty",  # a null value, or no bytes
    "malformed",  # not the format: wrong magic byte, cut short, trailing junk, bad JSON
    "unknown_schema",
    "invalid",  # readable, but a field is missing or of the wrong type
    "over_limit",  # too large, too deep, too many features or too many classes
)


@dataclass(frozen=True, slots=True)
class FeatureBatch:
    ids: list[str]
    times: Ints
    rows: Rows

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, span: slice) -> "FeatureBatch":
        return FeatureBatch(self.ids[span], self.times[span], self.rows[span])

    @staticmethod
    def empty() -> "FeatureBatch":
        return FeatureBatch([], np.empty(0, np.int64), Rows.from_records([]))

    @staticmethod
    def concatenate(parts: Sequence["FeatureBatch"]) -> "FeatureBatch":
        return FeatureBatch(
            list(chain.from_iterable(part.ids for part in parts)),
            np.concatenate([part.times for part in parts]),
            Rows.concatenate([part.rows for part in parts]),
        )


@dataclass(frozen=True, slots=True)
class LabelBatch:
    ids: list[str]
    times: Ints
    labels: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, span: slice) -> "LabelBatch":
        return LabelBatch(self.ids[span], self.times[span], self.labels[span])

    @staticmethod
    def empty() -> "LabelBatch":
        return LabelBatch([], np.empty(0, np.int64), [])

    @staticmethod
    def concatenate(parts: Sequence["LabelBatch"]) -> "LabelBatch":
        return LabelBatch(
            list(chain.from_iterable(part.ids for part in parts)),
            np.concatenate([part.times for part in parts]),
            list(chain.from_iterable(part.labels for part in parts)),
        )


@dataclass(frozen=True, slots=True)
class PredictionBatch:
    ids: list[str]
    times: Ints  # the feature messages' event times
    classes: Sequence[str]
    predicted: Ints  # an index into `classes`, or -1 before the first label
    probabilities: Floats  # row i's message lists the first known[i] classes
    known: Ints
    versions: Ints
    partition: int
    model_id: str

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True, slots=True)
class Event:
    type: str  # "drift", "warning" or "structure"
    change: str | None  # for "structure"
    model_version: int
    layers: int
    nodes: int
    partition: int
    event_time: int
    model_id: str


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why the message at `index` of a decoded batch was left out of it."""

    index: int
    reason: str  # one of DEAD_LETTER_REASONS
    detail: str


@dataclass(frozen=True, slots=True)
class DeadLetter:
    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    reason: str
    detail: str
    truncated: bool = False
