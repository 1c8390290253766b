"""Payments as users have them: only frauds are reported, late and with an outage, and cards have a history."""

import csv
import random
import re
import signal
from collections import Counter, defaultdict
from itertools import groupby

import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.main import main
from driftline.pipeline.kafka.state.restore import StateReader
from driftline.pipeline.kafka.topics.names import partition_count
from tests.pipeline.kafka.rig import NOW, Rig

MINUTE, ROWS, WINDOW = 60_000, 5_000, 1_000
OUTAGE = range(2_600, 2_900)  # the reports that are due in these minutes all come at its end
LABELS = ["--default-label", "ok", "--join-window", f"{WINDOW}m"]
CARD = ["--entity", "card"]


def payments():
    """A row a minute. The card is a number, which is a category only because it is an entity."""
    draw, rows, reports = random.Random(0), [], []
    for minute in range(ROWS):
        card, amount = draw.randrange(150), round(draw.lognormvariate(3, 1), 2)
        rows.append(
            {
                "id": f"r{minute}",
                "features": {"card": card, "amount": amount},
                "event_time": minute,
            }
        )
        due = minute + 10 + int(draw.expovariate(1 / 120)) % 500
        if draw.random() < (0.7 if card % 10 == minute // 700 else 0.02):
            due = OUTAGE.stop if due in OUTAGE else due
            reports.append({"id": f"r{minute}", "label": "fraud", "event_time": due + 0.5})
    return rows, sorted(reports, key=lambda report: report["event_time"])


def feed(rig, first=0, last=ROWS):
    for role, messages in zip(("features", "labels"), payments(), strict=True):
        due = (one for one in messages if first <= one["event_time"] < last)
        rig.send(role, [one | {"event_time": NOW + int(one["event_time"] * MINUTE)} for one in due])


def run(rig, command, *flags, status=0):
    arguments = [command, *rig.flags, "--format", "json", *map(str, flags)]
    arguments += ["--stop-at-end", "--metrics-port", "0"] * (command == "serve")
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def stored_status(rig):
    reader = StateReader(rig.cluster, rig.topics.state, rig.group)
    return reader.restore(0).task.status()


@pytest.mark.soak
def test_under_kill_9_a_backlog_gives_a_calm_runs_outputs_and_evaluates(rig, tmp_path):
    calm = Rig(rig.address, tmp_path)
    rig.create("features", 3)
    for one in (calm, rig):
        feed(one)
    flags = [*LABELS, *CARD, "--history", "30d"]
    run(calm, "serve", *flags)
    # Only the first start has the flags.
    for step in ("commit_transaction:6", "produce:3000", "send_offsets_to_transaction:5"):
        doomed = rig.spawn(*flags, "--instance-id", "a", die_at=step)
        assert doomed.wait(300) == -signal.SIGKILL, doomed.log()
        flags = []
    assert 0 < stored_status(rig).predictions < ROWS
    run(rig, "serve", "--instance-id", "a")
    assert rig.outputs() == calm.outputs()

    run(calm, "evaluate", *LABELS, *CARD, "--predictions", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open() as file:
        expected = list(csv.DictReader(file))
    served = rig.read("predictions")
    assert [(one["prediction"] or "", one["model_version"]) for one in served] == [
        (line["prediction"], int(line["model_version"])) for line in expected
    ]
    assert [max(one["probabilities"].values(), default=0) for one in served] == pytest.approx(
        [float(line["probability"] or 0) for line in expected], abs=1e-6
    )

    given, settled = defaultdict(list), []
    for outcome in rig.read("outcomes"):
        given[outcome["id"]].append(outcome["provisional_label"] or outcome["label"])
        settled += [outcome] * (outcome["label"] is not None)
    frauds, status = {report["id"] for report in payments()[1]}, stored_status(rig)
    assert (
        len(settled) == len({one["id"] for one in settled}) == ROWS - status.pending_rows > ROWS - 2 * WINDOW
    )
    assert all(one["learned"] and (one["label"] == "fraud") == (one["id"] in frauds) for one in settled)
    # A row is learned once, and again only to revise its label.
    steps = Counter(tuple(label for label, _ in groupby(labels)) for labels in given.values())
    assert steps.keys() == {("ok",), ("fraud",), ("ok", "fraud")}
    assert status.model_version == sum(len(labels) * count for labels, count in steps.items())
    assert (status.entities.held, status.labels["unmatched"]) == (150, 0)
    assert "card: rows in the last hour" in settled[-1]["features"]


@pytest.mark.parametrize("learner", ["sgd", "kalman-adl"])
def test_a_warm_start_learns_nothing_twice_and_has_the_files_entities(rig, tmp_path, learner):
    calm, model = Rig(rig.address, tmp_path), tmp_path / "history.model"
    feed(calm)
    run(calm, "serve", *LABELS, *CARD, "--learner", learner)
    feed(rig, last=2_000)
    note = run(rig, "evaluate", *LABELS, *CARD, "--learner", learner, "--save-model", model)
    feed(rig, first=2_000)
    run(rig, "serve", *LABELS, "--load-model", model, "--start-at", re.search(r"--start-at (\S+)", note)[1])

    warm, expected = stored_status(rig), stored_status(calm)
    assert 3_000 + WINDOW - 10 < warm.predictions < ROWS, "the rows that still waited are read again"
    assert (warm.entities.held, warm.pending_rows) == (150, expected.pending_rows)
    assert not [one for one in warm.monitors.findings if one.kind == "entity_missing"]
    # Which reports come after their row's default, and so are revisions, depends on the estimate of the delays.
    revisions = 0 if learner == "sgd" else WINDOW // 100
    assert abs(warm.model_version - expected.model_version) <= revisions


def test_an_entity_that_is_added_is_kept_and_can_be_taken_away(rig):
    feed(rig, last=20)
    run(rig, "serve", "--learner", "sgd")
    assert re.search("history of card starts now", run(rig, "serve", *CARD))
    feed(rig, 20, 2_000)
    run(rig, "serve")
    assert stored_status(rig).entities.held == 150
    run(rig, "serve", "--entity", "")
    assert not stored_status(rig).entities.rows_without


@pytest.mark.parametrize("layout", [["--separate-models"], ["--shared-model"], ["--repartition", 2]])
def test_a_layout_that_would_split_an_entitys_rows_is_refused_before_it_is_made(rig, layout):
    assert "would be split" in run(rig, "serve", "--partitions", 2, *CARD, *layout, status=2)
    assert partition_count(rig.cluster, rig.topics.state) is None
