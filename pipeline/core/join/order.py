"""The order in which a partition's two inputs are taken.

The earlier of the two next messages goes first, and features win a tie. While either input's next message
is unknown, nothing goes. So over a complete backlog the order follows from the data alone.

A message that is dated well after most of those behind it goes at once, or it would hold them up.
"""

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints
from driftline.models.numeric.jit import kernel
from driftline.pipeline.core.join.stream_time import MAX_STREAM_TIME, MIN_STREAM_TIME, WRONG_RUN

# What follows an input's buffered messages: more to fetch, nothing, or messages that must not be overtaken.
BEHIND, CAUGHT_UP, CUT_OFF = range(3)
LOOKAHEAD = 2 * WRONG_RUN  # the messages that a time is compared with
_USUAL_DISORDER = 60_000  # milliseconds


def merge(
    feature_times: Ints, label_times: Ints, supplies: tuple[int, int], window: int, limit: int
) -> Flags:
    """For each message that can go now, up to `limit`, whether it is a label."""
    is_over = [
        supply == CAUGHT_UP and not len(times)
        for times, supply in zip((feature_times, label_times), supplies, strict=True)
    ]
    if any(is_over):
        return np.full(min(limit, len(feature_times) + len(label_times)), is_over[0])
    features = due_times(feature_times[: limit + LOOKAHEAD], supplies[0], window)
    labels = due_times(label_times[: limit + LOOKAHEAD], supplies[1], window)
    return _merge(features, labels, supplies[0] == CAUGHT_UP, supplies[1] == CAUGHT_UP, limit)


@kernel
def due_times(times: Ints, supply: int, window: int) -> Ints:
    """When each of an input's messages should go, for as many as that is certain."""
    due, disorder = times.copy(), min(window, _USUAL_DISORDER)
    earliest_behind = MAX_STREAM_TIME
    for position in range(len(times) - 1, -1, -1):
        bound = times[position] - disorder
        if earliest_behind < bound:
            behind, earlier = times[position + 1 : position + 1 + LOOKAHEAD], 0
            for time in behind:
                earlier += time < bound
            if 2 * earlier > len(behind):
                due[position] = MIN_STREAM_TIME
        earliest_behind = min(earliest_behind, times[position])
    return due[: max(0, len(due) - LOOKAHEAD)] if supply == BEHIND else due


@kernel
def _merge(features: Ints, labels: Ints, features_end: bool, labels_end: bool, limit: int) -> Flags:
    is_label = np.empty(min(limit, len(features) + len(labels)), np.bool_)
    feature = label = 0
    for position in range(len(is_label)):
        has_feature, has_label = feature < len(features), label < len(labels)
        if not (has_feature or features_end) or not (has_label or labels_end):
            break
        is_label[position] = has_label and (not has_feature or labels[label] < features[feature])
        label += is_label[position]
        feature += not is_label[position]
    return is_label[: feature + label]
