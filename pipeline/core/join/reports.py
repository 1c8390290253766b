"""Paces the default labels, so that they reach the models as fast as the reports do.

Under --default-label every label is a *report*. The kernels count the reports, and stop now and then for a *check*,
at points that follow from the messages alone. A check renews the estimate of the delays and looks for a silence.

In a silence, the time on which windows run stands still. Each report that then comes moves it on by its share of
the reports that are missing, so a backlog of reports is learned mixed with the defaults that waited for it.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Self

import numpy as np

from driftline.models.numeric.arrays import Floats, Ints, Records
from driftline.models.numeric.jit import inlined
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.join.delays import (
    QUANTILES,
    RANGES,
    Delays,
    LifeTable,
    RowCount,
    count_by_range,
    edges_within,
)
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.report_watch import Counts, LabelEvent, ReportWatch
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME, WRONG_RUN, StreamClock
from driftline.pipeline.core.status import MAX_COUNT

NO_AGES = np.zeros(0, np.int64)

_PACE = np.dtype(
    [
        ("held_at", "<i8"),  # the time on which windows run, or MAX_STREAM_TIME if that is stream time
        ("missing", "<f8"),  # the reports that would bring it up to stream time
        ("rows", "<i8"),  # that have waited, in all
        ("messages", "<i8"),  # in all, like the reports
        ("reports", "<i8"),
        ("surplus", "<i8"),  # of the latest reports over the rows that came among them
        *((f"check_{name}", "<i8") for name in ("messages", "reports", "time")),  # when the next is due
        *((f"checked_{name}", "<i8") for name in ("messages", "rows", "time", "evicted", "lag")),
        ("checked_missing", "<f8"),
        ("early", "<f8"),  # reports that have come, and that stream time has not reached
        ("long_gap", "<i8"),  # so many messages with no report are worth a check
        ("quiet_since", "<i8"),  # the message of the latest report or check
        ("drawn_messages", "<i8"),  # when the rows' ages were last drawn
        ("drawn_time", "<i8"),
        ("is_disturbed", "<i8"),  # by a finding or its backlog, which the estimate must not take for usual
    ]
)
_MOST_MESSAGES_A_CHECK, _LEAST_MESSAGES_A_CHECK = 2_048, 128
_CHECKS_A_WINDOW = 256
_ARRIVALS_A_WINDOW = 4_096
_LONG_GAP = 6  # times the usual number of messages between two reports
_LEAST_REPORTS_TO_WATCH = 100
_SPARE_REPORTS = 3
_WAITING_ROWS_A_MESSAGE = 16  # drawing the ages again visits every waiting row, so it is spread this thinly
_MOST_MESSAGES_A_DRAW = 131_072
_MOST_DUE_A_DRAW = 16_384  # shorter ages make rows due at once, and predictions wait while those are learned
_CATCH_UP = (
    0.1  # once reports resume, windows run at least this much faster than stream time, to make up the wait
)


def new_pace() -> Records:
    pace = np.zeros(1, _PACE)
    pace["held_at"] = pace["check_time"] = MAX_STREAM_TIME
    pace["check_messages"] = pace["check_reports"] = 1
    pace["checked_time"] = MIN_STREAM_TIME
    return pace


@inlined
def window_time(pace: Records, clock: StreamClock, until: int) -> int:
    """The time on which windows run."""
    if until == MAX_STREAM_TIME:
        return until
    return int(min(max(clock.reading[0]["now"], until), pace[0]["held_at"]))


@inlined
def count_row(pace: np.void) -> None:
    pace["rows"] += 1
    pace["surplus"] = max(pace["surplus"] - 1, 0)


@inlined
def is_ahead_of_defaults(pace: np.void, due: int, now: int) -> bool:
    """Whether a report must wait for stream time, on which the defaults fall due.

    Where no rows come, stream time lags by WRONG_RUN reports, which the models would otherwise learn in one run.
    """
    usual = WRONG_RUN * pace["reports"] / max(pace["messages"], 1)  # within that lag
    return bool(
        pace["surplus"] > usual + _SPARE_REPORTS and due >= now and pace["held_at"] == MAX_STREAM_TIME
    )


@inlined
def count_report(pace: np.void, now: int) -> None:
    pace["reports"] += 1
    pace["surplus"] = min(pace["surplus"] + 1, WRONG_RUN)
    pace["quiet_since"] = pace["messages"]
    if pace["missing"] > 1:
        pace["held_at"] += int((now - pace["held_at"]) / pace["missing"])
        pace["missing"] -= 1
    else:
        pace["held_at"], pace["missing"] = MAX_STREAM_TIME, 0.0


@inlined
def is_check_due(pace: np.void, now: int) -> bool:
    is_time = (
        now >= pace["check_time"] and pace["messages"] >= pace["checked_messages"] + _LEAST_MESSAGES_A_CHECK
    )
    is_quiet = 0 < pace["long_gap"] <= pace["messages"] - pace["quiet_since"]
    return bool(
        is_time
        or is_quiet
        or pace["messages"] >= pace["check_messages"]
        or pace["reports"] >= pace["check_reports"]
    )


class Reports:
    def __init__(self) -> None:
        self.pace = new_pace()
        self.default_ages: Ints = NO_AGES  # until there is an estimate
        self.table = LifeTable()
        self.watch = ReportWatch.new()
        self._count = RowCount()
        self._gap = LifeTable()  # what the present silence has added
        self._new = np.zeros(RANGES)  # the reports since the last check, by age
        self._delays: tuple[int, Delays | None] | None = None  # for one window

    @classmethod
    def of_waiting_rows(cls, parts: Iterable[Records], window: int) -> Self:
        """For a stream that is already running. `parts` are the entries of its waiting rows."""
        reports, arrivals, step = cls(), Counter[int](), max(window // _ARRIVALS_A_WINDOW, 1)
        for entries in parts:
            times, counts = np.unique(entries["arrival"] // step * step, return_counts=True)
            arrivals.update(dict(zip(times.tolist(), counts.tolist(), strict=True)))
            reports.add(ages := (entries["label_time"] - entries["time"])[entries["label"] != NONE], window)
            reports.pace["reports"] += len(ages)
        reports._count = RowCount.of(arrivals)
        reports.pace["rows"] = reports.pace["messages"] = arrivals.total()
        return reports

    def delays(self, window: int) -> Delays | None:
        if self._delays is None or self._delays[0] != window:
            self._delays = window, self.table.delays(window)
        return self._delays[1]

    def add(self, ages: Ints, window: int) -> None:
        if len(ages):
            self._new += count_by_range(ages, window)

    def check(self, now: int, window: int, evicted: int, evicted_age: int, is_new: bool) -> list[LabelEvent]:
        """`evicted` counts rows in all. Unless `is_new`, the estimate has seen these messages before."""
        pace, edges = self.pace[0], edges_within(window)
        rows, reports, self._new = (
            self._count.advance(now, int(pace["rows"]), edges),
            self._new,
            np.zeros(RANGES),
        )
        if evicted > pace["checked_evicted"]:  # no report can join at a greater age
            rows[edges[:-1] > evicted_age] = 0
        before, events = min(int(pace["checked_time"]), now), list[LabelEvent]()
        if before == MIN_STREAM_TIME:
            before = now
        if is_new and (delays := self.delays(window)) and self.table.reports.sum() >= _LEAST_REPORTS_TO_WATCH:
            events = self._watch(delays, reports, rows, before, now, window)
        if is_new:
            self._estimate(reports, rows, (now - before) / window)
        pace["checked_messages"], pace["checked_time"], pace["checked_evicted"] = (
            pace["messages"],
            now,
            evicted,
        )
        pace["checked_rows"] = pace["rows"]
        pace["check_messages"] = pace["messages"] + min(1 + pace["messages"] // 8, _MOST_MESSAGES_A_CHECK)
        pace["check_reports"] = pace["reports"] + 1 + pace["reports"] // 8
        gap = max(_LONG_GAP * pace["messages"] // max(pace["reports"], 1), _LONG_GAP**2)
        pace["long_gap"], pace["quiet_since"] = 0 if self.watch.is_silent else gap, pace["messages"]
        pace["check_time"] = now + window // _CHECKS_A_WINDOW
        return events

    def draw_again(self, now: int, window: int, waiting_rows: int) -> bool:
        """Renew `default_ages`, if it is time to. Gives whether they changed."""
        pace, before = self.pace[0], self.default_ages
        messages = int(pace["messages"] - pace["drawn_messages"])
        if len(before) and messages < min(waiting_rows / _WAITING_ROWS_A_MESSAGE, _MOST_MESSAGES_A_DRAW):
            return False
        if pace["is_disturbed"] or (delays := self.delays(window)) is None:
            return False
        ages = delays.default_ages()
        if len(before) and waiting_rows > _MOST_DUE_A_DRAW:
            # Rows come `gap` apart, so ages that fall by a mean of N gaps make N rows due. A fall beyond the age of
            # the oldest row makes none due. Of the rest, only a part is allowed now.
            gap = max(now - int(pace["drawn_time"]), 1) / max(messages, 1)
            falls = np.maximum(np.minimum(before, gap * waiting_rows) - ages, 0)
            ages += (falls * (1 - _MOST_DUE_A_DRAW / max(falls.mean() / gap, _MOST_DUE_A_DRAW))).astype(
                np.int64
            )
        self.default_ages, pace["drawn_messages"], pace["drawn_time"] = np.sort(ages), pace["messages"], now
        return not np.array_equal(before, self.default_ages)

    def _estimate(self, reports: Floats, rows: Floats, windows: float) -> None:
        """A silence counts only once it has ended without a finding, and so has proved to be a usual gap."""
        gap = self._gap
        if self.pace[0]["is_disturbed"]:
            self._gap = LifeTable()
        elif self.watch.is_silent:
            gap.add(reports, rows, 0)
            self.table.add(0 * reports, 0 * rows, windows)
            self._delays = None
        else:
            self.table.add(reports + gap.reports, rows + gap.rows, windows)
            self._gap, self._delays = LifeTable(), None

    def _watch(
        self, delays: Delays, reports: Floats, rows: Floats, before: int, now: int, window: int
    ) -> list[LabelEvent]:
        pace, watch, was_silent = self.pace[0], self.watch, self.watch.is_silent
        expected = delays.rates * rows
        # Stream time lags by WRONG_RUN messages, so the reports among those are not expected until later.
        pool, lag = (
            pace["early"] + reports.sum(),
            WRONG_RUN / max(pace["messages"] - pace["checked_messages"], 1),
        )
        pace["early"] = pace["early"] * max(1 - 1 / lag, 0) + reports.sum() * min(lag, 1)
        at_known_ages, predicted = (float(one[delays.is_observed].sum()) for one in (reports, expected))
        counts = Counts(
            float(pool - pace["early"]),
            at_known_ages,
            predicted,
            int(pace["rows"] - pace["checked_rows"]),
            float(delays.rates.sum()),
        )
        if 4 * counts.rows < pace["messages"] - pace["checked_messages"]:
            counts = counts._replace(
                reports=max(counts.reports, counts.expected)
            )  # labels are most of what comes
        events, level = watch.judge(counts, before, now, window)
        if level is not None:
            self.table.rows = self.table.rows / level
            self._delays, pace["held_at"], pace["missing"] = None, MAX_STREAM_TIME, 0.0
        elif watch.is_silent and not was_silent:
            pace["held_at"], pace["missing"] = now, watch.silence.expected - watch.silence.reports
        elif watch.is_silent:
            pace["held_at"], pace["missing"] = min(pace["held_at"], now), pace["missing"] + expected.sum()
        elif pace["missing"]:
            lag = min(now - pace["held_at"], pace["checked_lag"] - int(_CATCH_UP * (now - before)))
            pace["missing"] = max(pace["checked_missing"] * lag / max(pace["checked_lag"], 1), 0.0)
            pace["held_at"] = now - lag if pace["missing"] else MAX_STREAM_TIME
        pace["checked_lag"], pace["checked_missing"] = max(now - pace["held_at"], 0), pace["missing"]
        is_backlog = pace["is_disturbed"] and reports.sum() > 2 * expected.sum()
        pace["is_disturbed"] = bool(watch.findings() or events or is_backlog)
        return events

    def state(self) -> Tree:
        return {
            "pace": columns_of(self.pace.copy()),
            "default_ages": self.default_ages.copy(),
            "table": self.table.state(),
            "watch": self.watch.state(),
            "count": self._count.state(),
            "gap": self._gap.state(),
            "new": self._new.copy(),
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        reports, times = cls(), (MIN_STREAM_TIME, MAX_STREAM_TIME)
        limits = {
            name: times if name.endswith(("_at", "_time")) else (0, MAX_COUNT) for name in _PACE.names or ()
        }
        reports.pace = stored["pace"].columns(_PACE, 1, **limits)
        reports.default_ages = read_default_ages(stored["default_ages"])
        reports.table = LifeTable.from_state(stored["table"])
        reports.watch = ReportWatch.from_state(stored["watch"])
        reports._count = RowCount.from_state(stored["count"])
        reports._gap = LifeTable.from_state(stored["gap"])
        reports._new = stored["new"].array(np.float64, RANGES, least=0, most=MAX_COUNT)
        return reports


def read_default_ages(stored: Stored) -> Ints:
    ages = stored.array(np.int64, None, least=0, most=1 << 60)
    stored.require(len(ages) in (0, QUANTILES), f"must have {QUANTILES} items, or none")
    return ages
