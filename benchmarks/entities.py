"""What an entity's history costs before the learner, in time and in memory."""

import sys
from statistics import median
from time import process_time

import numpy as np

from benchmarks.harness import Process, Workspace
from driftline.models.base.registry import create_learner
from driftline.models.inputs.tables import rows_of
from driftline.pipeline.core.offline import run_offline
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import FeatureBatch, LabelBatch

_BATCH, _GAP = 10_000, 10  # rows; milliseconds between them


def _payments(first: int, cards: np.ndarray) -> tuple[FeatureBatch, LabelBatch]:
    """Rows with a card and four numbers, of which one in a hundred is reported a second later."""
    numbers = np.random.default_rng(first).lognormal(size=(len(cards), 4)).tolist()
    records = [
        {"card": f"c{card}", **dict(zip("abcd", values, strict=True))}
        for card, values in zip(cards.tolist(), numbers, strict=True)
    ]
    ids, times = [f"r{first + row}" for row in range(len(cards))], _GAP * (first + np.arange(len(cards)))
    reports = LabelBatch(ids[:-200:100], times[:-200:100] + 1_000, ["fraud"] * len(ids[:-200:100]))
    return FeatureBatch(ids, times, rows_of(records)), reports


def _task(has_entity: bool) -> Task:
    """The learner is paused and empty, so that it takes no time."""
    entities = (("card",),) * has_entity
    settings = TaskSettings(window=600_000, default_label="ok", pause_learning=True, entities=entities)
    return Task(create_learner("sgd"), settings)


def _see_new_entities(count: int) -> None:
    pairs = (_payments(first, first + np.arange(_BATCH)) for first in range(0, count, _BATCH))
    for _ in run_offline(_task(has_entity=True), pairs):
        pass


def entities(bench: Workspace) -> None:
    cards = np.random.default_rng(0).integers(200_000, size=(50, _BATCH))
    pairs = [_payments(number * _BATCH, some) for number, some in enumerate(cards)]
    seconds: dict[bool, list[float]] = {False: [], True: []}
    for has_entity in [False, True] * 4:
        started = process_time()
        for _ in run_offline(_task(has_entity), pairs):
            pass
        seconds[has_entity].append(process_time() - started)
    without, with_one = (1e6 * median(seconds[one][1:]) / cards.size for one in (False, True))
    print(
        f"A row before the learner: {without:.2f} µs, and {with_one - without:.2f} µs more with an entity",
        flush=True,
    )

    for count in (3_000_000, 10_000_000):
        # Not in a fork, whose peak would include what the earlier benchmarks left in memory.
        peak = Process([sys.executable, "-m", __name__, count]).wait().megabytes
        print(f"Peak after {count:,} entities: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    _see_new_entities(int(sys.argv[1]))
