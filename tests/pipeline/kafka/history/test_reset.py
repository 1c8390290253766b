"""`driftline reset`, and the guard against a state that has vanished, also once the offsets have expired."""

import pytest

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.service.partition import Processor
from driftline.pipeline.kafka.state.restore import StateError
from driftline.pipeline.kafka.tools.reset import reset
from tests.support import eventually

SHARED = {"history": HistorySettings(shared=True)}


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param({}, id="separate", marks=pytest.mark.soak),
        pytest.param(SHARED, id="shared", marks=pytest.mark.soak),
        pytest.param({"repartition": 2, **SHARED}, id="shared copies"),
    ],
)
def test_it_goes_on_where_it_was_with_a_new_model_though_the_offsets_expire(streams, flags, monkeypatch):
    monkeypatch.setattr("driftline.pipeline.kafka.input.repartition._DENSE_MESSAGES", 10)
    stream = streams(partitions=2)
    stream.feed(300)
    discarded = {report.status.model_id for report in stream.serve(**flags).reports.values()}
    stream.expire_offsets()
    stream.command("reset", "--yes", "--keep-offsets")
    stream.expire_offsets()
    stream.feed(500)
    stream.serve(start_at="earliest", **flags)
    assert stream.predicted() == list(range(500))
    later = [one for one in stream.read("predictions") if int(one["id"][1:]) >= 300]
    assert not discarded & {one["model_id"] for one in later}
    assert max(one["model_version"] for one in later) <= 100


@pytest.mark.soak
def test_old_copies_are_not_read_again_though_the_offsets_expire(streams):
    stream = streams()
    stream.feed(50)
    stream.serve(repartition=1)
    stream.command("reset", "--yes")
    stream.expire_offsets()
    stream.serve(repartition=1)
    assert stream.predicted() == sorted(2 * list(range(50)))
    assert b"resume" not in stream.state()


@pytest.mark.soak
def test_copies_that_were_still_unread_are_not_lost(streams, monkeypatch):
    stream = streams()
    stream.feed(50)
    with monkeypatch.context() as patch:
        patch.setattr(Processor, "_next_batch", lambda *_: (None, False))
        with stream.serving(repartition=1):
            eventually(lambda: stream.committed("features") == 50)
    stream.command("reset", "--yes", "--keep-offsets")
    with pytest.raises(BadInputError, match="Pass --repartition 1"):
        stream.serve()
    stream.serve(repartition=1)
    assert stream.predicted() == list(range(50))


def test_a_vanished_state_stops_the_service_though_the_offsets_have_expired(streams):
    stream = streams()
    stream.feed(50)
    stream.serve()
    stream.delete("state")
    stream.expire_offsets()
    with pytest.raises(StateError, match="is gone, though the stream has written to"):
        stream.serve()
    assert "is not known" in stream.command("reset", "--yes", "--keep-offsets", status=2)
    stream.command("reset", "--yes")
    stream.feed(60)
    stream.serve(start_at="latest")
    assert stream.predicted() == list(range(50))


@pytest.mark.soak
@pytest.mark.parametrize("partitions", [1, 2], ids=["now to be copied", "separate models"])
def test_an_instance_that_returns_under_its_name_takes_up_added_partitions(streams, partitions):
    stream, named = streams(partitions), {"instance_id": "one"}
    stream.feed(50)
    stream.serve(**named)
    stream.add_partition("features", "labels", *["state"] * (partitions > 1))
    stream.feed(100)
    stream.serve(**named)
    assert stream.predicted() == list(range(100))


@pytest.mark.soak
def test_a_command_writes_nothing_once_an_instance_has_started(streams):
    stream = streams()
    stream.feed(50)
    stream.serve()
    with stream.opened() as opened:
        opened.require_stopped()
        stale = opened.state(0)
        stream.feed(60)
        stream.serve()
        for command in (lambda: opened.write_state(stale), lambda: reset(opened, keep_offsets=False)):
            with pytest.raises(DriftlineError, match="was started while this command ran"):
                command()
    assert stream.serve().status.predictions == 60
