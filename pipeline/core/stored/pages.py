"""A snapshot of a task, in pages of bounded size: a head, the entries of the join's queues, and the entities."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from driftline.models.inputs.rows import MAX_CLASSES
from driftline.models.numeric.arrays import Ints, Records
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.decision import FlagRate
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.join.index import EARLY, NONE, SETTLED, WAITING, add_all, slots_in, with_capacity
from driftline.pipeline.core.join.joiner import BYTES_PER_ROW, Known
from driftline.pipeline.core.join.reports import Reports
from driftline.pipeline.core.join.stream_time import (
    MAX_STREAM_TIME,
    MIN_STREAM_TIME,
    RECENT_TIMES,
    new_clock,
    recent_times,
)
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.pending import PendingRows, PendingStore
from driftline.pipeline.core.status import LABEL_OUTCOMES, MAX_COUNT, ROW_OUTCOMES
from driftline.pipeline.core.stored import migrations, values
from driftline.pipeline.core.task import Task

_HEAD = Schema("the task", [migrations.head_from_1, migrations.head_from_2])
_PAGE = Schema("a page of the task", [migrations.page_from_1, migrations.page_from_2])
_PAGE_BYTES = 4 << 20
_MOST_CLASSES = 8 * MAX_CLASSES  # those of earlier models are kept too
_ENTITIES = "entities"
_QUEUES = {"rows": WAITING, "labels": EARLY, "finished": SETTLED}
# The fields of the index's entries that each queue stores. Deadlines and links are derived.
_FIELDS = {
    "rows": (
        "id",
        "time",
        "arrival",
        "label",
        "label_time",
        "is_ignored",
        "learned",
        "revised",
        "number",
        "size",
    ),
    "labels": ("id", "time", "arrival", "label", "label_time", "is_ignored"),
    "finished": ("id", "time", "arrival", "label", "learned"),
}


def snapshot(task: Task) -> Iterator[Tree]:
    """The task as it is at this call. The pages are made one at a time, and the task may go on meanwhile."""
    counts, clock = task.join.counts[0], task.join.clock.reading[0]
    task.scores.widen(len(task.classes))
    head = {
        "models": task.models.state(),
        "settings": values.settings_tree(task.settings),
        "classes": list(task.classes),
        "clock": {
            "recent": recent_times(task.join.clock),
            **{name: int(clock[name]) for name in ("counted", "wrong", "last_wrong", "behind")},
        },
        "predictions": task.predictions,
        "rows": dict(zip(ROW_OUTCOMES, counts["rows"].tolist(), strict=True)),
        "labels": dict(zip(LABEL_OUTCOMES, counts["labels"].tolist(), strict=True)),
        "reports": task.join.reports and task.join.reports.state(),
        "known": task.join.known._asdict(),
        "scores": task.scores.state(),
        "flag_rate": task.flag_rate.state(),
        "entities": task.entities.state(),
        "monitors": task.monitors.state(),
    }
    slots = {name: slots_in(task.join.index, queue) for name, queue in _QUEUES.items()}
    entries = (
        task.join.index.entries.view(np.uint8).copy().view(task.join.index.entries.dtype)
    )  # the quickest copy
    pages = _pages(slots, entries, task.pending.frozen(), values.output_formats(task.models))
    histories = (_PAGE.write({"queue": _ENTITIES, "entries": page}) for page in task.entities.pages())
    return chain([_HEAD.write(head)], pages, histories)


def _pages(
    queues: Mapping[str, Ints],
    entries: Records,
    pending: PendingStore,
    formats: Mapping[str, tuple[str, str]],
) -> Iterator[Tree]:
    for queue, slots in queues.items():
        while len(slots):
            page = slots[: _PAGE_BYTES // BYTES_PER_ROW]
            if queue == "rows":
                # A page's rows are all as wide as its widest.
                sizes = np.maximum.accumulate(entries["size"][page]) * np.arange(1, len(page) + 1)
                page = page[: 1 + np.searchsorted(sizes, _PAGE_BYTES)]
            slots = slots[len(page) :]
            tree: Tree = {"queue": queue, "entries": {name: entries[name][page] for name in _FIELDS[queue]}}
            if queue == "rows":
                rows = pending.get(page, formats, with_details=True)
                tree |= {
                    "rows": values.rows_tree(rows.rows),
                    "guesses": rows.guesses,
                    "probabilities": rows.probabilities,
                    "outputs": values.outputs_tree(rows.outputs, formats),
                    "details": values.details_tree(rows.details)
                    if rows.details and any(rows.details)
                    else None,
                }
            yield _PAGE.write(tree)


def from_snapshot(pages: Iterable[Tree], partition: int) -> Task:
    """ArchiveError if the pages are damaged, or from a newer release."""
    pages = iter(pages)
    if (first := next(pages, None)) is None:
        raise ArchiveError("is damaged: its snapshot has no pages")
    head = _HEAD.read(Stored(first))
    task = _from_head(head, partition)
    for page in pages:
        _add_page(task, _PAGE.read(Stored(page), task))
    numbers = task.join.index.entries["number"][task.join.pending_slots()]
    head.require((np.diff(numbers) > 0).all(), "must have its waiting rows in order of arrival")
    return task


def _from_head(head: Stored, partition: int) -> Task:
    models = ModelGroup.from_state(head["models"])
    task = Task(models.live.learner, values.read_settings(head["settings"]), partition)
    task.models, task.classes = models, Classes(head["classes"].texts(distinct=True))
    head["classes"].require(len(task.classes) <= _MOST_CLASSES, "are too many")
    clock = head["clock"]
    task.join.clock = new_clock(
        clock["recent"].array(np.int64, RECENT_TIMES, least=MIN_STREAM_TIME, most=values.LARGEST_TIME),
        clock["counted"].integer(),
        wrong=clock["wrong"].integer(),
        behind=clock["behind"].integer(),
        last_wrong=values.read_time(clock["last_wrong"]),
    )
    counts = task.join.counts[0]
    counts["predictions"] = head["predictions"].integer(most=MAX_COUNT)
    counts["rows"] = [head["rows"][outcome].integer() for outcome in ROW_OUTCOMES]
    counts["labels"] = [head["labels"][outcome].integer() for outcome in LABEL_OUTCOMES]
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


def _add_page(task: Task, page: Stored) -> None:
    if page["queue"].text() == _ENTITIES:
        task.entities.add_page(page["entries"])
        return
    queue, join, classes = page["queue"].text(_QUEUES), task.join, len(task.classes)
    ids = page["entries"]["id"].array(np.uint64, None)
    join.index = with_capacity(join.index, len(ids))
    slots = add_all(join.index, _QUEUES[queue], ids)
    page.require(len(slots) == len(ids), "must not repeat an id")
    times = MIN_STREAM_TIME, MAX_STREAM_TIME
    limits = {
        "time": times,
        "arrival": times,
        "label_time": times,
        "number": (0, task.predictions - 1),
        "size": (BYTES_PER_ROW, 2**31 - 1),
    }
    entries = join.index.entries
    entries["number"][slots] = entries["learned"][slots] = NONE
    for name in _FIELDS[queue][1:]:
        stored, (least, most) = page["entries"][name], limits.get(name, (None, None))
        if name in ("label", "learned", "revised"):
            entries[name][slots] = task.target.read_labels(
                stored, len(ids), classes, may_lack=queue != "labels"
            )
        else:
            entries[name][slots] = stored.array(entries.dtype[name], len(ids), least=least, most=most)
    if queue != "rows":
        return
    join.counts[0]["pending_bytes"] += entries["size"][slots].sum()
    details = page.get("details")
    rows = PendingRows(
        values.read_rows(page["rows"], len(ids)),
        task.target.read_guesses(page["guesses"], len(ids), classes),
        task.target.read_sent(page["probabilities"], len(ids), classes),
        values.read_outputs(page["outputs"], len(ids), task.models),
        None if details is None else values.read_details(details, len(ids)),
    )
    task.pending.put(slots, rows, np.arange(len(ids)))
