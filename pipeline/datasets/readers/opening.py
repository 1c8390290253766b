"""Opens a file, compressed or not, as bytes or as lines."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers.table import listed

READ_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

_MAX_LINE = 16 << 20


def _open_zstandard(path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression="zstd")


_OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}


def parts(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes. Only a zip of zips has more than one part."""
    opener = _OPENERS.get(path.suffix.lower())
    with opener(path) if opener else path.open("rb") as stream:
        yield from _unzipped(stream) if path.suffix.lower() == ".zip" else [stream]


def _unzipped(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive:
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not Path(name).name.startswith(".")
        ]
        inner = [name for name in names if name.endswith(".zip")]
        if not inner and len(names) != 1:
            raise BadInputError(
                f"the zip holds {listed(names) or 'nothing'}. Unzip it and give one data file."
            )
        # By length first, so that part 10 comes after part 9.
        for name in sorted(inner or names, key=lambda name: (len(name), name)):
            try:
                member = archive.open(name)
            except RuntimeError as error:  # a password, or an unknown compression
                raise BadInputError(f"{error}. Unzip it first.") from error
            with member:
                yield from _unzipped(member) if inner else [member]


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    for part in parts(path):
        try:
            # Only the -sig codec drops a byte-order mark.
            text = io.TextIOWrapper(part, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)
        except LookupError as error:
            raise BadInputError(
                f"--encoding {encoding} is unknown. Try cp1252, latin-1 or utf-16."
            ) from error
        try:
            while line := text.readline(_MAX_LINE):
                if len(line) == _MAX_LINE:
                    raise BadInputError("a line is longer than 16 MiB. Save the file with one row a line.")
                if "\0" in line:
                    raise UnicodeError("it has zero bytes")
                yield line
        except UnicodeError as error:
            raise BadInputError(
                f"this is not {encoding} text ({getattr(error, 'reason', error)}). Give its --encoding, such "
                "as cp1252 or utf-16. Save a workbook as CSV, and end a compressed file's name in "
                f"{', '.join(_OPENERS)} or .zip."
            ) from error


def is_plain_parquet(path: Path) -> bool:
    """Whether the file starts as Parquet. One named `x.parquet.gz` may be compressed inside, or as a whole."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"
