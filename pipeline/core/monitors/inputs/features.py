"""What is kept about each feature, and the kernel that counts a window of rows into it."""

import numpy as np
from numpy.typing import NDArray

from driftline.models.inputs.rows import CATEGORY_MASK
from driftline.models.numeric.arrays import Floats, Ints, Keys, Records
from driftline.models.numeric.jit import inlined, kernel, outer_kernel
from driftline.pipeline.core.monitors.inputs.categories import CategoryTables, count_category
from driftline.pipeline.core.monitors.inputs.shift import SHIFT_FIELDS, count_probes

WINDOW = 250  # rows
SAMPLE_EVERY = 25  # Only these rows bring new features in, so that names which never recur cost little.
NONE = -1

# The statistics of one feature in one window.
PRESENT = 0  # the share of rows that have it
NUMERIC = 1  # the share of its values that are numbers
MAGNITUDE = 2  # the mean of log2 |x| over its numbers other than 0
RUN = 3  # the longest run of equal values that ended
KNOWN = 4  # the share of its text values that had been seen before
GAP = 5  # the longest run of rows without it that ended
STATISTICS = 6

FEATURE = np.dtype(
    [
        ("key", "<u8"),
        ("table", "<i4"),  # its table of categories, or NONE
        ("age", "<i8"),  # in windows
        # Counts in the current window
        ("numbers", "<i4"),
        ("texts", "<i4"),
        ("known", "<i4"),
        ("nonzero", "<i4"),
        ("magnitudes", "<i8"),  # in units of 1 / MAGNITUDE_STEPS: integers add up the same in any order
        ("longest_run", "<i8"),
        ("longest_gap", "<i8"),
        # The latest value
        ("last_row", "<i8"),
        ("last_category", "<i4"),
        ("last_value", "<f8"),
        ("run", "<i8"),
        *SHIFT_FIELDS,
        # What is usual: each statistic's range in this period and in the one before
        ("low", "<f4", (STATISTICS, 2)),
        ("high", "<f4", (STATISTICS, 2)),
        ("learned", "<i8", STATISTICS),  # how many windows have gone into the range
        ("previous", "<f4", STATISTICS),  # the last window's statistics
        # Findings, as indexes into CHANGES, or NONE
        ("finding", "<i4"),
        ("verdict", "<i4"),  # of the last window
        ("found_age", "<i8"),
        ("found_time", "<i8"),
        ("wrong_sizes", "<f8", 2),  # the least and the most absolute value that its finding shows to be wrong
    ],
    align=True,
)
MAGNITUDE_STEPS = 256

FeatureIndex = NDArray[np.int32]


@kernel
def build_index(keys: Keys) -> FeatureIndex:
    """An open-addressing hash table from a feature's key to its place in `keys`."""
    size = 16
    while size < 4 * len(keys):
        size *= 2
    index = np.full(size, NONE, np.int32)
    for place in range(len(keys)):
        at = np.int64(keys[place] >> np.uint64(24)) & (size - 1)
        while index[at] != NONE:
            at = (at + 1) & (size - 1)
        index[at] = place
    return index


@inlined
def _find(index: FeatureIndex, features: Records, cell_key: np.uint64) -> int:
    key = cell_key & ~np.uint64(CATEGORY_MASK)
    at = np.int64(key >> np.uint64(24)) & (len(index) - 1)
    while index[at] != NONE and features[index[at]]["key"] != key:
        at = (at + 1) & (len(index) - 1)
    return np.int64(index[at])  # type: ignore[return-value]


@outer_kernel
def count_rows(
    features: Records,
    index: FeatureIndex,
    tables: CategoryTables,
    starts: Ints,
    keys: Keys,
    values: Floats,
    number: int,
    admit_from: int,
) -> tuple[int, int]:
    """Counts the rows between `starts`, of which the first is the stream's row `number`.

    From the row numbered `admit_from` on, it stops before a sampled row that has a new feature.
    Returns how many rows it counted, and how many of them were empty.
    """
    empty = 0
    for row in range(len(starts) - 1):
        if (number + row) % SAMPLE_EVERY == 0 and number + row >= admit_from:
            for cell in range(starts[row], starts[row + 1]):
                if np.isfinite(values[cell]) and _find(index, features, keys[cell]) == NONE:
                    return row, empty
        is_empty = True
        for cell in range(starts[row], starts[row + 1]):
            if not np.isfinite(values[cell]):
                continue
            is_empty = False
            place = _find(index, features, keys[cell])
            if place != NONE and features[place]["last_row"] < number + row:
                feature, category = features[place], np.int32(keys[cell] & np.uint64(CATEGORY_MASK))
                whole = category
                if category and values[cell] < 0:  # a set: its items count as one value, and take turns
                    whole, category = _as_one(keys, values, cell, starts[row + 1], number + row)
                _count_value(feature, whole, values[cell], number + row)
                count_probes(feature, category, values[cell])
                if category and feature["table"] != NONE:
                    is_usual = feature["finding"] == NONE and feature["verdict"] == NONE
                    may_add = is_usual or takes_turns(feature)
                    feature["known"] += count_category(tables, feature["table"], category, may_add)
        empty += is_empty
    return len(starts) - 1, empty


@inlined
def takes_turns(feature: np.void) -> bool:
    """Whether its values have each stayed for whole windows, as weekdays do. A new one is likely to return."""
    runs = feature["high"][RUN]
    return bool(feature["learned"][RUN] >= 2 and max(runs[0], runs[1]) >= WINDOW)


@inlined
def _as_one(keys: Keys, values: Floats, first: int, end: int, turn: int) -> tuple[np.int32, np.int32]:
    """A category for the whole set that starts at `first`, and that of the item whose turn it is."""
    total, stop = 0, first
    while stop < end and keys[stop] ^ keys[first] <= np.uint64(CATEGORY_MASK):
        total += int(np.int64(keys[stop] & np.uint64(CATEGORY_MASK))) if values[stop] < 0 else 0
        stop += 1
    item = first + turn % (stop - first)
    return np.int32(1 + total % CATEGORY_MASK), np.int32(
        keys[item if values[item] < 0 else first] & np.uint64(CATEGORY_MASK)
    )


@inlined
def _count_value(feature: np.void, category: np.int32, value: float, number: int) -> None:
    if category:
        feature["texts"] += 1
    else:
        feature["numbers"] += 1
        if value != 0:
            # A float's exponent and leading digits, read as one integer, are within 0.09 of log2 |x|.
            bits = np.float64(value).view(np.int64)
            feature["magnitudes"] += ((bits >> 44) & 0x7FFFF) - 1023 * MAGNITUDE_STEPS
            feature["nonzero"] += 1
    if category != feature["last_category"] or (not category and value != feature["last_value"]):
        feature["longest_run"] = max(feature["longest_run"], feature["run"])
        feature["last_value"], feature["last_category"], feature["run"] = value, category, 0
    feature["run"] += 1
    feature["longest_gap"] = max(feature["longest_gap"], number - 1 - feature["last_row"])
    feature["last_row"] = number
