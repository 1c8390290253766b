"""Rebuilds a partition's task and progress from the state topic.

A large state takes two passes, so that memory holds the task and not its history too. The first finds the keys
since the snapshot before last; the second reads only what the manifest names, and feeds it to the task as it comes.
Of the pages of rows it reads only those that the task's folder lacks.
"""

import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

from confluent_kafka import KafkaError, KafkaException

from driftline.models.errors import DriftlineError
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree, unpack
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.stored import add_pages, from_parts, redo_all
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
from driftline.pipeline.kafka.state.pages import PageList, StoredPage
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordReader, decompressed
from driftline.pipeline.kafka.state.topic import Index, StateTopic

log = logging.getLogger(__name__)

START_OVER = "`driftline reset`, with the same --stream and --group-id, discards the state and starts over."

_ATTEMPTS = 5
_PROGRESS_SECONDS = 5

# The values of these keys, in this order.
ReadValues = Callable[[Sequence[bytes]], Generator[bytes, None, None]]
# The blobs of these pages, in any order.
ReadPages = Callable[[Sequence[StoredPage]], Iterable[bytes]]


@dataclass(frozen=True, slots=True)
class Placing:
    """Where a restored task keeps its rows."""

    folder: StateFolder | None = None  # else a temporary one
    memory: int | None = None  # in place of the stored --max-pending-bytes
    # Without this, a task whose rows do not fit in memory gets none. It stays as of its snapshot, only to be read.
    needs_rows: bool = True
    is_wanted: Callable[[int], bool] = lambda partition: True  # asked between pages


WITHOUT_ROWS = Placing(needs_rows=False)


class UnwantedError(Exception):
    """A restore was given up. Its folder keeps what it had got."""


class StateError(DriftlineError):
    """The stored state cannot be used."""


@dataclass(frozen=True, slots=True)
class PartitionState:
    task: Task
    log: StateLog
    progress: Progress
    is_behind: bool = False  # whether the task lacks the changelog


class StateReader:
    """Raises KafkaException for trouble that may pass, and when `is_cancelled`."""

    def __init__(
        self, cluster: Cluster, topic: str, group: str, is_cancelled: Callable[[], bool] = lambda: False
    ) -> None:
        self.is_cancelled = is_cancelled
        self.topic = StateTopic(cluster, topic, group, is_cancelled)

    def index(self, partition: int, is_whole: bool = False) -> Index:
        return self.topic.index([partition], is_whole)[partition]

    def restore(
        self, partition: int, index: Index | None = None, placing: Placing | None = None
    ) -> PartitionState | None:
        """None if the partition holds no state. The service may be running."""
        where = f"The state in {self.topic.name}, partition {partition},"
        index = index or self.index(partition)
        for _ in range(_ATTEMPTS):
            source = _Source(self.topic, partition, index)
            try:
                return rebuild(partition, index, source.values, source.pages, placing or Placing())
            except NewerArchiveError as error:
                raise StateError(f"{where} {error}. Run that release, or a later one.") from error
            except ArchiveError as error:
                # Between the two passes, a new snapshot may have let the log cleaner remove the old one.
                # Or a wrong clock kept the first pass from looking far enough back.
                before, index = index, self.index(partition)
                if index.manifest == before.manifest and before.is_whole:
                    raise StateError(
                        f"{where} {error}. {START_OVER} `serve --load-model` can then start from an exported model."
                    ) from error
                if index.manifest == before.manifest:
                    index = self.index(partition, is_whole=True)
        problem = f"{where} was replaced {_ATTEMPTS} times while it was being read"
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT, problem))


@dataclass(frozen=True, slots=True)
class _Source:
    topic: StateTopic
    partition: int
    index: Index

    def values(self, keys: Sequence[bytes]) -> Generator[bytes, None, None]:
        index = self.index
        if not (wanted := {index.offsets[key]: key for key in keys if key not in index.values}):
            yield from map(index.values.pop, keys)
            return
        with closing(self.topic.scan({self.partition: min(wanted)})) as messages:
            for key in keys:
                while key not in index.values:
                    if (message := next(messages, None)) is None:
                        raise ArchiveError(f"is damaged: its record {key.decode()} is missing")
                    if found := wanted.get(message.offset() or 0):
                        index.values[found] = message.value() or b""
                yield index.values.pop(key)

    def pages(self, pages: Sequence[StoredPage]) -> Iterator[bytes]:
        wanted, chunks = (
            {key.encode(): page for page in pages for key in page.chunk_keys()},
            dict[str, bytes](),
        )
        if lost := next((key for key in wanted if self.index.lacks(key)), None):
            raise ArchiveError(f"is damaged: its record {lost.decode()} is missing")
        total, done, next_report = sum(page.size for page in pages), 0, time.monotonic() + _PROGRESS_SECONDS
        for key, value in self._records(wanted):
            page, chunks[key.decode()] = wanted.pop(key), value
            if all(one in chunks for one in page.chunk_keys()):
                yield b"".join(map(chunks.pop, page.chunk_keys()))
                done += page.size
            if time.monotonic() > next_report:
                next_report = time.monotonic() + _PROGRESS_SECONDS
                log.info(
                    "Partition %d has read %d of the %d MB of waiting rows that it lacks",
                    *(self.partition, done // 10**6, total // 10**6),
                )

    def _records(self, wanted: Mapping[bytes, StoredPage]) -> Iterator[tuple[bytes, bytes]]:
        """The caller takes each key out of `wanted`."""
        for key in [key for key in wanted if key in self.index.values]:
            yield key, self.index.values.pop(key)
        for since in (min((page.time for page in wanted.values()), default=0), 0):
            if not wanted:
                return
            with closing(
                self.topic.scan({self.partition: self.topic.offset_at(self.partition, since)})
            ) as messages:
                for message in messages:
                    if (key := message.key() or b"") in wanted and (value := message.value()):
                        yield key, value
                    if not wanted:
                        return


def rebuild(
    partition: int, index: Index, read: ReadValues, read_pages: ReadPages, placing: Placing
) -> PartitionState | None:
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
    keys = [key.encode() for key in chain(snapshot.chunk_keys(), changelog.chunk_keys())]
    if missing := next((key for key in keys if key not in index.offsets), None):
        raise ArchiveError(f"is damaged: its record {missing.decode()} is missing")

    def batches() -> Iterator[Tree]:
        nonlocal progress
        reader = RecordReader()
        for number, record in enumerate(map(reader.read, _blobs(changelog, read)), known.start):
            if number == last >= known.stop:
                progress = replace(Progress.from_state(record["progress"]), mapping=progress.mapping)
            if batch := record.get("batch"):
                yield batch.value

    def trees(numbers: list[int]) -> Iterator[Tree]:
        for blob in read_pages([pages.held[number] for number in numbers if number in pages.held]):
            if not placing.is_wanted(partition):
                raise UnwantedError
            yield unpack(decompressed(blob))

    parts = map(unpack, _blobs(snapshot, read))
    pages = PageList.from_state(Stored(next(parts), "pages")) if manifest.lists_pages else PageList({}, {})
    task = from_parts(parts, partition, placing.folder, placing.memory)
    if has_rows := placing.needs_rows or task.join.pager.needs_no_disk:
        add_pages(task, trees)
        redo_all(task, batches())
    else:
        deque(batches(), 0)
    held = {key.encode() for page in pages.held.values() for key in page.chunk_keys()}
    obsolete = index.offsets.keys() - {*keys, *held, MANIFEST.encode(), STATUS.encode(), REDRIVEN.encode()}
    if not index.is_whole:
        obsolete |= {
            key.encode() for page in pages.dropped.values() for key in page.chunk_keys()
        } - index.deleted
    state_log = StateLog(snapshot, changelog, map(bytes.decode, obsolete), pages.held, manifest)
    return PartitionState(task, state_log, progress, is_behind=bool(state_log.records) and not has_rows)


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


def _blobs(series: Series, read: ReadValues) -> Iterator[bytes]:
    """Also counts their sizes."""
    with closing(read([key.encode() for key in series.chunk_keys()])) as values:
        for count in series.chunks:
            blob = b"".join([next(values) for _ in range(count)])
            plain = decompressed(blob)
            series.size += len(blob)
            series.plain_size += len(plain)
            yield plain
