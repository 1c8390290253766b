import re

import numpy as np
import pytest

from driftline.pipeline.reproduce.kalman import PAPER, SGD, STREAM, run_tasks
from tests.support import driftline


def figures(output, name):
    """The numbers on the first line that starts with `name`."""
    line = re.search(rf"^ +{name}  (.*)", output, re.MULTILINE)[1]
    return [float(number.replace(",", "")) for number in re.findall(r"-?[\d,.]+", line)]


def test_adl_covers_the_streams_that_are_present(tmp_path, monkeypatch):
    for variable in ("DRIFTLINE_DATA_DIR", "XDG_CACHE_HOME"):
        monkeypatch.setenv(variable, str(tmp_path))
    points = np.random.default_rng(0).normal(size=(1_800, 3))
    np.savetxt(tmp_path / "tags.csv", np.column_stack([points, points.argmax(axis=1)]), "%g", ",")
    output = driftline("reproduce", "adl", "--limit", 5_000, "--rfid", "tags.csv", cwd=tmp_path).stdout
    assert re.findall(r"^(\w+) +accuracy", output, re.MULTILINE) == ["sea", "hyperplane", "rfid"]
    assert figures(output, "published ADL") == [92.82, 5.79, 1, 22, 130, 18]
    accuracy, _, layers, nodes, parameters, _ = figures(output, "adl")
    assert 85 < accuracy < 91 and layers == 1 and parameters == pytest.approx(6 * nodes + 2, abs=3)
    assert "Not on this machine: electricity, weather, kddcup, susy, hepmass, rlcps." in output
    assert (tmp_path / "reproduce-adl.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["adl", "mnist"], "The paper's streams are electricity"),
        (["adl", "rfid"], "needs --rfid"),
        (["kalman", "--plot", "plot.txt"], "one of .png"),
    ],
)
def test_wrong_use_is_explained(arguments, message):
    assert message in driftline("reproduce", *arguments, status=2).stderr


@pytest.mark.soak
def test_kalman_shows_the_whole_matrix(data_dir, tmp_path):
    arguments = "--limit", 2_000, "--epochs", 5, "--plot", tmp_path / "plot.svg"
    output = driftline("reproduce", "kalman", *arguments).stdout
    paper = output[output.index("kalman, filter=paper") :]
    assert len(re.findall(r"^  after [ABC]( +[\d.]+){3}$", output, re.MULTILINE)) == 9
    assert figures(paper, "after C")[0] == pytest.approx(figures(paper, "after A")[0], abs=3)
    assert figures(output, "after C")[0] < figures(output, "after A")[0] - 20
    assert "barely learning the new ones" in output and "<svg" in (tmp_path / "plot.svg").read_text()


@pytest.mark.soak
def test_the_kalman_papers_headline(data_dir):
    matrices = run_tasks(seed=0, epochs=10, limit=None)
    lost = {name: matrix[0, 0] - matrix[2, 0] for name, matrix in matrices.items()}
    assert lost[PAPER] <= 0.5 and lost[SGD] >= 85
    assert matrices[STREAM][3, 0] > 95
