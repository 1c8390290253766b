"""Amazon's signer is played by a stand-in. tests/pipeline/cli/test_secured_cluster.py has tokens on a real broker."""

import sys
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.client.tokens import SharedToken, token_provider

SIGNER = "aws_msk_iam_sasl_signer.MSKAuthTokenProvider"


@pytest.fixture
def signer(monkeypatch):
    stand_in = SimpleNamespace(generate_auth_token=lambda region: (f"for {region}", 1_767_225_600_000))
    monkeypatch.setitem(sys.modules, SIGNER, stand_in)
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("servers", "region"),
    [
        ("b-1.shop.abc123.c2.kafka.eu-west-1.amazonaws.com:9098", "eu-west-1"),
        ("boot-abc.c1.kafka-serverless.us-east-2.amazonaws.com:9098", "us-east-2"),
        ("b-1.shop.abc123.c2.kafka.cn-north-1.amazonaws.com.cn:9098", "cn-north-1"),
        ("kafka.example.com:9098", "ap-south-1"),
    ],
)
def test_msk_tokens_are_for_the_brokers_region_and_expire_in_seconds(signer, monkeypatch, servers, region):
    monkeypatch.setenv("AWS_REGION", "ap-south-1")
    assert token_provider("aws-msk", servers)() == (f"for {region}", 1_767_225_600)


def test_msk_names_what_it_lacks(signer, monkeypatch):
    with pytest.raises(BadInputError, match="AWS_REGION"):
        token_provider("aws-msk", "kafka.example.com:9098")
    monkeypatch.setitem(sys.modules, SIGNER, None)
    with pytest.raises(BadInputError, match=r"driftline\[msk\]"):
        token_provider("aws-msk", "kafka.example.com:9098")


@pytest.mark.parametrize("name", ["absent_module:token", "time:absent", "time", "", "aws msk"])
def test_a_provider_that_is_no_function_is_refused(name):
    with pytest.raises(BadInputError, match="MODULE:FUNCTION"):
        token_provider(name, "127.0.0.1")


@pytest.mark.parametrize("answer", ["hunter2", ("hunter2", 900), ("hunter2", 2e12), ("", 2e9)])
def test_a_wrong_answer_is_explained_and_not_shown(answer):
    with pytest.raises(DriftlineError, match="seconds since the epoch") as caught:
        Cluster("127.0.0.1", {}, lambda: answer)
    assert "hunter2" not in str(caught.value)


def test_settings_that_would_ignore_the_provider_are_refused():
    with pytest.raises(BadInputError, match="SASL_SSL with PLAIN"):
        Cluster("127.0.0.1", {"sasl.mechanism": "PLAIN"}, lambda: ("token", time.time() + 900))


def test_a_token_is_renewed_at_half_its_life_and_outlasts_an_outage_of_its_provider():
    now, answers = 0, [("first", 100), ("second", 150)]
    token = SharedToken(lambda: answers.pop(0), lambda: now)
    for now, expected in ((0, "first"), (49, "first"), (50, "second"), (149, "second")):
        assert token.get()[0] == expected, now
    now = 150
    with pytest.raises(KafkaException, match="token provider failed: IndexError"):
        token.get()
