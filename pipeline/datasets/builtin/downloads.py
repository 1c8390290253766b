"""Finds the files of named data sets on this machine, and fetches those that are absent."""

import gzip
import hashlib
import os
import zlib
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from driftline.models.errors import DriftlineError

_TIMEOUT_SECONDS = 10


def folders() -> list[Path]:
    """Where data sets are looked for, in order. Downloads go to the last."""
    own = os.environ.get("DRIFTLINE_DATA_DIR")
    return [*([Path(own).expanduser()] if own else []), user_cache_path("driftline") / "data"]


@dataclass(frozen=True, slots=True)
class Download:
    file: str
    url: str
    sha256: str | None = None
    hash_unzipped: bool = False  # for files that mirrors compress anew

    def find(self) -> Path | None:
        return next((folder / self.file for folder in folders() if (folder / self.file).is_file()), None)

    def path(self) -> Path:
        return self.find() or self._fetch(folders()[-1] / self.file)

    def _fetch(self, target: Path) -> Path:
        from http.client import HTTPException
        from tempfile import TemporaryDirectory

        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(prefix=".download-", dir=target.parent) as folder:
                partial = Path(folder, target.name)
                _copy(self.url, partial)
                self.check(partial)
                return partial.replace(target)
        except (OSError, EOFError, HTTPException, zlib.error) as error:
            raise DriftlineError(
                f"Could not download {self.url}: {getattr(error, 'reason', error)}. Try again, or get the "
                f"file another way and save it as {self.file} in the folder that DRIFTLINE_DATA_DIR names."
            ) from error

    def check(self, path: Path) -> None:
        if self.sha256 is None:
            return
        with gzip.open(path) if self.hash_unzipped else path.open("rb") as stream:
            found = hashlib.file_digest(stream, "sha256").hexdigest()
        if found != self.sha256:
            raise OSError(f"its SHA-256 checksum is {found}, not {self.sha256}")


def _copy(url: str, path: Path) -> None:
    from urllib.request import urlopen

    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    console = Console(stderr=True)
    console.print(f"Downloading {url}", markup=False, highlight=False, soft_wrap=True)
    with (
        urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
        path.open("wb") as file,
        Progress(BarColumn(), DownloadColumn(), TimeRemainingColumn(), console=console) as progress,
    ):
        size = response.length
        task = progress.add_task(path.name, total=size)
        while piece := response.read(1 << 16):
            progress.advance(task, file.write(piece))
        if size is not None and file.tell() < size:
            raise OSError(f"the connection ended after {file.tell():,} of {size:,} bytes")
