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
    Block,
    Cells,
    Kind,
    Sheet,
    block_rows,
    check_width,
)

_FLOATS = (pa.types.is_floating, pa.types.is_decimal, pa.types.is_null)
_NUMBERS = (*_FLOATS, pa.types.is_integer, pa.types.is_boolean, pa.types.is_temporal)


def read_parquet(path: Path) -> Sheet:
    with _arrow_errors():
        file = _Parts(path)
        schema = _flat(file.schema.empty_table()).schema
    check_width(len(schema))
    # pandas stores its index last, where the label is looked for.
    index = (file.schema.pandas_metadata or {}).get("index_columns", [])
    order = sorted(
        (i for i, name in enumerate(schema.names) if not name.startswith("__index_level_")),
        key=lambda i: schema.names[i] not in index,
    )
    fields = [schema.field(i) for i in order]
    return Sheet(
        "Parquet",
        [field.name for field in fields],
        _blocks(file, order),
        kinds={
            position: Kind.NUMBER if any(test(field.type) for test in _NUMBERS) else Kind.TEXT
            for position, field in enumerate(fields)
        },
        total_rows=file.rows,
        line_word="row",
    )


def nested_values(cells: Cells) -> list[Any]:
    """Lists and maps, with the values that an Avro topic would give."""
    return list(map(_plain, cells.to_pylist(maps_as_pydicts="lossy")))


def _plain(value: Any) -> Any:
    if type(value) is dict:
        return {str(name): _plain(inner) for name, inner in value.items()}
    return list(map(_plain, value)) if type(value) is list else plain(value)


class _Parts:
    """In a folder, as Spark and Hive write one, the name `day=3` of a part's folder gives it the column `day`."""

    def __init__(self, path: Path) -> None:
        self._parts = _in_folder(path) if path.is_dir() else [(_seekable(path), {})]
        schemas, self.rows = [], 0
        for source, _ in self._parts:
            file = ParquetFile(source)
            schemas.append(file.schema_arrow)
            self.rows += file.metadata.num_rows
        own = pa.unify_schemas(schemas, promote_options="permissive") if schemas[1:] else schemas[0]
        folders = pa.Table.from_pylist([keys for _, keys in self._parts]).schema
        fields = [*(field for field in folders if field.name not in own.names), *own]
        self.schema = pa.schema([_in_microseconds(field) for field in fields], own.metadata)

    def tables(self, rows: int) -> Iterator[Any]:
        for source, keys in self._parts:
            # Without a buffer size, a whole row group is read at once, and that can be the whole file.
            for batch in ParquetFile(source, buffer_size=1 << 16, pre_buffer=False).iter_batches(
                rows, use_threads=False
            ):
                columns = batch.columns
                if batch.schema.names != self.schema.names:
                    columns = [
                        batch[name] if name in batch.schema.names else pa.repeat(keys.get(name), len(batch))
                        for name in self.schema.names
                    ]
                typed = (
                    one.cast(kind, safe=False) for one, kind in zip(columns, self.schema.types, strict=True)
                )
                yield pa.Table.from_arrays(list(typed), schema=self.schema)


def _in_folder(folder: Path) -> list[tuple[Any, dict[str, Any]]]:
    from pyarrow import dataset

    try:
        found = dataset.dataset(folder, partitioning="hive").get_fragments()
    except pa.ArrowInvalid:
        found = ()
    parts = [(part.path, dataset.get_partition_keys(part.partition_expression)) for part in found]
    if not parts:
        raise BadInputError("this is a folder, but not one of Parquet parts. Give the path of one data file.")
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


def _blocks(file: _Parts, order: list[int]) -> Iterator[Block]:
    first = 1
    with _arrow_errors():
        for table in map(_flat, file.tables(block_rows(len(order)))):
            yield Block([_cells(table.column(i)) for i in order], range(first, first + len(table)))
            first += len(table)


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
    return pa.array(
        [None if cell is None else as_text(plain(cell)) for cell in column.to_pylist()], pa.string()
    )
