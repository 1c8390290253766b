"""Rebuilds a partition's task and progress from the state topic.

A large state takes two passes, so that memory holds the task and not its history too. The first finds each
key's latest offset; the second reads only what the manifest names, and feeds it to the task as it comes.
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from confluent_kafka import KafkaError, KafkaException

from driftline.models.errors import DriftlineError
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, unpack
from driftline.pipeline.core.stored import from_snapshot, redo_all
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.state.changelog import Series, StateLog
from driftline.pipeline.kafka.state.manifest import (
    CHUNK_KEY,
    COMMAND_KEYS,
    MANIFEST,
    REDRIVEN,
    STATUS,
    Span,
    chunk_key,
    read_manifest,
)
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordReader
from driftline.pipeline.kafka.state.topic import Index, StateTopic

START_OVER = "`driftline reset`, with the same --stream and --group-id, discards the state and starts over."

_ATTEMPTS = 5

# The values of these keys, in this order.
ReadValues = Callable[[Sequence[bytes]], Generator[bytes, None, None]]


class StateError(DriftlineError):
    """The stored state cannot be used."""


@dataclass(frozen=True, slots=True)
class PartitionState:
    task: Task
    log: StateLog
    progress: Progress


class StateReader:
    """Raises KafkaException for trouble that may pass, and when `is_cancelled`."""

    def __init__(
        self, cluster: Cluster, topic: str, group: str, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self.is_cancelled = is_cancelled
        self.topic = StateTopic(cluster, topic, group, is_cancelled)

    def close(self) -> None:
        self.topic.close()

    def index(self, partition: int) -> Index:
        return self.topic.index([partition])[partition]

    def restore(self, partition: int, index: Index | None = None) -> PartitionState | None:
        """None if the partition holds no state. The service may be running."""
        where = f"The state in {self.topic.name}, partition {partition},"
        index = index or self.index(partition)
        for _ in range(_ATTEMPTS):
            try:
                return rebuild(partition, index, partial(self._values, partition, index))
            except NewerArchiveError as error:
                raise StateError(f"{where} {error}. Run that release, or a later one.") from error
            except ArchiveError as error:
                # Between the two passes, a new snapshot may have let the log cleaner remove the old one.
                before, index = index, self.index(partition)
                if index.manifest == before.manifest:
                    raise StateError(
                        f"{where} {error}. {START_OVER} `serve --load-model` can then start from an exported model."
                    ) from error
        problem = f"{where} was replaced {_ATTEMPTS} times while it was being read"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))

    def _values(self, partition: int, index: Index, keys: Sequence[bytes]) -> Generator[bytes, None, None]:
        wanted = {index.offsets[key]: key for key in keys if key not in index.values}
        with closing(self.topic.scan({partition: min(wanted, default=0)})) as messages:
            for key in keys:
                while key not in index.values:
                    if (message := next(messages, None)) is None:
                        raise ArchiveError(f"is damaged: its record {key.decode()} is missing")
                    if found := wanted.get(message.offset() or 0):
                        index.values[found] = message.value() or b""
                yield index.values.pop(key)


def rebuild(partition: int, index: Index, read: ReadValues) -> PartitionState | None:
    """Raises ArchiveError for anything that a release of Driftline would not have written."""
    if index.offsets.keys() <= COMMAND_KEYS:
        return None
    if index.manifest is None:
        raise ArchiveError("is damaged: it has records, but no manifest")
    manifest, chunks = read_manifest(index.manifest), _chunk_counts(index.offsets.keys() - COMMAND_KEYS)
    known, progress = manifest.changelog, manifest.progress
    last = max((number for series, number in chunks if series == known.series), default=-1)
    snapshot = _series(manifest.snapshot, chunks)
    changelog = _series(replace(known, stop=max(known.stop, last + 1)), chunks)
    keys = [key.encode() for key in chain(snapshot.keys(), changelog.keys())]
    if missing := next((key for key in keys if key not in index.offsets), None):
        raise ArchiveError(f"is damaged: its record {missing.decode()} is missing")

    def batches(blobs: Iterable[bytes]) -> Iterator[Tree]:
        nonlocal progress
        reader = RecordReader()
        for number, record in enumerate(map(reader.read, blobs), known.start):
            if number == last >= known.stop:
                progress = replace(Progress.from_state(record["progress"]), mapping=progress.mapping)
            if batch := record.get("batch"):
                yield batch.value

    with closing(read(keys)) as values:
        task = from_snapshot(map(unpack, _blobs(snapshot, values)), partition)
        redo_all(task, batches(_blobs(changelog, values)))
    obsolete = index.offsets.keys() - {*keys, MANIFEST.encode(), STATUS.encode(), REDRIVEN.encode()}
    return PartitionState(task, StateLog(snapshot, changelog, map(bytes.decode, obsolete)), progress)


def _chunk_counts(keys: Iterable[bytes]) -> dict[tuple[str, int], int]:
    """For each blob that has any chunk, by its series and number."""
    counts: defaultdict[tuple[str, int], int] = defaultdict(int)
    for key in (key.decode(errors="replace") for key in keys):
        if match := CHUNK_KEY.fullmatch(key):
            counts[match[1], int(match[2])] += 1
        elif key not in (MANIFEST, STATUS):
            raise ArchiveError(f"is damaged: Driftline did not write its record {key[:80]!r}")
    return dict(counts)


def _series(span: Span, chunks: dict[tuple[str, int], int]) -> Series:
    series = Series(span.series, span.start)
    for number in range(span.start, span.stop):
        if (span.series, number) not in chunks:
            raise ArchiveError(f"is damaged: its record {chunk_key(span.series, number, 0)} is missing")
        series.chunks.append(chunks[span.series, number])
    return series


def _blobs(series: Series, values: Iterator[bytes]) -> Iterator[bytes]:
    """Takes the series' chunks from `values`, and counts their size."""
    for count in series.chunks:
        blob = b"".join([next(values) for _ in range(count)])
        series.size += len(blob)
        yield blob
