"""`reset`, `model` and `--load-model`, as a user runs them."""

import json
import random

import pytest

from driftline.models.errors import DriftlineError
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.kafka.tools import maintenance, stored_stream
from tests.pipeline.kafka.rig import label, row
from tests.support import driftline


def test_reset_asks_and_then_starts_over_under_a_new_model_id(rig):
    rig.replay(limit=20)
    before = rig.serve().status
    assert "predicts those rows again" in rig.run("reset", input="n\n", status=1).stderr
    assert rig.state()
    rig.run("reset", input="y\n")
    assert rig.state().keys() == {b"resume"}
    after = rig.serve(learner=LearnerChoice("adl")).status
    assert (after.learner, after.model_version) == ("adl", 20)
    assert after.model_id != before.model_id


def test_a_running_stream_can_be_exported_but_not_changed(rig, monkeypatch):
    monkeypatch.setattr(stored_stream, "_SESSION_SECONDS", 0)
    with rig.serving(), stored_stream.open_stream(rig.cluster, rig.topics, rig.group) as stream:
        assert maintenance.live_learners(stream, [0])[0][0].name == "sgd"
        with pytest.raises(DriftlineError, match="The stream is running"):
            stream.require_stopped()


def test_another_group_can_neither_reset_nor_serve_a_running_stream(rig):
    with rig.serving(group_id=f"{rig.group}.theirs"):
        assert f"{rig.group}.theirs. Give that as --group-id" in rig.run("reset", "--yes", status=2).stderr
        with pytest.raises(DriftlineError, match="two groups would spoil"):
            rig.serve()


def test_a_stream_that_does_not_exist_is_named(rig):
    assert "Check --stream" in rig.run("reset", "--yes", status=2).stderr


@pytest.mark.soak
def test_train_on_history_start_warm_back_up_and_roll_back(rig, tmp_path):
    history, backup = tmp_path / "history.model", tmp_path / "backup.model"
    driftline("evaluate", "sea", "--limit", 1_000, "--learner", "sgd", "--save-model", history)
    warm = LearnerChoice(model_file=history)
    rig.separate_models = True
    rig.create("features", 2)
    rig.create("labels", 2)
    rig.send("features", map(row, range(30)))
    rig.send("labels", [label(number, 50) for number in range(10)])
    assert rig.serve(learner=warm).total("model_version") == 2 * 1_000 + 10
    assert None not in {message["prediction"] for message in rig.read("predictions")}

    rig.run("model", "export", backup)
    models = json.loads(driftline("model", "inspect", backup, "--json").stdout)["models"]
    assert (len(models), sum(model["model_version"] for model in models)) == (2, 2_010)

    rig.send("labels", [label(number, 60) for number in range(10, 20)])
    history.unlink()  # it is read only for a partition without state
    later = rig.serve(learner=LearnerChoice(model_file=history))
    assert later.total("model_version") == 2_020, "the same --load-model does not overwrite what was learned"

    rig.run("model", "restore", backup)
    rig.send("labels", [label(number, 70) for number in range(20, 30)])
    restored = rig.serve()
    assert (restored.total("model_version"), restored.total("pending_rows")) == (2_020, 0)
    assert restored.reports[0].status.model_id != later.reports[0].status.model_id
    assert "model export --partition" in driftline("evaluate", "sea", "--load-model", backup, status=2).stderr


@pytest.mark.parametrize("partitions", [1, 2])
def test_a_stream_reads_its_models_text_columns_as_codes_also_after_a_restart(rig, tmp_path, partitions):
    shops = random.Random(0).choices(range(20), k=2_000)
    (tmp_path / "a.csv").write_text("shop,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in shops))
    driftline("evaluate", tmp_path / "a.csv", "--text-column", "shop", "--save-model", tmp_path / "a.model")
    rig.create("features", partitions), rig.create("labels", partitions)
    for first, learner in ((0, LearnerChoice(model_file=tmp_path / "a.model")), (10, LearnerChoice())):
        rig.send("features", [row(n) | {"features": {"shop": n}} for n in range(first, first + 10)])
        rig.serve(learner=learner)
    said = {one["id"]: one["prediction"] for one in rig.read("predictions")}
    assert said == {f"r{n}": "ab"[n % 2] for n in range(20)}
