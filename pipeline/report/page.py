"""One self-contained HTML page about a run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from driftline.models.errors import BadInputError
from driftline.pipeline.core.monitors.labels import format_time
from driftline.pipeline.core.status import Score, TaskStatus
from driftline.pipeline.report.timeline import Timeline

__all__ = ["Timeline", "percent", "write_report"]

MAX_CLASSES = 12
_UNITS = {"days": 86_400, "hours": 3_600, "minutes": 60}


def write_report(path: Path, title: str, timelines: Sequence[Timeline], has_times: bool = False) -> None:
    """Several timelines are compared. They must be of the same stream, for they share the baselines."""
    from jinja2 import Environment, FunctionLoader, StrictUndefined

    from driftline.pipeline.report import charts
    from driftline.pipeline.report.axes import Across

    environment = Environment(
        loader=FunctionLoader(lambda name: files(__package__).joinpath(name).read_text("utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=percent, decimal=_decimal, grouped="{:,}".format, confusion=_confusion)
    environment.filters.update(time=format_time, age=_age, challenger_names=_challenger_names)
    environment.filters.update(
        significant=_significant, rare_percent=_rare_percent, flagged_share=_flagged_share
    )
    template = environment.get_template("report.html")
    recorded = [timeline for timeline in timelines if timeline.status]
    page = template.render(
        title=title, timelines=recorded, charts=charts, across=Across(recorded, has_times), nan=math.nan
    )
    try:
        path.write_text(page, "utf-8", errors="replace")
    except OSError as error:
        raise BadInputError(f"Cannot write {path}: {error.strerror}. Choose another --report.") from error


def percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{share:.1%}"


def _decimal(value: float, form: str = ".3f") -> str:
    return format(value, form) if math.isfinite(value) else "–"


def _significant(value: float) -> str:
    """Three digits or more, with no exponent unless the value is extreme."""
    if not math.isfinite(value) or not value or not 1e-6 < abs(value) < 1e15:
        return _decimal(value, ".3g")
    return f"{value:,.{max(2 - math.floor(math.log10(abs(value))), 0)}f}"


def _rare_percent(share: float) -> str:
    return "–" if math.isnan(share) else f"{_significant(100 * share)}%"


def _flagged_share(timeline: Timeline) -> float:
    totals = timeline.points[-1].totals
    return totals.sums.get("flagged", 0) / (totals.scored or math.nan)


def _age(time: float, now: int | None) -> str:
    """How long before `now`, in the largest unit of which there are two."""
    if now is None or math.isnan(time):
        return "–"
    seconds = max(now - time, 0) / 1000
    unit, size = next((unit for unit in _UNITS.items() if seconds >= 2 * unit[1]), ("s", 1))
    return f"{seconds / size:,.0f} {unit}"


def _challenger_names(timeline: Timeline) -> list[str]:
    return list(dict.fromkeys(one.name for point in timeline.points for one in point.challengers))


@dataclass(frozen=True, slots=True)
class _ClassRow:
    name: str | None  # None for all the rarer classes together
    cells: list[tuple[int, float]]  # per predicted class, the count and its share of the row
    recall: float
    precision: float


def _confusion(status: TaskStatus) -> list[_ClassRow]:
    """The confusion matrix of the commonest classes, in the order of their names."""
    assert isinstance(status.overall, Score)
    full = status.overall.confusion
    commonest = np.argsort(-full.sum(1), kind="stable").tolist()
    groups = [[index] for index in sorted(commonest[:MAX_CLASSES], key=lambda i: _natural(status.classes[i]))]
    names: list[str | None] = [status.classes[index] for (index,) in groups]
    if rarer := commonest[MAX_CLASSES:]:
        groups.append(rarer)
        names.append(None)
    rows = []
    for name, group in zip(names, groups, strict=True):
        counts = [int(full[np.ix_(group, predicted)].sum()) for predicted in groups]
        right, said = int(full[group, group].sum()), int(full[:, group].sum())
        cells = [(count, count / max(1, sum(counts))) for count in counts]
        rows.append(_ClassRow(name, cells, right / (sum(counts) or math.nan), right / (said or math.nan)))
    return rows


def _natural(name: str) -> str:
    """Sorts "2" before "10"."""
    return name.zfill(20) if name.isdigit() else name
