"""Asks for a challenger to become the live model, and waits for the instances to do it."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.storage.container import Tree
from driftline.pipeline.kafka.client.offsets import member_count
from driftline.pipeline.kafka.history.promotions import PromotionRequests
from driftline.pipeline.kafka.tools.status import partition_summaries
from driftline.pipeline.kafka.tools.stored_stream import StoredStream

_PATIENCE_SECONDS = 60


@dataclass(frozen=True, slots=True)
class Promotion:
    replaced: Mapping[int, str]  # the former live model's name, in the partitions where it was another
    is_pending: bool  # the stream is stopped, and will promote before its first batch


def promote(stream: StoredStream, name: str) -> Promotion:
    stream.require_own_group()
    is_running = member_count(stream.cluster, stream.group) > 0
    summaries = partition_summaries(stream, range(stream.partitions), is_running)
    if not summaries:
        raise BadInputError(f"{stream.topics.state} holds no state. Run `serve` with --challenger first.")
    due = {number: summary for number, summary in summaries.items() if summary["model_name"] != name}
    for number, summary in due.items():
        _require_challenger(number, summary, name)
    # Every partition gets a request, so that an earlier one for another challenger is withdrawn.
    model_ids = {number: summary["model_id"] for number, summary in summaries.items()}
    PromotionRequests(stream.cluster, stream.topics.state, stream.group).submit(name, model_ids)

    awaited, deadline = list(due), time.monotonic() + _PATIENCE_SECONDS
    while awaited and (is_running := member_count(stream.cluster, stream.group) > 0):
        if time.monotonic() > deadline:
            raise DriftlineError(
                f"Partition(s) {', '.join(map(str, awaited))} have not promoted {name} yet. The request stands: "
                "see the instances' logs, and `driftline status`."
            )
        time.sleep(0.5)
        summaries = partition_summaries(stream, awaited, is_running)
        awaited = [number for number, summary in summaries.items() if summary["model_name"] != name]
    return Promotion({number: summary["model_name"] for number, summary in due.items()}, bool(awaited))


def _require_challenger(partition: int, summary: Tree, name: str) -> None:
    names = [challenger["name"] for challenger in summary["challengers"]]
    if name not in names:
        choice = (
            f"It has: {', '.join(names)}." if names else "Add one with `serve --challenger NAME=LEARNER`."
        )
        raise BadInputError(f"Partition {partition} has no challenger {name!r}. {choice}")
