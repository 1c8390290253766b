"""Gives the entities' stage what the join made of a batch."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from driftline.models.inputs.rows import Rows
from driftline.models.numeric.arrays import Flags, Ints
from driftline.pipeline.core.entities.history import NEVER
from driftline.pipeline.core.entities.stage import Entities, Labelled
from driftline.pipeline.core.intake import Intake
from driftline.pipeline.core.join.index import NONE
from driftline.pipeline.core.join.work import REPEATED
from driftline.pipeline.core.outcomes import OutcomeBatch
from driftline.pipeline.core.pending import BatchRows
from driftline.pipeline.core.settings import TaskSettings


def with_histories(
    entities: Entities,
    rows: BatchRows,
    intake: Intake,
    is_report: Callable[[Ints], Flags],
    settings: TaskSettings,
    known_until: int,
) -> BatchRows:
    """The histories already hold the rows up to the event time `known_until`."""
    updates, times = intake.updates, intake.features.times
    is_counted = times > known_until
    is_counted[updates.numbers[updates.outcomes == REPEATED] - intake.first_number] = False
    # The rows that a warm start reads again get no features, because the histories already hold their labels.
    times = np.where(times > known_until, intake.joined.times, NEVER)
    # By the join's own flag, because --pause-learning stops the models and not the histories.
    new = np.flatnonzero(intake.joined.updates["is_learned"] & (updates.labels != updates.previous))
    now, before = (is_report(one[new]) for one in (updates.labels, updates.previous))
    labelled = Labelled(
        rows=rows.updated[new],
        after=updates.after[new] - intake.first_number,
        times=updates.label_times[new],
        row_times=updates.times[new],
        reports=now.astype(np.int64) - before,
        is_first=updates.previous[new] == NONE,
    )
    return rows._replace(cells=entities.enrich(settings, rows.cells, times, is_counted, labelled))


def with_named_features(outcomes: OutcomeBatch, names: Mapping[int, str]) -> OutcomeBatch:
    """The outcomes with these features as `added`. They are stored only among the rows' cells."""
    rows = outcomes.rows
    is_added = np.isin(rows.keys, np.fromiter(names, np.uint64)) & np.isfinite(rows.values)
    is_added &= outcomes.updates.settles.repeat(np.diff(rows.starts))  # only a row's last record has features
    starts = np.append(0, is_added.cumsum())[rows.starts]
    return replace(outcomes, added=Rows(starts, rows.keys[is_added], rows.values[is_added], names))
