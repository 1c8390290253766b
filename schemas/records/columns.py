"""Reads a batch of similar records a field at a time, which is several times faster than a record at a time.

It takes only what is usual and plainly valid. Any other batch is left to `RowReader`'s general path, which
defines what a record means and alone rejects.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, islice, repeat, zip_longest
from typing import Any

import numpy as np

from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.models.inputs.rows import MAX_FEATURES, Rows, starts_of
from driftline.models.inputs.selection import OWN_FIELD
from driftline.models.inputs.texts import code_text
from driftline.models.inputs.values import LocalTime, Milliseconds
from driftline.schemas.records.categories import NO_KEY, Categories, as_arrays
from driftline.schemas.records.fields import Field, FieldTree, names_and_aliases
from driftline.schemas.records.table import Table

Column = Sequence[Any]
_Leaf = tuple[Field, Column, set[type]]  # a feature, its values, and their types

_NULL = type(None)
_NUMBERS = frozenset({float, int, bool, Milliseconds, LocalTime, _NULL})
_SPARSEST = 4  # a table with more places than this for each value is slower than the general path


class _UnusualError(Exception):
    pass


def read_columns(
    records: Sequence[dict[Any, Any]],
    own_messages: bool,
    tree: FieldTree,
    categories: Categories,
    keep_texts: bool,
) -> Rows | None:
    """A row from each record, or None if the batch is not usual."""
    try:
        leaves = list(islice(_all_leaves(records, own_messages, tree), MAX_FEATURES + 1))
        if len(leaves) > MAX_FEATURES:
            return None
        shape = len(leaves), len(records)
        keys, values = np.empty(shape, np.uint64), np.ones(shape)
        texts, watched = np.empty(shape, object) if keep_texts else None, []
        for at, (feature, column, kinds) in enumerate(leaves):
            if (category_texts := _texts(feature, column, kinds)) is None:
                keys[at], values[at] = feature.key, _numbers(column, kinds)
            else:
                cells = map(categories.of(feature).__getitem__, category_texts)
                keys[at], values[at] = as_arrays(feature.key, cells, len(records))
                watched.append((feature, category_texts))
                if texts is not None:
                    texts[at] = np.array(category_texts, object)
    except (_UnusualError, BadRecordError, OverflowError, ValueError):
        return None
    for feature, category_texts in watched:
        categories.watch(feature, category_texts)
    present = (np.isfinite(values) & (keys != NO_KEY)).T
    names, aliases = names_and_aliases(feature for feature, _, _ in leaves)
    kept = None if texts is None else texts.T[present]
    return Rows(starts_of(present.sum(axis=1)), keys.T[present], values.T[present], names, kept, aliases)


def is_dense(width: int, count: int, values: int) -> bool:
    """Whether `count` records, with so many values in `width` fields, are worth holding as columns."""
    return width <= MAX_FEATURES and width * count <= _SPARSEST * (values + count)


def _all_leaves(records: Sequence[dict[Any, Any]], own_messages: bool, tree: FieldTree) -> Iterator[_Leaf]:
    parent, depth = tree.start(own_messages)
    if isinstance(records, Table):
        if own_messages and OWN_FIELD not in records.nested_everywhere:
            raise _UnusualError
        shape = records.shape[OWN_FIELD] if own_messages else records.shape
        for feature, index in tree.leaves(shape, parent, depth):
            yield feature, records.columns[index], set(map(type, records.columns[index]))
        return
    nodes = [record.get(OWN_FIELD) for record in records] if own_messages else records
    if not set(map(type, nodes)) <= {dict, list}:
        raise _UnusualError
    yield from _leaves(nodes, parent, depth, tree)


def _leaves(column: Column, field: Field, depth: int, tree: FieldTree) -> Iterator[_Leaf]:
    kinds = set(map(type, column))
    if dict not in kinds and list not in kinds:
        if field.is_feature:
            yield field, column, kinds
        elif not kinds <= _NUMBERS | {str, bytes}:  # a Python caller's tuple, say, which may hold a feature
            raise _UnusualError
        return
    if len(kinds - {_NULL}) > 1 or depth > MAX_DEPTH:
        raise _UnusualError
    if _NULL in kinds:
        empty: Any = {} if dict in kinds else []
        column = [node or empty for node in column]
    for step, inner in (_by_name if dict in kinds else _by_position)(column).items():
        if not (child := tree.child(field, step)).is_skipped:
            yield from _leaves(inner, child, depth + 1, tree)


def _by_name(records: Column) -> Mapping[Any, Column]:
    names, every_name = list(records[0]), list(chain.from_iterable(records))
    if set(map(len, records)) == {len(names)} and every_name == names * len(records):
        values = list(chain.from_iterable(map(dict.values, records)))
        return {name: values[at :: len(names)] for at, name in enumerate(names)}
    names = list(dict.fromkeys(every_name))
    _require_dense(len(names), len(records), len(every_name))
    return {name: list(map(dict.get, records, repeat(name))) for name in names}


def _by_position(lists: Column) -> Mapping[Any, Column]:
    lengths = list(map(len, lists))
    _require_dense(max(lengths), len(lists), sum(lengths))
    return dict(enumerate(zip_longest(*lists)))


def _require_dense(width: int, count: int, values: int) -> None:
    if not is_dense(width, count, values):
        raise _UnusualError


def _texts(feature: Field, column: Column, kinds: set[type]) -> Column | None:
    """The column as categories, or None if it holds numbers."""
    if not kinds <= _NUMBERS | {str}:
        raise _UnusualError
    if "categorical" not in feature.flags and (str not in kinds or "numeric" in feature.flags):
        return None
    if "numeric" in feature.flags:
        raise _UnusualError
    if "categorical" not in feature.flags and kinds <= {str, _NULL}:
        return column
    if "categorical" in feature.flags and kinds - {_NULL} in ({str}, {int}, {bool}, set()):
        texts = {value: code_text(value) for value in set(column) - {None}}
        return list(map(texts.get, column))
    raise _UnusualError


def _numbers(column: Column, kinds: set[type]) -> Any:
    if str in kinds:
        return [np.nan if value is None or value == "" else float(value) for value in column]
    return np.array(column, np.float64) if _NULL in kinds else np.fromiter(column, np.float64, len(column))
