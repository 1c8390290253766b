"""`driftline model rewind`, against streams that never had the bad labels."""

import json
import re
import shlex
import signal
import subprocess
import sys
from contextlib import chdir

import numpy as np
import pytest
from click.testing import CliRunner
from confluent_kafka import TopicPartition

from driftline.models.files import load_models
from driftline.pipeline.cli.main import main
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings
from tests.pipeline.kafka.history.streams import SECOND, WEEK, at, dying_after_a_commit, flipped, truth
from tests.support import ROOT, driftline


def runbook():
    """The commands of the manual's entry, as they are written there."""
    entry = (ROOT / "docs" / "models.md").read_text().split("### Bad labels were learned")[1].split("\n##")[0]
    return [shlex.split(line) for line in re.findall(r"^ +driftline (.*)", entry, re.MULTILINE)]


def test_the_runbook_undoes_4000_flipped_labels(streams, tmp_path):
    poisoned, clean, bad = streams(), streams(), range(3_500, 7_500)  # labels from 09:00:00 to 10:06:39
    for stream, label in ((poisoned, flipped), (clean, lambda _: None)):
        for rows in (2_000, 8_000):
            stream.feed(rows, bad, label)
            stream.keep("kalman-adl")
    assert poisoned.models() != clean.models()
    poisoned.labels(range(7_900, 8_000))  # input waits in Kafka

    settings = {"bootstrap-servers": poisoned.address, "stream": poisoned.topics.stream, "format": "json"}
    settings |= {"history": "30d", "metrics-port": 0, "stop-at-end": True}
    (tmp_path / "fraud.toml").write_text(
        "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
    )
    printed = {}
    for step in runbook():
        name = step[1] if step[0] == "model" else step[0]
        if name in ("serve", "tail"):  # they set up logging, which must not outlast the test
            printed[name] = driftline(*step, cwd=tmp_path).stdout
        else:
            with chdir(tmp_path):
                result = CliRunner().invoke(main, step, input="y\n", catch_exceptions=False)
            assert result.exit_code == 0, result.output
            printed[name] = result.output
        if name == "rewind":
            assert poisoned.models() == clean.models()

    assert len(printed["tail"].splitlines()) == 7_900 and (tmp_path / "before-rewind.model").exists()
    assert re.search(r"leave out 4000 label\(s\).*Rewind .*\?", printed["rewind"], re.DOTALL)
    clean.labels(range(7_900, 8_000))
    clean.keep("kalman-adl")
    assert poisoned.models() == clean.models()
    status = poisoned.json("status")
    assert (status["pending_rows"], status["partitions"][0]["labels"]["joined"]) == (0, 8_000)
    assert "is not running" in printed["status"]


def test_false_positives_that_still_wait_are_not_learned_even_as_the_default(streams):
    def chargebacks(stream, rows):
        """Only frauds are labelled, but the rows 600 to 1,399 are all charged back."""
        stream.rows(rows)
        stream.labels([n for n in rows if n < 600], label=lambda truth: truth == "fraud" and truth)
        stream.labels([n for n in rows if 600 <= n < 1_400], label=lambda _: "fraud")
        stream.labels([n for n in rows if n >= 1_400], label=lambda truth: truth == "fraud" and truth)

    join = {"window": 500 * SECOND, "default_label": "ok"}
    poisoned, clean = streams(), streams()
    settings = {
        poisoned: TaskSettings(**join),
        clean: TaskSettings(**join, ignore_labels=((at(700), at(1_499) + 1),)),
    }
    for stream in settings:
        chargebacks(stream, range(1_500))
        waiting = stream.keep("kalman-adl", join=settings[stream]).status.pending_rows
    plan = poisoned.rewind(700, 1_499)
    learned, held = (int(re.search(words, plan)[1]) for words in (r"leave out (\d+)", r"(\d+) waiting label"))
    assert learned == 800 and held > 200 and "default label" not in plan
    assert poisoned.json("status")["pending_rows"] == waiting

    for stream in settings:
        chargebacks(stream, range(1_500, 2_500))
        status = stream.keep("kalman-adl", join=settings[stream]).status
    assert poisoned.models() == clean.models()
    assert status.rows["joined"] + status.rows["defaulted"] >= 2_500 - status.pending_rows - 800


@pytest.mark.parametrize("shared", [False, True])
def test_a_rewind_of_an_outage_takes_back_the_defaults_that_were_learned_in_it(streams, shared, tmp_path):
    stream, join = streams(), TaskSettings(window=500 * SECOND, default_label="ok")
    settings = {"join": join, "history": HistorySettings(keep=WEEK, shared=shared)}
    for rows in (range(1_500), range(1_500, 5_000)):
        stream.rows(rows)
        # Two reports in three are lost from the second 2,100 on, which is too few to hold the defaults back.
        stream.labels([n for n in rows if n < 2_000 or n % 3 == 0], lambda truth: truth == "fraud" and truth)
        stream.keep("kalman-adl", **settings)

    def mean_score():
        stream.command("model", "export", path := tmp_path / "now.model")
        (learner,) = load_models(path)
        scores = learner.predict_proba([truth(n)[0] for n in range(2_000)])
        return scores[:, learner.classes.index("fraud")].mean() / np.mean(
            [truth(n)[1] == "fraud" for n in range(2_000)]
        )

    before, plan = mean_score(), stream.rewind(2_050, 5_200)
    assert int(re.search(r"leave out (\d+) default", plan)[1]) > 600
    assert before < 0.7 and mean_score() == pytest.approx(1, abs=0.25)
    assert "No model has learned such a label" in stream.rewind(2_050, 5_200)


@pytest.mark.soak
def test_a_second_rewind_keeps_the_first_through_a_promotion_and_a_later_challenger(streams):
    poisoned, clean = streams(partitions=2), streams(partitions=2)
    both = {"b": "adl", "c": "kalman-adl"}
    for stream, label in ((poisoned, flipped), (clean, lambda _: None)):
        stream.feed(400, range(150, 250), label)
        stream.keep("kalman-adl", {"b": "adl"})
        stream.command("model", "promote", "b")
        stream.feed(800, range(500, 600), label)
        stream.keep("kalman-adl", {"b": "adl"})
    assert "version 0" not in poisoned.rewind(600, 699)  # from the checkpoint of the promotion
    for stream in (poisoned, clean):
        stream.feed(1_000)
        stream.keep("kalman-adl", both)
    assert "lacks the model c" in poisoned.rewind(250, 349)
    assert poisoned.models() == clean.models()
    assert [list(models) for models in poisoned.models()] == [["b", "initial", "c"]] * 2


def test_bad_labels_that_were_still_unread_do_not_poison_it_again(streams):
    stream = streams()
    stream.feed(400, range(200, 400))
    stream.keep()
    stream.feed(700, range(200, 400))
    stream.rewind(300, 499)
    status = stream.keep().status
    assert (status.model_version, status.labels["ignored"]) == (400, 100)


def test_it_can_be_cut_short_at_any_commit_and_run_again(streams, monkeypatch):
    stream, clean = streams(partitions=2), streams(partitions=2)
    for one, label in ((stream, flipped), (clean, lambda _: None)):
        one.feed(500, range(100, 200), label)
        one.keep("adl")
    cuts = 0
    with dying_after_a_commit(monkeypatch):
        arguments = [
            "model",
            "rewind",
            "--yes",
            "--ignore-labels",
            f"{at(200)}..{at(299) + 1}",
            *stream.flags,
        ]
        while CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code:
            assert (cuts := cuts + 1) < 20
    assert cuts >= 4 and stream.models() == clean.models()
    live = [partition["model_id"] for partition in stream.json("status")["partitions"]]
    listed = [
        (one["model_version"] > 0, one["model_id"] in live)
        for one in stream.json("model", "history")["checkpoints"]
    ]
    assert listed == [(False, False), (True, True)] * 2, "the poisoned checkpoints are gone"
    assert "No model has learned such a label" in stream.rewind(200, 299)


@pytest.mark.soak
def test_a_kill_in_the_middle_of_a_transaction_loses_nothing(streams):
    stream, calm = streams(), streams()
    for one in (stream, calm):
        one.feed(600, range(200, 300))
        one.keep()
    bad = ["--ignore-labels", f"{at(300)}..{at(399) + 1}"]
    command = [sys.executable, "-m", "tests.pipeline.kafka.mortal", "produce:1", "model", "rewind", "--yes"]
    killed = subprocess.run([*command, *bad, *stream.flags], cwd=ROOT, capture_output=True, timeout=120)
    assert killed.returncode == -signal.SIGKILL
    for one in (stream, calm):
        one.rewind(300, 399)
        one.feed(900)
        one.keep()
    assert stream.outputs() == calm.outputs()
    assert [message["id"] for message in stream.read("predictions")] == [f"r{n}" for n in range(900)]


def test_it_refuses_when_the_history_does_not_reach_back(streams):
    stream = streams()
    stream.feed(600)
    stream.serve()
    assert "last ran without --history" in stream.rewind(200, 300, status=2)
    stream.feed(900)
    stream.keep()
    before = stream.models()
    assert "does not reach back to 2026-03-01T08:03:20" in stream.rewind(200, 300, status=2)

    admin = stream.cluster.admin()
    admin.list_topics(stream.topics.outcomes, timeout=30)
    (deletion,) = admin.delete_records([TopicPartition(stream.topics.outcomes, 0, 50)]).values()
    deletion.result(30)
    assert "no checkpoint whose later outcomes are all still there" in stream.rewind(700, 800, status=2)
    assert not any(one["rewindable"] for one in stream.json("model", "history")["checkpoints"])
    assert stream.models() == before


def test_a_run_without_the_history_ends_it(streams):
    stream = streams()
    for rows, history in ((300, {}), (600, {"history": HistorySettings()}), (900, {})):
        stream.feed(rows)
        stream.keep(**history)
    assert "does not reach back" in stream.rewind(150, 160, status=2)
    assert "leave out 11 label(s) and relearn 289" in stream.rewind(700, 710)


@pytest.mark.soak
def test_a_restart_that_leaves_out_the_flag_keeps_the_history(streams):
    stream = streams()
    stream.feed(200)
    stream.keep()
    stream.feed(300)
    stream.run("serve", "--format", "json", "--metrics-port", 0, "--stop-at-end")
    assert [outcome["id"] for outcome in stream.read("outcomes")] == [f"r{n}" for n in range(200)]


@pytest.mark.soak
def test_labels_that_a_restored_file_brings_back_are_taken_out_again(streams, tmp_path):
    stream = streams()
    stream.feed(400, bad=range(200, 300))
    stream.keep()
    stream.command("model", "export", tmp_path / "poisoned.model")
    stream.rewind(300, 399)
    clean = stream.models()
    stream.command("model", "restore", tmp_path / "poisoned.model", "--yes")
    assert "That undoes the `model restore`" in stream.rewind(300, 399)
    assert stream.models() == clean


def test_it_asks_first_and_needs_a_range(streams):
    stream = streams()
    stream.feed(200)
    stream.keep()
    before = stream.state()
    assert "--ignore-labels FROM..TO" in stream.command("model", "rewind", status=2)
    asked = stream.command("model", "rewind", "--ignore-labels", f"{at(0)}..{at(150)}", input="n\n", status=1)
    assert "leave out 50 label(s) and relearn 50" in asked and stream.state() == before
