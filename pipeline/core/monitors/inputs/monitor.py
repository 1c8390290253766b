"""Runs the input monitors over a stream's rows, and puts their findings into words."""

from collections.abc import Collection
from typing import NamedTuple, Self

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, MAX_FEATURES, Rows
from driftline.models.numeric.arrays import Ints
from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored, columns_of
from driftline.pipeline.core.monitors.inputs import rules
from driftline.pipeline.core.monitors.inputs.categories import MAX_TABLES, TABLE_SIZE
from driftline.pipeline.core.monitors.inputs.features import (
    FEATURE,
    KNOWN,
    MAGNITUDE,
    NONE,
    NUMERIC,
    PRESENT,
    RUN,
    WINDOW,
    build_index,
    count_rows,
)
from driftline.pipeline.core.monitors.inputs.rules import CHANGES, UNMEASURED
from driftline.pipeline.core.monitors.inputs.shift import PROBES, shifts
from driftline.pipeline.core.monitors.inputs.wrong_values import WrongValues, with_missing, wrong_cells
from driftline.pipeline.core.monitors.status import Finding, InputEvent
from driftline.schemas.messages import MAX_TIME

_MAX_COUNT = 2**60


class Checked(NamedTuple):
    rows: Rows  # with the wrong values of broken inputs made missing
    events: list[InputEvent]


class InputMonitor:
    def __init__(self) -> None:
        self.rows = 0
        self.empty_rows = 0
        self.events = dict.fromkeys((*CHANGES, "recovered"), 0)
        self._findings: dict[int, Finding] = {}  # the open ones, by feature key
        self.names: list[str] = []  # beside the features
        self._features = np.zeros(0, FEATURE)
        self._index = build_index(self._features["key"].copy())
        self._tables = np.zeros((0, TABLE_SIZE), np.uint16)

    def observe(self, rows: Rows, times: Ints, spared: Collection[str] = ()) -> Checked:
        """The features `spared` keep their values, whatever is found."""
        events: list[InputEvent] = []
        unusable: list[Ints] = []
        row, admit_from = 0, self.rows
        while row < len(rows):
            if len(self._features) == MAX_FEATURES:
                admit_from = max(admit_from, self.rows + WINDOW - self.rows % WINDOW)
            starts = rows.starts[row : row + WINDOW - self.rows % WINDOW + 1]
            counted, empty = count_rows(
                self._features,
                self._index,
                self._tables,
                starts,
                rows.keys,
                rows.values,
                self.rows,
                admit_from,
            )
            if broken := self.wrong_values(spared):
                cells = slice(starts[0], starts[counted])
                unusable.append(cells.start + wrong_cells(broken, rows.keys[cells], rows.values[cells]))
            row, self.rows, self.empty_rows = row + counted, self.rows + counted, self.empty_rows + empty
            if counted < len(starts) - 1:
                self._admit(rows[row : row + 1])
                admit_from = self.rows + 1
            elif self.rows % WINDOW == 0:
                events += self._end_window(row - 1, int(times[row - 1]))
        return Checked(with_missing(rows, np.concatenate(unusable)) if unusable else rows, events)

    def wrong_values(self, spared: Collection[str]) -> tuple[WrongValues, ...]:
        """Those that are taken to be missing."""
        if not self._findings:
            return ()
        keys, sizes = self._features["key"], self._features["wrong_sizes"]
        places = np.flatnonzero((self._features["finding"] != NONE) & (sizes[:, 0] <= sizes[:, 1])).tolist()
        return tuple(
            WrongValues(int(keys[at]), *sizes[at].tolist()) for at in places if self.names[at] not in spared
        )

    def open_findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda finding: (finding.since, finding.feature))

    def names_by_key(self) -> dict[int, str]:
        return dict(zip(self._features["key"].tolist(), self.names, strict=True))

    def shifts(self) -> dict[str, float]:
        return dict(zip(self.names, shifts(self._features).tolist(), strict=True))

    def _admit(self, row: Rows) -> None:
        """Start to watch the new features of this row, as far as there is room."""
        cells = row.keys[np.isfinite(row.values)]
        keys, first = np.unique(cells & ~np.uint64(CATEGORY_MASK), return_index=True)
        places = np.flatnonzero(~np.isin(keys, self._features["key"]))[: MAX_FEATURES - len(self._features)]
        new = np.zeros(len(places), FEATURE)
        new["key"], new["last_row"] = keys[places], self.rows - 1
        new["table"] = new["finding"] = new["verdict"] = new["probe_categories"] = NONE
        new["low"], new["high"], new["previous"] = UNMEASURED, -UNMEASURED, UNMEASURED

        texts = np.flatnonzero(cells[first[places]] != keys[places])[: MAX_TABLES - len(self._tables)]
        new["table"][texts] = len(self._tables) + np.arange(len(texts))
        self._tables = np.pad(self._tables, ((0, len(texts)), (0, 0)))
        self.names += [row.names.get(key, f"#{key >> 24:010x}") for key in new["key"].tolist()]
        self._features = np.concatenate([self._features, new], dtype=FEATURE)
        self._index = build_index(self._features["key"].copy())

    def _forget(self, kept: Ints) -> None:
        features = self._features = self._features[kept]
        self.names = [self.names[place] for place in kept.tolist()]
        texts = np.flatnonzero(features["table"] != NONE)
        self._tables = self._tables[features["table"][texts]]
        features["table"][texts] = np.arange(len(texts))
        self._index = build_index(features["key"].copy())

    def _end_window(self, row: int, time: int) -> list[InputEvent]:
        results = rules.judge(self._features, self._tables, self.rows, time)
        if not results.any():
            return []
        events = []
        for place in np.flatnonzero((results != rules.UNCHANGED) & (results != rules.GONE)).tolist():
            feature, name = self._features[place], self.names[place]
            earlier = self._findings.pop(int(feature["key"]), None)
            if results[place] == rules.FOUND:
                change, detail = CHANGES[feature["finding"]], _describe(feature)
                self._findings[int(feature["key"])] = Finding(change, name, time, detail)
            else:
                assert earlier is not None
                change, detail = "recovered", f"The finding '{earlier.kind}' is over."
                if results[place] == rules.ACCEPTED:
                    detail = f"The finding '{earlier.kind}' has lasted, and is taken as the new normal."
            self.events[change] += 1
            events.append(InputEvent(row, change, name, detail))
        if (results >= rules.ACCEPTED).any():
            self._forget(np.flatnonzero(results < rules.ACCEPTED))
        return events

    def state(self) -> Tree:
        places = np.flatnonzero(self._tables)
        return {
            "rows": self.rows,
            "empty_rows": self.empty_rows,
            "events": dict(self.events),
            "names": list(self.names),
            "features": columns_of(self._features.copy()),
            "categories": {"places": places.astype(np.int32), "entries": self._tables.ravel()[places]},
            "details": [
                self._findings[key].detail
                for key in self._features["key"][self._features["finding"] != NONE].tolist()
            ],
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        monitor = cls()
        monitor.rows, monitor.empty_rows = stored["rows"].integer(), stored["empty_rows"].integer()
        monitor.events = {change: stored["events"][change].integer() for change in monitor.events}
        monitor.names = stored["names"].texts()
        stored["names"].require(len(monitor.names) <= MAX_FEATURES, "has too many items")
        limits = {
            **dict.fromkeys(("numbers", "texts", "known", "nonzero", "probe_matches"), (0, WINDOW)),
            **dict.fromkeys(
                ("age", "found_age", "learned", "run", "longest_run", "longest_gap"), (0, _MAX_COUNT)
            ),
            **dict.fromkeys(("finding", "verdict"), (NONE, len(CHANGES) - 1)),
            **dict.fromkeys(("low", "high", "previous"), (-UNMEASURED, UNMEASURED)),
            **dict.fromkeys(("recent_shares", "long_run_shares"), (0, 1)),
            "magnitudes": (-(2**31), 2**31),
            "last_row": (-1, monitor.rows - 1),
            "next_probe": (-1, PROBES - 1),
            "found_time": (-MAX_TIME, MAX_TIME),
        }
        features = monitor._features = stored["features"].columns(FEATURE, len(monitor.names), **limits)
        stored["features"].require(len(np.unique(features["key"])) == len(features), "must not repeat a key")
        monitor._index = build_index(features["key"].copy())

        tables = features["table"][features["table"] != NONE]
        in_order = len(tables) <= MAX_TABLES and np.array_equal(tables, np.arange(len(tables)))
        stored["features"]["table"].require(in_order, "must number the tables in order")
        monitor._tables = np.zeros((len(tables), TABLE_SIZE), np.uint16)
        places = stored["categories"]["places"].array(np.int32, None, least=0, most=monitor._tables.size - 1)
        monitor._tables.put(places, stored["categories"]["entries"].array(np.uint16, len(places)))

        found = np.flatnonzero(features["finding"] != NONE).tolist()
        for place, detail in zip(found, stored["details"].texts(len(found)), strict=True):
            key, change, time = features[["key", "finding", "found_time"]][place].item()
            monitor._findings[key] = Finding(CHANGES[change], monitor.names[place], time, detail)
        return monitor


def _describe(feature: np.void) -> str:
    """A sentence on the finding that the last window opened."""
    now, low, high = feature["previous"], feature["low"].min(axis=1), feature["high"].max(axis=1)

    def shares(statistic: int) -> str:
        least, most = (1, 1) if low[statistic] == UNMEASURED else (low[statistic], high[statistic])
        usual = dict.fromkeys((f"{least:.0%}", f"{most:.0%}"))
        return f"{now[statistic]:.0%} now, and usually {' to '.join(usual)}"

    match CHANGES[feature["finding"]]:
        case "missing":
            return f"Rows that have it: {shares(PRESENT)}."
        case "type":
            return f"Values that are numbers and not text: {shares(NUMERIC)}."
        case "scale":
            with np.errstate(over="ignore"):
                sizes = np.exp2([now[MAGNITUDE], low[MAGNITUDE], high[MAGNITUDE]], dtype=float)
            size, least, most = (f"{float(f'{one:.3g}'):,g}" for one in sizes)
            return f"Its typical size is {size} now, and usually {least} to {most}."
        case "stuck":
            value = "one category" if feature["last_category"] else f"{feature['last_value']:g}"
            return (
                f"It has been {value} for {feature['run']:,} rows, and usually for at most {high[RUN]:,.0f}."
            )
        case _:
            return f"Values that were seen before: {shares(KNOWN)}."
