"""Which fields of a record are features, and how they are read. A model file stores this."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored

LABEL = "label"
OWN_FIELD = "features"  # where Driftline's own messages keep theirs
PATTERN_FLAGS = ("include", "exclude", "categorical", "numeric")

_SCHEMA = Schema("the field mapping")


@dataclass(frozen=True, slots=True)
class FeatureSelection:
    """The first four hold the patterns of the flags of the same names."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    label: str | None = None  # the path or the name of the label, which is never a feature
    reserved: tuple[str, ...] = ()  # the paths of the id and the times, which are not either
    own_messages: bool | None = False  # whether only the field `features` is read; None: if a record has it

    def state(self) -> Tree:
        lists = {name: list(getattr(self, name)) for name in (*PATTERN_FLAGS, "reserved")}
        return _SCHEMA.write({**lists, "label": self.label, "own_messages": self.own_messages})

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        stored = _SCHEMA.read(stored)
        include, exclude, categorical, numeric, reserved = (
            tuple(stored[name].texts()) for name in (*PATTERN_FLAGS, "reserved")
        )
        label = None if stored.get("label") is None else stored["label"].text()
        own_messages = None if stored["own_messages"].value is None else stored["own_messages"].flag()
        return cls(include, exclude, categorical, numeric, label, reserved, own_messages)


@lru_cache(maxsize=1_024)
def compiled(pattern: str) -> re.Pattern[str]:
    """`*` matches any text, and every other character matches itself."""
    return re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL)
