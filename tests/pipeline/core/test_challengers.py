from dataclasses import replace

import numpy as np
import pytest

from driftline.models.base.registry import create_learner
from driftline.models.errors import BadInputError
from driftline.models.storage.container import pack, unpack
from driftline.models.storage.stored import Stored
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.comparison import Comparison
from driftline.pipeline.core.model_group import ModelGroup
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.core.stored import changelog_record, redo_all
from driftline.pipeline.core.task import Batch, Task
from tests.pipeline.core.driver import Label, Row, arrive, drain, labelled_stream, outputs, restarted

SLOW = LearnerChoice("sgd", settings={"rate": "1e-6"})
CHALLENGED = replace(SLOW, challengers={"quick": LearnerChoice("sgd")})


def start(choice=CHALLENGED, **settings):
    return Task.start(choice, TaskSettings(window=1_000, **settings))


def sent(results):
    return [one for processed in results for one in outputs(processed)[0]]


def test_a_challenger_changes_nothing_that_is_sent_and_leads_by_the_difference_in_log_loss():
    messages = labelled_stream(3_000, delay=40)
    task, alone, other = start(), start(SLOW), start(LearnerChoice("sgd"))
    assert sent(drain(task, messages)) == sent(drain(alone, messages))
    drain(other, messages)
    (challenger,) = restarted(task).status().challengers
    live, own = alone.status().overall, other.status().overall
    assert (challenger.name, challenger.scored) == ("quick", live.scored)
    assert challenger.lead == pytest.approx(live.log_loss - own.log_loss)
    assert 0 < challenger.uncertainty < challenger.lead


def test_a_new_challenger_is_scored_only_on_rows_that_it_predicted():
    messages, task = labelled_stream(1_000, delay=100), start(SLOW)
    arrive(task, *messages[:900])
    assert task.configure(CHALLENGED) == (True, ["quick"])
    arrive(task, *messages[900:])
    # Its first prediction is null.
    assert (task.status().challengers[0].scored, task.status().challengers[0].model_version) == (499, 600)


def test_the_better_challenger_is_promoted_once_at_the_same_row_for_any_batches_and_after_a_redo():
    messages, task, other = labelled_stream(6_000, delay=40), start(promote="auto"), start(promote="auto")
    stored, results, log = restarted(other), [], []
    for first in range(0, len(messages), 777):
        for processed in drain(other, messages[first : first + 777]):
            results.append(processed)
            log.append(pack(changelog_record(other, processed)))
    assert sent(results) == sent(drain(task, messages))

    (event,) = [event for processed in results for event in processed.events if event.type == "promotion"]
    ids = list(dict.fromkeys(processed.predictions.model_id for processed in results))
    assert ids == [stored.model_id, event.model_id]
    assert (other.status().model_name, other.status().challengers[0].name) == ("quick", "initial")
    redo_all(stored, map(unpack, log))
    assert (stored.model_id, stored.status().challengers) == (other.model_id, other.status().challengers)


def test_one_can_go_back_and_the_flags_go_on_describing_their_own_models():
    task = start()
    ids = [task.model_id]
    for name in ("quick", "initial", "quick"):
        ids.append(task.process(Batch(promote=name)).events[0].model_id)
        assert task.configure(CHALLENGED) == (False, [])
    assert len(set(ids)) == 4
    assert task.configure(LearnerChoice()) == (True, [])
    assert (task.status().model_name, task.status().challengers, task.model_id) == ("quick", (), ids[-1])


@pytest.mark.parametrize(
    ("choice", "advice"),
    [
        (LearnerChoice("adl"), "--challenger NAME=adl"),
        (LearnerChoice(settings={"nodes": "7"}), "challenger"),
        (LearnerChoice(challengers={"quick": LearnerChoice("adl")}), "another name"),
    ],
)
def test_flags_that_contradict_a_stored_model_are_refused(choice, advice):
    task = start()
    with pytest.raises(BadInputError, match=advice):
        task.configure(choice)
    assert list(task.models.models) == ["initial", "quick"]


def test_a_setting_that_keeps_the_shape_changes_on_a_trained_model():
    task = start(SLOW)
    arrive(task, *labelled_stream(100))
    assert task.configure(LearnerChoice(settings={"rate": "0.5"})).changed
    assert (task.learner.settings.rate, task.learner.version) == (0.5, 100)


def test_repeated_looks_at_runs_of_alike_rows_rarely_find_a_lead_that_is_not_there():
    false_leads = 0
    for seed in range(200):
        comparison, generator = Comparison(), np.random.default_rng(seed)
        for _ in range(40):
            leads = np.repeat(generator.normal(size=20), 50)
            comparison.record(leads, np.zeros(1_000))
            if comparison.lead > comparison.uncertainty(1):
                false_leads += 1
                break
    assert false_leads <= 3


def test_a_task_that_follows_shared_models_is_redone_without_them():
    messages, shared = (
        labelled_stream(600, delay=20),
        TaskSettings(1_000, shared_model=True, keep_outcomes=True),
    )
    task, trainer = Task.start(CHALLENGED, shared), start().models
    stored, log = restarted(task), []
    for first in range(0, len(messages), 50):
        task.follow(ModelGroup.from_state(Stored(trainer.state())))
        processed = arrive(task, *messages[first : first + 50])
        log.append(pack(changelog_record(task, processed)))
        trainer.learn(processed.outcomes, shared, 0)
    redo_all(stored, map(unpack, log))
    assert (trainer.live.learner.version, stored.learner.version) == (600, 0)
    assert trainer.challengers()[0].scored == task.status().overall.scored > 500
    assert repr(stored.status().overall) == repr(task.status().overall)


def test_a_redo_numbers_alike_the_classes_that_a_shared_model_knew_first():
    task = start(SLOW, shared_model=True)
    stored = restarted(task)
    task.follow(ModelGroup(create_learner("sgd").partial_fit([[1.0], [-1.0]] * 200, ["pos", "neg"] * 200)))
    batches = [Row("a", 0, [-1.0]), Row("b", 1, [1.0])], [Label("a", 2, "neg"), Label("b", 3, "pos")]
    redo_all(stored, [unpack(pack(changelog_record(task, arrive(task, *batch)))) for batch in batches])
    assert stored.status().overall.correct == task.status().overall.correct == 2
