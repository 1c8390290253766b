"""Reading a stored tree that cannot be trusted, and upgrading it from an earlier schema.

Kernels do not check their indices, so each value is checked here, before it is used:

>>> votes = Stored({"votes": {"count": 2, "shares": np.array([0.5, 1.5])}})["votes"]
>>> votes["shares"].array(np.float64, votes["count"].integer(), least=0, most=1)
Traceback (most recent call last):
driftline.models.storage.container.ArchiveError: is damaged: votes.shares must hold numbers from 0 to 1
"""

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from driftline.models.numeric.arrays import Records
from driftline.models.storage.container import ArchiveError, NewerArchiveError, Tree

_LARGEST_COUNT = 2**62  # adding to a count cannot overflow


@dataclass(frozen=True, slots=True)
class Stored:
    """A value of a stored tree. Each method gives it as one type, or raises an ArchiveError that names it."""

    value: Any
    path: str = ""

    def refuse(self, problem: str) -> NoReturn:
        """`problem` completes a sentence that starts with the value's path."""
        raise ArchiveError(f"is damaged: {self.path or 'it'} {problem}")

    def require(self, holds: bool | np.bool_, problem: str) -> None:
        if not holds:
            self.refuse(problem)

    def __contains__(self, key: str) -> bool:
        self.require(isinstance(self.value, dict), "must be a map")
        return key in self.value

    def __getitem__(self, key: str) -> "Stored":
        self.require(key in self, f"lacks {key!r}")
        return Stored(self.value[key], f"{self.path}.{key}" if self.path else key)

    def get(self, key: str) -> "Stored | None":
        """None if the key is absent, or its value is null."""
        return self[key] if key in self and self.value[key] is not None else None

    def mapping(self) -> dict[str, "Stored"]:
        self.require(isinstance(self.value, dict), "must be a map")
        return {key: self[key] for key in self.value}

    def items(self, least: int = 0, most: int = sys.maxsize) -> list["Stored"]:
        """The items of a list, of which there must be from `least` to `most`."""
        self.require(isinstance(self.value, list | tuple), "must be a list")
        self.require(least <= len(self.value) <= most, f"cannot have {len(self.value)} items")
        return [Stored(item, f"{self.path}[{place}]") for place, item in enumerate(self.value)]

    def __iter__(self) -> Iterator["Stored"]:
        return iter(self.items())

    def flag(self) -> bool:
        self.require(isinstance(self.value, bool | np.bool_), "must be true or false")
        return bool(self.value)

    def integer(self, least: int = 0, most: int = _LARGEST_COUNT) -> int:
        whole = isinstance(self.value, int | np.integer) and not isinstance(self.value, bool)
        if not (whole and least <= self.value <= most):
            self.refuse(f"must be a whole number from {least} to {most}")
        return int(self.value)

    def number(self, least: float = -sys.float_info.max, most: float = sys.float_info.max) -> float:
        real = isinstance(self.value, int | float | np.number) and not isinstance(self.value, bool)
        if not (real and least <= self.value <= most):
            self.refuse(f"must be a number from {least:g} to {most:g}")
        return float(self.value)

    def text(self, choices: Collection[str] | None = None) -> str:
        self.require(isinstance(self.value, str), "must be text")
        if choices is not None:
            self.require(self.value in choices, f"must be one of {', '.join(choices)}")
        return str(self.value)

    def texts(self, count: int | None = None, *, distinct: bool = False) -> list[str]:
        texts = self.value
        self.require(
            isinstance(texts, list | tuple) and {*map(type, texts)} <= {str}, "must be a list of text"
        )
        self.require(count in (None, len(texts)), f"must have {count} items, not {len(texts)}")
        self.require(not distinct or len(set(texts)) == len(texts), "must not repeat an item")
        return list(texts)

    def array(
        self,
        dtype: DTypeLike,
        *shape: int | None,
        least: float | None = None,
        most: float | None = None,
        finite: bool = True,
    ) -> NDArray[Any]:
        """The array itself, not a copy. None in `shape` allows any length. Limits include their ends."""
        array: NDArray[Any] = self.value
        dtype = np.dtype(dtype)
        # Not `require`, which would format the message every time: numpy is slow to name a type.
        if not isinstance(array, np.ndarray) or array.dtype != dtype:
            self.refuse(f"must be an array of {dtype}")
        fits = array.ndim == len(shape) and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        self.require(fits, f"must have the shape {shape}, not {array.shape}".replace("None", "any"))
        if dtype.kind == "b":
            self.require((array.view(np.uint8) <= 1).all(), "must hold true or false")
        if finite and dtype.kind == "f":
            self.require(np.isfinite(array).all(), "must hold finite numbers")
        if array.size and (least, most) != (None, None):
            least, most = -np.inf if least is None else least, np.inf if most is None else most
            within = least <= array.min().item() and array.max().item() <= most
            self.require(within, f"must hold numbers from {least:g} to {most:g}")
        return array if array.flags.carray else array.copy()

    def columns(self, dtype: np.dtype[np.void], *shape: int, **limits: tuple[float, float]) -> Records:
        """The record array that `columns_of` stored. `limits` gives fields their least and most."""
        fields = {}
        for name in dtype.names or ():
            least, most = limits.get(name, (None, None))
            field = dtype[name]
            fields[name] = self[name].array(field.base, *shape, *field.shape, least=least, most=most)
        records = np.zeros(shape, dtype)
        for name, values in fields.items():
            records[name] = values
        return records


def columns_of(records: Records) -> Tree:
    """A record array as one array for each field, so that what is stored does not depend on their order."""
    return {name: records[name] for name in records.dtype.names or ()}


Migration = Callable[..., Tree]


@dataclass(frozen=True)
class Schema:
    """The stored form of one component. Its number is 1 more than that of its migrations.

    A migration is a pure function from the `Stored` tree of one schema to a tree of the next. A tree without
    a number is of schema 1. The component reads only the latest schema, and checks it.
    """

    name: str  # for messages, as in "the encoder"
    migrations: Sequence[Migration] = ()

    @property
    def number(self) -> int:
        return 1 + len(self.migrations)

    def write(self, tree: Tree) -> Tree:
        return {**tree, "schema": self.number}

    def read(self, stored: Stored, *context: Any) -> Stored:
        """The tree in the latest schema. Each migration gets `context` too, such as the settings."""
        number = stored["schema"].integer(least=1) if "schema" in stored else 1
        if number > self.number:
            raise NewerArchiveError(
                f"was written by a newer Driftline ({self.name} has schema {number}; "
                f"this release reads up to {self.number})"
            )
        for migrate in self.migrations[number - 1 :]:
            try:
                stored = Stored(migrate(stored, *context), stored.path)
            except ArchiveError:
                raise
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                stored.refuse(f"cannot be upgraded from schema {number} ({type(error).__name__}: {error})")
        return stored
