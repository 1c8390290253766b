"""`serve --shared-model`, on real Kafka."""

import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.history.training import line_tag
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.client.offsets import committed_offsets
from driftline.pipeline.kafka.history.follower import ModelFollower
from driftline.pipeline.kafka.history.outcomes import training_row
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.input import repartition
from driftline.pipeline.kafka.shared import sharing
from driftline.pipeline.kafka.shared.pacing import allowed_lead
from driftline.pipeline.kafka.shared.trainer import Trainer
from tests.pipeline.kafka.rig import QUICK, label, row
from tests.support import eventually

SHARED = {"history": HistorySettings(shared=True)}


def shared_models(rig):
    with closing(ModelFollower(rig.cluster, rig.topics.models, rig.group, [0])) as follower:
        return follower.latest()[0].models


def version(rig):
    return shared_models(rig).live.learner.version


def fill(rig, numbers, late=0, **options):
    rig.send("features", map(row, numbers), **options)
    rig.send("labels", [label(number, number + late) for number in numbers])


def assert_each_once(rig, rows):
    keys = Counter(message.key() for message in rig.messages("predictions"))
    assert (len(keys), max(keys.values()), version(rig)) == (rows, 1, rows)


@pytest.fixture
def four(rig):
    rig.create("features", 4)
    rig.create("labels", 4)
    rig.separate_models = True
    return rig


def test_two_instances_share_a_backlog_and_do_not_outrun_the_model(four):
    fill(four, range(1, 3_001))
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(four.serve, instance_id=name, properties=QUICK, **SHARED) for name in "ab"]
    assert all(run.result().reports for run in runs)
    assert_each_once(four, 3_000)

    predictions = four.read("predictions")
    assert len({one["model_id"] for one in predictions}) == 1
    for partition in range(4):
        # Each row's label comes before the next row, so its place in the partition counts the labels joined.
        versions = [one["model_version"] for one in predictions if one["partition"] == partition]
        assert all(joined - said <= allowed_lead(said, 4) for joined, said in enumerate(versions))
    late = [
        one["prediction"] == str(int(one["id"][1:]) % 2)
        for one in predictions
        if one["model_version"] > 1_000
    ]
    assert len(late) > 1_000 and np.mean(late) > 0.95


def test_a_killed_trainer_s_successor_learns_each_label_once(four):
    fill(four, range(1, 3_001), late=100)
    for step in ("commit_transaction:12", "send_offsets_to_transaction:9"):
        doomed = four.spawn("--learner", "sgd", "--shared-model", "--instance-id", "a", die_at=step)
        assert doomed.wait(120) == -signal.SIGKILL, doomed.log()
    assert 0 < version(four) < 3_000
    served = four.serve(instance_id="a", **SHARED)
    assert_each_once(four, 3_000)

    # Scores were redone from the changelog, without the models that had made the predictions.
    answered = [one for one in four.read("predictions") if one["prediction"] is not None]
    correct = sum(one["prediction"] == str(int(one["id"][1:]) % 2) for one in answered)
    assert sum(report.status.overall.correct for report in served.reports.values()) == correct


def test_predictions_go_on_while_the_trainer_is_away(four, monkeypatch, caplog):
    fill(four, range(1, 101))
    four.serve(**SHARED)
    with monkeypatch.context() as away:
        away.setattr(Trainer, "_fetch", lambda self: None)
        with four.serving(**SHARED) as service:
            for first in range(101, 1_101, 250):  # far more than a backlog may run ahead
                fill(four, range(first, first + 250))
                eventually(lambda first=first: service.total("predictions") == first + 249)
        assert "waited" not in caplog.text and version(four) == 100

        away.setattr(sharing, "_PATIENCE_SECONDS", 0.2)
        fill(four, range(1_101, 1_201))
        with four.serving(**SHARED) as service:
            eventually(lambda: service.total("predictions") == 1_200)
        assert "for the trainer, and goes on" in caplog.text
    four.serve(**SHARED)
    assert_each_once(four, 1_200)


def test_outcomes_that_the_client_gives_again_are_learned_once(four, monkeypatch):
    fetch = Trainer._fetch

    def fetch_twice(trainer):
        fetch(trainer)
        trainer._fetched *= 2

    monkeypatch.setattr(Trainer, "_fetch", fetch_twice)
    fill(four, range(1, 101))
    four.serve(**SHARED)
    assert_each_once(four, 100)


def test_a_stream_is_switched_with_its_waiting_rows_and_is_not_switched_back_by_mistake(four):
    four.send("features", map(row, range(1, 401)))
    four.send("labels", map(label, range(1, 101)))
    first = four.serve(learner=LearnerChoice()).reports[0].status
    four.serve(learner=LearnerChoice(), **SHARED)
    four.send("labels", [label(number, 600) for number in range(101, 401)])
    served = four.serve(learner=LearnerChoice(), **SHARED)
    assert (served.total("pending_rows"), version(four)) == (0, first.model_version + 300)
    assert {report.status.model_id for report in served.reports.values()} == {first.model_id}
    # Only partition 0's rows were predicted by the model that now learns them.
    tag = line_tag("initial", shared_models(four).live.learner.saved_layout)
    assert {one.partition() for one in four.messages("outcomes") if training_row(one).line(tag)} == {0}
    fill(four, range(401, 501))
    four.serve(learner=LearnerChoice())
    assert version(four) == first.model_version + 400


def test_a_challenger_of_a_shared_model_is_compared_and_promoted_for_every_partition(four):
    stuck = {"settings": {"rate": "1e-9"}, "challengers": {"quick": LearnerChoice("sgd")}}
    fill(four, range(1, 2_501), late=10)
    join = TaskSettings(promote="auto", positive_label="1", threshold=0.5)
    served = four.serve(learner=LearnerChoice("sgd", **stuck), join=join, **SHARED)
    assert list(shared_models(four).models) == ["quick", "initial"]
    assert [event["type"] for event in four.read("events")].count("promotion") == 1
    assert {report.status.model_name for report in served.reports.values()} == {"quick"}


def test_the_copying_of_a_dense_stream_is_spread_and_keeps_order_over_two_windows(rig, monkeypatch):
    monkeypatch.setattr(repartition, "_DENSE_MESSAGES", 50)
    rig.create("features", 3)
    rig.create("labels", 2)
    flags = {"repartition": 2, "join": TaskSettings(window=800), "properties": QUICK, **SHARED}
    fill(rig, range(1, 301), late=400, keyed=False)
    rig.serve(**flags | {"join": TaskSettings(window=200)})  # too sparse to spread; and no label is in time

    def copiers():
        committed = committed_offsets(
            rig.cluster, rig.group, [(rig.topics.features, number) for number in range(3)]
        )
        return len({offset.metadata.split()[0] for offset in committed.values()})

    assert copiers() == 1
    fill(rig, range(1_001, 1_301), late=400, keyed=False)
    rig.serve(**flags)
    fill(rig, range(2_001, 3_601), late=400, keyed=False)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(rig.serve, instance_id=name, **flags) for name in "ab"]
    assert all(run.result().reports for run in runs) and copiers() == 2
    keys = Counter(message.key() for message in rig.messages("predictions"))
    assert (len(keys), max(keys.values()), version(rig)) == (2_200, 1, 1_900)
