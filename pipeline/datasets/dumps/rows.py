"""Reads the rows of any source through the stream's decoder. Unless the labels have a file, its records hold them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.inputs.selection import LABEL, FeatureSelection
from driftline.models.inputs.texts import is_same_class
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.columns.column import as_strings
from driftline.pipeline.datasets.columns.flags import distinct_names, file_mapping
from driftline.pipeline.datasets.columns.spelling import MISSING, NEVER, may_mean_never
from driftline.pipeline.datasets.columns.typed import TypedColumns
from driftline.pipeline.datasets.dumps.own_labels import OwnLabels
from driftline.pipeline.datasets.examples import Dataset, Examples
from driftline.pipeline.datasets.readers.messages import Messages
from driftline.pipeline.datasets.readers.table import (
    TEXT,
    BadCellError,
    Sheet,
    cell_errors,
    check_width,
    listed,
)
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.connect import UPDATE
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import as_list
from driftline.schemas.records.times import NO_TIME

_NO_ROWS = "there are no rows of data. Check the file."


def read_sheet(sheet: Sheet, settings: SourceSettings) -> Dataset:
    if (first := next(sheet.blocks, None)) is None:
        raise BadInputError(_NO_ROWS)
    names, value = distinct_names(sheet.names), (settings.mapping or FieldMapping()).label_value

    def is_label(*columns: str) -> bool:
        """Whether the first column says the --label-value, and only where the second has a time."""
        pairs = zip(
            *(as_strings(first.columns[names.index(one)]).to_pylist() for one in columns), strict=True
        )
        times = {time.strip() for cell, time in pairs if is_same_class(cell, value)}
        return bool(times) and times.isdisjoint(MISSING | NEVER) and not any(map(may_mean_never, times))

    mapping = file_mapping(names, settings, is_label)
    columns = TypedColumns(sheet, names, mapping, settings)
    if not columns.features:
        cause = (
            "--include needs the columns to have the stream's names" if mapping.include else "Check the flags"
        )
        raise BadInputError(f"no column is left as a feature. {cause}.")
    check_width(len(columns.features), MAX_FEATURES)
    are_names = (label := columns.roles.get("label")) is not None and bool(label.forced or label.kind == TEXT)
    blocks = _examples(columns.messages(first), mapping, settings, True, are_names)
    blocks = map(columns.described, blocks)
    blocks = chain([next(blocks)], blocks)
    return Dataset(
        f"{sheet.form}; {columns.summary()}", blocks, sheet.total_rows, codes=mapping.selection.categorical
    )


def read_messages(messages: Messages, settings: SourceSettings) -> Dataset:
    if (head := next(messages.batches, None)) is None:
        raise BadInputError(_NO_ROWS)
    stream = settings.mapping or FieldMapping()
    batch = (decoder := messages.codec(stream).features).records(head[1])

    def values(name: str) -> list[object]:
        return [value for value in as_list(decoder.column(batch, name)) if value not in (ABSENT, None)]

    has_updates = UPDATE in values("__op") or (UPDATE in values("op") and dict in map(type, values("after")))
    if has_updates and settings.is_dump and settings.label_file is None:
        return Dataset("", iter(()), is_both_inputs=True)
    labels = [name for name in dict.fromkeys((stream.label_field or LABEL, LABEL)) if values(name)]
    mapping = file_mapping(labels if settings.is_dump else _field_names(batch.records), settings, None)
    label = mapping.label_field or ""
    are_names = label in mapping.selection.categorical or set(map(type, values(label))) == {str}
    messages = replace(messages, batches=chain([head], messages.batches))
    first = next(blocks := _examples(messages, mapping, settings, not settings.is_dump, are_names))
    if not len(first.rows().keys):
        raise BadInputError("no field of its first records is a feature. Check --include and --exclude.")
    names = list(first.rows().names.values())
    parts = [messages.form, f"{len(names):,} feature{'s' * (len(names) > 1)} ({listed(names)})"]
    parts += [f"label {listed([label or mapping.label_time_field or ''])}"] * (settings.label_file is None)
    parts.append(f"{'no ' * (not first.ids)}ids and {'no ' * (first.times is None)}times")
    return Dataset("; ".join(parts), chain([first], blocks), codes=mapping.selection.categorical)


def _field_names(records: Sequence[dict[str, object]]) -> list[str]:
    """Fields have no fixed order, so the last is the one that most records end in."""
    tree, names, ends = FieldTree(FeatureSelection()), dict[str, object](), Counter[str]()
    for record in records:
        with suppress(BadRecordError):
            names |= (fields := tree.flatten(record))
            ends.update(list(fields)[-1:])
    last = max(ends, key=ends.__getitem__, default=None)
    return sorted(names, key=lambda name: name == last) or [LABEL]


def _examples(
    messages: Messages, mapping: FieldMapping, settings: SourceSettings, is_strict: bool, are_names: bool
) -> Iterator[Examples]:
    """A file that `is_strict` is no dump of a topic, so a fault in it stops the run, and is no dead letter."""
    options = {"id_required": settings.label_file is not None, "one_topic": settings.is_both_inputs}
    codec = messages.codec(mapping, keep_texts=settings.needs_texts, **options)
    own_labels = OwnLabels(codec, settings, is_strict, are_names) if settings.label_file is None else None
    last, rows, has_ids, has_times = NO_TIME, 0, False, False
    for (batch, records), lines in messages.decoded(settings.source, codec.features.with_records, is_strict):
        if not rows:
            has_ids, has_times = all(batch.ids), bool((batch.times != NO_TIME).any())
        with cell_errors(messages.line_word, lines):
            if is_strict and mapping.time_field and NO_TIME in batch.times:
                problem = "the row has no time. Give it one, or remove it"
                raise BadCellError(batch.times.argmin(), mapping.time_field, problem)
            times = filled_times(batch.times, last)
            labels, dates = own_labels.read(records, times) if own_labels else ([None] * len(batch), None)
        # In a dump with ids, a record that has none shares its id with no other.
        ids = [row_id or f"#{row}" for row, row_id in enumerate(batch.ids, rows)] if has_ids else None
        last, rows = int(times[-1]), rows + len(batch)
        block = Examples(batch.rows, labels, ids=ids)
        yield replace(block, times=times, label_times=dates) if has_times else block
    if not rows:
        raise BadInputError(_NO_ROWS)
    if own_labels:
        own_labels.finish()


def filled_times(times: Ints, before: int) -> Ints:
    """A message with no time has that of the one above it, or at the top of a file that of the first with one."""
    if (is_known := times > NO_TIME).all():
        return times
    above = np.maximum.accumulate(np.where(is_known, np.arange(len(times)), -1))
    return np.where(above >= 0, times[above], before if before > NO_TIME else times[is_known.argmax()])
