import json
import re

import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.tools.check.joins import ids_look_different
from driftline.pipeline.kafka.topics.names import ensure_topic

START, MINUTE = 1_772_355_600_000, 60_000
IDS = range(1_000, 1_150)


def row(number, **changes):
    shop = {"name": ["grocer", "\x1b[2J"][number % 2]}
    time = START + (number - IDS[0]) * MINUTE
    return {"id": number, "event_time": time, "amount": number % 7 + 0.5, "shop": shop, "note": "x"} | changes


def label(number, **changes):
    time = row(number)["event_time"] + 5 * MINUTE
    return {"id": number, "event_time": time, "label": ["ok", "fraud"][number % 3 == 0]} | changes


ROWS, LABELS = list(map(row, IDS)), list(map(label, IDS))


@pytest.fixture(scope="module")
def cluster(broker):
    return Cluster(broker)


@pytest.fixture
def write(cluster, stream):
    def write(role, values, partitions=1, key=lambda value: None, partition=lambda value: 0):
        ensure_topic(cluster, f"{stream}.{role}", partitions=partitions, create=True)
        producer = cluster.producer({})
        for value in values:
            data = value if value is None or isinstance(value, bytes) else json.dumps(value)
            producer.produce(f"{stream}.{role}", data, key(value), partition(value))
        assert producer.flush(30) == 0

    return write


@pytest.fixture
def check(broker, stream):
    def check(*flags, status=0):
        """What it prints, with each run of spaces and line ends as one space."""
        given = ["--bootstrap-servers", broker, "--stream", stream, "--format", "json", "--exclude", "note"]
        result = CliRunner().invoke(main, ["check", *given, *map(str, flags)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return " ".join(result.output.split())

    return check


def test_it_shows_how_each_field_is_read_and_writes_nothing(write, check, cluster, stream):
    write("features", [*ROWS, None])
    write("labels", [*LABELS[:100], label(7)])
    output = check()
    assert "150 usable, 1 tombstone id id: '1000', '1001', '1002'" in output
    assert "time event_time: 2026-03-01T09:00:00Z to 2026-03-01T11:29:00Z" in output
    assert (
        "amount number 100% 0.5 to 6.5, median 3.5 shop.name category 100% 2 different: 'grocer' (50%)"
        in output
    )
    assert "Not features: id, event_time, note" in output
    assert "100 of 101 labels find their row" in output and "median 5m" in output
    assert output.endswith("serve would learn from these topics.") and "\x1b" not in output
    topics = [name for name in cluster.admin().list_topics(timeout=30).topics if name.startswith(stream)]
    groups = [group.group_id for group in cluster.admin().list_consumer_groups().result().valid]
    assert len(topics) == 2 and not any(group.startswith(stream) for group in groups)


@pytest.mark.parametrize(
    ("rows", "labels", "said", "remedy"),
    [
        (
            ROWS,
            [label(n, event_time=START + 3_000 * MINUTE) for n in IDS],
            "--join-window 3d",
            ["--join-window", "3d"],
        ),
        (ROWS, [label(n, label="fraud") for n in IDS], "--default-label", ["--default-label", "ok"]),
        (
            ROWS,
            [{"id": n, "event_time": START} if n % 3 else label(n) for n in IDS],
            "--missing-label",
            ["--missing-label", "ok"],
        ),
        (
            [row(n, id=f"e{n}", order=n) for n in IDS],
            LABELS,
            "--id-field order --label-id-field id",
            ["--id-field", "order", "--label-id-field", "id"],
        ),
        ([b"junk"] * 100 + ROWS, LABELS, "100 in a row stop the service", ["--max-bad-run", 0]),
    ],
    ids=["late", "one class", "omitted label", "other id", "bad run"],
)
def test_the_remedy_that_it_names_works(write, check, rows, labels, said, remedy):
    write("features", rows)
    write("labels", labels)
    assert said in check(status=2)
    assert "150 of 150 labels" in check(*remedy)


def test_binary_keys_are_recognised(write, check):
    write("features", ROWS, key=lambda value: value["id"].to_bytes(8))
    write("labels", LABELS)
    output = check("--id-field", "@key", "--label-id-field", "id", status=2)
    assert "'00000000000003e8'" in output and "--id-field @key:int" in output


@pytest.mark.parametrize("label_partitions", [3, 2])
def test_topics_that_are_partitioned_differently_join_unless_each_partition_is_apart(
    write, check, label_partitions
):
    write("features", ROWS, 3, partition=lambda value: value["id"] % 3)
    write("labels", LABELS, label_partitions, partition=lambda value: value["id"] % 2)
    assert "150 of 150 labels" in check()
    assert "--repartition 3" in check("--separate-models", status=2)
    assert "150 of 150 labels" in check("--shared-model", "--repartition", 3)


def test_what_would_spoil_the_learning_is_a_warning(write, check):
    write("features", [row(n, amount=f"{n}.5", trace=f"t-{n}", created=START + n) for n in IDS])
    write("labels", [*LABELS, *(label(n, label="Fraud") for n in IDS[:20])])
    output = check("--positive-label", "yes")
    for said in (
        "'amount' holds numbers in quotes",
        "'trace', 'created' look like ids",
        "differ only in case",
        "'yes'",
    ):
        assert said in output
    assert "20 labels contradict" in output and "--label-settle" in output
    assert "20 corrected" in check("--label-settle", "1m")


def test_one_topic_can_be_both_inputs(write, check, stream):
    write("features", [row(n, label=known) for n in IDS for known in (None, "ab"[n % 2])])
    assert f"{stream}.labels does not exist" in check(status=2)
    assert "150 usable, 150 unlabelled" in check("--labels-topic", f"{stream}.features")


def test_samples_of_different_periods_prove_nothing(write, check):
    write("features", ROWS)
    write("labels", LABELS[100:])
    assert "No join could be confirmed" in check("--sample", 30)
    assert "30 of 30 labels" in check("--sample", 30, "--start-at", "latest")
    assert "has no messages" in check("--start-at", "2200-01-01", status=2)


@pytest.mark.parametrize(
    ("row_ids", "label_ids", "different"),
    [
        (["order-17", "order-18"], ["order-902"], False),
        (["a3f", "09c", "b7e"], ["c0a"], False),
        (["order-17", "order-18"], ["pay-1234"], True),
        (["order-1", "order-2"], ["123456"], True),
        (["17", "18"], ["17000000"], True),
    ],
)
def test_ids_of_different_kinds_are_told_apart(row_ids, label_ids, different):
    assert ids_look_different(row_ids, label_ids) == different


def test_ids_that_are_numbers_and_labels_that_are_quantities_are_named_with_their_flags(write, check):
    write(
        "features",
        [row(number, cardId=number % 40, pan=4 * 10**15 + number % 30, cents=number % 50) for number in IDS],
    )
    write("labels", [label(number, label=number % 40 / 4) for number in IDS])
    said = check(status=2)
    assert "The numbers in 'cardId', 'pan' look like ids" in said and "--categorical" in said
    assert "The labels in 'label' are continuous" in said


def test_entities_are_suggested_and_their_features_listed(write, check):
    write("features", [row(number, card=number % 60) for number in IDS])
    write("labels", LABELS)
    assert "add --entity card" in check()
    said = check("--entity", "card")
    assert "card: rows in the last hour" in said and "card category" in said and "Warning" not in said
    assert "--entity 'cart' is no feature" in check("--entity", "cart", status=2)


def test_it_works_out_the_storage_from_the_rate_and_the_window(write, check):
    write("features", [row(number, event_time=START + 10 * number) for number in range(1_000)])
    write("labels", [label(number, event_time=START + 10 * number + 50) for number in range(1_000)])
    prompt = check("--join-window", "10m")
    assert "at 100 rows a second" in prompt and "5 waiting rows" in prompt and "fits in memory" in prompt
    month = ["--join-window", "30d", "--default-label", "ok"]
    rows, disk, kafka = re.search(
        r"held ([\d,]+) waiting.*disk about (\S+) GB.*Kafka about (\S+) GB", check(*month)
    ).groups()
    assert int(rows.replace(",", "")) == pytest.approx(100 * 30 * 86_400, rel=0.01)
    assert 30 < float(kafka) < float(disk) < 150
    assert re.search(r"lets about [4-6](\.\d)?% of the rows", check(*month, "--max-state-bytes", "10GB"))
