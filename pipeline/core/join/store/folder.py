"""The folder in which a process keeps its partitions' pages."""

import logging
import shutil
import tempfile
import weakref
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from driftline.models.errors import BadInputError, DriftlineError

if TYPE_CHECKING:
    from driftline.pipeline.core.join.store.disk import Disk

log = logging.getLogger(__name__)


class DiskError(DriftlineError):
    """The folder cannot be used. Nothing is lost, since it is only a cache."""


class DamagedFolderError(DiskError):
    """What the folder holds is wrong. Restore the task, which builds it again."""


class StateFolder:
    """Unless it was given a path, it makes nothing until a partition outgrows its memory."""

    def __init__(self, path: Path | None = None, stream: str | None = None, is_private: bool = False) -> None:
        """Without a `stream` it is temporary. Raises BadInputError if `path` cannot be used.

        The task of a private folder seals pages of its own. Any other gets only those of committed snapshots.
        """
        self.is_temporary, self.is_private, self._stream = (
            stream is None,
            is_private or stream is None,
            stream,
        )
        self._given = path
        self._path: Path | None = None
        self._disks: dict[int, Disk] = {}
        self._claims: list[FileLock | Path] = []
        self.close = weakref.finalize(self, _close, self._disks, self._claims)
        if path is not None:
            self._claim()

    def disk(self, partition: int) -> "Disk":
        from driftline.pipeline.core.join.store.disk import Disk  # most streams never need RocksDB

        if partition not in self._disks:
            claim = weakref.proxy(self)  # or the folder would outlive its task
            self._disks[partition] = Disk(lambda: claim._claim() / f"partition-{partition}", self.is_private)
        return self._disks[partition]

    def _claim(self) -> Path:
        """Its path. It is made and locked at first, and again if someone has deleted it."""
        if self._path is not None and (self._path / ("" if self._path in self._claims else "lock")).exists():
            return self._path
        try:
            if self._given is None:
                return self._default()
            path = self._make_temporary(self._given) if self.is_temporary else self._lock(self._given)
        except OSError as error:
            raise BadInputError(
                f"Cannot use {error.filename} for the waiting rows: {error.strerror}."
            ) from error
        if path is None:
            raise BadInputError(f"Another process is using {self._given}. Give each its own --state-dir.")
        return path

    def _default(self) -> Path:
        if self._stream is not None:
            streams = user_cache_path("driftline") / "state" / quote(self._stream, safe="")
            try:
                return next(filter(None, (self._lock(streams / str(number)) for number in count())))
            except OSError as error:
                log.warning(
                    "Cannot use %s (%s), so rows wait in a temporary folder, which each start must fill again. "
                    "Set XDG_CACHE_HOME, or give `serve` a --state-dir.",
                    *(streams, error.strerror),
                )
        return self._make_temporary(None)

    def _lock(self, path: Path) -> Path | None:
        path.mkdir(0o700, parents=True, exist_ok=True)
        lock = FileLock(path / "lock", timeout=0, mode=0o600, thread_local=False)
        try:
            lock.acquire()
        except Timeout:
            return None
        self._claims.append(lock)
        self._path = path
        return path

    def _make_temporary(self, parent: Path | None) -> Path:
        if parent is not None:
            parent.mkdir(0o700, parents=True, exist_ok=True)
        self._path = Path(tempfile.mkdtemp(prefix="driftline-", dir=parent))
        self._claims.append(self._path)
        return self._path


def _close(disks: "dict[int, Disk]", claims: list[FileLock | Path]) -> None:
    for disk in disks.values():
        disk.close()
    for claim in claims:
        if isinstance(claim, Path):
            shutil.rmtree(claim, ignore_errors=True)
        else:
            claim.release()
