import subprocess
import sys

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from driftline.models.errors import BadInputError
from driftline.pipeline.core.offline import run_offline
from driftline.schemas.codec import Codec
from driftline.schemas.mapping import FieldMapping
from tests.pipeline.core.driver import new_task
from tests.schemas.support import NEW_YEAR, decode, named, reasons, schema_file

MONEY = 'syntax = "proto3"; package shop; message Price { int64 cents = 1; }'
ORDER = """
syntax = "proto3";
package shop;
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
import "shop/money.proto";

message Order {
  enum Channel { WEB = 0; STORE = 1; }
  string id = 1;
  int64 items = 2;
  bool gift = 3;
  Channel channel = 4;
  optional double tip = 5;
  Price price = 6;
  repeated float scores = 7;
  map<int32, Price> fees = 8;
  oneof payer { string card = 9; uint32 account = 10; }
  google.protobuf.Timestamp at = 11;
  google.protobuf.Int32Value age = 12;
  google.protobuf.Struct extra = 13;
  Order parent = 14;
  message Verdict { bool label = 1; }
}
"""
FRAME = b"\0\0\0\0\7"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The schema as .proto text, and as the descriptor set that protoc makes of it."""
    root = tmp_path_factory.mktemp("protos")
    (root / "shop").mkdir()
    schema_file(root / "shop", MONEY, "money.proto")
    text = schema_file(root / "shop", ORDER, "order.proto")
    flags = ["-I.", "--include_imports", "--descriptor_set_out=order.desc", "shop/order.proto"]
    subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags], cwd=root, check=True)
    return {"text": text, "descriptors": root / "order.desc"}


@pytest.fixture(scope="module")
def order(files):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(files["descriptors"].read_bytes()).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))


def reading(path, **flags):
    mapping = FieldMapping(features_schema=(path,), labels_schema=(path,), **flags)
    return Codec("json", mapping, keep_texts=True)


@pytest.mark.parametrize("form", ["text", "descriptors"])
def test_every_kind_of_field_and_the_defaults_of_absent_ones(files, order, form):
    full = order(
        id="a",
        items=2**40,
        gift=True,
        channel="STORE",
        tip=0,
        price={"cents": 5},
        scores=[0.5, 2],
        fees={3: {"cents": 1}},
        account=0,
        at={"seconds": NEW_YEAR // 1000, "nanos": 5_000_000},
        age={"value": 0},
        extra={"tags": ["new", 1]},
        parent={"channel": 7},
    )
    messages = [full.SerializeToString(), FRAME + b"\0" + order(id="b").SerializeToString()]
    batch, _ = decode(reading(files[form]), "features", messages)
    defaults = {"items": 0, "gift": 0, "channel": "WEB"}
    assert batch.ids == ["a", "b"]
    assert named(batch.rows) == [
        {
            "items": 2**40,
            "gift": 1,
            "channel": "STORE",
            "tip": 0,
            "price.cents": 5,
            "scores.0": 0.5,
            "scores.1": 2,
        }
        | {
            "fees.3.cents": 1,
            "account": 0,
            "at": NEW_YEAR + 5,
            "age": 0,
            "extra.tags.0": "new",
            "extra.tags.1": 1,
        }
        | {"parent.items": 0, "parent.gift": 0, "parent.channel": "7"},
        defaults,
    ]


def test_the_type_is_chosen_by_indexes_or_by_name_and_a_message_may_have_no_bytes(files, order):
    # Two indexes: Order, and then its second nested type, since the entry of the map is the first.
    indexes, true = b"\4\0\2", order.Verdict(label=True).SerializeToString()
    codec = reading(files["descriptors"], id_field="@key")
    values, headers = [FRAME + indexes + true, b""], [None, [("__value_schema_id", FRAME + indexes)]]
    assert decode(codec, "labels", values, [b"r"] * 2, headers)[0].labels == ["true", "false"]
    codec = reading(files["descriptors"], id_field="@key", labels_message="Order.Verdict")
    assert decode(codec, "labels", [true, b""], [b"r"] * 2)[0].labels == ["true", "false"]


def test_damaged_messages_are_dead_letters(files, order):
    good, deep = order(id="a").SerializeToString(), order(id="a")
    inner = deep
    for _ in range(40):
        inner = inner.parent
    inner.items = 1
    messages = [good[:-1], b"\xff" * 20, FRAME, FRAME + b"\2\x10" + good, deep.SerializeToString(), good]
    batch, rejections = decode(reading(files["descriptors"]), "features", messages)
    assert reasons(rejections) == ["malformed", "malformed", "malformed", "unknown_schema", "over_limit"]
    assert batch.ids == ["a"]


def test_without_its_schema_the_advice_names_protobuf(order):
    codec, message = Codec("json", FieldMapping(include=("*",))), order(id="a").SerializeToString()
    for rejection in decode(codec, "features", [FRAME + b"\0" + message, message])[1]:
        assert "Protobuf" in rejection.detail and "--features-schema" in rejection.detail


def test_a_file_that_cannot_be_used_is_named_with_the_cause(files, tmp_path):
    with pytest.raises(BadInputError, match=r"bad\.proto.*Expected"):
        reading(schema_file(tmp_path, "message {", "bad.proto"))
    with pytest.raises(BadInputError, match="no message 'Refund', only Order"):
        reading(files["descriptors"], features_message="Refund")
    alone = descriptor_pb2.FileDescriptorSet.FromString(files["descriptors"].read_bytes())
    del alone.file[:-1]
    (tmp_path / "alone.pb").write_bytes(alone.SerializeToString())
    with pytest.raises(BadInputError, match=r"shop/money\.proto: give protoc --include_imports"):
        reading(tmp_path / "alone.pb")


def test_a_message_is_not_read_as_another_type(files, order):
    verdict = order.Verdict(label=True).SerializeToString()
    named_type = reading(files["descriptors"], id_field="@key", features_message="Order")
    assert reasons(decode(named_type, "features", [FRAME + b"\4\0\2" + verdict], [b"r"])[1]) == [
        "unknown_schema"
    ]
    # As when the type was the first of an older version of the file.
    (rejection,) = decode(
        reading(files["descriptors"], id_field="@key"), "features", [FRAME + b"\0" + verdict], [b"r"]
    )[1]
    assert rejection.reason == "unknown_schema" and "--schema-registry-url" in rejection.detail


def test_on_one_topic_a_default_is_a_label_only_in_an_ids_later_record(files, order):
    mapping = FieldMapping(features_schema=(files["descriptors"],), label_field="gift")
    codec = Codec("json", mapping, one_topic=True)
    records = [order(id="a"), order(id="b"), order(id="c"), order(id="a", gift=True), order(id="b")]
    messages = [record.SerializeToString() for record in records]
    task = new_task(skip_repeats=True)
    batches = [decode(codec, role, messages)[0] for role in ("features", "labels")]
    list(run_offline(task, [batches]))
    status = task.status()
    assert (status.labels["joined"], status.labels["conflict"], status.pending_rows) == (2, 0, 1)
    assert sorted(task.learner.classes) == ["false", "true"]


def test_protobufs_json_gives_the_features_of_the_binary_message(tmp_path):
    text = 'syntax = "proto3"; message A { string id = 1; int64 item_count = 2; bool is_gift = 3; }'
    codec = reading(schema_file(tmp_path, text, "a.proto"))
    messages = [b"\x0a\1r\x10\5", b'{"id": "r", "itemCount": "5"}', b' {"id": "r", "item_count": 5}']
    assert named(decode(codec, "features", messages)[0].rows) == [{"item_count": 5, "is_gift": 0}] * 3
    assert reasons(decode(codec, "features", [b'{"id": "r", "itemCount": "x"}'])[1]) == ["invalid"]


def test_without_a_registry_a_type_that_has_moved_is_not_read_as_the_one_now_in_its_place(tmp_path):
    """The first version had Order and then Refund, whose fields fit an Order."""
    text = 'syntax = "proto3"; message Coupon { int64 id = 1; string code = 2; }'
    path = schema_file(tmp_path, text + "message Order { int64 id = 1; double amount = 2; }", "v2.proto")
    v1, v2, first, second, body = (
        b"\0\0\0\0\1",
        b"\0\0\0\0\2",
        b"\0",
        b"\2\2",
        b"\x08\7\x11" + bytes(7) + b"@",
    )
    refund, old_order, order = v1 + second + body, v1 + first + body, v2 + second + body
    (rejection,) = decode(reading(path), "features", [refund])[1]
    assert "--features-message" in rejection.detail and "--schema-registry-url" in rejection.detail
    batch, rejections = decode(
        reading(path, features_message="Order"), "features", [refund, old_order, order]
    )
    assert named(batch.rows) == [{"amount": 2}] and [one.index for one in rejections] == [0, 1]
    assert reasons(rejections) == ["unknown_schema"] * 2
