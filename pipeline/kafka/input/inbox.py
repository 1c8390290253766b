"""A buffer for one partition of one input: its decoded messages that await processing, and its offsets."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import filterfalse
from operator import itemgetter
from typing import Generic, TypeVar

import numpy as np
from confluent_kafka import Message

from driftline.models.errors import BadInputError
from driftline.models.inputs.rows import MAX_CLASSES
from driftline.models.numeric.arrays import Ints
from driftline.pipeline.core.join.order import BEHIND, CAUGHT_UP, CUT_OFF, LOOKAHEAD
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey
from driftline.schemas.messages import (
    DeadLetter,
    FeatureBatch,
    KafkaMessage,
    LabelBatch,
    Rejection,
    last_header,
)

Decoded = TypeVar("Decoded", FeatureBatch, LabelBatch)
Decode = Callable[[Sequence[KafkaMessage]], tuple[Decoded, list[Rejection]]]

# On a message that `driftline redrive` sent again: the offset of the original, in the same partition.
REDRIVEN_HEADER = "driftline.redriven"

_BYTES_A_LOAD = 256
_MAX_LETTERS_LOAD = 8_192
_MAX_RECOVERED = 1_000


class Inbox(Generic[Decoded]):
    def __init__(
        self,
        place: TopicPartitionKey,
        position: Sequence[int],
        decode: Decode[Decoded],
        empty: Decoded,
        max_bad_run: int,
        first_backlog: range = range(0),
    ) -> None:
        """`first_backlog` has the offsets that were there when the stream began, or began again after a reset."""
        self.place, self._first_backlog = place, first_backlog
        self.batch: Decoded = empty
        self.next_offset, self._dead_letters_written_to = position[:2]
        self._recovered: list[int] = list(position[2:])
        self.end: int | None = None  # messages from this offset on are left alone
        self.is_caught_up = False
        # A round of reads. If caught up, it has all that was written before the messages which that round gave.
        self.confirmed: float = math.inf
        self._decode: Decode[Decoded] = decode
        self._offsets = self._timestamps = self._rounds = np.empty(0, np.int64)
        self.kept_bytes = np.empty(0, np.int64)  # by message, at most what it keeps as text
        self._letters: deque[DeadLetter] = deque()
        self._letters_load = 0
        self._max_bad_run = max_bad_run
        self._run_start: DeadLetter | None = None  # the first of the bad messages since the last good one
        self._run_length = 0

    @property
    def load(self) -> int:
        """A measure of the memory held, in which a small message counts as 1."""
        cells = len(self.batch.rows.keys) if isinstance(self.batch, FeatureBatch) else 0
        return (
            len(self.batch) + cells // 16 + int(self.kept_bytes.sum()) // _BYTES_A_LOAD + self._letters_load
        )

    @property
    def needs_more(self) -> bool:
        """Whether the merge may be unable to take the next message until more are fetched."""
        return len(self.batch) <= LOOKAHEAD

    @property
    def is_finished(self) -> bool:
        return self.is_fetched and not self.batch and not self._letters

    @property
    def is_fetched(self) -> bool:
        return self.end is not None and self.next_offset >= self.end

    @property
    def is_blocked(self) -> bool:
        return 0 < self._max_bad_run <= self._run_length

    @property
    def supply(self) -> int:
        return CUT_OFF if self.is_blocked else CAUGHT_UP if self.is_caught_up else BEHIND

    @property
    def position(self) -> list[int]:
        """Where to resume, the offset below which dead letters are written, and any recovered offsets.

        The first stays before a run of bad messages until a good one follows, in case the run proves to be a
        wrong setting's. The second lets their dead letters go out meanwhile, and only once. A message is recovered
        if it has a dead letter, and was read again under better settings.
        """
        undone = [self.next_offset, *self._offsets[:1].tolist()]
        if self._letters:
            undone.append(self._letters[0].offset)
        if self._run_start and self._max_bad_run:
            undone.append(self._run_start.offset)
        return [min(undone), self._dead_letters_written_to, *self._recovered]

    def count_until(self, round: float) -> int:
        """How many of the messages came in this round of reads, or before."""
        return int(np.searchsorted(self._rounds, round, side="right"))

    def add(self, messages: list[Message], round: int = 0) -> None:
        """Decode and queue. If the decoder raises, nothing has changed."""
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        if self.end is not None and offsets[-1] >= self.end:
            count = int(np.searchsorted(offsets, self.end))
            if count:
                self.add(messages[:count], round)
            self.reach(self.end)
            return
        if self.is_blocked:
            return
        if offsets[0] < self._first_backlog.stop and len(kept := self._originals(messages)) < len(messages):
            if kept:
                self.add(kept)
            self.reach(int(offsets[-1]) + 1)
            return
        timestamps = np.fromiter(
            map(itemgetter(1), map(Message.timestamp, messages)), np.int64, len(messages)
        )
        batch, rejections = self._decode(messages)
        good = np.arange(len(messages))
        if rejections:
            good = np.delete(good, [rejection.index for rejection in rejections])
        good = good[good < self._reject(messages, rejections)]
        batch = batch[: len(good)]
        recovered: list[int] = offsets[good][offsets[good] < self._dead_letters_written_to].tolist()
        self._recovered = sorted({*self._recovered, *recovered})[-_MAX_RECOVERED:]
        if self._recovered:
            fresh = self._without_copies(messages, good)
            batch, good = batch.take(fresh), good[fresh]
        self.batch = self.batch.concatenate([self.batch, batch]) if self.batch else batch
        self._offsets = np.concatenate([self._offsets, offsets[good]])
        self._timestamps = np.concatenate([self._timestamps, timestamps[good]])
        self._rounds = np.concatenate([self._rounds, np.full(len(good), round)])
        self.kept_bytes = np.concatenate([self.kept_bytes, _kept_bytes(messages, batch)[good]])
        self.next_offset = int(offsets[-1]) + 1

    def reach(self, offset: int) -> None:
        """There are no more messages below `offset`, which may be past transaction markers."""
        self.next_offset = max(self.next_offset, offset if self.end is None else min(offset, self.end))

    def take(self, count: int) -> Ints:
        """Remove the first messages, and give their Kafka timestamps."""
        timestamps = self._timestamps[:count]
        self.batch = self.batch[count:]
        self._offsets, self._timestamps = self._offsets[count:], self._timestamps[count:]
        self._rounds, self.kept_bytes = self._rounds[count:], self.kept_bytes[count:]
        return timestamps

    def take_letters(self) -> list[DeadLetter]:
        """Remove the dead letters, and the notes of skipped messages, that no waiting message precedes."""
        # They keep their place behind the good messages, unless that would fill memory.
        before = (
            self._offsets[0] if self.batch and self._letters_load < _MAX_LETTERS_LOAD else self.next_offset
        )
        if self._run_start and self._max_bad_run and self.supply != CAUGHT_UP:
            before = min(before, self._run_start.offset)
        letters = []
        while self._letters and self._letters[0].offset < before:
            letters.append(self._letters.popleft())
            self._letters_load -= _load_of(letters[-1])
            self._dead_letters_written_to = letters[-1].offset + 1
        return letters

    def check_bad_run(self) -> None:
        """Raise if the run of bad messages is too long, once the messages before it are processed."""
        if self.is_blocked and not self.batch and (first := self._run_start):
            raise BadInputError(
                f"{self._run_length} messages in a row on {first.topic}, partition {first.partition}, are bad. "
                f"The first, at offset {first.offset}, is {first.reason}: {first.detail}. Nothing from there on is "
                "committed. Check --format and the field mapping, or pass --max-bad-run 0 to make dead letters of them."
            )

    def _originals(self, messages: list[Message]) -> list[Message]:
        """Without what was redriven before the stream began, if it reads the original too."""
        backlog = self._first_backlog

        def is_copy(message: Message) -> bool:
            original: KafkaMessage = message
            origin = (last_header(original.headers(), REDRIVEN_HEADER) or b"")[:19]
            return origin.isdigit() and backlog.start <= int(origin) < (message.offset() or 0) < backlog.stop

        return list(filterfalse(is_copy, messages)) if any(map(Message.headers, messages)) else messages

    def _without_copies(self, messages: list[Message], good: Ints) -> Ints:
        """Positions in `good`, but for redriven copies of recovered messages, which would count twice."""
        recovered = {b"%d" % offset for offset in self._recovered}
        origins = (dict(messages[index].headers() or ()).get(REDRIVEN_HEADER) for index in good.tolist())
        return np.flatnonzero([origin not in recovered for origin in origins])

    def _reject(self, messages: list[Message], rejections: list[Rejection]) -> int:
        """Queue the dead letters. Gives the index at which the bad run became too long, or else the length."""
        following = 0
        for rejection in rejections:
            if rejection.index > following:  # a good message came between
                self._run_start, self._run_length = None, 0
            following = rejection.index + 1
            letter = self._letter(messages[rejection.index], rejection)
            if letter.offset >= self._dead_letters_written_to:
                self._letters.append(letter)
                self._letters_load += _load_of(letter)
            if letter.value is not None:  # tombstones and skipped messages say nothing about the settings
                self._run_start, self._run_length = self._run_start or letter, self._run_length + 1
            if self.is_blocked:
                return rejection.index
        if following < len(messages):
            self._run_start, self._run_length = None, 0
        return len(messages)

    def _letter(self, message: Message, rejection: Rejection) -> DeadLetter:
        where, why = (*self.place, message.offset() or 0), (rejection.reason, rejection.detail)
        if rejection.is_skipped:
            return DeadLetter(*where, None, None, *why)
        original: KafkaMessage = message
        return DeadLetter(
            *where,
            original.key(),
            original.value(),
            *why,
            headers=original.headers(),
            timestamp=original.timestamp()[1],
        )


def _kept_bytes(messages: list[Message], batch: FeatureBatch | LabelBatch) -> Ints:
    """A row is only numbers, unless it keeps its texts or fields to pass through."""
    if isinstance(batch, FeatureBatch) and (batch.context or batch.rows.texts is not None):
        return np.fromiter(map(len, messages), np.int64, len(messages))
    return np.zeros(len(messages), np.int64)


def _load_of(letter: DeadLetter) -> int:
    return 1 + len(letter.value or b"") // _BYTES_A_LOAD


def limiting_classes(decode: Decode[LabelBatch], known: set[str]) -> Decode[LabelBatch]:
    """`decode`, but rejecting labels that would make more than MAX_CLASSES classes. It adds to `known`."""
    detail = (
        f"the partition has seen {MAX_CLASSES} different labels, which is the limit. Is this the label field?"
    )

    def limited(messages: Sequence[KafkaMessage]) -> tuple[LabelBatch, list[Rejection]]:
        batch, rejections = decode(messages)
        new = [label for label in dict.fromkeys(batch.labels) if label not in known]
        known.update(new[: max(0, MAX_CLASSES - len(known))])
        if known.issuperset(new):
            return batch, rejections
        fits = np.array([label in known for label in batch.labels])
        indexes = np.delete(np.arange(len(messages)), [rejection.index for rejection in rejections])
        rejections += [Rejection(index, "over_limit", detail) for index in indexes[~fits].tolist()]
        return batch.take(np.flatnonzero(fits)), sorted(rejections, key=lambda rejection: rejection.index)

    return limited
