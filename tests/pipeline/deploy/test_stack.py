"""The deployment files' own commands and settings, on real Kafka, scraped by a real Prometheus.

The Compose service and a Kubernetes pod share one stream. Only addresses and the stream's name are changed,
and the pod gets the service's --publish-model, since an instance exits if another changes that under it.
Queries are repeated until they hold, because a scrape that times out hides its series until the next.
A second stream has the flags that the other panels and alerts need, and a broken input. A third predicts a number.
"""

import json
import math
import os
import re
import subprocess
import uuid
from contextlib import ExitStack, suppress
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import Request, urlopen

import numpy as np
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
# What the first stream, which has the default flags and sound inputs, does not export.
OPTIONAL = re.compile(
    r"driftline_(auc|average_precision|(estimated_)?(precision|recall)|calibration_error|flagged_total|threshold"
    r"|(challenger|corrected)_\w+|input_broken|shared_model_\w+|trainer\w*|score_\w+)\b"
)
OF_NUMBERS = re.compile(r"driftline_(rmse|mae|bias|coverage|(prediction_)?interval_width|prediction_mean)\b")


def get(port, path, **query):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}?{urlencode(query)}", timeout=30) as response:
            return response.read().decode()
    except OSError:
        return None


def score(port):
    record = {"id": "a", "features": {"amount": 1, "risk": 0}}
    request = Request(
        f"http://127.0.0.1:{port}/predict", json.dumps(record).encode(), {"Content-Type": "application/json"}
    )
    with suppress(OSError), urlopen(request, timeout=30) as response:
        return json.load(response)
    return None


def prometheus_command(folder, port, targets):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yaml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [f"127.0.0.1:{port}" for port in targets[job["job_name"]]]}]
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    return [tool("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"]


def orders_file(folder):
    """The last rows have their amount in cents."""
    random = np.random.default_rng(0)
    amount, risk = random.lognormal(size=ROWS), random.normal(size=ROWS)
    amount[-4_000:] *= 100
    labels = np.where(risk + random.normal(size=ROWS) > 1, "yes", "no")
    lines = (",".join(map(str, row)) for row in zip(amount, risk, labels, strict=True))
    (folder / "orders.csv").write_text("\n".join(["amount,risk,label", *lines]))
    return folder / "orders.csv"


def send_numbers(cluster, topics):
    create_inputs(cluster, topics, partitions=2)
    producer = cluster.producer({})
    for row in range(1_000):
        messages = {
            topics.features: {"features": [row % 7]},
            topics.labels: {"label": 3 * (row % 7) + row % 5 / 5},
        }
        for topic, message in messages.items():
            producer.produce(
                topic, json.dumps({"id": f"r{row}", "event_time": row, **message}), partition=row % 2
            )
    assert producer.flush(60) == 0


@pytest.fixture(scope="module")
def stack(broker, tmp_path_factory):
    folder, stream = tmp_path_factory.mktemp("stack"), f"test-{uuid.uuid4().hex[:12]}"
    ports = {name: free_port() for name in ("prometheus", "service", "pod", "full", "number", "replica")}
    here = {"DRIFTLINE_BOOTSTRAP_SERVERS": broker, "DRIFTLINE_STREAM": stream}
    full, number = f"{stream}-full", f"{stream}-number"

    def ask(query):
        answer = get(ports["prometheus"], "/api/v1/query", query=query)
        return [float(one["value"][1]) for one in json.loads(answer)["data"]["result"]] if answer else []

    with ExitStack() as processes:

        def start(name, command, settings, stream=stream):
            own = {"DRIFTLINE_STREAM": stream, "DRIFTLINE_METRICS_PORT": str(ports.get(name))}
            environment = os.environ | settings | here | own
            log = processes.enter_context((folder / name).open("w"))
            process = processes.enter_context(
                subprocess.Popen(command, env=environment, cwd=folder, stderr=log)
            )
            processes.callback(process.kill)
            return process

        targets = {
            "driftline": [ports[name] for name in ("service", "pod", "full", "number")],
            "driftline-score": [ports["replica"]],
        }
        start("prometheus", prometheus_command(folder, ports["prometheus"], targets), {})
        flags = "--learner sgd --challenger other=sgd --positive-label yes --threshold 0.4 --partitions 2"
        start("full", [*DRIFTLINE, "serve", *flags.split(), "--shared-model"], {}, full)
        send_numbers(Cluster(broker), Topics.of(number))
        start(
            "number",
            [*DRIFTLINE, "serve", "--target", "number", "--format", "json", "--separate-models"],
            {},
            number,
        )
        create_inputs(Cluster(broker), Topics.of(stream), partitions=2)
        service, replay = COMPOSE["driftline"], COMPOSE["replay"]
        start("service", [*DRIFTLINE, *service["command"], "--separate-models"], service["environment"])
        publishing = dict(pairwise(service["command"]))["--publish-model"]
        settings = POD_SETTINGS | {"DRIFTLINE_PUBLISH_MODEL": publishing}
        pod = start("pod", [*DRIFTLINE, *CONTAINER["args"], "--separate-models"], settings)
        eventually(
            lambda: sorted(ask("count by (instance) (driftline_predictions_total)")) == [1, 1, 2, 2],
            seconds=300,
        )
        start("orders", [*DRIFTLINE, "replay", orders_file(folder), "--label-delay", "100"], {}, full)

        start(
            "replica", [*DRIFTLINE, *COMPOSE["score"]["command"], "--port", str(ports["replica"])], {}, full
        )

        # At the stack's own rate the first drift is a minute away.
        driftline("replay", "recurring", "--limit", ROWS, "--id-prefix", "early", env=os.environ | here)
        eventually(
            lambda: sorted(ask("sum by (stream) (driftline_predictions_total)")) == [1_000, ROWS, ROWS]
        )
        start("replay", [*DRIFTLINE, *replay["command"]], replay["environment"])
        eventually(
            lambda: ask(f'sum(driftline_labels_total{{stream="{stream}", outcome="joined"}}) > {ROWS}')
        )
        eventually(lambda: score(ports["replica"]) and ask("rate(driftline_score_requests_total[10m]) > 0"))
        yield SimpleNamespace(
            ask=ask, stream=stream, full=full, number=number, ports=ports, pod=pod, folder=folder
        )


@pytest.mark.parametrize("partition", [".*", "1"])
def test_every_panel_gets_data(stack, partition):
    for title, queries in panel_queries(stack.stream, partition, interval="10m").items():
        assert queries
        for query in queries:
            asked = query.replace(stack.stream, stack.full) if OPTIONAL.search(query) else query
            if OF_NUMBERS.search(query):
                asked = query.replace(stack.stream, stack.number)
            values = eventually(partial(stack.ask, asked))
            assert all(map(math.isfinite, values)), (title, query, values)


def test_the_dashboard_leads_with_the_figure_that_suits_the_stream(stack):
    for stream, figure in (
        (stack.stream, "accuracy"),
        (stack.full, "average precision"),
        (stack.number, "RMSE"),
    ):
        queries = panel_queries(stream)
        for title in ("Quality", "Baseline", "Lead over the baseline", "Also"):
            assert eventually(partial(stack.ask, f"count({queries[title][0]})")) == [1]
        named = f'label_replace(vector(1), "figure", "{figure}", "", "")'
        eventually(partial(stack.ask, f"({queries['Quality'][0]}) and on (figure) {named}"))
    assert 0.5 < eventually(partial(stack.ask, queries["Lead over the baseline"][0]))[0] < 1


def test_the_selectors_and_the_annotations_get_data(stack):
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert label in ("stream", "partition")
        eventually(
            partial(
                stack.ask,
                f"count(count by ({label}) ({fill(series, stack.stream)})) == {2 + (label == 'stream')}",
            )
        )
    drift, warning = (
        fill(one["expr"], stack.stream, interval="10m") for one in DASHBOARD["annotations"]["list"]
    )
    eventually(lambda: stack.ask(drift))
    eventually(lambda: stack.ask(warning.removesuffix("> 0")))


def test_every_series_that_the_alerts_read_exists(stack):
    names = set(re.findall(r"(?<!:)\bdriftline_\w+", (DEPLOY / "prometheus/alerts.yaml").read_text()))
    assert names
    for name in names:
        eventually(partial(stack.ask, name))
    eventually(lambda: stack.ask('up{job="driftline"}') == [1, 1, 1, 1])


def test_a_broken_input_is_logged_and_raises_its_alert(stack):
    eventually(
        lambda: stack.ask('ALERTS{alertname="DriftlineInputBroken", feature="amount", change="scale"}')
    )
    assert eventually(lambda: stack.ask('count(ALERTS{alertname="DriftlineInputBroken"})')) == [1]
    assert (stack.folder / "full").read_text().count(
        "The input 'amount' has changed scale"
    ) == 2  # partitions


def test_the_probes_pass_and_a_stopped_pod_hands_over(stack):
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert get(stack.ports["pod"], CONTAINER[probe]["httpGet"]["path"]) == "ok\n"
    check = COMPOSE["driftline"]["healthcheck"]["test"][-1].replace("8000", str(stack.ports["service"]))
    subprocess.run([DRIFTLINE[0], "-c", check], check=True)

    total = f'sum(last_over_time(driftline_predictions_total{{stream="{stack.stream}"}}[5s]))'
    (before,) = eventually(lambda: stack.ask(total))
    stack.pod.terminate()
    assert stack.pod.wait(POD["terminationGracePeriodSeconds"]) == 0
    assert json.loads((stack.folder / "pod").read_text().splitlines()[-1])["level"] == "info"
    survivor = f'driftline_predictions_total{{instance="127.0.0.1:{stack.ports["service"]}"}}'
    eventually(lambda: len(counts := stack.ask(survivor)) == 2 and sum(counts) > before)
