"""Statuses and reports with known figures."""

from dataclasses import replace
from functools import cache

import numpy as np

from driftline.models import SGDMLP
from driftline.models.base.steps import DRIFT_LEVELS, STRUCTURE_CHANGES, Structure
from driftline.pipeline.core import status as core
from driftline.pipeline.core.join.joiner import Join
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.status import EntityStatus
from driftline.schemas.messages import Event


def score(confusion):
    confusion = np.array(confusion, np.int64)
    scored = int(confusion.sum())
    return core.Score(scored, int(confusion.trace()), scored // 2, scored // 4, 0.5, confusion)


def number_status_changes():
    """100 rows, with an RMSE of 2 against the baseline's 5."""
    score = core.NumberScore(100, 400.0, 150.0, 2_500.0, 79.0, 600.0, 3_050.0, 3_000.0)
    latest = {"prediction_mean": 31.0, "interval_width": 6.5}
    return {
        "target": "number",
        "classes": (),
        "overall": score,
        "recent": score,
        "latest_predictions": latest,
    }


@cache
def _new_monitors():
    return Monitors().status(SGDMLP(), Join(), EntityStatus())


def monitors(**changes):
    return replace(_new_monitors(), **changes)


def status(confusion=((60, 20), (5, 15)), **changes):
    overall = score(confusion)
    example = core.TaskStatus(
        partition=0,
        learner="adl",
        model_id="m",
        model_version=overall.scored,
        classes=("up", "down"),
        structure=Structure(2, 7, 90, (4, 3), (0.75, 0.25), {}),
        predictions=overall.scored + 10,
        rows=dict.fromkeys(core.ROW_OUTCOMES, 0) | {"joined": overall.scored},
        labels=dict.fromkeys(core.LABEL_OUTCOMES, 0) | {"joined": overall.scored},
        signals=dict.fromkeys(DRIFT_LEVELS + STRUCTURE_CHANGES, 0),
        pending_rows=10,
        pending_labels=0,
        pending_bytes=640,
        disk_bytes=4_096,
        held_share=1.0,
        overall=overall,
        recent=overall,
        label_delay_counts=(0, 70, 30, *[0] * (len(core.LABEL_DELAY_BUCKETS) - 2)),
        label_delay_seconds=120.0,
        monitors=monitors(),
    )
    return replace(example, **changes)


def report(latencies=(), **changes):
    return core.PartitionReport(status(**changes), [], np.array(latencies, float), {"malformed": 3}, 0, 4096)


def input_event(change, feature="amount"):
    return Event("input", change, 100, 2, 7, 0, 0, "m", feature, "Details.")


def event(kind, version):
    return Event(kind, None, version, 2, 7, 0, 0, "m")
