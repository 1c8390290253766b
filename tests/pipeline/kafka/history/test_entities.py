"""Entities' histories in a replica, a rewind and a model file."""

import json
import random

import numpy as np
import pytest

from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.scoring import sources
from driftline.pipeline.scoring.sources import FileSource, TopicSource
from tests.pipeline.kafka.history.streams import WEEK, at
from tests.pipeline.scoring.replicas import replica
from tests.support import eventually

CARDS = TaskSettings(entities=(("card",),), positive_label="fraud")
FLAGS = {"join": CARDS, "history": HistorySettings(keep=WEEK, publish=100)}


def payments(numbers, card=None):
    def features(draw):
        return {"card": card or f"c{draw.randrange(20)}", "amount": round(draw.lognormvariate(3, 1), 2)}

    return [{"id": f"r{n}", "features": features(random.Random(n)), "event_time": at(n)} for n in numbers]


def teach(stream, numbers, label=lambda n: "fraud" if n % 7 == 0 else "ok"):
    stream.send("features", payments(numbers))
    stream.send("labels", [{"id": f"r{n}", "label": label(n), "event_time": at(n) + 1} for n in numbers])


def sent(stream, records):
    def find():
        found = {one["id"]: one for one in stream.read("predictions")}
        return all(one["id"] in found for one in records) and [found[one["id"]] for one in records]

    return eventually(find)


class Watched(TopicSource):
    def rows(self):
        histories = self._mirror and self._mirror.histories
        return histories and histories.task.predictions


def test_a_burst_on_one_card_gets_the_streams_probabilities_whoever_sees_it_first(streams, monkeypatch):
    stream = streams()
    teach(stream, range(300))
    with replica(source := Watched(stream.cluster, stream.topics, stream.group)) as client:
        with stream.serving(**FLAGS):
            eventually(lambda: client.is_ready() and client.metric("model_version") == 300)
            teach(stream, range(300, 400))
            eventually(lambda: client.metric("model_version") == source.rows() == 400)

            asked_first = payments(range(400, 406), "c3")
            answers = [client.predict(one) for one in asked_first[:3]] + client.predict(asked_first[3:])
            assert client.predict(asked_first[1]) == answers[1], "a retry is the same request"
            stream.send("features", asked_first[:4])
            eventually(lambda: source.rows() == 404)
            later = payments([406], "c3")  # two of the burst are still on their way to the stream
            answers += client.predict(later)
            stream.send("features", asked_first[4:] + later)
            assert answers == sent(stream, asked_first + later)
            assert len({one["probabilities"]["fraud"] for one in answers}) == 7

            written_first = payments(range(407, 411), "c3")
            stream.send("features", written_first[:3])
            eventually(lambda: source.rows() == 410)
            answers = client.predict(written_first)
            stream.send("features", written_first[3:])
            assert answers == sent(stream, written_first)

        with replica(TopicSource(stream.cluster, stream.topics, stream.group)) as started_later:
            eventually(started_later.is_ready)
            assert started_later.predict(written_first) == answers

        monkeypatch.setattr(sources, "OLDEST_HISTORIES", 2)
        stream.send("features", payments([411]))  # which the stopped stream does not read
        eventually(lambda: client.call("/predict", json.dumps(later).encode())[0] == 503)
        assert "histories are behind" in client.call("/readyz")[1]


@pytest.mark.soak
def test_a_rewind_takes_reports_out_of_the_histories_and_a_replica_and_a_file_have_them(streams, tmp_path):
    stream, bad = streams(), range(300, 400)
    teach(stream, range(400), lambda n: "fraud" if n in bad or n % 7 == 0 else "ok")
    stream.serve(**FLAGS)

    def reports():
        with stream.opened() as opened:
            return sum(np.sum(page["all_reports"]) for page in opened.state(0).task.entities.pages())

    with replica(TopicSource(stream.cluster, stream.topics, stream.group)) as client:
        eventually(client.is_ready)
        assert reports() == 143
        for _ in range(2):
            stream.rewind(300, 399)
            assert reports() == 43
        stream.command("model", "export", file := tmp_path / "cards.model")
        eventually(lambda: client.is_ready() and client.metric("model_version") == 300)
        burst = payments(range(400, 405), "c3")
        stream.send("features", burst)
        stream.serve(**FLAGS)
        expected = sent(stream, burst)
        eventually(lambda: client.is_ready() and client.predict(burst) == expected)
    with replica(FileSource(file)) as client:
        eventually(client.is_ready)
        assert [client.predict(one)["probabilities"] for one in burst] == [
            one["probabilities"] for one in expected
        ]

    plain = streams()
    teach(plain, range(10))
    plain.serve()
    assert "trained with --entity card" in plain.command("model", "restore", file, "--yes", status=2)
