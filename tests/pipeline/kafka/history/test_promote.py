"""`driftline model promote`, and challengers on a stream with a history."""

import signal

import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.history.promotions import PromotionRequests
from tests.support import eventually

CHOICE = LearnerChoice("sgd", challengers={"next": LearnerChoice("adl")})


def test_a_running_stream_promotes_in_every_partition_and_can_go_back(streams):
    stream = streams(partitions=2)
    stream.feed(300)
    with stream.serving(learner=CHOICE) as watcher:
        eventually(lambda: watcher.total("predictions") == 300)
        assert "It has: next." in stream.command("model", "promote", "other", status=2)
        assert "To go back, promote initial" in stream.command("model", "promote", "next")
        assert "already" in stream.command("model", "promote", "next")
        stream.feed(400)
        eventually(lambda: watcher.total("predictions") == 400)
        assert {report.status.learner for report in watcher.reports.values()} == {"adl"}
        stream.command("model", "promote", "initial")
    assert stream.serve(learner=CHOICE).total("promotions") == 4, "a request is followed once"
    promotions = [event for event in stream.read("events") if event["type"] == "promotion"]
    assert len({event["model_id"] for event in promotions}) == len(promotions) == 4
    promoted_ids = {event["model_id"] for event in promotions}
    assert {
        int(one["id"][1:]) for one in stream.read("predictions") if one["model_id"] in promoted_ids
    } == set(range(300, 400))


@pytest.mark.parametrize(
    ("die_at", "is_asked"),
    [
        ("commit_transaction:1", True),
        *(
            pytest.param(step, is_asked, marks=pytest.mark.soak)
            for is_asked in (True, False)
            for step in ("produce:1", "send_offsets_to_transaction:1", "flush:2", "commit_transaction:3")
        ),
    ],
)
def test_a_kill_around_a_promotion_gives_the_outputs_of_a_calm_run(streams, die_at, is_asked):
    stream, calm = streams(), streams()
    for one in (stream, calm):
        one.feed(400)
        one.keep("sgd", {"next": "adl"})
        if is_asked:  # as when the instances were killed before they had followed the request
            model_id = one.json("status")["partitions"][0]["model_id"]
            PromotionRequests(one.cluster, one.topics.state, one.group).submit("next", {0: model_id})
        else:
            one.command("model", "promote", "next")
        one.feed(1_500)
    process = stream.spawn("--learner", "sgd", "--challenger", "next=adl", "--history", "7d", die_at=die_at)
    assert process.wait(120) == -signal.SIGKILL, process.log()
    for one in (stream, calm):
        assert one.keep("sgd", {"next": "adl"}).status.promotions == 1
    assert stream.outputs() == calm.outputs() and stream.models() == calm.models()
    assert [message["id"] for message in stream.read("predictions")] == [f"r{n}" for n in range(1_500)]
    assert [record["id"] for record in stream.read("outcomes")] == [f"r{n}" for n in range(1_400)]


def test_a_stopped_stream_is_promoted_at_once_but_not_to_an_uncompared_model_without_a_yes(streams):
    stream = streams()
    stream.feed(50)  # no label has come yet
    stream.serve(learner=CHOICE)
    assert "has not been compared" in stream.command("model", "promote", "next", input="", status=1)
    assert stream.json("status")["partitions"][0]["model_name"] == "initial"
    assert "next is the live model" in stream.command("model", "promote", "next", "--yes")
    stream.expire_offsets()
    status = stream.serve(learner=CHOICE).status
    assert [(event["type"], event["model_id"]) for event in stream.read("events")] == [
        ("promotion", status.model_id)
    ]
    assert status.learner == "adl"


def test_a_new_challenger_catches_up_and_is_scored_only_on_later_rows(streams):
    always, later = streams(), streams()
    for stream, first in ((always, {"next": "kalman-adl"}), (later, {})):
        stream.feed(600)
        stream.keep("sgd", first)
        stream.feed(900)
        (challenger,) = stream.keep("sgd", {"next": "kalman-adl"}).status.challengers
    assert later.models() == always.models()
    assert (challenger.model_version, challenger.scored) == (800, 200)
