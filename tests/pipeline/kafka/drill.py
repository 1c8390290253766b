"""The means to hurt a cluster and its instances, and to watch what a reader of the predictions sees meanwhile."""

import itertools
import json
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

from confluent_kafka import OFFSET_BEGINNING, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from driftline.pipeline.devbroker.local import java_command
from driftline.pipeline.kafka.client.offsets import ask
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually


@contextmanager
def repeating(step):
    """Call `step` again and again on a thread."""
    done = threading.Event()

    def run():
        while not done.is_set():
            step()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Audience:
    """A `read_committed` reader of the predictions, which notes when each partition gave some."""

    def __init__(self, rig, partitions):
        self.partitions, self.offsets = partitions, defaultdict(list)  # at which each id was read
        self._arrivals, self._partition_of = defaultdict(list), {}
        settings = {
            "group.id": "audience",
            "fetch.wait.max.ms": 200,
            "socket.timeout.ms": 3_000,
            "log_level": 0,
        }
        self._consumer = rig.cleanup.enter_context(closing(rig.cluster.consumer(settings)))
        rig.create("predictions", partitions)
        self._consumer.assign(
            [TopicPartition(rig.topics.predictions, n, OFFSET_BEGINNING) for n in range(partitions)]
        )
        rig.cleanup.enter_context(repeating(self._listen))

    @property
    def ids(self):
        return set(self.offsets.copy())

    def assert_each_id_at_one_offset(self):
        """The client may hand over a record again after its leader changed, which is no second prediction."""
        repeated = {id: offsets for id, offsets in self.offsets.copy().items() if len(offsets) > 1}
        print(f"The reader was given {len(repeated)} records again")
        assert not {id: offsets for id, offsets in repeated.items() if len(set(offsets)) > 1}

    def await_progress(self, seconds=150):
        """Wait until every partition has given a prediction."""
        since = time.monotonic()
        eventually(lambda: all(self._arrivals[n][-1:] > [since] for n in range(self.partitions)), seconds)

    def await_rows_after(self, earlier_ids, seconds=150):
        """Wait until every partition has given the prediction of a row that is not among these."""

        def partitions():
            return {number for id, number in self._partition_of.copy().items() if id not in earlier_ids}

        eventually(lambda: len(partitions()) == self.partitions, seconds)

    def longest_gap(self, since):
        """The longest time for which some partition gave nothing, among the gaps that ended after `since`."""
        pairs = (pair for times in list(self._arrivals.values()) for pair in itertools.pairwise(list(times)))
        return max(end - max(start, since) for start, end in pairs if end > since)

    def _listen(self):
        messages = [message for message in self._consumer.consume(10_000, 0.1) if not message.error()]
        now = time.monotonic()
        for message in messages:
            self.offsets[message.key().decode()].append(message.offset())
            self._partition_of[message.key().decode()] = message.partition()
        for partition in {message.partition() for message in messages}:
            self._arrivals[partition].append(now)


class Traffic:
    """About 100 rows a second, each followed by its label, unless paused."""

    def __init__(self, rig):
        self.ids, self.is_paused, self._topics = set(), False, rig.topics
        self._producer = rig.cluster.producer({"log_level": 0, "topic.metadata.refresh.interval.ms": 2_000})
        self._sending = threading.Lock()
        rig.cleanup.enter_context(repeating(self._send))

    def pause(self):
        with self._sending:
            self.is_paused = True
        assert self._producer.flush(120) == 0

    def _send(self):
        time.sleep(0.05)
        with self._sending:
            self._send_five()

    def _send_five(self):
        for number in range(len(self.ids) + 1, len(self.ids) + 1 + (0 if self.is_paused else 5)):
            self.ids.add(f"r{number}")
            for topic, message in (
                (self._topics.features, row(number)),
                (self._topics.labels, label(number)),
            ):
                self._producer.produce(topic, json.dumps(message), message["id"])
        self._producer.poll(0)


def await_replicas(rig, count=3):
    """Wait until every broker says that every partition has `count` replicas in sync.

    One broker's word is not enough: a broker that wakes from a freeze does not yet know that it was dropped.
    """

    def are_in_sync():
        answered = set()
        for address in rig.address.split(","):
            admin = AdminClient({"bootstrap.servers": address, "log_level": 0})
            with suppress(KafkaException):
                metadata = admin.list_topics(timeout=2)
                partitions = (one for topic in metadata.topics.values() for one in topic.partitions.values())
                if all(len(one.isrs) == count for one in partitions):
                    answered.add(metadata.orig_broker_name.rpartition("/")[0])  # its host and port
        return len(answered) == count

    eventually(are_in_sync, 180)


def coordinator(rig, cluster):
    """The node that coordinates the stream's group."""
    described = ask(
        rig.cluster,
        "find the coordinator",
        lambda admin: admin.describe_consumer_groups([rig.group])[rig.group].result(),
    )
    return cluster.nodes[described.coordinator.id - 1]


def set_quota(address, client_id, bytes_a_second):
    """Limit what a client may write to each broker. librdkafka lacks the request, so Kafka's own tool makes it."""
    tool = [*java_command(), "kafka.admin.ConfigCommand", "--bootstrap-server", address, "--alter"]
    change = ["--add-config", f"producer_byte_rate={bytes_a_second}"]
    subprocess.run([*tool, "--client", client_id, *change], check=True, capture_output=True, timeout=120)
