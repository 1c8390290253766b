"""Reads a dump of the features topic. Unless the labels have a file of their own, its records hold them."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.selection import LABEL
from driftline.models.inputs.texts import is_blank, is_same_class, label_text, usual_labels
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.columns.spelling import NEVER
from driftline.pipeline.datasets.dumps.decoding import decoded, filled_times
from driftline.pipeline.datasets.dumps.messages import NO_TIMESTAMP, Messages
from driftline.pipeline.datasets.examples import Dataset, DecodedExamples, Examples
from driftline.pipeline.datasets.readers.table import listed, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping.event_time import EventTimes
from driftline.schemas.mapping.settings import EVENT_TIME, FieldMapping
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.records.debezium import UPDATE
from driftline.schemas.records.doubts import LabelDoubts
from driftline.schemas.records.paths import ABSENT

log = logging.getLogger(__name__)

_PROBED = 2_048  # messages, to see which of the configured fields the dump has


def read_dump(path: Path, messages: Messages, settings: SourceSettings) -> Dataset:
    mapping = _with_column_flags(settings)
    head, labels = list(islice(messages.numbered, _PROBED)), None
    if settings.label_file is None:
        first_fields = partial(messages.codec(mapping).features.fields, [message for _, message in head])
        operations, flattened, rows = first_fields(("op", "__op", "after"))
        if UPDATE in flattened or (UPDATE in operations and dict in map(type, rows)):
            return Dataset("", iter(()), is_both_inputs=True)
        labels = _OwnLabels(mapping, settings, first_fields)
        mapping = replace(mapping, stored_selection=labels.selection)
    options = {"id_required": labels is None, "one_topic": settings.is_both_inputs}
    codec = messages.codec(mapping, keep_texts=settings.needs_texts, **options)
    decode = partial(codec.features.with_fields, names=labels.fields if labels else ())
    batches = decoded(path, messages, chain(head, messages.numbered), decode)
    first = next(batches, None)
    if first is None:
        raise BadInputError("there are no rows of data. Check the file.")
    if not len(first[0].rows.keys):
        raise BadInputError("no field of its first records is a feature. Check --include and --exclude.")

    codec.features.doubts.warn(first[0].rows)
    has_ids, has_times = all(first[0].ids), bool((first[0].times != NO_TIMESTAMP).any())
    names = list(first[0].rows.names.values())
    parts = [messages.form, f"{len(names):,} feature{'s' * (len(names) > 1)} ({listed(names)})"]
    if labels:
        parts.append(f"label {shown(labels.fields[0])}")
    parts.append(("ids" if has_ids else "no ids") + (" and times" if has_times else " and no times"))
    return Dataset("; ".join(parts), _examples(path, chain([first], batches), labels, has_ids, has_times))


def _with_column_flags(settings: SourceSettings) -> FieldMapping:
    """In a dump, a column is a field."""
    mapping = replace(settings.mapping or FieldMapping(), time_zone=settings.time_zone)
    flagged = replace(
        mapping,
        time_field=settings.time_column or mapping.time_field,
        label_time_field=settings.label_time_column or mapping.label_time_field,
        time_format=settings.time_format or mapping.time_format,
        exclude=(*mapping.exclude, *settings.drop_columns),
        categorical=(*mapping.categorical, *settings.text_columns),
        numeric=(*mapping.numeric, *settings.number_columns),
    )
    if flagged == mapping or mapping.foreign:
        return flagged
    return replace(flagged, include=("*",))


def _examples(
    path: Path,
    batches: Iterator[tuple[FeatureBatch, list[list[Any]]]],
    own_labels: "_OwnLabels | None",
    has_ids: bool,
    has_times: bool,
) -> Iterator[Examples]:
    last, rows = NO_TIMESTAMP, 0
    for batch, fields in batches:
        times = filled_times(batch.times, last)
        last = int(times[-1])
        labels, label_times = own_labels.read(fields, times) if own_labels else ([None] * len(batch), None)
        # In a dump with ids, a record that has none shares its id with no other.
        ids = [row_id or f"#{row}" for row, row_id in enumerate(batch.ids, rows)] if has_ids else None
        rows += len(batch)
        yield DecodedExamples(
            np.empty((len(batch), 0)),
            labels,
            times=times if has_times else None,
            label_times=label_times if has_times else None,
            ids=ids,
            decoded=batch.rows,
        )
    if own_labels:
        own_labels.finish(path)


class _OwnLabels:
    """Reads the label, and its time, that a record of the features holds. `fields` names the two."""

    def __init__(
        self,
        mapping: FieldMapping,
        settings: SourceSettings,
        first_fields: Callable[[Sequence[str]], list[list[Any]]],
    ) -> None:
        configured, time_field = mapping.label_field or LABEL, mapping.label_time_field
        present = [name for name in (configured, LABEL) if set(map(_label, first_fields([name])[0])) - {None}]
        self.fields = [settings.label_column or (present or [configured])[0]]
        # The stream's own label field stays out of the features, whichever field is the label here.
        selection = mapping.selection
        self.selection = replace(selection, label=self.fields[0], reserved=(*selection.reserved, configured))
        self._constant = None  # the label of each record that has a label's time, if none has a label
        if time_field and time_field != (mapping.time_field or EVENT_TIME):
            if not (present or settings.label_column) and mapping.label_value:
                self.fields, self._constant = [time_field], label_text(mapping.label_value)
            self.fields += [time_field] * (not settings.delays_labels)
        self._times, self._doubts = EventTimes.of_labels(mapping), LabelDoubts(self.fields[0])
        self._default_label, self._missing = settings.default_label, _label(mapping.missing_label)
        self._count = self._without_time = 0

    def read(self, fields: list[list[Any]], times: Ints) -> tuple[list[str | None], Ints | None]:
        labels: list[str | None]
        if self._constant:
            labels = [
                None if time is ABSENT or is_blank(time) or _label(time) in {"0", *NEVER} else self._constant
                for time in fields[0]
            ]
        else:
            labels = [
                *(
                    usual_labels(fields[0])
                    or (self._missing if one is ABSENT else _label(one) for one in fields[0])
                )
            ]
        self._count += len(labels) - labels.count(None)
        self._doubts.warn(labels)
        if len(fields) == 1:
            return labels, None
        rows = list(compress(range(len(labels)), labels))
        values, label_times = [fields[1][row] for row in rows], times.copy()
        label_times[rows] = self._times.usual(values) or list(map(self._time, values))
        for row in np.flatnonzero(label_times < times).tolist():
            if is_same_class(labels[row], self._default_label):
                labels[row] = None  # no message reports it: the row gets it when its window ends
            else:
                self._without_time += bool(label_times[row] == NO_TIMESTAMP)
        return labels, np.maximum(label_times, times)

    def _time(self, value: Any) -> int:
        try:
            return NO_TIMESTAMP if _label(value) in NEVER else self._times.read(value, NO_TIMESTAMP)
        except BadRecordError:
            return NO_TIMESTAMP

    def finish(self, path: Path) -> None:
        if not self._count:
            log.warning(
                "%s: no record has a label in %s. Give the field to --label-column, or a dump of the labels to "
                "--label-file.",
                *(path, shown(self.fields[0])),
            )
        if self._without_time:
            log.warning(
                "%s: %d label(s) have no time in %s, and were given their row's.",
                *(path, self._without_time, shown(self.fields[-1])),
            )


def _label(value: Any) -> str | None:
    try:
        return None if value is ABSENT else label_text(value)
    except BadRecordError:
        return None
