"""The checkpoints that a stream has, and those from which it can be rewound."""

from driftline.models.errors import BadInputError
from driftline.models.storage.container import Tree
from driftline.pipeline.kafka.client.offsets import start_offsets
from driftline.pipeline.kafka.history.checkpoints import CheckpointHeader
from driftline.pipeline.kafka.tools.stored_stream import StoredStream
from driftline.pipeline.kafka.topics.names import partition_count


def list_checkpoints(stream: StoredStream) -> list[Tree]:
    """What `driftline model history --json` prints, by partition and oldest first."""
    if (count := partition_count(stream.cluster, stream.topics.models)) is None:
        raise BadInputError(
            f"There is no topic {stream.topics.models}. Check --stream, and run `serve` with --history."
        )
    headers = stream.index(0).headers
    if not (headers and headers[-1].is_shared):
        headers += [header for partition in range(1, count) for header in stream.index(partition).headers]
    usable = rewindable(stream, headers)
    return [
        {
            "partition": None if header.is_shared else header.partition,
            "checkpoint": header.number,
            "written_at": header.written_at,
            "learner": next(iter(header.learners.values())),
            "challengers": list(header.learners)[1:],
            "model_id": header.model_id,
            "model_version": header.model_version,
            "label_time": header.label_time,
            "outcome_offsets": {str(partition): offset for partition, offset in header.offsets.items()},
            "bytes": header.size,
            "rewindable": header in usable,
        }
        for header in headers
    ]


def rewindable(stream: StoredStream, headers: list[CheckpointHeader]) -> list[CheckpointHeader]:
    """Those that are kept, and after which retention has deleted no outcome."""
    topic, kept = stream.topics.outcomes, [header for header in headers if header.is_kept]
    # A shared model has learned nothing of the partitions that were added after its checkpoint.
    newest = dict.fromkeys(headers[-1].offsets, 0) if kept and headers[-1].is_shared else {}
    needed = [newest | dict(header.offsets) for header in kept]
    starts = start_offsets(stream.cluster, {(topic, partition) for one in needed for partition in one})
    return [
        header
        for header, offsets in zip(kept, needed, strict=True)
        if all(offset >= starts[topic, partition] for partition, offset in offsets.items())
    ]
