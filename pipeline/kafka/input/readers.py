"""Reads all of an instance's inputs, and has the brokers confirm that one is caught up.

A consumer only knows where its partition ended when it last heard. Meanwhile the other input's consumer may fetch
what was written much later, or the other half of a transaction. So the reads are numbered in rounds, and a round
ends by asking the brokers where every input ends. An input that has reached its answer lacks nothing that was
written before any message of that round, and only such messages may go on the ground that it is caught up.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from confluent_kafka import KafkaException

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.deadline import Worker
from driftline.pipeline.kafka.client.offsets import TopicPartitionKey, end_offsets
from driftline.pipeline.kafka.input.inbox import Inbox
from driftline.pipeline.kafka.input.reader import Reader

# A turn waits this long to hear where the inputs end and to read up to there, which saves a second commit.
_PATIENCE_SECONDS = 0.05
_PAUSE_SECONDS = 0.002
_RETRY_SECONDS = 0.1


class Readers:
    """A reader for each topic, made when its first inbox comes. A topic that is both inputs gets two."""

    def __init__(self, cluster: Cluster, new_reader: Callable[[str], Reader]) -> None:
        self._cluster, self._new_reader = cluster, new_reader
        self._readers: dict[tuple[str, type], Reader] = {}
        self._round = 0
        self._answer: Future[dict[TopicPartitionKey, int]] | None = None  # for the round before this one
        self._has_failed = False
        self._worker = Worker("input-ends")

    @property
    def is_waiting(self) -> bool:
        """Whether messages of an earlier round may wait for an input that seems to be caught up."""
        return any(reader.is_unconfirmed for reader in self._readers.values())

    @property
    def waiting_for(self) -> str | None:
        """Completes "waiting for ..."."""
        place = next(filter(None, (reader.awaited for reader in self._readers.values())), None)
        return f"{place[0]}, partition {place[1]}, to be read up to its end" if place else None

    def of(self, inbox: Inbox[Any]) -> Reader:
        key = inbox.place[0], type(inbox.batch)
        if key not in self._readers:
            self._readers[key] = self._new_reader(inbox.place[0])
            self._readers[key].end_round(self._round - 1)
        return self._readers[key]

    def read(self) -> None:
        """Take what has been fetched. It waits for a moment at most."""
        readers = self._readers.values()
        for reader in readers:
            reader.read(self._round)
        self._hear()
        is_needed = self._has_failed or any(reader.latest_round == self._round for reader in readers)
        if self._answer or not is_needed or not (answer := self._ask()):
            return
        deadline = time.monotonic() + _PATIENCE_SECONDS
        if self.is_waiting and not self._has_failed:
            wait([answer], _PATIENCE_SECONDS)
        self._hear()
        while (late := [one for one in readers if one.is_about_to_confirm]) and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            for reader in late:
                reader.read(self._round)

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()
        self._worker.finish(lambda: None)

    def _ask(self) -> "Future[dict[TopicPartitionKey, int]] | None":
        wanted: dict[bool, set[TopicPartitionKey]] = {}
        for reader in self._readers.values():
            if places := reader.end_round(self._round):
                wanted.setdefault(not reader.awaits_transactions, set()).update(places)
        self._round += 1
        pause = _RETRY_SECONDS if self._has_failed else 0.0

        def request() -> dict[TopicPartitionKey, int]:
            time.sleep(pause)
            ends: dict[TopicPartitionKey, int] = {}
            for committed, places in wanted.items():
                ends |= end_offsets(self._cluster, places, committed=committed)
            return ends

        self._answer = self._worker.submit(request) if wanted else None
        return self._answer

    def _hear(self) -> None:
        if self._answer and self._answer.done():
            answer, self._answer, self._has_failed = self._answer, None, True
            with suppress(KafkaException):  # the readers and the loop report an outage
                ends, self._has_failed = answer.result(), False
                for reader in self._readers.values():
                    reader.hear(self._round - 1, ends)
