"""A task as trees for `archive`: a snapshot of the whole, and a record of one batch for the redo log."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np

from driftline.models.base.registry import learner_from_snapshot
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import Tree
from driftline.pipeline.core.join.index import (
    QUEUES,
    WAITING,
    JoinIndex,
    add_all,
    facts_of,
    slots_in,
    with_room,
)
from driftline.pipeline.core.join.pending import BYTES_PER_ROW, PendingRows
from driftline.pipeline.core.scores import Scores
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Batch, Processed, Task
from driftline.schemas.messages import FeatureBatch, LabelBatch

_PAGE_BYTES = 4 << 20


def snapshot(task: Task) -> Iterator[Tree]:
    """The task in pages of bounded size, made one at a time. The task must stand still meanwhile."""
    yield {
        "learner": task.learner.snapshot(),
        "settings": asdict(task.settings),
        "model_id": task.model_id,
        "classes": list(task.classes),
        "clock": task.clock,
        "scores": vars(task.scores),
        "tally": task.tally,
        "signals": [[kind, count] for kind, count in task.signals.items()],
    }
    for queue in QUEUES:
        for page in _pages(task.ledger, queue):
            tree: Tree = {"queue": queue, "entries": facts_of(task.ledger, page)}
            if queue == WAITING:
                rows, memos, guesses = task.waiting.get(page, task.memo_shape)
                tree |= {"rows": _rows_tree(rows), "memos": memos, "guesses": guesses}
            yield tree


def _pages(ledger: JoinIndex, queue: int) -> Iterator[Ints]:
    slots, most = slots_in(ledger, queue), _PAGE_BYTES // BYTES_PER_ROW
    while len(slots):
        page = slots[:most]
        if queue == WAITING:
            page = page[: 1 + np.searchsorted(ledger.entries["size"][page].cumsum(), _PAGE_BYTES)]
        yield page
        slots = slots[len(page) :]


def from_snapshot(pages: Iterable[Tree], partition: int) -> Task:
    pages = iter(pages)
    head = next(pages)
    task = Task(
        learner=learner_from_snapshot(head["learner"]),
        settings=TaskSettings(**head["settings"]),
        partition=partition,
        model_id=head["model_id"],
        classes={label: number for number, label in enumerate(head["classes"])},
        clock=head["clock"],
        scores=Scores(**head["scores"]),
        tally=head["tally"],
    )
    task.signals.update(head["signals"])
    for page in pages:
        task.ledger = with_room(task.ledger, len(page["entries"]))
        slots = add_all(task.ledger, page["queue"], page["entries"])
        if page["queue"] == WAITING:
            kept = PendingRows(Rows(**page["rows"]), page["memos"], page["guesses"])
            task.waiting.put(slots, kept, np.arange(len(slots)))
    return task


def batch_record(settings: TaskSettings, batch: Batch, sent: Ints) -> Tree:
    features, labels = batch.features, batch.labels
    return {
        "settings": asdict(settings),
        "features": {"ids": features.ids, "times": features.times, "rows": _rows_tree(features.rows)},
        "labels": {"ids": labels.ids, "times": labels.times, "labels": labels.labels},
        "is_label": batch.is_label,
        "sent": sent.astype(np.int16),
    }


def redo(task: Task, record: Tree) -> Processed:
    """Take a logged batch again, under the settings that it was first taken with."""
    features = FeatureBatch(**record["features"] | {"rows": Rows(**record["features"]["rows"])})
    task.settings = TaskSettings(**record["settings"])
    return task.process(Batch(features, LabelBatch(**record["labels"]), record["is_label"]), record["sent"])


def _rows_tree(rows: Rows) -> Tree:
    return {"starts": rows.starts, "keys": rows.keys, "values": rows.values}
