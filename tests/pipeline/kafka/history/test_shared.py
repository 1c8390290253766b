"""The `model` commands on a stream with one shared model."""

import pytest

from driftline.models.files import load_models
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.history.settings import HistorySettings
from tests.pipeline.kafka.history.streams import WEEK, truth
from tests.support import eventually

SHARED = HistorySettings(keep=WEEK, shared=True)


def exported(stream, folder):
    stream.command("model", "export", folder / "shared.model")
    (learner,) = load_models(folder / "shared.model")
    return learner


def accuracy(learner):
    rows, labels = zip(*map(truth, range(10_000, 10_500)), strict=True)
    return (learner.predict(list(rows)) == labels).mean()


def test_a_shared_model_is_rewound_restored_and_reset(streams, tmp_path):
    stream = streams(partitions=3)
    stream.feed(1_600, bad=range(900, 1_500))
    stream.keep("kalman-adl", history=SHARED)
    assert accuracy(exported(stream, tmp_path)) < 0.3

    assert "The shared model will go back" in stream.rewind(1_000, 1_599)
    rewound = exported(stream, tmp_path)
    assert rewound.version == 900 and accuracy(rewound) > 0.9
    assert {one["model_version"] for one in stream.json("status")["partitions"]} == {900}
    assert "No model has learned such a label" in stream.rewind(1_000, 1_599)
    stream.labels(range(1_500, 1_600))
    served = stream.keep("kalman-adl", history=SHARED)
    assert (served.reports[2].status.model_version, served.total("pending_rows")) == (1_000, 0)

    stream.command("model", "restore", tmp_path / "shared.model", "--yes")
    assert stream.keep("kalman-adl", history=SHARED).reports[2].status.model_version == 900
    stream.command("reset", "--yes", "--keep-offsets")
    assert stream.keep("sgd", history=SHARED).reports[2].status.model_version == 0


def test_a_rewind_refuses_labels_that_the_model_learned_before_it_became_the_shared_one(streams):
    stream = streams(partitions=2)
    stream.feed(600, bad=range(480, 500))  # the last labels, which are ahead of stream time
    stream.keep()
    stream.feed(700)
    stream.keep(history=SHARED)
    assert "does not reach back" in stream.rewind(580, 599, status=2)
    assert "leave out 10 label(s)" in stream.rewind(650, 659)


def test_a_rewind_goes_back_to_before_partitions_were_added(streams, tmp_path):
    stream = streams(partitions=2)
    stream.rows(range(200))
    stream.labels(range(200))
    stream.keep(history=SHARED)
    stream.add_partition("features", "labels", "state", "models", "outcomes")
    assert "If the partition is new" in stream.rewind(150, 159, status=2)
    stream.rows(range(400, 600))
    stream.labels(range(400, 600))
    stream.keep(history=SHARED)
    assert "leave out 200 label(s) and relearn 200" in stream.rewind(200, 599)
    assert exported(stream, tmp_path).version == 200


@pytest.mark.soak
def test_a_challenger_does_not_catch_up_on_outcomes_from_before_a_reset(streams):
    stream = streams(partitions=2)
    stream.feed(300)
    stream.keep(history=SHARED)
    stream.command("reset", "--yes")
    stream.keep(history=SHARED)
    status = stream.keep("sgd", {"next": "sgd"}, history=SHARED).reports[0].status
    assert status.challengers[0].model_version == status.model_version == 200


def test_a_challenger_of_a_shared_model_catches_up_and_is_promoted(streams):
    stream = streams(partitions=2)
    stream.feed(500)
    stream.keep("sgd", history=SHARED)
    choice = LearnerChoice("sgd", challengers={"next": LearnerChoice("adl")})
    with stream.serving(learner=choice, history=SHARED) as watcher:
        eventually(lambda: all(report.status.challengers for report in watcher.reports.values()))
        stream.command("model", "promote", "next", "--yes")
    partitions = stream.json("status")["partitions"]
    assert {(one["learner"], one["model_version"]) for one in partitions} == {("adl", 400)}
    assert [event["type"] for event in stream.read("events")].count("promotion") == 1
