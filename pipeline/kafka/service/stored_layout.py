"""Settles how a stream is laid out, from the flags, its topics and what it has stored.

A stream keeps the layout that it has stored. A new one has one model, unless a flag asks for more:

    the topics                                       the layout
    each input has one partition                     read as they are
    an input has more, now or later                  --repartition 1
    the state topic was made with N partitions       --repartition N --shared-model
"""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from driftline.models.storage.container import ArchiveError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.offsets import end_offsets, start_offsets
from driftline.pipeline.kafka.history.scanner import Scanner
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.state.manifest import MANIFEST, read_manifest
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.topics.layout import copies_of
from driftline.pipeline.kafka.topics.names import Topics, partition_count

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class StoredLayout:
    partitions: int  # of the state topic, or 0 if there is none
    progress: Progress | None  # of the first partition that has state, or None for a new stream
    has_several_tasks: bool


def read_stored_layout(cluster: Cluster, topics: Topics, group: str) -> StoredLayout:
    """Raises KafkaException for trouble that may pass."""
    partitions = partition_count(cluster, topics.state) or 0
    with closing(Scanner(cluster, group)) as scanner:
        manifests = _manifests(scanner, topics.state, partitions)
        first, second = next(manifests, None), next(manifests, None)
    try:
        progress = None if first is None else read_manifest(first).progress
    except ArchiveError:
        progress = Progress()  # the restore will say what is wrong
    return StoredLayout(partitions, progress, second is not None)


def with_layout(
    settings: ServiceSettings, stored: StoredLayout, topics: Topics, inputs: int
) -> ServiceSettings:
    """`inputs` is the partition count of the input that has the most."""
    progress, partitions = stored.progress, stored.partitions
    repartition, is_shared = settings.repartition, settings.history.shared
    if progress:
        is_shared |= progress.shared_model
        if progress.topic_ids.keys() >= set(copies_of(topics)):
            repartition = repartition or partitions
    if settings.separate_models:
        if is_shared or (repartition == 1 and not settings.repartition):
            log.warning("--separate-models is for a new stream. This one keeps its one model.")
    elif partitions > 1:
        if not (is_shared or settings.repartition or stored.has_several_tasks):
            log.info("%s has %d partitions, which will share one model", topics.state, partitions)
            is_shared, repartition = True, repartition if progress else partitions
    elif inputs > 1 and (partitions == 1 or not is_shared):
        repartition = repartition or 1
    if settings.history.shared and repartition == 1 and not settings.repartition:
        log.warning(
            "This stream has one partition, so --shared-model gives it no further core. See docs/scaling.md."
        )
    return replace(settings, repartition=repartition, history=replace(settings.history, shared=is_shared))


def _manifests(scanner: Scanner, topic: str, partitions: int) -> Iterator[bytes]:
    """Of each partition that has one. An open transaction, as of the instance that this one replaces, is no delay."""
    places = [(topic, number) for number in range(partitions)]
    starts, ends = (
        start_offsets(scanner.cluster, places),
        end_offsets(scanner.cluster, places, committed=True),
    )
    for place in places:
        end, step, found = ends[place], 8, None
        while found is None and end > starts[place]:
            start = max(starts[place], end - step)
            for message in scanner.scan(place, start, end):
                found = message if message.key() == MANIFEST.encode() else found
            end, step = start, 4 * step
        if found is not None and (value := found.value()):
            yield value
