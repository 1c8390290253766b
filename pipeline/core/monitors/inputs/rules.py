"""Judges each feature at the end of a window, against the range of its own earlier windows.

The rules look for breakage, not for statistical significance, which real streams reach all the time. Two
windows in a row must agree to open or close a finding. Nothing is learned while one is open, and a window is
learned only once the next has been judged usual, because a fault may have begun in it.
"""

import math
import sys

import numpy as np

from driftline.models.numeric.arrays import Floats, Ints, Records
from driftline.models.numeric.jit import kernel
from driftline.pipeline.core.monitors.inputs.categories import (
    CategoryTables,
    age_new_categories,
    forget_new_categories,
)
from driftline.pipeline.core.monitors.inputs.features import (
    GAP,
    KNOWN,
    MAGNITUDE,
    MAGNITUDE_STEPS,
    NONE,
    NUMERIC,
    PRESENT,
    RUN,
    STATISTICS,
    WINDOW,
    takes_turns,
)
from driftline.pipeline.core.monitors.inputs.shift import update_shares

CHANGES = ("missing", "type", "stuck", "scale", "unseen")  # If several apply, the first is reported.
MISSING, TYPE, STUCK, SCALE, UNSEEN = range(len(CHANGES))

# What `judge` says of a feature
UNCHANGED, FOUND, RECOVERED, ACCEPTED, GONE = range(5)

UNMEASURED = 2.0**100
WARM_UP = 16  # windows
_PERIOD = 200  # windows. The usual range covers one to two periods.
_KNOWN_PERIOD = 8  # Short, because the share of known ids keeps rising.
_LEAST_VALUES = 20
_SHARE_MARGIN = 0.3
_SCALE_MARGIN = math.log2(5)
_RUN_FACTOR = 3
NO_SIZES = (1.0, 0.0)  # an empty range
_SMALLEST, _LARGEST = sys.float_info.min, sys.float_info.max
_RECOVERY = 0.7  # of the excess that opens a finding
# A change that has lasted both this long and this many windows is the new normal.
_ACCEPT_MILLISECONDS = 7 * 24 * 60 * 60 * 1000
_ACCEPT_WINDOWS = 400


@kernel
def judge(features: Records, tables: CategoryTables, rows: int, time: int) -> Ints:
    """Ends the window that brought the stream to `rows` rows. Returns what became of each feature."""
    results = np.full(len(features), UNCHANGED)
    now, excess = np.empty(STATISTICS), np.empty(len(CHANGES))
    for place in range(len(features)):
        feature = features[place]
        _measure(feature, now)
        _excess(feature, now, rows, excess)
        verdict = _verdict(feature, excess)
        if verdict == NONE and feature["finding"] == NONE:
            _learn(feature)
            if feature["table"] != NONE:
                age_new_categories(tables[feature["table"]])
        elif verdict == feature["verdict"] and verdict != feature["finding"]:
            results[place] = RECOVERED if verdict == NONE else FOUND
            feature["finding"], feature["found_age"], feature["found_time"] = verdict, feature["age"], time
            if feature["table"] != NONE and not takes_turns(feature):
                forget_new_categories(tables[feature["table"]])
        if verdict != NONE and verdict == feature["finding"] and not np.isnan(excess[verdict]):
            feature["wrong_sizes"][0], feature["wrong_sizes"][1] = _wrong_sizes(feature, now)
        _start_window(feature, now, verdict)
        if results[place] == UNCHANGED:
            results[place] = _retirement(feature, rows, time)
    return results


@kernel
def _measure(feature: np.void, now: Floats) -> None:
    now[:] = UNMEASURED
    if feature["age"] == 0:  # It was not watched for the whole window.
        return
    count = feature["numbers"] + feature["texts"]
    now[PRESENT] = count / WINDOW
    if count >= _LEAST_VALUES:
        now[NUMERIC] = feature["numbers"] / count
    if feature["nonzero"] >= _LEAST_VALUES:
        now[MAGNITUDE] = feature["magnitudes"] / (MAGNITUDE_STEPS * feature["nonzero"])
    if feature["texts"] >= 2 * _LEAST_VALUES and feature["table"] != NONE and feature["age"] > 1:
        now[KNOWN] = feature["known"] / feature["texts"]
    if feature["longest_run"]:
        now[RUN] = feature["longest_run"]
    if count:
        now[GAP] = feature["longest_gap"]


@kernel
def _excess(feature: np.void, now: Floats, rows: int, excess: Floats) -> None:
    """Per change, how far the window is outside the usual: 1 is a finding, and NaN is no evidence."""
    excess[:] = np.nan
    if feature["learned"][PRESENT] < WARM_UP:
        return
    least, most = usual_range(feature, PRESENT)
    excess[MISSING] = (least - now[PRESENT]) / _SHARE_MARGIN
    if least * WINDOW >= _LEAST_VALUES:
        excess[MISSING] = max(excess[MISSING], (1 - now[PRESENT] / least) / 0.9)
    elif most > 0.9 and feature["learned"][GAP] >= WARM_UP:  # It comes and goes.
        gap = rows - 1 - feature["last_row"]
        excess[MISSING] = gap / max(WINDOW, _RUN_FACTOR * usual_range(feature, GAP)[1])
    excess[TYPE] = _outside(feature, now, NUMERIC) / _SHARE_MARGIN
    excess[SCALE] = _outside(feature, now, MAGNITUDE) / _SCALE_MARGIN
    if now[PRESENT] > 0 and feature["learned"][RUN] >= WARM_UP:
        limit = max(2 * WINDOW, _RUN_FACTOR * usual_range(feature, RUN)[1])
        excess[STUCK] = (feature["run"] + WINDOW) / limit  # The window that confirms it counts too.
    least = min(usual_range(feature, KNOWN)[0], 1.0)
    if now[KNOWN] != UNMEASURED and least >= 0.2:
        excess[UNSEEN] = (1 - now[KNOWN] / least) / 0.7


@kernel
def usual_range(feature: np.void, statistic: int) -> tuple[float, float]:
    low, high = feature["low"][statistic], feature["high"][statistic]
    return float(min(low[0], low[1])), float(max(high[0], high[1]))


@kernel
def _outside(feature: np.void, now: Floats, statistic: int) -> float:
    if now[statistic] == UNMEASURED or feature["learned"][statistic] < WARM_UP:
        return np.nan
    least, most = usual_range(feature, statistic)
    return float(max(least - now[statistic], now[statistic] - most))


@kernel
def _verdict(feature: np.void, excess: Floats) -> int:
    for change in range(len(CHANGES)):
        if excess[change] >= 1 or (change == feature["finding"] and excess[change] >= _RECOVERY):
            return change
    is_unknown = feature["finding"] != NONE and np.isnan(excess[feature["finding"]])
    return int(feature["finding"]) if is_unknown else NONE


@kernel
def _wrong_sizes(feature: np.void, now: Floats) -> tuple[float, float]:
    """A burst of real rows, such as an attack, opens a finding too. So the values that look usual are kept."""
    finding, (least, most) = feature["finding"], usual_range(feature, MAGNITUDE)
    if finding == STUCK and not feature["last_category"]:
        return abs(feature["last_value"]), abs(feature["last_value"])
    if finding in (STUCK, TYPE):
        return 0.0, _LARGEST
    # A number that never had a typical size, such as a counter, changes scale without being wrong.
    if finding != SCALE or most - least > _SCALE_MARGIN:
        return NO_SIZES
    return (2.0 ** (most + 1), _LARGEST) if now[MAGNITUDE] > most else (_SMALLEST, 2.0 ** (least - 1))


@kernel
def _learn(feature: np.void) -> None:
    """Widens the usual ranges to hold the previous window."""
    for statistic in range(STATISTICS):
        value = feature["previous"][statistic]
        # A value that seldom changes, such as a date, says how often it is new only when it does change.
        if value == UNMEASURED or (statistic == KNOWN and feature["previous"][RUN] == UNMEASURED):
            continue
        low, high = feature["low"][statistic], feature["high"][statistic]
        if feature["learned"][statistic] % (_KNOWN_PERIOD if statistic == KNOWN else _PERIOD) == 0:
            low[1], high[1], low[0], high[0] = low[0], high[0], value, value
        low[0], high[0] = min(low[0], value), max(high[0], value)
        feature["learned"][statistic] += 1


@kernel
def _start_window(feature: np.void, now: Floats, verdict: int) -> None:
    feature["age"] += 1
    feature["verdict"] = verdict
    for statistic in range(STATISTICS):
        feature["previous"][statistic] = now[statistic]
    feature["numbers"] = feature["texts"] = feature["known"] = feature["nonzero"] = 0
    feature["magnitudes"] = feature["longest_run"] = feature["longest_gap"] = 0
    update_shares(feature, WINDOW)


@kernel
def _retirement(feature: np.void, rows: int, time: int) -> int:
    """Whether to forget the feature: its change has lasted, or it has been away longer than it was here."""
    if feature["finding"] != NONE:
        has_lasted = feature["age"] - feature["found_age"] > _ACCEPT_WINDOWS
        return ACCEPTED if has_lasted and time - feature["found_time"] >= _ACCEPT_MILLISECONDS else UNCHANGED
    away = (rows - 1 - feature["last_row"]) // WINDOW
    return GONE if away >= min(feature["age"] - away, 2 * _PERIOD) else UNCHANGED
