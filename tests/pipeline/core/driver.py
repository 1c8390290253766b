"""Drives a real task with messages written out as data."""

from typing import NamedTuple

import numpy as np

from driftline.models.base.registry import create_learner
from driftline.models.inputs.tables import rows_of
from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import from_snapshot, snapshot
from driftline.pipeline.core.task import Batch, Task
from driftline.schemas.messages import FeatureBatch, LabelBatch
from driftline.schemas.outputs.details import unpack_details

WALL_TIME = 1_800_000_000_000


class Row(NamedTuple):
    id: str
    time: int
    features: object = (1.0,)


class Label(NamedTuple):
    id: str
    time: int
    label: str = "yes"


def new_task(learner="sgd", window=100, **settings):
    return Task(create_learner(learner), TaskSettings(window=window, **settings))


def columns(messages):
    rows = [message for message in messages if isinstance(message, Row)]
    labels = [message for message in messages if isinstance(message, Label)]
    return (
        FeatureBatch(_ids(rows), _times(rows), rows_of([row.features for row in rows], keep_texts=True)),
        LabelBatch(_ids(labels), _times(labels), [label.label for label in labels]),
    )


def arrive(task, *messages):
    """Process messages in the order given, as when they come live."""
    is_label = np.array([isinstance(message, Label) for message in messages], bool)
    return task.process(Batch(*columns(messages), is_label, WALL_TIME, max_bytes=1 << 30))


def drain(task, messages, max_bytes=16 << 20):
    """Like `arrive`, in as many calls as the task needs. Gives their results."""
    is_label = np.array([isinstance(message, Label) for message in messages], bool)
    batch, results = Batch(*columns(messages), is_label, WALL_TIME, max_bytes), []
    while batch or task.has_overdue:
        results.append(task.process(batch))
        batch = batch[len(results[-1].batch) :]
    return results


def restarted(task):
    return from_snapshot((unpack(pack(page)) for page in snapshot(task)), task.partition)


def outcomes(task):
    """The counters that are not zero."""
    status = task.status()
    counts = {f"row {outcome}": count for outcome, count in status.rows.items()}
    counts |= {f"label {outcome}": count for outcome, count in status.labels.items()}
    counts |= {"row pending": status.pending_rows, "label pending": status.pending_labels}
    return {name: count for name, count in counts.items() if count}


def details_of(outcomes):
    """Decoded, with the features that entities added."""
    added = outcomes.added.records() if outcomes.added else [{}] * len(outcomes)
    details = unpack_details(outcomes.packed_details)
    return [one._replace(features=one.features | more) for one, more in zip(details, added, strict=True)]


def outputs(processed):
    """What a reader of the output topics would get, the model's id aside."""
    batch = processed.predictions
    predictions = [
        (id, batch.classes[predicted] if predicted >= 0 else None, tuple(chances[:known]), version)
        for id, predicted, chances, known, version in zip(
            batch.ids, batch.predicted, batch.probabilities, batch.known, batch.versions, strict=True
        )
    ]
    return predictions, [(e.type, e.change, e.model_version, e.nodes, e.event_time) for e in processed.events]


def _ids(messages):
    return [message.id for message in messages]


def _times(messages):
    return np.array([message.time for message in messages], np.int64)


def labelled_stream(rows, delay=0):
    """Rows of two numbers, of which the first decides a noisy label that comes `delay` rows later."""
    generator = np.random.default_rng(0)
    features = generator.normal(size=(rows, 2))
    labels = np.where(features[:, 0] + generator.normal(size=rows) > 0.5, "up", "down").tolist()
    messages = []
    for row in range(rows + delay):
        if row < rows:
            messages.append(Row(f"r{row}", row, features[row].tolist()))
        if row >= delay:
            messages.append(Label(f"r{row - delay}", row, labels[row - delay]))
    return messages
