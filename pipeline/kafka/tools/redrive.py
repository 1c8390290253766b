"""Sends dead letters back to the input that they came from.

Each transaction holds the resent messages and how far the letters have been sent, so a letter is sent once however
often the command is run or cut short. That offset is in the state topic. It is also committed for the group
GROUP.redrive, whose lag so counts the letters that are still to be sent.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace

from confluent_kafka import Consumer, Message, TopicPartition

from driftline.models.errors import BadInputError
from driftline.models.inputs.limits import BadRecordError
from driftline.pipeline.kafka.client.group_offsets import group_offsets
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS
from driftline.pipeline.kafka.client.sends import BY_KEY, Send
from driftline.pipeline.kafka.client.transactions import Transactions
from driftline.pipeline.kafka.history.follower import describe_topic
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.input.inbox import REDRIVEN_HEADER
from driftline.pipeline.kafka.tools.redriven import read_redriven
from driftline.pipeline.kafka.tools.stored_stream import StoredStream
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import Topics, partition_count
from driftline.schemas.codec import Codec
from driftline.schemas.messages import DeadLetter

_BYTES_A_TRANSACTION = 4 << 20


@dataclass
class Tally:
    sent: Counter[tuple[str, str]] = field(default_factory=Counter)  # by input topic and reason
    truncated: int = 0  # letters that lack a part of their message, and so stay where they are
    void: int = 0  # letters from before a reset, whose messages the stream reads again by itself


def redrive(stream: StoredStream, codec: Codec, dry_run: bool = False) -> Tally:
    """Only the letters that are there at the start, so that one that fails again is not sent round for ever."""
    cluster, topic, group = stream.cluster, stream.topics.dead_letters, f"{stream.group}.redrive"
    topic_id, count = describe_topic(cluster, topic)
    if not count:
        raise BadInputError(f"There is no topic {topic}. Check --stream, or run `serve` first.")
    sender = _Sender(stream)
    with closing(Scanner(cluster, group)) as scanner, closing(Transactions(cluster, group)) as transactions:
        if not dry_run:
            transactions.open(3 * REQUEST_SECONDS)  # fences another run, before its offsets are read
        extents = {(topic, number): scanner.extent((topic, number)) for number in range(count)}
        redriven, committed = read_redriven(stream, topic_id), group_offsets(cluster, group)
        sent_to = {one: max(redriven.sent_to.get(one, 0), committed.get(one, 0)) for one in extents}
        if not dry_run and any(sent_to.values()) and sent_to != redriven.sent_to:
            transactions.commit(replace(redriven, sent_to=sent_to).sends(stream))  # only the group had them
        for place, (first, end) in extents.items():
            for messages in _portions(scanner.scan(place, max(first, sent_to[place]), end)):
                sends = []
                for message in messages:
                    letter = _read(message, stream.topics, codec)
                    sends += sender.sends(letter, redriven.is_void(place, message.offset() or 0, letter))
                sent_to[place] = (messages[-1].offset() or 0) + 1
                if not dry_run:
                    transactions.commit(
                        sends + replace(redriven, sent_to=sent_to).sends(stream),
                        [TopicPartition(*place, sent_to[place])],
                        scanner.call(Consumer.consumer_group_metadata),
                    )
    return sender.tally


class _Sender:
    def __init__(self, stream: StoredStream) -> None:
        self.tally, self._cluster = Tally(), stream.cluster
        self._seen: set[tuple[str, int, int]] = set()  # a message has two letters if it was read twice
        self._partitions: dict[str, int] = {}

    def sends(self, letter: DeadLetter, is_void: bool) -> list[Send]:
        """To the same partition, and with the same timestamp, which may be the message's event time."""
        self.tally.void += is_void
        if is_void or (origin := (letter.topic, letter.partition, letter.offset)) in self._seen:
            return []
        self._seen.add(origin)
        if letter.truncated:
            self.tally.truncated += 1
            return []
        self.tally.sent[letter.topic, letter.reason] += 1
        headers = [header for header in letter.headers or () if header[0] != REDRIVEN_HEADER]
        headers.append((REDRIVEN_HEADER, b"%d" % letter.offset))
        record = letter.key, letter.value, headers, max(letter.timestamp or 0, 0)
        if letter.topic not in self._partitions:
            self._partitions[letter.topic] = partition_count(self._cluster, letter.topic) or 0
        exists = letter.partition < self._partitions[letter.topic]  # the topic may have been made again
        return [Send(letter.topic, letter.partition if exists else BY_KEY, [record])]


def _read(message: Message, topics: Topics, codec: Codec) -> DeadLetter:
    where = f"The dead letter at partition {message.partition()}, offset {message.offset()},"
    try:
        letter = codec.read_dead_letter(message)
    except BadRecordError as error:
        raise BadInputError(
            f"{where} cannot be read: {error}. Give the --format, and the registry, that `serve` had when it "
            "wrote it."
        ) from None
    if letter.topic not in (topics.features, topics.labels, *copies_of(topics)):
        raise BadInputError(
            f"{where} came from {letter.topic!r}, which is not an input here. Give the stream's --config, or its "
            "--features-topic and --labels-topic."
        )
    return letter


def _portions(messages: Iterator[Message]) -> Iterator[list[Message]]:
    portion, size = [], 0
    for message in messages:
        portion.append(message)
        if (size := size + 256 + len(message)) > _BYTES_A_TRANSACTION:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
