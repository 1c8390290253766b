"""Gradual shift: how far a feature's recent distribution is from its long-run one.

A few of the feature's own values serve as probes. A row matches a number's probe if its value is no larger,
and a category's probe if it is that category. Each probe has a recent and a long-run share of the rows.
For a number, the shift is the largest gap between them: the Kolmogorov–Smirnov distance at those points. For
text, it is the sum of the gaps, as a part of what the probes cover.
"""

import numpy as np

from driftline.models.numeric.arrays import Floats, Records
from driftline.models.numeric.jit import inlined

PROBES = 8
_RECENT_WINDOWS = 10
_LONG_RUN_WINDOWS = 400
_REPLACE_EVERY = 200  # windows, so that the probes follow a trend
_LEAST_COVERED = 0.5  # Or the chance variation of rare ids would look like a shift.
_LARGEST = float(np.finfo(np.float32).max)

SHIFT_FIELDS = [
    ("next_probe", "<i4"),  # the one that takes the next value, or -1
    ("probe_values", "<f4", PROBES),
    ("probe_categories", "<i4", PROBES),
    ("probe_matches", "<i4", PROBES),  # in the current window
    ("probe_ages", "<i2", PROBES),
    ("recent_shares", "<f4", PROBES),
    ("long_run_shares", "<f4", PROBES),
]


@inlined
def count_probes(feature: np.void, category: np.int32, value: float) -> None:
    rounded = np.float32(min(max(value, -_LARGEST), _LARGEST))
    new = feature["next_probe"]
    if new >= 0:
        feature["probe_values"][new], feature["probe_categories"][new] = rounded, category
        feature["probe_ages"][new], feature["next_probe"] = 0, -1
    for probe in range(PROBES):
        is_same_kind = category == feature["probe_categories"][probe]
        feature["probe_matches"][probe] += is_same_kind & (rounded <= feature["probe_values"][probe])


@inlined
def update_shares(feature: np.void, rows: int) -> None:
    """At the end of a window. A probe's first window is incomplete, and its second overwrites it."""
    for probe in range(PROBES):
        share, age = feature["probe_matches"][probe] / rows, max(feature["probe_ages"][probe], 1)
        recent, long_run = feature["recent_shares"], feature["long_run_shares"]
        recent[probe] += (share - recent[probe]) / min(age, _RECENT_WINDOWS)
        long_run[probe] += (share - long_run[probe]) / age
        feature["probe_ages"][probe] = min(feature["probe_ages"][probe] + 1, _LONG_RUN_WINDOWS)
        feature["probe_matches"][probe] = 0
    if feature["age"] < PROBES:
        feature["next_probe"] = feature["age"]
    elif feature["age"] % _REPLACE_EVERY == 0:
        feature["next_probe"] = feature["age"] // _REPLACE_EVERY % PROBES


def shifts(features: Records) -> Floats:
    """Per feature, from 0 to 1."""
    recent, long_run = features["recent_shares"], features["long_run_shares"]
    gaps = np.abs(recent - long_run)
    covered = np.maximum(np.maximum(recent, long_run).sum(axis=1), _LEAST_COVERED)
    is_text = features["probe_categories"][:, 0] > 0
    return np.asarray(np.where(is_text, gaps.sum(axis=1) / covered, gaps.max(axis=1)), np.float64)
