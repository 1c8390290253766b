"""Works out from a sample how much a whole window of the stream will hold."""

from typing import NamedTuple

import numpy as np

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.entities.history import MOST_FEATURES
from driftline.pipeline.core.join.index import SETTLED, WAITING
from driftline.pipeline.core.join.joiner import BYTES_PER_CELL, BYTES_PER_ID, BYTES_PER_ROW, ROWS_SHARE
from driftline.pipeline.core.join.store.pager import fits_in_memory
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets import TARGETS
from driftline.pipeline.kafka.tools.check.joins import Joins
from driftline.pipeline.kafka.tools.check.sample import Sample

_LEAST_ROWS = 100
# A stored row's bytes, as a share of those that it counts for in memory. They are a little above what
# `make bench ONLY=disk` measures, since other rows may compress less.
_ON_DISK, _IN_KAFKA = 0.55, 0.4
_ID_IN_KAFKA = 20  # bytes


class Sizing(NamedTuple):
    """In the steady state, for all partitions together."""

    rate: float  # rows a second
    rows: float  # that wait
    ids: float  # that are remembered
    row_bytes: float  # what a row counts for
    held_share: float  # under --max-state-bytes
    needs_disk: bool

    @property
    def disk_bytes(self) -> float:
        return self.rows * self.row_bytes * _ON_DISK + self.ids * BYTES_PER_ID

    @property
    def kafka_bytes(self) -> float:
        """Of one replica, once compacted."""
        return self.rows * self.row_bytes * _IN_KAFKA + self.ids * _ID_IN_KAFKA


def size_of(rows: Sample, joins: Joins, settings: TaskSettings, target: str, tasks: int) -> Sizing | None:
    """For the default learner. None if the sample shows no rate."""
    if not (rate := _rate(rows)):
        return None
    sampled = sum(map(len, rows.batches))
    cells = (
        sum(len(batch.rows.keys) for batch in rows.batches) // sampled
        + len(settings.entities) * MOST_FEATURES
    )
    classes = np.array([2])
    saved = LearnerChoice(target=target).fresh().saved_size(classes, np.array([cells]))
    row_bytes = float(
        BYTES_PER_ROW + BYTES_PER_CELL * cells + 4 * np.max(TARGETS[target].sent_size(classes) + saved)
    )

    wait = float(settings.window)
    if settings.default_label is None and joins.delays:  # the sample may lack the labels of its last rows
        delays, times = np.clip(joins.delays, 0, settings.window), np.array(rows.times)
        share = min(joins.outcomes["joined"] / max(np.sum(times <= times.max() - np.median(delays)), 1), 1)
        wait = share * (delays.mean() + settings.label_settle) + (1 - share) * wait
    held = rate * settings.train_sample
    waiting, ids = min(held * wait, tasks * (settings.max_pending_rows or np.inf)), held * settings.window
    # The share of a limit that the rows settle at, once they outgrow it.
    room = tasks * (settings.max_state_bytes or np.inf) * ROWS_SHARE * 2 / 3
    held_share = min(room / max(waiting * row_bytes, 1), 1.0)
    waiting, ids = waiting * held_share, ids * held_share
    if settings.max_remembered_ids is not None:
        ids = min(ids, tasks * settings.max_remembered_ids)
    memory = tasks * settings.max_pending_bytes
    fits = fits_in_memory(WAITING, waiting, waiting * row_bytes, memory) and fits_in_memory(
        SETTLED, ids, 0, memory
    )
    return Sizing(1000 * rate, waiting, ids, row_bytes, held_share, not fits)


def _rate(rows: Sample) -> float:
    """Rows a millisecond. Partitions are sampled apart, and a few rows are misdated."""
    times, partitions, rate = np.array(rows.times), np.array(rows.in_partition), 0.0
    for own in (times[partitions == partition] for partition in np.unique(partitions)):
        first, last = np.percentile(own, [2, 98])
        rate += 0.96 * len(own) / (last - first) if last > first else 0
    return rate if len(times) >= _LEAST_ROWS else 0
