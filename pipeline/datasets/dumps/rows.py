"""Reads a dump of the features topic. Unless the labels have a file of their own, its records hold them."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import Rows, Value
from driftline.models.numeric.arrays import Ints
from driftline.models.records.selection import LABEL
from driftline.pipeline.datasets.dumps.decoding import decoded, dump_codec, kept
from driftline.pipeline.datasets.dumps.messages import NO_TIMESTAMP, Messages
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.readers.table import listed, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.codec import Codec
from driftline.schemas.mapping.settings import EVENT_TIME, FieldMapping
from driftline.schemas.messages import FeatureBatch, PlainMessage

log = logging.getLogger(__name__)

_PROBED = 2_048  # messages, to see which of the configured fields the dump has


@dataclass(frozen=True, slots=True, kw_only=True)
class DecodedExamples(Examples):
    """Examples whose cells a decoder has made already."""

    decoded: Rows

    def __getitem__(self, span: slice) -> "Examples":
        return replace(Examples.__getitem__(self, span), decoded=self.decoded[span])  # type: ignore[call-arg]

    def rows(self, keep_texts: bool = False) -> Rows:
        return self.decoded

    def records(self) -> list[dict[str, Value]]:
        return self.decoded.records()


def read_dump(path: Path, messages: Messages, settings: SourceSettings) -> Dataset:
    mapping = _with_column_flags(settings)
    head = list(islice(messages.numbered, _PROBED))
    labels = None
    if settings.label_file is None:
        labels = _OwnLabels(messages, mapping, settings, [message for _, message in head])
        mapping = replace(mapping, stored_selection=labels.selection)
    # `replay` and `demo` have no mapping, and need the texts to send the rows as records.
    keep_texts = settings.keep_texts or not settings.mapping
    codec = dump_codec(messages, mapping, keep_texts=keep_texts, id_required=labels is None)
    batches = decoded(path, messages, chain(head, messages.numbered), codec.decode_features)
    first = next(batches, None)
    if first is None:
        raise BadInputError("there are no rows of data. Check the file.")
    if not len(first[0].rows.keys):
        raise BadInputError("no field of its first records is a feature. Check --include and --exclude.")

    has_ids, has_times = all(first[0].ids), bool((first[0].times != NO_TIMESTAMP).any())
    names = list(first[0].rows.names.values())
    parts = [messages.form, f"{len(names):,} feature{'s' * (len(names) > 1)} ({listed(names)})"]
    if labels:
        parts.append(f"label {shown(labels.field)}")
    parts.append(("ids" if has_ids else "no ids") + (" and times" if has_times else " and no times"))
    return Dataset("; ".join(parts), _examples(path, chain([first], batches), labels, has_ids, has_times))


def _with_column_flags(settings: SourceSettings) -> FieldMapping:
    """In a dump, a column is a field."""
    mapping = settings.mapping or FieldMapping()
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
    batches: Iterator[tuple[FeatureBatch, list[PlainMessage]]],
    own_labels: "_OwnLabels | None",
    has_ids: bool,
    has_times: bool,
) -> Iterator[Examples]:
    latest, out_of_order, rows = NO_TIMESTAMP, 0, 0
    for batch, messages in batches:
        times = None
        if has_times:
            latest = max(latest, int(batch.times[(batch.times != NO_TIMESTAMP).argmax()]))
            so_far = np.maximum(np.maximum.accumulate(batch.times), latest)
            times = np.where(batch.times == NO_TIMESTAMP, so_far, batch.times)
            latest, out_of_order = int(so_far[-1]), out_of_order + int((times < so_far - 60_000).sum())
        labels, label_times = own_labels.read(messages, times) if own_labels else ([None] * len(batch), None)
        # In a dump with ids, a record that has none shares its id with no other.
        ids = [row_id or f"#{row}" for row, row_id in enumerate(batch.ids, rows)] if has_ids else None
        rows += len(batch)
        yield DecodedExamples(
            np.empty((len(batch), 0)),
            labels,
            times=times,
            label_times=label_times,
            ids=ids,
            decoded=batch.rows,
        )
    if 100 * out_of_order > rows:
        log.warning(
            "%s: %d rows are over a minute older than one above them, so labels may miss their rows or come before "
            "their time. A dump of several partitions needs sorting by time.",
            *(path, out_of_order),
        )
    if own_labels:
        own_labels.finish(path)


class _OwnLabels:
    """Reads the label, and its time, that a record of the features holds."""

    def __init__(
        self,
        messages: Messages,
        mapping: FieldMapping,
        settings: SourceSettings,
        head: Sequence[PlainMessage],
    ) -> None:
        self._messages, self._default_label = messages, settings.default_label
        # Ids and times come from the rows, and --label-value is about messages that this file does not have.
        self._mapping = replace(
            mapping, label_id_field="@key", label_value=None, time_field=None, label_time_field=None
        )
        configured = mapping.label_field or LABEL
        present = [name for name in (configured, LABEL) if self._codec(name).decode_labels(_keyed(head))[0]]
        self.field = settings.label_column or (present or [configured])[0]
        # The stream's own label field stays out of the features, whichever field is the label here.
        selection = mapping.selection
        self.selection = replace(selection, label=self.field, reserved=(*selection.reserved, configured))
        self._untimed, self._timed = self._codec(self.field), None
        if (
            mapping.label_time_field not in (None, mapping.time_field or EVENT_TIME)
            and not settings.delays_labels
        ):
            self._timed = self._codec(self.field, mapping.label_time_field)
        self._time_field = mapping.label_time_field
        self._count = self._without_time = 0

    def _codec(self, field: str, time_field: str | None = None) -> Codec:
        mapping = replace(self._mapping, label_field=field, label_time_field=time_field)
        return dump_codec(self._messages, mapping, one_topic=True)

    def read(
        self, messages: Sequence[PlainMessage], times: Ints | None
    ) -> tuple[list[str | None], Ints | None]:
        keyed, labels = _keyed(messages), np.empty(len(messages), object)
        batch, rejections = self._untimed.decode_labels(keyed)
        labelled = kept(len(keyed), rejections)
        labels[labelled] = batch.labels
        self._count += len(batch)
        if self._timed is None or times is None:
            return labels.tolist(), None
        batch, rejections = self._timed.decode_labels([keyed[row] for row in labelled])
        label_times = np.full(len(keyed), NO_TIMESTAMP)
        label_times[labelled[kept(len(labelled), rejections)]] = batch.times
        labels[(label_times == NO_TIMESTAMP) & (labels == self._default_label)] = None
        self._without_time += int(
            np.count_nonzero((label_times == NO_TIMESTAMP) & np.not_equal(labels, np.array(None)))
        )
        return labels.tolist(), np.maximum(label_times, times)

    def finish(self, path: Path) -> None:
        if not self._count:
            log.warning(
                "%s: no record has a label in %s. Give the field to --label-column, or a dump of the labels to "
                "--label-file.",
                *(path, shown(self.field)),
            )
        if self._without_time:
            log.warning(
                "%s: %d label(s) have no time in %s, and were given their row's.",
                *(path, self._without_time, shown(self._time_field or "")),
            )


def _keyed(messages: Sequence[PlainMessage]) -> list[PlainMessage]:
    """With a key to serve as the id that the decoder asks for, and no timestamp to be taken for the label's."""
    return [PlainMessage(message.data, b"-", message.header_list, NO_TIMESTAMP) for message in messages]
