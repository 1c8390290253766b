"""A stream's own topics as the source of `evaluate`. They are read to their present end, and nothing is written."""

from dataclasses import replace
from itertools import chain

from driftline.pipeline.cli.options.kafka import KafkaOptions
from driftline.pipeline.datasets.readers.messages import Messages, batches
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.kafka.tools.tail import tail


def from_topics(source: SourceSettings, kafka: KafkaOptions) -> SourceSettings:
    cluster, topics = kafka.cluster(), kafka.topics()

    def messages(role: str) -> Messages:
        topic, group = getattr(topics, role), f"{kafka.stream}.tail"
        polled = tail(cluster, topic, group=group, from_beginning=True, stop_at_end=True)
        numbered = ((message.offset() or 0, message) for message in chain.from_iterable(polled))
        return Messages("Kafka", batches(numbered), "offset", topic_codec=kafka.codec(source.mapping))

    return replace(source, source=topics.features, label_file=topics.labels, topics=messages)
