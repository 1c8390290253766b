"""Reads a batch of similar records a field at a time, which is several times faster than a record at a time.

It takes only what is usual and plainly valid. Any other batch is left to `RowReader`'s general path, which
defines what a record means and alone rejects.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count, islice, repeat, zip_longest
from typing import Any

import numpy as np

from driftline.models.inputs.booleans import MARKS
from driftline.models.inputs.limits import MAX_DEPTH, BadRecordError
from driftline.models.inputs.rows import BLANKS, MAX_FEATURES, Rows, category_cells, starts_of
from driftline.models.inputs.selection import OWN_FIELD
from driftline.models.inputs.spellings import members_of_code
from driftline.models.inputs.texts import code_text, code_texts
from driftline.models.inputs.values import NUMBER_TYPES
from driftline.models.inputs.words import words_of_each
from driftline.schemas.records.doubts import Doubts
from driftline.schemas.records.fields import Field, FieldTree, names_and_aliases
from driftline.schemas.records.table import Coded, Column, Table

_Leaves = Iterator[tuple[Field, Column]]  # each column is an array of numbers, coded text, or a list of sets

_NULL = type(None)
_SPARSEST = 4  # a table with more places than this for each value is slower than the general path


class _UnusualError(Exception):
    pass


def read_columns(
    records: Sequence[dict[Any, Any]], own_messages: bool, tree: FieldTree, doubts: Doubts, keep_texts: bool
) -> Rows | None:
    """A row from each record, or None if the batch is not usual."""
    try:
        leaves = list(islice(_all_leaves(records, own_messages, tree), MAX_FEATURES + 1))
    except (_UnusualError, BadRecordError, OverflowError, ValueError):
        return None
    return _rows(leaves, len(records), doubts, keep_texts) if len(leaves) <= MAX_FEATURES else None


def _rows(leaves: Sequence[tuple[Field, Column]], size: int, doubts: Doubts, keep_texts: bool) -> Rows:
    keys = np.tile(np.array([feature.key for feature, _ in leaves], np.uint64), (size, 1))
    values, texts = np.empty(keys.shape, order="F"), np.empty(keys.shape, object) if keep_texts else None
    features, lists, indexes = list[int](), list[Any](), list[Any]()
    booleans = list[tuple[Field, str]]()
    for at, (feature, column) in enumerate(leaves):
        if type(column) is Coded:
            distinct = code_texts(column.texts) if feature.is_code else column.texts
            own_keys, own_values = category_cells(feature.key, distinct)
            if not BLANKS.isdisjoint(distinct):
                own_values[[text in BLANKS for text in distinct]] = np.nan
            keys[:, at], values[:, at] = own_keys[column.indexes], own_values[column.indexes]
            booleans += zip(repeat(feature), sorted(MARKS.keys() & distinct))
            if texts is not None:
                texts[:, at] = np.array(distinct, object)[column.indexes]
            doubts.of_texts(feature, map(distinct.__getitem__, column.indexes.data))
            members, order = [] if feature.is_code else words_of_each(distinct), column.indexes
            if distinct is not column.texts:
                members = list(map(members_of_code, column.texts, distinct))
        elif type(column) is list:
            values[:, at], members, order = np.nan, column, np.arange(size)
        else:
            values[:, at], members = column, []
        if any(members):
            indexes.append(order + np.int64(len(lists)))
            features += [feature.key] * len(members)
            lists += members
    present = np.isfinite(values := np.ascontiguousarray(values))
    cells = slice(None) if present.all() else present.ravel()
    sets = [feature for feature, column in leaves if type(column) is list]
    names, aliases = names_and_aliases((feature for feature, _ in leaves), sets, booleans)
    starts, kept = starts_of(present.sum(axis=1)), None if texts is None else texts.ravel()[cells]
    rows = Rows(starts, keys.ravel()[cells], values.ravel()[cells], names, kept, aliases)
    return rows.with_members(features, lists, np.tile(np.arange(size), len(indexes)), np.ravel(indexes))


def is_dense(width: int, size: int, values: int) -> bool:
    """Whether `size` records, with so many values in `width` fields, are worth holding as columns."""
    return width <= MAX_FEATURES and width * size <= _SPARSEST * (values + size)


def _all_leaves(records: Sequence[dict[Any, Any]], own_messages: bool, tree: FieldTree) -> _Leaves:
    parent, depth = tree.start(own_messages)
    if isinstance(records, Table):
        _require(not own_messages or OWN_FIELD in records.nested_everywhere)
        shape = records.shape[OWN_FIELD] if own_messages else records.shape
        return _table_leaves(records.columns, shape, parent, depth, tree)
    nodes = [record.get(OWN_FIELD) for record in records] if own_messages else records
    _require(set(map(type, nodes)) <= {dict, list})
    return _leaves(nodes, parent, depth, tree)


def _table_leaves(columns: list[Column], shape: Any, field: Field, depth: int, tree: FieldTree) -> _Leaves:
    if type(shape) is int:
        yield from _leaves(columns[shape], field, depth, tree)
    elif type(shape) is list and field.may_be_set and _may_hold_set(columns, shape, field):
        _require(set(map(type, shape)) == {int})
        lists = zip(*map(columns.__getitem__, shape), strict=True)
        yield from _leaves(list(map(list, lists)), field, depth, tree)
    else:
        _require(depth <= MAX_DEPTH)
        for step, inner in shape.items() if type(shape) is dict else enumerate(shape):
            if not (child := tree.child(field, step)).is_skipped:
                yield from _table_leaves(columns, inner, child, depth + 1, tree)


def _may_hold_set(columns: list[Column], shape: list[Any], field: Field) -> bool:
    items = chain.from_iterable(columns[index] for index in shape if type(index) is int)
    return not field.item_types.isdisjoint(map(type, items))


def _leaves(column: Column, field: Field, depth: int, tree: FieldTree) -> _Leaves:
    if type(column) in (Coded, np.ndarray):  # a file's reader has given it the type that the flags ask for
        yield from [(field, column)] * field.is_feature
        return
    kinds = set(map(type, column))
    if dict not in kinds and list not in kinds:
        if field.is_feature:
            yield field, _typed(field, column, kinds)
        return
    _require(len(kinds - {_NULL}) == 1 and depth <= MAX_DEPTH)
    if _NULL in kinds:
        empty: Any = {} if dict in kinds else []
        column = [node or empty for node in column]
    if list in kinds and field.may_be_set:
        items = set(map(type, chain.from_iterable(column))) - {_NULL}
        if not field.item_types.isdisjoint(items):
            _require(items <= field.item_types)
            yield field, list(map(field.items, column))
            return
    for step, inner in (_by_name if dict in kinds else _by_position)(column).items():
        if not (child := tree.child(field, step)).is_skipped:
            yield from _leaves(inner, child, depth + 1, tree)


def _by_name(records: Column) -> Mapping[Any, Column]:
    names, every_name = list(records[0]), list(chain.from_iterable(records))
    if set(map(len, records)) == {len(names)} and every_name == names * len(records):
        values = list(chain.from_iterable(map(dict.values, records)))
        return {name: values[at :: len(names)] for at, name in enumerate(names)}
    names = list(dict.fromkeys(every_name))
    _require(is_dense(len(names), len(records), len(every_name)))
    return {name: list(map(dict.get, records, repeat(name))) for name in names}


def _by_position(lists: Column) -> Mapping[Any, Column]:
    lengths = list(map(len, lists))
    _require(is_dense(max(lengths), len(lists), sum(lengths)))
    return dict(enumerate(zip_longest(*lists)))


def _typed(feature: Field, column: Column, kinds: set[type]) -> Column:
    """Python's values as coded text, or as an array of numbers."""
    is_code, is_amount = feature.is_code, "numeric" in feature.flags
    _require(kinds - NUMBER_TYPES <= {str, _NULL} and not (is_code and is_amount))
    if is_code or (str in kinds and not is_amount):
        _require(kinds - {_NULL} in ({str}, {int}, {bool}, set()))
        places = defaultdict[Any, int](count().__next__)
        indexes = np.fromiter(map(places.__getitem__, column), np.int64, len(column))
        if kinds == {str}:
            return Coded(list(places), indexes)
        texts = [one if type(one) is str else "" if one is None else code_text(one) for one in places]
        return Coded(texts, indexes)
    if str in kinds:
        return np.array([np.nan if value is None or value == "" else float(value) for value in column])
    return np.array(column, np.float64) if _NULL in kinds else np.fromiter(column, np.float64, len(column))


def _require(is_usual: bool) -> None:
    if not is_usual:
        raise _UnusualError
