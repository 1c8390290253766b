"""Chooses a table's label, id, times and features: by the column flags, and else by the stream's mapping."""

import logging
from collections.abc import Sequence

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.inputs.selection import LABEL, OWN_FIELD
from driftline.models.inputs.texts import is_same_class, label_text
from driftline.pipeline.datasets.columns.column import as_text
from driftline.pipeline.datasets.columns.spelling import MISSING, NEVER
from driftline.pipeline.datasets.readers.table import Block, Kind, Table, check_width, listed, shown
from driftline.pipeline.datasets.settings import NEEDS_ROW_TIMES, SourceSettings
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping

log = logging.getLogger(__name__)

# What pandas and R call the row numbers that they write.
_ROW_NUMBERS = ("", "Unnamed: 0")
# A file of feature messages must give the features that `serve` finds in them.
OWN_PREFIX = f"{OWN_FIELD}."


class ColumnChoice:
    """Columns go by their index. With `constant`, the label is that wherever there is a label's time."""

    def __init__(self, table: Table, settings: SourceSettings, first: Block) -> None:
        self._first = first
        self._table, self.names = table, distinct_names(table.names)
        self._mapping = mapping = settings.mapping or FieldMapping()
        self.forced = {self._find("--number-column", given): Kind.NUMBER for given in settings.number_columns}
        self.forced |= {self._find("--text-column", given): Kind.TEXT for given in settings.text_columns}
        self.dropped = {self._find("--drop-column", given) for given in settings.drop_columns}
        self.time = self._find_time(settings)
        self.id = self.label = self.label_time = self.constant = None
        if settings.label_file is None:
            self.label_time = self._find_label_time(settings)
            self.label = self._find_label(settings)
            if self.label is None and mapping.label_value:
                self.constant = label_text(mapping.label_value)
        else:
            self.id = self._find("--id-field", mapping.id_field or ID)

        self.dropped |= {
            index for index in self._others() if index != self.label and self._is_no_feature(index)
        }
        self.features = [index for index in self._others() if index != self.label]
        if not self.features:
            remedy = (
                "--include needs the columns to have the stream's names"
                if mapping.include
                else "the column flags"
            )
            raise BadInputError(f"no column is left as a feature. Check the file and {remedy}.")
        check_width(len(self.features), MAX_FEATURES)
        if mapping.foreign or mapping.entity_fields:
            self.forced = self._mapped_kinds() | self.forced

    def _others(self) -> list[int]:
        taken = {*self.dropped, self.id, self.time, self.label_time}
        return [index for index in range(len(self.names)) if index not in taken]

    def _find_time(self, settings: SourceSettings) -> int | None:
        if settings.time_column is not None:
            return self._find("--time-column", settings.time_column)
        field = self._mapping.time_field
        index = self._named(field or EVENT_TIME) if settings.is_dump else None
        if field and index is None:
            log.warning(
                "There is no column %s, so the rows have no times. Give the --time-column.", shown(field)
            )
        return index

    def _find_label_time(self, settings: SourceSettings) -> int | None:
        if settings.label_time_column is not None:
            if self.time is None:
                raise BadInputError(NEEDS_ROW_TIMES)
            return self._find("--label-time-column", settings.label_time_column)
        index = self._named(self._mapping.label_time_field)
        return None if self.time in (None, index) or settings.delays_labels else index

    def _find_label(self, settings: SourceSettings) -> int | None:
        mapping, others = self._mapping, self._others()
        named = [self._named(mapping.label_field), *({self._named(LABEL)} & set(others))]
        if settings.label_column is not None:
            label = self._find("--label-column", settings.label_column)
        elif set(named) == {None} and others and self._has_only_times(others[-1]):
            return None
        else:
            label = next((index for index in named if index is not None), max(others, default=0))
        if label not in others:
            raise BadInputError(
                "the label cannot also be dropped, or be a time. Give another --label-column."
            )
        return label

    def _has_only_times(self, last: int) -> bool:
        """Under --label-value, whether the last column fails to say that class only where a label has a time."""
        value = self._mapping.label_value
        if value is None or self.label_time is None:
            return False
        columns = (as_text(self._first.columns[index]).to_pylist() for index in (last, self.label_time))
        times = {time.strip() for cell, time in zip(*columns, strict=True) if is_same_class(cell, value)}
        return not times or not times.isdisjoint(MISSING | NEVER | {"0"})

    def _is_no_feature(self, index: int) -> bool:
        name, selection = self._table.names[index], self._mapping.selection
        if self._mapping.foreign and (
            name in (selection.label, *selection.reserved)
            or selection.matches("exclude", name)
            or (selection.include and not selection.matches("include", name))
        ):
            return True
        if name.removeprefix(OWN_PREFIX) == LABEL == selection.label:
            log.warning(
                "Column %s is left out, as it is from a stream's features. If it is the label, give --label-column "
                "%s; if it is a feature, rename it.",
                *(shown(name), name),
            )
            return True
        is_envelope = name in (ID, EVENT_TIME) and any(other.startswith(OWN_PREFIX) for other in self.names)
        return index not in self.forced and (is_envelope or (index == 0 and name in _ROW_NUMBERS))

    def _mapped_kinds(self) -> dict[int, Kind]:
        selection, kinds = self._mapping.selection, {}
        for index in self.features:
            if selection.matches("categorical", self.names[index]):
                kinds[index] = Kind.TEXT
            elif selection.matches("numeric", self.names[index]):
                kinds[index] = Kind.NUMBER
        return kinds

    def _named(self, field: str | None) -> int | None:
        return self.names.index(field) if field in self.names else None

    def _find(self, flag: str, given: str) -> int:
        """A name wins over an index. A negative index counts from the end."""
        count = len(self.names)
        if given in self.names:
            return self.names.index(given)
        try:
            return range(count)[int(given)]
        except (ValueError, IndexError) as error:
            names = f", or one of {listed(self.names, 20)}" if self._table.named else ""
            raise BadInputError(
                f"there is no column {shown(given)} for {flag}. Give an index from 0 to {count - 1}{names}."
            ) from error


def distinct_names(names: Sequence[str]) -> list[str]:
    """Features go by name, so a name that is empty or taken gets its position added."""
    distinct: dict[str, None] = {}
    for position, name in enumerate(names):
        while not name or name in distinct:
            name = f"{name}#{position}"
        distinct[name] = None
    return list(distinct)
