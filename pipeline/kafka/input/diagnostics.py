"""Warns at once of input that is probably not what its user meant. The monitors find what takes longer to see."""

import logging
from collections.abc import Sequence

from driftline.pipeline.core.monitors.sample import feature_keys
from driftline.pipeline.core.monitors.spelling import same_but_for_case
from driftline.pipeline.core.task import Batch, Task
from driftline.schemas.messages import DeadLetter
from driftline.schemas.throttled_log import ThrottledLog

log = logging.getLogger(__name__)

_FIRST_ROWS = 1_000


class InputDiagnostics:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._has_seen_rows = False
        self._classes_seen = 0
        self._throttled = ThrottledLog(log)

    def on_batch(self, batch: Batch) -> None:
        """Call before the task processes the batch, which may teach the model its features."""
        if not batch.features or self._has_seen_rows:
            return
        self._has_seen_rows = True
        rows, learner = batch.features.rows[:_FIRST_ROWS], self._task.learner
        learned, present = set(learner.feature_keys().tolist()), feature_keys(rows)
        shared = len(learned & present)
        is_dense = 2 * len(rows.keys) >= len(rows) * len(present)  # Sparse rows always lack most features.
        if learned and present and (not shared or (is_dense and 2 * shared < len(learned))):
            log.warning(
                "The model of partition %d knows %s. Do they have the names that it was trained on?",
                self._task.partition,
                f"{len(learned)} features, of which the first rows have only {shared}"
                if shared
                else "none of the features in the first rows",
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
