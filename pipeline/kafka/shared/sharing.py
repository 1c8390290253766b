"""One partition's use of the shared model: it takes each new version, and over a backlog waits for the next."""

import logging
import math
import time
from collections import deque
from dataclasses import replace
from typing import Any

from driftline.pipeline.core.status import SharedModelStatus
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.progress import HistoryProgress
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.shared.feed import ModelFeed, Published
from driftline.pipeline.kafka.shared.pacing import allowed_lead
from driftline.pipeline.kafka.shared.progress import LABELLED_HEADER
from driftline.pipeline.kafka.shared.trainer import Trainer

log = logging.getLogger(__name__)

_BURST_ROWS = 4_096  # as many at once, in all partitions, are a backlog too
_PATIENCE_SECONDS = 30
_LIVE_PATIENCE_SECONDS = 2  # for rows that have only just happened
_LIVE_SECONDS = 60
_MAX_MARKS = 10_000


class Sharing:
    def __init__(
        self,
        feed: ModelFeed,
        task: Task,
        written: HistoryProgress,
        partitions: int,
        backlog_end: int,
        trainer: Trainer | None,
    ) -> None:
        """`backlog_end` is the offset at which the features ended when the partition was assigned."""
        self.trainer = trainer
        self.published: Published | None = None  # what the task predicts with
        self._feed, self._task, self._written, self._partitions = feed, task, written, partitions
        self._backlog_end = backlog_end
        self._waiting_until: float | None = None
        self._granted = 0  # the count of labels up to which it may go on, however far the trainer lags
        self._given_up_on: Published | None = None
        # Counts of labels written that the model in use lacks, each with the time at which it was reached.
        self._marks = deque([(written.labelled, time.monotonic())])

    @property
    def has_news(self) -> bool:
        """Whether there is a newer model, or no more reason to wait for one."""
        return self._feed.newest is not self.published or self._is_patience_over

    @property
    def is_waiting(self) -> bool:
        return self.published is None or self._waiting_until is not None

    @property
    def unlearned(self) -> int:
        """The labels joined here that the model in use lacks."""
        learned = self.published.progress.labelled.get(self._task.partition, 0) if self.published else 0
        return max(0, self._written.labelled - learned)

    @property
    def age(self) -> float:
        """For how many seconds the model in use has lacked a label that was joined here."""
        return time.monotonic() - self._marks[0][1] if self._marks and self.unlearned else 0.0

    def follow(self) -> bool:
        """Give the task the newest model. True if it has other learners, which the changelog cannot record."""
        if (newest := self._feed.newest) is self.published or newest is None:
            return False
        before, unlearned = _learner_names(self._task), self.unlearned if self.published else 0
        self._task.follow(newest.models)
        self.published = newest
        # Behind a lagging trainer, predictions go on at half its pace, so that it still catches up.
        self._granted = self._written.labelled + (unlearned - self.unlearned) // 2
        if self._room > 0:
            self._waiting_until = None
        while self._marks and self._marks[0][0] <= self._written.labelled - self.unlearned:
            self._marks.popleft()
        return _learner_names(self._task) != before

    def room(self, features: Inbox[Any]) -> float:
        """How many more labels the task may join now. Live rows never wait, so for them there is no limit."""
        if len(features.batch) > max(_BURST_ROWS // self._partitions, 64):
            self._backlog_end = max(self._backlog_end, features.next_offset)
        if self._is_patience_over:
            log.warning(
                "Partition %d has waited for the trainer, and goes on with the model that it has.",
                self._task.partition,
            )
            self._waiting_until, self._given_up_on = None, self.published
        if features.position[0] >= self._backlog_end or self._given_up_on is self.published:
            return math.inf
        if (room := self._room) <= 0 and self._waiting_until is None:
            is_live = (
                len(features.batch) and abs(time.time() - features.batch.times[0] / 1000) < _LIVE_SECONDS
            )
            self._waiting_until = time.monotonic() + (
                _LIVE_PATIENCE_SECONDS if is_live else _PATIENCE_SECONDS
            )
        return max(room, 0)

    def counted(self, outcomes: Send) -> list[Send]:
        """The outcomes of a commit, with the count by which the partition will know that they are learned.

        The count is a header of the last one, which is sent apart so that the others can stay in columns.
        """
        if self.unlearned and len(self._marks) < _MAX_MARKS:
            self._marks.append((self._written.labelled, time.monotonic()))
        last: list[Any] = list(outcomes.records[-1:])
        key, value, headers = last[0]
        count = LABELLED_HEADER, str(self._written.labelled).encode()
        return [
            replace(outcomes, records=outcomes.records[:-1]),
            replace(outcomes, records=[(key, value, [*(headers or ()), count])]),
        ]

    @property
    def _room(self) -> int:
        lead = allowed_lead(self._task.learner.version, self._partitions)
        return max(lead - self.unlearned, self._granted - self._written.labelled)

    @property
    def _is_patience_over(self) -> bool:
        return self._waiting_until is not None and time.monotonic() > self._waiting_until


def shared_status(sharings: list[Sharing]) -> SharedModelStatus:
    """Of the partitions of one instance, which may be none."""
    versions = [one.published.models.live.learner.version for one in sharings if one.published]
    return SharedModelStatus(
        model_version=min(versions, default=None),
        age_seconds=max((one.age for one in sharings), default=0.0),
        unlearned_labels=sum(one.unlearned for one in sharings),
        trainer_lag=next((one.trainer.lag for one in sharings if one.trainer), None),
        waiting_partitions=sum(one.is_waiting for one in sharings),
    )


def _learner_names(task: Task) -> dict[str, str]:
    return {name: learner.name for name, learner in task.models.learners.items()}
