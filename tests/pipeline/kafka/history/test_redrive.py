"""`driftline redrive`."""

import json
import time

import pytest

from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.service.loop import Service
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.tools import redrive
from driftline.schemas.codec import Codec
from driftline.schemas.mapping.settings import FieldMapping
from tests.pipeline.kafka.history.streams import dying_after_a_commit


def sent(stream, role):
    return [
        (one.partition(), one.key(), one.value(), one.headers()[:1], one.timestamp())
        for one in stream.messages(role)
    ]


@pytest.mark.parametrize("format", ["json", "avro"])
def test_letters_go_back_as_they_came_and_only_once(streams, format):
    stream, flags = streams(partitions=2, format=format), ["redrive", "--format", format]
    options = {"timestamp": int(1000 * time.time()) - 60_000, "headers": [("traceparent", b"00-ab")]}
    stream.send("features", [b"{bad", b"\xff"], partition=1, **options)
    stream.send("labels", [b"[]"], partition=0, **options)
    before = {role: sent(stream, role) for role in ("features", "labels")}
    stream.serve()
    assert "Would send 3 " in stream.command(*flags, "--dry-run")
    assert "Sent 3 " in stream.command(*flags)
    stream.expire_offsets()
    assert "Sent 0 " in stream.command(*flags)
    assert {role: sent(stream, role) for role in before} == {role: 2 * before[role] for role in before}


def serve_with_the_fix(stream):
    settings = ServiceSettings(LearnerChoice("sgd"), stop_at_end=True)
    Service(stream.cluster, stream.topics, Codec("json", FieldMapping(id_field="ref")), settings).run()


@pytest.mark.parametrize("restarts_first", [False, True])
def test_each_row_is_predicted_once_after_its_cause_is_fixed(streams, restarts_first):
    """The service reads the last ten again by itself, since no good message follows them."""
    stream = streams()
    records = [{"ref": f"r{n}", "features": {"x": n}} | ({"id": "r9"} if n == 9 else {}) for n in range(20)]
    stream.send("features", [json.dumps(record).encode() for record in records])
    stream.serve()
    if restarts_first:
        serve_with_the_fix(stream)
    assert "Sent 19 " in stream.command("redrive", "--format", "json")
    serve_with_the_fix(stream)
    assert sorted(int(message["id"][1:]) for message in stream.read("predictions")) == list(range(20))


@pytest.mark.soak
@pytest.mark.parametrize("was_sent", [True, False])
def test_after_a_reset_a_message_that_had_a_letter_is_predicted_once(streams, was_sent):
    stream = streams()
    records = [{"ref": f"r{n}", "features": {"x": n}} | ({"id": f"r{n}"} if n % 2 else {}) for n in range(20)]
    stream.send("features", [json.dumps(record).encode() for record in records])
    stream.serve()
    if was_sent:
        assert "Sent 10 " in stream.command("redrive", "--format", "json")
    stream.command("reset", "--yes")
    output = stream.command("redrive", "--format", "json")
    assert "Sent 0 " in output and ("10 more are from before a reset" in output) != was_sent
    serve_with_the_fix(stream)
    assert stream.predicted() == sorted([*range(1, 20, 2), *range(20)])


def test_it_can_be_cut_short_and_run_again(streams, monkeypatch):
    stream = streams()
    stream.send("features", [b"bad %d" % n for n in range(20)])
    stream.serve()
    monkeypatch.setattr(redrive, "_BYTES_A_TRANSACTION", 4_000)
    with dying_after_a_commit(monkeypatch):
        stream.command("redrive", "--format", "json", status=1)
    assert 20 < len(stream.messages("features")) < 40
    stream.command("redrive", "--format", "json")
    assert [message.value() for message in stream.messages("features")] == 2 * [
        b"bad %d" % n for n in range(20)
    ]


def test_the_wrong_format_or_input_is_named_and_nothing_is_sent(streams):
    stream = streams()
    stream.send("features", [b"{bad"])
    stream.serve()
    assert "Give the --format" in stream.command("redrive", status=2)
    assert "not an input here" in stream.command(
        "redrive", "--format", "json", "--features-topic", "other", status=2
    )
    assert "Sent 1 " in stream.command("redrive", "--format", "json")
