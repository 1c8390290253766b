"""Gives each column of a file the type that its role in the mapping needs, as a topic's producer would have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from driftline.models.inputs.rows import feature_key
from driftline.models.inputs.values import plain
from driftline.pipeline.datasets.columns.column import IdColumn, LabelColumn, TimeColumn, as_strings
from driftline.pipeline.datasets.columns.feature import FeatureColumn
from driftline.pipeline.datasets.columns.flags import distinct_names
from driftline.pipeline.datasets.columns.spelling import NEVER
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.readers.messages import Messages
from driftline.pipeline.datasets.readers.table import TEXT, Block, Sheet, cell_errors, listed, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.table import Table, table_of

_CHANGE_MARKS = ("op", "__op", "__deleted")
_MOST_LEVELS = 16


class TypedColumns:
    """`names` are the columns' fields, among which `mapping` names the id, the label and the times."""

    def __init__(
        self, sheet: Sheet, names: list[str], mapping: FieldMapping, settings: SourceSettings
    ) -> None:
        self._sheet, self._names = sheet, names
        absent, tree = (
            frozenset(map(str.strip, (*settings.missing, *sheet.missing))),
            FieldTree(mapping.selection),
        )
        fields = {at: field for field, at in tree.leaves(_nested(names), tree.root, 1)}
        self.features = {
            at: FeatureColumn(sheet, at, field.flags, absent, partial(settings.count_known, field.key))
            for at, field in sorted(fields.items())
        }
        # `features.x` and `x` are two columns, but would be one feature.
        apart = dict(
            zip(self.features, distinct_names([fields[at].name for at in self.features]), strict=True)
        )
        renamed = {at: names[at] + name.removeprefix(fields[at].name) for at, name in apart.items()}
        self._shape = _nested([renamed.get(at, name) for at, name in enumerate(names)])
        self._keys = {at: feature_key(name) for at, name in apart.items()}
        self._readers, self.roles = dict[int, Any](self.features), dict[str, Any]()
        for role, name, kind, more in (
            ("id", mapping.id_field, IdColumn, ()),
            ("label", mapping.label_field, LabelColumn, ()),
            ("time", mapping.time_field, TimeColumn, ()),
            ("label time", mapping.label_time_field, TimeColumn, NEVER),
        ):
            if name in names:
                flags = [
                    flag for flag in ("categorical", "numeric") if name in getattr(mapping.selection, flag)
                ]
                column = self.roles[role] = kind(sheet, names.index(name), flags, absent.union(more))
                self._readers[names.index(name)] = column
                if isinstance(column, LabelColumn):
                    column.are_quantities = mapping.target == "number"
                elif isinstance(column, TimeColumn):
                    own = (mapping.label_time_format, mapping.label_time_unit) if more else (None, None)
                    column.format, column.unit = own[0] or mapping.time_format, own[1] or mapping.time_unit
                    column.has_zone = bool(mapping.time_zone)

    def described(self, block: Examples) -> Examples:
        """With its features' names, and the marks of the columns whose numbers were written as booleans."""
        marks = {self._keys[at]: (one.mark,) for at, one in self.features.items() if one.mark}
        rows = replace(block.rows(), aliases={**marks, **block.rows().aliases})
        return replace(block, values=rows, names=list(rows.names.values()))

    def summary(self) -> str:
        """Call it after the first block, which settles the kinds."""
        texts, count = [one.name for one in self.features.values() if one.kind == TEXT], len(self.features)
        parts = [f"{count:,} feature{'s' * (count > 1)}" + f" (text: {listed(texts)})" * bool(texts)]
        for role, column in self.roles.items():
            time_format = getattr(column, "format", None)
            parts.append(f"{role} {shown(column.name)}" + f" ({time_format})" * bool(time_format))
        dropped = [name for at, name in enumerate(self._sheet.names) if at not in self._readers]
        return "; ".join(parts + [f"dropped {listed(dropped)}"] * bool(dropped))

    def messages(self, *first: Block) -> Messages:
        return Messages(self._sheet.form, self._batches(*first), self._sheet.line_word)

    def _batches(self, *first: Block) -> Iterator[tuple[Sequence[int], Table]]:
        for block in chain.from_iterable(map(Block.pieces, chain(first, self._sheet.blocks))):
            with cell_errors(self._sheet.line_word, block.lines):
                columns = [self._typed(at, cells) for at, cells in enumerate(block.columns)]
            yield block.lines, table_of(self._shape, columns, len(block))

    def _typed(self, at: int, cells: Any) -> Any:
        if pa.types.is_nested(cells.type):
            return plain(cells.to_pylist(maps_as_pydicts="lossy"))
        if at in self._readers:
            return self._readers[at].read(cells)
        return (
            as_strings(cells).to_pylist() if self._names[at] in _CHANGE_MARKS else np.full(len(cells), np.nan)
        )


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
