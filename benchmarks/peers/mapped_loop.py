"""Decodes a user's own records of both topics and writes a constant prediction, with no model or transactions."""

import json
import sys
from io import BytesIO
from pathlib import Path
from typing import Any

import avro_io
import fastavro
import orjson
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

PROBABILITIES = {"on time": 0.5, "late": 0.5}
CONSTANT = {
    "prediction": "on time",
    "probabilities": PROBABILITIES,
    "model_version": 0,
    "event_time": 0,
    "partition": 0,
    "model_id": "peer",
}


def avro_reader(schema_file: str) -> Any:
    schema = fastavro.parse_schema(json.loads(Path(schema_file).read_text()))
    return lambda value: fastavro.schemaless_reader(BytesIO(value[5:]), schema)


def main(address: str, features: str, labels: str, predictions: str, rows: str, *schema_files: str) -> None:
    read_row, read_label = map(avro_reader, schema_files) if schema_files else (orjson.loads, orjson.loads)
    settings = {"bootstrap.servers": address, "group.id": predictions, "fetch.queue.backoff.ms": 10}
    consumer, label_consumer = Consumer(settings), Consumer(settings)
    producer = Producer({"bootstrap.servers": address, "linger.ms": 100, "delivery.report.only.error": True})
    consumer.assign([TopicPartition(features, 0, OFFSET_BEGINNING)])
    label_consumer.assign([TopicPartition(labels, 0, OFFSET_BEGINNING)])
    left = int(rows)
    while left:
        messages = consumer.consume(min(left, 5_000), 1)
        for message in messages:
            record = read_row(message.value())
            row_id = record.get("leg", record)["id"]
            if schema_files:
                producer.produce(predictions, avro_io.prediction(row_id, PROBABILITIES), row_id)
            else:
                producer.produce(predictions, orjson.dumps({"id": row_id, **CONSTANT}), row_id)
        for message in label_consumer.consume(len(messages), 1):
            read_label(message.value())
        producer.poll(0)
        left -= len(messages)
    producer.flush()


main(*sys.argv[1:])
