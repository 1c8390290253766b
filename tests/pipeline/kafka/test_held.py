"""A restart that leaves out a flag that says what the labels mean keeps the stored value."""

import pytest
from click.testing import CliRunner

from driftline.models.errors import BadInputError, DriftlineError
from driftline.pipeline.cli.main import main
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HELD_DURATIONS, HistorySettings
from driftline.pipeline.kafka.service.held import held_mapping, held_values, with_held
from driftline.pipeline.kafka.service.settings import ServiceSettings
from driftline.pipeline.kafka.service.stored_flags import require_current
from driftline.pipeline.kafka.state.restore import StateReader
from driftline.schemas.mapping import FieldMapping
from tests.pipeline.kafka.rig import NOW, row

MINUTE, DAY = 60_000, 86_400_000


def serve(rig, *flags, **options):
    """Gives the task as it is then stored."""
    common = ["--format", "json", "--learner", "sgd", "--stop-at-end", "--metrics-port", "0"]
    result = CliRunner().invoke(
        main, ["serve", *rig.flags, *common, *flags], catch_exceptions=False, **options
    )
    assert result.exit_code == 0, result.output
    reader = StateReader(rig.cluster, rig.topics.state, rig.group)
    return reader.restore(0).task


def test_a_flag_that_is_left_out_holds_one_that_is_given_changes_and_an_empty_one_takes_away(rig):
    rig.send("features", [row(number, number * MINUTE) for number in range(1, 5_001)])
    flags = (
        "--join-window 30d --default-label ok --label-settle 3d --ignore-labels 5..9 --max-pending-rows 9000"
    )
    first = serve(rig, *flags.split(), "--positive-label", "fraud", "--flag-rate", "0.1", "--pause-learning")

    rig.send("features", [row(5_001, 5_001 * MINUTE)])
    second = serve(rig)
    assert held_values(second.settings) == held_values(first.settings) != held_values(TaskSettings())
    assert (second.status().pending_rows, second.settings.pause_learning) == (5_001, False)

    # No message comes from here on, and the changes are stored all the same.
    serve(rig, "--threshold", "0.3", "--label-settle", "", env={"DRIFTLINE_JOIN_WINDOW": "40d"})
    changed = {"window": 40 * DAY, "label_settle": 0, "threshold": 0.3, "flag_rate": None}
    changed |= {"default_label": None, "ignore_labels": ()}
    last = serve(rig, "--default-label", "", "--ignore-labels", "")
    assert held_values(last.settings) == held_values(first.settings) | changed


def test_a_bare_restart_does_not_learn_a_field_that_was_excluded(rig):
    rig.send("features", [{"id": "a", "event_time": NOW, "amount": 1, "refunded": 0}])
    serve(rig, "--label-value", "fraud", "--label-time-unit", "ms", "--exclude", "refunded")
    result = CliRunner().invoke(main, ["serve", *rig.flags, "--stop-at-end", "--metrics-port", "0"])
    assert result.exit_code == 2 and "--include or --exclude" in result.output
    assert serve(rig, "--include", "*", "--label-time-unit", "").predictions == 1


def test_an_instance_that_stood_by_does_not_put_old_flags_back(rig):
    rig.send("features", [row(1)])
    serve(rig)
    standby = ServiceSettings(history=HistorySettings(left_out=HELD_DURATIONS))
    require_current(rig.cluster, rig.topics, rig.group, standby, FieldMapping())
    for flags in (["--history", "30d"], ["--history", "", "--missing-label", "ok"]):
        serve(rig, *flags)
        with pytest.raises(DriftlineError, match="Start this one again"):
            require_current(rig.cluster, rig.topics, rig.group, standby, FieldMapping())


def test_the_flags_that_say_how_a_label_is_read_hold_too(rig):
    def feed(number):
        rig.send("features", [row(number)])
        rig.send("labels", [{"id": f"r{number}", "event_time": NOW + number}])

    feed(1)
    serve(rig, "--missing-label", "ok")
    feed(2)
    assert serve(rig).status().labels["joined"] == 2
    feed(3)
    assert serve(rig, "--missing-label", "", "--max-bad-run", "0").status().labels["joined"] == 2
    assert len(rig.messages("dead_letters")) == 1


def test_settings_that_depend_on_each_other_change_together():
    stored = TaskSettings(positive_label="fraud", threshold=0.3)
    assert with_held(TaskSettings(), stored, {"positive_label": None}) == TaskSettings()
    assert with_held(TaskSettings(), stored, {"flag_rate": None}) == stored
    assert with_held(TaskSettings(), stored, {"positive_label": "spam"}).threshold == 0.3
    with pytest.raises(BadInputError, match="need --positive-label"):
        with_held(TaskSettings(), None, {"threshold": 0.3})
    assert held_mapping({"label_value": "fraud", "label_id_field": "order"}, {"label_field": "verdict"}) == {
        "label_id_field": "order",
        "label_field": "verdict",
    }


def test_a_challenger_that_is_left_out_is_dropped_with_a_warning(rig, caplog):
    rig.serve(learner=LearnerChoice("sgd", challengers={"other": LearnerChoice("sgd")}))
    assert "drops" not in caplog.text
    assert not rig.serve().status.challengers
    assert "Partition 0 drops the model other" in caplog.text
