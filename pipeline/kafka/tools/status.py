"""A stream's status as it is stored in Kafka, whether or not the stream is running."""

import time
from collections.abc import Iterable

from confluent_kafka import Message

from driftline.models.storage.container import Tree, unpack
from driftline.models.storage.stored import Stored
from driftline.pipeline.kafka.client.group_offsets import group_offsets
from driftline.pipeline.kafka.client.offsets import end_offsets, member_count, start_offsets
from driftline.pipeline.kafka.history.checkpoints import naming_damage
from driftline.pipeline.kafka.state.manifest import COMMAND_KEYS, STATUS
from driftline.pipeline.kafka.tools.stored_stream import StoredStream, summary_of
from driftline.pipeline.kafka.tools.summary import SUMMARY_SCHEMA
from driftline.pipeline.kafka.topics.layout import copies_of

_SUMMARY_SECONDS = 6  # an instance stores a changed partition's summary within this time
_QUICKLY_RESTORED_BYTES = 64 << 20


def stream_status(stream: StoredStream) -> Tree:
    """What `driftline status --json` prints."""
    instances, lags = member_count(stream.cluster, stream.group), _lags(stream)
    if not lags:
        stream.require_own_group()
    summaries = partition_summaries(stream, range(stream.partitions), is_running=instances > 0)
    unknown = {"features": None, "labels": None}
    partitions = [
        {"partition": n, "lag": lags.get(n, unknown), **summary} for n, summary in summaries.items()
    ]
    totals = ("predictions", "pending_rows", "pending_labels", "dead_letters", "open_findings")
    return {
        "stream": stream.topics.stream,
        "running": instances > 0,
        "instances": instances,
        "lag": {role: sum(lag[role] for lag in lags.values()) for role in unknown} if lags else unknown,
        **{figure: sum(partition[figure] for partition in partitions) for figure in totals},
        "partitions": partitions,
    }


def partition_summaries(stream: StoredStream, partitions: Iterable[int], is_running: bool) -> dict[int, Tree]:
    """Of the partitions that have state. Each is as of a commit no older than this call, but see `_stale`."""
    topic, scanner, summaries = stream.topics.state, stream.scanner, {}
    lasts = {number: scanner.last((topic, number), ignoring=COMMAND_KEYS) for number in partitions}
    deadline = time.monotonic() + (_SUMMARY_SECONDS if is_running else 0)
    for number, last in lasts.items():
        if last is not None and (summary := _awaited(stream, last, deadline) or _stale(stream, number)):
            summaries[number] = {key: value for key, value in summary.items() if key != "schema"}
    return summaries


def _awaited(stream: StoredStream, last: Message, deadline: float) -> Tree | None:
    """The first summary at or after this record."""
    place, start = (stream.topics.state, last.partition() or 0), last.offset() or 0
    found = last if last.key() == STATUS.encode() else None
    while found is None:
        is_late, end = time.monotonic() >= deadline, stream.scanner.extent(place)[1]
        found = next((m for m in stream.scanner.scan(place, start, end) if m.key() == STATUS.encode()), None)
        if found is None and is_late:
            return None
        start = end
        time.sleep(0 if found else 0.2)
    return _read(found)


def _stale(stream: StoredStream, partition: int) -> Tree | None:
    """After a kill the summary is a few seconds behind. That will do if a restore would take long."""
    summary = _read(stream.scanner.last((stream.topics.state, partition), STATUS))
    if summary and summary["state_bytes"] > _QUICKLY_RESTORED_BYTES:
        return summary
    state = stream.reader.restore(partition)
    return None if state is None else summary_of(state)


def _read(message: Message | None) -> Tree | None:
    if message is None or (data := message.value()) is None:
        return None
    with naming_damage((message.topic() or "", message.partition() or 0)):
        summary: Tree = SUMMARY_SCHEMA.read(Stored(unpack(data), STATUS)).value
    return summary


def _lags(stream: StoredStream) -> dict[int, dict[str, int]]:
    """Offsets still to process. Under --repartition, those of the user's own topics count for partition 0."""
    topics, committed = stream.topics, group_offsets(stream.cluster, stream.group, stable=False)
    roles = [("features", topics.features), ("labels", topics.labels)]
    copies = list(zip(("features", "labels"), copies_of(topics), strict=True))
    is_copied = any(topic in copies_of(topics) for topic, _ in committed)
    places = [
        place for place in committed if place[0] in dict(roles).values() or place[0] in copies_of(topics)
    ]
    starts, ends = start_offsets(stream.cluster, places), end_offsets(stream.cluster, places, committed=True)
    lags: dict[int, dict[str, int]] = {}
    for role, topic in roles + copies:
        for place in (place for place in places if place[0] == topic):
            number = 0 if is_copied and (role, topic) in roles else place[1]
            lag = lags.setdefault(number, {"features": 0, "labels": 0})
            lag[role] += max(0, ends[place] - max(committed[place], starts[place]))
    return lags
