"""The checks that a learner must pass for a stream's exactly-once guarantee to hold with it."""

from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import PREDICT, Steps
from driftline.models.inputs.rows import Rows, Value
from driftline.models.inputs.tables import predict_only, rows_of
from driftline.models.numeric.arrays import Floats, Ints
from driftline.models.numeric.growing import grown
from driftline.models.storage.container import pack, unpack

_ROWS, _DELAY = 1_200, 20
_LABELS = ("no", "yes", "late")


def check_learner(learner_type: type[Learner], **settings: Any) -> None:
    """Raise an AssertionError that names the first rule which this learner, with these settings, breaks.

    It plays a stream with late labels, text, missing values, and a feature and a class that come late.
    """

    def play(sizes: Sequence[int], between: Callable[[Learner], Learner] = lambda same: same) -> Floats:
        return _play(learner_type(0, **settings), sizes, between)

    _require(isinstance(getattr(learner_type, "name", None), str), "A learner must have a `name`")
    whole = play([2 * _ROWS])
    answered = whole[_DELAY + 1 :]
    _require(
        (answered >= 0).all() and np.allclose(answered.sum(axis=1), 1.0, atol=1e-6),
        "From its first label on, a learner must give probabilities that sum to 1",
    )

    def require_same(result: Floats, rule: str) -> None:
        _require(np.array_equal(whole, result), rule)

    require_same(
        play([2 * _ROWS]), "The same seed and rows must give the same results: seed all that is random"
    )
    require_same(play([1, 2, 7, 64]), "Results must not depend on how the steps are cut into batches")
    require_same(play([401], _ask), "Predicting must change nothing in a learner")
    require_same(
        play([0, 1, 30, 401], _restore), "A restored learner must go on exactly as the stored one would"
    )


def _require(holds: bool | np.bool_, rule: str) -> None:
    if not holds:
        raise AssertionError(f"{rule}.")


def _stored(learner: Learner) -> bytes:
    try:
        return pack(learner.snapshot())
    except TypeError as error:
        raise AssertionError(f"A learner's state must be JSON values and numeric arrays: {error}.") from error


def _restore(learner: Learner) -> Learner:
    return learner.from_snapshot(unpack(_stored(learner)))


def _ask(learner: Learner) -> Learner:
    before = _stored(learner)
    learner.run(predict_only(rows_of([{"x": 1e3, "shop": "unseen", "new": 1.0}, {}])))
    _require(_stored(learner) == before, "Predicting must change nothing in a learner")
    return learner


def _stream() -> tuple[Rows, Ints]:
    numbers = np.random.default_rng(0).normal(size=(_ROWS, 3))
    records: list[dict[str, Value]] = [
        {"x": x, "y": y if y < 1.5 else np.nan, "z": z if row > 300 else None, "shop": f"shop {row % 5}"}
        for row, (x, y, z) in enumerate(numbers.tolist())
    ]
    records[100] = {}
    is_late = (np.arange(_ROWS) > 600) & (numbers[:, 2] > 1)
    return rows_of(records), np.where(is_late, 2, numbers[:, 0] > 0)


def _play(learner: Learner, sizes: Sequence[int], between: Callable[[Learner], Learner]) -> Floats:
    """Each row's probabilities. Calls take `sizes` steps in turn, and `between` gives the next call's learner."""
    rows, labels = _stream()
    order = np.argsort(np.concatenate([2 * np.arange(_ROWS), 2 * (np.arange(_ROWS) + _DELAY) + 1]))
    row, label = order % _ROWS, np.where(order < _ROWS, PREDICT, labels[order % _ROWS])
    saved, probabilities = np.zeros((_ROWS, 0), np.float32), np.zeros((_ROWS, len(_LABELS)))
    first, turns = 0, cycle(sizes)
    while first < len(order):
        span = slice(first, first + next(turns))
        outcome = learner.run(Steps(rows, saved, row[span], label[span], _LABELS))
        saved = outcome.saved
        probabilities[row[span][label[span] == PREDICT]] = grown(
            outcome.probabilities, (len(outcome.known), len(_LABELS))
        )
        learner, first = between(learner), span.stop
    return probabilities
