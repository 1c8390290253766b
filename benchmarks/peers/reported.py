"""LightGBM, retrained in batches, on a stream in which only one class is reported."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Floats, Ints

_MOST_CATEGORIES = 400  # a column with more is left out
_SPANS = (1, 7, 30, 10_000)  # of an entity's history, in days
_LEAVES, _MOST_ROUNDS, _PATIENCE = (7, 15, 63), 600, 30
_SETTINGS = {"objective": "binary", "learning_rate": 0.05, "lambda_l2": 1.0, "num_threads": 1, "verbose": -1}


class Stream(NamedTuple):
    values: Floats  # [row, column]
    categorical: list[int]  # the columns whose values number categories
    times: Floats  # in days, in order, like the next
    report_times: Floats  # infinite for a row that is never reported
    window: float

    @property
    def positive(self) -> Flags:
        return np.isfinite(self.report_times)


def with_entities(stream: Stream, columns: Sequence[int]) -> Stream:
    """Adds the history of each row's category in these columns, as it was known when the row came."""
    added = [feature for column in columns for feature in _history(stream, stream.values[:, column])]
    return stream._replace(values=np.column_stack([stream.values, *added]))


def _history(stream: Stream, ids: Floats) -> Iterator[Floats]:
    """For each span: its rows, its reports and their ratio. Then each number beside its mean over 30 days."""
    # These keep each entity's times apart in one sorted array.
    offsets = ids * 3 * max(_SPANS) - stream.times[0]
    times = offsets + stream.times
    order, reports = np.argsort(times, kind="stable"), np.sort(offsets + stream.report_times)
    in_order = times[order]
    before = in_order.searchsorted(times)
    for span in _SPANS:
        rows = before - in_order.searchsorted(times - span)
        reported = reports.searchsorted(times) - reports.searchsorted(times - span)
        yield from (rows.astype(float), reported.astype(float), reported / (rows + 1))
    first = in_order.searchsorted(times - 30)
    for numbers in np.delete(stream.values, stream.categorical, axis=1).T:
        sums = np.append(0, np.nan_to_num(numbers[order]).cumsum())
        with np.errstate(divide="ignore", invalid="ignore"):
            yield np.nan_to_num(
                numbers * (before - first) / (sums[before] - sums[first]), nan=1, posinf=1, neginf=1
            )


def retrained(stream: Stream, firsts: Ints, seed: int) -> Floats:
    """Each row's score, from the model that was trained at the last of these rows. It is 0 before the first.

    The trees' size and number are chosen once, on the last quarter of the rows before the first.
    """
    import lightgbm

    ids = [at for at in stream.categorical if len(np.unique(stream.values[:, at])) > _MOST_CATEGORIES]
    kept = [at for at in range(stream.values.shape[1]) if at not in ids]
    values, categorical = stream.values[:, kept], [kept.index(at) for at in stream.categorical if at in kept]

    def known(rows: slice, now: float) -> Any:
        labels, weights = _known_at(stream, now)
        return lightgbm.Dataset(
            values[rows], labels[rows], weight=weights[rows], categorical_feature=categorical
        )

    trials, now, cut = [], stream.times[firsts[0]], 3 * firsts[0] // 4
    for leaves in _LEAVES:
        settings = _SETTINGS | {"num_leaves": leaves, "seed": seed}
        stop = [lightgbm.early_stopping(_PATIENCE, verbose=False)]
        held_out = [known(slice(cut, firsts[0]), now)]
        model = lightgbm.train(settings, known(slice(cut), now), _MOST_ROUNDS, held_out, callbacks=stop)
        trials.append((model.best_score["valid_0"]["binary_logloss"], model.best_iteration, settings))
    _, rounds, settings = min(trials, key=lambda trial: trial[0])
    scores = np.zeros(len(values))
    for first, last in zip(firsts, [*firsts[1:], len(values)], strict=True):
        model = lightgbm.train(settings, known(slice(first), stream.times[first]), rounds)
        scores[first:last] = model.predict(values[first:last], num_threads=1)
    return scores


def _known_at(stream: Stream, now: float) -> tuple[Flags, Floats]:
    """Which rows have been reported, and their weights. Any other has the share of reports that come by its age."""
    is_reported, ages = stream.report_times < now, now - stream.times
    is_complete = is_reported & (ages > stream.window)  # younger rows show only the short delays
    delays = np.sort((stream.report_times - stream.times)[is_complete if is_complete.any() else is_reported])
    return is_reported, np.where(is_reported, 1.0, np.searchsorted(delays, ages) / len(delays))
