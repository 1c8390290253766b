"""Gives rows and labels their event times, and holds each label back until it is due.

A label waits in two queues. It leaves the first at the row that --label-delay and --label-batch make it
follow, and takes that row's time. It leaves the second once a row with a later time has been sent: features
win a tie in the merge, so a label cannot go while more rows may come with its own time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from driftline.models.numeric.arrays import Ints
from driftline.pipeline.datasets.examples import Examples
from driftline.schemas.messages import Columns, LabelBatch

START_TIME = 1_767_225_600_000
_END = np.iinfo(np.int64).max


@dataclass(frozen=True, slots=True)
class Labels(Columns):
    """Labels with their rows' numbers. `due` is a row number in the first queue, and a time in the second."""

    due: Ints
    rows: Ints
    ids: NDArray[np.object_]
    texts: NDArray[np.object_]

    def in_order(self) -> Self:
        is_sorted = (self.due[1:] >= self.due[:-1]).all()
        return self if is_sorted else self.take(np.argsort(self.due, kind="stable"))

    def batch(self) -> LabelBatch:
        return LabelBatch(self.ids.tolist(), self.due, self.texts.tolist())


_NO_LABELS = Labels(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, object), np.empty(0, object))


class _LabelQueue:
    """Waiting labels, in sorted runs, so that a release does not sort again all that stay."""

    def __init__(self) -> None:
        self._runs: list[Labels] = []

    def hold(self, labels: Labels) -> None:
        self._runs.append(labels.in_order())

    def release(self, before: int) -> Labels:
        ready, waiting = [_NO_LABELS], []
        for run in self._runs:
            if cut := int(run.due.searchsorted(before)):
                ready.append(run[:cut])
            if cut < len(run.due):
                waiting.append(run[cut:] if cut else run)
        self._runs = waiting
        return Labels.concatenate(ready).in_order()


class LabelSchedule:
    def __init__(self, delay: int, batch: int) -> None:
        self.rows_sent = 0
        self._delay, self._batch = delay, batch
        self._by_row, self._by_time = _LabelQueue(), _LabelQueue()
        self._last_time: int | None = None  # None for a source without times

    def advance(self, block: Examples, row_ids: Sequence[str]) -> tuple[Ints, Labels]:
        """The times of the next rows, and the labels that arrive among them."""
        first = self.rows_sent
        self.rows_sent += len(block)
        rows = np.arange(first, self.rows_sent)
        ids, texts = np.fromiter(row_ids, object, len(rows)), np.fromiter(block.labels, object, len(rows))
        labelled: Any = np.not_equal(texts, np.array(None)) if None in block.labels else slice(None)
        if block.label_times is None:
            follows = (rows // self._batch + 1) * self._batch - 1 + self._delay
            self._by_row.hold(Labels(follows, rows, ids, texts)[labelled])
        else:
            self._by_time.hold(Labels(block.label_times, rows, ids, texts)[labelled])

        due = self._by_row.release(before=self.rows_sent)
        if block.times is None:
            labels_before = np.maximum(rows - self._delay, 0) // self._batch * self._batch
            return START_TIME + rows + labels_before, _stamped(due, rows_before=due.due + 1)
        self._by_time.hold(replace(due, due=block.times[due.due - first]))
        self._last_time = int(block.times[-1])
        return block.times, self._by_time.release(before=self._last_time)

    def finish(self) -> Labels:
        """The labels that were still held when the rows ended."""
        rest = self._by_row.release(before=_END)
        if self._last_time is None:
            return _stamped(rest, rows_before=self.rows_sent)
        self._by_time.hold(replace(rest, due=np.full_like(rest.due, self._last_time)))
        return self._by_time.release(before=_END)


def _stamped(labels: Labels, rows_before: Ints | int) -> Labels:
    """For a source without times: each message is 1 ms after the message before it, on either input."""
    return replace(labels, due=START_TIME + rows_before + labels.rows)
