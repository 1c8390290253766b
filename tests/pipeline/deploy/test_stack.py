"""The deployment files' own commands and settings, on real Kafka, scraped by a real Prometheus.

The Compose service and a Kubernetes pod share one stream. Only addresses and the stream's name are changed.
"""

import json
import math
import os
import re
import subprocess
import uuid
from contextlib import ExitStack
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml

from driftline.pipeline.kafka.client.cluster import Cluster
from driftline.pipeline.kafka.tools.replay import create_inputs
from driftline.pipeline.kafka.topics.names import Topics
from tests.pipeline.deploy.files import COMPOSE, DASHBOARD, DEPLOY, KUBERNETES, fill, panel_queries, tool
from tests.support import DRIFTLINE, driftline, eventually, free_port

POD = KUBERNETES["StatefulSet"]["spec"]["template"]["spec"]
CONTAINER = POD["containers"][0]
POD_SETTINGS = KUBERNETES["ConfigMap"]["data"] | {
    variable["name"]: "driftline-0" for variable in CONTAINER["env"]
}
ROWS = 20_000


def get(port, path, **query):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}?{urlencode(query)}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def prometheus_command(folder, port, targets):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{one}" for one in targets]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    return [tool("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"]


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    folder, stream = tmp_path_factory.mktemp("stack"), f"test-{uuid.uuid4().hex[:12]}"
    ports = {name: free_port() for name in ("prometheus", "service", "pod")}
    here = {"DRIFTLINE_BOOTSTRAP_SERVERS": broker, "DRIFTLINE_STREAM": stream}

    def ask(query):
        answer = get(ports["prometheus"], "/api/v1/query", query=query)
        return [float(one["value"][1]) for one in json.loads(answer)["data"]["result"]] if answer else []

    with ExitStack() as processes:

        def start(name, command, settings):
            environment = os.environ | settings | here | {"DRIFTLINE_METRICS_PORT": str(ports.get(name))}
            log = processes.enter_context((folder / name).open("w"))
            process = processes.enter_context(
                subprocess.Popen(command, env=environment, cwd=folder, stderr=log)
            )
            processes.callback(process.kill)
            return process

        start(
            "prometheus",
            prometheus_command(folder, ports["prometheus"], [ports["service"], ports["pod"]]),
            {},
        )
        create_inputs(Cluster(broker), Topics.of(stream), partitions=2)
        service, replay = COMPOSE["driftline"], COMPOSE["replay"]
        start("service", [*DRIFTLINE, *service["command"]], service["environment"])
        pod = start("pod", [*DRIFTLINE, *CONTAINER["args"]], POD_SETTINGS)
        eventually(lambda: ask("count by (instance) (driftline_predictions_total)") == [1, 1], seconds=300)

        # At the stack's own rate the first drift is a minute away.
        driftline("replay", "recurring", "--limit", ROWS, "--id-prefix", "early", env=os.environ | here)
        eventually(lambda: ask("sum(driftline_predictions_total)") == [ROWS])
        start("replay", [*DRIFTLINE, *replay["command"]], replay["environment"])
        eventually(lambda: ask(f'sum(driftline_labels_total{{outcome="joined"}}) > {ROWS}'))
        yield SimpleNamespace(ask=ask, stream=stream, ports=ports, pod=pod, pod_log=folder / "pod")


@pytest.mark.parametrize("partition", [".*", "1"])
def test_every_panel_gets_data(stack, partition):
    for title, queries in panel_queries(stack.stream, partition, interval="10m").items():
        assert queries
        for query in queries:
            values = stack.ask(query)
            assert values and all(map(math.isfinite, values)), (title, query, values)


def test_the_selectors_and_the_annotations_get_data(stack):
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        found = stack.ask(f"count by ({label}) ({fill(series, stack.stream)})")
        assert len(found) == {"stream": 1, "partition": 2}[label]
    drift, warning = (
        fill(one["expr"], stack.stream, interval="10m") for one in DASHBOARD["annotations"]["list"]
    )
    assert stack.ask(drift)
    assert stack.ask(warning.removesuffix("> 0"))


def test_every_series_that_the_alerts_read_exists(stack):
    names = set(re.findall(r"\bdriftline_\w+", (DEPLOY / "prometheus/alerts.yaml").read_text()))
    assert names
    assert [name for name in names if not stack.ask(name)] == []
    assert stack.ask('up{job="driftline"}') == [1, 1]


def test_the_probes_pass_and_a_stopped_pod_hands_over(stack):
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert get(stack.ports["pod"], CONTAINER[probe]["httpGet"]["path"]) == "ok\n"
    check = COMPOSE["driftline"]["healthcheck"]["test"][-1].replace("8000", str(stack.ports["service"]))
    subprocess.run([DRIFTLINE[0], "-c", check], check=True)

    (before,) = stack.ask("sum(driftline_predictions_total)")
    stack.pod.terminate()
    assert stack.pod.wait(POD["terminationGracePeriodSeconds"]) == 0
    assert json.loads(stack.pod_log.read_text().splitlines()[-1])["level"] == "info"
    survivor = f'driftline_predictions_total{{instance="127.0.0.1:{stack.ports["service"]}"}}'
    eventually(lambda: len(counts := stack.ask(survivor)) == 2 and sum(counts) > before)
