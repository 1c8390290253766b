"""Reads a data file of any supported format, as a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.columns.roles import Roles
from driftline.pipeline.datasets.dumps.messages import (
    Messages,
    avro_messages,
    json_messages,
    parquet_messages,
    table_messages,
)
from driftline.pipeline.datasets.dumps.rows import read_dump
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.readers.arff import read_arff
from driftline.pipeline.datasets.readers.delimited import read_delimited
from driftline.pipeline.datasets.readers.jsonl import read_jsonl
from driftline.pipeline.datasets.readers.libsvm import read_libsvm
from driftline.pipeline.datasets.readers.opening import is_plain_parquet, read_lines, read_text
from driftline.pipeline.datasets.readers.parquet import has_lists, read_parquet
from driftline.pipeline.datasets.readers.table import Table
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.records.doubts import ROWS_OF_NUMBERS, NumberDoubts

_SUFFIXES = {
    ".csv": "csv",
    ".tsv": "csv",
    ".arff": "arff",
    ".libsvm": "libsvm",
    ".svm": "libsvm",
    ".parquet": "parquet",
    ".avro": "avro",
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
    with errors_with_path(path):
        file_format = _find_format(path, settings)
        if _needs_decoders(path, file_format, settings):
            dataset = read_dump(path, open_messages(path, settings), settings)
        else:
            dataset = _read_table(_open_table(path, file_format, settings), settings)
    return replace(dataset, blocks=_with_path(path, dataset.blocks))


def read_topic(settings: SourceSettings) -> Dataset:
    assert settings.topics is not None
    name = Path(settings.source)
    with errors_with_path(name):
        dataset = read_dump(name, settings.topics("features"), settings)
    return replace(dataset, blocks=_with_path(name, dataset.blocks))


def _needs_decoders(path: Path, file_format: str, settings: SourceSettings) -> bool:
    """Whether the file is read as a topic's messages, and not as a table."""
    if not settings.is_dump:
        return file_format == "avro"
    return file_format in ("jsonl", "avro") or (file_format == "parquet" and has_lists(path))


def open_messages(path: Path, settings: SourceSettings) -> Messages:
    match file_format := _find_format(path, settings):
        case "jsonl":
            return json_messages(path, settings.encoding)
        case "avro":
            return avro_messages(path)
        case "parquet":
            return parquet_messages(path)
    return table_messages(_open_table(path, file_format, settings))


def _read_table(table: Table, settings: SourceSettings) -> Dataset:
    first = next(table.blocks, None)
    if first is None:
        raise BadInputError("there are no rows of data. Check the file.")
    roles = Roles(table, first, settings)
    opening = roles.examples(first)
    if settings.mapping:  # `replay` and `demo` have no flags to put it right
        selection = settings.mapping.selection
        NumberDoubts(replace(selection, numeric=(*selection.numeric, *settings.number_columns))).warn(
            opening[:ROWS_OF_NUMBERS].rows()
        )

    def blocks() -> Iterator[Examples]:
        yield opening
        yield from map(roles.examples, table.blocks)
        roles.finish()

    return Dataset(roles.summary(), blocks(), table.total_rows)


def _with_path(path: Path, blocks: Iterator[Examples]) -> Iterator[Examples]:
    with errors_with_path(path):
        yield from blocks


@contextmanager
def errors_with_path(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error


def _open_table(path: Path, file_format: str, settings: SourceSettings) -> Table:
    open_lines = partial(read_lines, path, settings.encoding)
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


def _find_format(path: Path, settings: SourceSettings) -> str:
    """The format that is given, or else the one that the file's name or its first lines show."""
    if path.suffix.lower() in (".xlsx", ".ods"):
        raise BadInputError("Driftline reads no spreadsheets. Save a workbook as CSV.")
    if settings.file_format:
        return settings.file_format
    if path.is_dir() or is_plain_parquet(path):
        return "parquet"
    for suffix in reversed(path.suffixes):
        if suffix.lower() in _SUFFIXES:
            return _SUFFIXES[suffix.lower()]
    content = (
        line
        for line in read_lines(path, settings.encoding)
        if line.strip() and not line.startswith(("%", "#"))
    )
    for line in islice(content, 5):
        for file_format, pattern in _FIRST_LINE_PATTERNS.items():
            if pattern.match(line):
                return file_format
    return "csv"
