"""Puts the rows, or the labels, of a source that has times in the order of those times."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from driftline.models.inputs.rows import Rows
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.datasets.sorting import ArrowTable, SortedByTime
from driftline.schemas.messages import LabelBatch
from driftline.schemas.records.table import Coded, as_list
from driftline.schemas.records.times import TIMES

log = logging.getLogger(__name__)

_MINUTE = 60_000
_CLOCK_CHANGE = range(20 * _MINUTE, 60 * _MINUTE + 1)  # how far local times step back when summer time ends
_CELLS_IN_MEMORY = 2_000_000
_TEXT = pa.large_string()


class SortedRows:
    """Reads all of the blocks at once. It can then be iterated any number of times."""

    def __init__(self, blocks: Iterable[Examples], settings: SourceSettings) -> None:
        self._keep_texts, self._prefix = settings.needs_texts, settings.id_prefix
        self._names, self._aliases, self._count = dict[int, str](), dict[int, Sequence[str]](), 0
        self._first, rest = _ordered_start(iter(blocks))
        if rest is not None:
            self._first, rest = [], chain(self._first, rest)
        self._tables = tables = SortedByTime(map(self._as_table, rest or ()))
        self.rows, self.is_reordered = tables.rows + sum(map(len, self._first)), tables.steps_back > 0
        if (
            tables.longest_step_back in _CLOCK_CHANGE
            and 100 * tables.steps_back < tables.rows
            and not settings.time_zone
        ):
            log.warning(
                "%s: the times step back by up to an hour, as local times do when summer time ends. If these are "
                "such times, give their --time-zone.",
                settings.source,
            )

    def __iter__(self) -> Iterator[Examples]:
        return chain(self._first, map(self._as_examples, self._tables))

    def _as_table(self, block: Examples) -> ArrowTable:
        rows = block.rows(self._keep_texts)
        self._names |= rows.names
        self._aliases |= rows.aliases
        cells = {"keys": pa.array(rows.keys), "values": pa.array(rows.values)}
        if self._keep_texts:
            cells["texts"] = pa.array(rows.texts, _TEXT)
        columns = {name: pa.LargeListArray.from_arrays(rows.starts, items) for name, items in cells.items()}
        columns |= {"time": block.times, "label": pa.array(block.labels, _TEXT)}
        if block.label_times is not None:
            columns["label_time"] = block.label_times
        if block.ids is not None:
            columns["id"] = pa.array(block.ids, _TEXT)
        self._count += len(block)
        return pa.table(columns | {"number": np.arange(self._count - len(block), self._count)})

    def _as_examples(self, table: ArrowTable) -> Examples:
        columns = {name: table[name].combine_chunks() for name in table.column_names}

        def cells(name: str) -> np.ndarray:
            return np.array(columns[name].flatten())

        starts = np.array(columns["keys"].offsets)
        texts = cells("texts") if self._keep_texts else None
        labels = columns["label"].fill_null("").dictionary_encode()
        ids = columns["id"].to_pylist() if "id" in columns else None
        if ids is None and self.is_reordered:  # so that a prediction can be traced to its row of the file
            ids = [f"{self._prefix}{number}" for number in columns["number"].to_pylist()]
        return Examples(
            Rows(starts - starts[0], cells("keys"), cells("values"), self._names, texts, self._aliases),
            as_list(Coded(labels.dictionary.to_pylist(), labels.indices.to_numpy())),
            times=np.array(columns["time"]),
            label_times=np.array(columns["label_time"]) if "label_time" in columns else None,
            ids=ids,
        )


def _ordered_start(blocks: Iterator[Examples]) -> tuple[list[Examples], Iterator[Examples] | None]:
    """The first blocks, and the rest. That is None for a small source that is in order, which needs no file."""
    first, cells, last = [], 0, TIMES.start
    for block in blocks:
        assert block.times is not None
        first.append(block)
        cells += len(block.rows().keys) + len(block)
        if cells > _CELLS_IN_MEMORY or (np.diff(block.times, prepend=last) < 0).any():
            return first, blocks
        last = block.times[-1]
    return first, None


def sorted_labels(batches: Iterable[LabelBatch]) -> Iterator[LabelBatch]:
    tables = (
        pa.table({"time": one.times, "id": pa.array(one.ids, _TEXT), "label": pa.array(one.labels, _TEXT)})
        for one in batches
    )
    for table in SortedByTime(tables):
        yield LabelBatch(table["id"].to_pylist(), np.array(table["time"]), table["label"].to_pylist())
