"""Exporting a stream's models, and replacing them."""

from collections.abc import Sequence

from driftline.models.base.protocol import Learner
from driftline.models.records.selection import FeatureSelection
from driftline.pipeline.kafka.history.checkpoints import read_mapping
from driftline.pipeline.kafka.history.progress import learned_until
from driftline.pipeline.kafka.history.recorder import latest
from driftline.pipeline.kafka.tools.stored_stream import StoredStream


def is_shared(stream: StoredStream) -> bool:
    progress = stream.first_progress()
    return progress is not None and progress.shared_model


def live_learners(
    stream: StoredStream, partitions: Sequence[int]
) -> tuple[list[Learner], FeatureSelection | None]:
    """Those of these partitions, or the one that they share; and the stream's mapping."""
    if is_shared(stream):
        checkpoint = stream.shared_checkpoint()
        return [checkpoint.learner], checkpoint.mapping
    found = [(state.task.learner, state.progress.mapping) for state in map(stream.state, partitions)]
    return [learner for learner, _ in found], read_mapping(found[0][1])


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
