"""Reads the rows of any source through the stream's decoder. Unless the labels have a file, its records hold them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.models.inputs.rows import MAX_FEATURES
from driftline.models.inputs.selection import LABEL, FeatureSelection
from driftline.models.inputs.texts import is_same_class
from driftline.pipeline.datasets.columns.column import as_text
from driftline.pipeline.datasets.columns.flags import distinct_names, file_mapping
from driftline.pipeline.datasets.columns.spelling import MISSING, NEVER
from driftline.pipeline.datasets.columns.typed import TypedColumns, label_flags
from driftline.pipeline.datasets.dumps.decoding import decoded, filled_times
from driftline.pipeline.datasets.dumps.messages import Messages
from driftline.pipeline.datasets.dumps.own_labels import BadRowError, OwnLabels
from driftline.pipeline.datasets.examples import Dataset, DecodedExamples, Examples
from driftline.pipeline.datasets.readers.table import Block, Kind, Sheet, check_width, listed, shown
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.records.debezium import UPDATE
from driftline.schemas.records.fields import FieldTree
from driftline.schemas.records.paths import ABSENT
from driftline.schemas.records.table import as_list
from driftline.schemas.records.times import NO_TIME

_NO_ROWS = "there are no rows of data. Check the file."


def read_sheet(sheet: Sheet, settings: SourceSettings) -> Dataset:
    if (first := next(sheet.blocks, None)) is None:
        raise BadInputError(_NO_ROWS)
    names = distinct_names(sheet.names)
    mapping = file_mapping(names, settings, partial(_is_label, first, settings.mapping))
    roles = {"id": mapping.id_field, "label": mapping.label_field, "time": mapping.time_field}
    columns = TypedColumns(
        sheet, names, roles | {"label time": mapping.label_time_field}, mapping, settings.missing
    )
    if not columns.features:
        remedy = (
            "--include needs the columns to have the stream's names"
            if mapping.include
            else "the column flags"
        )
        raise BadInputError(f"no column is left as a feature. Check the file and {remedy}.")
    check_width(len(columns.features), MAX_FEATURES)
    are_names = bool(mapping.label_field) and (columns.label.forced or columns.label.kind is Kind.TEXT)
    blocks = _examples(
        Messages(sheet.form, columns.batches(first), sheet.line_word), mapping, settings, True, are_names
    )
    blocks = (replace(block, names=list(block.rows().names.values())) for block in blocks)
    opening = next(blocks)
    return Dataset(f"{sheet.form}; {columns.summary()}", chain([opening], blocks), sheet.total_rows)


def _is_label(first: Block, mapping: FieldMapping | None, label: int, time: int) -> bool:
    """Whether the column says the --label-value, and only where the label has a time."""
    assert mapping is not None
    pairs = zip(*(as_text(first.columns[index]).to_pylist() for index in (label, time)), strict=True)
    times = {time.strip() for cell, time in pairs if is_same_class(cell, mapping.label_value)}
    return bool(times) and times.isdisjoint(MISSING | NEVER | {"0"})


def read_messages(messages: Messages, settings: SourceSettings) -> Dataset:
    if (head := next(messages.batches, None)) is None:
        raise BadInputError(_NO_ROWS)
    stream = settings.mapping or FieldMapping()
    decoder = messages.codec(stream).features
    batch = decoder.records(head[1])

    def values(name: str) -> list[object]:
        return [
            value
            for value in as_list(decoder.column(batch, name))
            if value is not ABSENT and value is not None
        ]

    may_be_both = settings.is_dump and settings.label_file is None
    if may_be_both and (
        UPDATE in values("__op") or (UPDATE in values("op") and dict in map(type, values("after")))
    ):
        return Dataset("", iter(()), is_both_inputs=True)
    labels = [name for name in dict.fromkeys((stream.label_field or LABEL, LABEL)) if values(name)]
    mapping = file_mapping(labels if settings.is_dump else _field_names(batch.records), settings, None)
    label = mapping.label_field or ""
    are_names = "categorical" in label_flags(mapping.selection, label) or set(map(type, values(label))) == {
        str
    }
    messages = replace(messages, batches=chain([head], messages.batches))
    first = next(blocks := _examples(messages, mapping, settings, not settings.is_dump, are_names))
    if not len(first.rows().keys):
        raise BadInputError("no field of its first records is a feature. Check --include and --exclude.")
    names = list(first.rows().names.values())
    parts = [messages.form, f"{len(names):,} feature{'s' * (len(names) > 1)} ({listed(names)})"]
    parts += [f"label {shown(label or mapping.label_time_field or '')}"] * (settings.label_file is None)
    parts.append(
        ("ids" if first.ids else "no ids") + (" and no times" if first.times is None else " and times")
    )
    return Dataset("; ".join(parts), chain([first], blocks))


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
    for (batch, records), lines in decoded(settings.source, messages, codec.features.with_records, is_strict):
        if not rows:
            has_ids, has_times = all(batch.ids), bool((batch.times != NO_TIME).any())
        try:
            if is_strict and mapping.time_field and NO_TIME in batch.times:
                raise BadRowError(
                    batch.times.argmin(), mapping.time_field, "the row has no time. Give it one, or remove it"
                )
            times = filled_times(batch.times, last)
            labels, label_times = (
                own_labels.read(records, times) if own_labels else ([None] * len(batch), None)
            )
        except BadRowError as error:
            row, field, problem = error.args
            raise BadInputError(
                f"{messages.line_word} {lines[row]}, column {shown(field)}: {problem}."
            ) from None
        # In a dump with ids, a record that has none shares its id with no other.
        ids = [row_id or f"#{row}" for row, row_id in enumerate(batch.ids, rows)] if has_ids else None
        last, rows = int(times[-1]), rows + len(batch)
        yield DecodedExamples(
            np.empty((len(batch), 0)),
            labels,
            times=times if has_times else None,
            label_times=label_times if has_times else None,
            ids=ids,
            decoded=batch.rows,
        )
    if not rows:
        raise BadInputError(_NO_ROWS)
    if own_labels:
        own_labels.finish()
