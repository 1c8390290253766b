"""Entries as a page holds them, each with the bytes of its row."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.schemas.byte_strings import ByteStrings

# The fields of an index's entry that are stored. Its queue is the page's, and the rest are derived.
SEALED = np.dtype(
    [
        ("id", "<u8"),
        *((name, "<i8") for name in ("home", "number", "time", "arrival", "label_time")),
        *((name, "<i8") for name in ("label", "learned", "revised")),
        ("size", "<i4"),
        ("is_ignored", "?"),
    ]
)


class Sealed(NamedTuple):
    entries: Records  # of SEALED
    rows: Sequence[bytes]  # empty for an entry that is no waiting row

    def take(self, which: Flags) -> "Sealed":
        if which.all():
            return self
        return Sealed(self.entries[which], ByteStrings.of(self.rows)[which])


def as_sealed(entries: Records, slots: Ints) -> Records:
    """A copy of these entries of an index."""
    chosen = (
        entries.view(np.uint8).reshape(len(entries), -1)[slots].view(entries.dtype).ravel()
    )  # the quickest copy
    sealed = np.empty(len(slots), SEALED)
    for name in SEALED.names or ():
        sealed[name] = chosen[name]
    return sealed
