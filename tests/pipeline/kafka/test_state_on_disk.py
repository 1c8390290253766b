"""A task whose rows wait on disk does just what one in memory does. The state topic is a dict."""

import os
import shutil
from contextlib import closing
from dataclasses import astuple, replace

import numpy as np
import pytest

from driftline.models.base.registry import create_learner
from driftline.models.errors import BadInputError
from driftline.pipeline.core.join.index import WAITING
from driftline.pipeline.core.join.joiner import BYTES_PER_ROW
from driftline.pipeline.core.join.store import disk, pager, store
from driftline.pipeline.core.join.store.folder import DamagedFolderError, DiskError, StateFolder
from driftline.pipeline.core.monitors.monitors import Monitors
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import changelog_record
from driftline.pipeline.core.task import Batch, Task
from driftline.pipeline.kafka.state.changelog import StateLog
from driftline.pipeline.kafka.state.progress import Progress
from driftline.pipeline.kafka.state.restore import WITHOUT_ROWS, Placing, UnwantedError, rebuild
from driftline.pipeline.kafka.state.topic import Index
from tests.pipeline.core.driver import WALL_TIME, Label, Row, columns, drain, new_task, outcomes, outputs

WINDOW, START, LITTLE = 20_000, 1_700_000_000_000, 40_000


class Served:
    """Does with a task what a partition of the service does."""

    def __init__(self, path, **settings):
        self.path, self.folder, self.records = path, StateFolder(path, "s"), {}
        self.task = Task(create_learner("sgd"), TaskSettings(WINDOW, **settings), 0, self.folder)
        self.log, self.written, self.pages_read = StateLog(), 0, 0
        self.save()

    def commit(self, writes):
        self.written += sum(len(value or b"") for _, value in writes)
        self.records = {key: value for key, value in (self.records | dict(writes)).items() if value}

    def save(self):
        for writes in self.log.rewrite(self.task, Progress()):
            self.commit(writes)

    def turn(self, batch, state_bytes=1 << 30, pages=1_000):
        self.log.confirm()
        self.task.join.pager.write(self.task.join.window_time, pages)
        if self.task.join.pager.is_short_of_memory and self.log.records and not self.log.is_snapshotting:
            self.log.begin_snapshot(self.task)
        processed = self.task.process(batch)
        self.commit(self.log.append(changelog_record(self.task, processed), Progress()))
        self.commit(self.log.next_writes(Progress(), state_bytes))
        return processed

    def take(self, messages, size=500):
        for start in range(0, len(messages), size):
            batch = batch_of(messages[start : start + size])
            while batch or self.task.has_overdue:
                batch = batch[len(self.turn(batch).batch) :]

    def restored(self, placing):
        values = {key.encode(): value for key, value in self.records.items()}

        def pages(wanted):
            self.pages_read += len(wanted)
            return (b"".join(values[key.encode()] for key in page.chunk_keys()) for page in wanted)

        index = Index(dict.fromkeys(values, 0), values)
        return rebuild(0, index, lambda keys: (values[key] for key in keys), pages, placing)

    def restart(self, meanwhile=lambda: None):
        self.folder.close()
        meanwhile()
        self.folder, self.pages_read = StateFolder(self.path, "s"), 0
        state = self.restored(Placing(self.folder))
        self.task, self.log = state.task, state.log

    @property
    def cold_rows(self):
        return self.task.join.store.cold[0]["counts"][WAITING]


def batch_of(messages):
    is_label = np.array([isinstance(message, Label) for message in messages], bool)
    return Batch(*columns(messages), is_label, WALL_TIME)


def unruly(generator, rows, labelled):
    """Rows and late labels, with repeats, corrections, early labels, lulls, a backfill and a wrong clock."""
    gaps = np.where(generator.random(rows) < 0.001, WINDOW // 2, generator.integers(0, 40, rows))
    timed = []
    for row, time in enumerate((START + gaps.cumsum()).tolist()):
        name, odd = f"r{row}", generator.random()
        shift = -3 * WINDOW if rows // 2 < row < rows // 2 + 150 else 0
        shift = 10**12 if rows // 4 < row < rows // 4 + 220 or odd < 0.002 else shift
        timed.append(
            (time, Row(name, time + shift, generator.normal(size=generator.integers(1, 4)).tolist()))
        )
        if odd > 0.97:
            again = time + int(generator.integers(3 * WINDOW))
            timed.append((again, Row(name, again)))
        for _ in range(int(generator.random() < labelled) + int(generator.random() < 0.03)):
            at = time + int(generator.exponential(WINDOW / 3)) - WINDOW // 40
            timed.append((at, Label(name, at, str(generator.choice(["bad", "bad", "worse"])))))
    return [message for _, message in sorted(timed, key=lambda pair: pair[0])]


def plain(rows, gap=1):
    return [Row(f"r{row}", START + row * gap, [float(row)]) for row in range(rows)]


@pytest.fixture
def updates(monkeypatch):
    """Each update that a task makes, with what was sent for its row."""
    seen, observe = [], Monitors.observe

    def note(monitors, activity, is_paced):
        facts = (*astuple(activity.updates), activity.updates_sent.probabilities.max(axis=1, initial=0))
        seen.extend(zip(*(one.tolist() for one in facts), strict=True))
        observe(monitors, activity, is_paced)

    monkeypatch.setattr(Monitors, "observe", note)
    return seen


CASES = {
    "reports": ({"default_label": "ok"}, 0.2),
    "all labelled": ({}, 0.9),
    "corrections": ({"label_settle": WINDOW // 4}, 0.9),
    "caps": ({"default_label": "ok", "max_pending_rows": 400, "max_remembered_ids": 300}, 0.2),
    "a limit": ({"default_label": "ok", "max_state_bytes": 120_000, "skip_repeats": True}, 0.2),
}


@pytest.mark.parametrize("seed", [1, *(pytest.param(seed, marks=pytest.mark.soak) for seed in range(2, 20))])
@pytest.mark.parametrize("case", CASES)
def test_the_results_are_those_of_a_run_in_memory(case, seed, tmp_path, updates, monkeypatch):
    monkeypatch.setattr(store, "_MOST_FREE_SLOTS", 500)
    generator, (settings, labelled) = np.random.default_rng(seed), CASES[case]
    messages = unruly(generator, 5_000, labelled)
    parts = [messages[: len(messages) * 2 // 3], messages[len(messages) * 2 // 3 :]]
    now = parts[1][0].time
    changes = [
        {"ignore_labels": ((now - WINDOW // 2, now),), "window": WINDOW * 3 // 4},
        {"default_label": None if "default_label" in settings else "ok", "window": 2 * WINDOW},
        {"default_label": "fine", "label_settle": WINDOW // 8},
    ][(seed + list(CASES).index(case)) % 3]

    calm, expected = new_task(window=WINDOW, **settings), []
    for part in parts:
        expected += [one for done in drain(calm, part) for one in outputs(done)[0]]
        calm.settings = replace(calm.settings, **changes)
    list(calm.end_windows())
    expected_updates = updates.copy()

    served, predictions, made, most_cold = Served(tmp_path, max_pending_bytes=LITTLE, **settings), [], [], 0
    for part in parts:
        rest = batch_of(part)
        while rest or served.task.has_overdue:
            updates.clear()
            batch = replace(
                rest[: generator.choice([1, 60, 400])], max_bytes=generator.choice([20_000, 1 << 24]).item()
            )
            done = served.turn(batch, generator.choice([4_000, 1 << 30]), generator.choice([1, 100]))
            rest, most_cold = rest[len(done.batch) :], max(most_cold, served.cold_rows)
            predictions += outputs(done)[0]
            made += updates
            if (mishap := generator.random()) < 0.1:
                served.restart(lambda: shutil.rmtree(tmp_path) if mishap < 0.03 else None)
        served.task.settings = replace(served.task.settings, **changes)
        served.save()
    updates.clear()
    list(served.task.end_windows())

    assert most_cold > 200
    assert predictions == expected
    assert made + updates == expected_updates
    assert outcomes(served.task) == outcomes(calm)


def test_a_snapshot_does_not_copy_the_waiting_rows_again(tmp_path):
    served, generator = Served(tmp_path), np.random.default_rng(0)
    served.take([Row(f"r{row}", START + row, generator.random(8).tolist()) for row in range(5_000)])
    served.written = 0
    served.save()
    first, served.written = served.written, 0
    served.take([Label(f"r{row}", START + 5_000) for row in range(10)])
    served.save()
    assert first > 5_000 * 64 > 5 * served.written
    assert not served.task.join.store.has_disk and [path.name for path in tmp_path.iterdir()] == ["lock"]


def test_pages_leave_the_topic_and_the_disk_once_their_ids_are_forgotten(tmp_path, monkeypatch):
    served = Served(tmp_path, max_pending_bytes=LITTLE, default_label="ok")
    rows = plain(12_000, gap=WINDOW // 1_000)
    served.take(rows[:4_000])
    keys, pages = len(served.records), len(served.task.join.store.disk.tags)
    served.take(rows[4_000:])
    on_disk = served.task.join.store.disk
    assert len(served.records) <= keys + 2 and len(on_disk.tags) <= pages + 2
    assert 1_000 < len(list(on_disk._ids.keys())) < 3_500
    due_next = LITTLE // 32 // BYTES_PER_ROW
    assert served.task.join.store.index.lengths[:3].sum() <= 2_000 + due_next


def test_a_restart_reads_only_the_pages_that_its_folder_lacks(tmp_path):
    served, rows = Served(tmp_path / "state", max_pending_bytes=LITTLE), plain(6_000)
    served.take(rows[:3_000])
    served.restart(lambda: shutil.copytree(served.path, tmp_path / "stale"))
    served.take(rows[3_000:])
    served.restart()
    served.restart()
    assert served.pages_read == 0
    served.path = tmp_path / "stale"
    served.restart()
    assert 0 < served.pages_read < len(served.task.join.store.pages)
    served.take([Label(row.id, START + 6_000) for row in rows])
    assert outcomes(served.task) == {"row joined": 6_000, "label joined": 6_000}


def test_a_folder_of_another_stream_or_of_a_later_state_is_not_believed(tmp_path):
    other = Served(tmp_path, max_pending_bytes=LITTLE)
    other.take([row._replace(id=f"other{row.id}") for row in plain(3_000)])
    other.folder.close()
    served, rows = Served(tmp_path, max_pending_bytes=LITTLE), plain(3_000)
    served.take(rows)
    earlier, labels = served.records, [Label(row.id, START + 3_000) for row in rows]
    served.take(labels)
    served.records = earlier
    served.restart()
    served.take(labels)
    assert outcomes(served.task) == {"row joined": 3_000, "label joined": 3_000}


@pytest.mark.parametrize("part", ["CURRENT", "a file", "a byte"])
def test_a_damaged_folder_is_built_again(tmp_path, part):
    served, rows = Served(tmp_path, max_pending_bytes=LITTLE), plain(3_000)
    served.take(rows)

    def damage():
        largest = max(tmp_path.rglob("*.sst"), key=lambda path: path.stat().st_size)
        if part == "a file":
            largest.unlink()
        else:
            with (largest if part == "a byte" else largest.with_name(part)).open("r+b") as file:
                file.seek(file.seek(0, os.SEEK_END) // 3)
                file.write(b"\xff\x00\xff")

    served.restart(damage)
    for label in (
        [Label(row.id, START + 3_000) for row in rows[start : start + 500]] for start in range(0, 3_000, 500)
    ):
        try:
            served.take(label)
        except DamagedFolderError:
            state = served.restored(Placing(served.folder))
            served.task, served.log = state.task, state.log
            served.take(label)
    assert served.pages_read > 3
    assert outcomes(served.task) == {"row joined": 3_000, "label joined": 3_000}


def test_a_folder_that_is_deleted_in_use_is_made_again(tmp_path):
    served, rows = Served(tmp_path / "state", max_pending_bytes=LITTLE), plain(3_000)
    shutil.rmtree(served.path)
    served.take(rows[:1_500])
    shutil.rmtree(served.path)
    served.task.join.store.disk.damage("as the next flush finds")
    state = served.restored(Placing(served.folder))
    served.task, served.log = state.task, state.log
    served.take([*rows[1_500:], *(Label(row.id, START + 3_000) for row in rows)])
    assert outcomes(served.task) == {"row joined": 3_000, "label joined": 3_000}
    with pytest.raises(BadInputError, match="Another process"):
        StateFolder(served.path, "s")


def test_a_restore_that_is_given_up_leaves_its_pages_for_the_next(tmp_path):
    served, answers = Served(tmp_path / "first", max_pending_bytes=LITTLE), iter([True, True, False])
    served.take(plain(3_000))
    served.path = tmp_path / "second"
    with closing(StateFolder(served.path, "s")) as folder, pytest.raises(UnwantedError):
        served.restored(Placing(folder, is_wanted=lambda partition: next(answers)))
    every = served.pages_read
    served.restart()
    assert served.pages_read == every - 2


def test_a_full_disk_names_the_cause_and_loses_nothing(tmp_path, monkeypatch):
    served, rows = Served(tmp_path, max_pending_bytes=LITTLE), plain(3_000)
    served.take(rows[:1_000])

    def full(*arguments):
        raise Exception("IO error: No space left on device: While appending to file")

    with monkeypatch.context() as patch, pytest.raises(DiskError, match=r"No space left.*--state-dir"):
        patch.setattr(disk.Disk, "_put", full)
        served.take(rows[1_000:])
    served.restart()
    served.take([*rows[served.task.predictions :], *(Label(row.id, START + 3_000) for row in rows)])
    assert outcomes(served.task) == {"row joined": 3_000, "label joined": 3_000}


def test_a_command_that_needs_no_rows_reads_no_pages(tmp_path):
    served = Served(tmp_path, max_pending_bytes=LITTLE)
    served.take(plain(3_000))
    assert (behind := served.restored(WITHOUT_ROWS)).is_behind and behind.task.predictions == 2_500
    served.save()
    state = served.restored(Placing())
    state.task.replace_learner(create_learner("sgd"))
    for writes in state.log.rewrite(state.task, state.progress):
        served.commit(writes)
    assert served.pages_read == 0
    served.restart()
    served.take([Label(f"r{row}", START + 3_000) for row in range(3_000)])
    assert outcomes(served.task) == {"row joined": 3_000, "label joined": 3_000}


def test_a_new_threshold_reads_only_the_latest_pages(tmp_path):
    served = Served(tmp_path, max_pending_bytes=LITTLE, positive_label="yes", flag_rate=0.1)
    served.take(plain(16_000), size=2_000)
    served.save()
    task = served.restored(Placing()).task
    task.replace_learner(create_learner("sgd"))
    task.status()
    assert (served.pages_read, len(task.join.store.pages)) == (4, 8)


def test_a_folder_is_for_one_process_and_its_owner(tmp_path, monkeypatch):
    first = StateFolder(tmp_path / "given", "s")
    with pytest.raises(BadInputError, match="Another process is using"):
        StateFolder(tmp_path / "given", "s")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    defaults = [StateFolder(stream="../s") for _ in range(2)]
    paths = [folder.disk(0).path for folder in (first, *defaults)]
    assert len(set(paths)) == 3 and all(
        path.is_relative_to(tmp_path / "cache/driftline/state") for path in paths[1:]
    )
    assert {folder.stat().st_mode & 0o777 for path in paths for folder in (path, path.parent)} == {0o700}
    temporary = StateFolder(tmp_path / "evaluate")
    temporary.disk(0)
    temporary.close()
    assert not list((tmp_path / "evaluate").iterdir())


def test_rows_that_outgrow_their_memory_go_to_disk_a_part_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(pager, "_MOST_SPILLED_A_SEAL", 1_000)
    served, rows, cold = Served(tmp_path), plain(5_000), []
    for start in range(0, 4_000, 500):
        served.take(rows[start : start + 500])
        served.save()
    served.task.settings = replace(served.task.settings, max_pending_bytes=LITTLE)
    for row in rows[4_000:4_020]:
        served.take([row])
        cold.append(served.cold_rows)
    assert np.diff(cold).max() < 1_100 and cold[-1] > 3_900
