"""The drill's inputs, and the record of what has been sent, from which its checks know what to expect."""

import heapq
import json
import random
from collections import Counter
from contextlib import closing

from confluent_kafka import OFFSET_BEGINNING, TopicPartition, consistent, murmur2

from tests.pipeline.kafka.history.streams import START, truth

STEP = 100  # milliseconds between rows
WINDOW = 100_000
_LONGEST_DELAY = 20_000
_UNREADABLE_EVERY = 97


class Traffic:
    """Rows 10 a second, in event time, with late labels. A few rows have their id only in the field `ref`."""

    def __init__(self, rig, mode, seed):
        self.partitions = dict(zip(("features", "labels"), mode.inputs, strict=True))
        self.readable, self.unreadable = set(), set()  # the ids of the rows that were sent
        self.labels = {}  # the time of each label that was sent, by its id
        self.now = START
        self._rig, self._mode, self._draw = rig, mode, random.Random(seed)
        self._due, self._count = [], 0
        self._producer = rig.cluster.producer({})

    def add_partition(self):
        self.partitions = {role: count + 1 for role, count in self.partitions.items()}
        self._producer = self._rig.cluster.producer({})  # which knows of it

    def wave(self, rows=150, with_labels=True):
        """Gives the ids of the rows that can be read only with `--id-field ref`."""
        before = set(self.unreadable)
        for _ in range(rows):
            self.now += STEP
            record, label = self._row(self.now)
            if self._count % _UNREADABLE_EVERY == 0:
                self.unreadable.add(record.pop("id"))
            else:
                self.readable.add(record["id"])
                if label != self._mode.default_label:
                    due = self.now + self._draw.randrange(1, _LONGEST_DELAY)
                    heapq.heappush(self._due, (due, record["id"], label))
            self._send("features", record, record["ref"])
            self._send_labels(self.now if with_labels else 0)
        assert self._producer.flush(60) == 0
        return self.unreadable - before

    def all_labels(self):
        self.now += _LONGEST_DELAY
        self._send_labels(self.now)
        assert self._producer.flush(60) == 0

    def probes(self, count=6):
        """Rows that never get a label. They are not sent yet.

        Each is of another shop, since rows of one time may be copied in any order.
        """
        return [self._row(self.now)[0] | {"shop": f"s{number}"} for number in range(count)]

    def send_probes(self, records):
        for record in records:
            self.readable.add(record["id"])
            self._send("features", record, record["id"])
        assert self._producer.flush(60) == 0

    def _row(self, time):
        self._count += 1
        features, label = truth(self._count)
        return {"id": f"r{self._count}", "ref": f"r{self._count}", **features, "event_time": time}, label

    def _send_labels(self, until):
        while self._due and self._due[0][0] <= until:
            time, id, label = heapq.heappop(self._due)
            self.labels[id] = time
            self._send("labels", {"id": id, "label": label, "event_time": time}, id)

    def _send(self, role, record, id):
        key = (id if self._mode.is_keyed_by_id else f"{role}{self._draw.randrange(50)}").encode()
        partition = (consistent if self._mode.is_crc32 else murmur2)(key, self.partitions[role])
        self._producer.produce(getattr(self._rig.topics, role), json.dumps(record), key, partition)


class Audience:
    """A `read_committed` reader of the predictions."""

    def __init__(self, rig):
        self.counts, self.predictions = Counter(), {}
        consumer = rig.cluster.consumer({"group.id": "audience", "fetch.wait.max.ms": 50})
        self._consumer = rig.cleanup.enter_context(closing(consumer))
        rig.create("predictions", 2)
        consumer.assign([TopicPartition(rig.topics.predictions, n, OFFSET_BEGINNING) for n in range(2)])

    def listen(self):
        for message in self._consumer.consume(10_000, 0.05):
            assert not message.error(), message.error()
            prediction = json.loads(message.value())
            self.counts[prediction["id"]] += 1
            self.predictions[prediction["id"]] = prediction
