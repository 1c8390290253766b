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
        import pooch

        over_http = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, timeout=_TIMEOUT_SECONDS)

        def download(url: str, path: str, registry: None) -> None:
            over_http(url, path, registry)
            if self.hash_unzipped:
                self._check_unzipped(Path(path))

        known_hash = None if self.hash_unzipped else self.sha256
        try:
            return Path(pooch.retrieve(self.url, known_hash, target.name, target.parent, downloader=download))
        except (OSError, ValueError, EOFError, zlib.error) as error:
            raise DriftlineError(
                f"Could not download {self.url}: {error}. Try again, or get the file another way and save it "
                f"as {self.file} in the folder that DRIFTLINE_DATA_DIR names."
            ) from error

    def _check_unzipped(self, path: Path) -> None:
        if (found := hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest()) != self.sha256:
            raise ValueError(f"the SHA256 hash of its unzipped bytes is {found}, not {self.sha256}")
