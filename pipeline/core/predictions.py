"""From the live model's answers to the predictions that are sent."""

import numpy as np

from driftline.models.base.protocol import Learner
from driftline.models.base.steps import NOTHING_SAVED, PREDICT, Steps
from driftline.models.inputs.rows import Rows
from driftline.pipeline.core.decision import FlagRate
from driftline.pipeline.core.model_group import Answers
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.targets import Target
from driftline.schemas.messages import FeatureBatch, PredictionBatch


def flag_rate_for(learner: Learner, rows: Rows, label: str, rate: float) -> FlagRate:
    """A threshold that flags this share of these rows, so that another model starts with its own."""
    flag_rate = FlagRate()
    if label in learner.classes and len(rows):
        steps = Steps(rows, NOTHING_SAVED, np.arange(len(rows)), np.full(len(rows), PREDICT), [])
        flag_rate.flag(learner.run(steps).probabilities[:, learner.classes.index(label)], rate)
    return flag_rate


def predictions_of(
    features: FeatureBatch,
    answers: Answers,
    target: Target,
    settings: TaskSettings,
    flag_rate: FlagRate,
    partition: int,
    model_id: str,
) -> PredictionBatch:
    """`flag_rate` is used, and moved on, only with `--flag-rate`."""
    if target.has_classes and settings.default_label is not None:
        answers = _once_default_is_known(answers, settings.default_label)
    label, flagged = settings.positive_label, None
    positive = answers.classes.index(label) if label in answers.classes else -1
    if positive >= 0 and settings.threshold is not None:
        flagged = answers.probabilities[:, positive] >= settings.threshold
    elif positive >= 0 and settings.flag_rate:
        flagged = answers.known > positive
        flagged[flagged] = flag_rate.flag(answers.probabilities[flagged, positive], settings.flag_rate)
    predicted = target.decide(answers.probabilities, answers.known, positive, flagged)
    reasons = answers.reasons
    if reasons is not None and settings.positive_label is not None:
        is_positive = ((predicted == positive) & (predicted >= 0)).tolist()
        reasons = [one if wanted else None for one, wanted in zip(reasons, is_positive, strict=True)]
    return PredictionBatch(
        ids=features.ids,
        times=features.times,
        classes=answers.classes,
        predicted=predicted,
        probabilities=answers.probabilities,
        known=answers.known,
        versions=answers.versions,
        partition=partition,
        model_id=model_id,
        context=features.context,
        headers=features.headers,
        reasons=reasons,
        target=target.name,
    )


def _once_default_is_known(answers: Answers, default_label: str) -> Answers:
    """A model that has learned only reports is sure that every row will get one, so it gives no answer."""
    knows = answers.known > [*answers.classes, default_label].index(default_label)
    return answers._replace(known=answers.known * knows, probabilities=answers.probabilities * knows[:, None])
