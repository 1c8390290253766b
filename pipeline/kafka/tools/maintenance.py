"""Exporting a stream's models, and replacing them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from driftline.models.base.protocol import Learner
from driftline.models.errors import BadInputError
from driftline.models.inputs.selection import FeatureSelection
from driftline.models.storage.container import Tree
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.settings import Entity
from driftline.pipeline.core.warm_start import WarmStart
from driftline.pipeline.kafka.history.checkpoints import read_mapping
from driftline.pipeline.kafka.history.progress import learned_until
from driftline.pipeline.kafka.history.recorder import latest
from driftline.pipeline.kafka.tools.stored_stream import StoredStream

log = logging.getLogger(__name__)


def is_shared(stream: StoredStream) -> bool:
    progress = stream.first_progress()
    return progress is not None and progress.shared_model


def live_learners(
    stream: StoredStream, partitions: Sequence[int]
) -> tuple[list[Learner], FeatureSelection | None, Tree | None]:
    """Those of these partitions, or the one that they share; the mapping; and, of a single task, its warm start."""
    if is_shared(stream):
        checkpoint = stream.shared_checkpoint()
        warm_start = (
            WarmStart.of(stream.state(0, needs_rows=False).task).state() if stream.partitions == 1 else None
        )
        return [checkpoint.learner], checkpoint.mapping, warm_start
    learners = []
    for state in (stream.state(partition, needs_rows=False) for partition in partitions):
        learners.append(state.task.learner)
        if state.is_behind:
            log.warning(
                "Partition %d has rows on disk, so this is the model of its last snapshot, at %s. A stop takes one.",
                *(state.task.partition, format_time(state.task.join.stream_time)),
            )
    warm_start = WarmStart.of(state.task).state() if len(learners) == 1 else None
    return learners, read_mapping(state.progress.mapping), warm_start


def require_entities(stream: StoredStream, file: Path, entities: Sequence[Entity]) -> None:
    """A restored model goes on with the stream's histories, which are newer than its file's."""
    if entities and (
        missing := set(entities) - set(stream.state(0, needs_rows=False).task.settings.entities)
    ):
        flags = " ".join(sorted(f"--entity {'+'.join(one)}" for one in missing))
        raise BadInputError(
            f"{file} was trained with {flags}, and the stream has no such histories. Serve it with that first."
        )


def replace_learners(stream: StoredStream, learners: Sequence[Learner]) -> None:
    """Give each partition its learner, or all of them the shared one. Waiting rows, counts and offsets stay."""
    if not is_shared(stream):
        for state, learner in zip(stream.states(), learners, strict=True):
            state.task.replace_learner(learner)
            stream.write_state(state)
            stream.publish(state, learned_until(state.task), is_restored=True)
        return
    checkpoint = stream.shared_checkpoint()
    checkpoint.models.replace_learner(checkpoint.models.live_name, learners[0])
    label_time = None
    for state in stream.states():
        state.task.pending.forget_model(checkpoint.models.live_name)
        state.task.follow(checkpoint.models)
        stream.write_state(state)
        label_time = latest(label_time, learned_until(state.task))
    stream.write_shared(checkpoint, label_time, is_restored=True)
