"""A source, as the two inputs of a stream: feature rows, and labels that come later."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from driftline.models.inputs.rows import Rows, Value
from driftline.pipeline.datasets.builtin.catalogue import open_dataset
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.schedule import Labels, Schedule
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.messages import FeatureBatch, LabelBatch


@dataclass(frozen=True, slots=True)
class Arrival:
    """Consecutive rows, and the labels that arrive among them. Either batch may be empty."""

    features: FeatureBatch
    labels: LabelBatch
    examples: Examples

    def records(self) -> list[dict[str, Value]] | list[list[Value]]:
        """The rows of `features` by name, or as lists where the columns have no names."""
        return self.examples.records()


class Arrivals:
    """Each iteration streams the source from its start."""

    def __init__(self, settings: SourceSettings, chunk_rows: int) -> None:
        self._settings, self._chunk_rows = settings, chunk_rows
        dataset = open_dataset(settings)
        self._unread: Dataset | None = dataset
        self.name = settings.source
        self.description = f"Reading {self.name}: {dataset.summary}"
        self.has_times = self.has_label_times = False  # the source's own; known once it has been read
        self.total_rows = dataset.total_rows and min(dataset.total_rows, settings.limit or dataset.total_rows)

    def __iter__(self) -> Iterator[Arrival]:
        dataset, self._unread = self._unread or open_dataset(self._settings), None
        schedule = Schedule(self._settings.label_delay, self._settings.label_batch)
        for chunk, rows in _chunks(dataset.blocks, self._chunk_rows, self._settings):
            ids = self._ids(range(schedule.rows_sent, schedule.rows_sent + len(chunk)))
            self.has_times, self.has_label_times = chunk.times is not None, chunk.label_times is not None
            times, labels = schedule.advance(chunk, ids)
            yield Arrival(
                FeatureBatch(ids, times, rows),
                _label_batch(labels),
                chunk,
            )
        if rest := _label_batch(schedule.finish()):
            yield Arrival(FeatureBatch.empty(), rest, Examples(np.empty((0, 0)), []))

    def _ids(self, rows: Iterable[int]) -> list[str]:
        prefix = self._settings.id_prefix
        return [f"{prefix}{row}" for row in rows]


def _label_batch(labels: Labels) -> LabelBatch:
    return LabelBatch(labels.ids.tolist(), labels.due, labels.texts.tolist())


def open_arrivals(settings: SourceSettings, chunk_rows: int = 4096) -> Arrivals:
    """Open a named data set or a file. An Arrival has up to `chunk_rows` rows; fewer if they are wide."""
    return Arrivals(settings, chunk_rows)


def _chunks(
    blocks: Iterable[Examples], size: int, settings: SourceSettings
) -> Iterator[tuple[Examples, Rows]]:
    limit = settings.limit
    for block in blocks:
        wanted = block[:limit]
        rows = wanted.rows(settings.keep_texts)
        for start in range(0, len(wanted), size):
            yield wanted[start : start + size], rows[start : start + size]
        if limit is not None and (limit := limit - len(wanted)) == 0:
            return
