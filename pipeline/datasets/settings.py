"""What to read, and when its labels arrive. The command line imports this, so it stays light."""

import os
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

FILE_FORMATS = ("csv", "arff", "libsvm", "parquet", "jsonl", "avro")
NEEDS_ROW_TIMES = "--label-time-column needs --time-column, to place the labels among the rows."
_FOR_ANY_SOURCE = (
    "source",
    "seed",
    "limit",
    "label_delay",
    "label_batch",
    "id_prefix",
    "keep_texts",
    "default_label",
    "mapping",
    "time_zone",
    "topics",
    "is_avro",
    "target",
)


@dataclass(frozen=True, slots=True)
class SourceSettings:
    """Each field is the flag of the same name. A column is given by its name, or by its index from 0."""

    source: str
    seed: int = 0
    limit: int | None = None
    label_delay: int = 0
    label_batch: int = 1
    id_prefix: str = "r"
    keep_texts: bool = False  # whether to fill `Rows.texts`; it has no flag
    default_label: str | None = None
    target: str = "class"
    mapping: "FieldMapping | None" = None  # the flags with which the stream reads its records
    label_file: str | None = None
    # Gives the Messages of "features" or of "labels". With it, `source` and `label_file` name topics, not files.
    topics: Callable[[str], Any] | None = None
    is_avro: bool = False  # such a file is taken for a dump, whatever the flags

    label_column: str | None = None
    drop_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    time_column: str | None = None
    label_time_column: str | None = None
    time_format: str | None = None
    time_zone: str | None = None

    file_format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.label_time_column is None:
            return
        if self.time_column is None and not self.is_dump:
            raise BadInputError(NEEDS_ROW_TIMES)
        if self.delays_labels:
            raise BadInputError(
                "--label-time-column already says when each label arrives. "
                "Leave out --label-delay and --label-batch."
            )

    @property
    def delays_labels(self) -> bool:
        return self.label_delay > 0 or self.label_batch > 1

    @property
    def needs_texts(self) -> bool:
        """`replay` and `demo` have no mapping, and need each category's text to send the rows as records."""
        return self.keep_texts or not self.mapping

    @property
    def is_both_inputs(self) -> bool:
        return self.label_file is not None and os.path.realpath(self.label_file) == os.path.realpath(
            self.source
        )

    @property
    def is_dump(self) -> bool:
        """Whether the source stands for a stream's features topic."""
        return (
            self.is_avro or self.label_file is not None or (self.mapping is not None and self.mapping.foreign)
        )

    def file_flags(self) -> list[str]:
        """The flags that were set, of those that say how to read a file."""
        return [
            "--" + field.name.replace("_", "-").replace("columns", "column")
            for field in fields(self)
            if field.name not in _FOR_ANY_SOURCE and getattr(self, field.name) != field.default
        ]
