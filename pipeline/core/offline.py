"""Drives a task over inputs that need no broker."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from driftline.models.base.learner import Learner
from driftline.models.base.registry import learner_from_snapshot
from driftline.models.inputs.rows import Rows
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import from_snapshot, snapshot
from driftline.pipeline.core.task import Processed, Task
from driftline.schemas.messages import FeatureBatch, LabelBatch


def run_offline(task: Task, pairs: Iterable[tuple[FeatureBatch, LabelBatch]]) -> Iterator[Processed]:
    """Process stretches of the two inputs as the service would process them from a backlog."""
    features, labels = FeatureBatch.empty(), LabelBatch.empty()
    for pair in chain(pairs, [None]):
        if pair is not None:
            features = FeatureBatch.concatenate([features, pair[0]]) if len(features) else pair[0]
            labels = LabelBatch.concatenate([labels, pair[1]])
        supply = CAUGHT_UP if pair is None else BEHIND
        while batch := task.next_batch(features, labels, (supply, supply)):
            features, labels = features[len(batch.features) :], labels[len(batch.labels) :]
            yield task.process(batch)
    if task.settings.default_label is not None:
        yield task.end_windows()


def compile_kernels(learner: Learner) -> None:
    """Compile or load every kernel that a task with this learner needs, so that no row waits for that."""
    learner.compile_kernels()
    scratch = Task(learner_from_snapshot(learner.snapshot()), TaskSettings())
    rows = FeatureBatch(["a", "b"], np.array([1, 2]), Rows.from_records([[0.0], [1.0]]))
    scratch.process(scratch.next_batch(rows, LabelBatch(["a"], np.array([3]), ["x"]), (CAUGHT_UP, CAUGHT_UP)))
    from_snapshot(snapshot(scratch), 0)
