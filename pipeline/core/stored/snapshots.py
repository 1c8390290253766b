"""A snapshot of a task: parts of bounded size (a head, the page table and the entities), and the pages of rows."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from driftline.models.inputs.rows import MAX_CLASSES
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Schema, Stored, columns_of
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.decision import FlagRate
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.join.admission import ADMISSION
from driftline.pipeline.core.join.index import WAITING
from driftline.pipeline.core.join.joiner import Known
from driftline.pipeline.core.join.reports import Reports
from driftline.pipeline.core.join.store.folder import StateFolder
from driftline.pipeline.core.join.store.pager import Pager, Seal
from driftline.pipeline.core.join.stream_time import (
    MAX_STREAM_TIME,
    MIN_STREAM_TIME,
    RECENT_TIMES,
    new_clock,
    recent_times,
)
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.status import LABEL_OUTCOMES, MAX_COUNT, ROW_OUTCOMES
from driftline.pipeline.core.stored import migrations, pages, values
from driftline.pipeline.core.task import Task

_HEAD = Schema("the task", [migrations.head_from_1, migrations.head_from_2])
_PART = Schema("a part of the task", [migrations.page_from_1, migrations.page_from_2])
_MOST_CLASSES = 8 * MAX_CLASSES  # those of earlier models are kept too
_ENTITIES, _TABLE = "entities", "table"
_COUNTS = "early", "settled", "remembered_number"
_TIMES = "remembered_start", "evicted_arrival"


@dataclass(frozen=True)
class Snapshot:
    """Its trees are made one at a time, and the task may go on meanwhile."""

    parts: Iterator[Tree]
    _pager: Pager
    _seal: Seal

    @property
    def page_numbers(self) -> list[int]:
        numbers: list[int] = self._seal.table["number"].tolist()
        return numbers

    def page(self, number: int) -> Tree:
        """One that was not already stored."""
        return pages.page_tree(self._pager.read(self._seal, number))

    def confirm(self) -> None:
        """It has been committed, so its pages may go to disk."""
        self._pager.follow(self._seal)

    def __iter__(self) -> Iterator[Tree]:
        """All of it, as `from_snapshot` takes it."""
        return chain(self.parts, map(self.page, self.page_numbers))


def snapshot(task: Task, stored_pages: Container[int] = ()) -> Snapshot:
    """The task as it is at this call."""
    task.apply_settings()
    join, counts, clock = task.join, task.join.counts[0], task.join.clock.reading[0]
    seal = join.pager.seal(join.window_time, stored_pages)
    task.scores.widen(len(task.classes))
    head = {
        "models": task.models.state(),
        "settings": values.settings_tree(task.settings),
        "classes": list(task.classes),
        "clock": {
            "recent": recent_times(task.join.clock),
            **{name: int(clock[name]) for name in ("counted", "wrong", "last_wrong", "leapt_at", "behind")},
        },
        "predictions": task.predictions,
        "rows": dict(zip(ROW_OUTCOMES, counts["rows"].tolist(), strict=True)),
        "labels": dict(zip(LABEL_OUTCOMES, counts["labels"].tolist(), strict=True)),
        "reports": task.join.reports and task.join.reports.state(),
        "known": task.join.known._asdict(),
        "join": {name: int(counts[name]) for name in _COUNTS + _TIMES},
        "admission": columns_of(join.admission.copy()),
        "next_page": join.store.next_page,
        "sections": task.pending.state(),
        "scores": task.scores.state(),
        "flag_rate": task.flag_rate.state(),
        "entities": task.entities.state(),
        "monitors": task.monitors.state(),
    }
    table = ({"queue": _TABLE, "entries": part} for part in pages.table_parts(seal.table))
    histories = ({"queue": _ENTITIES, "entries": page} for page in task.entities.pages())
    return Snapshot(chain([_HEAD.write(head)], map(_PART.write, chain(table, histories))), join.pager, seal)


def from_snapshot(trees: Iterable[Tree], partition: int) -> Task:
    """ArchiveError if they are damaged, or from a newer release."""
    trees = list(trees)
    count = next((n for n, tree in enumerate(trees) if n and "queue" not in Stored(tree)), len(trees))
    task = from_parts(trees[:count], partition)
    numbered = dict(zip(task.join.store.pages["number"].tolist(), trees[count:], strict=False))
    add_pages(task, lambda numbers: [numbered[number] for number in numbers if number in numbered])
    return task


def from_parts(
    parts: Iterable[Tree], partition: int, folder: StateFolder | None = None, memory: int | None = None
) -> Task:
    """Follow it with `add_pages`. `memory` replaces the stored --max-pending-bytes for that."""
    parts = iter(parts)
    if (first := next(parts, None)) is None:
        raise ArchiveError("is damaged: its snapshot has no parts")
    head = _HEAD.read(Stored(first))
    task = _from_head(head, partition, folder)
    store, tables = task.join.store, []
    for part in (_PART.read(Stored(tree), task) for tree in parts):
        if part["queue"].text() == _ENTITIES:
            task.entities.add_page(part["entries"])
        elif part["queue"].text() == _TABLE:
            tables.append(pages.read_table_part(part["entries"], task))
        else:
            pages.add_queue(part, task)
    store.pages = np.concatenate([store.pages, *tables], dtype=store.pages.dtype)
    head.require((np.diff(store.pages["number"]) > 0).all(), "must have its pages in order")
    task.join.counts["pending_bytes"] += store.pages["cold_bytes"][store.pages["queue"] == WAITING].sum()
    task.join.pager.memory = memory or task.settings.max_pending_bytes
    store.renew()
    return task


def add_pages(task: Task, read: Callable[[list[int]], Iterable[Tree]]) -> None:
    """`read` gives the pages with these numbers, in any order."""
    task.join.pager.load(lambda numbers: (pages.read_page(tree, task) for tree in read(numbers)))


def _from_head(head: Stored, partition: int, folder: StateFolder | None) -> Task:
    models = ModelGroup.from_state(head["models"])
    task = Task(models.live.learner, values.read_settings(head["settings"]), partition, folder)
    task.models, task.classes = models, Classes(head["classes"].texts(distinct=True))
    head["classes"].require(len(task.classes) <= _MOST_CLASSES, "are too many")
    clock = head["clock"]
    task.join.clock = new_clock(
        clock["recent"].array(np.int64, RECENT_TIMES, least=MIN_STREAM_TIME, most=values.LARGEST_TIME),
        clock["counted"].integer(),
        wrong=clock["wrong"].integer(),
        behind=clock["behind"].integer(),
        last_wrong=values.read_time(clock["last_wrong"]),
        leapt_at=values.read_time(clock["leapt_at"]),
    )
    counts = task.join.counts[0]
    counts["predictions"] = head["predictions"].integer(most=MAX_COUNT)
    counts["rows"] = [head["rows"][outcome].integer() for outcome in ROW_OUTCOMES]
    counts["labels"] = [head["labels"][outcome].integer() for outcome in LABEL_OUTCOMES]
    for name in _COUNTS + _TIMES:
        counts[name] = head["join"][name].integer(MIN_STREAM_TIME if name in _TIMES else 0, MAX_STREAM_TIME)
    times = dict.fromkeys(("offered_at", "refused_at", "limited_at"), (MIN_STREAM_TIME, MAX_STREAM_TIME))
    sums = dict.fromkeys(("offered_bytes", "settled_bytes", "elapsed"), (0, 1e30))
    task.join.admission = head["admission"].columns(
        ADMISSION, 1, share=(0, 1), is_limited=(0, 1), **times, **sums
    )
    task.join.store.next_page, task.join.ignored = (
        head["next_page"].integer(most=1 << 45),
        task.settings.ignore_labels,
    )
    task.pending.read_state(head["sections"])
    if reports := head.get("reports"):
        task.join.reports = Reports.from_state(reports)
    task.join.known = Known(*(head["known"][name].integer(MIN_STREAM_TIME) for name in Known._fields))
    task.scores = task.target.read_scores(head["scores"], len(task.classes))
    task.flag_rate = FlagRate.from_state(head.get("flag_rate"))
    if task.flag_rate.scorer is None and head.get("flag_rate") and task.settings.positive_label is not None:
        task.flag_rate.scorer = task.model_id, task.settings.positive_label
    if entities := head.get("entities"):
        task.entities = Entities.from_state(entities)
    if monitors := head.get("monitors"):
        task.monitors = Monitors.from_state(monitors)
    return task
