"""Takes a batch through the join, as far as its limit on bytes allows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftline.models.numeric.arrays import Flags, Ints, Records
from driftline.pipeline.core.activity import Updates
from driftline.pipeline.core.batch import Batch
from driftline.pipeline.core.classes import Classes
from driftline.pipeline.core.entities.history import MOST_FEATURES
from driftline.pipeline.core.join.joiner import BYTES_PER_CELL, BYTES_PER_ROW, Join, Joined, join_messages
from driftline.pipeline.core.join.work import CallLimits
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.settings import TaskSettings
from driftline.schemas.byte_strings import ByteStrings
from driftline.schemas.messages import FeatureBatch
from driftline.schemas.outputs.details import describe_rows

# `--promote auto` looks after fixed rows, so that a promotion does not depend on the batches.
ROWS_BETWEEN_LOOKS = 1_000
_BYTES_PER_DETAILS = 64  # beside their text


class Intake(NamedTuple):
    """What the join made of a batch."""

    batch: Batch  # as much of it as was taken. Its labels have got class numbers.
    features: FeatureBatch  # the rows to predict
    is_label: Flags  # per message, leaving out the repeats that were skipped
    first_number: int  # of the first row to predict
    joined: Joined
    updates: Updates
    described: ByteStrings | None  # see `describe_rows`; only with outcomes, and not in a redo


def take_batch(
    batch: Batch, join: Join, classes: Classes, models: ModelGroup, settings: TaskSettings, until: int
) -> Intake:
    before, described = len(classes), None
    if settings.keep_outcomes and batch.detail_bytes is None:
        batch, described = _measured(batch, models, before, settings.outcome_format)
    values = np.zeros(len(batch), np.int64)  # a label as the task holds it, or a row's size
    values[batch.is_label] = models.target.encode(batch.labels.labels, classes)
    known = np.maximum(np.maximum.accumulate(models.target.classes_needed(values) * batch.is_label), before)
    # Every row gets room for all the batch's classes, so a batch ends once their number has about doubled.
    count = int(np.searchsorted(known, 2 * before + 8, side="right"))
    batch, values, known = batch[:count], values[:count], known[:count]

    cells = np.diff(batch.features.rows.starts) + len(settings.entities) * MOST_FEATURES
    sizes = _row_bytes(models, known[~batch.is_label], cells)
    values[~batch.is_label] = sizes if batch.detail_bytes is None else sizes + batch.detail_bytes
    narrowest, widest = _row_bytes(models, np.array([0, before]), np.zeros(2, np.int64)).tolist()
    predicted = int(join.counts[0]["predictions"])
    max_rows = (
        ROWS_BETWEEN_LOOKS - predicted % ROWS_BETWEEN_LOOKS if looks_for_winner(models, settings) else -1
    )
    messages = join_messages(batch.features, batch.labels, batch.is_label, values, batch.wall_time)
    joined = join.take(messages, CallLimits(batch.max_bytes, widest - narrowest, max_rows, until))

    count = len(joined.is_used)
    classes.truncate(int(known[count - 1]) if count else before)
    batch = batch[:count]
    features, is_label = batch.features, batch.is_label
    used = np.flatnonzero(joined.is_used[~is_label])
    if len(used) < len(features):
        features, is_label = features.take(used), is_label[joined.is_used]
    if described is not None:
        described = described[used]
    return Intake(batch, features, is_label, predicted, joined, _updates(joined.updates, settings), described)


def _measured(batch: Batch, models: ModelGroup, classes: int, format: str) -> tuple[Batch, ByteStrings]:
    """As much of the batch as may fit its limit, with the sizes of its rows' details."""
    cells = np.diff(batch.features.rows.starts)
    least = (_row_bytes(models, np.full(len(cells), classes), cells) + BYTES_PER_CELL * cells).cumsum()
    if (count := int(np.searchsorted(least, batch.max_bytes)) + 1) < len(cells):
        batch = batch[: int(np.flatnonzero(~batch.is_label)[count])]
    described = describe_rows(batch.features, format)
    return replace(batch, detail_bytes=described.lengths + _BYTES_PER_DETAILS), described


def _updates(records: Records, settings: TaskSettings) -> Updates:
    return Updates(
        ids=records["id"].copy(),
        numbers=records["number"].copy(),
        after=records["after"].copy(),
        times=records["time"].copy(),
        stream_times=records["stream_time"].copy(),
        outcomes=records["outcome"].copy(),
        labels=records["label"].copy(),
        previous=records["previous"].copy(),
        label_times=records["label_time"].copy(),
        is_default=records["is_default"].copy(),
        is_learned=records["is_learned"] & (not settings.pause_learning),
        is_scored=records["is_scored"].copy(),
    )


def looks_for_winner(models: ModelGroup, settings: TaskSettings) -> bool:
    return settings.promote == "auto" and len(models.models) > 1 and not settings.shared_model


def _row_bytes(models: ModelGroup, classes: Ints, cells: Ints) -> Ints:
    """About how much memory each row takes while it waits, its details aside."""
    learners = models.learners.values()
    floats = models.target.sent_size(classes) * (1 if len(learners) == 1 else 1 + len(learners))
    for learner in learners:
        floats = floats + learner.saved_size(classes, cells)
    return BYTES_PER_ROW + BYTES_PER_CELL * cells + 4 * floats
