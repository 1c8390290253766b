"""Installed outside the checkout, the package is whole."""

import gzip
import json
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest

from tests.support import ROOT, unavailable

IMPORT_EVERYTHING = """if True:
    import importlib, pkgutil
    for package in ("driftline.models", "driftline.schemas", "driftline.pipeline"):
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.soak
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_from_a_fresh_environment(origin, tmp_path):
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    package = f"git+file://{ROOT}"
    if origin == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, package)
        (package,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "env", with_pip=True)
    run(tmp_path / "env/bin/pip", "install", package)
    assert "3,000" in run(tmp_path / "env/bin/driftline", "demo", "--limit", 3_000, cwd=tmp_path).stdout
    assert (tmp_path / "driftline-report.html").exists()


def at_floors(requirements):
    return [text.replace(">=", "==") for text in requirements]


@pytest.mark.soak
def test_it_works_with_the_oldest_versions_that_it_allows(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [text for name in ("river", "sklearn") for text in project["optional-dependencies"][name]]
    source = tmp_path / "source"
    for folder in ("models", "schemas", "pipeline"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    venv.create(tmp_path / "env", with_pip=True)
    python, driftline = tmp_path / "env/bin/python", tmp_path / "env/bin/driftline"
    run(python, "-m", "pip", "install", source, *at_floors(project["dependencies"]))
    with gzip.open(tmp_path / "rows.csv.gz", "wt") as file:
        file.write(
            "price,shop,sold\n" + "".join(f"{row % 10},s{row % 3},{row % 10 > 4}\n" for row in range(2_000))
        )
    evaluated = run(driftline, "evaluate", "rows.csv.gz", "--json", "--report", "report.html", cwd=tmp_path)
    assert json.loads(evaluated.stdout)["accuracy"] > 0.9
    assert "3,000" in run(driftline, "demo", "--limit", 3_000, cwd=tmp_path).stdout
    run(python, "-m", "pip", "install", source, *at_floors(extras))  # River needs a later numpy
    run(python, "-c", IMPORT_EVERYTHING, cwd=tmp_path)
