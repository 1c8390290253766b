"""The outcomes topic: a record for each settled row and each provisional label, and reading the learned ones back.

A record's value is for people and their programs. A learned row also has a binary header, from which Driftline
learns it again with no need for the format, a registry or the features' names.
"""

from collections.abc import Callable, Iterator
from heapq import nlargest
from operator import itemgetter
from typing import Any

from confluent_kafka import Message

from driftline.pipeline.core.activity import STILL_WAITS
from driftline.pipeline.core.history.training import (
    Omissions,
    TrainingRow,
    pack_training_rows,
    unpack_training_row,
)
from driftline.pipeline.core.outcomes import OutcomeBatch, RowDetails
from driftline.pipeline.core.status import ROW_OUTCOMES
from driftline.pipeline.core.targets import TARGETS
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.history.checkpoints import naming_damage
from driftline.pipeline.kafka.history.progress import HistoryProgress
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.schemas.messages import Outgoing

TRAINING_HEADER = "driftline.training"

_MAX_RECORD_BYTES = 950_000  # with its key, this fits a producer's default 1,000,000
_MOST_PROBABLE = 20  # the classes that are listed in a record that would not fit
_NO_DETAILS = dict.fromkeys(RowDetails._fields)


def outcome_records(
    outcomes: OutcomeBatch, partition: int, encode: Callable[[dict[str, Any]], bytes]
) -> list[Outgoing]:
    records: list[Outgoing] = []
    for fields, training in zip(_fields(outcomes, partition), pack_training_rows(outcomes), strict=True):
        value = encode(fields)
        if len(value) + len(training or b"") > _MAX_RECORD_BYTES:
            fields |= {"features": None, "context": None}
            if listed := fields.get("probabilities"):
                fields["probabilities"] = dict(nlargest(_MOST_PROBABLE, listed.items(), key=itemgetter(1)))
            value = encode(fields)
        records.append((fields["id"], value, [(TRAINING_HEADER, training)] if training else None))
    return records


def training_records(outcomes: OutcomeBatch) -> list[Outgoing]:
    """Without --history only the trainer of a shared model reads the topic, so it gets the headers alone."""
    return [(None, b"", [(TRAINING_HEADER, data)]) for data in pack_training_rows(outcomes) if data]


def training_row(message: Message) -> TrainingRow | None:
    """None for an outcome that was not learned. Raises ArchiveError."""
    data = dict(message.headers() or ()).get(TRAINING_HEADER)
    return unpack_training_row(data) if isinstance(data, bytes) else None


def learned_rows(
    scanner: Scanner, place: TopicPartitionKey, start: int, end: int, progress: HistoryProgress
) -> Iterator[tuple[int, TrainingRow]]:
    """The learned rows between two offsets, with their offsets, but for those that a rewind has taken back."""
    omissions = Omissions()
    with naming_damage(place):
        for message in scanner.scan(place, start, end):
            if (row := training_row(message)) is None:
                continue
            offset = message.offset() or 0
            is_rewound = any(
                offset < past.offset and row.is_labelled_in(past.ranges, past.is_outage)
                for past in progress.rewinds
            )
            if row := omissions.apply(row, is_rewound):
                yield offset, row


def _fields(outcomes: OutcomeBatch, partition: int) -> Iterator[dict[str, Any]]:
    updates, target = outcomes.updates, TARGETS[outcomes.target]
    (_, predictions), (field, listed) = target.as_sent(outcomes.sent, outcomes.classes).items()
    columns = updates.times, updates.outcomes, updates.label_times, updates.is_learned
    labels = target.values(updates.labels, outcomes.classes)
    for details, prediction, numbers, label, time, outcome, label_time, is_learned in zip(
        outcomes.details, predictions, listed, labels, *(column.tolist() for column in columns), strict=True
    ):
        waits = outcome == STILL_WAITS
        if waits and details:  # the row's last record has these
            details = details._replace(features=None, context=None)
        yield {
            **(details._asdict() if details else _NO_DETAILS),
            "event_time": time,
            "prediction": prediction,
            field: numbers,
            "outcome": "waiting" if waits else ROW_OUTCOMES[outcome],
            "label": None if waits else label,
            "provisional_label": label if waits else None,
            "label_time": None if label is None else label_time,
            "learned": is_learned and not waits,
            "partition": partition,
        }
