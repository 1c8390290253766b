import math
import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from driftline.models.errors import BadInputError
from driftline.pipeline.observe.exporter import STALL_SECONDS, Exporter
from driftline.pipeline.observe.metrics import MAX_CLASSES
from tests.pipeline.status_examples import report
from tests.support import ROOT, unavailable


def samples(monitor, name):
    families = text_string_to_metric_families(generate_latest(monitor).decode())
    return [sample for family in families for sample in family.samples if sample.name == f"driftline_{name}"]


def values(monitor, name, by="partition"):
    return {sample.labels[by]: sample.value for sample in samples(monitor, name)}


def status_of(port, path):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.code


@pytest.fixture
def monitor():
    monitor = Exporter("orders")
    monitor.reported(report(latencies=[-5, 0.1, 0.2]))
    monitor.lagged(0, 7, 9)
    return monitor


@pytest.mark.parametrize(
    ("name", "by", "expected"),
    [
        ("predictions_total", "stream", {"orders": 110}),
        ("correct_total", "partition", {"0": 75}),
        ("accuracy", "partition", {"0": 0.75}),
        ("baseline_accuracy", "baseline", {"majority": 0.5, "last_label": 0.25}),
        ("class_recall", "class", {"up": 60 / 80, "down": 15 / 20}),
        ("class_precision", "class", {"up": 60 / 65, "down": 15 / 35}),
        ("class_labels_total", "class", {"up": 80, "down": 20}),
        ("class_predictions_total", "class", {"up": 65, "down": 35}),
        ("layer_vote", "layer", {"1": 0.75, "2": 0.25}),
        ("drift_signals_total", "level", {"warning": 0, "drift": 0}),
        ("overflow_total", "kind", {"features": 0, "categories": 0, "classes": 0}),
        ("consumer_lag", "input", {"features": 7, "labels": 9}),
    ],
)
def test_figures(monitor, name, by, expected):
    assert values(monitor, name, by) == expected


def test_histograms_are_cumulative_and_add_up_over_commits(monitor):
    monitor.reported(report(latencies=[1e6]))
    latency = values(monitor, "prediction_latency_seconds_bucket", "le")
    assert [latency[bound] for bound in ("0.005", "0.1", "0.25", "600.0", "+Inf")] == [1, 2, 3, 3, 4]
    assert values(monitor, "prediction_latency_seconds_sum") == {"0": pytest.approx(1e6 + 0.3, abs=1e-6)}
    delay = values(monitor, "label_delay_seconds_bucket", "le")
    assert [delay[bound] for bound in ("0.1", "1.0", "10.0", "+Inf")] == [0, 70, 100, 100]


def test_accuracy_is_undefined_until_something_is_scored(monitor):
    monitor.reported(report(confusion=np.zeros((0, 0)), classes=()))
    assert math.isnan(values(monitor, "accuracy")["0"])


def test_a_released_partition_leaves_no_series(monitor):
    monitor.reported(report(partition=1))
    monitor.released(0)
    text = generate_latest(monitor).decode()
    assert 'partition="1"' in text
    assert 'partition="0"' not in text


def test_class_names_stay_text_distinct_and_bounded(monitor):
    awkward = ('a"} 1\nfake 2', "\\", "ü", "x" * 10_000 + "a", "x" * 10_000 + "b")
    monitor.reported(report(confusion=np.eye(300), classes=(*awkward, *map(str, range(295)))))
    names = list(values(monitor, "class_recall", "class"))
    assert names[:3] == list(awkward[:3])
    assert len(names) == MAX_CLASSES
    assert max(map(len, names)) < 70


def test_probes_follow_the_loop():
    now = [0.0]
    monitor = Exporter("orders", clock=lambda: now[0])
    monitor.reported(report())
    with monitor.serving("127.0.0.1", 0) as port:

        def probes():
            return status_of(port, "/healthz"), status_of(port, "/readyz"), len(samples(monitor, "accuracy"))

        assert probes() == (200, 503, 1)
        monitor.turned(ready=True)
        assert probes() == (200, 200, 1)
        now[0] += STALL_SECONDS + 1
        assert probes() == (503, 503, 0)
        assert values(monitor, "ready", "stream") == {"orders": 0}
        monitor.turned(ready=False)
        assert probes() == (200, 503, 1)
        assert status_of(port, "/other") == 404


def test_a_taken_port_is_named(monitor):
    with (
        monitor.serving("127.0.0.1", 0) as port,
        pytest.raises(BadInputError, match=rf"{port}.*--metrics-port"),
        Exporter("other").serving("127.0.0.1", port),
    ):
        pass


def test_promtool_finds_no_fault(monitor):
    promtool = shutil.which("promtool") or unavailable("promtool is not installed")
    with monitor.serving("127.0.0.1", 0) as port, urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        text = page.read().decode()
    assert "driftline_accuracy{" in text
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_manual_lists_every_metric(monitor):
    manual = (ROOT / "docs" / "operations.md").read_text("utf-8")
    names = [line.split()[2] for line in generate_latest(monitor).decode().splitlines() if "# TYPE" in line]
    assert len(names) > 30
    assert [name for name in names if f"`{name.removeprefix('driftline_')}" not in manual] == []
