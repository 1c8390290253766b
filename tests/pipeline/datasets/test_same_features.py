"""A record gives the same features in every format, from a topic, a file, HTTP or a Python caller."""

import csv
import json
from base64 import b64encode
from decimal import Decimal
from unittest.mock import patch

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from hypothesis import given, settings
from hypothesis import strategies as st

from driftline.models import SGDMLP
from driftline.pipeline.datasets.arrivals import open_arrivals
from driftline.pipeline.datasets.settings import SourceSettings
from driftline.pipeline.scoring.scorer import Scorer
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.protobuf import descriptors
from driftline.schemas.records.reader import RowReader
from tests.pipeline.scoring.test_server import serving
from tests.schemas.support import avro, cells, cells_of, decode, record_schema, schema_file

MAPPING = {"exclude": ("card.holder",), "categorical": ("mcc",)}
CENTS = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
AVRO = record_schema(
    id="string",
    price=["null", CENTS],
    mcc=["null", "long"],
    gift=["null", "boolean"],
    card=["null", record_schema("Card", country=["null", "string"], holder="string")],
    scores={"type": "array", "items": "double"},
    note=["null", "string"],
    tags={"type": "array", "items": "string"},
    label="string",
)
PROTO = """
syntax = "proto3";
import "google/type/decimal.proto";
message Order {
  message Card { string country = 1; string holder = 2; }
  string id = 1;
  google.type.Decimal price = 2;
  optional int64 mcc = 3;
  optional bool gift = 4;
  Card card = 5;
  repeated double scores = 6;
  string label = 7;
  optional string note = 8;
  repeated string tags = 9;
}
"""
ARROW = pa.schema(
    {
        "id": pa.string(),
        "price": pa.decimal128(9, 2),
        "mcc": pa.int64(),
        "gift": pa.bool_(),
        "card": pa.struct({"country": pa.string(), "holder": pa.string()}),
        "scores": pa.list_(pa.float64()),
        "note": pa.string(),
        "tags": pa.list_(pa.string()),
        "label": pa.string(),
    }
)
CONNECT = {
    "type": "struct",
    "fields": [
        {"field": "price", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    ],
}

_countries = st.none() | st.sampled_from(["DE", 'é, "x"', "", "?"])
_orders = st.fixed_dictionaries(
    {
        "price": st.none() | st.integers(-(10**8), 10**8).map(lambda cents: Decimal(cents).scaleb(-2)),
        "mcc": st.none() | st.integers(0, 9999),
        "gift": st.none() | st.booleans(),
        "card": st.none() | st.fixed_dictionaries({"country": _countries, "holder": st.just("Ada")}),
        "scores": st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=2),
        "note": st.none() | st.sampled_from(["Late, and TORN", "torn", "退款了", ""]),
        "tags": st.lists(st.sampled_from(["new", "Two words", ""]), max_size=3),
    }
)
_FULL = {
    "price": Decimal("0.10"),
    "mcc": 1,
    "gift": True,
    "card": {"country": "FR", "holder": "Bo"},
    "scores": [1.0],
    "note": "Left at the door",
    "tags": ["gift"],
}


def features_of(order):
    country, mcc, price = (order["card"] or {}).get("country"), order["mcc"], order["price"]
    return {
        "price": None if price is None else float(price),
        "mcc": None if mcc is None else str(mcc),
        **{name: order[name] for name in ("gift", "note", "tags")},
        "card.country": None if country in ("", "?") else country,
        **{f"scores.{at}": score for at, score in enumerate(order["scores"])},
    }


def with_price(order, convert):
    return order | {"price": None if order["price"] is None else convert(order["price"])}


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    """For each format of a topic, its codec and how a producer writes an order."""
    folder = tmp_path_factory.mktemp("schemas")
    files, pool = (
        descriptors.from_file(schema_file(folder, PROTO, "order.proto")),
        descriptor_pool.DescriptorPool(),
    )
    for file in files.values():
        pool.Add(file)
    (folder / "order.desc").write_bytes(
        descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString()
    )
    message = message_factory.GetMessageClass(pool.FindMessageTypeByName("Order"))

    def codec(*schema):
        return Codec("json", FieldMapping(**MAPPING, features_schema=schema))

    def envelope(order):
        payload = with_price(
            order, lambda price: b64encode(int(price * 100).to_bytes(5, signed=True)).decode()
        )
        return json.dumps({"schema": CONNECT, "payload": payload}).encode()

    return {
        "JSON": (codec(), lambda order: json.dumps(with_price(order, float)).encode()),
        "Connect": (codec(), envelope),
        "Avro": (codec(schema_file(folder, AVRO)), lambda order: avro(AVRO, order)),
        "Protobuf": (
            codec(folder / "order.desc"),
            lambda order: message(
                **with_price(order, lambda price: {"value": str(price)})
            ).SerializeToString(),
        ),
    }


def write_files(folder, orders):
    (folder / "orders.jsonl").write_text("".join(json.dumps(with_price(one, float)) + "\n" for one in orders))
    with (folder / "orders.avro").open("wb") as file:
        fastavro.writer(file, AVRO, orders)
    pyarrow.parquet.write_table(pa.Table.from_pylist(orders, ARROW), folder / "orders.parquet")
    with (folder / "orders.csv").open("w", newline="", encoding="utf-8") as file:
        names = ["id", "price", "mcc", "gift", "card.country", "card.holder", "scores.0", "scores.1"]
        names += ["note", "label"]
        writer = csv.DictWriter(file, names, extrasaction="ignore")
        writer.writeheader()
        for order in orders:
            card = {f"card.{name}": value for name, value in (order["card"] or {}).items()}
            writer.writerow(features_of(order) | order | card)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    """Posts orders to a replica, and gives the rows that reach its model."""

    def post(orders):
        with patch.object(Scorer, "_predict", autospec=True, side_effect=Scorer._predict) as predict:
            client.predict([with_price(order, float) for order in orders])
        return [row for call in predict.call_args_list for row in cells(call.args[3].rows)]

    learner, selection = SGDMLP().partial_fit([{"price": 1}], ["ok"]), FieldMapping(**MAPPING).selection
    with serving(tmp_path_factory.mktemp("score") / "model", [learner], selection) as client:
        yield post


@settings(max_examples=30)
@given(st.lists(_orders, max_size=4), st.sampled_from([1, 32]))
def test_every_format_gives_the_same_features(topics, post, tmp_path_factory, drawn, copies):
    orders = [{"id": f"r{at}", **order, "label": "ok"} for at, order in enumerate([_FULL, *drawn] * copies)]
    mapping = FieldMapping(**MAPPING)
    read = {"Python": cells(RowReader(mapping.selection).rows(orders)), "HTTP": post(orders)}
    for name, (codec, write) in topics.items():
        read[name] = cells(decode(codec, "features", list(map(write, orders)))[0].rows)
    for path in write_files(tmp_path_factory.mktemp("files"), orders):
        arrivals = open_arrivals(SourceSettings(str(path), mapping=mapping))
        read[path.name] = [row for arrival in arrivals for row in cells(arrival.features.rows)]
    assert read.pop("orders.csv") == cells_of(*(features_of(order | {"tags": []}) for order in orders))
    expected = cells_of(*map(features_of, orders))
    assert [name for name, rows in read.items() if rows != expected] == []
