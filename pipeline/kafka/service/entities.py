"""What --entity asks of a stream: one task that sees every row."""

import logging
from collections.abc import Sequence

from driftline.models.errors import BadInputError
from driftline.pipeline.core.entities.stage import Entities
from driftline.pipeline.core.settings import Entity
from driftline.pipeline.core.task import Task

log = logging.getLogger(__name__)


def require_one_partition(entities: Sequence[Entity], partitions: int) -> None:
    if entities and partitions > 1:
        raise BadInputError(
            f"The rows of one {'+'.join(entities[0])} would be split over this stream's {partitions} partitions, and "
            "each would have only a part of its history. --entity needs one partition: start a stream without "
            "--separate-models, --shared-model and --repartition, whose state topic has one partition or is "
            "still to be made. To go on without entities, pass --entity ''."
        )


def follow_entities(task: Task, before: Sequence[Entity]) -> None:
    """After the task has been given this run's settings."""
    if before and not set(before) & set(task.settings.entities):
        task.entities = Entities()
    for entity in task.settings.entities if task.predictions else ():
        if entity not in before:
            log.warning(
                "The history of %s starts now. It lacks the rows that came without that --entity.",
                "+".join(entity),
            )
