"""What `driftline reset` leaves in place of a partition's state: where the next task is to begin.

The group's offsets say so too, but Kafka forgets those after a week without members.
"""

from dataclasses import dataclass, field

from driftline.models.storage.container import pack, unpack
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.kafka.state.progress import read_positions

_SCHEMA = Schema("the record of a reset")


@dataclass(frozen=True, slots=True)
class Resume:
    positions: dict[str, list[int]] = field(default_factory=dict)  # as in `Progress`
    topic_ids: dict[str, str] = field(default_factory=dict)  # of the topics that those are in
    has_unread_copies: bool = False  # rows or labels that only the topics of --repartition still offer

    def positions_in(self, topic_ids: dict[str, str]) -> dict[str, list[int]]:
        """The positions in these topics, but for a topic that has been made again since."""
        same = {topic for topic, _ in self.topic_ids.items() & topic_ids.items()}
        return {name: position for name, position in self.positions.items() if place_of(name)[0] in same}

    def packed(self) -> bytes:
        return pack(
            _SCHEMA.write(
                {
                    "positions": self.positions,
                    "topic_ids": self.topic_ids,
                    "has_unread_copies": self.has_unread_copies,
                }
            )
        )


def read_resume(data: bytes) -> Resume:
    """Raises ArchiveError."""
    stored = _SCHEMA.read(Stored(unpack(data), "resume"))
    return Resume(
        read_positions(stored["positions"]),
        {topic: value.text() for topic, value in stored["topic_ids"].mapping().items()},
        stored["has_unread_copies"].flag(),
    )


def place_of(name: str) -> tuple[str, int]:
    """The topic and the partition in the name of a position."""
    topic, partition, *_ = name.split("/")
    return topic, int(partition)
