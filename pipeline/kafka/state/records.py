"""The state topic's blobs as bytes. A changelog record is the batch that a commit processed, and the progress after it.

A slow stream commits a row at a time, and nearly all of such a record repeats the one before. So small records
are successive parts of one deflate stream, and cost about as much as their rows. All else is compressed by itself.
"""

import sys
import zlib
from typing import TYPE_CHECKING

from driftline.models.storage.container import ArchiveError, Tree, pack, unpack
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.state.progress import Progress

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from zlib import _Compress, _Decompress

_STARTS_STREAM, _CONTINUES_STREAM, _BY_ITSELF = (
    b"\x01",
    b"\x02",
    b"\x03",
)  # any other first byte is the container's own
_MAX_DEFLATED = 30_000  # deflate looks 32 KiB back

_SCHEMA = Schema("the changelog", [lambda old: {"batch": old.value, "progress": None}])


def compressed(plain: bytes) -> bytes:
    return _BY_ITSELF + zstd.compress(plain, level=1)


def decompressed(blob: bytes) -> bytes:
    try:
        return zstd.decompress(memoryview(blob)[1:]) if blob.startswith(_BY_ITSELF) else blob
    except zstd.ZstdError as error:
        raise ArchiveError(f"is damaged: a record cannot be decompressed ({error})") from error


class RecordWriter:
    """What a new writer writes can be read without any earlier record."""

    def __init__(self) -> None:
        self._stream: _Compress | None = None

    def write(self, batch: Tree | None, progress: Progress) -> tuple[bytes, int]:
        """The blob, and the bytes that it counts for against a snapshot."""
        # The mapping can be large, and changes only at a start. The manifest has it.
        plain = pack(_SCHEMA.write({"batch": batch, "progress": progress.state() | {"mapping": None}}))
        if len(plain) > _MAX_DEFLATED:
            return compressed(plain), len(plain)
        kind = _STARTS_STREAM if self._stream is None else _CONTINUES_STREAM
        self._stream = self._stream or zlib.compressobj(memLevel=5)
        blob = kind + self._stream.compress(plain) + self._stream.flush(zlib.Z_SYNC_FLUSH)
        return blob, len(blob)


class RecordReader:
    def __init__(self) -> None:
        self._stream: _Decompress = zlib.decompressobj()

    def read(self, blob: bytes) -> Stored:
        """The next record, whose `batch` and `progress` may each be null. Raises ArchiveError."""
        if blob.startswith(_STARTS_STREAM):
            self._stream = zlib.decompressobj()
        if blob.startswith((_STARTS_STREAM, _CONTINUES_STREAM)):
            try:
                blob = self._stream.decompress(blob[1:], 2 * _MAX_DEFLATED)
            except zlib.error as error:
                raise ArchiveError(f"is damaged: a changelog record cannot be inflated ({error})") from error
        return _SCHEMA.read(Stored(unpack(decompressed(blob)), "changelog"))
