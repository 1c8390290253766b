"""The docs' example, run from their own text on a broker that demands TLS, a login and ACLs; and each way to log in."""

import json
import os
import re
import shlex
import shutil
import subprocess
import time
from base64 import urlsafe_b64encode
from types import SimpleNamespace

import pytest
from confluent_kafka import admin

from driftline.models.errors import DriftlineError
from driftline.pipeline.devbroker.jars import KafkaUnavailableError
from driftline.pipeline.devbroker.local import LocalBroker
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.topics.names import Topics, ensure_topic, partition_count
from driftline.pipeline.scoring.sources import TopicSource
from tests.pipeline.kafka.rig import Rig
from tests.pipeline.scoring.replicas import replica
from tests.support import ROOT, driftline, eventually, free_port, unavailable

EXAMPLE = (ROOT / "docs" / "data.md").read_text()
PAGE = (ROOT / "docs" / "deploy.md").read_text()
PASSWORD = "correct-horse-battery"


def blocks(language, page=EXAMPLE):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def documented_acls(user="fraud", page=PAGE):
    for resource, name, pattern, operations in re.findall(
        r"\| (\w+) \| `(.+)` \| (literal|prefixed) \| (.+) \|", page
    ):
        for operation in operations.split(", "):
            yield admin.AclBinding(resource, name, pattern, f"User:{user}", "*", operation, "allow")


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    if not shutil.which("openssl"):
        unavailable("openssl is not installed")
    folder, port = tmp_path_factory.mktemp("secured"), free_port()
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=kafka -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", *request.split(), "-keyout", "key.pem", "-out", "ca.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    (folder / "server.pem").write_text((folder / "key.pem").read_text() + (folder / "ca.pem").read_text())
    listeners = {
        "PLAINTEXT": "{port}",
        "CONTROLLER": "{controller_port}",
        "SASL_SSL": port,
        "SSL": free_port(),
    }
    properties = {
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in listeners.items()),
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "server.pem",
        "listener.name.ssl.ssl.client.auth": "required",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": (
            "org.apache.kafka.common.security.scram.ScramLoginModule required;"
        ),
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": (
            "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
            'unsecuredLoginStringClaim_sub="broker";'
        ),
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            "org.apache.kafka.common.security.plain.PlainLoginModule required "
            f'user_fraud="{PASSWORD}" user_replica="{PASSWORD}";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:operator;User:CN=kafka",  # the first is the plain listener's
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
            replicas = documented_acls("replica", (ROOT / "docs" / "scoring.md").read_text())
            for created in owner.admin().create_acls([*documented_acls(), *replicas, only_seen]).values():
                created.result()
            ensure_topic(owner, "ready", partitions=1, create=True)  # the broker applies changes in order
            yield SimpleNamespace(
                owner=owner, address=f"127.0.0.1:{port}", settings=settings, folder=folder, ports=listeners
            )
    except KafkaUnavailableError as error:
        unavailable(str(error))


def test_the_example_with_the_documented_settings_and_acls(secured, caplog):
    producer = secured.owner.producer({})
    for topic, partitions, lines in zip(
        ("transactions", "chargebacks"), (3, 2), blocks("text")[:2], strict=True
    ):
        ensure_topic(secured.owner, topic, partitions=partitions, create=True)
        for key, value in (line.split(" ", 1) for line in lines.splitlines()):
            producer.produce(topic, value, key)
    assert producer.flush(30) == 0
    (secured.folder / "fraud.toml").write_text(blocks("toml")[0] + blocks("toml", PAGE)[0])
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

    commands = next(block for block in blocks("sh") if "driftline serve --config fraud.toml" in block)
    served, tailed = map(run, commands.splitlines())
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

    run("driftline serve --config fraud.toml --stop-at-end --publish-model 1m")
    cluster = Cluster(secured.address, secured.settings | {"sasl.username": "replica"})
    with replica(TopicSource(cluster, Topics.of("fraud"), "fraud.driftline")) as client:
        eventually(client.is_ready)
        assert (client.metric("model_version"), client.metric("refresh_failing")) == (2, 0)
    assert "authorization failed" not in caplog.text.lower()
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


def serve_with(secured, stream, listener, *flags, **options):
    """Replay and serve a stream through a secured listener. Gives the service's log."""
    address = f"127.0.0.1:{secured.ports[listener]}"
    trust = f"-Xssl.ca.location={secured.folder / 'ca.pem'}"
    flags = ["--bootstrap-servers", address, "--stream", stream, trust, *flags]
    rig = Rig(secured.owner.bootstrap_servers, secured.folder, "avro")
    rig.topics = Topics.of(stream)
    rig.replay("sea", limit=50)
    done = driftline("serve", "--learner=sgd", "--stop-at-end", "--metrics-port=0", *flags, **options)
    assert len(rig.messages("predictions")) == 50
    return done.stderr


def test_scram(secured, stream):
    mechanism = admin.ScramCredentialInfo(admin.ScramMechanism.SCRAM_SHA_512, 4_096)
    user = admin.UserScramCredentialUpsertion("operator", mechanism, PASSWORD.encode())
    secured.owner.admin().alter_user_scram_credentials([user])["operator"].result()
    settings = ["security.protocol=SASL_SSL", "sasl.mechanism=SCRAM-SHA-512", "sasl.username=operator"]
    variables = os.environ | {"DRIFTLINE_KAFKA_SASL_PASSWORD": PASSWORD}
    serve_with(secured, stream, "SASL_SSL", *(f"-X{setting}" for setting in settings), env=variables)


@pytest.mark.soak
def test_mutual_tls(secured, stream, monkeypatch):
    certificate, key = secured.folder / "ca.pem", secured.folder / "key.pem"
    settings = ["security.protocol=SSL", f"ssl.certificate.location={certificate}", f"ssl.key.location={key}"]
    serve_with(secured, stream, "SSL", *(f"-X{setting}" for setting in settings))

    monkeypatch.setattr("driftline.pipeline.kafka.client.cluster._REACH_SECONDS", 3)
    anonymous = {"security.protocol": "SSL", "ssl.ca.location": str(certificate)}
    with pytest.raises(DriftlineError, match=r"ssl\.certificate\.location"):
        Cluster(f"127.0.0.1:{secured.ports['SSL']}", anonymous).check_reachable()


def unsigned_token(lifetime=600):
    """What a broker with no OAuth server of its own accepts."""
    expiry = time.time() + lifetime
    parts = {"alg": "none"}, {"sub": "operator", "iat": time.time() - 1, "exp": expiry}
    return "".join(
        urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
    ), expiry


@pytest.mark.soak
def test_a_token_provider(secured, stream):
    provider = "tests.pipeline.cli.test_secured_cluster:unsigned_token"
    log = serve_with(
        secured, stream, "SASL_SSL", "--token-provider", provider, "-Xdebug=security,conf", cwd=ROOT
    )
    assert "OAUTHBEARER" in log
    assert unsigned_token()[0].partition(".")[0] not in log


def test_tokens_are_renewed_while_a_client_is_not_polled(secured, stream):
    expiries = []

    def provider():
        token, expiry = unsigned_token(lifetime=4)
        expiries.append(expiry)
        return token, expiry

    producer = Cluster(
        secured.address, {"ssl.ca.location": str(secured.folder / "ca.pem")}, provider
    ).producer({})
    ensure_topic(secured.owner, stream, partitions=1, create=True)
    eventually(lambda: len(expiries) >= 3 and time.time() > expiries[0])
    failures = []
    producer.produce(stream, b"late", on_delivery=lambda error, message: failures.append(error))
    assert (producer.flush(60), failures) == (0, [None])
