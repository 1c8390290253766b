"""Checkpoints of a partition's models, as they are laid out in the compacted models topic.

    NUMBER/CHUNK    a piece of one checkpoint, whose bytes are in the container of model files
    index           the header of each checkpoint that there is, oldest first

A checkpoint exists once an index that lists it is committed, so its chunks can take many transactions.
Checkpoints that an index no longer lists are tombstoned. So is the index, when the stream is reset or stops
publishing, and the partition then has no model. A shared model is in partition 0.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.storage.container import ArchiveError, Tree, pack, unpack
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.monitors.inputs.wrong_values import (
    WrongValues,
    read_wrong_values,
    wrong_values_state,
)
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.placement import RULES
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.schemas.messages import MAX_TIME

INDEX = "index"


def _index_from_schema_1(old: Stored) -> Tree:
    headers = []
    for header in (one.value for one in old["headers"]):
        header = header | {"is_restored": False, "partitions": 0, "placement": list(RULES)}
        header |= {"flag_rate": None, "has_entities": False, "broken": wrong_values_state(())}
        if header["label_time"] is None and header["model_version"] and header["predictions"]:
            # A model that had just become the shared one. Its labels' times were not recorded.
            header["label_time"] = header["written_at"]
        headers.append(header)
    return {**old.value, "headers": headers}


_INDEX_SCHEMA = Schema("the index of checkpoints", [_index_from_schema_1])
_CHECKPOINT_SCHEMA = Schema("a checkpoint")


class HistoryError(DriftlineError):
    """The outcomes or the checkpoints cannot be used."""


@dataclass(frozen=True, slots=True)
class CheckpointHeader:
    partition: int
    number: int
    written_at: int  # by the wall clock, in milliseconds
    offset: int  # its chunks are at or after this offset
    chunks: int
    size: int
    is_kept: bool  # for a rewind; otherwise the next checkpoint replaces it
    is_shared: bool

    model_id: str
    model_version: int
    learners: Mapping[str, str]  # the learner's name by the model's, the live model first
    positive_label: str | None
    default_label: str | None
    threshold: float | None
    flag_rate: float | None  # if that set the threshold

    offsets: Mapping[int, int]  # by partition of the outcomes topic, the first offset that it has not learned
    predictions: int  # the rows that its partition had predicted
    label_time: int | None  # the latest event time among the labels learned since the checkpoint before it
    is_restored: bool  # from a model file, so the outcomes do not tell what it has learned

    partitions: int  # how many the stream had, or 0 if that is not known
    placement: tuple[str, ...]  # the rules that explain which rows its partition gets
    has_entities: bool  # whether its rows need the features of --entity
    broken: tuple[WrongValues, ...]  # which the stream takes to be missing

    @property
    def chunk_keys(self) -> list[str]:
        return [f"{self.number}/{chunk}" for chunk in range(self.chunks)]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    header: CheckpointHeader
    models: ModelGroup
    mapping: FeatureSelection | None
    extra: Tree  # the trainer's own, for a shared model

    @property
    def learner(self) -> Learner:
        return self.models.live.learner


@dataclass(frozen=True, slots=True)
class CheckpointIndex:
    history_id: str = ""  # checkpoints and outcomes belong together only within one unbroken history
    headers: list[CheckpointHeader] = field(default_factory=list)


def pack_checkpoint(models: ModelGroup, mapping: Tree | None, extra: Tree) -> bytes:
    return pack(_CHECKPOINT_SCHEMA.write({"models": models.state(), "mapping": mapping, "extra": extra}))


def unpack_checkpoint(header: CheckpointHeader, chunks: Mapping[bytes | None, bytes | None]) -> Checkpoint:
    data = b"".join(chunks.get(key.encode()) or b"" for key in header.chunk_keys)
    stored = _CHECKPOINT_SCHEMA.read(Stored(unpack(data)))
    models, mapping = ModelGroup.from_state(stored["models"]), read_mapping(stored["mapping"].value)
    return Checkpoint(header, models, mapping, stored["extra"].value)


def read_mapping(tree: Tree | None) -> FeatureSelection | None:
    return None if tree is None else FeatureSelection.from_state(Stored(tree, "mapping"))


def pack_index(index: CheckpointIndex) -> bytes:
    return pack(
        _INDEX_SCHEMA.write(
            {"history_id": index.history_id, "headers": list(map(_header_tree, index.headers))}
        )
    )


def unpack_index(data: bytes | None, partition: int) -> CheckpointIndex:
    if data is None:
        return CheckpointIndex()
    stored = _INDEX_SCHEMA.read(Stored(unpack(data)))
    headers = [_read_header(header, partition) for header in stored["headers"].items(least=1)]
    return CheckpointIndex(stored["history_id"].text(), headers)


def read_index(scanner: Scanner, place: TopicPartitionKey) -> CheckpointIndex:
    message = scanner.last(place, INDEX)
    with naming_damage(place):
        return unpack_index(None if message is None else message.value(), place[1])


def withdrawal(place: TopicPartitionKey, headers: Iterable[CheckpointHeader]) -> Send:
    """Deletes a partition's checkpoints. Its replicas then stop answering."""
    keys = [INDEX, *(key for header in headers for key in header.chunk_keys)]
    return Send(*place, [(key, None) for key in keys])


def read_checkpoint(scanner: Scanner, topic: str, header: CheckpointHeader) -> Checkpoint:
    place, wanted = (topic, header.partition), {key.encode() for key in header.chunk_keys}
    chunks: dict[bytes | None, bytes | None] = {}
    for message in scanner.scan(place, header.offset, scanner.extent(place)[1]):
        if message.key() in wanted:
            chunks[message.key()] = message.value()
            if len(chunks) == len(wanted):
                break
    with naming_damage(place):
        return unpack_checkpoint(header, chunks)


@contextmanager
def naming_damage(place: TopicPartitionKey) -> Iterator[None]:
    """Turns an ArchiveError into a message that says where it is."""
    try:
        yield
    except ArchiveError as error:
        raise HistoryError(f"{place[0]}, partition {place[1]}, {error}.") from error


def _header_tree(header: CheckpointHeader) -> Tree:
    return {
        "number": header.number,
        "written_at": header.written_at,
        "offset": header.offset,
        "chunks": header.chunks,
        "size": header.size,
        "is_kept": header.is_kept,
        "is_shared": header.is_shared,
        "model_id": header.model_id,
        "model_version": header.model_version,
        "models": list(header.learners),
        "learners": list(header.learners.values()),
        "positive_label": header.positive_label,
        "default_label": header.default_label,
        "threshold": header.threshold,
        "offsets": np.array(list(header.offsets.items()), np.int64).reshape(-1, 2),
        "predictions": header.predictions,
        "label_time": header.label_time,
        "is_restored": header.is_restored,
        "partitions": header.partitions,
        "placement": list(header.placement),
        "flag_rate": header.flag_rate,
        "has_entities": header.has_entities,
        "broken": wrong_values_state(header.broken),
    }


def _read_header(stored: Stored, partition: int) -> CheckpointHeader:
    names, size = stored["models"].texts(distinct=True), stored["size"].integer()
    stored.require(bool(names), "must name a model")
    positive, threshold, label_time = map(stored.get, ("positive_label", "threshold", "label_time"))
    return CheckpointHeader(
        partition=partition,
        number=stored["number"].integer(),
        written_at=stored["written_at"].integer(most=MAX_TIME),
        offset=stored["offset"].integer(),
        chunks=stored["chunks"].integer(1, min(size, 1 << 20)),
        size=size,
        is_kept=stored["is_kept"].flag(),
        is_shared=stored["is_shared"].flag(),
        model_id=stored["model_id"].text(),
        model_version=stored["model_version"].integer(),
        learners=dict(zip(names, stored["learners"].texts(len(names)), strict=True)),
        positive_label=None if positive is None else positive.text(),
        default_label=default.text() if (default := stored.get("default_label")) else None,
        threshold=None if threshold is None else threshold.number(),
        offsets=dict(stored["offsets"].array(np.int64, None, 2, least=0).tolist()),
        predictions=stored["predictions"].integer(),
        label_time=None if label_time is None else label_time.integer(-MAX_TIME, MAX_TIME),
        is_restored=stored["is_restored"].flag(),
        partitions=stored["partitions"].integer(most=2**31 - 1),
        placement=tuple(stored["placement"].texts()),
        flag_rate=rate.number(0, 1) if (rate := stored.get("flag_rate")) else None,
        has_entities=stored["has_entities"].flag(),
        broken=read_wrong_values(stored["broken"]),
    )
