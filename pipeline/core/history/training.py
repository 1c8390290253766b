"""A row and a label for it, as bytes: all that is needed to learn it again exactly, whatever the messages' format.

    schema (u8) | number, after, time, label time (i64) | is default (u8) | label size, cells (u32)
    from schema 2 on: the id's hash (u64) | stream time (i64) | settles (u8) | previous label's size, or -1 (i32)
    the label and the previous one in UTF-8 | the cells' keys (u64) | their values (f64)
    any number of lines, each: a tag and a size in bytes (u32) | numbers (f32), without trailing zeros

A line is one model's saved outputs or, beside challengers, its probabilities. All numbers are little-endian.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.storage.container import ArchiveError, NewerArchiveError
from driftline.pipeline.core.activity import STILL_WAITS, Sent, Updates
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.core.status import ROW_OUTCOMES
from driftline.pipeline.core.targets import TARGETS, Target, target_of
from driftline.schemas.byte_strings import ByteStrings, joined

_SCHEMA = 2
_HEAD = struct.Struct("<Bqqqq?II")
_HEAD_SINCE_2 = struct.Struct("<Qq?i")
_BOTH_HEADS = np.dtype("u1, <i8, <i8, <i8, <i8, ?, <u4, <u4, <u8, <i8, ?, <i4")
_LINE_HEAD = struct.Struct("<II")
_JOINED, _DEFAULTED = map(ROW_OUTCOMES.index, ("joined", "defaulted"))
_PROBABILITIES = "probabilities"  # in place of a layout of saved outputs


class TrainingRow(NamedTuple):
    number: int  # how many rows its partition had predicted before it
    after: int  # how many it had predicted when this row was learned
    time: int
    label_time: int  # for a default label, the time at which it fell due
    is_default: bool
    label: str
    cells: bytes  # the keys, then the values
    lines: bytes  # what the models said of it on arrival
    id_hash: int = 0
    stream_time: int = MIN_STREAM_TIME
    settles: bool = True  # otherwise the label is provisional
    previous: str | None = None  # the row's provisional label until now

    @property
    def learned_at(self) -> int:
        """An event time by which the updates of several partitions can be sorted, with each row's in order."""
        return max(self.label_time, self.stream_time) if self.settles else self.stream_time

    def is_taken_by(self, learner: Learner) -> bool:
        return self.label != self.previous if learner.revises else self.settles

    def is_labelled_in(self, ranges: Sequence[TimeRange], defaults: bool = False) -> bool:
        """A default label counts only with `defaults`."""
        in_ranges = any(first <= self.label_time <= last for first, last in ranges)
        return in_ranges and (defaults or not self.is_default)

    def line(self, tag: int) -> bytes:
        """Empty if that model said nothing about the row."""
        start, lines = 0, self.lines
        while start + _LINE_HEAD.size <= len(lines):
            found, size = _LINE_HEAD.unpack_from(lines, start)
            start += _LINE_HEAD.size + size
            if found == tag:
                return lines[start - size : start]
        return b""


class Omissions:
    """Leaves updates out of a history. A later revision then replaces the label that its row really has."""

    def __init__(self) -> None:
        self._held: dict[int, str | None] = {}  # by id, for the rows whose latest update was left out

    def apply(self, row: TrainingRow, is_left_out: bool) -> TrainingRow | None:
        previous = self._held.pop(row.id_hash, row.previous)
        if is_left_out:
            if not row.settles:
                self._held[row.id_hash] = previous
            return None
        # A default that was left out stays so when its row settles.
        return row if row.is_default or previous == row.previous else row._replace(previous=previous)


def without(
    rows: Iterable[TrainingRow], ranges: Sequence[TimeRange], defaults: bool = False
) -> Iterator[TrainingRow]:
    """The rows but for those that are labelled in these ranges."""
    omissions = Omissions()
    return filter(None, (omissions.apply(row, row.is_labelled_in(ranges, defaults)) for row in rows))


def line_tag(name: str, layout: str) -> int:
    """Tells one model's saved outputs from another's, and from those of another release's layout."""
    return xxh32_intdigest(f"{name}/{layout}".encode())


def pack_training_rows(outcomes: OutcomeBatch) -> ByteStrings:
    """Per outcome its bytes, which are empty if it was not learned."""
    updates, rows = outcomes.updates, outcomes.rows
    labels, previous = (_label_texts(one, outcomes) for one in (updates.labels, updates.previous))
    heads = np.rec.fromarrays(
        [
            np.full(len(updates), _SCHEMA),
            *(updates.numbers, updates.after, updates.times, updates.label_times, updates.is_default),
            *(labels.lengths, np.diff(rows.starts), updates.ids, updates.stream_times, updates.settles),
            np.where(updates.previous == NONE, -1, previous.lengths),
        ],
        _BOTH_HEADS,
    )
    columns = [ByteStrings.of_lines(np.asarray(heads)), labels, previous, *_keys_and_values(rows)]
    for name, outputs in outcomes.outputs.items():
        for layout, matrix in zip((outcomes.saved_layouts[name], _PROBABILITIES), outputs, strict=True):
            if matrix.size:
                lines = pack_lines(matrix)
                columns += [
                    ByteStrings.of_lines((line_tag(name, layout) | lines.lengths << 32).astype("<i8")),
                    lines,
                ]
    return joined(*(column.where(updates.is_learned) for column in columns))


def _label_texts(labels: Ints, outcomes: OutcomeBatch) -> ByteStrings:
    column = TARGETS[outcomes.target].categorical(labels, outcomes.classes)
    return column.written(lambda value: b"" if value is None else str(value).encode())


def unpack_training_row(data: bytes) -> TrainingRow:
    if data[:1] > bytes([_SCHEMA]):
        raise NewerArchiveError(
            f"was written by a newer Driftline (an outcome has schema {data[0]}; this release reads {_SCHEMA})"
        )
    try:
        schema, number, after, time, label_time, is_default, label_size, cell_count = _HEAD.unpack_from(data)
        label_start, (id_hash, stream_time, settles, previous_size) = _HEAD.size, (0, label_time, True, -1)
        if schema >= 2:
            id_hash, stream_time, settles, previous_size = _HEAD_SINCE_2.unpack_from(data, _HEAD.size)
            label_start += _HEAD_SINCE_2.size
        cells_start = label_start + label_size + max(previous_size, 0)
        saved_start = cells_start + 16 * cell_count
        label = data[label_start : label_start + label_size].decode()
        previous = data[label_start + label_size : cells_start].decode() if previous_size >= 0 else None
    except (struct.error, UnicodeError):
        raise ArchiveError("is damaged: an outcome's training data cannot be read") from None
    if saved_start > len(data) or after <= number:
        raise ArchiveError("is damaged: an outcome's training data contradicts itself")
    cells, lines = data[cells_start:saved_start], data[saved_start:]
    return TrainingRow(
        number,
        after,
        time,
        label_time,
        is_default,
        label,
        cells,
        lines,
        id_hash,
        stream_time,
        settles,
        previous,
    )


def outcome_batch(rows: Sequence[TrainingRow], learners: Mapping[str, Learner]) -> OutcomeBatch:
    """The rows as `ModelGroup.learn` takes them, for the models of these names."""
    target = target_of(next(iter(learners.values())))
    labels, previous, classes = encoded_labels(
        target, [row.label for row in rows], [row.previous for row in rows]
    )
    facts = np.array([(*row[:5], row.stream_time, row.settles) for row in rows], np.int64).reshape(-1, 7)
    numbers, after, times, label_times, is_default, stream_times, settles = facts.T
    outcomes = np.where(settles, np.where(is_default, _DEFAULTED, _JOINED), STILL_WAITS)
    nothing = np.zeros((len(rows), 0), np.float32)

    def matrix(name: str, layout: str) -> Floats32:
        tag = line_tag(name, layout)
        return unpack_lines([row.line(tag) for row in rows])

    layouts = {name: learner.saved_layout for name, learner in learners.items()}
    return OutcomeBatch(
        updates=Updates(
            ids=np.array([row.id_hash for row in rows], np.uint64),
            numbers=numbers,
            after=after,
            times=times,
            stream_times=stream_times,
            outcomes=outcomes,
            labels=labels,
            previous=previous,
            label_times=label_times,
            is_default=is_default != 0,
            is_learned=np.ones(len(rows), bool),
            is_scored=settles != 0,
        ),
        sent=Sent(np.full(len(rows), -1), nothing),
        classes=classes,
        rows=unpack_cells([row.cells for row in rows]),
        outputs={
            name: ModelOutputs(
                matrix(name, layout), matrix(name, _PROBABILITIES) if len(layouts) > 1 else nothing
            )
            for name, layout in layouts.items()
        },
        saved_layouts=layouts,
        packed_details=[b""] * len(rows),
        target=target.name,
    )


def encoded_labels(
    target: Target, labels: Sequence[str | None], previous: Sequence[str | None]
) -> tuple[Ints, Ints, list[str]]:
    """`Steps.label`, `Steps.previous` and `Steps.names`. None stands for a predict step, or for no revision."""
    classes = Classes()
    return target.encode_optional(labels, classes), target.encode_optional(previous, classes), list(classes)


def pack_cells(rows: Rows) -> ByteStrings:
    return joined(*_keys_and_values(rows))


def _keys_and_values(rows: Rows) -> list[ByteStrings]:
    return [ByteStrings.of_items(items, rows.starts) for items in (rows.keys, rows.values)]


def unpack_cells(cells: Sequence[bytes]) -> Rows:
    both = ByteStrings.of(cells)
    half = both.lengths // 2
    keys, starts = both.cut(half).items(np.uint64)
    return Rows(starts, keys, both.cut(half, skipping=half).items(np.float64)[0])


def pack_lines(saved: Floats32) -> ByteStrings:
    """Each line without its trailing zeros, so that its bytes do not depend on the batch that it was in."""
    is_used = np.column_stack([saved[:, ::-1] != 0, np.ones(len(saved), bool)])
    return ByteStrings.of_lines(saved).cut(4 * (saved.shape[1] - is_used.argmax(axis=1)))


def unpack_lines(lines: Sequence[bytes]) -> Floats32:
    matrix = ByteStrings.of(lines).lines(np.float32)
    if not np.isfinite(matrix).all():
        raise DriftlineError("An outcome's training data is damaged: it holds numbers that are not finite.")
    return matrix
