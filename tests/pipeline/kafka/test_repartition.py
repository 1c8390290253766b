import signal
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.input import inbox
from tests.pipeline.kafka.rig import QUICK, Rig, label, row
from tests.support import eventually


@pytest.mark.parametrize("partitions", [1, 3])
def test_topics_that_are_keyed_and_counted_differently_join_over_ten_windows(rig, partitions):
    rig.create("features", 4)
    rig.create("labels", 6)
    rig.send("features", [*map(row, range(1, 3_001)), b"bad"], keyed=False)
    rig.send("labels", [label(number, number + 200) for number in range(1, 3_001)])
    served = rig.serve(repartition=partitions, join=TaskSettings(window=300))
    assert (len(served.reports), served.total("model_version")) == (partitions, 3_000)
    assert [letter["topic"] for letter in rig.read("dead_letters")] == [rig.topics.features]

    with rig.serving(repartition=partitions) as service:
        rig.send("features", [row(4_000)], keyed=False)
        rig.send("labels", [label(4_000)])
        eventually(lambda: service.total("model_version") == 3_001)
    assert len(rig.messages("predictions")) == 3_001


@pytest.mark.parametrize("partitions", [1, 2])
def test_on_a_backlog_a_thousand_rows_dated_in_the_future_lose_no_label(rig, partitions):
    rig.create("features", partitions)
    minute, start = 60_000, -4_000 * 60_000
    rows = [row(number, start + number * minute) for number in range(3_000)]
    rows[1_000:1_000] = [row(10**13 + number) for number in range(1_000)]
    rig.send("features", rows)
    rig.send("labels", [label(number, start + (number + 200) * minute) for number in range(3_000)])
    status = rig.serve(join=TaskSettings(window=300 * minute)).status
    assert (status.labels["joined"], status.wrong_times) == (3_000, 1_000)


def test_one_model_for_many_partitions_equals_that_of_one_partition_even_through_crashes(rig, tmp_path):
    single = Rig(rig.address, tmp_path)
    single.replay(limit=20_000, label_delay=100)
    single.serve(learner=LearnerChoice("adl"))
    rig.replay(partitions=4, limit=20_000, label_delay=100)
    for step in ("produce:5000", "commit_transaction:4"):
        doomed = rig.spawn("--learner", "adl", "--repartition", 1, "--instance-id", "a", die_at=step)
        assert doomed.wait(120) == -signal.SIGKILL, doomed.log()
    rig.serve(learner=LearnerChoice("adl"), repartition=1, instance_id="a")
    assert rig.outputs() == single.outputs()


def test_copies_leave_a_rows_latency_and_a_labels_dead_letter_as_they_would_be(rig, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_CLASSES", 2)
    rig.create("features", 2)
    written = int(1000 * time.time()) - 300_000
    rig.send("features", map(row, range(1, 4)), timestamp=written)
    rig.send("labels", [label(number) | {"label": f"c{number}"} for number in range(1, 4)])
    assert rig.serve().status.labels["joined"] == 2
    assert {one.timestamp()[1] for one in rig.messages_of(f"{rig.topics.stream}.features-by-id")} == {written}
    (letter,) = rig.read("dead_letters")
    assert (letter["topic"], letter["offset"], letter["reason"]) == (rig.topics.labels, 2, "over_limit")


def test_instances_that_stop_at_the_end_wait_for_the_copier(rig):
    rig.replay(partitions=2, limit=20_000)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(rig.serve, repartition=2, instance_id=name, properties=QUICK) for name in "ab"]
    assert all(run.result().reports for run in runs)
    assert len(rig.messages("predictions")) == 20_000


def test_after_a_reset_each_row_is_predicted_once_more_even_if_the_groups_offsets_expired(rig):
    rig.replay(partitions=2, limit=50)
    rig.serve(repartition=1)
    rig.cluster.admin().delete_consumer_groups([rig.group])[rig.group].result()
    rig.run("reset", "--yes")
    assert rig.serve(repartition=1).status.predictions == 50


@pytest.mark.parametrize("repartition", [None, 2])
def test_one_topic_is_both_inputs_when_the_label_is_filled_in_later(rig, repartition):
    rig.topics = replace(rig.topics, labels=rig.topics.features)
    orders = [row(number) for number in range(1, 21)]
    rig.send(
        "features", [*orders, b"bad", *(order | label(int(order["id"][1:]), 30) for order in orders[:15])]
    )
    served = rig.serve(repartition=repartition)
    assert (served.total("model_version"), served.total("pending_rows")) == (15, 5)

    rig.send("features", [order | label(int(order["id"][1:]), 40) for order in orders[15:]])
    served = rig.serve(repartition=repartition)
    assert (served.total("model_version"), len(rig.messages("predictions"))) == (20, 20)
    assert (len(rig.messages("dead_letters")), served.reports[0].skipped["unlabelled"]) == (1, 20)
