"""The events of one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from driftline.models.base.steps import Signal
from driftline.pipeline.core.intake import Intake
from driftline.pipeline.core.model_group import Answers, ModelGroup
from driftline.pipeline.core.monitors.status import InputEvent
from driftline.pipeline.core.steps import Schedule
from driftline.schemas.messages import Event


def batch_events(
    models: ModelGroup,
    answers: Answers,
    findings: Sequence[InputEvent],
    schedule: Schedule,
    intake: Intake,
    partition: int,
) -> list[Event]:
    """The live model's signals and the monitors' findings, in the order of their steps."""
    if not findings and not answers.signals:
        return []
    predicts = schedule.predicts
    predict_steps, times = np.flatnonzero(predicts), np.empty(len(predicts), np.int64)
    times[predicts], times[~predicts] = intake.features.times, intake.joined.updates["at"]
    by_step: list[tuple[int, Signal | InputEvent]] = [(signal.step, signal) for signal in answers.signals]
    by_step += [(int(predict_steps[finding.row]), finding) for finding in findings]
    events = []
    for step, what in sorted(by_step, key=lambda pair: pair[0]):
        time = int(times[step])
        if isinstance(what, Signal):
            events.append(models.event(what, time, partition))
        else:
            event = models.new_event("input", int(answers.versions[what.row]), time, partition)
            events.append(replace(event, change=what.change, feature=what.feature, detail=what.detail))
    return events
