"""The categories that each text feature has had, in a direct-mapped table of fixed size.

A category's 24-bit hash gives its place (12 bits) and its tag (12 bits). An entry is the tag and a level.
A new category becomes known only after two usual windows, so that a fault cannot teach its own values.
"""

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.jit import inlined

CategoryTables = NDArray[np.uint16]  # [table, place]

TABLE_SIZE = 1 << 12
MAX_TABLES = 256

_LEVEL_MASK = 15
_NEW = 1  # first seen in this window; one more for each usual window since
_KNOWN = 3
_FREQUENT = 6  # Each occurrence adds one up to this, and each collision takes one off.


@inlined
def count_category(tables: CategoryTables, table: int, category: np.int32, may_add: bool) -> bool:
    """Whether the category is known."""
    place, tag = category & (TABLE_SIZE - 1), category >> 12
    entry = tables[table, place]
    level = entry & _LEVEL_MASK
    if level and entry >> 4 == tag:
        if _KNOWN <= level < _FREQUENT:
            tables[table, place] += 1
        return level >= _KNOWN  # type: ignore[no-any-return]
    if may_add:
        tables[table, place] = entry - 1 if level > _KNOWN else (tag << 4) | _NEW
    return False


@inlined
def age_new_categories(table: CategoryTables) -> None:
    for place in range(TABLE_SIZE):
        table[place] += 0 < (table[place] & _LEVEL_MASK) < _KNOWN


@inlined
def forget_new_categories(table: CategoryTables) -> None:
    for place in range(TABLE_SIZE):
        if (table[place] & _LEVEL_MASK) < _KNOWN:
            table[place] = 0
