"""Raw feature rows, as flat arrays of (key, value) cells.

A key is a hash of the feature's name, so rows are built with no vocabulary and no state. Its low bits are 0
for a number. For text they hold 24 bits of the category's hash, and 28 more bits are the last of the cell's value,
which is otherwise 1: too few to change it as a float32. Stored cells may lack those, and have exactly 1.
Cells are stored in models and in the state topic, so the hashing can never change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Floats, Ints, Keys

Value = float | bool | str | None
Record = Mapping[str, Value] | Sequence[Value]
Texts = NDArray[np.object_]
_Names = TypeVar("_Names")

CATEGORY_MASK = (1 << 24) - 1
SHARED_BITS = 36  # the low bits that a category's key and its identity have in common
MAX_FEATURES = 10_000
MAX_CLASSES = 1_000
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


def category_cells(feature: int, categories: Sequence[str]) -> tuple[Keys, Floats]:
    """`category_cell` of each."""
    codes = np.fromiter(map(xxh3_64_intdigest, map(str.encode, categories)), np.uint64, len(categories))
    keys = np.uint64(feature) | (codes % np.uint64(CATEGORY_MASK) + np.uint64(1))
    return keys, 1.0 + (codes >> np.uint64(SHARED_BITS)) * 2.0**-52


def cell_identity(key: Any, value: Any) -> Any:
    """64 bits that tell a category from every other, in any column. It is the key if the value is exactly 1.

    Takes numpy's arrays or scalars. For a kernel, wrap it: `inlined(cell_identity)`.
    """
    return key ^ (value.view(np.uint64) << np.uint64(SHARED_BITS))


def starts_of(lengths: ArrayLike) -> Ints:
    """Where each of a run of pieces starts, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


@dataclass(frozen=True, slots=True)
class Rows:
    """Row i is the cells from `starts[i]` up to `starts[i + 1]`. `starts[0]` is 0.

    The order of a row's cells means nothing. A missing value is a cell left out, or one that is not finite.
    Learning needs neither `names` nor `texts`, so rows that were stored come back without them.
    """

    starts: Ints
    keys: Keys
    values: Floats
    names: Mapping[int, str] = field(default_factory=dict)  # by `feature_key`; may hold other rows' too
    texts: Texts | None = None  # beside `keys`: each category's text, and None for a number
    aliases: Mapping[int, Sequence[str]] = field(default_factory=dict)  # other names, by `feature_key`

    @classmethod
    def from_records(cls, records: Iterable[Record], keep_texts: bool = False) -> Self:
        starts, keys, values = [0], list[int](), list[float]()
        names: dict[str | int, None] = {}
        texts: dict[int, str] = {}  # by cell
        for record in records:
            for name, value in record.items() if isinstance(record, Mapping) else enumerate(record):
                names[name] = None
                if isinstance(value, str):
                    if value in BLANKS:
                        continue
                    texts[len(keys)] = value
                    key, one = category_cell(feature_key(name), value)
                    keys.append(key)
                    values.append(one)
                elif value is not None:
                    keys.append(feature_key(name))
                    values.append(value)
            starts.append(len(keys))
        return cls(
            np.array(starts, np.int64),
            np.array(keys, np.uint64),
            np.array(values, np.float64),
            names_by_key(names),
            text_array(len(keys), texts) if keep_texts else None,
        )

    @classmethod
    def from_matrix(cls, matrix: Floats, names: Sequence[str] | None = None) -> Self:
        count, width = matrix.shape
        keys, by_key = _columns(tuple(names) if names else range(width))
        values = np.array(matrix, np.float64, order="C").ravel()
        return cls(np.arange(count + 1, dtype=np.int64) * width, np.tile(keys, count), values, by_key)

    def records(self) -> list[dict[str, Value]]:
        """Each row by name, as `from_records` takes it. Needs `names`, and `texts` if there are categories."""
        names = [self.names[key] for key in (self.keys & ~np.uint64(CATEGORY_MASK)).tolist()]
        values = self.values.astype(object)
        if (is_category := (self.keys & np.uint64(CATEGORY_MASK)) != 0).any():
            if self.texts is None:
                raise ValueError("These rows have categories, and were read without keep_texts.")
            values[is_category] = self.texts[is_category]
        cells = list(zip(names, values.tolist(), strict=True))
        return [dict(cells[start:stop]) for start, stop in pairwise(self.starts.tolist())]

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
        keys, names = self.keys.copy(), dict(self.names)
        for key in self.aliases.keys() & first_cells.keys():
            choices = {key: names.get(key, "")} | names_by_key(self.aliases[key])
            earliest = min(choices, key=lambda one: first_cells.get(one, len(keys)))
            if (chosen := next((one for tier in tiers for one in choices if one in tier), earliest)) != key:
                keys[owners == key] ^= np.uint64(key ^ chosen)
                names[chosen] = choices[chosen]
        return Rows(self.starts, keys, self.values, names, self.texts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, span: slice) -> "Rows":
        first, last, _ = span.indices(len(self))
        cells = slice(self.starts[first], self.starts[last])
        return self._with_cells(self.starts[first : last + 1] - cells.start, cells)

    def take(self, indexes: Ints) -> "Rows":
        """The rows at these positions, in this order."""
        lengths = np.diff(self.starts)[indexes]
        starts = starts_of(lengths)
        cells = np.arange(starts[-1]) + np.repeat(self.starts[indexes] - starts[:-1], lengths)
        return self._with_cells(starts, cells)

    def _with_cells(self, starts: Ints, cells: slice | Ints) -> "Rows":
        texts = None if self.texts is None else self.texts[cells]
        return Rows(starts, self.keys[cells], self.values[cells], self.names, texts, self.aliases)

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        keys, texts = np.concatenate([part.keys for part in parts]), None
        if any(part.texts is not None for part in parts):
            texts = np.concatenate(
                [text_array(len(part.keys), {}) if part.texts is None else part.texts for part in parts]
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


def text_array(size: int, texts: Mapping[int, str]) -> Texts:
    """`Rows.texts` for `size` cells, given the text at each position that has one."""
    array = np.empty(size, object)
    array[list(texts)] = np.array(list(texts.values()), object)
    return array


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
