"""What a partition's state records of its history. It is committed with the outcomes that it describes."""

import time
from dataclasses import asdict, dataclass, field

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME, WRONG_BY, recent_times
from driftline.pipeline.core.settings import TimeRange
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.pipeline.kafka.history.checkpoints import CheckpointHeader, naming_damage
from driftline.schemas.messages import MAX_TIME, Event


def _from_schema_1(old: Stored) -> Tree:
    return {**old.value, "has_published": bool(old["id"].value), "durations": {}, "unsent_events": []}


_SCHEMA = Schema("the history's progress", [_from_schema_1])
_EARLIEST = -(2**62)


@dataclass(frozen=True, slots=True)
class Rewind:
    ranges: tuple[TimeRange, ...]
    offset: int  # the outcomes before this offset lost their labels in those ranges
    time: int  # when it was run, by the wall clock
    superseded: range  # the numbers of the checkpoints that had learned them
    is_outage: bool = False  # whether the default labels of those times were taken back too

    @property
    def ignored_ranges(self) -> tuple[TimeRange, ...]:
        """A range that was open at the time of its rewind ends there, or a generous end would stop all learning."""
        return tuple((first, self.time if first <= self.time < last else last) for first, last in self.ranges)


@dataclass
class HistoryProgress:
    id: str = ""  # of the unbroken history that is being written; empty if there is none
    topic_id: str = ""  # of the outcomes topic
    is_shared: bool = False
    start: int = 0  # the offset of its first outcome
    labelled: int = 0  # how many of its outcomes are to be learned
    label_time: int | None = None  # the latest among the labels learned since the last checkpoint
    rewinds: list[Rewind] = field(default_factory=list)
    has_published: bool = False  # whether the partition has ever written to the models topic
    # The last run's --history and --publish-model, by their names in HistorySettings. A restart keeps them.
    durations: dict[str, int] = field(default_factory=dict)
    unsent_events: list[Event] = field(default_factory=list)  # of promotions while the stream was stopped

    @property
    def ignored_ranges(self) -> tuple[TimeRange, ...]:
        """The event times at which labels stay ignored, so that those still unread cannot poison the model."""
        return tuple(one for past in self.rewinds for one in past.ignored_ranges)

    def is_superseded(self, header: CheckpointHeader) -> bool:
        return any(header.number in past.superseded for past in self.rewinds)

    def tree(self) -> Tree:
        """Empty for a stream that has nothing to record."""
        if not (self.id or self.rewinds or self.has_published or self.unsent_events):
            return {}
        rewinds = [
            {
                "ranges": [list(ends) for ends in past.ranges],
                "offset": past.offset,
                "time": past.time,
                "superseded": [past.superseded.start, past.superseded.stop],
                "is_outage": past.is_outage,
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
                "has_published": self.has_published,
                "durations": self.durations,
                "unsent_events": list(map(asdict, self.unsent_events)),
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
                    "is_outage" in past and past["is_outage"].flag(),
                )
                for past in stored["rewinds"]
            ],
            has_published=stored["has_published"].flag(),
            durations={name: one.integer(least=1) for name, one in stored["durations"].mapping().items()},
            unsent_events=list(map(_promotion, stored["unsent_events"])),
        )


def learned_until(task: Task) -> int | None:
    """No label that the task has read is later than this, unless its time was wrong. None before any message."""
    times = recent_times(task.join.clock)
    believable = times[times <= max(task.join.stream_time, int(1000 * time.time())) + WRONG_BY]
    return int(believable.max()) if task.join.stream_time > MIN_STREAM_TIME else None


def _promotion(stored: Stored) -> Event:
    version, layers, nodes, partition = (
        stored[name].integer() for name in ("model_version", "layers", "nodes", "partition")
    )
    when, model_id = stored["event_time"].integer(most=MAX_TIME), stored["model_id"].text()
    return Event(
        "promotion", None, version, layers, nodes, partition, when, model_id, detail=stored["detail"].text()
    )


def _pair(stored: Stored) -> tuple[int, int]:
    first, second = stored.items(2, 2)
    return first.integer(_EARLIEST), second.integer(_EARLIEST)
