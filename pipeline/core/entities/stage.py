"""A task's stage that gives each row its entities' histories as further features, and keeps those histories."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.rows import Rows, feature_key, names_by_key
from driftline.models.numeric.arrays import Flags, Floats, Ints, Keys, Records
from driftline.models.numeric.jit import kernel as compiled
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.entities import kernel
from driftline.pipeline.core.entities.history import (
    HISTORY,
    HISTORY_FIELDS,
    MOST_FEATURES,
    clear,
    feature_names,
)
from driftline.pipeline.core.entities.kernel import BLANK, HELD, TOTALS, Histories, NewLabels, NewRows
from driftline.pipeline.core.entities.numbers import HabitNumbers
from driftline.pipeline.core.join.index import (
    NONE,
    JoinIndex,
    add_all,
    find,
    insert,
    new_index,
    slots_in,
    with_capacity,
)
from driftline.pipeline.core.join.stream_time import (
    MAX_STREAM_TIME,
    MIN_STREAM_TIME,
    RECENT_TIMES,
    count_corrected,
    new_clock,
    recent_times,
)
from driftline.pipeline.core.settings import Entity, TaskSettings
from driftline.pipeline.core.status import MAX_COUNT, EntityStatus

_PAGE_ENTITIES = 32_768
_STORED_FIELDS = [str(name) for name, *_ in HISTORY_FIELDS]


class Labelled(NamedTuple):
    """Changes to the labels of some rows, in order."""

    rows: Ints
    after: Ints  # how many of the new rows come before it
    times: Ints
    row_times: Ints
    reports: Ints  # 1 if the row now has a report, -1 if it has one no longer, and otherwise 0
    is_first: Flags  # whether it had no label before

    def between(self, start: int, end: int, ids: Keys) -> NewLabels:
        """Those that come before the new rows from `start` up to `end`, and after the one before."""
        due = (self.after >= start) & (self.after < end)
        times = self.times[due], self.row_times[due]
        return NewLabels(
            ids[self.rows[due]], self.after[due] - start, *times, self.reports[due], self.is_first[due]
        )


class Entities:
    def __init__(self) -> None:
        self._index, self._clock, self._totals = new_index(HISTORY), new_clock(), np.zeros(1, TOTALS)
        self._numbers = HabitNumbers()
        # The entity ids and the features of the last call's new rows, for a replica that follows the task.
        self.latest: tuple[Keys, Floats] = np.zeros((0, 0), np.uint64), np.zeros((0, 0, MOST_FEATURES))
        self._rows_without: dict[str, int] = {}  # per entity, the latest rows in a row that lacked it

    def enrich(
        self, settings: TaskSettings, rows: Rows, times: Ints, is_counted: Flags, labelled: Labelled
    ) -> Rows:
        """The last `len(times)` rows are new, and get their features. Those that are counted enter the histories."""
        first, start, parts = len(rows) - len(times), 0, []
        # The numbers are chosen after a fixed row, wherever the batch began.
        cut = self._numbers.rows_to_see
        for end in [cut, len(times)] if 0 < cut < len(times) else [len(times)]:
            ids, numbers = self.read(settings, rows)
            new, span = slice(first + start, first + end), slice(start, end)
            new_rows = NewRows(ids[new], times[span], numbers[new], is_counted[span])
            parts.append(
                self._take(settings, new_rows, labelled.between(start, end + (end == len(times)), ids))
            )
            self._count_missing(settings.entities, ids[new])
            if self._numbers.rows_to_see:
                self._numbers.observe(rows[new])
            start = end
        self.latest = ids[first:], np.concatenate(parts)
        return self.with_features(settings, rows, self.latest[1])

    def read(self, settings: TaskSettings, rows: Rows) -> tuple[Keys, Floats]:
        """Each row's entity ids, and the numbers for which habits are kept."""
        return kernel.read_cells(
            rows.starts, rows.keys, rows.values, _fields(settings.entities), self._numbers.keys
        )

    def with_features(self, settings: TaskSettings, rows: Rows, features: Floats) -> Rows:
        """`features[row, entity]` are those of the last rows."""
        names, cells = self.names(settings.entities), (rows.starts, rows.keys, rows.values)
        width, first = len(names) // len(settings.entities), len(rows) - len(features)
        values = np.ascontiguousarray(features[:, :, :width]).reshape(len(features), len(names))
        starts, keys, values = kernel.with_cells(*cells, first, np.fromiter(names, np.uint64), values)
        return replace(
            rows, starts=starts, keys=keys, values=values, names={**rows.names, **names}, texts=None
        )

    def take_rows(self, settings: TaskSettings, rows: NewRows) -> Floats:
        """The features of rows between which no label comes."""
        none, ids = np.zeros(0, np.int64), np.zeros((0, rows.ids.shape[1]), np.uint64)
        return self._take(settings, rows, NewLabels(ids, none, none, none, none, none > 0))

    def request_times(self, times: Ints, wall_time: int) -> Ints:
        """The times of rows that are sent now, with the present for any that leaps into the future."""
        counted = count_corrected(self._clock.copy(), times, MAX_STREAM_TIME, wall_time)
        return np.where(counted == times, times, wall_time)

    def branch(self) -> "Entities":
        """One that can take further rows and leave this one as it is. It has no history until it `borrow`s."""
        branch = Entities()
        branch._clock = self._clock.copy()
        branch._totals, branch._numbers = self._totals.copy(), self._numbers
        return branch

    def borrow(self, other: "Entities", ids: Keys) -> None:
        """Copy the histories of these entities, but for those that are here already."""
        self._index = with_capacity(self._index, len(ids))
        _copy_histories(other._index, self._index, ids)

    @property
    def number_count(self) -> int:
        return len(self._numbers.names)

    def take_back(self, settings: TaskSettings, rows: Rows, times: Ints, row_times: Ints) -> None:
        """Remove the reports that these rows got at these times."""
        nothing, count = np.zeros(0, np.int64), len(rows)
        labelled = Labelled(
            np.arange(count),
            np.zeros(count, np.int64),
            times,
            row_times,
            np.full(count, -1),
            np.zeros(count, bool),
        )
        self.enrich(settings, rows, nothing, nothing > 0, labelled)

    def names(self, entities: Sequence[Entity]) -> dict[int, str]:
        """Of the features that rows get now, by their keys."""
        return names_by_key(
            name for one in entities for name in feature_names("+".join(one), self._numbers.names)
        )

    def status(self, entities: Sequence[Entity]) -> EntityStatus:
        lacking = {name: self._rows_without.get(name, 0) for name in map("+".join, entities)}
        return EntityStatus(int(self._index.lengths[HELD]), int(self._totals[0]["evicted"]), lacking)

    def _take(self, settings: TaskSettings, rows: NewRows, labels: NewLabels) -> Floats:
        room = min(rows.ids.size, max(settings.max_entities - int(self._index.lengths[HELD]), 0))
        self._index = with_capacity(self._index, room)
        clear(self._index.entries[BLANK])
        features = np.full((*rows.ids.shape, MOST_FEATURES), np.nan)
        histories = Histories(self._index, self._clock, self._totals, settings.window, settings.max_entities)
        kernel.take(histories, rows, labels, features)
        return features

    def _count_missing(self, entities: Sequence[Entity], ids: Keys) -> None:
        for name, column in zip(map("+".join, entities), ids.T, strict=True):
            before = self._rows_without.get(name, 0)
            self._rows_without[name] = (
                int(np.argmax(column[::-1] != 0)) if column.any() else before + len(column)
            )

    def state(self) -> Tree:
        """All but the histories, which are in `pages`."""
        return {
            "clock": {"recent": recent_times(self._clock), "counted": int(self._clock.reading[0]["counted"])},
            "totals": columns_of(self._totals.copy()),
            "numbers": self._numbers.state(),
            "rows_without": [{"entity": name, "rows": rows} for name, rows in self._rows_without.items()],
        }

    def pages(self) -> Iterator[Tree]:
        """The histories as they are at this call, the stalest first."""
        if not self._index.lengths[HELD]:
            return iter(())
        return _pages(self._index.entries[slots_in(self._index, HELD)])

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        entities, clock = cls(), stored["clock"]
        recent = clock["recent"].array(
            np.int64, RECENT_TIMES, least=MIN_STREAM_TIME, most=MAX_STREAM_TIME // 2
        )
        entities._clock = new_clock(recent, clock["counted"].integer())
        entities._totals = stored["totals"].columns(
            TOTALS, 1, **dict.fromkeys(TOTALS.names or (), (0, MAX_COUNT))
        )
        entities._numbers = HabitNumbers.from_state(stored["numbers"])
        entities._rows_without = {
            one["entity"].text(): one["rows"].integer() for one in stored["rows_without"]
        }
        return entities

    def add_page(self, page: Stored) -> None:
        ids = page["id"].array(np.uint64, None)
        self._index = with_capacity(self._index, len(ids))
        slots, entries = add_all(self._index, HELD, ids), self._index.entries
        page.require(len(slots) == len(ids), "must not repeat an entity")
        for name in _STORED_FIELDS[1:]:
            kind, shape = HISTORY[name].base, (len(ids), *HISTORY[name].shape)
            if name == "means":
                entries[name][slots] = page[name].array(kind, *shape, finite=False)
            else:
                least = MIN_STREAM_TIME if name.endswith("_time") else 0
                entries[name][slots] = page[name].array(kind, *shape, least=least, most=MAX_STREAM_TIME)


@compiled
def _copy_histories(source: JoinIndex, target: JoinIndex, ids: Keys) -> None:
    for id_hash in ids:
        found = find(source, id_hash)
        if found != NONE and find(target, id_hash) == NONE:
            slot = insert(target, HELD, id_hash)
            entry = target.entries[slot]
            links = entry["older"], entry["newer"], entry["chain"]
            target.entries[slot] = source.entries[found]
            entry["older"], entry["newer"], entry["chain"] = links


def _pages(histories: Records) -> Iterator[Tree]:
    for start in range(0, len(histories), _PAGE_ENTITIES):
        yield {name: histories[name][start : start + _PAGE_ENTITIES] for name in _STORED_FIELDS}


def _fields(entities: Sequence[Entity]) -> Keys:
    fields = np.zeros((len(entities), max(map(len, entities))), np.uint64)
    for line, entity in zip(fields, entities, strict=True):
        line[: len(entity)] = [feature_key(name) for name in entity]
    return fields
