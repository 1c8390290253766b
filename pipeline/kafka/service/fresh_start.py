"""Whether a partition without state may start afresh, and where a reset has left it."""

from driftline.models.errors import BadInputError
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets, is_state_token
from driftline.pipeline.kafka.service.input_offsets import InputOffsets
from driftline.pipeline.kafka.state.manifest import RESUME
from driftline.pipeline.kafka.state.restore import START_OVER, StateError
from driftline.pipeline.kafka.state.resume import read_resume
from driftline.pipeline.kafka.state.topic import Index
from driftline.pipeline.kafka.topics.layout import Layout, copies_of
from driftline.pipeline.kafka.topics.names import Topics


def resumed_positions(
    cluster: Cluster, layout: Layout, number: int, index: Index, offsets: InputOffsets
) -> dict[str, list[int]]:
    """The positions that a reset has left, if any. Raises StateError if the partition's state has vanished."""
    where = f"The state in {layout.topics.state}, partition {number},"
    if (data := index.values.get(RESUME.encode())) is None:
        if evidence := _earlier_work(cluster, layout, number, offsets):
            raise StateError(
                f"{where} is gone, though {evidence}. Was the topic deleted, or is --state-topic wrong? {START_OVER}"
            )
        return {}
    try:
        resume = read_resume(data)
    except ArchiveError as error:
        raise StateError(f"{where} {error}. {START_OVER}") from error
    if resume.has_unread_copies and not layout.sources:
        raise BadInputError(
            f"`driftline reset --keep-offsets` left unread messages in {' and '.join(copies_of(layout.topics))}, "
            f"which this run would lose. Pass --repartition {layout.partitions}."
        )
    return resume.positions_in(offsets.topic_ids)


def _earlier_work(cluster: Cluster, layout: Layout, number: int, offsets: InputOffsets) -> str | None:
    """What shows that this partition once had state."""
    own = [(layout.inputs[0], number), *(layout.places(*layout.sources) if number == 0 else ())]
    if any(is_state_token(offsets.committed[place].metadata) for place in own):
        return "the group has worked on that partition"
    if any(one.offset >= 0 for one in offsets.committed.values()):
        return None
    # The offsets may have expired, so look for outputs with no state. The outputs are looked at first, because a
    # stream that starts meanwhile writes its state no later than them.
    written = _written_output(cluster, layout)
    if written and not any(
        end_offsets(cluster, layout.places(layout.topics.state), committed=False).values()
    ):
        return f"the stream has written to {written}"
    return None


def _written_output(cluster: Cluster, layout: Layout) -> str | None:
    """Only topics that bear the stream's name count, since another stream may write to any other."""
    usual = Topics.of(layout.topics.stream)
    outputs = {usual.predictions, usual.events, usual.outcomes, usual.models, *copies_of(usual)}
    for topic in sorted(outputs & layout.counts.keys() - {layout.topics.features, layout.topics.labels}):
        if any(end_offsets(cluster, layout.places(topic), committed=False).values()):
            return topic
    return None
