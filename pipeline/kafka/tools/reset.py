"""Discards a stream's state and checkpoints, in one transaction, and leaves word of where to go on."""

from contextlib import suppress
from dataclasses import replace

from confluent_kafka import TopicPartition

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.storage.container import ArchiveError
from driftline.pipeline.kafka.client.group_offsets import group_offsets
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, end_offsets, start_offsets
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.checkpoints import HistoryError, withdrawal
from driftline.pipeline.kafka.history.follower import describe_topic
from driftline.pipeline.kafka.history.progress import read_progress
from driftline.pipeline.kafka.state.manifest import REDRIVEN, RESUME, read_manifest
from driftline.pipeline.kafka.state.restore import WITHOUT_ROWS, StateError
from driftline.pipeline.kafka.state.resume import Resume, place_of, read_resume
from driftline.pipeline.kafka.state.topic import Index
from driftline.pipeline.kafka.tools.redriven import voiding_letters
from driftline.pipeline.kafka.tools.stored_stream import StoredStream
from driftline.pipeline.kafka.topics.layout import copies_of

Positions = dict[str, list[int]]


def reset(stream: StoredStream, keep_offsets: bool) -> None:
    """It works on state that is damaged, or of a newer release."""
    stream.require_stopped()
    sends, stored = _withdrawals(stream), _Stored()
    for partition in range(stream.partitions):
        index = stream.reader.index(partition, is_whole=True)
        keys = index.offsets.keys() - {REDRIVEN.encode(), RESUME.encode()}
        sends.append(Send(stream.topics.state, partition, [(key, None) for key in keys]))
        stored.add(stream, partition, index, is_exact=keep_offsets)

    committed = group_offsets(stream.cluster, stream.group)
    copies = set(copies_of(stream.topics))
    described = {
        topic: describe_topic(stream.cluster, topic)
        for topic in {*copies, *(topic for topic, _ in committed), *stored.topic_ids}
    }
    topic_ids = {topic: topic_id for topic, (topic_id, count) in described.items() if count}
    places = [(topic, number) for topic, (_, count) in described.items() for number in range(count)]
    starts, ends = start_offsets(stream.cluster, places), end_offsets(stream.cluster, places, committed=False)
    remade = {topic for topic, topic_id in stored.topic_ids.items() if topic_id != topic_ids.get(topic)}

    # The sources will be copied again, unless they go on from where they were. So the old copies are skipped.
    positions = {_name(place): [ends[place]] * 2 for place in places if place[0] in copies}
    if keep_offsets:
        positions |= _kept(stream, stored, committed, remade, ends)
    else:
        sends += voiding_letters(
            stream, {place: at for place, at in starts.items() if place[0] not in remade}
        )
    offsets = {place: positions.get(_name(place), [starts[place]])[0] for place in places}
    has_unread_copies = any(
        any(stream.scanner.scan(place, max(offsets[place], starts[place]), ends[place]))
        for place in places
        if place[0] in copies
    )
    resume = Resume(positions, topic_ids, has_unread_copies)
    sends += (
        Send(stream.topics.state, n, [(RESUME, _share(resume, n).packed())]) for n in range(stream.partitions)
    )
    stream.commit(sends, [TopicPartition(*place, offset, "") for place, offset in offsets.items()])


class _Stored:
    """What the state topic says of the inputs."""

    def __init__(self) -> None:
        self.positions: Positions = {}
        self.topic_ids: dict[str, str] = {}
        self.is_damaged = False
        self.has_any = False  # whether any partition has told its positions

    def add(self, stream: StoredStream, partition: int, index: Index, is_exact: bool) -> None:
        """Only the changelog has the last positions. Without `is_exact` it is not read."""
        with suppress(ArchiveError):
            if index.manifest is None:
                resume = read_resume(index.values.get(RESUME.encode(), b""))
                self._merge(resume.positions, resume.topic_ids)
                return
            progress = read_manifest(index.manifest).progress
            self.topic_ids |= progress.topic_ids
            try:
                if is_exact and (state := stream.reader.restore(partition, index, WITHOUT_ROWS)):
                    self._merge(state.progress.positions, state.progress.topic_ids)
            except StateError:
                self.is_damaged = True
            return
        self.is_damaged |= bool(index.offsets.keys() - {REDRIVEN.encode()})

    def _merge(self, positions: Positions, topic_ids: dict[str, str]) -> None:
        """Once the copying is spread, a partition has stale positions of the sources that others copy."""
        self.positions |= {name: max(one, self.positions.get(name, one)) for name, one in positions.items()}
        self.topic_ids |= topic_ids
        self.has_any = True


def _kept(
    stream: StoredStream,
    stored: _Stored,
    committed: dict[TopicPartitionKey, int],
    remade: set[str],
    ends: dict[TopicPartitionKey, int],
) -> Positions:
    """The state's positions. The group's offsets stand in where the state is damaged, behind or gone."""
    if not committed and (stored.is_damaged or not stored.has_any):
        raise BadInputError(
            f"Where the inputs were left is not known: {stream.topics.state} does not say, and the group "
            f"{stream.group} has no offsets. Reset without --keep-offsets, and give `serve` a --start-at."
        )
    positions = {name: one for name, one in stored.positions.items() if place_of(name)[0] not in remade}
    for place, offset in committed.items():
        # A topic that is both inputs has a second position, for its labels.
        for name in (_name(place), f"{_name(place)}/labels"):
            if offset > positions.get(name, [-1])[0]:
                positions[name] = [offset, max([offset, *positions.get(name, [])[1:2]])]
    return {
        name: [min(offset, ends[place_of(name)]) for offset in one]
        for name, one in positions.items()
        if place_of(name) in ends
    }


def _share(resume: Resume, partition: int) -> Resume:
    """Partition 0 may be the one to copy all of the user's partitions."""
    own = {name: one for name, one in resume.positions.items() if partition in (0, place_of(name)[1])}
    return replace(resume, positions=own)


def _withdrawals(stream: StoredStream) -> list[Send]:
    """None if the topic of that name is out of this user's reach, or holds something else."""
    is_ours, sends = False, []
    with suppress(HistoryError):
        if progress := stream.first_progress():
            is_ours = read_progress(progress.history, (stream.topics.state, 0)).has_published
    try:
        count = stream.model_partitions
    except DriftlineError:
        if is_ours:
            raise
        return []
    for partition in range(count):
        try:
            headers = stream.index(partition).headers
        except HistoryError:
            if not is_ours:
                return []
            headers = []
        sends += [withdrawal((stream.topics.models, partition), headers)] if headers or is_ours else []
    return sends


def _name(place: TopicPartitionKey) -> str:
    return f"{place[0]}/{place[1]}"
