import csv
import json
import random

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn import metrics

from driftline.models.files import load_models, read_model_file
from driftline.pipeline.cli import evaluate_run
from driftline.pipeline.cli.main import main
from driftline.pipeline.core.evaluation import Evaluation
from driftline.pipeline.core.join.index import SETTLED
from driftline.pipeline.report.results import spreadsheet_text
from driftline.pipeline.scoring.scorer import Models, Scorer, ScoreSettings, ServedModel
from driftline.schemas.mapping import FieldMapping
from driftline.schemas.messages import PlainMessage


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
    assert summary(source, "--default-label", "ok")["accuracy"] > 0.95, "it need not wait for a window's end"
    assert "Shorten --join-window" in evaluate(source, "--default-label", "ok", "--learner", "sgd").stderr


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


def rare_class(path, points):
    """A row a second, a tenth of them fraud. Reports take 100 to 900 s, and the file ends before the last have come."""
    delays, end = random.Random(2), len(points)
    with path.open("w") as file:
        print("time,reported,x,y,label", file=file)
        for time, (x, y) in enumerate(points):
            reported = time + delays.randrange(100, 900)
            known = f"{reported},{x},{y},fraud" if x > 0.9 and reported < end else f",{x},{y},ok"
            print(f"{time},{known}", file=file)
    return path, "--time-column", "time", "--label-time-column", "reported", "--default-label", "ok"


def test_a_warm_start_leaves_open_windows_open_and_says_where_to_go_on(tmp_path, points):
    history, model = rare_class(tmp_path / "history.csv", points), tmp_path / "warm.model"
    result = evaluate(*history, "--join-window", "1000s", "--save-model", model, "--json")
    figures = json.loads(result.stdout)
    rows = figures["row_outcomes"]
    assert (rows["joined"] + rows["defaulted"], rows["pending"]) == (4_999, 1_001)
    assert figures["start_at"] == "1970-01-01T01:23:19Z"  # 4,999 s
    assert (
        "--start-at 1970-01-01T01:23:19Z" in result.stderr and "1,001 rows were not scored" in result.stderr
    )
    [learner] = load_models(model)
    assert list(learner.predict([{"x": 0.97, "y": 0.5}, {"x": 0.5, "y": 0.5}])) == ["fraud", "ok"]


def test_a_window_that_is_too_short_for_the_reports_is_said_to_flatter(tmp_path, points):
    history = rare_class(tmp_path / "history.csv", points)
    short, long = (evaluate(*history, "--join-window", window) for window in ("400s", "1000s"))
    assert "the figures are flattering" in short.stderr and "flattering" not in long.stderr
    figures = summary(*history, "--join-window", "1000s")
    assert figures["log_loss"] < figures["constant_log_loss"] == pytest.approx(0.325, abs=0.03)
    assert "of a constant" in long.stdout


def test_the_figures_of_a_positive_label_agree_with_the_scores(tmp_path, points):
    coin = random.Random(1)
    labels = ["hit" if coin.random() < x**3 else "miss" for x, _ in points]
    source = write_csv(
        tmp_path / "in.csv", [(*point, label) for point, label in zip(points, labels, strict=True)]
    )
    flags = source, "--learner", "sgd", "--positive-label", "hit", "--threshold", 0.3
    result = summary(*flags, "--predictions", tmp_path / "out.csv")
    lines, is_hit = read_csv(tmp_path / "out.csv")[1:], [label == "hit" for label in labels[1:]]
    scores = [float(line["score"]) for line in lines]
    flagged = [line["prediction"] == "hit" for line in lines]
    assert flagged[50:] == [score >= 0.3 for score in scores[50:]]
    assert float(lines[-1]["probability"]) == pytest.approx(
        scores[-1] if flagged[-1] else 1 - scores[-1], abs=1e-5
    )
    assert result["auc"] == pytest.approx(metrics.roc_auc_score(is_hit, scores), abs=0.002)
    assert result["average_precision"] == pytest.approx(
        metrics.average_precision_score(is_hit, scores), abs=0.005
    )
    assert result["precision"] == pytest.approx(metrics.precision_score(is_hit, flagged))
    assert result["recall"] == pytest.approx(metrics.recall_score(is_hit, flagged))
    assert 0 < result["calibration_error"] < 0.1
    assert f"{result['auc']:.4f}" in evaluate(*flags).stdout


def test_a_positive_label_that_never_comes_is_pointed_out():
    result = evaluate("sea", "--limit", 100, "--learner", "sgd", "--positive-label", "yes", "--json")
    assert json.loads(result.stdout)["auc"] is None
    assert "no scored row had the --positive-label 'yes'" in result.stderr


def test_a_broken_input_is_in_the_events_and_the_notes(tmp_path, points):
    rows = [
        (x * (1000 if row >= 8_000 else 1), y, "ab"[y > 0.5])
        for row, (x, y) in enumerate((points * 2)[:9_500])
    ]
    result = evaluate(
        write_csv(tmp_path / "in.csv", rows), "--learner", "sgd", "--events", tmp_path / "events"
    )
    events = map(json.loads, (tmp_path / "events").read_text().splitlines())
    assert [(one["change"], one["feature"]) for one in events if one["type"] == "input"] == [("scale", "x")]
    assert "The input 'x' has changed scale" in result.stderr


def test_a_challengers_lead_is_the_difference_in_log_loss():
    flags = "recurring", "--limit", 3_000, "--learner", "sgd", "--challenger", "new=kalman-adl"
    result = summary(*flags)
    [challenger] = result["challengers"]
    assert challenger["lead"] == pytest.approx(result["log_loss"] - challenger["log_loss"], abs=0.02)
    assert f"{challenger['lead']:+.3g}" in evaluate(*flags).stdout


@pytest.mark.parametrize("setting", ["max_inputs", "max_categories", "max_classes"])
def test_a_note_about_a_cap_names_its_setting(tmp_path, setting):
    source = write_csv(tmp_path / "in.csv", [(n, "abcd"[n % 4], "uvw"[n % 3]) for n in range(60)])
    assert f"--set {setting}=N" in evaluate(source, "--learner", "sgd", "--set", f"{setting}=2").stderr


def test_a_note_about_evicted_categories_names_the_size_of_their_table(tmp_path):
    source = write_csv(tmp_path / "in.csv", [(f"u{n}", f"v{n}", "uv"[n % 2]) for n in range(20_000)])
    assert "--set category_megabytes=N" in evaluate(source, "--set", "category_megabytes=1").stderr


def test_the_streams_config_reads_its_dumps_and_goes_into_the_model(tmp_path, points, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fraud.toml").write_text(
        'stream = "fraud"\nformat = "JSON"\nrepartition = 1\nmetrics-port = 0\nlearner = "sgd"\n'
        'load-model = "warm.model"\nid-field = "txn.id"\nlabel-id-field = "txn_id"\nlabel-value = "fraud"\n'
        'numeric = ["txn.amount"]\njoin-window = "100s"\ndefault-label = "ok"\ntime-format = "s"\n'
        '[kafka]\nsasl.username = "fraud"'
    )
    rows = [{"txn": {"id": n, "amount": str(x)}, "event_time": n} for n, (x, _) in enumerate(points)]
    reports = [{"txn_id": n, "event_time": n + 30} for n, (x, _) in enumerate(points[:-30]) if x > 0.7]
    for name, records in (("rows.jsonl", rows), ("reports.jsonl", reports)):
        (tmp_path / name).write_text("\n".join(map(json.dumps, records)))
    outputs = "--save-model", "warm.model", "--predictions", "out.csv"
    result = summary("rows.jsonl", "--label-file", "reports.jsonl", "--config", "fraud.toml", *outputs)
    assert (result["learner"], result["label_outcomes"]["joined"]) == ("sgd", len(reports))
    assert result["accuracy"] > 0.9 and result["row_outcomes"]["pending"] == 101
    assert read_csv(tmp_path / "out.csv")[7]["id"] == "7"
    [learner] = load_models("warm.model")
    raw = [{"txn": {"id": 1, "amount": amount}} for amount in ("0.95", "0.1")]
    assert list(learner.predict(raw)) == ["fraud", "ok"]


def test_reasons_are_a_column_of_json(tmp_path, points):
    source = write_csv(tmp_path / "in.csv", [(x, y, "ab"[y > 0.5]) for x, y in points[:2_000]])
    evaluate(source, "--learner", "sgd", "--reasons", 1, "--predictions", tmp_path / "out.csv")
    lines = read_csv(tmp_path / "out.csv")
    features = [reason["feature"] for line in lines[-100:] for reason in json.loads(line["reasons"])]
    assert lines[0]["reasons"] == "" and features.count("y") > 85


def test_a_dump_that_is_both_inputs_predicts_each_id_once(tmp_path, points):
    dump = tmp_path / "table.jsonl"
    records = [
        {
            "id": row,
            "x": x,
            "status": status,
            "event_time": 1_767_225_600_000 + 2 * row + (status is not None),
        }
        for row, (x, _) in enumerate(points[:300])
        for status in (None, "ab"[x > 0.5])
    ]
    dump.write_text("".join(json.dumps(record) + "\n" for record in records))
    flags = "--label-field", "status", "--learner", "sgd", "--predictions", tmp_path / "out.csv"
    result = summary(dump, "--label-file", dump, *flags)
    assert (result["rows"], result["label_outcomes"]["joined"]) == (300, 300)
    assert [line["id"] for line in read_csv(tmp_path / "out.csv")] == list(map(str, range(300)))


@pytest.mark.parametrize("flags", [["--text-column", "x"], ["--text-column", "0", "--exclude", "other"]])
def test_a_saved_model_reads_its_text_columns_as_codes_anywhere(tmp_path, flags):
    codes = random.Random(0).choices(range(20), k=2_000)
    source = write_csv(tmp_path / "a.csv", [(code, 0.5, "ab"[code % 2]) for code in codes])
    evaluate(source, *flags, "--save-model", tmp_path / "first.model")
    loading = "--load-model", tmp_path / "first.model", "--label-delay", 5_000
    assert summary(source, *loading, "--save-model", tmp_path / "a.model")["accuracy"] == 1
    assert summary(source, *loading, "--numeric", "x")["accuracy"] < 0.7
    for name in ("first.model", "a.model"):
        [learner], mapping, _ = read_model_file(tmp_path / name)
        records = [{"x": code, "y": 0.5} for code in range(20)]
        assert "".join(learner.predict(records)) == "ab" * 10
        models = Models({0: ServedModel(learner, "a", 0.0, mapping)}, 1)
        requests = [PlainMessage(json.dumps({"id": "r", "features": one}).encode()) for one in records]
        answers = Scorer(ScoreSettings(FieldMapping())).score(models, requests)
        assert "".join(json.loads(answer)["prediction"] for answer in answers) == "ab" * 10


def test_a_text_column_without_a_name_is_a_code_in_an_array(tmp_path):
    codes = random.Random(0).choices(range(20), k=2_000)
    (tmp_path / "a.csv").write_text("".join(f"{code},0.5,{code % 2}\n" for code in codes))
    evaluate(tmp_path / "a.csv", "--text-column", 0, "--save-model", tmp_path / "a.model")
    [learner] = load_models(tmp_path / "a.model")
    assert "".join(learner.predict(np.column_stack([range(20), [0.5] * 20]))) == "01" * 10


def test_ids_that_are_row_numbers_are_not_all_remembered_and_a_dumps_own_are(tmp_path, monkeypatch):
    tasks, summarise = [], Evaluation.summary
    monkeypatch.setattr(Evaluation, "summary", lambda self: tasks.append(self.task) or summarise(self))
    monkeypatch.setattr(evaluate_run, "_REMEMBERED_ROW_NUMBERS", 10)
    rows, labels = tmp_path / "rows.csv", tmp_path / "labels.csv"
    rows.write_text("id,x\n" + "".join(f"p{n},{n / 7}\n" for n in range(100)))
    labels.write_text("id,label\n" + "".join(f"p{n},{'ab'[n % 2]}\n" for n in range(100)))
    evaluate(write_csv(tmp_path / "a.csv", [(n / 7, 0.5, "ab"[n % 2]) for n in range(100)]))
    evaluate(rows, "--label-file", labels)
    assert [len(task.join.store.slots(SETTLED)) for task in tasks] == [10, 100]
