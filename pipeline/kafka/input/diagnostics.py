"""Logs the signs that a partition, though it runs, is not being fed as its user means it to be."""

import logging
import math
import time
from collections.abc import Sequence

from driftline.pipeline.core.task import Batch, Task
from driftline.schemas.messages import DeadLetter

log = logging.getLogger(__name__)

_QUIET_SECONDS = 60


class InputDiagnostics:
    def __init__(self, task: Task) -> None:
        self._task = task
        self._has_seen_rows = False
        self._spellings: dict[str, str] = {}
        self._classes_seen = 0
        self._letters_logged_at = -math.inf

    def on_batch(self, batch: Batch) -> None:
        """Before the task takes it."""
        if batch.features and not self._has_seen_rows:
            self._has_seen_rows = True
            if self._task.learner.knows_none_of(batch.features.rows):
                log.warning(
                    "The model of partition %d knows none of the features in the first rows. Do they have the "
                    "names that it was trained on?",
                    self._task.partition,
                )

    def on_classes(self) -> None:
        """After the task has taken a batch."""
        for name in list(self._task.classes)[self._classes_seen :]:
            if (first := self._spellings.setdefault(name.casefold(), name)) != name:
                log.warning("The labels %a and %a differ only in case, and are two classes.", first, name)
        self._classes_seen = len(self._task.classes)

    def on_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        if letters and time.monotonic() - self._letters_logged_at >= _QUIET_SECONDS:
            self._letters_logged_at, first = time.monotonic(), letters[0]
            log.warning(
                "%d bad message(s) go to the dead letters. The first, at offset %d of %s, partition %d, is %s: %s",
                *(len(letters), first.offset, first.topic, first.partition, first.reason, first.detail),
            )
