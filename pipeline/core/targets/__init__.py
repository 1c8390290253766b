"""What a label is: a class or a number. The rest of the pipeline asks a `Target`, and does not branch on its kind."""

from driftline.models.base.protocol import Learner
from driftline.pipeline.core.targets.class_target import ClassTarget
from driftline.pipeline.core.targets.number_target import NumberTarget
from driftline.pipeline.core.targets.target import Target

__all__ = ["TARGETS", "Target", "target_of"]

TARGETS: dict[str, Target] = {target.name: target for target in (ClassTarget(), NumberTarget())}


def target_of(learner: Learner) -> Target:
    return TARGETS[learner.target]
