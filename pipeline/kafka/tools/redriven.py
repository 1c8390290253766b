"""Which dead letters must not be sent back. It is kept in the state topic, which outlasts a group's offsets."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from driftline.models.storage.container import Tree, pack, unpack
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, end_offsets
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.checkpoints import HistoryError, naming_damage
from driftline.pipeline.kafka.history.follower import describe_topic
from driftline.pipeline.kafka.state.manifest import REDRIVEN
from driftline.pipeline.kafka.tools.stored_stream import StoredStream
from driftline.schemas.messages import DeadLetter

_SCHEMA = Schema("the record of redriven letters")

Offsets = Mapping[TopicPartitionKey, int]


@dataclass(frozen=True, slots=True)
class Redriven:
    topic_id: str  # of the dead letters
    sent_to: Offsets = field(default_factory=dict)  # the first letter that is still to be sent
    # At the last reset that went back to the inputs' start: where the letters ended, and where the inputs began.
    letters_at_reset: Offsets = field(default_factory=dict)
    inputs_at_reset: Offsets = field(default_factory=dict)

    def is_void(self, place: TopicPartitionKey, offset: int, letter: DeadLetter) -> bool:
        """Whether a reset has had the stream read this letter's message again."""
        start = self.inputs_at_reset.get((letter.topic, letter.partition))
        return offset < self.letters_at_reset.get(place, 0) and start is not None and letter.offset >= start

    def sends(self, stream: StoredStream) -> list[Send]:
        tree: Tree = {
            name: [[*place, offset] for place, offset in getattr(self, name).items()] for name in _OFFSETS
        }
        record = REDRIVEN, pack(_SCHEMA.write(tree | {"topic_id": self.topic_id}))
        return [Send(stream.topics.state, 0, [record])] if stream.partitions else []


_OFFSETS = "sent_to", "letters_at_reset", "inputs_at_reset"


def read_redriven(stream: StoredStream, topic_id: str) -> Redriven:
    """`topic_id` is that of the dead letters now."""
    place = stream.topics.state, 0
    message = stream.scanner.last(place, REDRIVEN) if stream.partitions else None
    if message is None or (data := message.value()) is None:
        return Redriven(topic_id)
    with naming_damage(place):
        stored = _SCHEMA.read(Stored(unpack(data), REDRIVEN))
        if stored["topic_id"].text() != topic_id:
            return Redriven(topic_id)
        return Redriven(topic_id, *(_offsets(stored[name]) for name in _OFFSETS))


def voiding_letters(stream: StoredStream, starts: Offsets) -> list[Send]:
    """For a reset after which the inputs are read from these offsets. What is still bad gets a new letter."""
    topic_id, count = describe_topic(stream.cluster, topic := stream.topics.dead_letters)
    ends = end_offsets(stream.cluster, [(topic, number) for number in range(count)], committed=False)
    if not any(ends.values()):
        return []
    redriven = Redriven(topic_id)
    with suppress(HistoryError):  # a reset is the remedy for damage
        redriven = read_redriven(stream, topic_id)
    return replace(redriven, letters_at_reset=ends, inputs_at_reset=starts).sends(stream)


def _offsets(stored: Stored) -> Offsets:
    triples = (one.items(3, 3) for one in stored)
    return {(topic.text(), partition.integer()): offset.integer() for topic, partition, offset in triples}
