"""Makes a challenger the live model: by asking the instances, or in the stored state if there are none."""

import time
from collections.abc import Mapping

from driftline.models.errors import BadInputError, DriftlineError
from driftline.models.storage.container import Tree
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.kafka.client.offsets import member_count
from driftline.pipeline.kafka.history.progress import read_progress
from driftline.pipeline.kafka.history.promotions import PromotionRequests
from driftline.pipeline.kafka.state.restore import PartitionState
from driftline.pipeline.kafka.tools.maintenance import is_shared
from driftline.pipeline.kafka.tools.status import partition_summaries
from driftline.pipeline.kafka.tools.stored_stream import StoredStream, StreamRunningError

_PATIENCE_SECONDS = 60


class Promoter:
    """Making one reads the stream and changes nothing."""

    def __init__(self, stream: StoredStream, name: str) -> None:
        self._stream, self._name = stream, name
        stream.require_own_group()
        self._summaries = partition_summaries(stream, range(stream.partitions), self._is_running())
        if not self._summaries:
            raise BadInputError(f"{stream.topics.state} holds no state. Run `serve` with --challenger first.")
        due = self._due(self._summaries)
        for number, summary in due.items():
            _require_challenger(number, summary, name)
        self.replaced = list(
            dict.fromkeys(one["model_name"] for one in due.values())
        )  # the live models' names
        self.uncompared = [number for number, summary in due.items() if _is_uncompared(summary, name)]

    def run(self) -> None:
        """Returns once every partition has committed the promotion."""
        stream, summaries = self._stream, self._summaries
        requests = PromotionRequests(stream.cluster, stream.topics.state, stream.group)
        deadline, asked = time.monotonic() + _PATIENCE_SECONDS, dict[int, str]()
        while True:
            # Every partition gets a request, so that an earlier one for another challenger is withdrawn.
            # It is renewed for a live model that has been replaced meanwhile, as by --promote auto.
            model_ids = {number: summary["model_id"] for number, summary in summaries.items()}
            requests.submit(self._name, dict(model_ids.items() - asked.items()))
            asked |= model_ids
            if not self._is_running():
                try:
                    return self._promote_stored()
                except StreamRunningError:  # an instance was only restarting, and will follow the request
                    stream.transactions.discard()
            if not (awaited := list(self._due(summaries))):
                return None
            if time.monotonic() > deadline:
                raise DriftlineError(
                    f"Partition(s) {', '.join(map(str, awaited))} have not promoted {self._name} yet. The request "
                    "stands: see the instances' logs, and `driftline status`."
                )
            time.sleep(0.5)
            summaries = partition_summaries(stream, awaited, is_running=True)

    def _promote_stored(self) -> None:
        stream = self._stream
        stream.require_stopped()
        shared = stream.shared_checkpoint() if is_shared(stream) else None
        for state in stream.states():
            if shared is None:
                is_changed = self._promote_in(state.task.models, state)
            else:
                if is_changed := self._promote_in(shared.models, state):  # which is partition 0's
                    stream.write_shared(shared)
                is_changed |= state.task.model_id != shared.models.live.model_id
                state.task.follow(shared.models)
            if is_changed:
                stream.write_state(state)
            stream.publish(state)

    def _promote_in(self, models: ModelGroup, state: PartitionState) -> bool:
        """The event is left for the next `serve` to send, since only that knows the format."""
        if models.live_name == self._name:
            return False
        task = state.task
        progress = read_progress(state.progress.history, (self._stream.topics.state, task.partition))
        progress.unsent_events.append(
            models.promote(self._name, max(task.join.stream_time, 0), task.partition)
        )
        progress.store(state.progress.history)
        return True

    def _due(self, summaries: Mapping[int, Tree]) -> dict[int, Tree]:
        return {
            number: summary for number, summary in summaries.items() if summary["model_name"] != self._name
        }

    def _is_running(self) -> bool:
        return member_count(self._stream.cluster, self._stream.group) > 0


def _is_uncompared(summary: Tree, name: str) -> bool:
    """A promotion starts the comparisons anew, which must not hold up going back to the former live model."""
    place, challenger = next(one for one in enumerate(summary["challengers"]) if one[1]["name"] == name)
    was_live = place == 0 and summary.get("promotions") and challenger["model_version"]
    return not (challenger["scored"] or was_live)


def _require_challenger(partition: int, summary: Tree, name: str) -> None:
    names = [challenger["name"] for challenger in summary["challengers"]]
    if name not in names:
        choice = (
            f"It has: {', '.join(names)}." if names else "Add one with `serve --challenger NAME=LEARNER`."
        )
        raise BadInputError(f"Partition {partition} has no challenger {name!r}. {choice}")
