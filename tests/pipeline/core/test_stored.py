"""A task's stored state that was edited is either sound or refused with a message."""

from pathlib import Path

import pytest

from driftline.models.errors import BadInputError
from driftline.models.storage.container import NewerArchiveError, pack, unpack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import changelog_record, from_snapshot, redo_all, snapshot
from driftline.pipeline.core.task import Task
from tests.models.storage.editing import edited
from tests.pipeline.core.driver import Label, Row, arrive, drain, labelled_stream, new_task, outcomes

FIXTURES = Path(__file__).parent / "fixtures"  # written by release 2db5b08
MESSAGES = [*labelled_stream(300, delay=40)[:200], Label("early", 100), *labelled_stream(300, delay=40)[200:]]


def present(**settings):
    choice = LearnerChoice("adl", challengers={"other": LearnerChoice("sgd")})
    task = Task.start(
        choice, TaskSettings(positive_label="up", flag_rate=0.2, keep_outcomes=True, **settings)
    )
    if task.settings.shared_model:
        task.learner.partial_fit([[0.0, 0.0], [1.0, 1.0]], ["up", "down"])
    arrive(task, *MESSAGES[:300])
    pages = list(snapshot(task))
    return pages, changelog_record(task, arrive(task, *MESSAGES[300:340]))


def released():
    stored = unpack((FIXTURES / "task-1.state").read_bytes())
    return stored["pages"], stored["record"]


@pytest.mark.checked
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("count", [250, pytest.param(5_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize(
    "make", [released, present, lambda: present(shared_model=True)], ids=["released", "present", "shared"]
)
def test_an_edited_state_is_sound_or_refused(make, count):
    pages, record = make()
    refused = 0
    for edit, tree in edited({"pages": dict(enumerate(pages)), "record": record}, count):
        try:
            try:
                tree = unpack(pack(tree))
                task = from_snapshot(tree["pages"].values() if isinstance(tree.get("pages"), dict) else [], 0)
                redo_all(task, [tree.get("record")])
            except BadInputError:
                refused += 1
                continue
            drain(task, MESSAGES[340:])
            list(task.end_windows())
            assert all(map(pack, snapshot(task)))
            status = task.status()
            assert (status.pending_rows, status.pending_bytes) == (0, 0)
        except Exception as error:
            error.add_note(f"After the edit {edit}")
            raise
    assert 0.3 * count < refused < count


def test_a_released_state_keeps_its_rows_labels_and_counts():
    pages, record = released()
    task = from_snapshot(pages, 0)
    redo_all(task, [record])
    drain(task, MESSAGES[340:])
    fresh = new_task("adl", window=task.settings.window)
    drain(fresh, MESSAGES)
    assert outcomes(task) == outcomes(fresh) == {"row joined": 300, "label joined": 300, "label pending": 1}
    assert task.status().overall.correct == fresh.status().overall.correct
    assert task.status().overall.log_loss == pytest.approx(fresh.status().overall.log_loss, rel=1e-4)


def test_a_released_state_whose_clock_was_wrong_learns_again():
    task = from_snapshot(unpack((FIXTURES / "task-1.state").read_bytes())["wrong_clock"], 0)
    learned = task.learner.version
    drain(task, [Row(f"new{row}", 1_700_000_000_000 + 500 + row) for row in range(1_000)])
    assert task.learner.version - learned >= 1_000 - 101 - task.settings.window


@pytest.mark.parametrize(
    ("part", "name"), [(0, "the task"), (1, "a part of the task"), (-1, "the changelog")]
)
def test_state_from_a_newer_release_is_refused_by_name(part, name):
    pages, record = present()
    [*pages, record][part]["schema"] += 1
    with pytest.raises(NewerArchiveError, match=f"{name} has schema 4"):
        redo_all(from_snapshot(pages, 0), [record])


def test_frequent_snapshots_leave_few_pages_and_lose_nothing():
    task, undisturbed = new_task("adl"), new_task("adl")
    for start in range(0, 300, 3):
        arrive(task, *MESSAGES[start : start + 3])
        task = from_snapshot(snapshot(task), 0)
    assert len(task.join.store.pages) <= 6  # two each for rows, early labels and finished ids
    drain(task, MESSAGES[300:])
    arrive(undisturbed, *MESSAGES[:300])
    drain(undisturbed, MESSAGES[300:])
    assert outcomes(task) == outcomes(undisturbed)
    assert task.status().overall.log_loss == pytest.approx(undisturbed.status().overall.log_loss)


def test_a_snapshot_is_of_the_task_at_the_call_though_the_task_goes_on():
    task = new_task("adl")
    arrive(task, *MESSAGES[:300])
    expected, pages = [pack(page) for page in snapshot(task)], snapshot(task)
    arrive(task, *MESSAGES[300:])
    assert [pack(page) for page in pages] == expected
