"""What `evaluate` says on standard error: what was not learned or looks wrong, and the flag that would help."""

from collections.abc import Iterator, Sequence

from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.monitors.status import Finding
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.status import TaskStatus
from driftline.schemas.messages import Event
from driftline.schemas.records.doubts import are_quantities

MOST_EVENT_NOTES = 10
_MANY_LATE_LABELS = 0.02

_CAP_SETTINGS = {
    "features": "--set max_inputs=N",
    "categories": "--set max_categories=N (for each feature) or --set max_inputs=N (for all together)",
    "classes": "--set max_classes=N",
}
_OWN_CAP_SETTINGS = {("kalman-adl", "categories"): "--set category_megabytes=N"}


def learning_notes(status: TaskStatus, settings: TaskSettings, has_times: bool) -> Iterator[str]:
    findings = {finding.kind: finding for finding in status.monitors.findings if finding.feature is None}
    yield from map(str, findings.values())
    if settings.pause_learning:
        yield "--pause-learning is set, so nothing was learned."
    yield from _lost_labels(status, settings, is_explained="no_joins" in findings)
    if settings.default_label is not None and not status.overall.scored:
        or_times = "" if has_times else ", or give a --time-column"
        yield f"too few rows' windows ended before the data did. Shorten --join-window{or_times}."
    elif settings.default_label is not None and status.pending_rows:
        yield (
            f"{status.pending_rows:,} rows were not scored. Their windows were still open when the data ended, so a "
            "label might yet come."
        )
    if (
        status.positive_label is not None
        and status.overall.scored
        and not status.monitors.overall_ranking.positives
    ):
        others = ", ".join(repr(name[:40]) for name in status.classes[:8] if name != status.positive_label)
        yield f"no scored row had the --positive-label {status.positive_label!r}. The labels include {others}."
    if status.overall.scored and len(status.classes) == 1:
        yield f"every label was {status.classes[0][:40]!r}, so the figures mean nothing. See --default-label."
    if empty := status.monitors.empty_rows:
        yield f"{empty:,} rows had no usable feature."
    if status.wrong_times and status.last_wrong_time is not None:
        last = format_time(status.last_wrong_time)
        yield f"{status.wrong_times:,} rows or labels were dated far ahead of the rest, the last at {last}."
    for kind, count in status.structure.overflow.items():
        if count and not (kind == "classes" and are_quantities(status.classes)):  # the reader has said so
            setting = _OWN_CAP_SETTINGS.get((status.learner, kind)) or _CAP_SETTINGS.get(kind)
            remedy = f" Raise it with {setting}." if setting else ""
            yield f"the learner's cap on {kind} left {count:,} values unlearned.{remedy}"


def _lost_labels(status: TaskStatus, settings: TaskSettings, is_explained: bool) -> Iterator[str]:
    unmatched = status.labels["unmatched"] + status.pending_labels
    if evicted := status.rows["evicted"]:
        yield (
            f"{evicted:,} rows were evicted before their windows ended. They were not scored, and {unmatched:,} labels "
            "found no row. Raise --max-pending-rows, or leave it out."
        )
    elif unmatched and not is_explained:
        yield f"{unmatched:,} labels came after their row had gone, or had none. Is --join-window long enough?"
        share = unmatched / (unmatched + status.labels["joined"])
        if settings.default_label is not None and share >= _MANY_LATE_LABELS:
            yield (
                f"that is {share:.0%} of the labels. If the window is too short for them, their rows were learned and "
                f"scored as {settings.default_label!r}, so the scores are too low and the figures are flattering."
            )


def input_notes(events: Sequence[Event], total: int, has_times: bool) -> Iterator[str]:
    """For the first `input` and `label` events of `total`."""
    for event in events:
        when = f"at {format_time(event.event_time)}" if has_times else f"after {event.model_version:,} labels"
        if event.feature is None:
            yield f"{when}: {event.detail}"
        elif event.change == "recovered":
            yield f"{when}: The input {event.feature!r} has recovered."
        else:
            yield f"{when}: {Finding(event.change or '', event.feature, event.event_time, event.detail or '')}"
    if total > len(events):
        yield f"{total - len(events):,} more such events are not shown. --events writes them all."
