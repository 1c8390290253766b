"""When the trainer publishes, and how far the partitions may run ahead of what it has published."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median_low
from typing import NamedTuple

from driftline.pipeline.core.history.training import TrainingRow

_LEAD_SHARE = 1 / 32
_LEAST_LEAD, _MOST_LEAD = 256, 32_768
_DELAY_SHARE = 0.1  # publishing may make a label later by this share of its own delay


class _Pace(NamedTuple):
    """What the trainer may spend on checkpoints."""

    time_share: float
    bytes_a_second: int
    least_seconds: float = 0.0


_AWAITED = _Pace(0.5, 64 << 20)  # partitions may be waiting
_STALE = _Pace(0.2, 16 << 20)  # the model is stale, by the measure of the labels' delay
_RELAXED = _Pace(0.02, 1 << 20, 5.0)


def allowed_lead(model_version: int, partitions: int) -> int:
    """Over a backlog, how many labels one partition may have joined that its model has not learned.

    A young model changes much with each label, and an old one little.
    """
    return max(8, min(max(int(model_version * _LEAD_SHARE), _LEAST_LEAD), _MOST_LEAD) // partitions)


class Pacing:
    """Checkpoints are large, and labels that come a month late gain nothing from one a second."""

    def __init__(
        self,
        labelled: Mapping[int, int],
        partitions: int,
        interval: int | None,
        is_awaited: bool,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        """`labelled` is the trainer's own count for each partition. `interval` is --publish-model."""
        self._labelled, self._partitions, self._interval = labelled, partitions, interval
        self._is_awaited, self._clock = is_awaited, clock
        self._published_labelled, self._published_at, self._seconds = dict(labelled), clock(), 0.0
        self._first_label_time: int | None = None  # of those that are learned and not published
        self._is_stale = False

    @property
    def age(self) -> float:
        """Seconds since the last checkpoint."""
        return self._clock() - self._published_at

    @property
    def has_news(self) -> bool:
        return self._labelled != self._published_labelled

    def learned(self, rows: Sequence[TrainingRow]) -> None:
        """The rows are in order of their labels' times."""
        if self._first_label_time is None:
            self._first_label_time = rows[0].label_time
        delay = median_low(row.label_time - row.time for row in rows)
        self._is_stale |= rows[-1].label_time - self._first_label_time >= _DELAY_SHARE * delay

    def is_due(self, model_version: int, checkpoint_bytes: int) -> bool:
        if not self.has_news:
            return False
        lead = max(
            count - self._published_labelled.get(number, 0) for number, count in self._labelled.items()
        )
        if self._is_awaited or 2 * lead >= allowed_lead(model_version, self._partitions):
            pace = _AWAITED
        elif self._interval is not None:
            return self.age >= self._interval / 1000
        else:
            pace = _STALE if self._is_stale else _RELAXED
        return self.age >= max(
            self._seconds / pace.time_share, checkpoint_bytes / pace.bytes_a_second, pace.least_seconds
        )

    def published(self, seconds: float) -> None:
        """A checkpoint was started just now, which took this much CPU time."""
        self._published_labelled, self._published_at = dict(self._labelled), self._clock() - seconds
        self._seconds, self._first_label_time, self._is_stale = seconds, None, False
