"""The order in which a partition's two inputs are taken.

The earlier of the two next messages goes first, and features win a tie. While either input's next message
is unknown, nothing goes. So over a complete backlog the order follows from the data alone.

A message that is dated ahead would hold up its input while the other ran on. So it goes at once if one of the 100
behind it is due well before it. A time that has already passed, as in a backfill, is no such evidence. One that
leaps into the future is due at the time that stream time counts in its place.
"""

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.numeric.jit import inlined, kernel
from driftline.pipeline.core.join.stream_time import (
    MAX_STREAM_TIME,
    MIN_STREAM_TIME,
    WRONG_RUN,
    StreamClock,
    corrected,
    tick,
)

# What follows an input's buffered messages: more to fetch, nothing, or messages that must not be overtaken.
BEHIND, CAUGHT_UP, CUT_OFF = range(3)
LOOKAHEAD = WRONG_RUN
_USUAL_DISORDER = 60_000  # milliseconds
_UNKNOWN = MAX_STREAM_TIME + 1


def merge(
    times: tuple[Ints, Ints],
    supplies: tuple[int, int],
    clock: StreamClock,
    window: int,
    wall_time: int,
    limit: int,
) -> Flags:
    """For each message that can go now, up to `limit`, whether it is a label. The clock is left as it is."""
    is_over = [supply == CAUGHT_UP and not len(one) for one, supply in zip(times, supplies, strict=True)]
    if any(is_over):
        return np.full(min(limit, sum(map(len, times))), is_over[0])
    features, labels = (one[: limit + LOOKAHEAD] for one in times)
    return _merge(features, labels, supplies, clock.copy(), window, wall_time, limit)


def due_times(times: Ints, supply: int, window: int) -> Ints:
    """When each of one input's messages should go, for as many as that is certain, where there is no stream time."""
    if not len(times):
        return times
    due = _due_times(times, int(min(times[0], np.median(times[: 2 * LOOKAHEAD + 1]))) - window, window)
    return due[: max(0, len(due) - LOOKAHEAD)] if supply == BEHIND else due


@kernel
def _due_times(times: Ints, passed: int, window: int) -> Ints:
    earliest, due = _earliest_from(times), times.copy()
    for position in range(len(times)):
        due[position] = _due(times, earliest, position, CAUGHT_UP, passed, window)
        passed = max(passed, due[position])
    return due


@kernel
def _merge(
    features: Ints,
    labels: Ints,
    supplies: tuple[int, int],
    clock: StreamClock,
    window: int,
    wall_time: int,
    limit: int,
) -> Flags:
    is_label = np.empty(min(limit, len(features) + len(labels)), np.bool_)
    earliest_feature, earliest_label = _earliest_from(features), _earliest_from(labels)
    feature = label = 0
    for position in range(len(is_label)):
        now = clock.reading[0]["now"]
        if now == MIN_STREAM_TIME and len(features) and len(labels):
            now = min(features[0], labels[0])
        feature_due = _due(features, earliest_feature, feature, supplies[0], now, window)
        label_due = _due(labels, earliest_label, label, supplies[1], now, window)
        if feature_due == _UNKNOWN or label_due == _UNKNOWN:
            break
        if feature < len(features):
            feature_due = corrected(clock, feature_due, wall_time)
        if label < len(labels):
            label_due = corrected(clock, label_due, wall_time)
        is_label[position] = label_due < feature_due
        tick(clock, labels[label] if is_label[position] else features[feature], window, wall_time)
        label += is_label[position]
        feature += not is_label[position]
    return is_label[: feature + label]


@kernel
def _earliest_from(times: Ints) -> Ints:
    earliest = times.copy()
    for position in range(len(times) - 2, -1, -1):
        earliest[position] = min(times[position], earliest[position + 1])
    return earliest


@inlined
def _due(times: Ints, earliest: Ints, position: int, supply: int, passed: int, window: int) -> int:
    if supply == BEHIND and position + LOOKAHEAD >= len(times):
        return _UNKNOWN
    if position == len(times):
        return MAX_STREAM_TIME if supply == CAUGHT_UP else _UNKNOWN
    well_before, held_up = times[position] - min(window, _USUAL_DISORDER), 0
    if earliest[position] < well_before:
        for behind in range(position + 1, min(position + 1 + LOOKAHEAD, len(times))):
            held_up += (passed <= times[behind]) & (times[behind] < well_before)
    return MIN_STREAM_TIME if held_up else int(times[position])
