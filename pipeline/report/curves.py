"""Quality over a moving window, worked out from the totals at each point of a run."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from driftline.models.numeric.arrays import Floats, Ints
from driftline.pipeline.core.status import RECENT_LABELS, NumberScore, TaskStatus

_LEAST_WINDOW = 200
_RARE_LABELS_A_WINDOW = 150  # a recall from this many is within about four points


@dataclass(frozen=True, slots=True)
class Totals:
    """Of the rows that have been scored so far."""

    scored: int
    sums: dict[str, float]
    class_counts: Ints
    recent_time: float  # the mean event time of the last RECENT_LABELS of them


@dataclass(frozen=True, slots=True)
class Curves:
    """Each figure is over `window` scored rows or more, or over all so far."""

    window: int
    labels: Ints  # where each window ends
    times: Floats  # the event time of its middle row
    figures: dict[str, Floats]


def totals_of(status: TaskStatus) -> Totals:
    score, time = status.overall, status.monitors.measured_time
    if isinstance(score, NumberScore):
        return Totals(score.scored, asdict(score), np.zeros(0, np.int64), time)
    sums = {
        "accuracy": score.correct,
        "majority_accuracy": score.majority_correct,
        "last_label_accuracy": score.last_label_correct,
        "log_loss": score.log_loss * score.scored if score.scored else 0.0,
    }
    if status.positive_label in status.classes:
        place = status.classes.index(status.positive_label)
        sums |= {
            "positives": score.confusion[place].sum(),
            "flagged": score.confusion[:, place].sum(),
            "caught": score.confusion[place, place],
        }
    return Totals(score.scored, sums, score.confusion.sum(axis=1), time)


def moving_figures(labels: Sequence[int], totals: Sequence[Totals]) -> Curves:
    scored = np.array([0, *(one.scored for one in totals)])
    window = _window(totals[-1]) if totals else _LEAST_WINDOW
    ends = np.flatnonzero(np.diff(scored) > 0) + 1
    if not len(ends):
        return Curves(window, ends, np.zeros(0), {})
    starts = np.maximum(np.searchsorted(scored, scored[ends] - window, side="right") - 1, 0)

    def means(values: Sequence[float]) -> Floats:
        sums = np.array([0, *values], float)
        mean: Floats = (sums[ends] - sums[starts]) / (scored[ends] - scored[starts])
        return mean

    figures = {name: means([one.sums.get(name, 0) for one in totals]) for name in totals[-1].sums}
    if len(counts := totals[-1].class_counts):
        losses = -np.log(np.maximum(counts, 1) / counts.sum())
        constant = [one.class_counts @ losses[: len(one.class_counts)] for one in totals]
        figures["constant_log_loss"] = means(constant)
    middles = (scored[starts] + scored[ends]) / 2
    times = _times_at(middles, scored[ends], np.array([totals[end - 1].recent_time for end in ends.tolist()]))
    return Curves(window, np.array(labels)[ends - 1], times, figures | _derived(figures))


def _window(last: Totals) -> int:
    """A hundredth of the run, or up to a fifth if that is too short to hold enough rare labels."""
    rare = last.sums.get("positives") or last.scored - last.class_counts.max(initial=0)
    share = min(max(_RARE_LABELS_A_WINDOW / rare, 0.01), 0.2) if 0 < rare < 0.1 * last.scored else 0.01
    return max(_LEAST_WINDOW, int(round(share * last.scored, -2)))


def _derived(means: dict[str, Floats]) -> dict[str, Floats]:
    with np.errstate(invalid="ignore"):  # a window may have no positive, or no flagged row
        if "caught" in means:
            return {
                "recall": means["caught"] / means["positives"],
                "precision": means["caught"] / means["flagged"],
            }
    if "squared_error" in means:
        return {
            "rmse": np.sqrt(means["squared_error"].clip(0)),
            "baseline_rmse": np.sqrt(means["baseline_squared_error"].clip(0)),
        }
    return {}


def _times_at(positions: Floats, scored: Ints, recent_times: Floats) -> Floats:
    """The event times at these positions among the scored rows, from the mean times of the latest rows."""
    middles = scored - np.minimum(scored, RECENT_LABELS) / 2
    if len(middles) > 1:  # no mean has the last rows at its middle, so the pace before them is carried on
        before = max(int(np.searchsorted(middles, 2 * middles[-1] - scored[-1])) - 1, 0)
        pace = (recent_times[-1] - recent_times[before]) / (middles[-1] - middles[before])
        recent_times = np.append(recent_times, recent_times[-1] + pace * (scored[-1] - middles[-1]))
        middles = np.append(middles, scored[-1])
    times: Floats = np.interp(positions, middles, recent_times)
    return times
