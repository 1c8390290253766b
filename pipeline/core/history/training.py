"""A row and a label for it, as bytes: all that is needed to learn it again exactly, whatever the messages' format.

    schema (u8) | number, after, time, label time (i64) | is default (u8) | label size, cells (u32)
    from schema 2 on: the id's hash (u64) | stream time (i64) | settles (u8) | previous label's size, or -1 (i32)
    the label and the previous one in UTF-8 | the cells' keys (u64) | their values (f64)
    any number of lines, each: a tag and a size in bytes (u32) | numbers (f32), without trailing zeros

A line is one model's saved outputs or, beside challengers, its probabilities. All numbers are little-endian.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import Rows, starts_of
from driftline.models.numeric.arrays import Floats32, Ints, Records
from driftline.models.storage.container import ArchiveError, NewerArchiveError
from driftline.pipeline.core.activity import STILL_WAITS, Sent, Updates
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.core.status import ROW_OUTCOMES
from driftline.pipeline.core.targets import TARGETS, Target, target_of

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


def pack_training_rows(outcomes: OutcomeBatch) -> list[bytes]:
    """Per outcome its bytes, which are empty if it was not learned."""
    learned = np.flatnonzero(outcomes.updates.is_learned)
    updates, rows = outcomes.updates.take(learned), outcomes.rows.take(learned)
    labels, label_sizes = _label_texts(updates.labels, outcomes)
    previous, previous_sizes = _label_texts(updates.previous, outcomes)
    heads = np.rec.fromarrays(
        [
            np.full(len(learned), _SCHEMA),
            *(updates.numbers, updates.after, updates.times, updates.label_times, updates.is_default),
            *(
                label_sizes,
                np.diff(rows.starts),
                updates.ids,
                updates.stream_times,
                updates.settles,
                previous_sizes,
            ),
        ],
        _BOTH_HEADS,
    )
    pieces = [_each_as_bytes(heads), labels, previous, pack_cells(rows)]
    for name, outputs in outcomes.outputs.items():
        for layout, matrix in (
            (outcomes.saved_layouts[name], outputs.saved),
            (_PROBABILITIES, outputs.probabilities),
        ):
            if matrix.size:
                lines = pack_lines(matrix[learned])
                pieces += [map(_LINE_HEAD.pack, repeat(line_tag(name, layout)), map(len, lines)), lines]
    packed = np.full(len(outcomes), b"", object)
    packed[learned] = np.fromiter(map(b"".join, zip(*pieces, strict=True)), object)
    return list(packed)


def _label_texts(labels: Ints, outcomes: OutcomeBatch) -> tuple[Iterable[bytes], Ints]:
    """Each label in UTF-8, and its size, which is -1 for none."""
    distinct, places = np.unique(labels, return_inverse=True)
    values = TARGETS[outcomes.target].values(distinct, outcomes.classes)
    texts = [b"" if value is None else str(value).encode() for value in values]
    sizes = np.where(distinct == NONE, -1, np.fromiter(map(len, texts), np.int64))
    return map(texts.__getitem__, places.tolist()), sizes[places]


def _each_as_bytes(records: Records) -> Iterable[bytes]:
    items: list[bytes] = np.frombuffer(records.tobytes(), f"V{records.itemsize}").tolist()
    return items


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


def pack_cells(rows: Rows) -> list[bytes]:
    keys, values, starts = rows.keys.tobytes(), rows.values.tobytes(), (rows.starts * 8).tolist()
    return [keys[span] + values[span] for span in map(slice, starts, starts[1:])]


def unpack_cells(cells: Sequence[bytes]) -> Rows:
    return Rows(
        starts_of([len(row) // 16 for row in cells]),
        np.frombuffer(bytearray().join([row[: len(row) // 2] for row in cells]), np.uint64),
        np.frombuffer(bytearray().join([row[len(row) // 2 :] for row in cells]), np.float64),
    )


def pack_lines(saved: Floats32) -> list[bytes]:
    """Each line without its trailing zeros, so that its bytes do not depend on the batch that it was in."""
    data, width = saved.tobytes(), 4 * saved.shape[1]
    is_used = np.column_stack([saved[:, ::-1] != 0, np.ones(len(saved), bool)])
    starts = width * np.arange(len(saved))
    ends = starts + width - 4 * is_used.argmax(axis=1)
    return list(map(data.__getitem__, map(slice, starts.tolist(), ends.tolist())))


def unpack_lines(lines: Sequence[bytes]) -> Floats32:
    width = -(-max(map(len, lines), default=0) // 4)
    padded = bytearray().join([line.ljust(4 * width, b"\0") for line in lines])
    matrix = np.frombuffer(padded, np.float32).reshape(len(lines), width)
    if not np.isfinite(matrix).all():
        raise DriftlineError("An outcome's training data is damaged: it holds numbers that are not finite.")
    return matrix
