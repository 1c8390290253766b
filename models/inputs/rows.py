"""Raw feature rows, as flat arrays of (key, value) cells.

A key is a hash of the feature's name, so rows are built with no vocabulary and no state. Its low bits are 0
for a number. For text they hold 24 bits of the category's hash, and 28 more bits are the last of the cell's value,
which is otherwise 1: too few to change it as a float32. Stored cells may lack those, and have exactly 1.
A *member* is a word of a text or an item of a set. Its cell is that of a category, with the value negated.
Cells are stored in models and in the state topic, so the hashing can never change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain, compress, pairwise
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys

Value = float | bool | str | Sequence[str | None] | None
Record = Mapping[str, Value] | Sequence[Value]
Texts = NDArray[np.object_]
_Names = TypeVar("_Names")

CATEGORY_MASK = (1 << 24) - 1
SHARED_BITS = 36  # the low bits that a category's key and its identity have in common
MAX_FEATURES = 10_000
MAX_CLASSES = 1_000
MAX_ROW_MEMBERS = 2_048
# Text that stands for a missing value, wherever it is read.
BLANKS = frozenset({"", "?", "__debezium_unavailable_value"})


@lru_cache(maxsize=2 * MAX_FEATURES)
def feature_key(name: str | int) -> int:
    """The key of a number. A feature without a name is named by its position, from 0."""
    return xxh3_64_intdigest(str(name).encode()) & ~CATEGORY_MASK


def category_key(name: str | int, category: str) -> int:
    """The key of one text value of a feature."""
    return category_cell(feature_key(name), category)[0]


def category_cell(feature: int, category: str) -> tuple[int, float]:
    """The key and the value of a category of the feature that has this key."""
    code = xxh3_64_intdigest(category.encode())
    return feature | (1 + code % CATEGORY_MASK), 1.0 + (code >> SHARED_BITS) * 2.0**-52


def category_cells(feature: int | Keys, categories: Sequence[str]) -> tuple[Keys, Floats]:
    """`category_cell` of each."""
    codes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, categories)), np.uint64, len(categories))
    keys = np.asarray(feature, np.uint64) | (codes % np.uint64(CATEGORY_MASK) + np.uint64(1))
    return keys, 1.0 + (codes >> np.uint64(SHARED_BITS)) * 2.0**-52


def cell_identity(key: Any, value: Any) -> Any:
    """64 bits that tell a category from every other, in any column. It is the key if the value is exactly 1.

    Takes numpy's arrays or scalars. For a kernel, wrap it: `inlined(cell_identity)`.
    """
    return key ^ (value.view(np.uint64) << np.uint64(SHARED_BITS))


def is_member(key: Any, value: Any) -> Any:
    """Takes numpy's arrays or scalars, and can be wrapped for a kernel, as `cell_identity`."""
    return ((key & np.uint64(CATEGORY_MASK)) != 0) & (value < 0)


def first_item(name: str) -> str:
    """The alias of a set. A model that knows it has learned the list by position, and goes on so."""
    return f"{name}.0"


def starts_of(lengths: ArrayLike) -> Ints:
    """Where each of a run of pieces starts, and where the last one ends."""
    starts = np.zeros(len(lengths := np.asarray(lengths, np.int64)) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


@dataclass(frozen=True, slots=True)
class Rows:
    """Row i is the cells from `starts[i]` up to `starts[i + 1]`. `starts[0]` is 0.

    The order of a row's cells means nothing, but a feature's members are together and in order, after the category
    of their text. A missing value is a cell left out, or one that is not finite. A missing member keeps its sign.
    Learning needs neither `names` nor `texts`, so rows that were stored come back without them.
    """

    starts: Ints
    keys: Keys
    values: Floats
    names: Mapping[int, str] = field(default_factory=dict)  # by `feature_key`; may hold other rows' too
    texts: Texts | None = None  # beside `keys`: the text of a category or a member, and None for a number
    aliases: Mapping[int, Sequence[str]] = field(default_factory=dict)  # other names, by `feature_key`

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros(1, np.int64), np.zeros(0, np.uint64), np.zeros(0))

    @classmethod
    def from_matrix(cls, matrix: Floats, names: Sequence[str] | None = None) -> Self:
        count, width = matrix.shape
        keys, by_key = _columns(tuple(names) if names else range(width))
        values = np.array(matrix, np.float64, order="C").ravel()
        return cls(np.arange(count + 1, dtype=np.int64) * width, np.tile(keys, count), values, by_key)

    def with_members(
        self,
        features: Sequence[int],
        lists: Sequence[Sequence[str | None]],
        rows: ArrayLike,
        indexes: ArrayLike,
    ) -> "Rows":
        """Each of `rows` gains the list at the index beside it, as members of the feature beside that list.

        An item that is blank or repeated is a missing cell, so that the others keep their positions.
        """
        if not any(lists):
            return self
        lengths, texts = list(map(len, lists)), list(chain.from_iterable(lists))
        owners, starts = np.array(features, np.uint64), starts_of(lengths)
        keys, values = category_cells(owners.repeat(lengths), [text or "" for text in texts])
        for start, items in zip(starts.tolist(), lists, strict=False):
            if len(distinct := set(items) - BLANKS - {None}) < len(items):
                firsts = [start + items.index(item) for item in distinct]
                values[np.setdiff1d(np.arange(start, start + len(items)), firsts, True)] = np.nan
        members = Rows(starts, keys, -values, texts=None if self.texts is None else np.array(texts, object))
        rows, indexes = np.asarray(rows), np.asarray(indexes)
        order = np.lexsort((owners[indexes], rows))
        members = members.take(indexes[order])
        row = rows[order].repeat(np.diff(members.starts))
        counts = np.bincount(row, minlength=len(self))
        kept = np.arange(len(row)) - starts_of(counts)[row] < MAX_ROW_MEMBERS
        starts = self.starts + starts_of(np.minimum(counts, MAX_ROW_MEMBERS))
        is_new = np.zeros(starts[-1], np.bool_)
        is_new[self.starts[row[kept] + 1] + np.arange(kept.sum())] = True

        def joined(old: Any, new: Any) -> Any:
            cells = np.empty(len(is_new), old.dtype)
            cells[~is_new], cells[is_new] = old, new[kept]
            return cells

        all_texts = None if self.texts is None else joined(self.texts, members.texts)
        keys, values = joined(self.keys, members.keys), joined(self.values, members.values)
        return Rows(starts, keys, values, self.names, all_texts, self.aliases)

    def records(self) -> list[dict[str, Value]]:
        """Each row by name, as `rows_of` takes it. Needs `names`, and `texts` if there are categories."""
        names = [self.names[key] for key in (self.keys & ~np.uint64(CATEGORY_MASK)).tolist()]
        values = self.values.astype(object)
        if (is_category := (self.keys & np.uint64(CATEGORY_MASK)) != 0).any():
            if self.texts is None:
                raise ValueError("These rows have categories, and were read without keep_texts.")
            values[is_category] = self.texts[is_category]
        is_item = is_category & np.signbit(self.values)
        cells = list(zip(names, values.tolist(), strict=True))
        whole, starts = list(compress(cells, (~is_item).tolist())), starts_of(~is_item)[self.starts]
        records = [dict(whole[start:stop]) for start, stop in pairwise(starts.tolist())]
        owners = self.starts.searchsorted(np.flatnonzero(is_item), "right") - 1
        for row, (name, item) in zip(owners.tolist(), compress(cells, is_item.tolist()), strict=True):
            if type(items := records[row].setdefault(name, [])) is list:  # else it is a word of that text
                items.append(item)
        return records

    def named_as(self, *known: Keys) -> "Rows":
        """With each feature under the name that a model has for it: its own, or else an alias.

        The first of `known` that has one of them decides. Failing that, the one that these rows have first.
        """
        if not self.aliases:
            return self
        owners = self.keys & ~np.uint64(CATEGORY_MASK)
        first_cells = dict(
            zip(*(part.tolist() for part in np.unique(owners, return_index=True)), strict=True)
        )
        tiers = [set((keys & ~np.uint64(CATEGORY_MASK)).tolist()) for keys in known]
        rows = Rows(self.starts, self.keys.copy(), self.values.copy(), names := dict(self.names), self.texts)
        for key in self.aliases.keys() & first_cells.keys():
            choices = {key: names.get(key, "")} | names_by_key(self.aliases[key])
            lists = {feature_key(first_item(name)): name for name in choices.values()}
            earliest = min(
                choices, key=lambda one: first_cells.get(key if one in lists else one, len(owners))
            )
            chosen = next((one for tier in tiers for one in choices if one in tier), earliest)
            if chosen in lists:
                names |= rows._by_position(np.flatnonzero(owners == key), lists[chosen])
            elif chosen != key:
                rows.keys[owners == key] ^= np.uint64(key ^ chosen)
                names[chosen] = choices[chosen]
        return rows

    def _by_position(self, cells: Ints, name: str) -> dict[int, str]:
        """Turns the sets among these cells into the categories `name.0`, `name.1` and so on. Gives their names."""
        row = self.starts.searchsorted(cells, "right")
        firsts = row.searchsorted(row)
        is_item = np.signbit(self.values[cells[firsts]]) & (self.keys[cells] & np.uint64(CATEGORY_MASK) != 0)
        cells, positions = cells[is_item], (np.arange(len(row)) - firsts)[is_item]
        names = names_by_key(f"{name}.{position}" for position in range(positions.max(initial=-1) + 1))
        keys, values = self.keys[cells], np.abs(self.values[cells])
        found = dict(zip(keys[values > 0].tolist(), values[values > 0].tolist(), strict=True))
        self.values[cells] = [found.get(key, np.nan) for key in keys.tolist()]  # a repeat has its value again
        self.keys[cells] = np.array(list(names), np.uint64)[positions] | keys & np.uint64(CATEGORY_MASK)
        return names

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, span: slice) -> "Rows":
        first, last, _ = span.indices(len(self))
        cells = slice(self.starts[first], self.starts[last])
        return self.with_cells(self.starts[first : last + 1] - cells.start, cells)

    def take(self, indexes: Ints) -> "Rows":
        """The rows at these positions, in this order."""
        lengths = np.diff(self.starts)[indexes]
        starts = starts_of(lengths)
        cells = np.arange(starts[-1]) + np.repeat(self.starts[indexes] - starts[:-1], lengths)
        return self.with_cells(starts, cells)

    def with_cells(self, starts: Ints, cells: slice | Ints | Flags) -> "Rows":
        texts = None if self.texts is None else self.texts[cells]
        return Rows(starts, self.keys[cells], self.values[cells], self.names, texts, self.aliases)

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        keys, texts = np.concatenate([part.keys for part in parts]), None
        if any(part.texts is not None for part in parts):
            texts = np.concatenate(
                [np.empty(len(part.keys), object) if part.texts is None else part.texts for part in parts]
            )
        return Rows(
            starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
            keys,
            np.concatenate([part.values for part in parts]),
            _merged([part.names for part in parts], keys),
            texts,
            _merged([part.aliases for part in parts], keys),
        )


def names_by_key(names: Iterable[str | int]) -> dict[int, str]:
    """`Rows.names` for features of these names or positions."""
    return {feature_key(name): str(name) for name in names}


@lru_cache(maxsize=8)
def _columns(names: Sequence[str | int]) -> tuple[Keys, Mapping[int, str]]:
    return np.array([feature_key(name) for name in names], np.uint64), names_by_key(names)


def _merged(parts: Sequence[Mapping[int, _Names]], keys: Keys) -> Mapping[int, _Names]:
    distinct = list({id(names): names for names in parts if names}.values())
    if len(distinct) == 1:
        return distinct[0]
    merged = {key: name for names in distinct for key, name in names.items()}
    if len(merged) <= MAX_FEATURES:
        return merged
    # Without this, a queue that is sliced and extended for ever would keep every name it had held.
    in_use = np.unique(keys & ~np.uint64(CATEGORY_MASK)).tolist()
    return {key: merged[key] for key in in_use if key in merged}
