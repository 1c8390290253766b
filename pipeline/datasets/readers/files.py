"""Reads a data file of any supported format, as a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.roles import Roles
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.readers.arff import read_arff
from driftline.pipeline.datasets.readers.delimited import read_delimited
from driftline.pipeline.datasets.readers.jsonl import read_jsonl
from driftline.pipeline.datasets.readers.libsvm import read_libsvm
from driftline.pipeline.datasets.readers.opening import is_plain_parquet, read_lines, read_text
from driftline.pipeline.datasets.readers.parquet import read_parquet
from driftline.pipeline.datasets.readers.table import Table
from driftline.pipeline.datasets.settings import SourceSettings

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".arff": "arff",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".parquet": "parquet",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
_FIRST_LINE_PATTERNS = {
    "arff": re.compile(r"\s*@relation\b", re.IGNORECASE),
    "jsonl": re.compile(r'\s*\{\s*"'),
    "libsvm": re.compile(r"\s*[^\s:]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)++\s*(#|$)"),
}
_CSV_FLAGS = ("--delimiter", "--header", "--skip-lines", "--decimal")


def read_file(path: Path, settings: SourceSettings) -> Dataset:
    """The first block is read at once, so that most faults show before any work starts."""
    with _errors_with_path(path):
        table = _open_table(path, settings)
        first = next(table.blocks, None)
        if first is None:
            raise BadInputError("there are no rows of data. Check the file.")
        roles = Roles(table, settings)
        opening = [roles.examples(first)]
    return Dataset(roles.summary(), chain(opening, _rest(path, table, roles)), table.total_rows)


def _rest(path: Path, table: Table, roles: Roles) -> Iterator[Examples]:
    with _errors_with_path(path):
        yield from map(roles.examples, table.blocks)
    roles.finish()


@contextmanager
def _errors_with_path(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error


def _open_table(path: Path, settings: SourceSettings) -> Table:
    if path.suffix.lower() in (".xlsx", ".ods"):
        raise BadInputError("Driftline reads no spreadsheets. Save a workbook as CSV.")
    open_lines = partial(read_lines, path, settings.encoding)
    file_format = settings.file_format or _find_format(path, open_lines())
    if file_format == "csv":
        return read_delimited(partial(read_text, path, settings.encoding), settings)
    if unused := [flag for flag in settings.file_flags() if flag in _CSV_FLAGS]:
        raise BadInputError(f"this is {file_format}, not CSV, so leave out {' and '.join(unused)}.")
    if file_format == "arff":
        return read_arff(open_lines(), settings)
    if file_format == "libsvm":
        return read_libsvm(open_lines)
    if file_format == "jsonl":
        return read_jsonl(open_lines, settings)
    return read_parquet(path, settings.drop_columns)


def _find_format(path: Path, lines: Iterator[str]) -> str:
    """The format, from the file's name or else from its first lines."""
    if is_plain_parquet(path):
        return "parquet"
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    content = (line for line in lines if line.strip() and not line.startswith(("%", "#")))
    for line in islice(content, 5):
        for file_format, pattern in _FIRST_LINE_PATTERNS.items():
            if pattern.match(line):
                return file_format
    return "csv"
