import logging
import re

import pytest
from confluent_kafka import TopicPartition

from driftline.models.errors import BadInputError
from driftline.pipeline.kafka.client import cluster as module
from driftline.pipeline.kafka.client.cluster import Cluster
from tests.support import ROOT, eventually, free_port


def nowhere(**properties):
    return Cluster(f"127.0.0.1:{free_port()}", {name.replace("_", "."): v for name, v in properties.items()})


def test_the_documented_properties_and_their_aliases_are_refused_by_name():
    section = (ROOT / "docs" / "deploy.md").read_text().split("| About |")[1].split("\n\n")[0]
    documented = set(re.findall(r"`([a-z.]+)`", section))
    assert documented == set(module._RESERVED)
    for name in (*documented, "topic.acks", "topic.auto.offset.reset", "metadata.broker.list"):
        with pytest.raises(BadInputError, match=f"setting {name} is not allowed"):
            Cluster("127.0.0.1", {name: "1"})


def test_repeating_what_driftline_sets_is_allowed_and_overrides_nothing(monkeypatch):
    monkeypatch.setattr(module, "Consumer", dict)
    cluster = nowhere(acks="ALL", isolation_level="read_committed", fetch_wait_max_ms="7")
    settings = cluster.consumer(
        {"isolation.level": "read_uncommitted", "fetch.wait.max.ms": 8, "client.id": "c"}
    )
    assert (settings["isolation.level"], settings["fetch.wait.max.ms"]) == ("read_uncommitted", "7")
    assert (settings["client.id"], settings["fetch.queue.backoff.ms"]) == ("c", 10)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("linger.msec", "5", "linger.msec"),
        ("linger.ms", "soon", "soon|linger|buffering"),
        ("security.protocol", "TLS", "security.protocol"),
        ("sasl.jaas.config", 'Module required password="hunter2";', "JAAS"),
        ("error_cb", "print", "error_cb"),
    ],
)
def test_a_wrong_property_is_named_at_once(name, value, cause):
    with pytest.raises(BadInputError, match=cause) as caught:
        Cluster("127.0.0.1", {name: value})
    assert "hunter2" not in str(caught.value)


def test_a_dead_broker_is_logged_once_and_properties_of_the_other_kind_never(caplog, capfd, monkeypatch):
    # A command that an earlier test ran in this process leaves its own handler, which writes to standard error.
    monkeypatch.setattr(logging.root, "handlers", [caplog.handler])
    caplog.set_level(logging.DEBUG)
    errors = []
    cluster = nowhere(
        linger_ms="1", fetch_min_bytes="1", reconnect_backoff_ms="1", reconnect_backoff_max_ms="1"
    )
    consumers = [cluster.consumer({"group.id": "g", "error_cb": errors.append}) for _ in range(3)]
    for consumer in consumers:
        consumer.assign([TopicPartition("t", 0)])
    eventually(lambda: [consumer.poll(0) for consumer in consumers] and len(errors) > 10)
    for consumer in consumers:
        consumer.close()
    (line,) = caplog.messages
    assert "refused" in line and not capfd.readouterr().err


def test_secrets_are_hidden_in_text():
    cluster = nowhere(sasl_password="hunter2", ssl_key_password="hunter22", sasl_username="ada")
    assert cluster.redact("ada hunter22 hunter2 https://a:b@host/x") == "ada [hidden] [hidden] https://host/x"
