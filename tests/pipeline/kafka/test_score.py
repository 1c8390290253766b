"""A replica that follows a stream's published models."""

import os
import re
import signal
import subprocess
from contextlib import ExitStack

import pytest

from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.devbroker.local import LocalBroker
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.scoring.sources import TopicSource
from tests.models.streams import mixed
from tests.pipeline.deploy.files import COMPOSE, KUBERNETES, REPLICAS
from tests.pipeline.kafka.rig import NOW, Rig
from tests.pipeline.scoring.replicas import Client, replica
from tests.support import DRIFTLINE, ROOT, eventually, free_port

ROWS, LABELS = mixed(700)
MESSAGES = [{"id": f"r{at}", "features": row, "event_time": NOW + 2 * at} for at, row in enumerate(ROWS)]
PUBLISHING = HistorySettings(publish=100)


def teach(rig, first, last):
    rig.send("features", MESSAGES[first:last])
    labels = [
        {"id": f"r{at}", "label": int(LABELS[at]), "event_time": NOW + 2 * at + 1}
        for at in range(first, last)
    ]
    rig.send("labels", labels)


def following(rig, **settings):
    return replica(TopicSource(rig.cluster, rig.topics, rig.group), **settings)


def await_version(client, version):
    eventually(lambda: client.is_ready() and client.metric("model_version") == version)


@pytest.mark.parametrize("shared", [False, True], ids=["separate models", "a shared model"])
def test_a_replica_follows_the_stream_and_gives_its_predictions(rig, shared):
    for role in ("features", "labels"):
        rig.create(role, partitions=2)
    rig.separate_models = True
    join = TaskSettings(positive_label="2", threshold=0.15, reasons=2, shared_model=shared)
    with following(rig, reasons=2) as client:
        eventually(lambda: "--publish-model" in client.call("/readyz")[1])
        assert client.call("/readyz")[0] == client.call("/predict", b"{}")[0] == 503
        with rig.serving(join=join, history=HistorySettings(publish=100, shared=shared)) as watcher:
            for first, last in ((0, 300), (300, 600)):
                teach(rig, first, last)
                await_version(client, last)
            eventually(lambda: watcher.total("model_version") == (1_200 if shared else 600))
            rig.send("features", MESSAGES[600:])
            eventually(lambda: watcher.total("predictions") == 700)
        sent, answers = {one["id"]: one for one in rig.read("predictions")}, client.predict(MESSAGES[600:])
    differs = {"partition": None} if shared else {}
    assert [one | differs for one in answers] == [sent[one["id"]] | differs for one in MESSAGES[600:]]
    assert 0 < sum(bool(one.get("reasons")) for one in answers) < 100


def test_the_deployed_replica_answers_and_the_manuals_client_gets_its_request_learned(rig):
    [container] = REPLICAS["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["args"] == COMPOSE["score"]["command"]
    exec(
        re.findall(r"```python\n(.*?)```", (ROOT / "docs/scoring.md").read_text("utf-8"), re.S)[0],
        manual := {},
    )
    teach(rig, 0, 100)
    rig.serve(history=PUBLISHING)
    client, producer = Client(free_port()), rig.cluster.producer({})
    command = [*DRIFTLINE, *container["args"], *rig.flags, "--port", str(client.port)]
    with subprocess.Popen(command, env=os.environ | KUBERNETES["ConfigMap"]["data"]) as process:
        try:
            await_version(client, 100)
            probes = [
                container[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
            ]
            assert [client.call(path)[0] for path in probes] == [200] * 3
            url = f"http://127.0.0.1:{client.port}/predict"
            answer = manual["score_and_learn"](MESSAGES[100], producer, url, rig.topics.features)
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == producer.flush(60) == 0
    rig.send("labels", [{"id": "r100", "label": 1, "event_time": NOW + 201}])
    assert rig.serve(history=PUBLISHING).status.model_version == 101
    assert rig.read("predictions")[-1] == answer


@pytest.mark.soak
def test_a_replica_answers_through_an_outage_and_follows_again_after_it(tmp_path):
    with LocalBroker() as broker, ExitStack() as stack:
        rig = Rig(broker.bootstrap_servers, tmp_path)
        teach(rig, 0, 300)
        rig.serve(history=PUBLISHING)
        client = stack.enter_context(following(rig))
        await_version(client, 300)
        broker.kill()
        age = client.metric("model_age_seconds")
        eventually(lambda: client.predict(MESSAGES[0]) and client.metric("model_age_seconds") > age + 15)
        assert client.is_ready()
        broker.start()
        teach(rig, 300, 600)
        rig.serve(history=PUBLISHING)
        await_version(client, 600)
