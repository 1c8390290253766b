"""Parquet. Nested fields are named like `customer.age`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.readers.opening import is_plain_parquet, parts, read_errors
from driftline.pipeline.datasets.readers.table import (
    Block,
    Cells,
    Kind,
    Table,
    block_rows,
    check_width,
    shown,
)

_NUMERIC = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)


def read_parquet(path: Path, dropped: tuple[str, ...]) -> Table:
    with _arrow_errors():
        file = _open(path)
        schema = _flat(file.schema_arrow.empty_table()).schema
    check_width(len(schema))
    # pandas stores its index last, where the label is looked for.
    index = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    order = sorted(
        (i for i, name in enumerate(schema.names) if not name.startswith("__index_level_")),
        key=lambda i: schema.names[i] not in index,
    )
    fields = [schema.field(i) for i in order]
    for position, field in enumerate(fields):
        if pa.types.is_nested(field.type) and not {field.name, str(position)} & set(dropped):
            raise BadInputError(
                f"column {shown(field.name)} holds lists or maps. Save its parts as columns of their own, "
                f"give --drop-column {position}, or give the stream's --config to read them as its topic's are."
            )
    return Table(
        "Parquet",
        [field.name for field in fields],
        _blocks(file, order),
        kinds={
            position: Kind.NUMBER if _is_numeric(field.type) or field.type == pa.bool_() else Kind.TEXT
            for position, field in enumerate(fields)
        },
        total_rows=file.metadata.num_rows,
        line_word="row",
    )


def has_lists(path: Path) -> bool:
    """Whether a column holds lists or maps, which no table can."""
    with _arrow_errors():
        schema = _flat(_open(path).schema_arrow.empty_table()).schema
    return any(pa.types.is_nested(field.type) for field in schema)


def parquet_records(path: Path) -> Iterator[dict[str, Any]]:
    with _arrow_errors():
        for batch in _open(path).iter_batches(1_024, use_threads=False):
            yield from batch.to_pylist(maps_as_pydicts="lossy")


def _open(path: Path) -> Any:
    # Without a buffer size, a whole row group is read at once, and that can be the whole file.
    return ParquetFile(_seekable(path), buffer_size=1 << 16, pre_buffer=False)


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


def _is_numeric(column_type: Any) -> bool:
    return any(test(column_type) for test in _NUMERIC)


def _blocks(file: Any, order: list[int]) -> Iterator[Block]:
    first = 1
    with _arrow_errors():
        for batch in file.iter_batches(block_rows(len(order)), use_threads=False):
            table = _flat(pa.Table.from_batches([batch]))
            yield Block([_cells(table.column(i)) for i in order], range(first, first + len(table)))
            first += len(table)


def _cells(column: Any) -> Cells:
    column = column.combine_chunks()
    if pa.types.is_integer(column.type) or pa.types.is_date(column.type):
        return column
    if _is_numeric(column.type):
        return column.cast(pa.float64(), safe=False)
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp("ms"), safe=False)
    if pa.types.is_nested(column.type):  # it is dropped
        return pa.nulls(len(column))
    if pa.types.is_binary(column.type) or pa.types.is_fixed_size_binary(column.type):
        return pa.array([(cell or b"").decode(errors="backslashreplace") for cell in column.to_pylist()])
    return column.cast(pa.string())
