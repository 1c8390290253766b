"""One entity's history: fading sums of a fixed size, and the features that a row gets from them.

A sum with the span S counts an event of age A as exp(-A / S), so at a steady rate it is the count in the last S.
"""

import math

import numpy as np

from driftline.models.numeric.arrays import Floats
from driftline.models.numeric.jit import inlined
from driftline.pipeline.core.join.index import LINKS
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME

_HOUR, _DAY = 3_600_000, 86_400_000
_ROW_SPANS = {"minute": 60_000, "hour": _HOUR, "day": _DAY, "week": 7 * _DAY, "month": 30 * _DAY}
_LABEL_SPANS = {"short": 0.15, "medium": 0.7, "long": 6.0}  # in windows
_SPANS, _WINDOWS = np.array([*_ROW_SPANS.values()], float), np.array([*_LABEL_SPANS.values()])
_RECENT, _USUAL = (list(_ROW_SPANS).index(span) for span in ("day", "month"))
USUAL_DISORDER = _HOUR  # a row that is further behind its entity's latest is a backfill
_PRIOR_REPORTS = 0.5
MAX_NUMBERS = 4
NEVER = MIN_STREAM_TIME

HISTORY_FIELDS = [
    ("id", "<u8"),
    ("row_time", "<i8"),  # of its latest row, as of which `rows` is given
    ("label_time", "<i8"),  # likewise for `reports` and `labels`
    ("reported_time", "<i8"),  # of its newest row that has a report
    ("rows", "<f4", len(_SPANS)),
    ("reports", "<f4", len(_WINDOWS)),
    ("labels", "<f4", len(_WINDOWS)),  # the rows that have got one, be it the default
    ("all_reports", "<f4"),
    ("means", "<f4", (MAX_NUMBERS, 2)),  # recent and usual; NaN before the first value
]
HISTORY = np.dtype([*HISTORY_FIELDS, ("queue", "i1"), *LINKS], align=True)

_FIRST_LABEL_FEATURE = 1 + len(_SPANS)
FIRST_NUMBER_FEATURE = _FIRST_LABEL_FEATURE + len(_WINDOWS) + 2
MOST_FEATURES = FIRST_NUMBER_FEATURE + 2 * MAX_NUMBERS


def feature_names(entity: str, numbers: list[str]) -> list[str]:
    """In the order of `describe`. Stored models know their inputs by these names, so they can never change."""
    names = [
        "time since its last row",
        *(f"rows in the last {span}" for span in _ROW_SPANS),
        *(f"reports over expected, {span} term" for span in _LABEL_SPANS),
        "reports in all",
        "age of its newest reported row",
        *(f"{which}{number} over its usual" for number in numbers for which in ("", "recent ")),
    ]
    return [f"{entity}: {name}" for name in names]


@inlined
def clear(history: np.void) -> None:
    history["row_time"] = history["label_time"] = history["reported_time"] = NEVER
    history["all_reports"] = 0
    for span in range(len(_SPANS)):
        history["rows"][span] = 0
    for span in range(len(_WINDOWS)):
        history["reports"][span] = history["labels"][span] = 0
    for number in range(MAX_NUMBERS):
        history["means"][number, 0] = history["means"][number, 1] = np.nan


@inlined
def describe(
    history: np.void, time: int, numbers: Floats, rate: float, window: int, features: Floats
) -> None:
    """The features of a row, all on a log scale. `rate` is the share of the stream's labels that are reports.

    What the entity had done just before a backfilled row is no longer known, so that row's features are missing.
    """
    for place in range(len(features)):
        features[place] = np.nan
    if time < history["row_time"] - USUAL_DISORDER:
        return
    age = max(time - history["row_time"], 0)
    if history["row_time"] != NEVER:
        features[0] = math.log1p(age / 1000)
    for span in range(len(_SPANS)):
        features[1 + span] = math.log1p(history["rows"][span] * _fading(age / _SPANS[span]))
    place, age = _FIRST_LABEL_FEATURE, max(time - history["label_time"], 0)
    for span in range(len(_WINDOWS)):
        kept = _fading(age / (_WINDOWS[span] * window))
        reports, expected = history["reports"][span] * kept, history["labels"][span] * kept * rate
        features[place + span] = math.log((reports + _PRIOR_REPORTS) / (expected + _PRIOR_REPORTS))
    features[FIRST_NUMBER_FEATURE - 2] = math.log1p(history["all_reports"])
    if history["reported_time"] != NEVER:
        features[FIRST_NUMBER_FEATURE - 1] = math.log1p(max(time - history["reported_time"], 0) / 1000)
    for number in range(len(numbers)):
        recent, usual = history["means"][number, 0], history["means"][number, 1]
        features[FIRST_NUMBER_FEATURE + 2 * number] = numbers[number] - usual
        features[FIRST_NUMBER_FEATURE + 2 * number + 1] = recent - usual


@inlined
def add_row(history: np.void, time: int, numbers: Floats) -> None:
    """A row from before the latest counts as it would if it had come in order."""
    gap, rows = time - history["row_time"], history["rows"]
    history["row_time"] = max(history["row_time"], time)
    for span in range(len(_SPANS)):
        fading = _fading(abs(gap) / _SPANS[span])
        weight = 1.0 if gap >= 0 else fading
        rows[span] = (rows[span] * fading if gap >= 0 else rows[span]) + weight
        if span in (_RECENT, _USUAL) and weight > 0:
            for number in range(len(numbers)):
                value, mean = numbers[number], history["means"][number, int(span == _USUAL)]
                if not math.isnan(value):
                    moved = value if math.isnan(mean) else mean + (value - mean) * weight / rows[span]
                    history["means"][number, int(span == _USUAL)] = moved


@inlined
def add_label(history: np.void, time: int, row_time: int, reports: int, is_first: bool, window: int) -> None:
    """`reports` is 1 if the row now has a report, -1 if it has one no longer, and otherwise 0."""
    gap = time - history["label_time"]
    history["label_time"] = max(history["label_time"], time)
    for span in range(len(_WINDOWS)):
        fading = _fading(abs(gap) / (_WINDOWS[span] * window))
        kept, weight = (fading, 1.0) if gap >= 0 else (1.0, fading)
        history["reports"][span] = max(history["reports"][span] * kept + reports * weight, 0.0)
        history["labels"][span] = history["labels"][span] * kept + is_first * weight
    history["all_reports"] = max(history["all_reports"] + reports, 0)
    if reports > 0:
        history["reported_time"] = max(history["reported_time"], min(row_time, time))
    elif reports < 0 and history["reported_time"] == min(row_time, time):
        history["reported_time"] = NEVER


@inlined
def _fading(spans: float) -> float:
    return math.exp(-spans) if spans < 30 else 0.0
