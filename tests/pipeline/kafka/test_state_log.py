"""The state topic's records, written and read back without a broker."""

import json
import random
from contextlib import suppress

import pytest

from driftline.models.storage.container import ArchiveError, pack, unpack
from driftline.pipeline.core.stored import changelog_record
from driftline.pipeline.kafka.state import changelog
from driftline.pipeline.kafka.state.changelog import StateLog
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.records import RecordReader
from driftline.pipeline.kafka.state.restore import Placing, rebuild
from driftline.pipeline.kafka.state.topic import Index
from tests.models.storage.editing import edited
from tests.pipeline.core.driver import Label, Row, arrive, new_task, outcomes, outputs


class Stream:
    """A task, and a dict for its compacted topic."""

    def __init__(self):
        self.task, self.log, self.progress = new_task(window=10**9), StateLog(), Progress(group="g")
        self.records, self.written, self.read, self.random = {}, 0, 0, random.Random(0)
        self.snapshot()

    def commit(self, writes):
        self.written += sum(len(key) + len(value or b"") for key, value in writes)
        self.records = {key: value for key, value in (self.records | dict(writes)).items() if value}

    def snapshot(self):
        for writes in self.log.rewrite(self.task, self.progress):
            self.commit(writes)

    def take(self, rows=1, late=5):
        """Some rows, and as many labels, as one commit."""
        first, messages = self.task.predictions, []
        for number in range(first, first + rows):
            features = {f"feature_{column}": self.random.random() for column in range(8)}
            messages += [
                Row(f"r{number}", number, features),
                Label(f"r{number - late}", number, "ab"[number % 2]),
            ]
        self.read += sum(len(json.dumps(message._asdict())) for message in messages)
        record = changelog_record(self.task, arrive(self.task, *messages))
        self.progress.positions = {"features/0": [first + rows, 0], "labels/0": [first + rows, 0]}
        self.commit(self.log.append(record, self.progress))

    def restored(self, **changed):
        values = {key.encode(): value for key, value in (self.records | changed).items() if value}
        index = Index(dict.fromkeys(values, 0), values)

        def pages(wanted):
            return (b"".join(values.get(key.encode(), b"") for key in page.chunk_keys()) for page in wanted)

        return rebuild(0, index, lambda keys: (values[key] for key in keys), pages, Placing())

    def crash(self):
        state = self.restored()
        assert (state.progress, outcomes(state.task)) == (self.progress, outcomes(self.task))
        self.task, self.log, self.progress = state.task, state.log, state.progress


def test_the_state_is_whole_after_every_commit_while_snapshots_go_out_between_batches(monkeypatch):
    monkeypatch.setattr(changelog, "CHUNK_BYTES", 4_000)
    calm, stream, chance, overlaps, finished = Stream(), Stream(), random.Random(1), 0, 0
    for turn in range(120):
        rows = chance.choice([1, 1, 3, 150])  # a record of 150 is too large to be deflated
        calm.take(rows)
        stream.take(rows)
        if turn % 30 in (3, 5):  # the second gives up the first
            stream.log.begin_snapshot(stream.task)
        was_snapshotting = stream.log.is_snapshotting
        stream.commit(stream.log.next_writes(stream.progress, stream.log.size / 12))
        overlaps += stream.log.is_snapshotting
        finished += was_snapshotting and not stream.log.is_snapshotting
        assert stream.restored().progress == stream.progress
        if turn in (20, 36, 80):
            stream.crash()
    assert overlaps > 12 and finished == 3

    stream.crash()
    last = Row("last", 10**6, {"feature_0": 1.0})
    assert outputs(arrive(stream.task, last)) == outputs(arrive(calm.task, last))
    stream.snapshot()
    held = stream.task.join.store.pages["number"].tolist()
    pages = {f"{stream.log._pages[number].series:x}" for number in held}
    assert sorted({int(key.split("/")[1]) for key in stream.records if key.split("/")[0] in pages}) == held
    assert len({key.split("/")[0] for key in stream.records} - pages) == 2, (
        "one snapshot and the manifest are left"
    )


def test_a_slow_stream_with_many_rows_waiting_writes_in_proportion_to_its_input():
    stream = Stream()
    stream.take(rows=3_000, late=10**6)
    stream.snapshot()
    stream.written = stream.read = 0
    for _ in range(300):
        stream.take()
    assert stream.written < stream.read and not stream.log.is_outgrown


@pytest.mark.parametrize("lost", [0, 1])
def test_a_gap_in_the_changelog_is_damage(lost):
    stream = Stream()
    before = set(stream.records)
    for _ in range(3):
        stream.take()
    with pytest.raises(ArchiveError, match="is missing"):
        stream.restored(**{sorted(stream.records.keys() - before)[lost]: None})


def test_an_edited_manifest_or_changelog_record_is_sound_or_refused():
    stream = Stream()
    stream.take(10)
    stream.snapshot()
    before = set(stream.records)
    stream.take(10)
    (last,) = stream.records.keys() - before
    manifest, record = unpack(stream.records["manifest"]), RecordReader().read(stream.records[last]).value
    batch = record.pop("batch")  # the core's own tests edit that
    first_release = {"generation": manifest["snapshot"]["series"], "pages": 1, "blobs": 1}
    first_release["progress"] = {
        name: manifest["progress"][name]
        for name in ("positions", "dead_letters", "skipped_offsets", "topic_ids", "group")
    }
    cases = [("manifest", tree) for one in (manifest, first_release) for _, tree in edited(one, 150)]
    cases += [(last, tree | {"batch": batch}) for _, tree in edited(record, 100)]
    sound = 0
    for key, tree in cases:
        with suppress(ArchiveError):
            state = stream.restored(**{key: pack(tree)})
            state.log.append(None, state.progress)
            assert list(state.log.rewrite(state.task, state.progress))
            assert all(0 <= offset <= 2**62 for offset, *_ in state.progress.positions.values())
            sound += 1
    assert 20 < sound < len(cases) / 2
