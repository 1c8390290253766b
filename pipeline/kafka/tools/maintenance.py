"""Exporting a stream's models, replacing them, and discarding its state."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice

from driftline.models.base.protocol import Learner
from driftline.models.errors import DriftlineError
from driftline.models.records.selection import FeatureSelection
from driftline.pipeline.kafka.client.group_offsets import group_offsets
from driftline.pipeline.kafka.client.offsets import end_offsets, start_offsets
from driftline.pipeline.kafka.client.transactions import Send
from driftline.pipeline.kafka.history.checkpoints import INDEX, read_mapping
from driftline.pipeline.kafka.tools.stored_stream import StoredStream
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import partition_count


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
    if is_shared(stream):
        checkpoint = stream.shared_checkpoint()
        checkpoint.models.replace_learner(checkpoint.models.live_name, learners[0])
        stream.write_shared(checkpoint)
    for partition, learner in enumerate(islice(cycle(learners), stream.partitions)):
        state = stream.state(partition)
        state.task.replace_learner(learner)
        stream.write_state(state)


def reset(stream: StoredStream, keep_offsets: bool) -> None:
    """It works on state that is damaged, or of a newer release."""
    cluster, topics, progress = stream.cluster, stream.topics, stream.first_progress()
    tombstones = [
        Send(topics.state, partition, [(key, None) for key in stream.reader.index(partition).offsets])
        for partition in range(stream.partitions)
    ]
    if progress is None or progress.shared_model:
        tombstones += _shared_model_tombstones(stream)
    if tombstones:
        stream.transactions.commit(tombstones)
    # The offsets go last. With a state token and no state they stop the service, so a reset cut short is noticed.
    offsets = group_offsets(cluster, stream.group)
    # The sources will be copied again, so the old copies are skipped.
    copies = [
        (topic, number)
        for topic in copies_of(topics)
        for number in range(partition_count(cluster, topic) or 0)
    ]
    restarts = start_offsets(cluster, offsets) | end_offsets(cluster, copies, committed=False)
    stream.set_offsets(restarts | (offsets if keep_offsets else {}), "")


def _shared_model_tombstones(stream: StoredStream) -> list[Send]:
    """No tombstone if the topic of that name is out of this user's reach, or holds something else."""
    with suppress(DriftlineError):
        headers = stream.index(0).headers if partition_count(stream.cluster, stream.topics.models) else []
        if headers and headers[-1].is_shared:
            keys = [INDEX, *(key for header in headers for key in header.chunk_keys)]
            return [Send(stream.topics.models, 0, [(key, None) for key in keys])]
    return []
