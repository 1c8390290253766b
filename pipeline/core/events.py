"""The events of one batch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from driftline.models.base.steps import Signal
from driftline.pipeline.core.intake import Intake
from driftline.pipeline.core.join.report_watch import LabelEvent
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
    """The live model's signals and the findings on the inputs and the labels, in the order of their steps."""
    if not (findings or answers.signals or intake.joined.events):
        return []
    predicts, learner = schedule.predicts, models.live.learner
    predict_steps, times = np.flatnonzero(predicts), np.empty(len(predicts), np.int64)
    times[predicts], times[~predicts] = intake.features.times, intake.joined.updates["at"]
    # The sort is stable: a finding on the labels comes before its step, and other events after theirs.
    by_step: list[tuple[int, Signal | InputEvent | LabelEvent]] = [*intake.joined.events]
    by_step += [(signal.step, signal) for signal in answers.signals]
    by_step += [(int(predict_steps[finding.row]), finding) for finding in findings]
    events = []
    for step, what in sorted(by_step, key=lambda pair: pair[0]):
        if isinstance(what, Signal):
            events.append(models.event(what, int(times[step]), partition))
        elif isinstance(what, InputEvent):
            event = models.new_event("input", int(answers.versions[what.row]), int(times[step]), partition)
            events.append(replace(event, change=what.change, feature=what.feature, detail=what.detail))
        else:
            learned_since = int(np.count_nonzero((schedule.taken(learner) & ~predicts)[step:]))
            event = models.new_event("label", max(learner.version - learned_since, 0), what.time, partition)
            events.append(replace(event, change=what.change, detail=what.detail))
    return events
