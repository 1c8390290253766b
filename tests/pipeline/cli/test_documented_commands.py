"""The manual's commands, run from its own text. Other pages' examples are tested beside their subjects."""

import json
import os
import re
import shlex

import pytest

from driftline.pipeline.cli.main import main
from tests.support import ROOT, driftline

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def commands(page):
    """The arguments of each `driftline` line in a page's shell blocks, up to any pipe."""
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    lines = re.findall(r"^(?:\.venv/bin/)?driftline ([^|&\n]*)", "".join(blocks), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def run(broker, stream, tmp_path):
    variables = {"BOOTSTRAP_SERVERS": broker, "STREAM": stream, "METRICS_PORT": "0"}
    env = os.environ | {f"DRIFTLINE_{name}": value for name, value in variables.items()}

    def run(arguments):
        own = [stream if argument == "warm" else argument for argument in arguments]
        return driftline(*own, cwd=tmp_path, env=env).stdout

    return run


def test_the_readme_goes_from_a_data_set_to_predictions(run, tmp_path):
    steps = [step for step in commands(ROOT / "README.md") if step != ["broker"]]
    printed = {step[0]: run(step) for step in steps}
    assert "kalman-adl" in printed["evaluate"] and (tmp_path / "report.html").exists()
    predictions = list(map(json.loads, printed["tail"].splitlines()))
    assert len(predictions) == 10_000 and predictions[-1]["model_version"] > 9_000


@pytest.mark.soak
def test_a_model_is_trained_served_backed_up_and_rolled_back(run):
    printed = {" ".join(step[:2]): run(step) for step in commands(ROOT / "docs" / "models.md")}
    learned = list(map(int, re.findall(r"model_version +(\d+)", printed["model inspect"])))
    assert learned == [20_000 + 5_000]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_flag_and_link_in_the_manual_exists(page):
    context, text = main.make_context("driftline", ["model"]), page.read_text()
    found = [main.get_command(context, name) for name in main.list_commands(context)]
    found += [inner for command in found for inner in getattr(command, "commands", {}).values()]
    flags = {flag for command in found for param in command.get_params(context) for flag in param.opts}
    flags |= {flag for command in found for param in command.params for flag in param.secondary_opts}
    of_docker = {"--read-only", "--tmpfs", "--build-arg", "--build", "--volumes"}
    of_curl = {"--retry", "--retry-delay", "--retry-all-errors"}
    of_others = of_docker | of_curl | {"--from-literal", "--descriptor"}  # kubectl's, and protoc's
    assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]+", text)) <= flags | of_others

    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
