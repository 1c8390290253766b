"""What a partition's state records of its history. It is committed with the outcomes that it describes."""

from dataclasses import dataclass, field

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.history.checkpoints import CheckpointHeader, naming_damage

_SCHEMA = Schema("the history's progress")
_EARLIEST = -(2**62)


@dataclass(frozen=True, slots=True)
class Rewind:
    ranges: tuple[TimeRange, ...]
    offset: int  # the outcomes before this offset lost their labels in those ranges
    time: int  # when it was run, by the wall clock
    superseded: range  # the numbers of the checkpoints that had learned them


@dataclass
class HistoryProgress:
    id: str = ""  # of the unbroken history that is being written; empty if there is none
    topic_id: str = ""  # of the outcomes topic
    is_shared: bool = False
    start: int = 0  # the offset of its first outcome
    labelled: int = 0  # how many of its outcomes are to be learned
    label_time: int | None = None  # the latest among the labels learned since the last checkpoint
    rewinds: list[Rewind] = field(default_factory=list)

    @property
    def ignored_ranges(self) -> tuple[TimeRange, ...]:
        """The event times at which labels stay ignored, so that those still unread cannot poison the model.

        A range that was open at the time of its rewind ends there, or a generous end would stop all learning.
        """
        return tuple(
            (first, past.time if first <= past.time < last else last)
            for past in self.rewinds
            for first, last in past.ranges
        )

    def is_superseded(self, header: CheckpointHeader) -> bool:
        return any(header.number in past.superseded for past in self.rewinds)

    def tree(self) -> Tree:
        """Empty for a stream that has no history and no rewind."""
        if not self.id and not self.rewinds:
            return {}
        rewinds = [
            {
                "ranges": [list(ends) for ends in past.ranges],
                "offset": past.offset,
                "time": past.time,
                "superseded": [past.superseded.start, past.superseded.stop],
            }
            for past in self.rewinds
        ]
        return _SCHEMA.write(
            {
                "id": self.id,
                "topic_id": self.topic_id,
                "is_shared": self.is_shared,
                "start": self.start,
                "labelled": self.labelled,
                "label_time": self.label_time,
                "rewinds": rewinds,
            }
        )

    def store(self, tree: Tree) -> None:
        """Replace what `tree` holds."""
        tree.clear()
        tree.update(self.tree())


def read_progress(tree: Tree, place: TopicPartitionKey) -> HistoryProgress:
    """`place` is where in the state topic the tree was stored."""
    if not tree:
        return HistoryProgress()
    with naming_damage(place):
        stored = _SCHEMA.read(Stored(tree, "history"))
        label_time = stored.get("label_time")
        return HistoryProgress(
            id=stored["id"].text(),
            topic_id=stored["topic_id"].text(),
            is_shared=stored["is_shared"].flag(),
            start=stored["start"].integer(),
            labelled=stored["labelled"].integer(),
            label_time=None if label_time is None else label_time.integer(_EARLIEST),
            rewinds=[
                Rewind(
                    tuple(map(_pair, past["ranges"])),
                    past["offset"].integer(),
                    past["time"].integer(),
                    range(*_pair(past["superseded"])),
                )
                for past in stored["rewinds"]
            ],
        )


def _pair(stored: Stored) -> tuple[int, int]:
    first, second = stored.items(2, 2)
    return first.integer(_EARLIEST), second.integer(_EARLIEST)
