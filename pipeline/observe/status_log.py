"""Logs what the monitors found, and sums up a run. It hears only of committed work, so nothing is said twice."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.monitors.status import Finding
from driftline.pipeline.core.status import PartitionReport, Score, TaskStatus
from driftline.schemas.messages import Event
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

_MAX_EVENT_LINES = 20
# Labels may run ahead of their rows for a moment, so a finding about the stream must last this long.
_PATIENCE_SECONDS = 20
_REMINDER_SECONDS = 600
_MANY_BEHIND = 10_000
_MANY_LABELS = 1_000


def log_events(events: Sequence[Event]) -> None:
    """A line for each `input`, `label` and `promotion` event, up to a limit."""
    notable = [event for event in events if event.type in ("input", "label", "promotion")]
    for event in notable[:_MAX_EVENT_LINES]:
        where = f"partition {event.partition}, {format_time(event.event_time)}"
        if event.type == "promotion":
            log.info("Promotion (%s): %s", where, event.detail)
        elif event.type == "label":
            level = logging.INFO if event.change == "recovered" else logging.WARNING
            log.log(level, "%s (%s, %s)", event.detail, event.change, where)
        elif event.change == "recovered":
            log.info("The input %r has recovered. %s (%s)", event.feature, event.detail, where)
        else:
            finding = Finding(event.change or "", event.feature, event.event_time, event.detail or "")
            log.warning("%s (%s, %s)", finding, event.change, where)
    if len(notable) > _MAX_EVENT_LINES:
        log.warning("%d more events came with these, and are not logged.", len(notable) - _MAX_EVENT_LINES)


class StatusLog:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._counters = ThrottledLog(log, clock=clock)
        self._reminders = ThrottledLog(log, _REMINDER_SECONDS, clock)
        self._reports: dict[int, PartitionReport] = {}  # the latest of each partition that is held
        self._taken_over: dict[int, PartitionReport] = {}  # and the first
        self._done = Counter[tuple[str, str]]()  # on partitions that are held no longer
        self._last_statuses: dict[int, TaskStatus] = {}
        self._open_since: dict[tuple[int, str], float] = {}

    def reported(self, report: PartitionReport) -> None:
        status, partition = report.status, report.status.partition
        before = self._reports.get(partition, report).status
        self._reports[partition], self._last_statuses[partition] = report, status
        if partition not in self._taken_over:
            self._taken_over[partition] = report
            if broken := [finding for finding in status.monitors.findings if finding.feature]:
                log.warning(
                    "Partition %d has %d open input finding(s). %s", partition, len(broken), broken[0]
                )
        log_events(report.events)
        self._warn_of_counts(status, before)
        self._track(partition, {finding.kind for finding in _about_stream(status)}, _about_stream(before))

    def released(self, partition: int) -> None:
        if report := self._reports.pop(partition, None):
            self._done += _counts(report) - _counts(self._taken_over.pop(partition))
            self._track(partition, set(), _about_stream(report.status))

    def check(self) -> None:
        """Logs the findings about the stream that have lasted. Call it often."""
        now = self._clock()
        for (partition, kind), since in self._open_since.items():
            if now - since >= _PATIENCE_SECONDS:
                for finding in _about_stream(self._reports[partition].status):
                    if finding.kind == kind:
                        self._reminders.warning("Partition %d: %s", partition, finding, key=kind)

    def finish(self) -> str:
        """Logs each kind of finding that is still open, and returns a summary of this process's work."""
        statuses = self._last_statuses.values()
        for status in statuses:
            for finding in _about_stream(status):
                self._reminders.warning("Partition %d: %s", status.partition, finding, key=finding.kind)
        counts = Counter(self._done)
        for partition, report in self._reports.items():
            counts += _counts(report) - _counts(self._taken_over[partition])
        counts["Rows", "still waiting"] = sum(status.pending_rows for status in statuses)
        counts["Labels", "still waiting for their row"] = sum(status.pending_labels for status in statuses)
        lines = [f"{'Predicted':<12}{counts['Predicted', '']:,} rows"]
        for title in ("Rows", "Labels", "Dropped"):
            group = {name: count for (of, name), count in counts.items() if of == title}
            lines.append(f"{title:<12}{format_counts(group, always='joined' * (title != 'Dropped'))}")
        findings = Counter(finding.kind for status in statuses for finding in status.monitors.findings)
        return "\n".join([*lines, f"{'Findings':<12}{format_counts(findings)}"])

    def _warn_of_counts(self, status: TaskStatus, before: TaskStatus) -> None:
        partition = status.partition
        if status.wrong_times > before.wrong_times and status.last_wrong_time is not None:
            self._counters.warning(
                "Partition %d has had %d message(s) dated far ahead of the rest, the last at %s. They close no "
                "other row's window. Check the producer's clock, and the unit of its times.",
                *(partition, status.wrong_times, format_time(status.last_wrong_time)),
            )
        if status.monitors.empty_rows > before.monitors.empty_rows:
            self._counters.warning(
                "Partition %d has had %d row(s) with no usable feature. `driftline check` shows how rows are read.",
                *(partition, status.monitors.empty_rows),
            )
        if status.times_behind > max(before.times_behind, _MANY_BEHIND) and status.stream_time is not None:
            self._reminders.warning(
                "Stream time on partition %d has stood at %s for %d messages that are dated earlier, so no window "
                "ends. That is right for a backfill. Otherwise check the inputs' times.",
                *(partition, format_time(status.stream_time), status.times_behind),
            )
        scored, positive = status.overall.scored, status.positive_label
        is_tenfold = scored >= _MANY_LABELS and len(str(scored)) > len(str(before.overall.scored))
        if is_tenfold and positive is not None and not (counts := _label_counts(status))[positive]:
            self._reminders.warning(
                "None of %d labels on partition %d was %r, the --positive-label. Is it spelled as in the labels, "
                "such as %r?",
                *(scored, partition, positive, counts.most_common(1)[0][0]),
            )

    def _track(self, partition: int, kinds: set[str], earlier: Sequence[Finding]) -> None:
        for kind in kinds:
            self._open_since.setdefault((partition, kind), self._clock())
        for finding in earlier:
            if finding.kind not in kinds:
                self._open_since.pop((partition, finding.kind), None)


def format_counts(counts: Mapping[str, int], always: str = "") -> str:
    """Such as "3 joined, 1 expired". Zeros are left out, but for the one named `always`."""
    shown = {always: 0} if always else {}
    shown |= {name: count for name, count in counts.items() if count}
    return ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in shown.items()) or "none"


def _label_counts(status: TaskStatus) -> Counter[str]:
    counts = status.overall.confusion.sum(axis=1).tolist() if isinstance(status.overall, Score) else []
    return Counter(dict(zip(status.classes, counts, strict=True)))


def _about_stream(status: TaskStatus) -> list[Finding]:
    return [finding for finding in status.monitors.findings if finding.feature is None]


def _counts(report: PartitionReport) -> Counter[tuple[str, str]]:
    dropped = {
        **{f"dead letters ({reason})": count for reason, count in report.dead_letters.items()},
        **{f"skipped ({reason})": count for reason, count in report.skipped.items()},
        "deleted by retention before they were read": report.skipped_offsets,
    }
    status = report.status
    groups = {
        "Predicted": {"": status.predictions},
        "Rows": status.rows,
        "Labels": status.labels,
        "Dropped": dropped,
    }
    return Counter({(title, name): count for title, group in groups.items() for name, count in group.items()})
