"""Raw feature rows, as flat arrays of (key, value) cells.

A key is a hash of the feature's name, so rows are built with no vocabulary and no state. Its low bits are 0
for a number. For text they hash the category, and the cell's value is 1. Keys are stored in models and in
the state topic, so the hashing can never change.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from driftline.models.numeric.arrays import Floats, Ints, Keys

Value = float | bool | str | None
Record = Mapping[str, Value] | Sequence[Value]

CATEGORY_MASK = (1 << 24) - 1
MAX_FEATURES = 10_000
MAX_CLASSES = 1_000


@lru_cache(maxsize=2 * MAX_FEATURES)
def feature_key(name: str | int) -> int:
    """The key of a number. A feature without a name is named by its position, from 0."""
    return xxh3_64_intdigest(str(name).encode()) & ~CATEGORY_MASK


def category_key(name: str | int, category: str) -> int:
    """The key of one text value of a feature."""
    return feature_key(name) | (1 + xxh3_64_intdigest(category.encode()) % CATEGORY_MASK)


def starts_of(lengths: ArrayLike) -> Ints:
    """Where each of a run of pieces starts, and where the last one ends."""
    return np.concatenate(([0], np.cumsum(lengths, dtype=np.int64)))


@dataclass(frozen=True, slots=True)
class Rows:
    """Row i is the cells from `starts[i]` up to `starts[i + 1]`. `starts[0]` is 0.

    The order of a row's cells means nothing. A missing value is a cell left out, or one that is not finite.
    """

    starts: Ints
    keys: Keys
    values: Floats

    @classmethod
    def from_records(cls, records: Iterable[Record]) -> Self:
        starts, keys, values = [0], [], []
        for record in records:
            for name, value in record.items() if isinstance(record, Mapping) else enumerate(record):
                if isinstance(value, str):
                    keys.append(category_key(name, value))
                    values.append(1.0)
                elif value is not None:
                    keys.append(feature_key(name))
                    values.append(value)
            starts.append(len(keys))
        return cls(np.array(starts, np.int64), np.array(keys, np.uint64), np.array(values, np.float64))

    @classmethod
    def from_matrix(cls, matrix: Floats, names: Sequence[str] | None = None) -> Self:
        count, width = matrix.shape
        keys = np.array([feature_key(name) for name in names or range(width)], np.uint64)
        values = np.array(matrix, np.float64, order="C").ravel()
        return cls(np.arange(count + 1, dtype=np.int64) * width, np.tile(keys, count), values)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, span: slice) -> "Rows":
        first, last, _ = span.indices(len(self))
        cells = slice(self.starts[first], self.starts[last])
        return Rows(self.starts[first : last + 1] - cells.start, self.keys[cells], self.values[cells])

    @staticmethod
    def concatenate(parts: Sequence["Rows"]) -> "Rows":
        return Rows(
            starts_of(np.concatenate([np.diff(part.starts) for part in parts])),
            np.concatenate([part.keys for part in parts]),
            np.concatenate([part.values for part in parts]),
        )
