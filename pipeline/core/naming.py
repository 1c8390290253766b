"""Gives a batch's labels and features, and the labels in flags, the names by which a task already knows them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from driftline.models.base.protocol import Learner
from driftline.models.inputs.texts import spelled_as
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.settings import TaskSettings
from driftline.schemas.messages import FeatureBatch, LabelBatch


def known_labels(
    batch: LabelBatch, learned: Sequence[str], met: Iterable[str], settings: TaskSettings
) -> LabelBatch:
    """`learned` are the live model's classes, and `met` the task's."""
    if set(batch.labels).issubset(learned):
        return batch
    flags = filter(None, (settings.default_label, settings.positive_label))
    spelled = spelled_as(batch.labels, learned, met, flags)
    return replace(batch, labels=list(map(spelled.__getitem__, batch.labels)))


def known_settings(settings: TaskSettings, learned: Sequence[str], met: Iterable[str]) -> TaskSettings:
    default, positive = settings.default_label, settings.positive_label
    names = [name for name in (default, positive) if name is not None]
    if all(name in learned for name in names):
        return settings
    spelled = spelled_as(names, learned, met)
    if all(name == spelling for name, spelling in spelled.items()):
        return settings
    return replace(
        settings, default_label=default and spelled[default], positive_label=positive and spelled[positive]
    )


def known_features(batch: FeatureBatch, learner: Learner, monitors: Monitors) -> FeatureBatch:
    if not batch.rows.aliases:
        return batch
    # Only the monitors know a feature whose rows all still wait.
    return replace(batch, rows=batch.rows.named_as(learner.feature_keys(), monitors.feature_keys()))
