"""Users' own records through `serve` on real Kafka: docs/data.md's recipes, and a real schema registry."""

import json
import logging
import re
import subprocess
import sys
import threading
import tomllib
from base64 import b64encode
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import NOW, Rig
from tests.schemas.apicurio.server import running_apicurio
from tests.schemas.registry_stand_in import RegistryStandIn
from tests.schemas.support import record_schema
from tests.support import ROOT, eventually

PAGE = (ROOT / "docs" / "data.md").read_text()
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
AMOUNTS = np.random.default_rng(0).choice([20, 900], 120) + np.arange(120) / 4
ORDERS = [
    SimpleNamespace(id=1000 + number, amount=amount, fraud=amount > 500, time=NOW + 60_000 * number)
    for number, amount in enumerate(AMOUNTS.tolist())
]


def documented(heading, language):
    """The first block of a language under a heading of the page."""
    return re.search(rf"^#+ {heading}\n.*?```{language}\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE)[1]


class Stream(Rig):
    """Runs commands in this process, with a config file whose topics are this test's own."""

    def configure(self, text):
        settings = tomllib.loads(text)
        self.config = self.logs / "stream.toml"
        self.config.write_text(text)
        is_one_topic = settings.get("features-topic", "one") == settings.get("labels-topic", "another")
        labels = self.topics.features if is_one_topic else self.topics.labels
        self.flags += [
            "--config",
            self.config,
            "--features-topic",
            self.topics.features,
            "--labels-topic",
            labels,
        ]

    def produce(self, role, records):
        """Each record is the keywords of a call to `produce`. A value that is a dict goes as JSON."""
        self.create(role, retention_ms="-1")
        producer = self.cluster.producer({})
        for record in records:
            value = record["value"]
            encoded = json.dumps(value) if isinstance(value, dict) else value
            producer.produce(getattr(self.topics, role), **record | {"value": encoded})
        assert producer.flush(60) == 0

    def command(self, *arguments):
        done = CliRunner().invoke(main, list(map(str, (*arguments, *self.flags))), catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        return done

    def served(self, *flags):
        return self.command("serve", "--stop-at-end", "--metrics-port=0", "--learner=kalman", *flags)

    def predictions(self, *flags):
        lines = self.command("tail", "predictions", "--from-beginning", "--stop-at-end", *flags).stdout
        return [json.loads(line) for line in lines.splitlines()]


@pytest.fixture
def stream(broker, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    return Stream(broker, tmp_path)


@pytest.fixture(scope="module")
def apicurio():
    with running_apicurio() as url:
        yield url


def assert_learned(predictions, fraud="true"):
    """Each order is predicted once, and the later ones rightly."""
    assert [one["id"] for one in predictions] == [str(order.id) for order in ORDERS]
    assert predictions[-1]["model_version"] >= len(ORDERS) - 2
    right = [
        (one["prediction"] == fraud) == order.fraud for one, order in zip(predictions, ORDERS, strict=True)
    ]
    assert np.mean(right[-60:]) > 0.9


def protobuf_class(text, name, folder):
    (folder / "order.proto").write_text(text)
    flags = ["-I.", "--include_imports", "--descriptor_set_out=order.desc", "order.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=folder, check=True)
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString((folder / "order.desc").read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def test_the_debezium_recipe(stream):
    amount = {"field": "amount", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    row = {"type": "struct", "fields": [amount | {"parameters": {"scale": "2"}}]}
    schema = {"type": "struct", "fields": [row | {"field": "before"}, row | {"field": "after"}]}

    def change(op, order, status, delay):
        cents = b64encode(round(order.amount * 100).to_bytes(3)).decode()
        image = {"id": order.id, "amount": cents, "status": status, "updated_at": order.time + delay}
        images = {"before": image, "after": None} if op == "d" else {"before": None, "after": image}
        payload = {**images, "op": op, "source": {"ts_ms": order.time + delay}}
        return {"key": str(order.id), "value": {"schema": schema, "payload": payload}}

    records = []
    for order in ORDERS:
        records += [change("c", order, None, 0), change("u", order, "fraud" if order.fraud else "ok", 1000)]
    for order in ORDERS:
        records += [change("d", order, "ok", 10**7), {"key": str(order.id), "value": None}]
    stream.configure(documented("Debezium and Kafka Connect", "toml"))
    stream.produce("features", records)
    assert "after.amount" in stream.command("check").stdout
    summary = stream.served().stdout
    assert_learned(stream.predictions(), fraud="fraud")
    assert "120 skipped (delete)" in summary and "120 skipped (tombstone)" in summary
    assert not stream.messages("dead_letters")


def test_the_protobuf_recipe(stream, tmp_path):
    order_type = protobuf_class(documented("Protobuf", "proto"), "shop.Order", tmp_path)
    rows, labels = [], []
    for order in ORDERS:
        message = order_type(id=order.id, amount=order.amount, placed={"seconds": order.time // 1000})
        rows.append({"key": str(order.id), "value": message.SerializeToString()})
        verdict = {"orderId": str(order.id)} | ({"isFraud": True} if order.fraud else {})
        labels.append({"key": str(order.id), "value": verdict, "timestamp": order.time + 1000})
    stream.configure(documented("Protobuf", "toml"))
    stream.produce("features", rows)
    stream.produce("labels", labels)
    stream.served()
    assert_learned(stream.predictions())


def test_the_cloudevents_recipe_whose_context_and_trace_survive_repartitioning(stream):
    def event(order, delay, data, **more):
        time = datetime.fromtimestamp((order.time + delay) / 1000, UTC).isoformat()
        return {
            "key": "shop-1",
            "value": data,
            "headers": {"ce_subject": str(order.id), "ce_time": time, **more},
        }

    stream.configure(documented("CloudEvents", "toml"))
    traces = [f"00-{order.id:032x}-b7ad6b7169203331-01" for order in ORDERS]
    stream.produce(
        "features",
        [
            event(one, 0, {"amount": one.amount}, traceparent=trace)
            for one, trace in zip(ORDERS, traces, strict=True)
        ],
    )
    stream.produce("labels", [event(order, 1000, {"fraud": order.fraud}) for order in ORDERS])
    stream.served()
    predictions = stream.predictions()
    assert_learned(predictions)
    assert [one["context"] for one in predictions] == [{"amount": order.amount} for order in ORDERS]
    assert [one.headers() for one in stream.messages("predictions")] == [
        [("traceparent", one.encode())] for one in traces
    ]


def test_integer_keys_and_times_in_seconds_and_in_text(stream):
    stream.configure('format = "JSON"\nid-field = "@key:int"\nlabel-id-field = "id"\nrepartition = 1')
    rows, labels = [], []
    for order in ORDERS:
        rows.append(
            {"key": order.id.to_bytes(8), "value": {"x": order.amount, "event_time": order.time // 1000}}
        )
        time = f"{datetime.fromtimestamp(order.time / 1000 + 1, UTC):%d %b %Y %H:%M:%S} UTC"
        labels.append(
            {"key": str(order.id), "value": {"id": order.id, "label": order.fraud, "event_time": time}}
        )
    stream.produce("features", rows)
    stream.produce("labels", labels)
    stream.served()
    assert_learned(stream.predictions())


@pytest.mark.parametrize("features_format", ["avro", "json", "protobuf"])
def test_confluents_serializers_through_a_real_registry(stream, apicurio, features_format, tmp_path):
    client = SchemaRegistryClient({"url": apicurio})
    make_row = dict
    if features_format == "avro":
        schema = record_schema("Order", id="long", amount="double")
        serializer = AvroSerializer(client, json.dumps(schema), conf=BY_TOPIC)
    elif features_format == "json":
        schema = {"title": "Order", "type": "object", "properties": {"amount": {"type": "number"}}}
        serializer = JSONSerializer(json.dumps(schema), client, conf=BY_TOPIC)
    else:
        text = 'syntax = "proto3"; message Other {} message Order { int64 id = 1; double amount = 2; }'
        make_row = protobuf_class(text, "Order", tmp_path)
        serializer = ProtobufSerializer(make_row, client, BY_TOPIC)
    label_schema = json.dumps(record_schema("Verdict", id="long", label="boolean"))
    inputs = {
        "features": (serializer, lambda order: make_row(id=order.id, amount=order.amount)),
        "labels": (
            AvroSerializer(client, label_schema, conf=BY_TOPIC),
            lambda one: {"id": one.id, "label": one.fraud},
        ),
    }
    for delay, (role, (serialize, make)) in enumerate(inputs.items()):
        context = SerializationContext(getattr(stream.topics, role), MessageField.VALUE)
        records = [{"value": serialize(make(one), context), "timestamp": one.time + delay} for one in ORDERS]
        stream.produce(role, records)
    stream.configure(f'schema-registry-url = "{apicurio}"\ninclude = ["*"]\npass-through = ["amount"]')
    stream.served()

    deserialize = AvroDeserializer(SchemaRegistryClient({"url": apicurio}), conf=BY_TOPIC)
    context = SerializationContext(stream.topics.predictions, MessageField.VALUE)
    predictions = [deserialize(message.value(), context) for message in stream.messages("predictions")]
    assert_learned(predictions)
    assert predictions[0]["context"] == {"amount": ORDERS[0].amount}


def test_own_messages_through_a_real_registry(stream, apicurio):
    stream.configure(f'schema-registry-url = "{apicurio}"')
    stream.command("replay", "sea", "--limit=100")
    stream.served()
    assert [one["model_version"] for one in stream.predictions()] == list(range(100))
    deserialize = AvroDeserializer(SchemaRegistryClient({"url": apicurio}), conf=BY_TOPIC)
    for role in ("features", "labels", "predictions"):
        context = SerializationContext(getattr(stream.topics, role), MessageField.VALUE)
        record = deserialize(stream.messages(role)[0].value(), context)
        assert record["id"] == "r0"
        if role == "predictions":
            assert record["context"] is None
        else:
            assert "context" not in record


def test_a_registry_that_is_down_at_first(stream):
    with RegistryStandIn() as registry:
        stream.configure(f'schema-registry-url = "{registry.url}"')
        stream.command("replay", "sea", "--limit=100")
        registry.status, registry.requests = 503, 0

        def recover():
            eventually(lambda: registry.requests > 1, seconds=240)
            registry.status = None

        threading.Thread(target=recover, daemon=True).start()
        assert "HTTP 503" in stream.served().stderr
        assert [one["model_version"] for one in stream.predictions()] == list(range(100))


def test_evaluate_with_no_source_reads_the_topics_in_order_of_time_and_writes_nothing(stream, tmp_path):
    proto = documented("Protobuf", "proto")
    order = protobuf_class(proto, "shop.Order", tmp_path)
    stream.configure(documented("Protobuf", "toml") + 'label-time-field = "at"')
    rows = (order(id=one.id, amount=one.amount, placed={"seconds": one.time // 1000}) for one in ORDERS[::-1])
    stream.produce("features", ({"value": row.SerializeToString()} for row in rows))
    labels = ({"orderId": one.id, "isFraud": one.fraud, "at": one.time + 1_000} for one in ORDERS)
    stream.produce("labels", ({"value": label} for label in labels))
    result = json.loads(stream.command("evaluate", "--learner=kalman", "--json").stdout)
    assert (result["rows"], result["label_outcomes"]["joined"]) == (len(ORDERS), len(ORDERS))
    assert result["accuracy"] > 0.9
    assert partition_count(stream.cluster, stream.topics.predictions) is None
