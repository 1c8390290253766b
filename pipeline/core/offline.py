"""Drives a task over inputs that need no broker."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.inputs.tables import rows_of
from driftline.pipeline.core.join.index import WAITING
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, due_times
from driftline.pipeline.core.join.stream_time import count_corrected, new_clock
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import from_snapshot, snapshot
from driftline.pipeline.core.targets import target_of
from driftline.pipeline.core.task import Processed, Task
from driftline.schemas.messages import FeatureBatch, LabelBatch

_MOST_HELD_ROWS = 50_000
_compiled: set[tuple[type, str]] = set()  # the types and settings of learners


def run_offline(
    task: Task, pairs: Iterable[tuple[FeatureBatch, LabelBatch]], end_windows: bool = True
) -> Iterator[Processed]:
    """Process stretches of the two inputs as the service would process them from a backlog.

    A pair's labels must be no earlier than the rows of the pairs before it.
    With `end_windows`, the rows that are learned only at a deadline are all learned when the data ends.
    """
    features, labels = FeatureBatch.empty(), LabelBatch.empty()
    for pair in chain(pairs, [None]):
        if pair is not None:
            features = FeatureBatch.concatenate([features, pair[0]]) if len(features) else pair[0]
            labels = LabelBatch.concatenate([labels, pair[1]])
        supply = CAUGHT_UP if pair is None else BEHIND
        # Where labels are rare, the rows must not pile up until there are enough labels to look ahead in.
        supplies = supply, CAUGHT_UP if len(features) > _MOST_HELD_ROWS else supply
        while (batch := task.next_batch(features, labels, supplies)) or task.has_overdue:
            processed = task.process(batch)
            features, labels = (
                features[len(processed.batch.features) :],
                labels[len(processed.batch.labels) :],
            )
            yield processed
    if end_windows and (task.settings.default_label is not None or task.settings.label_settle):
        yield from task.end_windows()


def compile_kernels(learner: Learner) -> None:
    """Compile or load every kernel that a task with this learner needs, so that no row waits for that."""
    if (kind := (type(learner), repr(learner.settings))) in _compiled:
        return
    learner.compile_kernels()
    Monitors.compile_kernels()
    settings = (
        TaskSettings(positive_label="1", flag_rate=0.5) if target_of(learner).has_classes else TaskSettings()
    )
    scratch = Task(learner_from_snapshot(learner.snapshot()), settings)
    rows = FeatureBatch(["a", "b"], np.array([1, 4]), rows_of([[0.0], [1.0]]))
    scratch.process(scratch.next_batch(rows, LabelBatch(["a"], np.array([3]), ["1"]), (CAUGHT_UP, CAUGHT_UP)))
    store = from_snapshot(snapshot(scratch), 0).join.store
    store.find(np.zeros(1, np.uint64))
    store.put_in_order(WAITING)
    due_times(count_corrected(new_clock(), rows.times, 1, 0), CAUGHT_UP, 1)
    _compiled.add(kind)
