"""Turns keep to a budget of bytes, so that they fit a quota."""

import pytest

from driftline.pipeline.devbroker.local import LocalBroker
from driftline.pipeline.kafka.client import budget
from driftline.pipeline.kafka.client.budget import AdaptiveBudget
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.transactions import Transactions
from tests.pipeline.kafka.drill import set_quota
from tests.pipeline.kafka.rig import Rig, label, row


@pytest.mark.parametrize("bytes_a_second", [5_000, 100_000, 5_000_000, 10**9])
def test_the_budget_settles_on_what_a_link_of_any_speed_takes(bytes_a_second):
    sizer, timeouts = AdaptiveBudget(transaction_timeout=15), 0
    for _ in range(40):
        size = sizer.current.bytes
        seconds = size / bytes_a_second
        timeouts += seconds > 15
        sizer.failed(size, 15) if seconds > 15 else sizer.committed(size, seconds)
    assert timeouts <= 2
    assert seconds < 4
    assert seconds > 0.5 or size == budget._MOST_BYTES


def test_the_budget_grows_back_though_full_batches_write_a_tenth_of_it():
    sizer = AdaptiveBudget(transaction_timeout=15)
    sizer.failed(2_000, 15)
    assert sizer.current.bytes == budget._LEAST_BYTES
    for _ in range(10):
        sizer.committed(sizer.current.bytes // 10, 0.05)
    assert sizer.current.bytes == budget._MOST_BYTES


@pytest.mark.parametrize("bytes_a_second", [1_000_000, 15_000_000, 10**9])
def test_the_budget_keeps_a_turns_work_short_on_a_machine_of_any_speed(bytes_a_second):
    sizer = AdaptiveBudget(transaction_timeout=15)
    sizer.worked(60)  # as when the kernels are compiled
    for _ in range(60):
        size = sizer.current.bytes
        sizer.worked(size / bytes_a_second)
        sizer.committed(size, 0.05)
    wanted = min(max(0.4 * bytes_a_second, budget._LEAST_WORK_BYTES), budget._MOST_BYTES)
    assert size == pytest.approx(wanted, rel=0.1)


def test_small_commits_and_quick_failures_leave_the_budget_alone():
    sizer = AdaptiveBudget(transaction_timeout=15)
    before = sizer.current
    sizer.committed(100, 0.01)
    sizer.failed(before.bytes, 0.01)
    assert sizer.current == before


def test_the_deadlines_follow_the_users_transaction_timeout():
    assert Transactions(Cluster("127.0.0.1", {"transaction.timeout.ms": "120000"}), "id").timeout == 120


@pytest.fixture
def rig(broker, tmp_path):
    """On a broker of its own, since it gets a quota."""
    with LocalBroker() as own:
        yield Rig(own.bootstrap_servers, tmp_path)


@pytest.mark.soak
def test_a_thousand_classes_get_through_a_quota_that_the_first_commits_exceed(rig, monkeypatch, caplog):
    monkeypatch.setattr(budget, "_FIRST_BYTES", budget._MOST_BYTES)
    rig.send("features", map(row, range(1, 1_001)))
    rig.send("labels", [label(number, 1_001) | {"label": f"class {number}"} for number in range(1, 1_001)])
    rig.serve()
    rig.send("features", map(row, range(2_001, 2_501)))
    set_quota(rig.address, rig.group, 300_000)
    served = rig.serve(properties={"client.id": rig.group, "transaction.timeout.ms": "4000"})
    assert served.aborts > 0
    assert "throttling this client, so commits will be of about" in caplog.text
    assert [message.key() for message in rig.messages("predictions")][1_000:] == [
        f"r{number}".encode() for number in range(2_001, 2_501)
    ]
