import struct
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from confluent_kafka import TopicPartition

from driftline.models.errors import BadInputError
from driftline.models.storage.container import pack, unpack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.client.offsets import start_offsets
from driftline.pipeline.kafka.state import changelog
from driftline.pipeline.kafka.state.restore import StateError, StateReader
from driftline.pipeline.kafka.tools.reset import reset
from driftline.pipeline.kafka.tools.stored_stream import open_stream
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import label, row
from tests.support import eventually

DAY = 86_400_000


@pytest.fixture
def served(rig):
    """A stopped stream that has learned 5 labels, with 5 rows waiting."""
    rig.send("features", map(row, range(1, 11)))
    rig.send("labels", map(label, range(1, 6)))
    assert rig.serve().status.pending_rows == 5
    return rig


def assert_goes_on(rig, **settings):
    rig.send("labels", [label(number, 20) for number in range(6, 11)])
    status = rig.serve(**settings).status
    assert (status.model_version, status.pending_rows) == (10, 0)
    assert len(rig.messages("predictions")) == 10


def test_the_stored_learner_is_the_default_and_the_offsets_are_in_the_state(served):
    assert_goes_on(served, learner=LearnerChoice(), group_id=f"{served.group}.whose-offsets-expired")


def test_a_log_that_ends_in_an_abort(served):
    producer = served.cluster.producer({"transactional.id": f"{served.group}.aborted"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(served.topics.state, b"never committed", "manifest", 0)
    producer.flush(60)
    producer.abort_transaction(60)
    assert_goes_on(served)


def test_a_transaction_that_stays_open_is_named_and_waited_out(served, monkeypatch, caplog):
    monkeypatch.setattr("driftline.pipeline.kafka.state.topic._PATIENCE_SECONDS", 2)
    producer = served.cluster.producer({"transactional.id": f"{served.group}.hanging"})
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce(served.topics.state, b"undecided", "manifest", 0)
    producer.flush(60)
    with ThreadPoolExecutor() as pool:
        going_on = pool.submit(assert_goes_on, served)
        eventually(lambda: "a transaction is open at offset" in caplog.text)
        producer.abort_transaction(60)
        going_on.result()


@pytest.mark.soak
def test_the_state_topic_stays_small_and_restores_across_compacted_gaps(rig, monkeypatch):
    monkeypatch.setattr(changelog, "_LEAST_CHANGELOG_RECORDS", 1)
    monkeypatch.setattr(changelog, "_LEAST_RECORD_COST", 1 << 30)
    quick = {"segment_ms": "100", "delete_retention_ms": "100", "min_cleanable_dirty_ratio": "0.01"}
    rig.create("state", cleanup_policy="compact", **quick)
    with rig.serving() as service:
        for number in range(1, 26):
            rig.send("features", [row(number)])
            eventually(lambda number=number: service.total("predictions") == number)
    written = rig.messages("state")[-1].offset()

    def is_compacted():
        rig.write_state({b"0/0/0": None})  # a segment is closed only when another record comes
        return len([message for message in rig.messages("state") if message.value()]) == len(rig.state())

    eventually(is_compacted)
    pages = StateReader(rig.cluster, rig.topics.state, rig.group).restore(0).task.join.store.pages
    assert pages["length"].sum() == 25  # each row is stored once
    # The manifest, the status, a snapshot's three parts, and one page for all the rows.
    assert len(rig.state()) <= 6 < written / 10
    assert rig.serve().status.pending_rows == 25


def test_a_commit_costs_its_batch_and_not_the_state(rig):
    values = np.random.default_rng(0).random((1_000, 600)).tolist()  # which do not compress
    rig.send("features", [{"id": f"w{number}", "features": one} for number, one in enumerate(values)])
    rig.serve()
    assert sum(map(len, rig.state().values())) > 4_000_000  # several times the largest Kafka message
    before = len(rig.messages("state"))
    with rig.serving() as service:
        rig.send("features", [{"id": "one more", "features": [1]}])
        eventually(lambda: service.total("pending_rows") == 1_001)
        written = eventually(lambda: rig.messages("state")[before:])
    assert sum(len(message.value()) for message in written if message.key() != b"status") < 2_000


def flip_a_bit(value):
    return value[:-3] + bytes([value[-3] ^ 1]) + value[-2:]


def head(state):
    return f"{unpack(state[b'manifest'])['snapshot']['series']}/1/0".encode()


def a_page(state):
    snapshot = head(state).split(b"/")[0]
    return next(key for key in state if key.count(b"/") == 2 and not key.startswith(snapshot))


DAMAGES = {
    "a flipped bit": (lambda state: {head(state): flip_a_bit(state[head(state)])}, "checksum|decompressed"),
    "a lost part": (lambda state: {head(state): None}, "is missing"),
    "a lost page": (lambda state: {a_page(state): None}, "is missing"),
    "a damaged page": (lambda state: {a_page(state): state[a_page(state)][:-9]}, "decompressed"),
    "a lost manifest": (lambda state: {b"manifest": None}, "no manifest"),
    "junk for a manifest": (lambda state: {b"manifest": b"junk"}, "damaged"),
    "a stranger's record": (lambda state: {b"hello": b"world"}, "did not write"),
    "all of it gone": (lambda state: dict.fromkeys(state), "is gone"),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_unusable_state_stops_the_service_with_the_cause_and_the_way_out(served, damage):
    change, cause = DAMAGES[damage]
    served.write_state(change(served.state()))
    with pytest.raises(StateError, match=f"({cause}).*driftline reset"):
        served.serve()
    with open_stream(served.cluster, served.topics, served.group) as stream:
        reset(stream, keep_offsets=True)
    assert served.serve().status.model_version == 0


def test_a_newer_release_s_state_is_refused_by_name_and_kept(served):
    manifest = served.state()[b"manifest"]
    for newer in (b"DRFT" + struct.pack("<H", 99) + manifest[6:], pack(unpack(manifest) | {"schema": 99})):
        served.write_state({b"manifest": newer})
        with pytest.raises(StateError, match=r"written by a newer Driftline.*99") as refusal:
            served.serve()
        assert "reset" not in str(refusal.value)
    served.write_state({b"manifest": manifest})
    assert_goes_on(served)


def test_a_changelog_that_lost_its_end_is_noticed(served):
    with served.serving() as service:
        for number in (11, 12):
            before = served.state()
            served.send("features", [row(number)])
            eventually(lambda number=number: service.total("predictions") == number)
    served.write_state(dict.fromkeys(served.state()) | before)
    with pytest.raises(StateError, match=r"ends at offset 11 .* written up to 12"):
        served.serve()


def test_a_reader_starts_again_when_the_cleaner_removes_the_snapshot_between_its_passes(served, monkeypatch):
    monkeypatch.setattr("driftline.pipeline.kafka.state.topic._MAX_KEPT_BYTES", 0)
    reader = StateReader(served.cluster, served.topics.state, served.group)
    outdated = reader.index(0)
    assert_goes_on(served)
    # What the cleaner leaves of the snapshot that was replaced: nothing at its offsets.
    outdated.offsets = {key: offset + 1_000_000 for key, offset in outdated.offsets.items()}
    assert reader.restore(0, outdated).task.learner.version == 10


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"learner": LearnerChoice("adl")}, "the learner sgd, but --learner says adl.*--challenger"),
        ({"learner": LearnerChoice(settings={"nodes": "3"})}, "nodes.*challenger"),
    ],
)
def test_state_from_another_learner_is_refused_and_kept(served, settings, cause):
    with pytest.raises(BadInputError, match=cause):
        served.serve(**settings)
    assert_goes_on(served)


def test_state_from_other_inputs_is_refused_and_kept(served):
    topics, served.topics = served.topics, replace(served.topics, labels=f"{served.topics.labels}-2")
    with pytest.raises(BadInputError, match="not this run's inputs"):
        served.serve()
    served.topics = topics
    assert_goes_on(served)


def delete_before(rig, role, offset):
    place = getattr(rig.topics, role), 0
    (deleted,) = rig.cluster.admin().delete_records([TopicPartition(*place, offset)]).values()
    deleted.result()
    assert start_offsets(rig.cluster, [place]) == {place: offset}


def test_input_that_retention_took_unread_is_a_counted_gap(served, caplog):
    served.send("features", map(row, range(11, 16)))
    delete_before(served, "features", 13)
    for _ in range(2):
        (report,) = served.serve().reports.values()
        assert (report.skipped_offsets, report.status.predictions) == (3, 12)
    assert "Retention deleted 3 offsets" in caplog.text


def test_a_window_of_thirty_days_outlasts_the_feature_topic(rig):
    join = TaskSettings(window=30 * DAY)
    rig.send("features", [row(day, day * DAY) for day in range(1, 11)])
    rig.serve(join=join)
    delete_before(rig, "features", 10)
    rig.send("labels", [label(day, (day + 29) * DAY) for day in range(1, 11)])
    assert rig.serve(join=join).status.model_version == 10


def test_an_input_that_was_made_again_is_named(served):
    served.cluster.admin().delete_topics([served.topics.features])[served.topics.features].result()
    eventually(lambda: partition_count(served.cluster, served.topics.features) is None)
    served.send("features", map(row, range(20)))
    with pytest.raises(StateError, match="deleted and made again"):
        served.serve()


@pytest.mark.soak
def test_a_running_stream_is_read_again_and_again_while_the_cleaner_is_at_work(rig, monkeypatch):
    monkeypatch.setattr(changelog, "records_between_snapshots", lambda size: 2)
    monkeypatch.setattr("driftline.pipeline.kafka.state.topic._MAX_KEPT_BYTES", 0)
    quick = {"segment_ms": "100", "delete_retention_ms": "100", "min_cleanable_dirty_ratio": "0.01"}
    rig.create("state", cleanup_policy="compact", **quick)
    rig.send("features", [row(1)])
    reader = StateReader(rig.cluster, rig.topics.state, rig.group)
    with rig.serving() as service:
        numbers = iter(range(2, 10**6))

        def is_cleaned(index):
            rig.send("features", [row(next(numbers))])
            return not set(index.offsets.values()) & {message.offset() for message in rig.messages("state")}

        for _ in range(3):
            eventually(lambda: reader.index(0).manifest)
            index, before = reader.index(0), service.total("predictions")
            eventually(lambda index=index: is_cleaned(index))  # all of it, between the reader's two passes
            assert reader.restore(0, index).task.predictions > before
