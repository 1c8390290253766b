"""A partition's status as a small tree. The service stores one, so that `driftline status` need not restore."""

import math

from driftline.models.storage.container import Tree
from driftline.models.storage.stored import Schema
from driftline.pipeline.core.status import PartitionReport
from driftline.pipeline.core.targets import TARGETS

SUMMARY_SCHEMA = Schema("the status")

_MAX_FINDINGS = 50  # ten thousand features can go missing at once


def summarise(report: PartitionReport) -> Tree:
    """JSON values only, as `driftline status --json` prints them. What is undefined is None."""
    status, recent, monitors = report.status, report.status.recent, report.status.monitors
    ranking = monitors.recent_ranking.figures() if status.positive_label is not None else {}
    quality = {
        "scored": recent.scored,
        **{name: _figure(value) for name, value in (recent.figures() | ranking).items()},
        "time": _time(monitors.measured_time),
    }
    estimate = monitors.estimate
    estimated = {name: _figure(getattr(estimate, name)) for name in ("accuracy", "precision", "recall")}
    corrected = {
        name: _figure(getattr(monitors.corrected, name))
        for name in ("precision", "recall", "calibration_ratio")
    }
    findings = [
        {"kind": finding.kind, "feature": finding.feature, "since": finding.since, "text": str(finding)}
        for finding in monitors.findings[:_MAX_FINDINGS]
    ]
    challengers = [
        {
            "name": challenger.name,
            "learner": challenger.learner,
            "model_version": challenger.model_version,
            "scored": challenger.scored,
            TARGETS[status.target].loss: _figure(challenger.loss),
            "lead": _figure(challenger.lead),
            "uncertainty": _figure(challenger.uncertainty),
        }
        for challenger in status.challengers
    ]
    return SUMMARY_SCHEMA.write(
        {
            "stream_time": status.stream_time,
            "predictions": status.predictions,
            "pending_rows": status.pending_rows,
            "pending_labels": status.pending_labels,
            "rows": dict(status.rows),
            "labels": dict(status.labels),
            "model_name": status.model_name,
            "learner": status.learner,
            "target": status.target,
            "model_id": status.model_id,
            "model_version": status.model_version,
            "is_learning": status.is_learning,
            "positive_label": status.positive_label,
            "threshold": status.threshold,
            "quality": quality,
            "estimated_quality": estimated | {"time": _time(estimate.time)},
            "corrected_quality": corrected | {"time": _time(monitors.corrected.time)},
            "challengers": challengers,
            "promotions": status.promotions,
            "findings": findings,
            "open_findings": len(monitors.findings),
            "dead_letters": sum(report.dead_letters.values()),
            "state_bytes": report.state_bytes,
            "disk_bytes": status.disk_bytes,
            "pending_bytes": status.pending_bytes,
            "held_share": _figure(status.held_share),
        }
    )


def _time(value: float) -> int | None:
    return round(value) if math.isfinite(value) else None


def _figure(value: float) -> float | None:
    return float(f"{value:.6g}") if math.isfinite(value) else None
