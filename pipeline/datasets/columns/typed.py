"""Gives each column of a file the type that its role in the mapping needs, as a topic's producer would have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import FeatureSelection
from driftline.pipeline.datasets.columns.column import BadCellError, Column, as_text, read_ids
from driftline.pipeline.datasets.columns.feature import FeatureColumn
from driftline.pipeline.datasets.columns.label import LabelColumn
from driftline.pipeline.datasets.columns.spelling import NEVER
from driftline.pipeline.datasets.columns.time import TimeCells
from driftline.pipeline.datasets.readers.parquet import nested_values
from driftline.pipeline.datasets.readers.table import Block, Cells, Kind, Sheet, listed, shown
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.table import Table, table_of

_CHANGE_MARKS = ("op", "__op", "__deleted")
_MOST_LEVELS = 16


class TypedColumns:
    """`names` are the columns' fields, of which `roles` gives the "id", "label", "time" and "label time"."""

    def __init__(
        self,
        sheet: Sheet,
        names: Sequence[str],
        roles: Mapping[str, str | None],
        mapping: FieldMapping,
        missing: Sequence[str],
    ) -> None:
        self._sheet, self._shape, selection = sheet, _nested(names), mapping.selection
        self._roles = {role: names.index(name) for role, name in roles.items() if name in names}
        self._shown = names if sheet.named else sheet.names
        tree = FieldTree(selection)
        self.features = {index: field for field, index in tree.leaves(self._shape, tree.root, 1)}
        self._readers: dict[int, Any] = {}
        absent = frozenset(text.strip() for text in (*missing, *sheet.missing))

        def column(
            index: int, flags: frozenset[str] = frozenset(), never: frozenset[str] = frozenset()
        ) -> Column:
            forced = Kind.TEXT if "categorical" in flags else Kind.NUMBER if "numeric" in flags else None
            declared = sheet.kinds.get(index)
            traits = forced is not None, declared is not None, sheet.padded, sheet.decimal
            return Column(self._shown[index], forced or declared, *traits, absent | never)

        for index, field in self.features.items():
            self._readers[index] = FeatureColumn(column(index, field.flags))
        if (label := self._roles.get("label")) is not None:
            self.label = column(label, label_flags(selection, names[label]))
            self._readers[label] = LabelColumn(self.label, mapping.target == "number")
        for role, never, time_format, unit in (
            ("time", frozenset[str](), mapping.time_format, mapping.time_unit),
            (
                "label time",
                NEVER,
                mapping.label_time_format or mapping.time_format,
                mapping.label_time_unit or mapping.time_unit,
            ),
        ):
            if (at := self._roles.get(role)) is not None:
                self._readers[at] = TimeCells(
                    column(at, never=never), time_format, unit, bool(mapping.time_zone)
                )
        self._reads: list[Callable[[Cells], Any]] = [
            self._readers[index].read
            if index in self._readers
            else _text
            if name in _CHANGE_MARKS
            else _unread
            for index, name in enumerate(names)
        ]
        if "id" in self._roles:
            self._reads[self._roles["id"]] = read_ids

    def summary(self) -> str:
        """Call it after the first block, which settles the kinds."""
        texts = [self._shown[at] for at in sorted(self.features) if self._readers[at].kind is Kind.TEXT]
        count = len(self.features)
        parts = [f"{count:,} feature{'s' * (count > 1)}" + (f" (text: {listed(texts)})" if texts else "")]
        for role, index in self._roles.items():
            time_format = getattr(self._readers.get(index), "format", None)
            parts.append(f"{role} {shown(self._shown[index])}" + (f" ({time_format})" if time_format else ""))
        used = {*self.features, *self._roles.values()}
        dropped = [name for index, name in enumerate(self._sheet.names) if index not in used]
        return "; ".join([*parts, f"dropped {listed(dropped)}"] if dropped else parts)

    def batches(self, *first: Block) -> Iterator[tuple[Sequence[int], Table]]:
        for block in chain(first, self._sheet.blocks):
            columns = []
            for name, read, cells in zip(self._shown, self._reads, block.columns, strict=True):
                try:
                    columns.append(nested_values(cells) if pa.types.is_nested(cells.type) else read(cells))
                except BadCellError as error:
                    place = f"{self._sheet.line_word} {block.lines[error.row]}, column {shown(name)}"
                    raise BadInputError(f"{place}: {error}") from error
            yield block.lines, table_of(self._shape, columns, len(block))


def label_flags(selection: FeatureSelection, name: str) -> frozenset[str]:
    """A pattern that is meant for the features does not reach the label."""
    return frozenset(flag for flag in ("categorical", "numeric") if name in getattr(selection, flag))


def _text(cells: Cells) -> list[str]:
    return list(as_text(cells).to_pylist())


def _unread(cells: Cells) -> Any:
    return np.full(len(cells), np.nan)


def _nested(names: Sequence[str]) -> dict[str, Any]:
    """`card.country` lies in `card`, as on a topic, unless that is a column too."""
    shape, columns = dict[str, Any](), set(names)
    for index, name in enumerate(names):
        node, rest = shape, name
        for _ in range(min(name.count("."), _MOST_LEVELS)):
            head, _, tail = rest.partition(".")
            if name[: len(name) - len(tail) - 1] in columns:
                break
            node, rest = node.setdefault(head, {}), tail
        node[rest] = index
    return shape
