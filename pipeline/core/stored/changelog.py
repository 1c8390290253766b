"""A changelog record holds one batch, with all that is needed to take it again with the same result."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from driftline.models.inputs.rows import CATEGORY_MASK, MAX_CLASSES, Rows, names_by_key
from driftline.models.storage.container import ArchiveError, Tree
from driftline.models.storage.stored import Schema, Stored
from driftline.pipeline.core.batch import Batch, Processed, Recorded
from driftline.pipeline.core.model_group import Answers
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import migrations, values
from driftline.pipeline.core.task import Task
from driftline.schemas.messages import FeatureBatch, LabelBatch

_SCHEMA = Schema("the changelog", [migrations.record_from_1, migrations.record_from_2])
_FEW_NAMES = 256
_MESSAGES_AT_ONCE = 4_096


class _Entry(NamedTuple):
    settings: TaskSettings
    batch: Batch
    recorded: Recorded
    left_overdue: bool  # then it must stop where it stopped before, which its own limit ensures


def changelog_record(task: Task, processed: Processed) -> Tree:
    """For the batch that the task has just processed."""
    batch, details, answers = processed.batch, processed.recorded.details, processed.recorded.answers
    features, labels = batch.features, batch.labels
    record: Tree = {
        "settings": values.settings_tree(task.settings),
        "features": {"ids": features.ids, "times": features.times, "rows": values.rows_tree(features.rows)},
        "names": _names(features.rows),
        "labels": {"ids": labels.ids, "times": labels.times, "labels": labels.labels},
        "is_label": batch.is_label,
        "wall_time": batch.wall_time,
        "sent": processed.sent.astype(np.int16),
    }
    if processed.left_overdue:
        record["max_bytes"] = batch.max_bytes
    if batch.promote:
        record["promote"] = batch.promote
    if details is not None:
        record["details"] = values.bytes_tree(details)
        record["detail_bytes"] = batch.detail_bytes
    if answers is not None:
        record["answers"] = {
            "classes": list(answers.classes),
            "probabilities": answers.probabilities,
            "known": answers.known,
            "versions": answers.versions,
            "outputs": values.outputs_tree(answers.outputs, values.output_formats(task.models)),
        }
    return _SCHEMA.write(record)


def redo_all(
    task: Task, records: Iterable[Tree], on_done: Callable[[Processed], None] = lambda done: None
) -> None:
    """Take logged batches again, each under the settings that it was first taken with."""
    for entry in _merged(_read(Stored(record), task) for record in records):
        task.settings, batch, recorded = entry.settings, entry.batch, entry.recorded
        if batch.promote and batch.promote not in list(task.models.models)[1:]:
            raise ArchiveError(f"is damaged: it promotes {batch.promote!r}, which is no challenger")
        while True:
            on_done(done := task.process(batch, recorded))
            batch, recorded = replace(batch[len(done.batch) :], promote=None), recorded[len(done.sent) :]
            if not batch and (entry.left_overdue or not task.has_overdue):
                break


def _names(rows: Rows) -> list[str]:
    if len(rows.names) <= _FEW_NAMES:
        return list(rows.names.values())
    in_use = np.unique(rows.keys & ~np.uint64(CATEGORY_MASK)).tolist()
    return [rows.names[key] for key in in_use if key in rows.names]


def _read(stored: Stored, task: Task) -> _Entry:
    stored = _SCHEMA.read(stored)
    settings, is_label = values.read_settings(stored["settings"]), stored["is_label"].array(bool, None)
    label_count = int(np.count_nonzero(is_label))
    count, features, labels = len(is_label) - label_count, stored["features"], stored["labels"]
    rows = replace(values.read_rows(features["rows"], count), names=names_by_key(stored["names"].texts()))
    batch = Batch(
        FeatureBatch(features["ids"].texts(count), values.read_times(features["times"], count), rows),
        LabelBatch(
            labels["ids"].texts(label_count),
            values.read_times(labels["times"], label_count),
            labels["labels"].texts(label_count),
        ),
        is_label,
        values.read_time(stored["wall_time"]),
    )
    if settings.keep_outcomes:
        batch = replace(
            batch, detail_bytes=stored["detail_bytes"].array(np.int64, count, least=0, most=2**30)
        )
    if max_bytes := stored.get("max_bytes"):
        batch = replace(batch, max_bytes=max_bytes.integer(1))
    if promote := stored.get("promote"):
        batch = replace(batch, promote=promote.text())
    sent = stored["sent"].array(np.int16, None, least=-1).astype(np.int64)
    recorded = Recorded(
        sent,
        values.read_bytes(stored["details"], len(sent)) if settings.keep_outcomes else None,
        _read_answers(stored["answers"], len(sent), task) if settings.shared_model else None,
    )
    return _Entry(settings, batch, recorded, "max_bytes" in stored)


def _read_answers(stored: Stored, count: int, task: Task) -> Answers:
    classes = stored["classes"].texts(distinct=True)
    stored["classes"].require(len(classes) <= MAX_CLASSES, "are too many")
    return Answers(
        classes,
        *task.target.read_outputs(stored["probabilities"], stored["known"], count, len(classes)),
        stored["versions"].array(np.int64, count, least=0),
        values.read_outputs(stored["outputs"], count, task.models),
    )


def _merged(entries: Iterable[_Entry]) -> Iterator[_Entry]:
    """Runs of small batches as one each, because a batch takes time however small it is."""
    run: list[_Entry] = []
    messages = 0
    for entry in entries:
        if run and (messages + len(entry.batch) > _MESSAGES_AT_ONCE or not _can_follow(run[-1], entry)):
            yield _concatenated(run)
            run, messages = [], 0
        run.append(entry)
        messages += len(entry.batch)
    if run:
        yield _concatenated(run)


def _can_follow(before: _Entry, entry: _Entry) -> bool:
    if before.settings != entry.settings or before.left_overdue or entry.left_overdue or entry.batch.promote:
        return False
    one, other = before.recorded.answers, entry.recorded.answers
    return (
        one is None
        or other is None
        or (one.classes, list(one.outputs)) == (other.classes, list(other.outputs))
    )


def _concatenated(run: Sequence[_Entry]) -> _Entry:
    if len(run) == 1:
        return run[0]
    batches = [entry.batch for entry in run]
    detail_bytes = [one.detail_bytes for one in batches if one.detail_bytes is not None]
    batch = Batch(
        FeatureBatch.concatenate([one.features for one in batches]),
        LabelBatch.concatenate([one.labels for one in batches]),
        np.concatenate([one.is_label for one in batches]),
        np.repeat([one.wall_time for one in batches], list(map(len, batches))),
        promote=batches[0].promote,
        detail_bytes=np.concatenate(detail_bytes) if detail_bytes else None,
    )
    return _Entry(run[0].settings, batch, Recorded.concatenate([entry.recorded for entry in run]), False)
