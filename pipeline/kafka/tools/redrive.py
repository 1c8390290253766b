"""Sends dead letters back to the input that they came from.

Each transaction holds the resent messages and the offsets of the group GROUP.redrive on the dead letters' topic,
so a letter is sent once however often the command is run or cut short.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from confluent_kafka import Consumer, Message, TopicPartition

from driftline.models.errors import BadInputError
from driftline.models.records.limits import BadRecordError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.group_offsets import group_offsets
from driftline.pipeline.kafka.client.offsets import REQUEST_SECONDS
from driftline.pipeline.kafka.client.transactions import Send, Transactions
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.input.inbox import REDRIVEN_HEADER
from driftline.pipeline.kafka.topics.names import Topics, partition_count
from driftline.schemas.codec import Codec
from driftline.schemas.messages import DeadLetter

_BYTES_A_TRANSACTION = 4 << 20


@dataclass
class Redriven:
    sent: Counter[tuple[str, str]] = field(default_factory=Counter)  # by input topic and reason
    truncated: int = 0  # letters that lack a part of their message, and so stay where they are


def redrive(cluster: Cluster, topics: Topics, codec: Codec, group: str, dry_run: bool = False) -> Redriven:
    """Only the letters that are there at the start, so that one that fails again is not sent round for ever."""
    if (count := partition_count(cluster, topics.dead_letters)) is None:
        raise BadInputError(f"There is no topic {topics.dead_letters}. Check --stream, or run `serve` first.")
    group, done = f"{group}.redrive", Redriven()
    with ExitStack() as stack:
        scanner = stack.enter_context(closing(Scanner(cluster, group)))
        transactions = Transactions(cluster, group)
        stack.callback(transactions.close)
        if not dry_run:
            transactions.open(3 * REQUEST_SECONDS)  # fences another run, before its offsets are read
        places = [(topics.dead_letters, partition) for partition in range(count)]
        extents, offsets = {place: scanner.extent(place) for place in places}, group_offsets(cluster, group)
        seen: set[tuple[str, int, int]] = (
            set()
        )  # a message has two letters if it was read twice, as after a reset
        for place, (first, end) in extents.items():
            for messages in _portions(scanner.scan(place, max(first, offsets.get(place, 0)), end)):
                letters = [_read(message, topics, codec) for message in messages]
                sends = _sends(letters, seen, done)
                if not dry_run:
                    reached = [TopicPartition(*place, (messages[-1].offset() or 0) + 1)]
                    transactions.commit(sends, reached, scanner.call(Consumer.consumer_group_metadata))
    return done


def _sends(letters: list[DeadLetter], seen: set[tuple[str, int, int]], done: Redriven) -> list[Send]:
    """To the same partition, and with the same timestamp, which may be the message's event time."""
    sends = []
    for letter in letters:
        if (origin := (letter.topic, letter.partition, letter.offset)) in seen:
            continue
        seen.add(origin)
        if letter.truncated:
            done.truncated += 1
            continue
        done.sent[letter.topic, letter.reason] += 1
        headers = [header for header in letter.headers or () if header[0] != REDRIVEN_HEADER]
        headers.append((REDRIVEN_HEADER, b"%d" % letter.offset))
        record = letter.key, letter.value, headers, max(letter.timestamp or 0, 0)
        sends.append(Send(letter.topic, letter.partition, [record]))
    return sends


def _read(message: Message, topics: Topics, codec: Codec) -> DeadLetter:
    where = f"The dead letter at partition {message.partition()}, offset {message.offset()},"
    try:
        letter = codec.read_dead_letter(message)
    except BadRecordError as error:
        raise BadInputError(
            f"{where} cannot be read: {error}. Give the --format, and the registry, that `serve` had when it "
            "wrote it."
        ) from None
    if letter.topic not in (topics.features, topics.labels):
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
