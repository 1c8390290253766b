"""`driftline evaluate --target number`."""

import numpy as np
import pytest

from driftline.pipeline.datasets.builtin.generators import trips
from tests.pipeline.cli.test_evaluate import evaluate, read_csv, summary, write_csv

NUMBER = "--target", "number"


def test_the_summary_agrees_with_the_predictions_file(tmp_path):
    result = summary(
        "trips", *NUMBER, "--limit", 3_000, "--label-delay", 10, "--predictions", tmp_path / "out.csv"
    )
    lines = read_csv(tmp_path / "out.csv")
    assert lines[10] == {"row": "10", "prediction": "", "q10": "", "q50": "", "q90": ""}
    _, mean, low, middle, high = np.array([list(line.values()) for line in lines[11:]], float).T
    labels = np.array(next(trips(0)).labels[11:3_000], float)
    assert (low <= middle).all() and (middle <= high).all()
    expected = {
        "rmse": np.sqrt(np.mean((mean - labels) ** 2)),
        "mae": np.abs(mean - labels).mean(),
        "coverage": np.mean((low <= labels) & (labels <= high)),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["rmse"] < 0.6 * result["baseline_rmse"] and "accuracy" not in result
    assert result["baseline_rmse"] == pytest.approx(labels.std(), rel=0.01)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_a_challengers_lead_is_legible_in_any_unit(tmp_path, unit):
    source = write_csv(tmp_path / "in.csv", [(row % 9, row % 7, unit * (row % 5)) for row in range(200)])
    flags = source, *NUMBER, "--challenger", "other=kalman-adl,seed=1"
    [line] = [line for line in evaluate(*flags).stdout.splitlines() if line.startswith("other")]
    assert float(line.split()[4]) / summary(*flags)["challengers"][0]["lead"] == pytest.approx(1, rel=0.01)


def test_a_model_file_keeps_its_target(tmp_path):
    model, few = tmp_path / "m", ("trips", "--limit", 200)
    assert "Pass --target number" in evaluate(*few, status=2).stderr
    assert "RMSE" in evaluate(*few, *NUMBER, "--save-model", model).stdout
    assert summary(*few, "--load-model", model)["scored"] == 200
    assert "predicts a number" in evaluate(*few, "--load-model", model, "--target", "class", status=2).stderr


@pytest.mark.parametrize(
    ("label", "flags", "cause"),
    [
        ("soon", (), "'soon'"),
        (1, ("--flag-rate", 0.1), "--flag-rate is for flagging a class"),
        (1, ("--default-label", "ok"), "--default-label must be a finite number"),
        (1, ("--learner", "adl"), "adl predicts only classes"),
    ],
)
def test_what_does_not_suit_a_number_is_refused_with_the_cause(tmp_path, label, flags, cause):
    source = write_csv(
        tmp_path / "in.csv", [(row, row % 7, label if row == 40 else row / 2) for row in range(50)]
    )
    assert cause in evaluate(source, *NUMBER, *flags, status=2).stderr
