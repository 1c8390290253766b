"""Reads a data file of any supported format, as a stream."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.pipeline.datasets.dumps.rows import read_messages, read_sheet
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.readers.arff import read_arff
from driftline.pipeline.datasets.readers.delimited import read_delimited
from driftline.pipeline.datasets.readers.libsvm import read_libsvm
from driftline.pipeline.datasets.readers.messages import Messages, read_avro, read_json_lines
from driftline.pipeline.datasets.readers.opening import is_plain_parquet, read_lines, read_text
from driftline.pipeline.datasets.readers.parquet import read_parquet
from driftline.pipeline.datasets.readers.table import Sheet
from driftline.pipeline.datasets.settings import FILE_FORMATS, SourceSettings

_SUFFIXES = {f".{name}": name for name in FILE_FORMATS}
_SUFFIXES |= {".tsv": "csv", ".svm": "libsvm", ".ndjson": "jsonl", ".json": "jsonl"}
_FIRST_LINE_PATTERNS = {
    "arff": re.compile(r"\s*@relation\b", re.IGNORECASE),
    "jsonl": re.compile(r'\s*\{\s*"'),
    "libsvm": re.compile(r"\s*[^\s:]+(\s+qid:\d+)?(\s+\d+:[-+.\deE]+)++\s*(#|$)"),
}
_CSV_FLAGS = ("--delimiter", "--header", "--skip-lines", "--decimal")


def read_file(path: Path, settings: SourceSettings) -> Dataset:
    """The first block is read at once, so that most faults show before any work starts."""
    with errors_with_path(path):
        source = settings.topics("features") if settings.topics else open_source(path, settings)
        if isinstance(source, Sheet):
            dataset = read_sheet(source, settings)
        else:
            dataset = read_messages(source, replace(settings, is_own_avro=source.is_own_avro))
    return replace(dataset, blocks=_with_path(path, dataset.blocks))


def _with_path(path: Path, blocks: Iterator[Examples]) -> Iterator[Examples]:
    with errors_with_path(path):
        yield from blocks


@contextmanager
def errors_with_path(path: Path) -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise BadInputError(f"{path}: {error}") from error
    except BadRecordError as error:  # about the columns' names
        raise BadInputError(f"{path}: {error.detail}.") from error


def open_source(path: Path, settings: SourceSettings) -> Sheet | Messages:
    file_format, open_lines = _find_format(path, settings), partial(read_lines, path, settings.encoding)
    if file_format == "csv":
        return read_delimited(partial(read_text, path, settings.encoding), settings)
    if unused := [flag for flag in settings.file_flags() if flag in _CSV_FLAGS]:
        raise BadInputError(f"this is {file_format}, not CSV, so leave out {' and '.join(unused)}.")
    if file_format == "arff":
        return read_arff(open_lines(), settings)
    if file_format == "libsvm":
        return read_libsvm(open_lines)
    if file_format == "jsonl":
        return read_json_lines(open_lines, settings)
    return read_avro(path) if file_format == "avro" else read_parquet(path)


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
    lines = read_lines(path, settings.encoding)
    content = islice((line for line in lines if line.strip() and not line.startswith(("%", "#"))), 5)
    found = (
        name for line in content for name, pattern in _FIRST_LINE_PATTERNS.items() if pattern.match(line)
    )
    return next(found, "csv")
