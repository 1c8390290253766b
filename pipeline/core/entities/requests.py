"""Gives requests to a replica their entities' features, from a stream's histories and the requests before them.

A request counts at once, since the next of a burst may come before the stream has read either. It is kept apart
from the stream's histories, and dropped when the stream has counted the same id. So it counts once.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from driftline.models.base.registry import create_learner
from driftline.models.inputs.tables import rows_of
from driftline.models.numeric.arrays import Floats, Keys
from driftline.pipeline.core.entities.history import MAX_NUMBERS, MOST_FEATURES
from driftline.pipeline.core.entities.kernel import NewRows
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.join.index import EARLY, NONE, WAITING
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import FeatureBatch

_UNSEEN_SECONDS = 60  # for which a request counts if the stream does not read it
_MOST_UNSEEN, _MOST_REMEMBERED = 10_000, 50_000


class _Described(NamedTuple):
    entity_ids: Keys
    features: Floats  # [entity, feature]


class _Request(NamedTuple):
    arrival: float
    time: int
    entity_ids: Keys
    numbers: Floats


class RequestHistories:
    """The histories of a model file, which grow by the requests."""

    def __init__(self, entities: Entities, settings: TaskSettings) -> None:
        self.lock = threading.Lock()
        self._entities, self._settings = entities, settings
        self._described: OrderedDict[str, _Described] = OrderedDict()  # the latest rows that were counted

    def enrich(self, batch: FeatureBatch) -> FeatureBatch:
        """A row that was counted already gets the features that it got then."""
        with self.lock:
            entities, settings = self._entities, self._settings
            if not settings.entities:
                return batch
            entity_ids, numbers = entities.read(settings, batch.rows)
            first = {id: row for row, id in reversed(list(enumerate(batch.ids)))}
            is_new = [
                not id or (first[id] == row and not self._knows(id)) for row, id in enumerate(batch.ids)
            ]
            times = entities.request_times(batch.times, time.time_ns() // 1_000_000)
            rows = NewRows(entity_ids, times, numbers, np.array(is_new, bool))
            features = self._count(batch.ids, rows)
            for row, id in enumerate(batch.ids):
                if is_new[row]:
                    self._remember(id, _Described(entity_ids[row], features[row]))
                elif (earlier := self._earlier(id)) and np.array_equal(earlier.entity_ids, entity_ids[row]):
                    features[row] = earlier.features
            return replace(batch, rows=entities.with_features(settings, batch.rows, features))

    def compile_kernels(self) -> None:
        scratch = StreamHistories(Task(create_learner("sgd"), self._settings))
        scratch.enrich(FeatureBatch(["a"], np.array([0]), rows_of([{}])))

    def _count(self, ids: Sequence[str], rows: NewRows) -> Floats:
        return self._entities.take_rows(self._settings, rows)

    def _knows(self, id: str) -> bool:
        return id in self._described

    def _earlier(self, id: str) -> _Described | None:
        return self._described.get(id)

    def _remember(self, id: str, described: _Described) -> None:
        self._described[id] = described
        if len(self._described) > _MOST_REMEMBERED:
            self._described.popitem(last=False)


class StreamHistories(RequestHistories):
    """Those of a task that follows a stream. Hold `lock` to change the task, and call `refresh` before letting go."""

    def __init__(self, task: Task, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(task.entities, task.settings)
        self.task, self._clock = task, clock
        self._unseen: OrderedDict[str | int, _Request] = OrderedDict()  # a request without an id has a number
        self._counted, self._branch = 0, task.entities.branch()

    def note(self, ids: Sequence[str]) -> None:
        """The task has just predicted these rows."""
        if ids and self.task.settings.entities:
            for id, *described in zip(ids, *self.task.entities.latest, strict=True):
                if self._unseen.pop(id, None) or id not in self._described:
                    self._remember(id, _Described(*described))

    def refresh(self, has_changed: bool = True) -> None:
        """Count the requests that the stream has yet to read on top of the task's histories as they are now."""
        unseen, oldest = self._unseen, self._clock() - _UNSEEN_SECONDS
        while unseen and (len(unseen) > _MOST_UNSEEN or next(iter(unseen.values())).arrival < oldest):
            self._described.pop(str(unseen.popitem(last=False)[0]), None)
            has_changed = True
        if not has_changed:
            return
        if self.task.settings.entities != self._settings.entities:
            unseen.clear()
            self._described.clear()
        self._entities, self._settings = self.task.entities, self.task.settings
        self._branch = self._entities.branch()
        if unseen:
            _, times, entity_ids, numbers = map(np.array, zip(*unseen.values(), strict=True))
            numbers = np.ascontiguousarray(numbers[:, : self._entities.number_count])
            self._take(NewRows(entity_ids, times, numbers, np.ones(len(times), bool)))

    def replace_task(self, task: Task) -> None:
        """With one that was restored anew, and so has read some of the requests without a `note`."""
        self.task = task
        for id in [id for id in self._unseen if isinstance(id, str) and self._has_row(self._slot(id))]:
            del self._unseen[id]
        self._described = OrderedDict(one for one in self._described.items() if one[0] in self._unseen)
        self.refresh()

    def _count(self, ids: Sequence[str], rows: NewRows) -> Floats:
        numbers = np.full((len(ids), MAX_NUMBERS), np.nan)  # the stream may not have chosen them yet
        numbers[:, : rows.numbers.shape[1]] = rows.numbers
        for row in np.flatnonzero(rows.is_counted).tolist():
            self._counted += 1
            request = _Request(self._clock(), int(rows.times[row]), rows.ids[row], numbers[row])
            self._unseen[ids[row] or self._counted] = request
        return self._take(rows)

    def _take(self, rows: NewRows) -> Floats:
        self._branch.borrow(self._entities, rows.ids.ravel())
        return self._branch.take_rows(self._settings, rows)

    def _knows(self, id: str) -> bool:
        return id in self._described or id in self._unseen or self._has_row(self._slot(id))

    def _earlier(self, id: str) -> _Described | None:
        """A row that waits has its features among its cells."""
        if id in self._described:
            return self._described[id]
        if (slot := self._slot(id)) == NONE or self.task.join.store.index.entries[slot]["queue"] != WAITING:
            return None
        row = self.task.pending.cells([self.task.join.store.rows[slot]])
        values, count = (
            dict(zip(row.keys.tolist(), row.values.tolist(), strict=True)),
            len(self._settings.entities),
        )
        found = [values.get(key, np.nan) for key in self._entities.names(self._settings.entities)]
        features = np.full((count, MOST_FEATURES), np.nan)
        features[:, : len(found) // count] = np.reshape(found, (count, -1))
        return _Described(self._entities.read(self._settings, row)[0][0], features)

    def _slot(self, id: str) -> int:
        return int(self.task.join.store.find(np.array([xxh3_64_intdigest(id.encode())], np.uint64))[0])

    def _has_row(self, slot: int) -> bool:
        """The join also knows the ids of labels whose rows have not come."""
        return slot != NONE and self.task.join.store.index.entries[slot]["queue"] != EARLY
