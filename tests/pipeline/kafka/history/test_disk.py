"""Rows that wait on disk, on real Kafka, with entities, a history, replicas and the commands."""

import shutil
import signal
from dataclasses import replace

import pytest

from driftline.pipeline.core.join.store import folder
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.state import topic
from tests.pipeline.kafka.history.streams import at
from tests.pipeline.kafka.history.test_entities import CARDS, Watched, payments, sent
from tests.pipeline.kafka.rig import NOW
from tests.pipeline.kafka.test_reports import CARD, LABELS, MINUTE, ROWS, feed, run
from tests.pipeline.scoring.replicas import replica
from tests.support import eventually

LITTLE = ["--max-pending-bytes", "40kB"]  # for a thousand rows, of over 800 bytes each
FLAGS = [*LABELS, *CARD, "--history", "30d"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(topic, "_FIRST_LOOK_BACK", 4)
    monkeypatch.setattr(topic, "_MAX_KEPT_BYTES", 0)


def outcomes(stream):
    return [
        (one["id"], one["label"], one["provisional_label"], one["features"])
        for one in stream.read("outcomes")
    ]


def test_restarts_a_rewind_and_a_challenger_give_what_they_give_in_memory(streams, tmp_path):
    calm, small, state = streams(), streams(), tmp_path / "state"
    for stream, flags in ((calm, []), (small, [*LITTLE, "--state-dir", state])):
        for first in range(0, 2_400, 800):
            feed(stream, first, first + 800)
            run(stream, "serve", *FLAGS, *flags)
        stream.command(
            "model", "rewind", "--yes", "--ignore-labels", f"{NOW + 2_000 * MINUTE}..{NOW + 2_300 * MINUTE}"
        )
        shutil.rmtree(state, ignore_errors=True)
        feed(stream, 2_400, 3_600)
        run(stream, "serve", "--challenger", "next=sgd", *flags)
    assert small.outputs() == calm.outputs()
    assert outcomes(small) == outcomes(calm)
    (expected,), (status,) = (stream.json("status")["partitions"] for stream in (calm, small))
    for name in ("pending_rows", "pending_bytes", "rows", "labels", "challengers", "quality"):
        assert status[name] == expected[name]
    assert expected["disk_bytes"] == 0 < status["disk_bytes"] and status["pending_bytes"] > 10 * 40_000

    small.command("model", "export", tmp_path / "small.model")
    small.command("reset", "--yes")
    assert small.state().keys() == {b"resume"}


@pytest.mark.soak
def test_kill_9_a_rebalance_and_a_deleted_folder_give_the_outputs_of_a_run_in_memory(streams, tmp_path):
    calm, rough = streams(), streams()
    feed(calm)
    run(calm, "serve", *FLAGS)

    def spawn(name, **options):
        return rough.spawn(*FLAGS, *LITTLE, "--instance-id", name, "--state-dir", tmp_path / name, **options)

    def await_predictions(count):
        eventually(lambda: len(rough.messages("predictions")) >= count, 300)

    feed(rough)
    for step in ("commit_transaction:4", "produce:2000", "send_offsets_to_transaction:3"):
        assert (doomed := spawn("b", die_at=step)).wait(300) == -signal.SIGKILL, doomed.log()
    first = spawn("b", die_at="crawl:0")
    await_predictions(len(rough.messages("predictions")) + 1)
    second = spawn("a", die_at="crawl:0")  # which the group prefers
    eventually(lambda: "restored" in second.log(), 300)
    shutil.rmtree(tmp_path / "a" / "partition-0")
    await_predictions(len(rough.messages("predictions")) + 1)
    second.kill()
    eventually(lambda: first.log().count("restored") == 2, 300)
    assert len(rough.messages("predictions")) < ROWS, "the faults came too late"
    first.kill()
    shutil.rmtree(tmp_path / "b")
    run(rough, "serve", "--instance-id", "b")
    assert rough.outputs() == calm.outputs()
    assert outcomes(rough) == outcomes(calm)


def test_a_replica_knows_the_rows_on_disk_and_keeps_within_its_memory(streams, tmp_path):
    stream = streams()
    flags = {"join": replace(CARDS, max_pending_bytes=40_000), "history": HistorySettings(publish=100)}
    stream.send("features", payments(range(300)))
    stream.send(
        "labels", [{"id": f"r{n}", "label": ["ok", "fraud"][n % 2], "event_time": at(300)} for n in range(50)]
    )
    with (
        replica(source := Watched(stream.cluster, stream.topics, stream.group)) as client,
        stream.serving(**flags),
    ):
        for first in range(300, 1_200, 300):
            stream.send("features", payments(range(first, first + 300)))
            eventually(lambda first=first: source.rows() == first + 300)
        with stream.opened() as opened:  # which reads pages in the middle of the changelog
            assert opened.state(0).task.predictions == 1_200
        eventually(lambda: source._mirror.histories.task.join.store.index.lengths[0] <= 300)
        eventually(lambda: client.is_ready() and client.metric("model_version") == 50)
        assert client.predict(waiting := payments([400])) == sent(stream, waiting)
        answers = client.predict(burst := payments(range(1_200, 1_204), "c3"))
        stream.send("features", burst)
        assert answers == sent(stream, burst)
