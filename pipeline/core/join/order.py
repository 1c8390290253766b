"""The order in which a partition's two inputs are taken, and the clock that follows from it.

The earlier of the two next messages goes first, and features win a tie. While either input's next message
is unknown, nothing goes. So over a complete backlog the order follows from the data alone.

The clock is the largest event time taken. A time more than a window ahead of it may be a broken clock's, so
it counts only once the next message on the same input is that far ahead too. Even then, during its first window
the jump is taken back if the features keep coming from before it.
"""

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.numeric.jit import inlined, kernel

# What follows an input's buffered messages: more to fetch, nothing, or messages that must not be overtaken.
BEHIND, CAUGHT_UP, CUT_OFF = range(3)

LOOKAHEAD = 101  # messages of an input that is BEHIND must be buffered for its first to be taken
# A clock: the previous time on each input, the present, where it last jumped to, and the rows against that.
FEATURES, LABELS, NOW, LANDING, DOUBTS = range(5)
_DOUBTS_THAT_UNDO = 100

MIN_STREAM_TIME = -(1 << 61)  # before every event
MAX_STREAM_TIME = 1 << 61  # after every event
_UNKNOWN = MAX_STREAM_TIME + 1


def new_clock() -> Ints:
    return np.array([MIN_STREAM_TIME, MIN_STREAM_TIME, MIN_STREAM_TIME, MIN_STREAM_TIME, 0])


@kernel
def merge(
    feature_times: Ints,
    label_times: Ints,
    supplies: tuple[int, int],
    clock: Ints,
    window: int,
    limit: int,
) -> Flags:
    """For each message that can go now, up to `limit`, whether it is a label. The clock is left as it is."""
    clock = clock.copy()
    is_label = np.empty(min(limit, len(feature_times) + len(label_times)), np.bool_)
    features = labels = 0
    for position in range(len(is_label)):
        feature_turn = _turn(feature_times, features, supplies[0], clock[NOW], window)
        label_turn = _turn(label_times, labels, supplies[1], clock[NOW], window)
        if feature_turn == _UNKNOWN or label_turn == _UNKNOWN:
            break
        is_label[position] = label_turn < feature_turn
        if is_label[position]:
            _tick(clock, LABELS, label_times[labels], window)
            labels += 1
        else:
            _tick(clock, FEATURES, feature_times[features], window)
            features += 1
    return is_label[: features + labels]


@kernel
def advance(clock: Ints, is_label: Flags, times: Ints, window: int) -> Ints:
    """Move the clock through merged messages, and give its reading at each."""
    readings = np.empty_like(times)
    for position in range(len(times)):
        _tick(clock, LABELS if is_label[position] else FEATURES, times[position], window)
        readings[position] = clock[NOW]
    return readings


@inlined
def _turn(times: Ints, position: int, supply: int, now: int, window: int) -> int:
    """The time at which an input's next message is due."""
    if position == len(times):
        return MAX_STREAM_TIME if supply == CAUGHT_UP else _UNKNOWN
    time: int = times[position]
    if time - now <= window:
        return time
    if position + 1 == len(times):
        return _UNKNOWN if supply == BEHIND else time
    # A lone time from the far future must not hold up the messages behind it.
    following: int = times[position + 1]
    return following if time - following > window else time


@inlined
def _tick(clock: Ints, side: int, time: int, window: int) -> None:
    confirmed = min(time, clock[side])
    if confirmed - clock[NOW] > window:
        clock[NOW] = clock[LANDING] = confirmed
    if 0 < time - clock[NOW] <= window:
        clock[NOW] = time
    clock[side] = time
    if side == FEATURES:
        is_against = clock[NOW] - clock[LANDING] <= window < clock[NOW] - time
        clock[DOUBTS] = clock[DOUBTS] + 1 if is_against else 0
        if clock[DOUBTS] == _DOUBTS_THAT_UNDO:
            clock[NOW], clock[LANDING], clock[LABELS] = time, MIN_STREAM_TIME, time
