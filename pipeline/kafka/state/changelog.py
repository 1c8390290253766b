"""Writes one partition's state: a changelog record for each commit, and now and then a snapshot.

A snapshot goes out over several commits, while the changelog runs on. After its last page the manifest turns
to it, and then the records that it replaces are tombstoned. So the state is whole after any commit.
"""

import secrets
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain

from driftline.models.storage.container import Tree, pack
from driftline.pipeline.kafka.state.manifest import MANIFEST, Manifest, Span, chunk_key
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordWriter

Write = tuple[str, bytes | None]

CHUNK_BYTES = 512 << 10  # well under a broker's default limit on a message

_LEAST_CHANGELOG_BYTES = 16 << 20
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

    @property
    def span(self) -> Span:
        return Span(self.name, self.start, self.start + len(self.chunks))

    def add(self, blob: bytes) -> list[Write]:
        number, starts = self.span.stop, range(0, len(blob), CHUNK_BYTES)
        self.chunks.append(len(starts))
        self.size += len(blob)
        return [
            (chunk_key(self.name, number, chunk), blob[start : start + CHUNK_BYTES])
            for chunk, start in enumerate(starts)
        ]

    def keys(self) -> Iterator[str]:
        for number, count in enumerate(self.chunks, self.start):
            yield from (chunk_key(self.name, number, chunk) for chunk in range(count))


@dataclass
class _Draft:
    """A snapshot that is being written, and the length and size of the changelog when it was taken."""

    series: Series
    writes: Iterator[Write]
    records: int
    size: int


class StateLog:
    """Every write that it gives must be committed, in order. If one is not, restore the partition."""

    def __init__(
        self, snapshot: Series | None = None, changelog: Series | None = None, obsolete: Iterable[str] = ()
    ) -> None:
        self._snapshot, self._changelog = snapshot or Series(), changelog or Series()
        self._obsolete = deque([iter(keys)] if (keys := list(obsolete)) else [])
        self._writer = RecordWriter()
        self._draft: _Draft | None = None
        self._has_written_manifest = False

    @property
    def pages(self) -> int:
        return len(self._snapshot.chunks)

    @property
    def records(self) -> int:
        """How many a restore would redo."""
        return len(self._changelog.chunks)

    @property
    def changelog(self) -> Span:
        return self._changelog.span

    @property
    def size(self) -> int:
        return self._snapshot.size + self._changelog.size

    @property
    def is_snapshotting(self) -> bool:
        return self._draft is not None

    @property
    def has_more(self) -> bool:
        """Whether `next_writes` may have pages or tombstones to give."""
        return self.is_snapshotting or bool(self._obsolete)

    @property
    def is_outgrown(self) -> bool:
        """Whether the changelog costs more than a snapshot, which keeps the writes in proportion to the input."""
        snapshot = self._snapshot.size
        return not self.is_snapshotting and (
            self._changelog.size > max(snapshot, _LEAST_CHANGELOG_BYTES)
            or self.records > records_between_snapshots(snapshot)
        )

    def append(self, batch: Tree | None, progress: Progress) -> list[Write]:
        writes = self._changelog.add(self._writer.write(batch, progress))
        # The manifest tells tools which group serves the stream, and earlier releases to keep off.
        return writes if self._has_written_manifest else [*writes, self._manifest(progress)]

    def begin_snapshot(self, pages: Iterable[Tree]) -> None:
        """`pages` is the task as of the last record appended. An unfinished snapshot is given up."""
        if self._draft:
            self._obsolete.append(self._draft.series.keys())
        series = Series()
        writes = chain.from_iterable(series.add(pack(page)) for page in pages)
        self._draft = _Draft(series, writes, self.records, self._changelog.size)
        self._writer = RecordWriter()

    def next_writes(self, progress: Progress, limit: float) -> list[Write]:
        """About `limit` bytes of the snapshot under way, its manifest once that is done, and then tombstones."""
        writes: list[Write] = []
        while self.has_more and (limit > 0 or not writes):
            if self._draft:
                write = next(self._draft.writes, None) or self._finish(self._draft, progress)
            elif key := next(self._obsolete[0], None):
                write = key, None
            else:
                self._obsolete.popleft()
                continue
            writes.append(write)
            limit -= len(write[1]) if write[1] else _TOMBSTONE_COST
        return writes

    def rewrite(self, pages: Iterable[Tree], progress: Progress) -> Iterator[list[Write]]:
        """A whole snapshot, as the writes of one transaction after another."""
        self.begin_snapshot(pages)
        while writes := self.next_writes(progress, _BYTES_A_TRANSACTION):
            yield writes

    def _finish(self, draft: _Draft, progress: Progress) -> Write:
        old, cut = self._changelog, draft.records
        self._obsolete += [self._snapshot.keys(), Series(old.name, old.start, old.chunks[:cut]).keys()]
        self._changelog = Series(old.name, old.start + cut, old.chunks[cut:], old.size - draft.size)
        self._snapshot, self._draft = draft.series, None
        return self._manifest(progress)

    def _manifest(self, progress: Progress) -> Write:
        self._has_written_manifest = True
        return MANIFEST, Manifest(self._snapshot.span, self._changelog.span, progress).packed()
