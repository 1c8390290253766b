"""Reads a dump of the labels topic, and places its labels among the rows."""

import logging
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np

from driftline.models.errors import BadInputError
from driftline.pipeline.datasets.dumps.decoding import decoded, dump_codec
from driftline.pipeline.datasets.dumps.messages import NO_TIMESTAMP
from driftline.pipeline.datasets.examples import Examples
from driftline.pipeline.datasets.readers.files import errors_with_path, open_messages
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import LabelBatch

log = logging.getLogger(__name__)


class LabelFile:
    """It can be read once."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        self._path, self._reached = path, NO_TIMESTAMP
        mapping = settings.mapping or FieldMapping()
        mapping = replace(
            mapping,
            time_format=settings.time_format or mapping.time_format,
            label_field=settings.label_column or mapping.label_field,
            label_time_field=settings.label_time_column or mapping.label_time_field,
        )
        with errors_with_path(path):
            messages = open_messages(path, SourceSettings(str(path), encoding=settings.encoding))
            codec = dump_codec(messages, mapping, one_topic=path.resolve() == Path(settings.source).resolve())
            self._rest: Iterator[LabelBatch] = (
                batch for batch, _ in decoded(path, messages, messages.numbered, codec.decode_labels)
            )
            self._held = next(self._rest, LabelBatch.empty())
            if not self._held:
                raise BadInputError("there are no labels. Check the file, and --label-field.")
        self.has_times = bool((self._held.times != NO_TIMESTAMP).any())
        self.summary = f"labels from {path} ({messages.form}, with{'' if self.has_times else ' no'} times)"

    def keep_only(self, ids: Container[str]) -> None:
        """Leave out the labels of all other ids."""
        batches = chain([self._held], self._rest)
        self._rest = filter(
            None, (batch.take(np.flatnonzero([one in ids for one in batch.ids])) for batch in batches)
        )
        with errors_with_path(self._path):
            self._held = next(self._rest, LabelBatch.empty())

    def until(self, time: int | None) -> LabelBatch:
        """The next labels, read on until they are well past this time. With None, one more batch of them."""
        batches = [LabelBatch.empty()]
        with errors_with_path(self._path):
            while self._held and (len(batches) == 1 if time is None else self._reached <= time):
                batches.append(self._held)
                self._reached = int(np.median(self._held.times))
                self._held = next(self._rest, LabelBatch.empty())
        return LabelBatch.concatenate(batches)

    def rest(self) -> Iterator[LabelBatch]:
        while self._held:
            yield self.until(None)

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
