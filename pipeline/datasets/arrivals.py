"""A source, as the two inputs of a stream: feature rows, and labels that come later."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows, Value
from driftline.pipeline.datasets.builtin.catalogue import CATALOGUE, open_dataset
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.schedule import LabelSchedule
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.datasets.trust import Trust
from driftline.schemas.messages import FeatureBatch, LabelBatch
from driftline.schemas.records.doubts import entity_advice

if TYPE_CHECKING:
    from driftline.pipeline.datasets.dumps.labels import LabelFile

_NO_EXAMPLES = Examples(np.empty((0, 0)), [])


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
        dataset = self._open()
        if dataset.is_both_inputs:
            self._settings = settings = replace(settings, label_file=settings.source)
            dataset = self._open()
        label_file, first = self._open_labels(), next(dataset.blocks)
        for field in settings.mapping.entity_fields if settings.mapping else ():
            if field not in (names := list(first.rows().names.values())):
                some = ", ".join(repr(name[:40]) for name in names[:20])
                raise BadInputError(f"--entity {field!r} is no feature of the first rows. They have {some}.")
        self._unread: Iterable[Examples] | None = _limited(chain([first], dataset.blocks), settings.limit)
        self._unread_labels, self._sorted = label_file, None
        self.name, self.codes, self.notes = settings.source, dataset.codes, list[str]()
        self.total_rows = dataset.total_rows and min(dataset.total_rows, settings.limit or dataset.total_rows)
        # Which of these the source has of its own. The others are made up.
        self.has_ids, self.has_times = first.ids is not None, first.times is not None
        self.may_repeat_ids = self.has_ids
        self._merges = (
            self.has_times and not settings.delays_labels and bool(label_file and label_file.has_times)
        )
        self.has_label_times = self._merges or first.label_times is not None
        parts = [dataset.summary]
        if self.has_times:
            from driftline.pipeline.datasets.history import SortedRows  # which imports pyarrow

            self._sorted = rows = SortedRows(self._unread, settings)
            self.total_rows, self.has_ids = rows.rows, self.has_ids or rows.is_reordered
            parts += ["put in order of time"] * rows.is_reordered
        parts += [label_file.summary] if label_file else []
        self.description = f"Reading {self.name}: {'; '.join(parts)}"

    def _open(self) -> Dataset:
        if self._settings.topics is None:
            return open_dataset(self._settings)
        from driftline.pipeline.datasets.readers.files import read_file

        return read_file(Path(self._settings.source), self._settings)

    def _open_labels(self) -> "LabelFile | None":
        if self._settings.label_file is None:
            return None
        from driftline.pipeline.datasets.dumps.labels import LabelFile  # which imports pyarrow

        return LabelFile(self._settings)

    def __iter__(self) -> Iterator[Arrival]:
        """At its end, `notes` says why the figures of a run may not be trusted, and what could better them."""
        settings, limit = self._settings, self._settings.limit
        trust = Trust(settings)
        blocks = self._sorted or self._unread or _limited(self._open().blocks, limit)
        label_file = self._unread_labels or self._open_labels()
        self._unread = self._unread_labels = None
        if label_file and self._merges:
            arrivals = self._merged(blocks, label_file)
        else:
            arrivals = self._scheduled(label_file.attach(blocks, limit is None) if label_file else blocks)
        for arrival in arrivals:
            trust.observe(arrival.features, arrival.labels, arrival.examples.labels)
            yield arrival
        self.notes = [] if settings.source in CATALOGUE else trust.notes(self.has_times)
        if self.has_times and settings.mapping and not settings.mapping.entity_fields:
            self.notes += filter(None, [entity_advice(trust.first_rows())])

    def _scheduled(self, blocks: Iterable[Examples]) -> Iterator[Arrival]:
        """For rows that come with their labels."""
        schedule = LabelSchedule(self._settings.label_delay, self._settings.label_batch)
        for chunk, rows in self._chunks(blocks):
            prefix, first = self._settings.id_prefix, schedule.rows_sent
            ids = chunk.ids or [f"{prefix}{number}" for number in range(first, first + len(chunk))]
            times, labels = schedule.advance(chunk, ids)
            yield Arrival(FeatureBatch(ids, times, rows), labels.batch(), chunk)
        if rest := schedule.finish().batch():
            yield Arrival(FeatureBatch.empty(), rest, _NO_EXAMPLES)

    def _merged(self, blocks: Iterable[Examples], label_file: "LabelFile") -> Iterator[Arrival]:
        """For two dumps with times, which the task then joins as it would two topics."""
        is_whole = self._settings.limit is None
        label_file.sort(None if is_whole else {row_id for block in blocks for row_id in block.ids or ()})
        for chunk, rows in self._chunks(blocks):
            assert chunk.ids is not None and chunk.times is not None
            labels = label_file.until(int(chunk.times[-1]))
            yield Arrival(FeatureBatch(chunk.ids, chunk.times, rows), labels, chunk)
        for labels in label_file.rest():
            yield Arrival(FeatureBatch.empty(), labels, _NO_EXAMPLES)

    def _chunks(self, blocks: Iterable[Examples]) -> Iterator[tuple[Examples, Rows]]:
        for block in blocks:
            rows = block.rows(self._settings.keep_texts)
            for start in range(0, len(block), self._chunk_rows):
                span = slice(start, start + self._chunk_rows)
                yield block[span], rows[span]


def open_arrivals(settings: SourceSettings, chunk_rows: int = 4096) -> Arrivals:
    """Open a named data set or a file. An Arrival has up to `chunk_rows` rows; fewer if they are wide."""
    return Arrivals(settings, chunk_rows)


def _limited(blocks: Iterable[Examples], limit: int | None) -> Iterator[Examples]:
    for block in blocks:
        yield block[:limit]
        if limit is not None and (limit := limit - len(block)) <= 0:
            return
