"""A model that relearns its outcomes is, bit for bit, one that was in service."""

import numpy as np
import pytest

from driftline.models.base.registry import create_learner, learner_from_snapshot
from driftline.models.storage.container import ArchiveError, NewerArchiveError, pack
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.history import relearn
from driftline.pipeline.core.history.training import (
    outcome_batch,
    pack_training_rows,
    unpack_training_row,
    without,
)
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.task import Task
from tests.pipeline.core.driver import Label, Row, drain, new_task

BAD = (6_000, 9_000)


def stream(rows=1_500, only=None):
    """Labels come late and out of order, some never, and a third class appears on the way."""
    random, messages = np.random.default_rng(0), []
    for number in range(rows):
        x, shop = random.normal(), random.integers(20)
        label = "c" if number > 500 and shop == 3 else "ab"[int(x + shop % 2 > 0.5)]
        messages.append(Row(f"r{number}", 10 * number, {"x": x, "shop": f"s{shop}"}))
        if random.random() < 0.9 and only in (None, label):
            messages.append(Label(f"r{number}", 10 * number + 1 + int(random.integers(2_500)), label))
    return sorted((one for one in messages if one.time < 10 * rows), key=lambda one: one.time)


def is_bad(message):
    return isinstance(message, Label) and BAD[0] <= message.time <= BAD[1]


def learned(task, messages):
    packed = (data for processed in drain(task, messages) for data in pack_training_rows(processed.outcomes))
    return [unpack_training_row(data) for data in packed if data]


def snapshot(learner):
    return pack(learner.snapshot())


@pytest.mark.parametrize("steps_at_once", [37, 1_024])
@pytest.mark.parametrize("default_label", [None, "a"])
@pytest.mark.parametrize("learner", ["kalman-adl", "adl"])
def test_relearning_without_some_labels_gives_the_model_that_ignored_them(
    learner, default_label, steps_at_once, monkeypatch
):
    monkeypatch.setattr(relearn, "_STEPS_AT_ONCE", steps_at_once)
    settings = {"window": 3_000, "default_label": default_label, "keep_outcomes": True}
    messages = stream(only="b" if default_label else None)
    early, middle, late = (
        [one for one in messages if first <= one.time < last]
        for first, last in ((0, 5_000), (5_000, 11_000), (11_000, 15_000))
    )
    clean, poisoned = new_task(learner, ignore_labels=(BAD,), **settings), new_task(learner, **settings)
    drain(clean, early + middle)
    drain(poisoned, early)
    checkpoint, first_number = learner_from_snapshot(poisoned.learner.snapshot()), poisoned.predictions
    rows = learned(poisoned, [one._replace(label="wrong") if is_bad(one) else one for one in middle])
    assert snapshot(poisoned.learner) != snapshot(clean.learner)

    good = without(rows, [BAD])
    relearn.relearn_in_task(poisoned, "initial", checkpoint, good, first_number)
    assert bool(poisoned.ignore_waiting_labels([BAD])) == bool(default_label)
    assert snapshot(poisoned.learner) == snapshot(clean.learner)
    for task in (clean, poisoned):  # the rows that waited have the clean model's saved outputs too
        drain(task, late)
    assert snapshot(poisoned.learner) == snapshot(clean.learner)


def test_a_challenger_that_catches_up_equals_one_that_was_always_there():
    choice = LearnerChoice("sgd", challengers={"new": LearnerChoice("kalman-adl")})
    settings, messages = TaskSettings(window=3_000, keep_outcomes=True), stream()
    always, later = Task.start(choice, settings), Task.start(LearnerChoice("sgd"), settings)
    drain(always, messages[:2_000])
    rows = learned(later, messages[:2_000])
    later.configure(choice)
    relearn.relearn_in_task(later, "new", later.models.learners["new"], rows, 0)
    assert later.status().challengers[0].scored == 0
    for task in (always, later):
        drain(task, messages[2_000:])
    assert snapshot(later.models.learners["new"]) == snapshot(always.models.learners["new"])
    new_ids = {one.id for one in messages[2_000:] if isinstance(one, Row)}
    assert later.status().challengers[0].scored == sum(
        isinstance(one, Label) and one.id in new_ids for one in messages
    )


def test_a_trainer_learns_from_the_stored_rows_what_the_task_learned():
    choice = LearnerChoice("kalman-adl", challengers={"other": LearnerChoice("adl")})
    settings, trainer = (
        TaskSettings(window=3_000, keep_outcomes=True),
        ModelGroup(create_learner("kalman-adl")),
    )
    task = Task.start(choice, settings)
    trainer.configure(choice)
    trainer.learn(outcome_batch(learned(task, stream(600)), trainer.learners), settings, 0)
    assert list(map(snapshot, trainer.learners.values())) == list(
        map(snapshot, task.models.learners.values())
    )
    assert trainer.challengers() == task.models.challengers()


def test_rows_that_were_not_learned_have_no_training_data():
    assert not learned(new_task(window=3_000, keep_outcomes=True, pause_learning=True), stream(200))


def test_training_data_that_is_cut_short_or_newer_is_refused():
    (processed,) = drain(new_task(keep_outcomes=True), [Row("a", 1, {"x": 2.0}), Label("a", 2)])
    (data,) = pack_training_rows(processed.outcomes)
    assert unpack_training_row(data)[:6] == (0, 1, 1, 2, False, "yes")
    for size in range(len(data) - len(unpack_training_row(data).lines)):
        with pytest.raises(ArchiveError, match="is damaged"):
            unpack_training_row(data[:size])
    with pytest.raises(NewerArchiveError, match="schema 3"):
        unpack_training_row(b"\3" + data[1:])
