import csv
import json
import random

import pytest
from click.testing import CliRunner

from driftline.pipeline.cli.main import main
from driftline.pipeline.report.results import spreadsheet_text


def evaluate(*arguments, status=0):
    result = CliRunner().invoke(main, ["evaluate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def summary(*arguments):
    return json.loads(evaluate(*arguments, "--json").stdout)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("x", "y", "class"), *rows])
    return path


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def points():
    generator = random.Random(0)
    return [(generator.random(), generator.random()) for _ in range(6_000)]


def test_the_summary_agrees_with_the_predictions_file(tmp_path, points):
    labels = ["+" if x > y else "-" for x, y in points]
    source = write_csv(
        tmp_path / "in.csv", [(*point, label) for point, label in zip(points, labels, strict=True)]
    )
    result = summary(source, "--label-delay", 10, "--predictions", tmp_path / "out.csv")
    lines = read_csv(tmp_path / "out.csv")
    assert [line["row"] for line in lines] == [str(row) for row in range(6_000)]
    assert [line["prediction"] for line in lines[:11]] == [""] * 11
    right = sum(line["prediction"] == label for line, label in zip(lines, labels, strict=True))
    assert (result["learner"], result["rows"], result["answered"]) == ("kalman-adl", 6_000, 5_989)
    assert result["accuracy"] == right / 5_989 > 0.95
    assert {"layers", "nodes", "parameters", "drifts", "warnings", "rows_per_second"} < set(result)


@pytest.mark.parametrize("learner", ["adl", "kalman", "kalman-adl", "sgd"])
def test_no_label_leaks_into_its_own_prediction(tmp_path, points, learner):
    coin = random.Random(1)
    source = write_csv(tmp_path / "in.csv", [(*point, coin.choice("ht")) for point in points])
    assert summary(source, "--learner", learner)["accuracy"] == pytest.approx(0.5, abs=0.025)


def test_a_default_label_stands_for_every_row_that_was_not_reported(tmp_path, points):
    source = write_csv(tmp_path / "in.csv", [(x, y, "fraud" if x > 0.8 else "") for x, y in points])
    result = summary(source, "--default-label", "ok", "--join-window", "200ms")
    reported = sum(x > 0.8 for x, _ in points)
    assert (result["row_outcomes"]["joined"], result["row_outcomes"]["defaulted"]) == (
        reported,
        6_000 - reported,
    )
    assert result["accuracy"] > 0.95
    assert "Shorten --join-window" in evaluate(source, "--default-label", "ok").stderr


def test_a_report_compares_learners_and_changes_no_result(tmp_path):
    flags = "sea", "--limit", 3_000, "--label-delay", 50, "--learner", "sgd", "--learner", "adl", "--json"
    plain, reported = (
        evaluate(*flags, *more).stdout.splitlines() for more in ([], ["--report", tmp_path / "r.html"])
    )
    assert [json.loads(line)["accuracy"] for line in plain] == [
        json.loads(line)["accuracy"] for line in reported
    ]
    page = (tmp_path / "r.html").read_text("utf-8")
    assert len(plain) == 2 and "sgd" in page and "adl" in page


def test_the_papers_filter_starts_from_a_loaded_network_but_other_learners_do_not(tmp_path):
    model = tmp_path / "sgd.model"
    evaluate("sea", "--limit", 2_000, "--learner", "sgd", "--save-model", model)
    warm = "sea", "--limit", 200, "--load-model", model
    result = summary(*warm, "--learner", "kalman", "--set", "filter=paper")
    assert (result["learner"], result["answered"]) == ("kalman", 200)
    assert result["accuracy"] > 0.8
    assert "holds the learner sgd" in evaluate(*warm, "--learner", "adl", status=2).stderr


def test_rows_that_a_cap_evicts_are_reported():
    assert "evicted" in evaluate("sea", "--limit", 100, "--label-delay", 20, "--max-pending-rows", 5).stderr


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@cmd", "'@cmd"),
        ("-2+3", "'-2+3"),
        (" =A1", "' =A1"),
        ("-1", "-1"),
        ("+", "+"),
        ("<=50K", "<=50K"),
    ],
)
def test_class_names_stay_text_in_a_spreadsheet(name, cell):
    assert spreadsheet_text(name) == cell


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nonesuch"], "one of: recurring"),
        (["absent.csv"], "absent.csv"),
        (["sea", "--lerner", "adl"], "--learner"),
        (["sea", "--set", "depth=3"], "no setting 'depth'"),
        (["sea", "--set", "depth"], "KEY=VALUE"),
        (["sea", "--join-window", "5"], "24h"),
        (["sea", "--train-sample", "nan"], "fraction"),
        (["sea", "--load-model", "absent.model"], "Check the path"),
        (["sea", "--report", "absent/report.html"], "no folder"),
        (["in.csv", "--predictions", "./in.csv"], "a path of their own"),
        (["sea", "--load-model", "m", "--predictions", "m"], "a path of their own"),
        (["sea", "--learner", "adl", "--learner", "sgd", "--save-model", "m"], "one --learner"),
    ],
)
def test_wrong_use_names_its_cause(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cause in evaluate(*arguments, status=2).stderr


def test_a_model_of_other_features_is_pointed_out(tmp_path):
    named, model = (
        write_csv(tmp_path / "named.csv", [(n, -n, "ab"[n % 2]) for n in range(20)]),
        tmp_path / "m",
    )
    evaluate(named, "--learner", "sgd", "--save-model", model)
    assert "knows none" in evaluate("sea", "--limit", 20, "--load-model", model).stderr
    assert "knows none" not in evaluate(named, "--load-model", model).stderr
