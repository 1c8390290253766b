"""The ways in which a task's models answer a batch: by taking its steps, or from what a changelog recorded."""

from dataclasses import replace

import numpy as np

from driftline.models.numeric.arrays import Flags
from driftline.pipeline.core.batch import Recorded
from driftline.pipeline.core.model_group import Answers, ModelGroup
from driftline.pipeline.core.outcomes import ModelOutputs
from driftline.pipeline.core.pending import PendingRows
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.steps import Schedule


def answer(
    models: ModelGroup,
    schedule: Schedule,
    earlier: PendingRows,
    settings: TaskSettings,
    redo: Recorded | None,
) -> Answers:
    """The live model's answers, with what every model has said of every row of the steps."""
    if redo is not None:
        if redo.answers is not None:
            return _as_recorded(redo.answers, earlier)
        settings = replace(settings, reasons=0)
    return models.run(schedule, earlier.outputs, settings.reasons, settings.positive_label)


def to_record(answers: Answers, waits: Flags, settings: TaskSettings) -> Answers | None:
    """A redo has the task's own models, but not the version of a shared model that answered.

    It needs what the models said only of the new rows that wait. The others get zeros, which compress.
    """
    if not settings.shared_model:
        return None
    outputs = {
        name: ModelOutputs(*(np.where(waits[:, None], lines[len(lines) - len(waits) :], 0) for lines in one))
        for name, one in answers.outputs.items()
    }
    return answers._replace(outputs=outputs)


def _as_recorded(answers: Answers, earlier: PendingRows) -> Answers:
    nothing = ModelOutputs(*np.zeros((2, len(earlier.rows), 0), np.float32))
    return answers._replace(
        outputs={
            name: ModelOutputs.concatenate([earlier.outputs.get(name, nothing), outputs])
            for name, outputs in answers.outputs.items()
        }
    )
