"""The one serialised form of a waiting row, in memory, on disk and in the state topic.

A row is a run of sections. Each is a tag and a length, as little-endian 32-bit numbers, and then that many bytes.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.models.numeric.jit import kernel
from driftline.models.storage.container import ArchiveError
from driftline.schemas.byte_strings import Bytes, ByteStrings, joined

_HEADER = 8


def pack_rows(sections: Mapping[int, ByteStrings]) -> list[bytes]:
    """`sections` go by their tags."""
    columns = []
    for tag, section in sections.items():
        columns += [ByteStrings.of_lines((tag | section.lengths << 32).astype("<i8")), section]
    return list(joined(*columns))


def unpack_rows(rows: Sequence[bytes], tags: Sequence[int]) -> dict[int, ByteStrings]:
    """A section that a row lacks is empty. Raises ArchiveError."""
    data, bounds = ByteStrings.of(rows).items(np.uint8)
    starts, lengths = np.zeros((2, len(tags), len(rows)), np.int64)
    if not _find(data, bounds, np.array(tags, np.int64), starts, lengths):
        raise ArchiveError("is damaged: a waiting row is cut short")
    return {tag: ByteStrings(data, starts[place], lengths[place]) for place, tag in enumerate(tags)}


@kernel
def _find(data: Bytes, row_starts: Ints, tags: Ints, starts: Ints, lengths: Ints) -> bool:
    """Fill in `starts` and `lengths`, by tag and row. Gives whether every row is whole."""
    for row in range(len(row_starts) - 1):
        place, end = row_starts[row], row_starts[row + 1]
        while place + _HEADER <= end:
            tag = length = np.int64(0)
            for byte in range(4):
                tag |= np.int64(data[place + byte]) << 8 * byte
                length |= np.int64(data[place + 4 + byte]) << 8 * byte
            for wanted in range(len(tags)):
                if tags[wanted] == tag:
                    starts[wanted, row], lengths[wanted, row] = place + _HEADER, length
            place += _HEADER + length
        if place != end:
            return False
    return True
