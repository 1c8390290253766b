"""Writes one partition's state: a changelog record for each commit, and now and then a snapshot.

A snapshot goes out over several commits, while the changelog runs on: first the pages of rows that are new, and then
its own parts. After the last the manifest turns to it, and then the records that it replaces are tombstoned. So the
state is whole after any commit.
"""

import secrets
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from driftline.models.storage.container import Tree, pack
from driftline.pipeline.core.stored import Snapshot, snapshot
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.state.manifest import MANIFEST, Manifest, Span, chunk_key
from driftline.pipeline.kafka.state.pages import PageList, StoredPage
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordWriter, compressed

Write = tuple[str, bytes | None]

CHUNK_BYTES = 512 << 10  # well under a broker's default limit on a message

_LEAST_CHANGELOG_BYTES = 24 << 20  # before compression. Redoing that takes a few seconds.
_LEAST_CHANGELOG_RECORDS = 2_000
_LEAST_RECORD_COST = 256  # in bytes of snapshot: redoing a record takes time, however small it is
_TOMBSTONE_COST = 256  # likewise for producing one
_BYTES_A_TRANSACTION = 8 << 20


def records_between_snapshots(snapshot_bytes: int) -> int:
    """The most, however small they are."""
    return max(snapshot_bytes // _LEAST_RECORD_COST, _LEAST_CHANGELOG_RECORDS)


@dataclass
class Series:
    """Consecutive blobs in the state topic."""

    name: str = field(default_factory=lambda: secrets.token_hex(4))
    start: int = 0
    chunks: list[int] = field(default_factory=list)  # how many each blob has
    size: int = 0
    plain_size: int = 0  # before compression

    @property
    def span(self) -> Span:
        return Span(self.name, self.start, self.start + len(self.chunks))

    def add(self, blob: bytes, plain_size: int) -> list[Write]:
        writes = _chunks(self.name, self.span.stop, blob)
        self.chunks.append(len(writes))
        self.size += len(blob)
        self.plain_size += plain_size
        return writes

    def chunk_keys(self) -> Iterator[str]:
        for number, count in enumerate(self.chunks, self.start):
            yield from (chunk_key(self.name, number, chunk) for chunk in range(count))


def _chunks(series: str, number: int, blob: bytes) -> list[Write]:
    return [
        (chunk_key(series, number, chunk), blob[start : start + CHUNK_BYTES])
        for chunk, start in enumerate(range(0, len(blob), CHUNK_BYTES))
    ]


class _Draft:
    """A snapshot that is being written."""

    def __init__(self, task: Task, stored: Mapping[int, StoredPage], changelog: Series) -> None:
        self.snapshot, self.series = snapshot(task, stored), Series()
        self.begun = time.time_ns() // 1_000_000
        self.changelog = replace(changelog, chunks=changelog.chunks.copy())  # that it replaces
        self.added: dict[int, StoredPage] = {}
        held = {number: stored[number] for number in self.snapshot.page_numbers if number in stored}
        self.pages = PageList(held, {number: page for number, page in stored.items() if number not in held})
        self.writes = self._writes()

    def chunk_keys(self) -> Iterator[str]:
        """Those that it has begun to write."""
        return chain(self.series.chunk_keys(), *(page.chunk_keys() for page in self.added.values()))

    def _writes(self) -> Iterator[Write]:
        series = secrets.randbits(40)
        for number in self.snapshot.page_numbers:
            if number not in self.pages.held:
                blob = compressed(pack(self.snapshot.page(number)))
                writes = _chunks(f"{series:x}", number, blob)
                self.added[number] = StoredPage(number, series, len(writes), len(blob), self.begun)
                yield from writes
        self.pages = self.pages._replace(held={**self.pages.held, **self.added})
        for plain in map(pack, chain([self.pages.state()], self.snapshot.parts)):
            yield from self.series.add(compressed(plain), len(plain))


class StateLog:
    """Every write that it gives must be committed, in order. If one is not, restore the partition."""

    def __init__(
        self,
        snapshot: Series | None = None,
        changelog: Series | None = None,
        obsolete: Iterable[str] = (),
        pages: Mapping[int, StoredPage] | None = None,
        manifest: Manifest | None = None,
    ) -> None:
        self._snapshot, self._changelog = snapshot or Series(), changelog or Series()
        self._obsolete = deque([iter(keys)] if (keys := list(obsolete)) else [])
        self._pages, self._page_bytes = pages or {}, sum(page.size for page in (pages or {}).values())
        self._manifest = manifest or Manifest(self._snapshot.span, self._changelog.span, Progress(), 0, 0)
        self._writer = RecordWriter()
        self._draft: _Draft | None = None
        self._finished: Snapshot | None = None
        self._has_written_manifest = False

    @property
    def has_snapshot(self) -> bool:
        return bool(self._snapshot.chunks)

    @property
    def records(self) -> int:
        """How many a restore would redo."""
        return len(self._changelog.chunks)

    @property
    def changelog(self) -> Span:
        return self._changelog.span

    @property
    def size(self) -> int:
        return self._snapshot.size + self._changelog.size + self._page_bytes

    @property
    def is_snapshotting(self) -> bool:
        return self._draft is not None

    @property
    def has_more(self) -> bool:
        """Whether `next_writes` may have anything to give."""
        return self.is_snapshotting or bool(self._obsolete)

    @property
    def is_outgrown(self) -> bool:
        """Whether the changelog costs more than a snapshot, which keeps the writes in proportion to the input."""
        return not self.is_snapshotting and (
            self._changelog.plain_size > max(self._snapshot.plain_size, _LEAST_CHANGELOG_BYTES)
            or self.records > records_between_snapshots(self._snapshot.size)
        )

    def append(self, batch: Tree | None, progress: Progress) -> list[Write]:
        writes = self._changelog.add(*self._writer.write(batch, progress))
        # The manifest tells tools which group serves the stream, and earlier releases to keep off.
        return writes if self._has_written_manifest else [*writes, self._manifest_write(progress)]

    def begin_snapshot(self, task: Task) -> None:
        """`task` is as of the last record appended. An unfinished snapshot is given up."""
        if self._draft:
            self._obsolete.append(self._draft.chunk_keys())
        self._draft, self._writer = _Draft(task, self._pages, self._changelog), RecordWriter()

    def next_writes(self, progress: Progress, limit: float) -> list[Write]:
        """About `limit` bytes. Tombstones go first, so that a restore need not look far back for what is obsolete."""
        writes: list[Write] = []
        while limit > 0 or not writes:
            if self._obsolete:
                if not (key := next(self._obsolete[0], None)):
                    self._obsolete.popleft()
                    continue
                write: Write = key, None
            elif self._draft:
                write = next(self._draft.writes, None) or self._finish(self._draft, progress)
            else:
                break
            writes.append(write)
            limit -= len(write[1]) if write[1] else _TOMBSTONE_COST
        return writes

    @property
    def awaits_confirmation(self) -> bool:
        return self._finished is not None

    def confirm(self) -> None:
        """All writes so far are committed. If they finish a snapshot, its pages may go to disk."""
        if finished := self._finished:
            self._finished = None
            finished.confirm()

    def rewrite(self, task: Task, progress: Progress) -> Iterator[list[Write]]:
        """A whole snapshot, as the writes of one transaction after another."""
        self.begin_snapshot(task)
        while writes := self.next_writes(progress, _BYTES_A_TRANSACTION):
            yield writes

    def _finish(self, draft: _Draft, progress: Progress) -> Write:
        log, old, cut = self._changelog, draft.changelog, len(draft.changelog.chunks)
        self._obsolete += [
            self._snapshot.chunk_keys(),
            old.chunk_keys(),
            *(one.chunk_keys() for one in draft.pages.dropped.values()),
        ]
        sizes = log.size - old.size, log.plain_size - old.plain_size
        self._changelog = Series(log.name, log.start + cut, log.chunks[cut:], *sizes)
        self._snapshot, self._draft, self._finished = draft.series, None, draft.snapshot
        self._pages, self._page_bytes = draft.pages.held, sum(one.size for one in draft.pages.held.values())
        self._manifest = replace(
            self._manifest, begun=draft.begun, since=self._manifest.begun, lists_pages=True
        )
        return self._manifest_write(progress)

    def _manifest_write(self, progress: Progress) -> Write:
        self._has_written_manifest = True
        manifest = replace(
            self._manifest, snapshot=self._snapshot.span, changelog=self._changelog.span, progress=progress
        )
        return MANIFEST, manifest.packed()
