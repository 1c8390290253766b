"""The messages, decoded. Inputs and predictions travel in batches, as columns.

Times are milliseconds since the epoch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from driftline.models.base.registry import CLASS
from driftline.models.base.steps import QUANTILES
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats, Ints
from driftline.schemas.records.times import TIMES

# Decoders refuse a time outside ±MAX_TIME (year 9999), so sums of times and windows cannot overflow.
MAX_TIME = TIMES[-1]
QUANTILE_NAMES = tuple(map(str, QUANTILES))

DEAD_LETTER_REASONS = (
    "empty",  # a null value, or no bytes
    "malformed",  # not the format: wrong magic byte, cut short, trailing junk, bad JSON
    "unknown_schema",
    "invalid",  # readable, but a field is missing or of the wrong type
    "over_limit",  # too large, too deep, too many features or too many classes
)
# Ordinary messages that hold nothing to learn from. They are counted, and are not dead letters.
SKIP_REASONS = (
    "tombstone",  # a null value among a user's own records
    "delete",  # a change event that removes a row, or empties the table
    "unlabelled",  # a table's record whose label is not filled in yet
    "update",  # on a topic that is both inputs, a change event that is no insert, and so no row
    "other_type",  # a heartbeat or a message of Debezium's, or a Protobuf type that was not asked for
)

Headers = Sequence[tuple[str, bytes | None]]
Outgoing = tuple[str | bytes | None, bytes, Headers | None]  # a record to produce: key, value, headers
Context = dict[str, Any]  # each --pass-through field's value: anything that JSON can hold
Reasons = Sequence[tuple[str, float]]  # (feature, contribution), the largest first


def last_header(headers: Headers | None, name: str) -> bytes | None:
    """A header may repeat, and Kafka's convention is that the last one counts."""
    return dict(headers).get(name) if headers else None


class KafkaMessage(Protocol):
    """What decoding needs of confluent_kafka's `Message`."""

    def value(self) -> bytes | None: ...
    def key(self) -> bytes | None: ...
    def headers(self) -> Any: ...  # Headers, or None
    def timestamp(self) -> tuple[int, int]: ...  # its kind, and the time


@dataclass(slots=True)  # a frozen one takes three times as long to make
class PlainMessage:
    """A `KafkaMessage` that did not come from a consumer."""

    data: bytes | None
    key_data: bytes | None = None
    header_list: Headers | None = None
    time: int = 0

    def value(self) -> bytes | None:
        return self.data

    def key(self) -> bytes | None:
        return self.key_data

    def headers(self) -> Headers | None:
        return self.header_list

    def timestamp(self) -> tuple[int, int]:
        return 1, self.time


class Columns:
    """For a dataclass of equally long columns, which are lists, arrays or Rows. One that is None is absent."""

    __slots__: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(getattr(self, self.__slots__[0]))

    def _columns(self) -> list[Any]:
        return [getattr(self, name) for name in self.__slots__]

    def __getitem__(self, span: slice) -> Self:
        return type(self)(*[None if column is None else column[span] for column in self._columns()])

    def take(self, indexes: Ints) -> Self:
        """The rows at these positions, in this order."""

        def taken(column: Any) -> Any:
            return [column[at] for at in indexes.tolist()] if type(column) is list else column.take(indexes)

        return type(self)(*[None if column is None else taken(column) for column in self._columns()])

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def joined(*columns: Any) -> Any:
            if isinstance(columns[0], np.ndarray | Rows):
                return (Rows if type(columns[0]) is Rows else np).concatenate(columns)
            filled = (column or [None] * len(part) for column, part in zip(columns, parts, strict=True))
            return None if None in columns and not any(columns) else list(chain.from_iterable(filled))

        return cls(*map(joined, *(part._columns() for part in parts)))


@dataclass(frozen=True, slots=True)
class FeatureBatch(Columns):
    ids: list[str]
    times: Ints
    rows: Rows
    context: list[Context | None] | None = None  # None without --pass-through
    headers: list[Headers | None] | None = None  # each row's trace headers; None if no row has any

    @staticmethod
    def empty() -> "FeatureBatch":
        return FeatureBatch([], np.empty(0, np.int64), Rows.empty())


@dataclass(frozen=True, slots=True)
class LabelBatch(Columns):
    ids: list[str]
    times: Ints
    labels: list[str]

    @staticmethod
    def empty() -> "LabelBatch":
        return LabelBatch([], np.empty(0, np.int64), [])


class Listed(NamedTuple):
    """The map of numbers that goes with each prediction."""

    field: str
    names: Sequence[str]
    numbers: Floats
    counts: Ints  # row i's message lists the first counts[i] names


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
    context: list[Context | None] | None = None  # the feature batch's
    headers: list[Headers | None] | None = None  # likewise
    reasons: Sequence[Reasons | None] | None = None  # None without --reasons
    # For a "number" there are no classes, a line of `probabilities` is the expected value and then its quantiles,
    # and `predicted` is 0 or -1.
    target: str = CLASS

    def __len__(self) -> int:
        return len(self.ids)

    def values(self) -> list[Any]:
        """Each message's `prediction`."""
        if self.target == CLASS:
            return list(map([*self.classes, None].__getitem__, self.predicted.tolist()))
        values: list[Any] = np.where(self.predicted < 0, np.array(None), self.probabilities[:, 0]).tolist()
        return values

    def listed(self) -> Listed:
        if self.target == CLASS:
            return Listed("probabilities", self.classes, self.probabilities, self.known)
        return Listed("quantiles", QUANTILE_NAMES, self.probabilities[:, 1:], np.maximum(self.known - 1, 0))


@dataclass(frozen=True, slots=True)
class Event:
    type: str  # "drift", "warning", "structure", "input" or "promotion"
    change: str | None  # for "structure" and "input"
    model_version: int
    layers: int
    nodes: int
    partition: int
    event_time: int
    model_id: str
    feature: str | None = None  # for "input"
    detail: str | None = None  # for people


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why the message at `index` of a decoded batch was left out of it."""

    index: int
    reason: str  # one of DEAD_LETTER_REASONS or SKIP_REASONS
    detail: str

    @property
    def is_skipped(self) -> bool:
        """Whether the message is only counted: it is no dead letter, and no part of a run of bad ones."""
        return self.reason in SKIP_REASONS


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
    headers: Headers | None = None  # the original's
    timestamp: int | None = None  # likewise
