"""Parquet, as one file or as a folder of parts. Nested fields are named like `customer.age`."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from driftline.models.errors import BadInputError
from driftline.models.inputs.values import as_text, plain
from driftline.pipeline.datasets.readers.opening import is_plain_parquet, parts, read_errors
from driftline.pipeline.datasets.readers.table import (
    LONG_BYTES,
    NUMBER,
    TEXT,
    Block,
    Cells,
    Sheet,
    block_rows,
    check_width,
)

_FLOATS = (pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
_NUMBERS = (*_FLOATS, pa.types.is_integer, pa.types.is_boolean, pa.types.is_temporal)


def read_parquet(path: Path) -> Sheet:
    """In a folder, as Spark and Hive write one, the name `day=3` of a part's folder gives it the column `day`."""
    with _arrow_errors():
        files = _in_folder(path) if path.is_dir() else [(_seekable(path), {})]
        schemas, sizes = zip(*map(_schema_and_rows, files), strict=True)
        own = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
        folders = pa.Table.from_pylist([keys for _, keys in files]).schema
        schema = pa.schema(
            map(_in_microseconds, [*(one for one in folders if one.name not in own.names), *own])
        )
        flat = _flat(schema.empty_table()).schema
    check_width(len(flat))
    index = (own.pandas_metadata or {}).get("index_columns", [])  # stored last, where the label is looked for
    order = [at for at, name in enumerate(flat.names) if not name.startswith("__index_level_")]
    order.sort(key=lambda at: flat[at].name not in index)
    kinds = (NUMBER if any(test(flat[at].type) for test in _NUMBERS) else TEXT for at in order)
    names, blocks = [flat[at].name for at in order], _blocks(files, schema, order)
    return Sheet("Parquet", names, blocks, dict(enumerate(kinds)), total_rows=sum(sizes), line_word="row")


def _schema_and_rows(part: tuple[Any, Any]) -> tuple[Any, int]:
    return (file := ParquetFile(part[0])).schema_arrow, file.metadata.num_rows


def _in_folder(folder: Path) -> list[tuple[Any, dict[str, Any]]]:
    from pyarrow import dataset

    try:
        found = dataset.dataset(folder, partitioning="hive").get_fragments()
    except pa.ArrowInvalid:
        found = ()
    parts = [(part.path, dataset.get_partition_keys(part.partition_expression)) for part in found]
    if not parts:
        raise BadInputError("this is a folder, but not one of Parquet parts. Give the path of one data file.")
    if other := next((Path(path) for path, _ in parts if not is_plain_parquet(Path(path))), None):
        raise BadInputError(f"{other.relative_to(folder)} is not Parquet. Move it out of the folder.")
    if any(b'{"remove":' in log.read_bytes() for log in folder.glob("_delta_log/*.json")):
        raise BadInputError("this Delta table keeps parts that it has replaced. Export it as plain Parquet.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), part[0]))


def _in_microseconds(field: Any) -> Any:
    """Python's times have no nanoseconds."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_in_microseconds, kind))
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind):
        kind = pa.large_list(_in_microseconds(kind.value_field))
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, _in_microseconds(kind.item_field))
    elif pa.types.is_timestamp(kind):
        kind = pa.timestamp("us" if kind.unit == "ns" else kind.unit, kind.tz and "UTC")
    elif getattr(kind, "unit", None) == "ns":
        kind = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
    return field.with_type(kind).with_nullable(True)


def _seekable(path: Path) -> Any:
    if is_plain_parquet(path):
        return path
    copy = TemporaryFile()  # noqa: SIM115  (it lives as long as the reader)
    with read_errors():
        for part in parts(path):
            shutil.copyfileobj(part, copy)
    return copy


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise BadInputError(f"cannot be read as Parquet ({error}). Check that the file is whole.") from error


def _flat(table: Any) -> Any:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _blocks(files: list[tuple[Any, dict[str, Any]]], schema: Any, order: list[int]) -> Iterator[Block]:
    first = 1
    with _arrow_errors():
        for source, keys in files:
            # Without a buffer size, a whole row group is read at once, and that can be the whole file.
            file = ParquetFile(source, buffer_size=1 << 16, pre_buffer=False)
            for batch in file.iter_batches(_batch_rows(file.metadata, len(order)), use_threads=False):
                columns = batch.columns
                if batch.schema.names != schema.names:
                    own = dict(zip(batch.schema.names, columns, strict=True))
                    columns = [
                        own.get(name) or pa.repeat(keys.get(name), len(batch)) for name in schema.names
                    ]
                typed = [one.cast(kind, safe=False) for one, kind in zip(columns, schema.types, strict=True)]
                table = _flat(pa.Table.from_arrays(typed, schema=schema))
                yield Block(
                    [_cells(table.column(at)) for at in order], range(first, first := first + len(table))
                )


def _batch_rows(metadata: Any, width: int) -> int:
    size = sum(metadata.row_group(at).total_byte_size for at in range(metadata.num_row_groups))
    return min(
        block_rows(width, is_first=False), int(1 + 16 * LONG_BYTES * metadata.num_rows // max(size, 1))
    )


def _cells(column: Any) -> Cells:
    column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_date(kind) or pa.types.is_nested(kind):
        return column
    if pa.types.is_decimal(kind):  # a direct cast misses the nearest float, and as a float an id loses digits
        return column.cast(pa.string()).cast(pa.float64() if kind.scale else pa.string())
    if any(test(kind) for test in _FLOATS):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_timestamp(kind):
        return column.cast(pa.timestamp("ms", kind.tz), safe=False)
    if pa.types.is_temporal(kind):
        return pa.array(map(plain, column.to_pylist()), pa.int64())
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_boolean(kind):
        return column.cast(pa.string())
    return pa.array([None if one is None else as_text(plain(one)) for one in column.to_pylist()], pa.string())
