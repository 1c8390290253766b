"""Reads a dump of the labels topic, and places its labels among the rows."""

import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import LABEL, FeatureSelection
from driftline.pipeline.datasets.columns.flags import distinct_names
from driftline.pipeline.datasets.columns.typed import TypedColumns
from driftline.pipeline.datasets.dumps.rows import filled_times
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.history import sorted_labels
from driftline.pipeline.datasets.readers.files import errors_with_path, open_source
from driftline.pipeline.datasets.readers.table import Sheet
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping.settings import EVENT_TIME, ID, FieldMapping
from driftline.schemas.messages import LabelBatch
from driftline.schemas.records.times import NO_TIME

log = logging.getLogger(__name__)


class LabelFile:
    """It can be read once."""

    def __init__(self, settings: SourceSettings) -> None:
        self._path = path = Path(settings.label_file or "")
        mapping = settings.mapping or FieldMapping()
        mapping = replace(
            mapping,
            target=settings.target,
            time_format=settings.time_format or mapping.time_format,
            label_field=settings.label_column or mapping.label_field,
            label_time_field=settings.label_time_column or mapping.label_time_field,
        )
        with errors_with_path(path):
            own = SourceSettings(
                str(path), encoding=settings.encoding, may_be_one_column=bool(mapping.label_value)
            )
            messages = settings.topics("labels") if settings.topics else open_source(path, own)
            if isinstance(messages, Sheet):
                roles = replace(
                    mapping,
                    id_field=mapping.label_id_field or mapping.id_field or ID,
                    label_field=mapping.label_field or LABEL,
                    label_time_field=mapping.label_time_field or EVENT_TIME,
                    stored_selection=FeatureSelection(exclude=("*",)),
                )
                messages = TypedColumns(messages, distinct_names(messages.names), roles, own).messages()
                mapping = replace(mapping, stored_selection=mapping.selection)
            decode = messages.codec(mapping, one_topic=settings.is_both_inputs).decode_labels
            self._rest: Iterator[LabelBatch] = (one for one, _ in messages.decoded(str(path), decode, False))
            self._held = next(self._rest, LabelBatch.empty())
            if not self._held:
                raise BadInputError("there are no labels. Check --label-field, and that they are here.")
        self.has_times = bool((self._held.times > NO_TIME).any())
        self.summary = f"labels from {path} ({messages.form}, with{'' if self.has_times else ' no'} times)"

    def sort(self, ids: Container[str] | None) -> None:
        """By time, and with only the labels of these ids if they are given."""
        batches: Iterable[LabelBatch] = chain([self._held], self._rest)
        if ids is not None:
            batches = (batch.take(np.flatnonzero([one in ids for one in batch.ids])) for batch in batches)
        self._rest = sorted_labels(_with_times(batches))
        with errors_with_path(self._path):
            self._held = next(self._rest, LabelBatch.empty())

    def until(self, time: int) -> LabelBatch:
        """The sorted labels up to this time."""
        batches = [LabelBatch.empty()]
        while count := int(self._held.times.searchsorted(time, "right")):
            batches.append(self._held[:count])
            self._held = self._held[count:] or next(self._rest, LabelBatch.empty())
        return LabelBatch.concatenate(batches)

    def rest(self) -> Iterator[LabelBatch]:
        with errors_with_path(self._path):
            yield from filter(None, chain([self._held], self._rest))

    def attach(self, blocks: Iterable[Examples], is_whole: bool) -> Iterator[Examples]:
        """Give each row its id's first label. This is for dumps without times, and holds the labels in memory."""
        labels: dict[str, str] = {}
        for batch in self.rest():
            for row_id, label in zip(batch.ids, batch.labels, strict=True):
                labels.setdefault(row_id, label)
        for block in blocks:
            yield replace(block, labels=[labels.pop(row_id, None) for row_id in block.ids or ()])
        if labels and is_whole:
            path, first = self._path, next(iter(labels))
            log.warning("%s: %d label(s) have no row, such as that of the id %a.", path, len(labels), first)


def _with_times(batches: Iterable[LabelBatch]) -> Iterator[LabelBatch]:
    last = NO_TIME
    for batch in filter(None, batches):
        yield (batch := replace(batch, times=filled_times(batch.times, last)))
        last = int(batch.times[-1])
