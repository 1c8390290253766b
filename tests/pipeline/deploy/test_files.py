"""The deployment files, checked by their own tools."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.pipeline.deploy.files import DASHBOARD, DEPLOY, KUBERNETES, REPLICAS, panel_queries, tool
from tests.support import ROOT, unavailable


def output(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "arguments",
    ["check config prometheus.yaml", "test rules alerts.test.yaml", "test rules alerts-long.test.yaml"],
)
def test_promtool(arguments):
    *verb, name = arguments.split()
    assert "SUCCESS" in output(tool("promtool"), *verb, DEPLOY / "prometheus" / name)


def test_every_alert_is_tested_and_has_a_runbook_entry():
    alerts = set(re.findall(r"alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yaml").read_text()))
    tests = "".join(path.read_text() for path in DEPLOY.glob("prometheus/*.test.yaml"))
    tested = re.findall(r"alertname: (\w+)", tests)
    explained = re.findall(r"^### (Driftline\w+)", (ROOT / "docs" / "operations.md").read_text("utf-8"), re.M)
    assert alerts
    assert alerts == set(tested) == set(explained)


def test_the_committed_dashboard_is_current():
    built = output(sys.executable, DEPLOY / "grafana" / "build_dashboard.py")
    assert json.loads(built) == DASHBOARD


def test_the_dashboard_counts_a_moving_partition_once(tmp_path):
    # Each partition makes a prediction a second. Partition 0 goes from a to b at minute 10; c is a stale copy.
    series = {
        'predictions_total{partition="0", instance="a"': "9000+60x10 stale",
        'predictions_total{partition="0", instance="b"': "_x10 9600+60x20",
        'predictions_total{partition="0", instance="c"': "9000x30",
        'predictions_total{partition="1", instance="a"': "0+60x30",
        'accuracy{partition="0", instance="b"': "0.5x30",
        'accuracy{partition="0", instance="c"': "0.5x30",
        'accuracy{partition="1", instance="a"': "1x30",
        'accuracy{partition="2", instance="a"': "NaN " * 30,
        'recent_scored{partition="0", instance="b"': "300x30",
        'recent_scored{partition="0", instance="c"': "300x30",
        'recent_scored{partition="1", instance="a"': "100x30",
        'recent_scored{partition="2", instance="a"': "0x30",
    }
    queries = panel_queries("s", interval="4m")
    expected = {
        f"max_over_time(({queries['Predictions'][0]})[20m:1m])": 2,
        queries["Predictions"][0]: 2,
        queries["Accuracy"][0]: 0.625,
        panel_queries("s", partition="1")["Accuracy"][0]: 1,
    }
    case = {
        "interval": "1m",
        "input_series": [
            {"series": f'driftline_{name}, stream="s"}}', "values": values.strip()}
            for name, values in series.items()
        ],
        "promql_expr_test": [
            {
                "expr": f"round({query}, 0.125)",
                "eval_time": "25m",
                "exp_samples": [{"labels": "{}", "value": value}],
            }
            for query, value in expected.items()
        ],
    }
    (tmp_path / "case.yaml").write_text(yaml.safe_dump({"tests": [case]}))
    assert "SUCCESS" in output(tool("promtool"), "test", "rules", tmp_path / "case.yaml")


def test_compose_accepts_the_stack_and_its_ports_are_on_loopback():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        unavailable("Docker Compose is not installed")
    services = yaml.safe_load(output(*compose, "-f", DEPLOY / "compose.yaml", "config"))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 4


def test_the_manifests_fit_the_kubernetes_schemas():
    assert "StatefulSet" in KUBERNETES
    for manifest in [*KUBERNETES.values(), *REPLICAS.values()]:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_the_image_pins_every_dependency_within_its_range():
    lines = (DEPLOY / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, version in (line.split("==") for line in lines[1:])}
    for text in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(text)
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier
