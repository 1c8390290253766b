"""A learned row as bytes: all that is needed to learn it again exactly, whatever the format of the messages.

    schema (u8) | number, after, time, label time (i64) | is default (u8) | label size, cells (u32)
    the label in UTF-8 | the cells' keys (u64) | their values (f64)
    any number of lines, each: a tag and a size in bytes (u32) | numbers (f32), without trailing zeros

A line is one model's saved outputs or, beside challengers, its probabilities. All numbers are little-endian.
"""

import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.inputs.rows import Rows, starts_of
from driftline.models.numeric.arrays import Floats32, Ints
from driftline.models.storage.container import ArchiveError, NewerArchiveError
from driftline.pipeline.core.activity import Sent, Updates
from driftline.pipeline.core.outcomes import ModelOutputs, OutcomeBatch
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.core.status import ROW_OUTCOMES

_SCHEMA = 1
_HEAD = struct.Struct("<Bqqqq?II")
_LINE_HEAD = struct.Struct("<II")
_JOINED, _DEFAULTED = map(ROW_OUTCOMES.index, ("joined", "defaulted"))
_PROBABILITIES = "probabilities"  # in place of a layout of saved outputs


class TrainingRow(NamedTuple):
    number: int  # how many rows its partition had predicted before it
    after: int  # and before it was learned
    time: int
    label_time: int  # for a default label, the end of the row's window
    is_default: bool
    label: str
    cells: bytes  # the keys, then the values
    lines: bytes  # what the models said of it on arrival

    def is_labelled_in(self, ranges: Sequence[TimeRange]) -> bool:
        return not self.is_default and any(first <= self.label_time <= last for first, last in ranges)

    def line(self, tag: int) -> bytes:
        """Empty if that model said nothing about the row."""
        start, lines = 0, self.lines
        while start + _LINE_HEAD.size <= len(lines):
            found, size = _LINE_HEAD.unpack_from(lines, start)
            start += _LINE_HEAD.size + size
            if found == tag:
                return lines[start - size : start]
        return b""


def line_tag(name: str, layout: str) -> int:
    """Tells one model's saved outputs from another's, and from those of another release's layout."""
    return xxh32_intdigest(f"{name}/{layout}".encode())


def pack_training_rows(outcomes: OutcomeBatch) -> list[bytes | None]:
    """Per outcome its bytes, or None if it was not learned."""
    packed: list[bytes | None] = [None] * len(outcomes)
    updates = outcomes.updates
    learned = np.flatnonzero(updates.is_learned)
    facts = updates.numbers, updates.after, updates.times, updates.label_times, updates.is_default
    heads = zip(*(column[learned].tolist() for column in facts), strict=True)
    names = [name.encode() for name in outcomes.classes]
    labels = map(names.__getitem__, updates.labels[learned].tolist())
    blocks = [
        _tagged_lines(line_tag(name, layout), matrix[learned])
        for name, outputs in outcomes.outputs.items()
        for layout, matrix in (
            (outcomes.saved_layouts[name], outputs.saved),
            (_PROBABILITIES, outputs.probabilities),
        )
        if matrix.size
    ]
    rows = zip(learned.tolist(), heads, labels, pack_cells(outcomes.rows.take(learned)), *blocks, strict=True)
    for place, head, label, cells, *saved in rows:
        packed[place] = b"".join(
            (_HEAD.pack(_SCHEMA, *head, len(label), len(cells) // 16), label, cells, *saved)
        )
    return packed


def unpack_training_row(data: bytes) -> TrainingRow:
    if data[:1] > bytes([_SCHEMA]):
        raise NewerArchiveError(
            f"was written by a newer Driftline (an outcome has schema {data[0]}; this release reads {_SCHEMA})"
        )
    try:
        _, number, after, time, label_time, is_default, label_size, cell_count = _HEAD.unpack_from(data)
        cells_start = _HEAD.size + label_size
        saved_start = cells_start + 16 * cell_count
        label = data[_HEAD.size : cells_start].decode()
    except (struct.error, UnicodeError):
        raise ArchiveError("is damaged: an outcome's training data cannot be read") from None
    if saved_start > len(data) or after <= number:
        raise ArchiveError("is damaged: an outcome's training data contradicts itself")
    return TrainingRow(
        number, after, time, label_time, is_default, label, data[cells_start:saved_start], data[saved_start:]
    )


def outcome_batch(rows: Sequence[TrainingRow], learners: Mapping[str, Learner]) -> OutcomeBatch:
    """The rows as `ModelGroup.learn` takes them, for the models of these names."""
    labels, classes = number_labels([row.label for row in rows])
    numbers, after, times, label_times, is_default = (
        np.array([row[:5] for row in rows], np.int64).reshape(-1, 5).T
    )
    outcomes, nothing = np.where(is_default, _DEFAULTED, _JOINED), np.zeros((len(rows), 0), np.float32)

    def matrix(name: str, layout: str) -> Floats32:
        tag = line_tag(name, layout)
        return unpack_lines([row.line(tag) for row in rows])

    layouts = {name: learner.saved_layout for name, learner in learners.items()}
    return OutcomeBatch(
        updates=Updates(
            ids=np.zeros(len(rows), np.uint64),
            numbers=numbers,
            after=after,
            times=times,
            stream_times=label_times,
            outcomes=outcomes,
            labels=labels,
            previous=np.full(len(rows), -1),
            label_times=label_times,
            is_default=is_default != 0,
            is_learned=np.ones(len(rows), bool),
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
        details=[None] * len(rows),
    )


def number_labels(labels: Sequence[str | None]) -> tuple[Ints, list[str]]:
    """`Steps.label` and `Steps.names`. None stands for a predict step."""
    names = [label for label in dict.fromkeys(labels) if label is not None]
    numbers = {label: number for number, label in enumerate([None, *names], -1)}
    return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels)), names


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
    sizes = 4 * ((saved != 0) * np.arange(1, saved.shape[1] + 1, dtype=np.int32)).max(axis=1, initial=0)
    return [data[line * width : line * width + size] for line, size in enumerate(sizes.tolist())]


def unpack_lines(lines: Sequence[bytes]) -> Floats32:
    width = -(-max(map(len, lines), default=0) // 4)
    padded = bytearray().join([line.ljust(4 * width, b"\0") for line in lines])
    matrix = np.frombuffer(padded, np.float32).reshape(len(lines), width)
    if not np.isfinite(matrix).all():
        raise DriftlineError("An outcome's training data is damaged: it holds numbers that are not finite.")
    return matrix


def _tagged_lines(tag: int, saved: Floats32) -> list[bytes]:
    return [_LINE_HEAD.pack(tag, len(line)) + line for line in pack_lines(saved)]
