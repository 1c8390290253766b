"""Which partitions a turn takes, on a clock of the test's own."""

from types import SimpleNamespace

import pytest

from driftline.pipeline.core.status import Observer
from driftline.pipeline.kafka.service.committer import Committer
from driftline.pipeline.kafka.service.work import TurnResults


class StubPartition:
    has_more, sharing = False, None

    def __init__(self, number):
        self.number = number
        self.inboxes = [SimpleNamespace(batch=[], next_offset=0, supply=0, confirmed=0) for _ in range(2)]
        self.features, self.labels = self.inboxes

    def receive(self, rows=0, labels=0):
        for inbox, count in zip(self.inboxes, (rows, labels), strict=True):
            inbox.batch, inbox.next_offset = [None] * count, inbox.next_offset + count

    def work(self, codec, budget):
        self.receive()
        return TurnResults(messages=1)

    def offsets_to_commit(self):
        return []

    def report(self, work):
        return None


@pytest.mark.parametrize(
    ("count", "arrivals", "is_shared", "seconds", "is_taken"),
    [
        (64, {"labels": 1}, False, 0.6, False),
        (64, {"labels": 1}, False, 0.7, True),
        (500, {"labels": 1}, False, 1, True),
        (1, {"labels": 1}, False, 0, True),
        (64, {"labels": 1, "rows": 1}, False, 0, True),
        (64, {"labels": 101}, False, 0, True),
        (64, {"labels": 1}, True, 0, True),
    ],
)
def test_a_few_labels_wait_briefly_for_their_partitions_next_row(
    count, arrivals, is_shared, seconds, is_taken
):
    now, partitions = 0.0, list(map(StubPartition, range(count)))
    transactions = SimpleNamespace(timeout=15, commit=lambda *arguments: None)
    committer = Committer(transactions, None, Observer(), lambda: now)
    committer.run(partitions, None)
    now, partitions[0].sharing = seconds, is_shared
    partitions[0].receive(**arrivals)
    assert committer.run(partitions, None) == is_taken
