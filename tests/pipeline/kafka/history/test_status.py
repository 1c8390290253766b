"""`driftline status`."""

import re

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.state.restore import StateReader
from driftline.pipeline.kafka.tools import status
from tests.pipeline.kafka.history.streams import at
from tests.support import eventually


def test_it_shows_a_running_and_a_stopped_stream_without_restoring_them(streams, monkeypatch):
    stream = streams(partitions=2)
    stream.feed(1_000)
    choice = LearnerChoice("sgd", challengers={"next": LearnerChoice("adl")})
    with stream.serving(learner=choice, join=TaskSettings(positive_label="fraud")) as watcher:
        eventually(lambda: watcher.total("model_version") == 900)
        monkeypatch.delattr(StateReader, "restore")
        monkeypatch.setattr(status, "_SUMMARY_SECONDS", 90)
        running = stream.json("status")
    assert (running["running"], running["predictions"], running["pending_rows"]) == (True, 1_000, 100)
    for partition in running["partitions"]:
        expected = watcher.reports[partition["partition"]].status
        assert (partition["model_id"], partition["model_version"]) == (
            expected.model_id,
            expected.model_version,
        )
        assert abs(partition["quality"]["accuracy"] - expected.recent.accuracy) < 1e-5
        assert partition["quality"]["auc"] > 0.5 and partition["estimated_quality"]["accuracy"] > 0.5
        assert [one["scored"] for one in partition["challengers"]] == [expected.challengers[0].scored]

    stream.feed(1_030)
    stopped = stream.json("status")
    assert (stopped["running"], stopped["lag"]) == (False, {"features": 30, "labels": 30})
    printed = stream.command("status")
    assert (
        "is not running" in printed
        and re.search(r"\n1 +next +adl ", printed)
        and "No open findings" in printed
    )


def test_a_state_without_a_summary_is_restored_and_its_findings_are_shown(streams):
    stream = streams()
    stream.rows(range(3_000))
    stream.send("labels", [{"id": f"order-{n}", "label": "ok", "event_time": at(n)} for n in range(3_000)])
    stream.serve()
    stored = stream.json("status")
    stream.write_state({"status": None})
    restored = stream.json("status")
    assert [finding["kind"] for finding in stored["partitions"][0]["findings"]] == ["no_joins"]
    assert restored == stored
    assert "order-" in stream.command("status")


def test_a_wrong_stream_or_group_is_named(streams):
    stream = streams()
    assert "Check --stream" in stream.command("status", status=2)
    stream.serve(group_id=f"{stream.group}.theirs")
    assert "Give that as --group-id" in stream.command("status", status=2)
