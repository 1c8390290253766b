"""Notices labels that teach nothing: none finds its row, or many contradict an earlier one."""

from datetime import UTC, datetime, timedelta
from typing import Self

import numpy as np

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.activity import Activity
from driftline.pipeline.core.monitors.status import Finding
from driftline.pipeline.core.status import LABEL_OUTCOMES, ROW_OUTCOMES
from driftline.schemas.records.times import TIMES

_RECENT_LABELS = 1_000
_MANY_CONFLICTS = 10  # a finding needs this many, and the next line's share of the recent labels
_CONFLICT_SHARE = 0.02
_MANY_UNJOINED = 100  # in a row. Until a first label has joined, one is enough.

# By a label's outcome. The last item is for -1, a label that waits for its row.
_HAS_ROW = np.isin([*LABEL_OUTCOMES, ""], ("joined", "duplicate", "conflict", "corrected"))
_LACKS_ROW = np.isin([*LABEL_OUTCOMES, ""], ("unmatched", ""))
_CONFLICT = LABEL_OUTCOMES.index("conflict")
_ROW_JOINED, _EVICTED = map(ROW_OUTCOMES.index, ("joined", "evicted"))
_HAS_ENDED = np.isin([*ROW_OUTCOMES, ""], ("defaulted", "expired"))

Example = tuple[str, int]  # a message's id and event time


def format_time(time: int) -> str:
    moment = datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=min(max(time, TIMES[0]), TIMES[-1]))
    return moment.isoformat(timespec="seconds").replace("+00:00", "Z")


class LabelMonitor:
    def __init__(self) -> None:
        self._has_joined = False
        self._unjoined = 0  # labels since the last that found its row
        self._last_evicted = -1  # the number of the latest row that a cap dropped
        self._last_ended = -1  # and of the latest whose window ended
        self._conflicts = np.zeros(0, np.bool_)  # per recent label
        self._examples: dict[str, Example] = {}  # the latest "row", "unjoined" label and "conflict"

    def observe(self, activity: Activity) -> None:
        features, labels, outcomes = activity.features, activity.labels, activity.label_outcomes
        if len(features):
            self._examples["row"] = features.ids[-1], int(features.times[-1])
        if len(updates := activity.updates):
            self._last_evicted = int(
                updates.numbers[updates.outcomes == _EVICTED].max(initial=self._last_evicted)
            )
            self._last_ended = int(
                updates.numbers[_HAS_ENDED[updates.outcomes]].max(initial=self._last_ended)
            )
        if (first_after_join := _labels_up_to_last_join(activity)) is not None:
            self._has_joined, self._unjoined = True, 0
        if not len(labels):
            return
        unjoined = _LACKS_ROW[outcomes].nonzero()[0]
        if len(unjoined):
            self._unjoined += len(unjoined) - int(unjoined.searchsorted(first_after_join or 0))
            self._examples["unjoined"] = labels.ids[unjoined[-1]], int(labels.times[unjoined[-1]])
        is_conflict = outcomes == _CONFLICT
        self._conflicts = np.concatenate([self._conflicts, is_conflict])[-_RECENT_LABELS:]
        if len(conflicts := is_conflict.nonzero()[0]):
            self._examples["conflict"] = labels.ids[conflicts[-1]], int(labels.times[conflicts[-1]])

    def findings(self) -> list[Finding]:
        findings = []
        row, label, conflict = map(self._examples.get, ("row", "unjoined", "conflict"))
        if row and label and self._unjoined >= (_MANY_UNJOINED if self._has_joined else 1):
            detail = (
                f"Rows and labels arrive, but none of the last {self._unjoined:,} labels found its row. "
                f"The latest row has the id {row[0]!r} and the time {format_time(row[1])}; the latest label has "
                f"{label[0]!r} and {format_time(label[1])}. A label needs its row's id and partition, "
                "and a time within --join-window of it."
            )
            if self._last_evicted > self._last_ended:
                detail = (
                    f"None of the last {self._unjoined:,} labels found its row, and rows are being evicted before "
                    "their windows end. Raise --max-pending-rows, or give it an empty value."
                )
            findings.append(Finding("no_joins", None, None, detail))
        conflicts = np.count_nonzero(self._conflicts)
        if conflict and conflicts >= max(_MANY_CONFLICTS, _CONFLICT_SHARE * len(self._conflicts)):
            detail = (
                f"{conflicts:,} of the last {len(self._conflicts):,} labels contradict an earlier one, such as that "
                f"for the id {conflict[0]!r}, and were dropped. If labels get corrected, set --label-settle to "
                "how long that can take."
            )
            findings.append(Finding("label_conflicts", None, None, detail))
        return findings

    def state(self) -> Tree:
        return {
            "has_joined": self._has_joined,
            "unjoined": self._unjoined,
            "last_evicted": self._last_evicted,
            "last_ended": self._last_ended,
            "conflicts": self._conflicts.copy(),
            "examples": {
                kind: {"id": id, "time": time} for kind, (id, time) in sorted(self._examples.items())
            },
        }

    @classmethod
    def from_state(cls, stored: Stored) -> Self:
        monitor = cls()
        monitor._has_joined, monitor._unjoined = stored["has_joined"].flag(), stored["unjoined"].integer()
        if "last_evicted" in stored:
            monitor._last_evicted = stored["last_evicted"].integer(-1)
            monitor._last_ended = stored["last_ended"].integer(-1)
        monitor._conflicts = stored["conflicts"].array(np.bool_, None)
        monitor._examples = {
            kind: (example["id"].text(), example["time"].integer(least=-(2**62)))
            for kind, example in stored["examples"].mapping().items()
        }
        return monitor


def _labels_up_to_last_join(activity: Activity) -> int | None:
    """How many of the batch's labels had been read at its last join, or None if it had no join."""
    joined = _HAS_ROW[activity.label_outcomes].nonzero()[0]
    count = int(joined[-1]) + 1 if len(joined) else None
    if count != len(activity.labels) and len(updates := activity.updates):
        # A label that came early joins when its row arrives.
        rows = updates.numbers[(updates.outcomes == _ROW_JOINED) & (updates.numbers + 1 == updates.after)]
        if len(rows) and (row := int(rows[-1]) - activity.first_number) >= 0:
            count = max(count or 0, int((~activity.is_label).nonzero()[0][row]) - row)
    return count
