"""The outcomes topic: a record for each settled row and each provisional label, and reading the learned ones back.

A record's value is for people and their programs. A learned row also has a binary header, from which Driftline
learns it again with no need for the format, a registry or the features' names.
"""

from collections.abc import Iterator

import numpy as np
from confluent_kafka import Message

from driftline.models.numeric.arrays import Flags
from driftline.pipeline.core.history.training import (
    Omissions,
    TrainingRow,
    pack_training_rows,
    unpack_training_row,
)
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.outcomes import OutcomeBatch
from driftline.pipeline.core.status import ROW_OUTCOMES
from driftline.pipeline.core.targets import TARGETS
from driftline.pipeline.core.targets.target import AsSent
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.client.sends import RecordColumns
from driftline.pipeline.kafka.history.checkpoints import naming_damage
from driftline.pipeline.kafka.history.progress import HistoryProgress
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.schemas.byte_strings import joined
from driftline.schemas.codec import Codec
from driftline.schemas.outputs.details import Nullable, encoded_details
from driftline.schemas.outputs.maps import MAP_FORMATS, MapFormat
from driftline.schemas.outputs.outcomes import Categorical, OutcomeColumns

TRAINING_HEADER = "driftline.training"

_MAX_RECORD_BYTES = 950_000  # with its key, this fits a producer's default 1,000,000
_MOST_PROBABLE = 20  # the classes that are listed in a record that would not fit
_OUTCOMES = (*ROW_OUTCOMES, "waiting")  # the last is STILL_WAITS


def outcome_records(outcomes: OutcomeBatch, partition: int, codec: Codec) -> RecordColumns:
    sent, maps = TARGETS[outcomes.target].as_sent(outcomes.sent, outcomes.classes), MAP_FORMATS[codec.format]
    columns, training = _columns(outcomes, sent, maps), pack_training_rows(outcomes)
    values = codec.encode_outcomes(columns, sent.field, partition)
    if (is_long := values.lengths + training.lengths > _MAX_RECORD_BYTES).any():
        is_listed, ranks = sent.is_listed.copy(), np.argsort(-sent.numbers[is_long], kind="stable").argsort()
        is_listed[is_long] &= ranks < _MOST_PROBABLE
        shorter = columns._replace(
            features=_only(columns.features, ~is_long),
            context=_only(columns.context, ~is_long),
            listed=maps.of_matrix(sent.names, sent.numbers, is_listed),
        )
        values = codec.encode_outcomes(shorter, sent.field, partition)
    keys: list[bytes | None] = list(columns.id.values)
    for place in np.flatnonzero(~columns.id.is_present).tolist():
        keys[place] = None
    return RecordColumns(keys, values, TRAINING_HEADER, training)


def training_records(outcomes: OutcomeBatch) -> RecordColumns:
    """Without --history only the trainer of a shared model reads the topic, so it gets the headers alone."""
    training = pack_training_rows(outcomes)[outcomes.updates.is_learned]
    return RecordColumns([None] * len(training), training.cut(0), TRAINING_HEADER, training)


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


def _columns(outcomes: OutcomeBatch, sent: AsSent, maps: MapFormat) -> OutcomeColumns:
    updates, target = outcomes.updates, TARGETS[outcomes.target]
    details, settles = encoded_details(outcomes.packed_details, maps.name), updates.settles
    features = details.features
    if outcomes.added:
        features = features._replace(values=joined(features.values, maps.of_rows(outcomes.added)))
    return OutcomeColumns(
        id=details.id,
        event_time=updates.times,
        features=_only(features, settles),  # only a row's last record has these two
        context=_only(details.context, settles),
        prediction=sent.predictions,
        listed=maps.of_matrix(sent.names, sent.numbers, sent.is_listed),
        model_id=details.model_id,
        model_version=details.model_version,
        outcome=Categorical(_OUTCOMES, updates.outcomes),
        label=target.categorical(np.where(settles, updates.labels, NONE), outcomes.classes),
        label_time=Nullable(updates.label_times, updates.labels != NONE),
        learned=updates.is_learned & settles,
        provisional_label=target.categorical(np.where(settles, NONE, updates.labels), outcomes.classes),
    )


def _only(column: Nullable, is_kept: Flags) -> Nullable:
    return column._replace(is_present=column.is_present & is_kept)
