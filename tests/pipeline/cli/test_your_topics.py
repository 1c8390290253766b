"""docs/your-topics.md, run from its own text on a broker that demands TLS, a password and ACLs."""

import json
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from confluent_kafka import admin

from driftline.models.errors import DriftlineError
from driftline.pipeline.devbroker.jars import KafkaUnavailableError
from driftline.pipeline.devbroker.local import LocalBroker
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import ensure_topic, partition_count
from tests.schemas.registry_stand_in import RegistryStandIn
from tests.support import ROOT, driftline, eventually, free_port, unavailable

PAGE = (ROOT / "docs" / "your-topics.md").read_text()
PASSWORD = "correct-horse-battery"


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def documented_acls():
    for resource, name, pattern, operations in re.findall(
        r"\| (\w+) \| `(.+)` \| (literal|prefixed) \| (.+) \|", PAGE
    ):
        for operation in operations.split(", "):
            yield admin.AclBinding(resource, name, pattern, "User:fraud", "*", operation, "allow")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")
    folder, port = tmp_path_factory.mktemp("secured"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "ca.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "server.pem").write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    listeners = {"PLAINTEXT": "{port}", "CONTROLLER": "{controller_port}", "SASL_SSL": port}
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in listeners.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'org.apache.kafka.common.security.plain.PlainLoginModule required user_fraud="{PASSWORD}";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",  # the plain listener, for the broker itself and for setting up
        "auto.create.topics.enable": "true",
    }
    settings = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(folder / "ca.pem"),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "fraud",
        "sasl.password": PASSWORD,
    }
    try:
        with LocalBroker(properties=properties) as broker:
            owner = Cluster(broker.bootstrap_servers)
            only_seen = admin.AclBinding("topic", "seen", "literal", "User:fraud", "*", "describe", "allow")
            for created in owner.admin().create_acls([*documented_acls(), only_seen]).values():
                created.result()
            ensure_topic(owner, "ready", partitions=1, create=True)  # the broker applies changes in order
            yield SimpleNamespace(owner=owner, address=f"127.0.0.1:{port}", settings=settings, folder=folder)
    except KafkaUnavailableError as error:
        unavailable(str(error))


def test_the_example_with_the_documented_settings_and_acls(secured):
    producer = secured.owner.producer({})
    for topic, partitions, lines in zip(("transactions", "chargebacks"), (3, 2), blocks("text"), strict=True):
        ensure_topic(secured.owner, topic, partitions=partitions, create=True)
        for key, value in (line.split(" ", 1) for line in lines.splitlines()):
            producer.produce(topic, value, key)
    assert producer.flush(30) == 0
    (secured.folder / "fraud.toml").write_text("\n".join(blocks("toml")))
    variables = {
        "DRIFTLINE_BOOTSTRAP_SERVERS": secured.address,
        "DRIFTLINE_KAFKA_SASL_PASSWORD": PASSWORD,
        "DRIFTLINE_KAFKA_DEBUG": "security,conf",
        "DRIFTLINE_METRICS_PORT": "0",
    }

    def run(line):
        done = driftline(*shlex.split(line)[1:], cwd=secured.folder, env=os.environ | variables)
        assert PASSWORD not in done.stdout + done.stderr
        assert "authorization failed" not in done.stderr.lower()
        return done

    served, tailed = map(run, blocks("sh")[0].splitlines())
    assert "sasl.password" in served.stderr
    predictions = [json.loads(line) for line in tailed.stdout.splitlines()]
    assert [(p["id"], p["prediction"]) for p in predictions[:3]] == [
        ("1001", None),
        ("1002", None),
        ("1003", None),
    ]
    assert [(p["id"], p["model_version"], set(p["probabilities"])) for p in predictions[3:]] == [
        ("1004", 2, {"ok", "fraud"})
    ]
    run("driftline model export model.bin --config fraud.toml")
    run("driftline reset --yes --config fraud.toml")


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"sasl.password": "wrong-horse"}, "sasl.password"),
        ({"ssl.ca.location": "probe"}, "ssl.ca.location"),
        ({"security.protocol": "PLAINTEXT"}, "security.protocol"),
    ],
)
def test_a_failed_handshake_names_its_remedy(secured, change, remedy, monkeypatch):
    monkeypatch.setattr("driftline.pipeline.kafka.client.cluster._REACH_SECONDS", 2)
    with pytest.raises(DriftlineError, match=remedy) as caught:
        Cluster(secured.address, secured.settings | change).check_reachable()
    assert "horse" not in str(caught.value)


def test_missing_rights_are_named(secured):
    cluster = Cluster(secured.address, secured.settings)
    with pytest.raises(DriftlineError, match="Describe right on the topic payroll"):
        partition_count(cluster, "payroll")
    with pytest.raises(DriftlineError, match=r"Create right.*3 partition"):
        ensure_topic(cluster, "seen", partitions=3, create=True)

    ensure_topic(secured.owner, "seen", partitions=1, create=True)
    settings = [f"-X{name}={value}" for name, value in secured.settings.items()]
    flags = ["--bootstrap-servers", secured.address, "--stream", "fraud", *settings]
    assert (
        "Write right"
        in driftline("replay", "sea", "--limit=5", "--labels-topic=seen", *flags, status=1).stderr
    )
    tail = ["tail", "events", "--events-topic=seen", "--from-beginning"]
    assert "Read right" in driftline(*tail, *flags, status=1).stderr


def test_looking_for_a_topic_does_not_create_it_where_the_broker_would(secured):
    assert partition_count(secured.owner, "absent") is None
    ensure_topic(secured.owner, "later", partitions=1, create=True)
    assert "absent" not in secured.owner.admin().list_topics(timeout=30).topics


def test_a_stream_with_a_registry_that_is_down_at_first(broker, stream):
    with RegistryStandIn() as registry:
        flags = ["--bootstrap-servers", broker, "--stream", stream, "--schema-registry-url", registry.url]
        driftline("replay", "sea", "--limit=300", *flags)
        registry.status, registry.requests = 503, 0
        with ThreadPoolExecutor() as pool:
            served = pool.submit(
                driftline, "serve", "--learner=sgd", "--stop-at-end", "--metrics-port=0", *flags
            )
            eventually(lambda: registry.requests or served.done(), seconds=240)
            registry.status = None
        assert "HTTP 503" in served.result().stderr
        lines = driftline(
            "tail", "predictions", "--from-beginning", "--stop-at-end", *flags
        ).stdout.splitlines()
    assert [json.loads(line)["model_version"] for line in lines] == list(range(300))
    assert len(registry.subjects) == 5
