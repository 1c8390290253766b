"""Chooses the numbers for which each entity keeps a habit: those whose size varies most in the first rows."""

from typing import Self

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, Rows, feature_key
from driftline.models.numeric.arrays import Keys
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.entities.history import MAX_NUMBERS

FIRST_ROWS = 200
_MOST_CANDIDATES = 256
_LEAST_VALUES = 8  # a number with fewer is a flag or a code


class HabitNumbers:
    def __init__(self) -> None:
        self.names: list[str] = []  # empty until they are chosen
        self.rows_to_see = FIRST_ROWS
        self._values: dict[str, list[float]] = {}

    @property
    def keys(self) -> Keys:
        return np.array([feature_key(name) for name in self.names], np.uint64)

    def observe(self, rows: Rows) -> None:
        """There must be no more than `rows_to_see`."""
        is_number = ((rows.keys & np.uint64(CATEGORY_MASK)) == 0) & np.isfinite(rows.values)
        for key, value in zip(rows.keys[is_number].tolist(), rows.values[is_number].tolist(), strict=True):
            if (name := rows.names.get(key)) and (
                name in self._values or len(self._values) < _MOST_CANDIDATES
            ):
                self._values.setdefault(name, []).append(value)
        self.rows_to_see -= len(rows)
        if not self.rows_to_see:
            spreads = {
                name: round(float(np.log1p(np.abs(values)).std()), 6)
                for name, values in self._values.items()
                if len(set(values)) >= _LEAST_VALUES
            }
            self.names, self._values = (
                sorted(spreads, key=lambda name: (-spreads[name], name))[:MAX_NUMBERS],
                {},
            )

    def state(self) -> Tree:
        seen = [{"name": name, "values": np.array(values)} for name, values in self._values.items()]
        return {"names": list(self.names), "rows_to_see": self.rows_to_see, "seen": seen}

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        numbers = cls()
        numbers.names, numbers.rows_to_see = (
            stored["names"].texts(distinct=True),
            stored["rows_to_see"].integer(),
        )
        stored["names"].require(len(numbers.names) <= MAX_NUMBERS, "are too many")
        numbers._values = {
            one["name"].text(): one["values"].array(np.float64, None).tolist() for one in stored["seen"]
        }
        return numbers
