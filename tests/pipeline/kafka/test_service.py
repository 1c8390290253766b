import csv
import math
import subprocess
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

from driftline.models.errors import DriftlineError
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.input import reader
from driftline.pipeline.kafka.input.fetcher import Fetched, Fetcher
from driftline.pipeline.kafka.service import membership
from tests.pipeline.kafka.rig import ManualClock, Watcher, label, row
from tests.support import DRIFTLINE, driftline, eventually, free_port


def test_electricity_goes_through_and_the_metrics_agree_with_the_topics(rig, data_dir):
    rig.format, port = "avro", free_port()
    rig.run("replay", "electricity", "--label-delay", 1_000)
    service = subprocess.Popen([*DRIFTLINE, "serve", *rig.flags, "--metrics-port", str(port)])
    rig.cleanup.callback(service.kill)

    def scrape():
        try:
            text = urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics").read().decode()
        except OSError:
            return Counter()
        samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
        names = ("outcome", "level", "change")
        return Counter(
            {(s.name, *(s.labels[name] for name in names if name in s.labels)): s.value for s in samples}
        )

    eventually(lambda: scrape()["driftline_labels_total", "joined"] == 45_312, seconds=180)
    metrics, predictions, events = scrape(), rig.read("predictions"), rig.read("events")
    service.terminate()
    assert service.wait(60) == 0

    truth = {message["id"]: message["label"] for message in rig.read("labels")}
    right = [message["prediction"] == truth[message["id"]] for message in predictions]
    assert [message["id"] for message in predictions] == [f"r{number}" for number in range(45_312)]
    assert metrics["driftline_predictions_total",] == 45_312
    assert metrics["driftline_correct_total",] == sum(right)
    assert metrics["driftline_accuracy",] == pytest.approx(sum(right[-1_000:]) / 1_000)
    names = {"structure": "structure_changes", "input": "input_events"}
    kinds = Counter((names.get(one["type"], "drift_signals"), one["change"] or one["type"]) for one in events)
    assert {name for name, _ in kinds} >= {"drift_signals", "structure_changes"}
    for (name, kind), count in kinds.items():
        assert metrics[f"driftline_{name}_total", kind] == count


@pytest.mark.parametrize(
    ("learner", "format", "poll_size"),
    [("kalman-adl", "avro", 16_384), ("adl", "json", 16_384), ("kalman", "avro", 53), ("sgd", "json", 97)],
)
def test_a_backlog_gives_the_predictions_of_evaluate(rig, tmp_path, monkeypatch, learner, format, poll_size):
    source = tmp_path / "mixed.csv"
    with source.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["x", "y", "colour", "class"])
        for number in range(4_000):
            x, y, colour = number * 37 % 101, number * 13 % 17, ["red", "green", ""][number % 3]
            writer.writerow(
                [x, y if number % 11 else "", colour, (x > 50) ^ (colour == "red") ^ (number > 2_500)]
            )
    flags = ["--learner", learner, "--seed", 7, "--label-delay", 150]
    driftline("evaluate", source, *flags, "--predictions", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        expected = [(line["prediction"], float(line["probability"] or 0)) for line in csv.DictReader(file)]

    rig.format = format
    rig.replay(str(source), label_delay=150)
    monkeypatch.setattr(reader, "_MESSAGES_A_READ", poll_size)
    rig.serve(learner=LearnerChoice(learner, seed=7))
    served = rig.read("predictions")
    assert [message["prediction"] or "" for message in served] == [name for name, _ in expected]
    chances = [max(message["probabilities"].values(), default=0) for message in served]
    assert chances == pytest.approx([chance for _, chance in expected], abs=1e-6)


@pytest.mark.parametrize("slow", ["features", "labels"])
def test_ten_windows_of_backlog_join_as_if_live_when_one_topic_is_fetched_far_faster(rig, monkeypatch, slow):
    monkeypatch.setattr(reader, "_PAUSE_LOAD", 1_000)
    for role, make, delay in (("features", row, 0), ("labels", label, 300)):
        producer = rig.cluster.producer({"batch.num.messages": 40 if role == slow else 10_000})
        rig.send(role, [make(number, number + delay) for number in range(1, 4_001)], producer=producer)
    with rig.serving(join=TaskSettings(window=400), properties={"max.partition.fetch.bytes": "1"}) as service:
        eventually(lambda: service.total("predictions") == 4_000 and not service.total("pending_rows"))
        assert service.status.labels["joined"] == 4_000


def test_live_rows_are_predicted_while_the_label_topic_has_never_been_written(rig):
    with rig.serving() as service:
        rig.send("features", [row(1)])
        eventually(lambda: service.total("predictions") == 1)
        rig.send("labels", [label(1, 5)])
        eventually(lambda: service.total("model_version") == 1)
        rig.send("features", [row(3, 6)])
        eventually(lambda: service.total("predictions") == 2)
    assert [message["prediction"] for message in rig.read("predictions")] == [None, "1"]


@pytest.mark.parametrize("limit", [{}, {"max_input_wait": 0.5}], ids=["default", "limited"])
def test_labels_that_cannot_be_fetched_hold_predictions_up_unless_a_flag_limits_that(
    rig, monkeypatch, caplog, limit
):
    fetch = Fetcher.fetch

    def fetch_no_labels(self, offsets, *arguments, **options):
        return fetch(self, {} if self._topic == rig.topics.labels else offsets, *arguments, **options)

    monkeypatch.setattr(Fetcher, "fetch", fetch_no_labels)
    rig.send("features", [row(1), row(2)])
    rig.send("labels", [label(1)])
    clock = ManualClock()
    with rig.serving(clock=clock, **limit) as service:
        clock.await_turns(200)
        assert service.total("predictions") == 0
        clock.step = 0.05
        if not limit:
            eventually(lambda: clock.time > 30)
            assert service.total("predictions") == 0 and "labels, partition 0" in service.waits[-1]
            monkeypatch.undo()
        eventually(lambda: service.total("predictions") == 2)
    assert ("labels, partition 0, has given nothing" in caplog.text) == bool(limit)


@pytest.mark.parametrize(
    ("partitions", "slow"), [(1, "labels"), (2, "labels"), (2, "labels-by-id"), (2, "features-by-id")]
)
def test_an_input_whose_consumer_has_not_heard_of_new_messages_is_not_taken_to_be_caught_up(
    rig, monkeypatch, partitions, slow
):
    """As while a consumer is replaced, or has half of a transaction of copies still to fetch."""
    fetch, held = Fetcher.fetch, set()

    def fetch_or_stay_silent(self, *arguments):
        return Fetched([], {}, {}, True) if self._topic in held else fetch(self, *arguments)

    monkeypatch.setattr(Fetcher, "fetch", fetch_or_stay_silent)
    clock = ManualClock()
    with rig.serving(partitions=partitions, join=TaskSettings(window=100), clock=clock) as service:
        rig.send("features", [row(1)])
        rig.send("labels", [label(1)])
        eventually(lambda: service.total("model_version") == 1)
        held |= {f"{rig.topics.stream}.{slow}", rig.topics.features, rig.topics.labels}
        clock.await_turns(2)
        rig.send("features", map(row, range(2, 2_001)))
        rig.send("labels", [label(number, number + 50) for number in range(2, 2_001)])
        held &= {f"{rig.topics.stream}.{slow}"}
        clock.await_turns(100)
        held.clear()
        eventually(lambda: service.total("predictions") == 2_000 and not service.total("pending_rows"))
        assert service.status.labels["joined"] == 2_000


def test_many_partitions_that_are_read_a_little_at_a_time_keep_their_order(rig, monkeypatch):
    monkeypatch.setattr(reader, "_MESSAGES_A_READ", 100)
    rig.separate_models = True
    rig.replay("sea", partitions=12, limit=6_000, label_delay=20)
    with rig.serving(max_input_wait=4, join=TaskSettings(window=200), clock=ManualClock()) as service:
        eventually(lambda: service.total("predictions") == 6_000 and not service.total("pending_rows"))
        assert service.total("model_version") == 6_000


def test_inputs_from_transactional_producers(rig):
    producer = rig.cluster.producer({"transactional.id": f"{rig.topics.stream}.theirs"})
    producer.init_transactions(60)
    for numbers, end in (([1, 2], "commit"), ([3], "abort"), ([4], "commit"), ([5], "abort")):
        producer.begin_transaction()
        rig.send("features", map(row, numbers), producer=producer)
        rig.send("labels", map(label, numbers), producer=producer)
        getattr(producer, f"{end}_transaction")(60)
    producer.begin_transaction()
    rig.send("labels", [label(6)], producer=producer)  # left open: it must not hold up the row
    with rig.serving() as service:
        rig.send("features", [row(6)])
        eventually(lambda: service.total("predictions") == 4)
    producer.commit_transaction(60)
    eventually(lambda: len(rig.messages("labels")) == 4)
    assert rig.serve().status.labels["joined"] == 4
    assert [message["id"] for message in rig.read("predictions")] == ["r1", "r2", "r4", "r6"]


def test_waiting_rows_move_with_their_partitions(rig):
    with rig.serving(partitions=4, separate_models=True) as first:
        rig.send("features", map(row, range(400)))
        eventually(lambda: first.total("pending_rows") == 400)
        with rig.serving() as second:
            eventually(lambda: len(first.reports) == len(second.reports) == 2 and first.ready)
            assert first.restores == 4, "partitions that came straight back are not restored again"
            rig.send("labels", [label(number, 500) for number in range(200)])
            eventually(lambda: first.total("model_version") + second.total("model_version") == 200)
            assert second.total("model_version") > 0
        rig.send("labels", [label(number, 600) for number in range(200, 400)])
        eventually(lambda: first.total("model_version") == 400)
        assert first.total("pending_rows") == 0
    assert len(rig.messages("predictions")) == 400


@pytest.mark.soak
def test_four_instances_start_one_after_another_over_a_large_state(rig):
    rig.create("features", partitions=4)
    wide = [{"id": f"w{number}", "features": [number] * 300} for number in range(8_000)]
    rig.send("features", wide)
    assert rig.serve(separate_models=True).total("pending_rows") == 8_000
    with ThreadPoolExecutor(4) as pool:
        watchers = [Watcher() for _ in range(4)]
        services = [rig.service(watcher) for watcher in watchers]
        try:
            runs = []
            for service, watcher in zip(services, watchers, strict=True):
                runs.append(pool.submit(service.run))  # the next joins as this one begins to restore
                eventually(lambda watcher=watcher: "partitions to be restored" in watcher.waits)
            eventually(lambda: all(watcher.ready and len(watcher.reports) == 1 for watcher in watchers))
            rig.send("labels", [{"id": message["id"], "label": "x"} for message in wide])
            eventually(lambda: sum(watcher.total("model_version") for watcher in watchers) == 8_000)
        finally:
            for service in services:
                service.stop()
        assert [run.result() for run in runs] == [None] * 4


def test_a_second_instance_with_the_same_id_is_named(rig, monkeypatch):
    monkeypatch.setattr(membership, "_FENCING_MEMORY_SECONDS", math.inf)
    monkeypatch.setattr(membership, "_FENCINGS_OF_A_DUPLICATE", 2)
    with (
        pytest.raises(DriftlineError, match="Give each its own"),
        rig.serving(instance_id="twin") as first,
        rig.serving(instance_id="twin") as second,
    ):
        eventually(lambda: first.run.done() or second.run.done())


def test_no_broker_is_a_short_message():
    done = driftline(
        "serve", "--bootstrap-servers", f"127.0.0.1:{free_port()}", "--metrics-port", 0, status=1
    )
    assert "driftline broker" in done.stderr
