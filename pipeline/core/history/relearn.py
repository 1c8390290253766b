"""Takes a learner through past rows as if it had been in service when they came.

A learner learns from what it said of a row on arrival, so predictions are replayed as well as labels, in their
original order. Outcomes are stored in the order of settling, and a row can settle a whole window after it
arrived. The steps are therefore sorted on disk, where the saved outputs wait too.
A row whose label is revised is predicted once for each label, which changes nothing.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import Steps
from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Keys, Records
from driftline.pipeline.core.history.training import (
    TrainingRow,
    encoded_labels,
    line_tag,
    pack_cells,
    pack_lines,
    unpack_cells,
    unpack_lines,
)
from driftline.pipeline.core.join.index import NONE, WAITING
from driftline.pipeline.core.targets import target_of
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import MAX_TIME

_STEPS_AT_ONCE = 1_024

_TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE row (number, after, waits, cells, saved, label, previous, id);
    CREATE TABLE predicted (row INTEGER PRIMARY KEY, saved);
    CREATE TABLE step (position, is_prediction, row, PRIMARY KEY (position, is_prediction, row)) WITHOUT ROWID;
"""
_STEPS_IN_ORDER = """
    SELECT row.rowid, row.waits, row.cells, row.saved, CASE WHEN NOT step.is_prediction THEN row.label END,
        CASE WHEN NOT step.is_prediction THEN row.previous END, row.id
    FROM step CROSS JOIN row ON row.rowid = step.row ORDER BY step.position, step.is_prediction, step.row
"""


class _Step(NamedTuple):
    row: int
    waits: bool
    cells: bytes
    saved: bytes  # the stored line of a row that is not predicted again
    label: str | None  # None for a prediction
    previous: str | None
    id: int  # its hash, signed


def relearn_in_task(
    task: Task, name: str, learner: Learner, rows: Iterable[TrainingRow], first_number: int
) -> None:
    """`learner` goes on from the row `first_number`, and becomes the task's model `name`, under a new id.

    The rows that wait get its saved outputs. What was sent for them stays, and is still what is scored.
    """

    def set_saved(ids: Keys, saved: Floats32) -> None:
        if len(ids):
            task.pending.set_saved(task.join.store.find(ids), name, learner, saved)
            task.join.pager.relieve(task.join.window_time, cannot_wait=True)

    task.pending.forget_probabilities(name)  # another model's, so no ground for a comparison
    _relearn(learner, name, rows, _waiting(task), first_number, set_saved)
    task.models.replace_learner(name, learner)


def _waiting(task: Task) -> Iterator[tuple[Records, Rows]]:
    return ((entries, task.pending.cells(rows)) for entries, rows in task.join.store.scan(WAITING))


def provisional_rows(task: Task) -> Iterator[TrainingRow]:
    """The labels of the waiting rows so far. The history lacks them while none of the task's models revises."""
    classes = list(task.classes)
    with _temporary_database() as database:  # to put them in order of arrival
        database.execute("CREATE TABLE row (number INTEGER PRIMARY KEY, time, is_default, label, cells, id)")
        for entries, rows in _waiting(task):
            facts, labels = (
                entries[["number", "time", "label", "id"]].tolist(),
                task.target.values(entries["learned"], classes),
            )
            database.executemany(
                "INSERT INTO row VALUES (?, ?, ?, ?, ?, ?)",
                (
                    (number, time, label == NONE, str(learned), cells, _signed(id_hash))
                    for (number, time, label, id_hash), learned, cells in zip(
                        facts, labels, pack_cells(rows), strict=True
                    )
                    if learned is not None
                ),
            )
        for number, time, is_default, label, cells, id_hash in database.execute(
            "SELECT * FROM row ORDER BY number"
        ):
            head = number, task.predictions, time, time, bool(is_default), label
            yield TrainingRow(*head, cells, b"", id_hash % (1 << 64), time, settles=False)


def _signed(id_hash: int) -> int:
    """As SQLite can hold it."""
    return id_hash - (id_hash >> 63 << 64)


@contextmanager
def _temporary_database() -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect("")) as database:  # a file that is deleted even after a kill
            yield database
    except sqlite3.OperationalError as error:
        raise DriftlineError(
            f"Cannot sort the outcomes in a temporary file: {error}. Set TMPDIR to a folder with more room."
        ) from error


def relearn_shared(learner: Learner, name: str, rows: Iterable[TrainingRow], since: int | None) -> None:
    """`learner` goes on from the event time `since`, or from nothing.

    The rows may be of many partitions, which have no order in common but that of event time.
    """
    by_time = (row._replace(number=row.time, after=max(row.time, row.learned_at) + 1) for row in rows)
    _relearn(learner, name, by_time, [], -MAX_TIME if since is None else since, lambda ids, saved: None)


def _relearn(
    learner: Learner,
    name: str,
    learned: Iterable[TrainingRow],
    waiting: Iterable[tuple[Records, Rows]],
    first_number: int,
    on_waiting_predicted: Callable[[Keys, Floats32], None],
) -> None:
    """Learn these rows, and give the new saved outputs of the waiting ones with their ids.

    `learner` is the model called `name` as it was before it predicted the row `first_number`. Earlier rows keep
    their stored saved outputs, and later ones are predicted again.
    """
    tag = line_tag(name, learner.saved_layout)
    settled = (
        (
            row.number,
            row.after,
            False,
            row.cells,
            row.line(tag) if row.number < first_number else b"",
            row.label,
            row.previous,
            _signed(row.id_hash),
        )
        for row in learned
        if row.is_taken_by(learner)
    )
    unsettled = (
        (number, None, True, cells, b"", None, None, _signed(id_hash))
        for entries, rows in waiting
        for (number, id_hash), cells in zip(entries[["number", "id"]].tolist(), pack_cells(rows), strict=True)
    )
    with _temporary_database() as database:
        for steps in _sorted_steps(database, settled, unsettled, first_number=first_number):
            on_waiting_predicted(*_take_steps(learner, steps, database))


def _sorted_steps(
    database: sqlite3.Connection, *sources: Iterable[tuple[object, ...]], first_number: int
) -> Iterator[list[_Step]]:
    database.executescript(_TABLES)
    for rows in sources:
        database.executemany("INSERT INTO row VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)
    database.execute("INSERT INTO step SELECT after, FALSE, rowid FROM row WHERE after IS NOT NULL")
    database.execute("INSERT INTO step SELECT number, TRUE, rowid FROM row WHERE number >= ?", [first_number])
    cursor = database.execute(_STEPS_IN_ORDER)
    while steps := cursor.fetchmany(_STEPS_AT_ONCE):
        yield list(map(_Step._make, steps))


def _take_steps(learner: Learner, steps: list[_Step], database: sqlite3.Connection) -> tuple[Keys, Floats32]:
    """The table `predicted` holds the rows that are predicted and not yet learned. Gives the waiting rows' lines."""
    predicted = {step.row: step for step in steps if step.label is None}
    earlier = [step for step in steps if step.row not in predicted]
    rows = [*earlier, *predicted.values()]
    places = {step.row: place for place, step in enumerate(rows)}
    wanted = (
        "FROM predicted WHERE row IN (SELECT value FROM json_each(?))",
        [str([step.row for step in earlier])],
    )
    lines = dict(database.execute(f"SELECT row, saved {wanted[0]}", wanted[1]))
    database.execute(f"DELETE {wanted[0]}", wanted[1])
    saved = unpack_lines([lines.get(step.row, step.saved) for step in earlier])
    order = np.array([places[step.row] for step in steps], np.int64)
    labels, previous, names = encoded_labels(
        target_of(learner), [step.label for step in steps], [step.previous for step in steps]
    )
    cells, ids = unpack_cells([step.cells for step in rows]), np.array([step.id for step in rows], np.int64)
    revised = previous if learner.revises else None
    saved = learner.run(Steps(cells, saved, order, labels, names, revised, ids.view(np.uint64))).saved

    learned = {step.row for step in steps if step.label is not None}
    later = [step.row for step in predicted.values() if not step.waits and step.row not in learned]
    new_lines = pack_lines(saved[[places[row] for row in later]])
    database.executemany("INSERT INTO predicted VALUES (?, ?)", zip(later, new_lines, strict=True))
    waiting = [places[step.row] for step in predicted.values() if step.waits]
    return ids.view(np.uint64)[waiting], saved[waiting]
