"""docs/walkthrough.md, run from its own text. Only the names and ports that tests cannot share are changed."""

import json
import os
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack

import pytest

from tests.pipeline.kafka.rig import Rig
from tests.support import DRIFTLINE, ROOT, driftline, free_port, unavailable

PAGE = (ROOT / "docs" / "walkthrough.md").read_text()
ROWS = 90_000


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def commands():
    """The words of each command. An indented line goes on from the one above."""
    return [shlex.split(line, comments=True) for line in re.split(r"\n(?! )", "".join(blocks("sh")).strip())]


@pytest.fixture
def rig(broker, tmp_path):
    return Rig(broker, tmp_path)


@pytest.fixture
def place(rig, tmp_path):
    """Where a command runs. Variables win over the config file."""
    variables = {
        "BOOTSTRAP_SERVERS": rig.address,
        "STREAM": rig.topics.stream,
        "FEATURES_TOPIC": rig.topics.features,
        "LABELS_TOPIC": rig.topics.labels,
        "METRICS_PORT": "0",
        "PORT": str(free_port()),
    }
    return {
        "cwd": tmp_path,
        "env": os.environ | {f"DRIFTLINE_{name}": one for name, one in variables.items()},
    }


def test_from_two_topics_to_an_answer_that_flags_a_fraud(rig, place, tmp_path):
    if not shutil.which("curl"):
        unavailable("curl is not installed")
    (tmp_path / "fraud.toml").write_text(blocks("toml")[0])
    broker, *steps, curl = commands()
    assert broker == ["driftline", "broker", "&"]  # the tests' own is running
    printed = {}
    with ExitStack() as jobs:
        for program, *arguments in steps:
            assert program == "driftline"
            if arguments[-1] == "&":
                jobs.callback(
                    jobs.enter_context(subprocess.Popen([*DRIFTLINE, *arguments[:-1]], **place)).kill
                )
            else:
                printed[arguments[0]] = driftline(*arguments, **place).stdout
        *request, fraud = (word.replace(":8080/", f":{place['env']['DRIFTLINE_PORT']}/") for word in curl)
        usual = json.loads(fraud) | {"id": "p2"}
        usual["features"] |= {"amount": 12, "kind": "grocery", "channel": "chip", "country": "GB", "hour": 14}
        answers = [
            json.loads(subprocess.check_output([*request, body])) for body in (fraud, json.dumps(usual))
        ]

    assert [answer["prediction"] for answer in answers] == ["fraud", "ok"]
    assert answers[0]["probabilities"]["fraud"] > 50 * answers[1]["probabilities"]["fraud"]
    assert "serve would learn from these topics" in printed["check"]
    for figure in ("Recall", "Precision"):
        assert float(re.search(rf"^{figure} +([\d.]+)%", printed["evaluate"], re.MULTILINE)[1]) > 10
    assert re.search(r"^Drifts +0$", printed["evaluate"], re.MULTILINE)
    assert printed["evaluate"].index("Recall") < printed["evaluate"].index("Accuracy")
    assert "Finding “fraud”" in (tmp_path / "report.html").read_text("utf-8")
    assert "recall" in printed["status"].lower()
    assert len(rig.messages("predictions")) == ROWS


def test_the_settings_for_your_own_topics_join_the_records_that_are_shown(rig, place, tmp_path):
    (tmp_path / "fraud.toml").write_text("".join(blocks("toml")))
    for role, line in zip(("features", "labels"), blocks("json")[0].splitlines(), strict=True):
        rig.send(role, [line.encode()])
    assert "1 of 1 labels find their row" in driftline("check", "--config", "fraud.toml", **place).stdout
