"""The stored form of the join's entries: the page table, each page, and the queues that earlier releases wrote."""

from collections.abc import Iterator

import numpy as np

from driftline.models.numeric.arrays import Records
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored, columns_of
from driftline.pipeline.core.join.index import EARLY, NONE, SETTLED, WAITING, add_all
from driftline.pipeline.core.join.joiner import BYTES_PER_ROW
from driftline.pipeline.core.join.rules import DRAWS
from driftline.pipeline.core.join.store.sealed import SEALED, Sealed
from driftline.pipeline.core.join.store.table import BY_DRAW, BY_LABEL, PAGE, PAGE_ROWS, STORED_PAGE, rows_of
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.core.pending import PendingRows
from driftline.pipeline.core.stored import values
from driftline.pipeline.core.task import Task

QUEUES = {"rows": WAITING, "labels": EARLY, "finished": SETTLED}

_PAGE = Schema("a page of waiting rows")
_TABLE_ROWS_A_PART = 512
_TIMES = MIN_STREAM_TIME, MAX_STREAM_TIME
_LABELS = "label", "learned", "revised"


def table_parts(table: Records) -> Iterator[Tree]:
    for start in range(0, len(table), _TABLE_ROWS_A_PART):
        yield {name: table[name][start : start + _TABLE_ROWS_A_PART] for name in STORED_PAGE.names or ()}


def read_table_part(stored: Stored, task: Task) -> Records:
    count = len(stored["number"].array(np.int64, None))
    part = stored.columns(
        STORED_PAGE,
        count,
        number=(0, task.join.store.next_page - 1),
        queue=(WAITING, SETTLED),
        order=(BY_DRAW, BY_LABEL),
        length=(1, PAGE_ROWS),
        first_draw=(0, DRAWS),
        cold_count=(1, PAGE_ROWS),
        cold_bytes=(0, 1 << 45),
        **dict.fromkeys(("first_arrival", "last_start", "first_key"), _TIMES),
        **dict.fromkeys(("first_number", "last_number"), (0, MAX_STREAM_TIME)),
    )
    task.target.read_labels(stored["default_label"], count, len(task.classes), may_lack=True)
    stored.require(
        (np.bitwise_count(part["cold"]).sum(axis=1) == part["cold_count"]).all(), "miscounts its rows"
    )
    has_draws = part["defaulted"].any(axis=1) | (part["first_draw"] < DRAWS) | (part["order"] == BY_DRAW)
    is_by_draw = (part["order"] == BY_DRAW) & (part["queue"] == WAITING)
    stored.require((has_draws == is_by_draw).all(), "has drawn ages where there can be none")
    table = np.zeros(count, PAGE)
    for name in STORED_PAGE.names or ():
        table[name] = part[name]
    return table


def page_tree(page: Sealed) -> Tree:
    return _PAGE.write({"entries": columns_of(page.entries), "rows": values.bytes_tree(page.rows)})


def read_page(tree: Tree, task: Task) -> Sealed:
    """The task has its page table."""
    page, table = _PAGE.read(Stored(tree)), task.join.store.pages
    homes = page["entries"]["home"].array(np.int64, None, least=0)
    is_one_page = (
        len(homes) > 0 and (np.diff(homes) > 0).all() and homes[0] // PAGE_ROWS == homes[-1] // PAGE_ROWS
    )
    page.require(
        is_one_page and rows_of(table, homes[:1])[0] != NONE, "must have the places of one known page"
    )
    queue = int(table["queue"][rows_of(table, homes[:1])[0]])
    sealed = Sealed(_read_entries(page["entries"], queue, task), values.read_bytes(page["rows"], len(homes)))
    if queue == WAITING:
        _check_rows(Stored(_rows_tree(task, sealed), page.path), len(homes), task)
    return sealed


def add_queue(part: Stored, task: Task) -> None:
    """Formats 1 and 2 had no pages. Each snapshot held all entries, in the order of their queues."""
    queue, store, counts = QUEUES[part["queue"].text(QUEUES)], task.join.store, task.join.counts[0]
    count = len(part["entries"]["id"].array(np.uint64, None))
    columns = {"home": np.full(count, NONE), **part["entries"].value}
    if queue != WAITING:
        counter = "early" if queue == EARLY else "settled"
        columns |= {"number": counts[counter] + np.arange(count), "size": np.zeros(count, np.int32)}
        counts[counter] += count
    if queue == SETTLED:
        columns |= {"label_time": np.zeros(count, np.int64), "is_ignored": np.zeros(count, bool)}
    entries = _read_entries(Stored(columns, part["entries"].path), queue, task)
    store.reserve(count)
    slots = add_all(store.index, queue, entries["id"].copy())
    part.require(len(slots) == count, "must not repeat an id")
    for name in SEALED.names or ():
        store.index.entries[name][slots] = NONE if name == "home" else entries[name]
    if queue == WAITING:
        counts["pending_bytes"] += entries["size"].sum()
        task.pending.put(slots, _check_rows(part, count, task), np.arange(count), task.models)


def _read_entries(stored: Stored, queue: int, task: Task) -> Records:
    count, counts = len(stored["id"].array(np.uint64, None)), task.join.counts[0]
    for name in _LABELS:
        task.target.read_labels(
            stored[name], count, len(task.classes), may_lack=(queue, name) != (EARLY, "label")
        )
    return stored.columns(
        SEALED,
        count,
        number=(0, counts[("predictions", "early", "settled")[queue]] - 1),
        size=(BYTES_PER_ROW, 2**31 - 1) if queue == WAITING else (0, 0),
        **dict.fromkeys(("time", "arrival", "label_time"), _TIMES),
    )


def _rows_tree(task: Task, sealed: Sealed) -> Tree:
    rows = task.pending.unpack(sealed.rows, task.models, with_details=False)
    return {
        "rows": values.rows_tree(rows.rows),
        "guesses": rows.guesses,
        "probabilities": rows.probabilities,
        "outputs": values.outputs_tree(rows.outputs, values.output_formats(task.models)),
    }


def _check_rows(stored: Stored, count: int, task: Task) -> PendingRows:
    details, classes = stored.get("details"), len(task.classes)
    return PendingRows(
        values.read_rows(stored["rows"], count),
        task.target.read_guesses(stored["guesses"], count, classes),
        task.target.read_sent(stored["probabilities"], count, classes),
        values.read_outputs(stored["outputs"], count, task.models),
        None if details is None else values.read_bytes(details, count),
    )
