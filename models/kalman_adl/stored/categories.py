"""The stored form of the columns that have effects, and of the entries of their table."""

import numpy as np

from driftline.models.kalman_adl.categories.columns import COLUMN, MAX_CROSSES, MAX_TEXT_COLUMNS, NOT_CROSSED
from driftline.models.kalman_adl.categories.table import ENTRY, FILTER_PARTS, PRECISION, CategoryTable
from driftline.models.kalman_adl.stored.limits import LARGEST_COUNT, read_floats
from driftline.models.numeric.arrays import Records
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of


def write(columns: Records, table: CategoryTable) -> Tree:
    filters = table.filters[: table.used]
    return {
        "columns": columns_of(columns),
        "entries": write_entries(table),
        "filters": {name: filters[:, part] for part, name in enumerate(FILTER_PARTS)},
        "evicted": table.evicted,
    }


def read(stored: Stored, classes: int, learned: int) -> tuple[Records, CategoryTable]:
    entries = read_entries(stored["entries"], learned)
    parts = [
        read_floats(
            stored["filters"][name],
            len(entries),
            classes,
            least=0.0 if part == PRECISION else -1e12,
            most=1e12,
        )
        for part, name in enumerate(FILTER_PARTS)
    ]
    table = CategoryTable.of(entries, np.stack(parts, axis=1), len(entries), stored["evicted"].integer())
    return _read_columns(stored["columns"]), table


def write_entries(table: CategoryTable) -> Tree:
    return {name: table.entries[name][: table.used] for name in ("key", "learned_at", "count")}


def read_entries(stored: Stored, learned: int) -> Records:
    keys = stored["key"].array(np.uint64, None)
    stored.require((np.diff(np.sort(keys)) != 0).all(), "must not repeat a key")
    entries = np.zeros(len(keys), ENTRY)
    entries["key"] = keys
    entries["learned_at"] = stored["learned_at"].array(np.int64, len(keys), least=0, most=learned)
    entries["count"] = read_floats(stored["count"], len(keys), least=1.0, most=2**24)
    return entries


def _read_columns(stored: Stored) -> Records:
    count = len(stored["key"].array(np.uint64, None))
    stored.require(count <= MAX_TEXT_COLUMNS + MAX_CROSSES, f"cannot have {count} items")
    place = (NOT_CROSSED, count - 1)
    return stored.columns(
        COLUMN,
        count,
        left=place,
        right=place,
        labels=(0, LARGEST_COUNT),
        parameters=(1e-9, 100.0),
        trends=(-1e6, 1e6),
        mean_squares=(0.0, 1e100),
    )
