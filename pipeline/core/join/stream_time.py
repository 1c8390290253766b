"""Stream time, on which the windows run: the median of the latest 201 event times.

So 100 wrong times cannot move it. A time that is behind stream time is left out, so that a backfill does not turn it
back, unless stream time is in doubt: it lies in the future, or rests on fewer than 201 times. A time that leaps into
the future is replaced, so that no number of those ends a window.

A stream of a handful of messages has no majority to wait for, so its first 20 times count at once. Among those, a
leap of over a window needs a second time to confirm it, and no step may lead from the past into the future.
"""

from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Ints, Records
from driftline.models.numeric.jit import inlined, kernel

MIN_STREAM_TIME = -(1 << 61)  # before every event
MAX_STREAM_TIME = 1 << 61  # after every event
WRONG_RUN = 100
RECENT_TIMES = 2 * WRONG_RUN + 1
FIRST_TIMES = 20
WRONG_BY = 30 * 60_000  # milliseconds: a time that is ahead by more is wrong, and not just early
_LONGEST_STEP = 86_400_000  # into the future; times that are only dates move by a day at once

_READING = np.dtype(
    [
        ("now", "i8"),
        ("counted", "i8"),
        ("wrong", "i8"),
        ("last_wrong", "i8"),
        ("leapt_at", "i8"),  # the wall time, if the last counted time leapt into the future; else 0
        ("behind", "i8"),  # how many of the latest times were left out
        ("in_order", "i8"),  # how many of the latest times came in order; only a shortcut to the median
    ]
)


class StreamClock(NamedTuple):
    recent: Ints  # a ring; the oldest is at `counted % RECENT_TIMES`
    reading: Records  # one record

    def copy(self) -> "StreamClock":
        return StreamClock(self.recent.copy(), self.reading.copy())


def new_clock(recent: Ints | None = None, counted: int = 0, **others: int) -> StreamClock:
    """`recent` has the oldest time first. `others` are further fields of the reading."""
    times = np.full(RECENT_TIMES, MIN_STREAM_TIME) if recent is None else np.roll(recent, counted)
    reading = np.zeros(1, _READING)
    for name, value in {"now": np.sort(times)[WRONG_RUN], "counted": counted, **others}.items():
        reading[name] = value
    return StreamClock(times, reading)


def recent_times(clock: StreamClock) -> Ints:
    return np.roll(clock.recent, -clock.reading[0]["counted"])


@inlined
def lag(clock: StreamClock) -> int:
    """How far stream time is behind the latest time that it counted."""
    reading = clock.reading[0]
    return int(clock.recent[(reading["counted"] + RECENT_TIMES - 1) % RECENT_TIMES] - reading["now"])


def latest_time(times: Ints, window: int) -> int:
    """The greatest of a stream's last few hundred times, but for those that stand far ahead of the rest."""
    times = np.sort(times[times > MIN_STREAM_TIME])
    for place in range((len(times) + 1) // 2, len(times)):
        gap, span = times[place] - times[place - 1], times[place - 1] - times[0]
        is_lone = len(times) > FIRST_TIMES and len(times) - place <= 2
        if gap > window or (is_lone and gap > max(span, WRONG_BY)):
            return int(times[place - 1])
    return int(times.max(initial=MIN_STREAM_TIME))


@inlined
def corrected(clock: StreamClock, time: int, wall_time: int) -> int:
    """The time itself, unless it leaps into the future. A run of those goes on from the latest, by the wall clock."""
    reading = clock.reading[0]
    if time <= wall_time or reading["now"] > wall_time + _LONGEST_STEP or reading["counted"] < RECENT_TIMES:
        return time
    latest = reading["now"] + max(lag(clock), 0)
    if time - max(latest, wall_time) <= max(_LONGEST_STEP, lag(clock)):
        return time
    return int(latest + (max(wall_time - reading["leapt_at"], 0) if reading["leapt_at"] else 0))


@inlined
def tick(clock: StreamClock, dated: int, window: int, wall_time: int) -> None:
    recent, reading = clock.recent, clock.reading[0]
    now, counted, future = reading["now"], reading["counted"], wall_time + WRONG_BY
    time = corrected(clock, dated, wall_time)
    _note_if_wrong(reading, dated, time)
    is_in_doubt = now > future or counted < RECENT_TIMES
    if time < now and not (time <= future < now or (is_in_doubt and now - time > window)):
        reading["behind"] += 1
        return
    reading["counted"] += 1
    reading["behind"], reading["leapt_at"] = 0, wall_time if time != dated else 0
    oldest = counted % RECENT_TIMES
    previous = recent[(oldest + RECENT_TIMES - 1) % RECENT_TIMES]
    if counted < FIRST_TIMES:
        believed = time if counted == 0 or time - now <= window else min(time, previous)
        if MIN_STREAM_TIME < now <= future < believed:
            believed = now
        if (previous > now and time < previous) or time <= future < previous:
            _note_if_wrong(reading, previous, believed)
        for position in range(RECENT_TIMES):
            recent[position] = believed
        recent[oldest], reading["now"] = time, believed
        return
    _note_if_wrong(reading, recent[oldest], now)
    is_in_order = time >= previous
    reading["in_order"] = reading["in_order"] + 1 if is_in_order else 0
    recent[oldest] = time
    if reading["in_order"] >= RECENT_TIMES:
        reading["now"] = recent[(oldest + 1 + WRONG_RUN) % RECENT_TIMES]
    else:
        reading["now"] = _median_beside(recent, now)


@kernel
def count_corrected(clock: StreamClock, times: Ints, window: int, wall_time: int) -> Ints:
    """Count these times, and give each as it was counted."""
    counted = np.empty_like(times)
    for position in range(len(times)):
        counted[position] = corrected(clock, times[position], wall_time)
        tick(clock, times[position], window, wall_time)
    return counted


@inlined
def _note_if_wrong(reading: np.void, time: int, now: int) -> None:
    if time - now > WRONG_BY:
        reading["wrong"] += 1
        reading["last_wrong"] = time


@inlined
def _median_beside(times: Ints, previous: int) -> int:
    """The median after one time was replaced: the previous median, or its neighbour in order."""
    later = earlier = 0
    above, below = MAX_STREAM_TIME, MIN_STREAM_TIME
    for position in range(RECENT_TIMES):
        time = times[position]
        later += time > previous
        earlier += time < previous
        above = min(above, time if time > previous else MAX_STREAM_TIME)
        below = max(below, time if time < previous else MIN_STREAM_TIME)
    if later > WRONG_RUN:
        return above
    return below if earlier > WRONG_RUN else previous
