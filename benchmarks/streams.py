"""A backlog on the broker that contenders process in turn, and what their predictions topic shows of them."""

import json
import secrets
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Message, TopicPartition

from benchmarks.harness import CORES, DRIFTLINE, Figures, Process, Workspace
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets
from driftline.pipeline.kafka.tools.replay import create_inputs
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic


class Backlog:
    def __init__(self, bench: Workspace, partitions: int = 1) -> None:
        self.address, self.partitions = bench.address, partitions
        self.cluster, self.inputs = Cluster(self.address), Topics.of(_new_name())
        create_inputs(self.cluster, self.inputs, partitions)

    def replay(self, source: Path | str, *flags: object) -> Process:
        where = "--bootstrap-servers", self.address, "--stream", self.inputs.stream
        return Process([*DRIFTLINE, "replay", source, *where, *flags], CORES[1:])

    def filled(self, source: Path, delay: int = 1_000, *flags: object) -> "Backlog":
        self.replay(source, "--label-delay", delay, *flags).wait()
        return self

    @contextmanager
    def fresh_outputs(self) -> Iterator[Topics]:
        """A stream of its own over these inputs, whose topics are deleted afterwards."""
        topics = Topics.of(_new_name(), features=self.inputs.features, labels=self.inputs.labels)
        config = {"message.timestamp.type": "LogAppendTime"}
        ensure_topic(self.cluster, topics.predictions, partitions=self.partitions, create=True, config=config)
        yield topics
        admin = self.cluster.admin()
        for deletion in admin.delete_topics(
            [topics.predictions, topics.state, topics.outcomes, topics.models]
        ).values():
            deletion.exception()

    def serve(self, topics: Topics, *flags: object, core: int = 0) -> Process:
        where = "--bootstrap-servers", self.address, "--stream", topics.stream, "--metrics-port", 0
        inputs = "--features-topic", topics.features, "--labels-topic", topics.labels
        if not {"--shared-model", "--repartition"} & set(flags):
            flags = *flags, "--separate-models"
        return Process([*DRIFTLINE, "serve", *where, *inputs, "--log-format", "json", *flags], [CORES[core]])

    def status(self, topics: Topics) -> dict[str, Any]:
        """Of partition 0."""
        where = "--bootstrap-servers", self.address, "--stream", topics.stream
        return json.loads(Process([*DRIFTLINE, "status", *where, "--json"]).wait().output)["partitions"][0]

    def messages(self, topic: str) -> Iterator[Message]:
        ends = end_offsets(
            self.cluster, [(topic, number) for number in range(self.partitions)], committed=True
        )
        with closing(self.cluster.consumer({"group.id": "bench", "enable.partition.eof": True})) as consumer:
            consumer.assign([TopicPartition(*place, OFFSET_BEGINNING) for place in ends])
            while ends:
                for message in consumer.consume(10_000, 0.05):
                    if not message.error():
                        yield message
                    elif message.offset() >= ends.get((topic, message.partition()), float("inf")):
                        del ends[topic, message.partition()]

    def bytes_in(self, topic: str) -> int:
        """Keys, values and headers, before compression."""
        return sum(
            len(one.key() or b"")
            + len(one.value() or b"")
            + sum(len(value) for _, value in one.headers() or ())
            for one in self.messages(topic)
        )

    def pace(self, topics: Topics, rows: int, warm_up: int | None = None) -> Figures:
        """From when the broker took the predictions. The first rows, a tenth by default, stand for start-up."""
        times = np.sort([message.timestamp()[1] for message in self.messages(topics.predictions)]) / 1000
        if len(times) < rows:
            raise RuntimeError(f"only {len(times)} of {rows} rows were predicted")
        # A batch is written in a burst, so the clock starts at a burst's end.
        first = rows // 10 if warm_up is None else warm_up
        first += int(np.argmax(np.diff(times[first : first + 50_000]) > 0.02))
        steady = times[first:rows]
        return {
            "rows/s": (len(steady) - 1) / (steady[-1] - steady[0]),
            "longest gap ms": 1000 * np.diff(steady).max(),
        }


def _new_name() -> str:
    return f"bench-{secrets.token_hex(4)}"
