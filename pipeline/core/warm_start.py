"""What a model file keeps of the stream that trained it, so that `serve` can go on from there."""

from copy import copy
from dataclasses import dataclass
from typing import Self

from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.join.delays import LifeTable
from driftline.pipeline.core.join.joiner import Join, Known
from driftline.pipeline.core.join.reports import NO_AGES, Reports, read_default_ages
from driftline.pipeline.core.join.stream_time import MIN_STREAM_TIME
from driftline.pipeline.core.settings import TaskSettings

_SCHEMA = Schema("the warm start")


@dataclass(frozen=True)
class WarmStart:
    known: Known
    default_label: str | None
    window: int
    table: LifeTable
    default_ages: Ints

    @classmethod
    def of(cls, join: Join, settings: TaskSettings, known: Known) -> Self:
        table, ages = (
            (join.reports.table, join.reports.default_ages) if join.reports else (LifeTable(), NO_AGES)
        )
        return cls(known, settings.default_label, settings.window, table, ages)

    def apply(self, join: Join, settings: TaskSettings, continues: bool) -> None:
        """To a new join. Only if it `continues` the same history are that history's rows not learned again."""
        if continues:
            join.known = self.known
        if len(self.default_ages) and (settings.default_label, settings.window) == (
            self.default_label,
            self.window,
        ):
            join.reports = Reports()
            join.reports.table, join.reports.default_ages = copy(self.table), self.default_ages

    def state(self) -> Tree:
        return _SCHEMA.write(
            {
                "known": self.known._asdict(),
                "default_label": self.default_label,
                "window": self.window,
                "table": self.table.state(),
                "default_ages": self.default_ages,
            }
        )

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        stored = _SCHEMA.read(stored)
        label = stored.get("default_label")
        return cls(
            Known(*(stored["known"][name].integer(MIN_STREAM_TIME) for name in Known._fields)),
            None if label is None else label.text(),
            stored["window"].integer(1),
            LifeTable.from_state(stored["table"]),
            read_default_ages(stored["default_ages"]),
        )
