"""Where the state topic has the pages of waiting rows. Each snapshot begins with this list."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.state.manifest import chunk_key

_SCHEMA = Schema("the list of pages")
_MOST_CHUNKS = 1 << 12


class StoredPage(NamedTuple):
    number: int
    series: int  # its name is this in hexadecimal
    chunks: int
    size: int
    time: int  # no later than its records' timestamps

    def chunk_keys(self) -> Iterator[str]:
        return (chunk_key(f"{self.series:x}", self.number, chunk) for chunk in range(self.chunks))


class PageList(NamedTuple):
    held: Mapping[int, StoredPage]  # by number
    dropped: Mapping[int, StoredPage]  # since the snapshot before. Their tombstones follow the manifest.

    def state(self) -> Tree:
        return _SCHEMA.write({name: _columns(pages) for name, pages in self._asdict().items()})

    @classmethod
    def from_state(cls, stored: Stored) -> "PageList":
        stored = _SCHEMA.read(stored)
        return cls(*(_pages(stored[name]) for name in cls._fields))


def _columns(pages: Mapping[int, StoredPage]) -> Tree:
    columns = np.array(list(pages.values()), np.int64).reshape(-1, len(StoredPage._fields)).T
    return dict(zip(StoredPage._fields, columns, strict=True))


def _pages(stored: Stored) -> dict[int, StoredPage]:
    count = len(stored["number"].array(np.int64, None))
    columns = (
        stored[name]
        .array(np.int64, count, least=0, most=_MOST_CHUNKS if name == "chunks" else 1 << 50)
        .tolist()
        for name in StoredPage._fields
    )
    return {page[0]: StoredPage(*page) for page in zip(*columns, strict=True)}
