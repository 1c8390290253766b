"""The keys of the state topic, and the manifest, which says which of its records make up the state.

    manifest               names a snapshot, and the first changelog record after it
    SERIES/NUMBER/CHUNK    a piece of one blob: a part of a snapshot, a page of rows, or a record of the changelog
    status                 a summary for `driftline status`, which a restore ignores
    resume                 left by `driftline reset`, until the partition has state again
    redriven               in partition 0, how far `driftline redrive` has come

Each snapshot is a series of its own. The changelog is one series, which runs on across snapshots. The pages
that a snapshot adds are another series, which later snapshots go on naming.
"""

import re
from dataclasses import dataclass

from driftline.models.storage.container import Tree, pack, unpack
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.state.progress import Progress

MANIFEST = "manifest"
STATUS = "status"
RESUME = "resume"
REDRIVEN = "redriven"
COMMAND_KEYS = frozenset(
    {RESUME.encode(), REDRIVEN.encode()}
)  # written by commands, and no part of the state

_SERIES = re.compile(r"[0-9a-f]{1,32}")
CHUNK_KEY = re.compile(rf"({_SERIES.pattern})/(\d{{1,18}})/(\d{{1,9}})", re.ASCII)


def chunk_key(series: str, number: int, chunk: int) -> str:
    return f"{series}/{number}/{chunk}"


@dataclass(frozen=True, slots=True)
class Span:
    """The blobs of a series from the number `start` up to, and without, `stop`."""

    series: str
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Manifest:
    """As of when it was written. The changelog may go on past its `stop`, with later progress in each record."""

    snapshot: Span
    changelog: Span
    progress: Progress
    # Timestamps of records, or 0 if they are not known.
    begun: int  # of the snapshot
    since: int  # of the one before. Before that the topic holds nothing but pages.
    lists_pages: bool = True  # whether the snapshot's first blob is that list

    def packed(self) -> bytes:
        spans = {
            name: {"series": span.series, "start": span.start, "stop": span.stop}
            for name, span in (("snapshot", self.snapshot), ("changelog", self.changelog))
        }
        facts = {"begun": self.begun, "since": self.since, "lists_pages": self.lists_pages}
        return pack(_SCHEMA.write({**spans, **facts, "progress": self.progress.state()}))


def read_manifest(data: bytes) -> Manifest:
    """Raises ArchiveError."""
    stored = _SCHEMA.read(Stored(unpack(data), MANIFEST))
    snapshot, changelog = _span(stored["snapshot"]), _span(stored["changelog"])
    stored.require(snapshot.stop > snapshot.start, "names a snapshot without parts")
    facts = stored["begun"].integer(), stored["since"].integer(), stored["lists_pages"].flag()
    return Manifest(snapshot, changelog, Progress.from_state(stored["progress"]), *facts)


def _span(stored: Stored) -> Span:
    series, start = stored["series"].text(), stored["start"].integer()
    stored["series"].require(bool(_SERIES.fullmatch(series)), "must be hexadecimal")
    return Span(series, start, stored["stop"].integer(least=start))


def _from_schema_1(old: Stored) -> Tree:
    """One series held the snapshot's pages, and then the changelog."""
    series, pages = old["generation"].value, old["pages"].value
    return {
        "snapshot": {"series": series, "start": 0, "stop": pages},
        "changelog": {"series": series, "start": pages, "stop": old["blobs"].value},
        "progress": old["progress"].value,
    }


_SCHEMA = Schema(
    "the manifest", [_from_schema_1, lambda old: {**old.value, "begun": 0, "since": 0, "lists_pages": False}]
)
