"""The join's settings as a kernel takes them, and the deadlines that follow from them."""

from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Ints
from driftline.models.numeric.jit import inlined
from driftline.pipeline.core.join.deadlines import schedule
from driftline.pipeline.core.join.index import FREE, NONE, SETTLED, WAITING, JoinIndex

DRAWS = 1 << 32
NO_LIMIT = 1 << 60
_USUAL_LATENESS = 1 / 16  # of the window


class Rules(NamedTuple):
    window: int
    label_settle: int
    default_label: int  # or NONE
    ignored: Ints  # a line for each range of label times: its first and last
    sample: float
    skip_repeats: bool
    max_held_bytes: int  # beyond it new rows are not held: see admission.py
    # Beyond these the oldest entries are dropped.
    max_rows: int
    max_bytes: int
    max_labels: int
    max_settled: int
    is_provisional: bool  # whether rows get labels before they settle
    default_ages: Ints  # see `Delays.default_ages`; empty while the delays are not known
    known_rows: int  # see `Known`
    known_labels: int
    known_windows: int


@inlined
def window_start(entry: np.void) -> int:
    """A message from behind stream time still gets a whole window."""
    return int(max(entry["time"], entry["arrival"]))


@inlined
def set_deadline(entry: np.void, rules: Rules) -> None:
    entry["deadline"] = window_start(entry) + rules.window
    if entry["queue"] == WAITING and entry["label"] != NONE:
        label_final = max(entry["label_time"], window_start(entry)) + rules.label_settle
        entry["deadline"] = (
            label_final if rules.default_label == NONE else max(entry["deadline"], label_final)
        )
    entry["due"] = entry["deadline"]
    if entry["queue"] != WAITING or not rules.is_provisional:
        return
    # Ages run from the arrival, so that the lag of stream time behind event time cancels out.
    has_ages = len(rules.default_ages) > 0
    is_new_report = entry["label"] != NONE and entry["label"] != entry["learned"]
    needs_default = entry["label"] == NONE and entry["learned"] == NONE and not entry["is_ignored"]
    if (has_ages and needs_default) or (is_new_report and came_with_row(entry, rules)):
        entry["due"] = min(entry["due"], entry["arrival"] + default_age(rules, age_draw(entry["id"])))
    elif is_new_report and (has_ages or rules.default_label == NONE):
        entry["due"] = min(entry["due"], label_due(entry))


@inlined
def label_due(entry: np.void) -> int:
    """Stream time passes this as the row's label comes, if it lags no more than it did when the row came."""
    return int(min(entry["arrival"], entry["time"]) + max(entry["label_time"] - entry["time"], 0) - 1)


@inlined
def is_backfilled(entry: np.void, rules: Rules) -> bool:
    """Whether a row came after its own window, so that its wait says nothing of the delays, once those are known."""
    return bool(len(rules.default_ages) and entry["arrival"] - entry["time"] > rules.window)


@inlined
def came_with_row(entry: np.void, rules: Rules) -> bool:
    """Whether a late row's report was there before the row. It then waits for the row's drawn age, like a default."""
    is_late = entry["arrival"] - entry["time"] > rules.window * _USUAL_LATENESS
    return bool(len(rules.default_ages) and is_late and entry["label_time"] < entry["arrival"])


@inlined
def is_known_label(entry: np.void, rules: Rules) -> bool:
    """Whether the models have learned a row's label elsewhere, before a warm start."""
    return bool(entry["time"] <= rules.known_rows and entry["label_time"] <= rules.known_labels)


@inlined
def age_draw(id_hash: np.uint64) -> int:
    """Below DRAWS. Mixed, because the hash's own bits already decide the bucket and the sample."""
    return int(np.int64((id_hash * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)))


@inlined
def default_age(rules: Rules, draw: int) -> int:
    return int(rules.default_ages[draw * len(rules.default_ages) // DRAWS])


@inlined
def is_ignored(rules: Rules, label_time: int) -> bool:
    covering = 0
    for line in range(len(rules.ignored)):
        covering += rules.ignored[line, 0] <= label_time <= rules.ignored[line, 1]
    return covering > 0


@inlined
def is_sampled(rules: Rules, id_hash: np.uint64) -> bool:
    # The hash's high half: the index's buckets use the low one.
    return bool(id_hash >> np.uint64(32) < rules.sample * 2.0**32)


@inlined
def apply_rules(index: JoinIndex, rules: Rules, latest_arrival: int) -> None:
    """Bring every entry in line with changed rules, or with a stream time that fell to `latest_arrival`."""
    index.heap_size[0] = 0
    for slot in range(len(index.entries)):
        entry = index.entries[slot]
        if entry["queue"] == FREE:
            continue
        if entry["arrival"] > max(entry["time"], latest_arrival):
            entry["arrival"], entry["home"] = max(entry["time"], latest_arrival), NONE
        if entry["queue"] != SETTLED and entry["label"] != NONE and is_ignored(rules, entry["label_time"]):
            entry["is_ignored"], entry["home"] = True, NONE
            if entry["queue"] == WAITING:
                entry["label"] = NONE
        set_deadline(entry, rules)
        if entry["queue"] != SETTLED:
            schedule(index, slot)
