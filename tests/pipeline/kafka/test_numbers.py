"""--target number on real Kafka, with the other features."""

import csv
import json
import signal

import numpy as np
import pytest
from click.testing import CliRunner

from driftline.models.errors import BadInputError
from driftline.pipeline.cli.main import main
from driftline.pipeline.core.choice import LearnerChoice
from driftline.pipeline.core.settings import TaskSettings
from driftline.pipeline.kafka.history.settings import HistorySettings
from driftline.pipeline.kafka.topics.names import partition_count
from driftline.pipeline.scoring.sources import TopicSource
from tests.pipeline.kafka.history.streams import SECOND, WEEK, Stream, at, truth
from tests.pipeline.kafka.rig import QUICK
from tests.pipeline.scoring.replicas import replica
from tests.support import eventually

ROWS, LITTLE_MEMORY = 2_500, 10_000
NUMBERS = LearnerChoice(target="number")


class Prices(Stream):
    def labels(self, numbers, label=lambda price: price):
        labels = [{"id": f"r{n}", "label": label(price(n)), "event_time": at(n + 100) + 1} for n in numbers]
        self.send("labels", [one for one in labels if one["label"] is not None])


def price(number):
    features = truth(number)[0]
    return 10 * features["amount"] + int(features["shop"][1:]) + number % 3


@pytest.fixture
def streams(broker, tmp_path, request):
    def new(format="json"):
        stream = Prices(broker, tmp_path, format)
        request.addfinalizer(stream.cleanup.close)
        return stream

    return new


def orders_file(path, reported):
    """Values of both signs, of which this share is reported."""
    random = np.random.default_rng(0)
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["time", "km", "courier", "note", "label_time", "value"])
        for row in range(ROWS):
            km, courier, is_fragile = random.gamma(2), random.integers(20), random.random() < 0.3
            note = f"{'fragile glass' if is_fragile else 'plain box'} number {random.integers(50)}"
            label = at(row + random.integers(1, 90)), 5 * km - courier + 8 * is_fragile + random.normal()
            writer.writerow(
                [at(row), km, f"c{courier}", note, *(label if random.random() < reported else ("", ""))]
            )
    return [path, "--time-column", "time", "--label-time-column", "label_time", "--target", "number"]


@pytest.mark.parametrize(
    ("format", "reported", "flags", "join", "step"),
    [
        ("avro", 1, "--label-settle 5s", {"label_settle": 5 * SECOND}, "send_offsets_to_transaction:7"),
        ("json", 0.3, "--default-label 0", {"default_label": "0"}, "commit_transaction:5"),
    ],
)
def test_serve_equals_evaluate_through_a_kill(streams, tmp_path, format, reported, flags, join, step):
    stream, source = streams(format), orders_file(tmp_path / "orders.csv", reported)
    flags = f"{flags} --join-window 200s --entity courier --reasons 2 --challenger other=kalman-adl,seed=1".split()
    arguments = ["evaluate", *source, *flags, "--json", "--predictions", tmp_path / "out.csv"]
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    with (tmp_path / "out.csv").open() as file:
        expected = list(csv.DictReader(file))

    stream.run("replay", *source, "--format", format)
    flags += "--max-pending-bytes", LITTLE_MEMORY, "--state-dir", tmp_path / "state"
    doomed = stream.spawn("--target", "number", *flags, "--history", "1d", "--instance-id", "a", die_at=step)
    assert doomed.wait(300) == -signal.SIGKILL, doomed.log()
    assert 0 < stream.committed("features") < ROWS
    assert (tmp_path / "state" / "partition-0").is_dir(), "no row waited on disk"
    status = stream.serve(  # without --target
        learner=LearnerChoice(challengers={"other": LearnerChoice("kalman-adl", 1)}),
        join=TaskSettings(
            200 * SECOND, entities=(("courier",),), reasons=2, max_pending_bytes=LITTLE_MEMORY, **join
        ),
        history=HistorySettings(keep=WEEK),
        instance_id="a",
        state_dir=tmp_path / "state",
    ).status

    sent = stream.read("predictions")
    assert (sent[0]["prediction"], sent[0]["quantiles"], "probabilities" in sent[0]) == (None, {}, False)
    assert list(sent[-1]["quantiles"]) == ["0.1", "0.5", "0.9"] and len(sent[-1]["reasons"]) == 2
    assert [[one["prediction"], *one["quantiles"].values()] for one in sent] == [
        [float(line[name]) for name in ("prediction", "q10", "q50", "q90")] if line["prediction"] else [None]
        for line in expected
    ]
    assert [[reason["feature"] for reason in one.get("reasons") or ()] for one in sent] == [
        [reason["feature"] for reason in json.loads(line["reasons"] or "[]")] for line in expected
    ]

    # The outcomes hold what was sent, so the figures can be worked out from them.
    scored = [one for one in stream.read("outcomes") if None not in (one["label"], one["prediction"])]
    errors = np.array([one["prediction"] - one["label"] for one in scored])
    covered = [one["quantiles"]["0.1"] <= one["label"] <= one["quantiles"]["0.9"] for one in scored]
    figures = status.overall.figures()
    assert status.overall.scored == len(scored) > 0.8 * ROWS
    assert (figures["rmse"], figures["coverage"]) == pytest.approx(
        (np.sqrt(np.mean(errors**2)), np.mean(covered))
    )
    # `evaluate` also ends the windows that stream time has yet to reach, so it scores a few more rows.
    evaluated = json.loads(result.stdout)
    with source[0].open() as file:
        labels = [float(line["value"] or 0) for line in csv.DictReader(file)]
    pairs = [(one["prediction"], label) for one, label in zip(sent, labels, strict=True) if one["quantiles"]]
    errors = np.subtract(*np.array(pairs[: evaluated["scored"]]).T)
    assert evaluated["scored"] >= len(scored)
    assert [evaluated[name] for name in ("rmse", "mae", "bias")] == pytest.approx(
        [np.sqrt(np.mean(errors**2)), np.abs(errors).mean(), errors.mean()], abs=1e-4
    )
    assert any(name.startswith("courier") and name != "courier" for name in scored[-1]["features"])


def test_a_label_that_is_no_number_is_a_dead_letter_and_the_commands_know_the_target(streams, tmp_path):
    stream = streams()
    stream.feed(700)
    bad = ["soon", True, "NaN", "1e999", [1]]
    stream.send("labels", [{"id": "r650", "label": label, "event_time": at(700)} for label in [*bad, "-2.5"]])
    assert "--target number" in stream.command("check", "--format", "json", status=2)
    status = stream.serve(learner=NUMBERS, history=HistorySettings(publish=SECOND)).status
    letters = stream.read("dead_letters")
    assert [one["reason"] for one in letters] == ["invalid"] * len(bad)
    assert "'soon'" in letters[0]["detail"] and "number" in letters[0]["detail"]
    assert (status.labels["joined"], status.classes) == (601, ())

    assert "serve would learn" in stream.command("check", "--format", "json")
    assert (
        "--threshold is for" in stream.run("check", "--positive-label", 1, "--threshold", 1, status=2).stderr
    )
    (partition,) = stream.json("status")["partitions"]
    assert partition["quality"]["rmse"] == pytest.approx(status.recent.figures()["rmse"], rel=1e-5)
    assert "baseline rmse" in (shown := stream.command("status")) and "accuracy" not in shown
    with pytest.raises(Exception, match="predicts a number, but --target says class"):
        stream.serve(learner=LearnerChoice(target="class"))

    row = {"id": "r700", "features": truth(700)[0], "event_time": at(701)}
    with replica(TopicSource(stream.cluster, stream.topics, stream.group), reasons=1) as client:
        eventually(client.is_ready)
        answer = client.predict(row)
    stream.send("features", [row])
    stream.serve(learner=LearnerChoice(), join=TaskSettings(reasons=1))
    assert answer == stream.read("predictions")[-1] and answer["reasons"][0]["feature"] in row["features"]

    stream.command("model", "export", tmp_path / "m")
    refusal = stream.run(
        "score", "--load-model", tmp_path / "m", "--positive-label", 1, "--port", 0, status=2
    )
    assert "--positive-label is for flagging a class" in refusal.stderr


def test_a_rewind_and_a_new_challenger_learn_what_a_clean_stream_did(streams):
    poisoned, clean = streams(), streams()
    settings = {"learner": NUMBERS, "history": HistorySettings(keep=WEEK)}
    for stream, label in ((poisoned, lambda price: 100 * price), (clean, lambda _: None)):
        stream.feed(900, range(300, 500), label)
        stream.serve(**settings)
    assert poisoned.models() != clean.models()
    assert "leave out 200 label(s)" in poisoned.rewind(400, 599)
    assert poisoned.models() == clean.models()
    poisoned.serve(**settings | {"learner": LearnerChoice(challengers={"twin": LearnerChoice()})})
    (models,) = poisoned.models()
    assert models["twin"] == models["initial"]


def test_a_shared_model_learns_each_label_once_through_a_kill(streams):
    stream = streams()
    for role in ("features", "labels"):
        stream.create(role, 2)
    stream.feed(2_100)
    flags = "--target", "number", "--shared-model", "--instance-id", "a"
    doomed = stream.spawn(*flags, die_at="commit_transaction:8")
    assert doomed.wait(300) == -signal.SIGKILL, doomed.log()
    served = stream.serve(learner=LearnerChoice(), instance_id="a", properties=QUICK)
    assert stream.predicted() == list(range(2_100))
    with stream.opened() as opened:
        assert opened.shared_checkpoint().learner.version == 2_000

    # Scores were redone from the changelog, without the models that had made the predictions.
    sent = {int(one["id"][1:]): one["prediction"] for one in stream.read("predictions")}
    errors = [sent[n] - price(n) for n in range(2_000) if sent[n] is not None]
    scores = [report.status.overall for report in served.reports.values()]
    assert sum(score.squared_error for score in scores) == pytest.approx(np.square(errors).sum())
    assert np.std(errors[-500:]) < 0.5 * np.std(list(map(price, range(2_000))))


def test_a_learner_that_cannot_predict_numbers_is_refused_before_any_topic_is_made(streams):
    stream = streams()
    with pytest.raises(BadInputError, match="sgd"):
        stream.serve(learner=LearnerChoice("sgd", target="number"))
    assert not partition_count(stream.cluster, stream.topics.state)
