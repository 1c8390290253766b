"""What a model file keeps of the stream that trained it, so that `serve` can go on from there."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.join.delays import LifeTable
from driftline.pipeline.core.join.joiner import Known
from driftline.pipeline.core.join.reports import Reports, read_default_ages
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME
from driftline.pipeline.core.settings import Entity

if TYPE_CHECKING:
    from driftline.pipeline.core.task import Task

_SCHEMA = Schema("the warm start")


@dataclass(frozen=True)
class WarmStart:
    """Its methods raise ArchiveError if what is stored is damaged."""

    stored: Stored

    @classmethod
    def of(cls, task: "Task", known: Known | None = None, has_times: bool = True) -> Self:
        """Without times, rows are numbered, and neither `known` nor the delays would suit a stream."""
        (reports, known), settings = (task.join.reports, known) if has_times else (None, None), task.settings
        delays = reports and {"table": reports.table.state(), "default_ages": reports.default_ages}
        tree = {
            "known": (known or Known())._asdict(),
            "default_label": settings.default_label,
            "window": settings.window,
            "delays": delays,
            "entities": [list(one) for one in settings.entities],
            "histories": task.entities.state() | {"pages": list(task.entities.pages())},
        }
        return cls(Stored(_SCHEMA.write(tree)))

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        return cls(_SCHEMA.read(stored))

    def state(self) -> Tree:
        return dict(self.stored.value)

    @property
    def entities(self) -> tuple[Entity, ...]:
        return tuple(tuple(name.text() for name in one.items(least=1)) for one in self.stored["entities"])

    @property
    def default_label(self) -> str | None:
        return label.text() if (label := self.stored.get("default_label")) else None

    def histories(self) -> Entities:
        entities = Entities.from_state(self.stored["histories"])
        for page in self.stored["histories"]["pages"]:
            entities.add_page(page)
        return entities

    def apply(self, task: "Task", continues: bool) -> None:
        """To a new task. Only if it `continues` the same history are that history's rows not learned again."""
        stored, settings = self.stored, task.settings
        if continues:
            task.join.known = Known(
                *(stored["known"][name].integer(MIN_STREAM_TIME) for name in Known._fields)
            )
        is_alike = (settings.default_label, settings.window) == (self.default_label, stored["window"].value)
        if is_alike and (delays := stored.get("delays")):
            reports = task.join.reports = Reports()
            reports.table = LifeTable.from_state(delays["table"])
            reports.default_ages = read_default_ages(delays["default_ages"])
        if self.entities:
            task.settings = replace(settings, entities=settings.entities or self.entities)
            task.entities = self.histories()
