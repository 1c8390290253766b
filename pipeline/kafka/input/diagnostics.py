"""Warns at once of input that is probably not what its user meant. The monitors find what takes longer to see."""

import logging
from collections.abc import Sequence

from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.pipeline.core.task import Batch, Task
from driftline.schemas.messages import DeadLetter
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)


class InputDiagnostics:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._has_seen_rows = False
        self._classes_seen = 0
        self._throttled = ThrottledLog(log)

    def on_batch(self, batch: Batch) -> None:
        """Call before the task processes the batch, which may teach the model its features."""
        if batch.features and not self._has_seen_rows:
            self._has_seen_rows = True
            if self._task.learner.knows_none_of(batch.features.rows):
                log.warning(
                    "The model of partition %d knows none of the features in the first rows. Do they have the "
                    "names that it was trained on?",
                    self._task.partition,
                )

    def on_classes(self) -> None:
        """Call after the task has processed a batch."""
        classes = self._task.classes
        if len(classes) > self._classes_seen:
            for first, other in same_but_for_case(classes):
                if classes.find(other) >= self._classes_seen:
                    log.warning(
                        "The labels %a and %a differ only in case, and are two classes.", first, other
                    )
            self._classes_seen = len(classes)

    def on_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            first = letters[0]
            self._throttled.warning(
                "%d bad message(s) go to the dead letters. The first, at offset %d of %s, partition %d, is %s: %s",
                *(len(letters), first.offset, first.topic, first.partition, first.reason, first.detail),
            )
