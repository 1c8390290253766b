"""The trainer of a shared model. It runs wherever partition 0 is, inside that partition's transactions.

Its only state is its newest checkpoint, which holds the models and the offsets of the outcomes that they have
learned. A successor loads that and reads on, so each label is learned once. Events go out with the checkpoint
that first holds their cause.
"""

import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from operator import attrgetter

from confluent_kafka import KafkaError, KafkaException, Message

from driftline.pipeline.core.history.training import outcome_batch
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.task import Task
from driftline.pipeline.kafka.client.offsets import is_unseen
from driftline.pipeline.kafka.client.sends import Send
from driftline.pipeline.kafka.history.checkpoint_writer import CheckpointWriter, CurrentModels
from driftline.pipeline.kafka.history.checkpoints import naming_damage
from driftline.pipeline.kafka.history.outcomes import training_row
from driftline.pipeline.kafka.history.progress import learned_until
from driftline.pipeline.kafka.history.recorder import ModelHistory, current_models, latest
from driftline.pipeline.kafka.input.fetcher import Fetcher
from driftline.pipeline.kafka.input.polling import LONG
from driftline.pipeline.kafka.input.reader import PositionLostError
from driftline.pipeline.kafka.shared.pacing import Pacing
from driftline.pipeline.kafka.shared.progress import LABELLED_HEADER, TrainerProgress
from driftline.pipeline.kafka.state.progress import Progress
from driftline.schemas.messages import Event

log = logging.getLogger(__name__)

_OUTCOMES_A_TURN = 2_048  # the partitions of this instance wait meanwhile
_IDLE_SECONDS = 600  # its offsets must stay within the outcomes' retention, even if there is nothing to learn


class Trainer:
    """Is ahead of Kafka once it has given records: commit them, or drop the trainer."""

    def __init__(
        self,
        history: ModelHistory,
        fetcher: Fetcher,
        writer: CheckpointWriter,
        host: tuple[Task, Progress],
        models: ModelGroup,
        offsets: Mapping[int, int],
        progress: TrainerProgress,
        *,
        is_awaited: bool,
    ) -> None:
        """`host` is partition 0's. With `is_awaited`, it publishes as if partitions were always waiting."""
        self._history, self._fetcher, self._writer = history, fetcher, writer
        self._task, self._host_progress = host
        self._models, self._offsets, self._progress = models, dict(offsets), progress
        self._pacing = Pacing(progress.labelled, len(offsets), history.settings.publish, is_awaited)
        self._fetched: list[Message] = []
        self._high_watermarks: dict[int, int] = {}
        # A model that has just become the shared one has learned labels as partition 0's own.
        self._label_time = (
            None if writer.headers or not models.live.learner.version else learned_until(self._task)
        )
        self._events: list[Event] = []  # since the last checkpoint was started
        self._events_to_send: list[Event] = []  # with the end of that one
        self._published_offsets = dict(offsets)

    @property
    def lag(self) -> int:
        return sum(max(0, high - self._offsets[number]) for number, high in self._high_watermarks.items())

    @property
    def is_busy(self) -> bool:
        """Whether it is in the middle of a checkpoint."""
        return self._writer.is_busy

    def has_work(self) -> bool:
        """Takes what has arrived, without waiting."""
        if not self._fetched:
            self._fetch()
        return bool(self._fetched) or self.is_busy or self._is_due() or self._promotion() is not None

    def work(self, max_bytes: int, stopping: bool = False) -> tuple[list[Send], list[Event]]:
        """Learn what was fetched. Gives the next records of a checkpoint, and the events to send with them."""
        if not stopping:
            self._learn()
        if not self.is_busy and (self._is_due(stopping) or (stopping and self._pacing.has_news)):
            self._start_checkpoint()
        if not self.is_busy:
            return [], []
        send = self._writer.next_send(max_bytes)
        return [send], [] if self.is_busy else self._events_to_send

    def close(self) -> None:
        self._fetcher.close()

    def _fetch(self) -> None:
        fetched = self._fetcher.fetch(self._offsets, _OUTCOMES_A_TURN, LONG)
        self._high_watermarks = fetched.high_watermarks
        self._fetched = [message for message in fetched.messages if not message.error()]
        if not fetched.messages:  # past any transaction markers
            self._offsets |= {p: at for p, at in fetched.positions.items() if at > self._offsets[p]}
        for error in filter(None, (message.error() for message in fetched.messages)):
            if error.code() == KafkaError._AUTO_OFFSET_RESET:
                raise PositionLostError(self._history.topics.outcomes)
            if error.code() != KafkaError._PARTITION_EOF:
                raise KafkaException(error)

    def _learn(self) -> None:
        messages, self._fetched, settings, rows = self._fetched, [], self._task.settings, []
        with naming_damage((self._history.topics.outcomes, 0)):
            for message in messages:
                if not is_unseen(message, self._offsets):
                    continue
                number, headers = message.partition() or 0, message.headers()
                if headers and (last := list(headers)[-1])[0] == LABELLED_HEADER:
                    self._progress.labelled[number] = int(last[1] or 0)
                if (row := training_row(message)) and not row.is_labelled_in(settings.ignore_labels):
                    rows.append(row)
        if rows:
            rows.sort(key=attrgetter("learned_at"))  # they were fetched a partition at a time
            self._pacing.learned(rows)
            self._label_time = latest(self._label_time, *(row.label_time for row in rows))
            self._events += self._models.learn(outcome_batch(rows, self._models.learners), settings, 0)
        if name := self._promotion():
            self._events.append(self._models.promote(name, max(self._task.join.stream_time, 0), 0))

    def _promotion(self) -> str | None:
        """The challenger that `driftline model promote` has asked for."""
        if len(self._models.models) == 1:
            return None
        self._history.promotions.poll()
        name = self._history.promotions.challenger(0, self._models.live.model_id)
        return name if name in self._models.models and name != self._models.live_name else None

    def _current(self) -> CurrentModels:
        return replace(current_models(self._task, self._host_progress.mapping), group=self._models)

    def _is_due(self, at_once: bool = False) -> bool:
        if self._writer.is_due(self._current(), at_once):
            return True
        if self._pacing.age > _IDLE_SECONDS and self._offsets != self._published_offsets:
            return True
        return self._pacing.is_due(self._models.live.learner.version, self._writer.headers[-1].size)

    def _start_checkpoint(self) -> None:
        started = time.thread_time()  # so that one slow answer from a broker does not put off the next
        self._writer.start(
            replace(self._current(), extra=self._progress.state()), self._label_time, self._offsets
        )
        self._events_to_send, self._events, self._label_time = self._events, [], None
        self._published_offsets = dict(self._offsets)
        self._pacing.published(time.thread_time() - started)
