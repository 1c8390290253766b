"""Takes a batch's rows and labels through the histories, in the order in which they happened."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from driftline.models.inputs.rows import CATEGORY_MASK, cell_identity, is_member
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys, Records
from driftline.models.numeric.jit import inlined, kernel
from driftline.pipeline.core.entities.history import USUAL_DISORDER, add_label, add_row, clear, describe
from driftline.pipeline.core.join.index import NONE, WAITING, JoinIndex, find, forget, insert, move, oldest
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, StreamClock, tick

HELD = WAITING  # the index's queue of all entities, the stalest first
BLANK = 1  # the slot of another queue's head, which holds an empty history
TOTALS = np.dtype([(name, "<i8") for name in ("labels", "reports", "evicted", "latest_time")])

_MOST_AHEAD = 7 * 86_400_000  # of the other rows; a time beyond that is taken to be wrong
_CATEGORY = np.uint64(CATEGORY_MASK)
_identity, _is_member = inlined(cell_identity), inlined(is_member)


class Histories(NamedTuple):
    table: JoinIndex
    clock: StreamClock  # of the rows alone
    totals: Records  # a single one
    window: int
    limit: int


class NewRows(NamedTuple):
    ids: Keys  # [row, entity]; 0 where a row has none
    times: Ints
    numbers: Floats  # [row, number], as `read_cells` gives them
    is_counted: Flags


class NewLabels(NamedTuple):
    ids: Keys  # as above
    after: Ints  # how many of the new rows come before it
    times: Ints
    row_times: Ints
    reports: Ints  # see `add_label`
    is_first: Flags


@kernel
def read_cells(
    starts: Ints, keys: Keys, values: Floats, fields: NDArray[np.uint64], number_keys: Keys
) -> tuple[Keys, Floats]:
    """Each row's entity ids, and its numbers on a log scale. `fields[entity]` has feature keys, padded with zeros."""
    count, (entities, width) = len(starts) - 1, fields.shape
    ids, numbers = np.zeros((count, entities), np.uint64), np.full((count, len(number_keys)), np.nan)
    found = np.zeros(fields.shape, np.uint64)
    for row in range(count):
        for cell in range(starts[row], starts[row + 1]):
            key, value = keys[cell], values[cell]
            if not math.isfinite(value):
                continue
            for number in range(len(number_keys)):
                if key == number_keys[number]:
                    numbers[row, number] = math.log1p(abs(value))
            for entity in range(entities if key & _CATEGORY and not _is_member(key, value) else 0):
                for part in range(width):
                    if fields[entity, part] == key & ~_CATEGORY:
                        found[entity, part] = max(found[entity, part], _identity(key, np.float64(value)))
        for entity in range(entities):
            mixed, is_whole = np.uint64(0), True
            for part in range(width):
                if fields[entity, part]:
                    is_whole &= found[entity, part] != 0
                    mixed = (mixed ^ found[entity, part]) * np.uint64(0xBF58476D1CE4E5B9)
                    mixed ^= mixed >> np.uint64(31)
                found[entity, part] = 0
            ids[row, entity] = mixed if is_whole else np.uint64(0)
    return ids, numbers


@inlined
def take(histories: Histories, rows: NewRows, labels: NewLabels, features: Floats) -> None:
    """Fill `features[row, entity]`, which start as NaN. The index must have capacity for all the rows."""
    label = 0
    for row in range(len(rows.times) + 1):
        while label < len(labels.times) and labels.after[label] <= row:
            _take_label(histories, labels, label)
            label += 1
        if row < len(rows.times):
            _take_row(histories, rows, row, features)


@inlined
def _take_row(histories: Histories, rows: NewRows, row: int, features: Floats) -> None:
    index, totals, time = histories.table, histories.totals[0], rows.times[row]
    is_current = time >= _present(histories.clock) - USUAL_DISORDER
    if rows.is_counted[row]:
        tick(histories.clock, time, _MOST_AHEAD, MAX_STREAM_TIME)
    is_counted = rows.is_counted[row] and time <= _latest_believable(histories)
    if is_counted:
        totals["latest_time"] = max(totals["latest_time"], time)
    rate = totals["reports"] / max(totals["labels"], 1)
    for entity in range(rows.ids.shape[1]):
        id_hash = rows.ids[row, entity]
        if not id_hash:
            continue
        slot = find(index, id_hash)
        history = index.entries[BLANK if slot == NONE else slot]
        if slot != NONE and is_counted and is_current and time < history["row_time"] - USUAL_DISORDER:
            history["row_time"] = time  # its last row was dated ahead
        describe(history, time, rows.numbers[row], rate, histories.window, features[row, entity])
        if not is_counted:
            continue
        if slot != NONE:
            move(index, slot, HELD)
        else:
            while index.lengths[HELD] >= histories.limit:
                forget(index, oldest(index, HELD))
                totals["evicted"] += 1
            slot = insert(index, HELD, id_hash)
            clear(index.entries[slot])
        add_row(index.entries[slot], time, rows.numbers[row])


@inlined
def _take_label(histories: Histories, labels: NewLabels, label: int) -> None:
    index, totals = histories.table, histories.totals[0]
    reports, is_first, row_time = labels.reports[label], labels.is_first[label], labels.row_times[label]
    totals["labels"] += is_first
    totals["reports"] = max(totals["reports"] + reports, 0)
    time = min(labels.times[label], _latest_believable(histories))
    for entity in range(labels.ids.shape[1]):
        slot = find(index, labels.ids[label, entity])
        if slot != NONE:
            add_label(index.entries[slot], time, row_time, reports, is_first, histories.window)


@inlined
def _present(clock: StreamClock) -> int:
    """How far the rows have surely come: the earlier of the last two times, or stream time if that is later."""
    counted, size = clock.reading[0]["counted"], len(clock.recent)
    last, before = clock.recent[(counted + size - 1) % size], clock.recent[(counted + size - 2) % size]
    return int(max(min(last, before), clock.reading[0]["now"]))


@inlined
def _latest_believable(histories: Histories) -> int:
    """After a real gap, rows are believed again once stream time has followed. On a slow stream that lags far."""
    clock = histories.clock
    now, oldest_time = clock.reading[0]["now"], clock.recent[clock.reading[0]["counted"] % len(clock.recent)]
    lag = min(max(now - oldest_time, 0), 100 * _MOST_AHEAD)
    return int(max(histories.totals[0]["latest_time"], now + 2 * lag) + _MOST_AHEAD)


@kernel
def with_cells(
    starts: Ints, keys: Keys, values: Floats, first: int, new_keys: Keys, new_values: Floats
) -> tuple[Ints, Keys, Floats]:
    """Rows in which each from the row `first` on has a further line of cells."""
    width, total = len(new_keys), len(keys) + new_values.size
    wider, all_keys, all_values = np.zeros_like(starts), np.empty(total, np.uint64), np.empty(total)
    end = 0
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            all_keys[end], all_values[end] = keys[cell], values[cell]
            end += 1
        for cell in range(width if row >= first else 0):
            all_keys[end], all_values[end] = new_keys[cell], new_values[row - first, cell]
            end += 1
        wider[row + 1] = end
    return wider, all_keys, all_values
