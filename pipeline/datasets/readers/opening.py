"""Opens a file, compressed or not, as bytes or as text."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from xopen import xopen

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers.table import listed

MAX_LINE = 16 << 20
_FIRST_PIECE, _LARGEST_PIECE = 1 << 12, 1 << 20


@contextmanager
def read_errors() -> Iterator[None]:
    """Put around reading from `parts`. Each library that xopen may choose has its own class of error."""
    try:
        yield
    except BadInputError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise BadInputError(f"{cause}. Check that the file is whole and readable.") from error


def parts(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes. Only a zip of zips has more than one part."""
    with xopen(path, "rb", threads=0) as stream:
        yield from _unzipped(stream) if path.suffix.lower() == ".zip" else [stream]


def _unzipped(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(stream) as archive:
        names = [name for name in archive.namelist() if name[-1:] != "/" and Path(name).name[:1] != "."]
        inner = [name for name in names if name.endswith(".zip")]
        if not inner and len(names) != 1:
            raise BadInputError(f"the zip holds {listed(names) or 'nothing'}. Give one data file from it.")
        # By length first, so that part 10 comes after part 9.
        for name in sorted(inner or names, key=lambda name: (len(name), name)):
            try:
                member = archive.open(name)
            except RuntimeError as error:  # a password, or an unknown compression
                raise BadInputError(f"{error}. Unzip it first.") from error
            with member:
                yield from _unzipped(member) if inner else [member]


def read_text(path: Path, encoding: str) -> Iterator[str]:
    """The file's text, in pieces of whole lines."""
    with read_errors():
        for part in parts(path):
            try:
                # Only the -sig codec drops a byte-order mark.
                codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
                yield from _pieces(io.TextIOWrapper(part, codec))
            except LookupError as error:
                raise BadInputError(f"--encoding {encoding} is unknown. Try cp1252 or utf-16.") from error
            except UnicodeError as error:
                raise BadInputError(
                    f"this is not {encoding} text ({getattr(error, 'reason', error)}). Give its --encoding, such "
                    "as cp1252 or utf-16. Save a workbook as CSV, and end a zip's name in .zip."
                ) from error


def _pieces(text: IO[str]) -> Iterator[str]:
    size = _FIRST_PIECE  # small, so that little is read past a --limit
    while piece := text.read(size):
        piece += (rest := text.readline(MAX_LINE))
        if len(rest) == MAX_LINE:
            raise BadInputError("a line is longer than 16 MiB. Save the file with one row a line.")
        if "\0" in piece:
            raise UnicodeError("it has zero bytes")
        yield piece
        size = min(4 * size, _LARGEST_PIECE)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    return lines_of(read_text(path, encoding))


def lines_of(pieces: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(map(io.StringIO, pieces))


def is_plain_parquet(path: Path) -> bool:
    """Whether the file starts as Parquet. One named `x.parquet.gz` may be compressed inside, or as a whole."""
    with read_errors(), path.open("rb") as file:
        return file.read(4) == b"PAR1"
