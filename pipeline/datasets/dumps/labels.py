"""Reads a dump of the labels topic, and places its labels among the rows."""

import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.dumps.decoding import decoded, filled_times
from driftline.pipeline.datasets.dumps.messages import NO_TIMESTAMP
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.history import sorted_labels
from driftline.pipeline.datasets.readers.files import errors_with_path, open_messages
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import LabelBatch

log = logging.getLogger(__name__)


class LabelFile:
    """It can be read once."""

    def __init__(self, settings: SourceSettings) -> None:
        self._path = path = Path(settings.label_file or "")
        mapping = settings.mapping or FieldMapping()
        mapping = replace(
            mapping,
            time_format=settings.time_format or mapping.time_format,
            label_field=settings.label_column or mapping.label_field,
            label_time_field=settings.label_time_column or mapping.label_time_field,
        )
        with errors_with_path(path):
            if settings.topics:
                messages = settings.topics("labels")
            else:
                messages = open_messages(path, SourceSettings(str(path), encoding=settings.encoding))
            codec = messages.codec(mapping, one_topic=settings.is_both_inputs)
            self._rest: Iterator[LabelBatch] = decoded(path, messages, messages.numbered, codec.decode_labels)
            self._held = next(self._rest, LabelBatch.empty())
            if not self._held:
                raise BadInputError(
                    "there are no labels. Check --label-field, and that this is where they are."
                )
        self.has_times = bool((self._held.times > NO_TIMESTAMP).any())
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
        for row_id, label in chain.from_iterable(
            zip(one.ids, one.labels, strict=True) for one in self.rest()
        ):
            labels.setdefault(row_id, label)
        for block in blocks:
            yield replace(block, labels=[labels.pop(row_id, None) for row_id in block.ids or ()])
        if labels and is_whole:
            log.warning(
                "%s: %d label(s) have no row, such as that of the id %a.",
                self._path,
                len(labels),
                next(iter(labels)),
            )


def _with_times(batches: Iterable[LabelBatch]) -> Iterator[LabelBatch]:
    last = NO_TIMESTAMP
    for batch in filter(None, batches):
        times = filled_times(batch.times, last)
        last = int(times[-1])
        yield replace(batch, times=times)
