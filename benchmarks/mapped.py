"""`serve` on users' own records: flights as nested JSON and as registry Avro, beside a loop that only decodes."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from itertools import count, islice
from pathlib import Path
from typing import Any

import fastavro
import orjson
import pyarrow.parquet
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from benchmarks.harness import Figures, Process, Workspace, compare, ratio
from benchmarks.streams import Backlog
from tests.schemas.apicurio.server import running_apicurio

ROWS, WARM_UP_ROWS = 110_000, 10_000
_LOOP = Path(__file__).parent / "peers" / "mapped_loop.py"
_MAPPING = (
    *("--id-field", "leg.id", "--time-field", "leg.scheduled"),
    *("--label-id-field", "leg_id", "--label-field", "arrival.status", "--label-time-field", "arrival.at"),
)
_YEAR = 365 * 86_400_000
_TIME = {"type": "long", "logicalType": "timestamp-millis"}
_GROUPS: dict[str, dict[str, Any]] = {
    "airline": {"carrier": "string", "flight": "string", "tailnum": ["null", "string"]},
    "route": {"origin": "string", "dest": "string", "distance": "long"},
    "departure": {"weekday": "string", "hour": "double"},
    "weather": {
        name: ["null", "double"] for name in ("temp", "humid", "wind_speed", "precip", "pressure", "visib")
    },
}


def _record(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "record",
        "name": name.title(),
        "fields": [{"name": n, "type": t} for n, t in fields.items()],
    }


_SCHEMAS = {
    "features": _record(
        "flight",
        {
            name: _record(name, fields)
            for name, fields in ({"leg": {"id": "string", "scheduled": _TIME}} | _GROUPS).items()
        },
    ),
    "labels": _record(
        "outcome", {"leg_id": "string", "arrival": _record("arrival", {"status": "string", "at": _TIME})}
    ),
}


def _flights() -> Iterator[dict[str, Any]]:
    """The data set again and again, a year later each time."""
    table = pyarrow.parquet.read_table(Path(os.environ["DRIFTLINE_DATA_DIR"], "streams", "flights.parquet"))
    for name in ("time", "label_time"):
        table = table.set_column(table.column_names.index(name), name, table[name].cast("int64"))
    flights = table.to_pylist()
    for shift in count(0, _YEAR):
        for flight in flights:
            yield flight | {"time": flight["time"] + shift, "label_time": flight["label_time"] + shift}


def _filled(bench: Workspace, rows: int, encoders: dict[str, Callable[[Any], bytes]]) -> Backlog:
    backlog = Backlog(bench)
    producer = backlog.cluster.producer({"queue.buffering.max.messages": 2 * rows})
    labels = []
    for number, flight in enumerate(islice(_flights(), rows)):
        leg = f"leg-{number}"
        groups = {group: {name: flight[name] for name in fields} for group, fields in _GROUPS.items()}
        record = {"leg": {"id": leg, "scheduled": flight["time"]}, **groups}
        producer.produce(backlog.inputs.features, encoders["features"](record), leg)
        labels.append((flight["label_time"], leg, flight["label"]))
    for at, leg, status in sorted(labels):
        record = {"leg_id": leg, "arrival": {"status": status, "at": at}}
        producer.produce(backlog.inputs.labels, encoders["labels"](record), leg)
    producer.flush()
    return backlog


def _avro_encoder(registry_url: str, role: str) -> Callable[[Any], bytes]:
    client, schema = SchemaRegistryClient({"url": registry_url}), fastavro.parse_schema(_SCHEMAS[role])
    number = client.register_schema(f"flights-{role}", Schema(json.dumps(_SCHEMAS[role]), "AVRO"))

    def encode(record: Any) -> bytes:
        sink = BytesIO()
        fastavro.schemaless_writer(sink, schema, record)
        return b"\0" + number.to_bytes(4) + sink.getvalue()

    return encode


def _measured(backlogs: dict[int, Backlog], start: Callable[[Backlog, Any, int], Process]) -> Figures:
    """A short backlog stands for start-up, whose CPU time is taken off that of the long one."""
    seconds = {}
    for rows in (WARM_UP_ROWS, WARM_UP_ROWS, ROWS):  # the first run may have kernels to compile
        with backlogs[rows].fresh_outputs() as topics:
            before = os.times()
            start(backlogs[rows], topics, rows).wait()
            after = os.times()
        seconds[rows] = (
            after.children_user + after.children_system - before.children_user - before.children_system
        )
    return {"rows/CPU s": (ROWS - WARM_UP_ROWS) / (seconds[ROWS] - seconds[WARM_UP_ROWS])}


def _serve(flags: tuple[str, ...], backlog: Backlog, topics: Any, rows: int) -> Process:
    return backlog.serve(topics, "--stop-at-end", *_MAPPING, *flags)


def _loop(schema_files: list[Path], backlog: Backlog, topics: Any, rows: int) -> Process:
    names = topics.features, topics.labels, topics.predictions
    return Process([sys.executable, _LOOP, backlog.address, *names, rows, *schema_files])


def mapped(bench: Workspace) -> None:
    url = bench.enter_context(running_apicurio())
    schema_files = [bench.folder / f"flights-{role}.avsc" for role in _SCHEMAS]
    for path, schema in zip(schema_files, _SCHEMAS.values(), strict=True):
        path.write_text(json.dumps(schema))
    formats: dict[str, tuple[dict[str, Any], tuple[str, ...], list[Path]]] = {
        "JSON": (dict.fromkeys(_SCHEMAS, orjson.dumps), ("--format", "json"), []),
        "Avro": (
            {role: _avro_encoder(url, role) for role in _SCHEMAS},
            ("--schema-registry-url", url),
            schema_files,
        ),
    }
    for name, (encoders, flags, files) in formats.items():
        backlogs = {rows: _filled(bench, rows, encoders) for rows in (WARM_UP_ROWS, ROWS)}
        contenders = {
            f"serve, {name}": partial(_serve, flags),
            f"serve with sgd, {name}": partial(_serve, (*flags, "--learner", "sgd")),
            f"bare loop, {name}": partial(_loop, files),
        }
        medians = compare({title: partial(_measured, backlogs, start) for title, start in contenders.items()})
        for title in list(contenders)[:-1]:
            ratio(medians, "rows/CPU s", title, f"bare loop, {name}")
