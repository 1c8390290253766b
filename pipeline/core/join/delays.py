"""How long reports take, estimated from those that have come so far.

Young rows can show only short delays. So, as in a life table, each range of ages has a rate of its own: the reports
that came at those ages, over the rows that have lived through them. Ages that few rows have reached take their
rate from an exponential tail. Ages are in stream time.
"""

from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME
from driftline.pipeline.core.status import MAX_COUNT

# The ranges of ages, in milliseconds: four to each doubling.
EDGES = np.unique(np.append(0, np.round(2 ** (np.arange(241) / 4))))
RANGES = len(EDGES) - 1
QUANTILES = 1_024
LEAST_REPORTS = 5  # for an estimate

_POINTS = (np.arange(4) + 0.5) / 4  # within a range
_MOST_MARKS = 512
_MARKS_PER_DOUBLING = 12
_REPORTS_KEPT = 200  # older reports count half after each window, but this many always remain
_WELL_OBSERVED = 0.3  # of the rows that the youngest range has seen
# The tail's possible decay rates, per window. Users choose a window that holds most reports and not much more.
_DECAYS = 2.0 ** np.arange(-2, 16, 0.5)
_DECAY_PRIOR = -0.7 * np.maximum(np.log(_DECAYS / 16), 0)
_DOUBT_OF_LONG_TAILS = 20


class Delays(NamedTuple):
    rates: Floats  # per range, the share of all rows that are reported at that age
    is_observed: Flags  # per range, whether its rate is measured and not taken from the tail
    edges: Floats  # cut off at the window

    def reported_by(self, ages: Floats) -> Floats:
        """The share of the reports that have come by these ages."""
        shares = np.append(0, self.rates.cumsum())
        return np.asarray(np.interp(ages, self.edges, shares / shares[-1]))

    def default_ages(self) -> Ints:
        """QUANTILES ages, from which each row draws the one at which it is learned as the default.

        Of the rows of any one age that have been learned, the share with a report is then that of the whole stream.
        """
        reported = np.append(0, self.rates.cumsum())
        rate = min(reported[-1], 0.999)
        shares = reported / reported[-1]
        defaulted = shares * (1 - rate) / (1 - rate * shares)
        # Rounded, so that a redo on another kind of processor draws the same ages.
        defaulted = np.round(defaulted * 2**16) / 2**16
        return np.interp((np.arange(QUANTILES) + 0.5) / QUANTILES, defaulted, self.edges).astype(np.int64)


class RowCount:
    """How many rows had begun to wait by each past stream time. The older the time, the coarser the marks."""

    def __init__(self) -> None:
        self._times, self._rows = np.zeros((2, 0), np.int64)
        self._passed = np.zeros(RANGES)  # per range, the rows that had lived through it at the last call

    @classmethod
    def of(cls, arrivals: Mapping[int, int]) -> Self:
        """From the number of rows that came at each time."""
        count = cls()
        count._times, rows = np.array(sorted(arrivals.items()), np.int64).reshape(-1, 2).T
        count._rows = rows.cumsum()
        return count

    def advance(self, now: int, rows: int, edges: Floats) -> Floats:
        """Per range of ages, how many rows have lived through it since the last call."""
        earlier = self._times < now
        self._times, self._rows = np.append(self._times[earlier], now), np.append(self._rows[earlier], rows)
        if len(self._times) > _MOST_MARKS:
            steps = (np.log2(now - self._times + 1) * _MARKS_PER_DOUBLING).astype(np.int64)
            kept = np.append(True, steps[1:] != steps[:-1])
            self._times, self._rows = self._times[kept], self._rows[kept]
        ages = np.floor(edges[:-1, None] + np.diff(edges)[:, None] * _POINTS)
        passed = np.maximum(
            np.interp(-ages, self._times - now, self._rows, left=0).mean(axis=1), self._passed
        )
        passed, self._passed = passed - self._passed, passed
        return np.asarray(passed)

    def state(self) -> Tree:
        return {"times": self._times.copy(), "rows": self._rows.copy(), "passed": self._passed.copy()}

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        count = cls()
        count._times = stored["times"].array(np.int64, None, least=MIN_STREAM_TIME, most=MAX_STREAM_TIME)
        count._rows = stored["rows"].array(np.int64, len(count._times), least=0, most=MAX_COUNT)
        count._passed = stored["passed"].array(np.float64, RANGES, least=0, most=MAX_COUNT)
        return count


class LifeTable:
    """Per range of ages, fading counts of the reports and of the rows that lived through it."""

    def __init__(self) -> None:
        self.reports, self.rows = np.zeros((2, RANGES))

    def add(self, reports: Floats, rows: Floats, windows: float) -> None:
        """`windows` is the time since the last call."""
        kept = max(0.5**windows, min(1.0, _REPORTS_KEPT / max(self.reports.sum(), 1.0)))
        self.reports, self.rows = self.reports * kept + reports, self.rows * kept + rows

    def delays(self, window: int) -> Delays | None:
        """None until a few reports have come."""
        edges = edges_within(window)
        is_open = np.diff(edges) > 0
        reports, rows = self.reports * is_open, np.maximum(self.rows, self.reports) * is_open
        if reports.sum() < LEAST_REPORTS:
            return None
        lacking = np.maximum(_WELL_OBSERVED * rows[0] - rows, 0) * is_open
        tail = _tail(reports, rows, edges) if lacking.any() else 0.0
        rates = (reports + lacking * tail) / np.maximum(rows + lacking, 1e-9)
        return Delays(rates, lacking == 0, edges)

    def state(self) -> Tree:
        return {"reports": self.reports.copy(), "rows": self.rows.copy()}

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        table = cls()
        table.reports, table.rows = (
            stored[name].array(np.float64, RANGES, least=0, most=MAX_COUNT) for name in ("reports", "rows")
        )
        return table


def edges_within(window: int) -> Floats:
    return np.asarray(np.minimum(EDGES, window + 1))


def count_by_range(ages: Ints, window: int) -> Floats:
    ranges = np.searchsorted(EDGES, np.clip(ages, 0, window), side="right") - 1
    return np.bincount(ranges, minlength=RANGES).astype(np.float64)


def _tail(reports: Floats, rows: Floats, edges: Floats) -> Floats:
    """Per range, the rate of an exponential decay that is fitted to the oldest ages seen. It is 0 before those."""
    oldest_age = edges[np.flatnonzero(rows)[-1] + 1]
    first = max(int(np.searchsorted(edges, oldest_age / 4)) - 1, int(np.flatnonzero(reports)[0]))
    seen = (reports / np.maximum(rows, rows[0] * _WELL_OBSERVED + 1e-9)).cumsum()
    tail, reports, rows = np.zeros(RANGES), reports[first:], rows[first:]
    if not reports.any():
        return tail
    ages = (edges[first:] - edges[first]) / edges[-1]

    def shapes(decays: Floats) -> Floats:
        return np.asarray(-np.diff(np.exp(-decays[:, None] * ages), axis=1) + 1e-200)

    every = shapes(_DECAYS)
    evidence = _DECAY_PRIOR + np.log(every) @ reports - reports.sum() * np.log(every @ rows)
    # The more of the reports came before these ages, the less likely it is that many are still to come.
    to_come = every @ (rows == 0) * reports.sum() / (every @ rows) / seen[-1]
    evidence -= _DOUBT_OF_LONG_TAILS * (seen[first - 1] / seen[-1] if first else 0.0) ** 4 * to_come
    weights = np.exp(evidence - evidence.max())
    (shape,) = shapes(np.exp([weights @ np.log(_DECAYS) / weights.sum()]))
    tail[first:] = shape * reports.sum() / (shape @ rows) * (np.diff(ages) > 0)
    return tail
