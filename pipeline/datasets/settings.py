"""What to read, and when its labels arrive. The command line imports this, so it stays light."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import dropwhile
from os.path import realpath
from typing import TYPE_CHECKING, Any

from driftline.models.errors import BadInputError

if TYPE_CHECKING:
    from driftline.schemas.mapping import FieldMapping

FILE_FORMATS = ("csv", "arff", "libsvm", "parquet", "jsonl", "avro")
NEEDS_ROW_TIMES = "--label-time-column needs --time-column, to place the labels among the rows."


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
    time_zone: str | None = None
    # Gives the Messages of "features" or of "labels". With it, `source` and `label_file` name topics, not files.
    topics: Callable[[str], Any] | None = None
    # How many of these texts a loaded model has learned as categories of the feature with this key.
    count_known: Callable[[int, Sequence[str]], int] = lambda feature, texts: 0
    is_own_avro: bool = False  # a file of Driftline's own messages, which is a dump whatever the flags
    may_be_one_column: bool = False  # as a file of reported ids is

    label_file: str | None = None  # this and those below say how to read a file
    label_column: str | None = None
    drop_columns: tuple[str, ...] = ()
    text_columns: tuple[str, ...] = ()
    number_columns: tuple[str, ...] = ()
    time_column: str | None = None
    label_time_column: str | None = None
    time_format: str | None = None
    file_format: str | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.label_time_column and self.time_column is None and not self.is_dump:
            raise BadInputError(NEEDS_ROW_TIMES)
        if self.label_time_column and self.delays_labels:
            remedy = "Leave out --label-delay and --label-batch"
            raise BadInputError(f"--label-time-column already says when each label arrives. {remedy}.")

    @property
    def delays_labels(self) -> bool:
        return self.label_delay > 0 or self.label_batch > 1

    @property
    def needs_texts(self) -> bool:
        """`replay` and `demo` have no mapping, and need each category's text to send the rows as records."""
        return self.keep_texts or not self.mapping

    @property
    def is_both_inputs(self) -> bool:
        return self.label_file is not None and realpath(self.label_file) == realpath(self.source)

    @property
    def is_dump(self) -> bool:
        """Whether the source stands for a stream's features topic."""
        return bool(self.is_own_avro or self.label_file or (self.mapping and self.mapping.foreign))

    def file_flags(self) -> list[str]:
        """The flags that were set, of those that say how to read a file."""
        of_files = dropwhile(lambda field: field.name != "label_file", fields(self))
        given = (field.name for field in of_files if getattr(self, field.name) != field.default)
        return ["--" + name.replace("_", "-").replace("columns", "column") for name in given]
