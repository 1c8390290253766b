import inspect
import math
import re
import shutil
import subprocess
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from driftline.models.errors import BadInputError
from driftline.pipeline.core.monitors.status import FeatureShift, Finding
from driftline.pipeline.core.status import ChallengerStatus, SharedModelStatus
from driftline.pipeline.observe import metrics
from driftline.pipeline.observe.exporter import STALL_SECONDS, Exporter
from driftline.pipeline.observe.metrics import MAX_CLASSES, MAX_FINDINGS
from tests.pipeline.status_examples import monitors, number_status_changes, report
from tests.support import ROOT, unavailable


def samples(exporter, name):
    families = text_string_to_metric_families(generate_latest(exporter).decode())
    return [sample for family in families for sample in family.samples if sample.name == f"driftline_{name}"]


def values(exporter, name, by="partition"):
    return {sample.labels[by]: sample.value for sample in samples(exporter, name)}


def status_of(port, path):
    try:
        with urlopen(f"http://127.0.0.1:{port}{path}") as response:
            return response.status
    except HTTPError as error:
        with error:
            return error.code


@pytest.fixture
def exporter():
    exporter = Exporter("orders")
    found = monitors(
        findings=(Finding("scale", "amount", 0, ""), Finding("no_joins", None, None, "")),
        shifts=(FeatureShift("amount", 0.5, 0.25),),
        sent=np.array([90, 20]),
        measured_time=1_000.0,
    )
    decisions = {"positive_label": "down", "threshold": 0.3, "stream_time": 61_000}
    challengers = (ChallengerStatus("small", "sgd", 50, 40, 0.6, -0.1, math.inf),)
    exporter.reported(report(latencies=[-5, 0.1, 0.2], monitors=found, challengers=challengers, **decisions))
    exporter.shared_model(SharedModelStatus(100, 2.5, 10, 30, 0))
    exporter.lagged(0, 7, 9)
    return exporter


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
        ("input_broken", "change", {"scale": 1}),
        ("feature_importance", "feature", {"amount": 0.25}),
        ("class_sent_total", "class", {"up": 90, "down": 20}),
        ("flagged_total", "partition", {"0": 20}),
        ("challenger_lead", "challenger", {"small": -0.1}),
        (
            "skipped_messages_total",
            "reason",
            dict.fromkeys(("tombstone", "delete", "unlabelled", "update", "other_type"), 0),
        ),
        ("trainer_lag", "stream", {"orders": 30}),
        ("consumer_lag", "input", {"features": 7, "labels": 9}),
    ],
)
def test_figures(exporter, name, by, expected):
    assert values(exporter, name, by) == expected


def test_histograms_are_cumulative_and_add_up_over_commits(exporter):
    exporter.reported(report(latencies=[1e6]))
    latency = values(exporter, "prediction_latency_seconds_bucket", "le")
    assert [latency[bound] for bound in ("0.005", "0.1", "0.25", "600.0", "+Inf")] == [1, 2, 3, 3, 4]
    assert values(exporter, "prediction_latency_seconds_sum") == {"0": pytest.approx(1e6 + 0.3, abs=1e-6)}
    delay = values(exporter, "label_delay_seconds_bucket", "le")
    assert [delay[bound] for bound in ("0.1", "1.0", "10.0", "+Inf")] == [0, 70, 100, 100]


def test_accuracy_is_undefined_until_something_is_scored(exporter):
    exporter.reported(report(confusion=np.zeros((0, 0)), classes=()))
    assert math.isnan(values(exporter, "accuracy")["0"])


def test_a_released_partition_leaves_no_series(exporter):
    exporter.reported(report(partition=1))
    exporter.released(0)
    text = generate_latest(exporter).decode()
    assert 'partition="1"' in text
    assert 'partition="0"' not in text


def test_class_names_stay_text_distinct_and_bounded(exporter):
    awkward = ('a"} 1\nfake 2', "\\", "ü", "x" * 10_000 + "a", "x" * 10_000 + "b")
    exporter.reported(report(confusion=np.eye(300), classes=(*awkward, *map(str, range(295)))))
    names = list(values(exporter, "class_recall", "class"))
    assert names[:3] == list(awkward[:3])
    assert len(names) == MAX_CLASSES
    assert max(map(len, names)) < 70


def test_ten_thousand_broken_features_have_few_series(exporter):
    findings = tuple(Finding("missing", f"{'x' * 900}{n}", 0, "") for n in range(10_000))
    exporter.reported(report(monitors=monitors(findings=findings)))
    names = values(exporter, "input_broken", "feature")
    assert len(names) == MAX_FINDINGS
    assert max(map(len, names)) < 80
    assert values(exporter, "findings", "kind")["missing"] == 10_000


def test_figures_of_the_positive_label_exist_only_with_one(exporter):
    assert values(exporter, "quality_age_seconds", "figure")["accuracy"] == 60
    assert samples(exporter, "auc")
    exporter.reported(report())
    assert samples(exporter, "auc") == samples(exporter, "flagged_total") == []


def test_probes_say_what_the_service_waits_for():
    now = [0.0]
    exporter = Exporter("orders", clock=lambda: now[0])
    for now[0] in (100, 130):
        exporter.waiting("Kafka, to commit")
    with exporter.serving("127.0.0.1", 0) as port:
        for path in ("/readyz", "/healthz"):
            with pytest.raises(HTTPError) as refusal:
                urlopen(f"http://127.0.0.1:{port}{path}")
            with refusal.value as answer:
                assert "waiting for Kafka, to commit, 30 s so far" in answer.read().decode()


def test_probes_follow_the_loop():
    now = [0.0]
    exporter = Exporter("orders", clock=lambda: now[0])
    exporter.reported(report())
    with exporter.serving("127.0.0.1", 0) as port:

        def probes():
            return status_of(port, "/healthz"), status_of(port, "/readyz"), len(samples(exporter, "accuracy"))

        assert probes() == (200, 503, 1)
        exporter.turned(ready=True)
        assert probes() == (200, 200, 1)
        now[0] += STALL_SECONDS + 1
        assert probes() == (503, 503, 0)
        assert values(exporter, "ready", "stream") == {"orders": 0}
        exporter.turned(ready=False)
        assert probes() == (200, 503, 1)
        assert status_of(port, "/other") == 404


def test_a_taken_port_is_named(exporter):
    with (
        exporter.serving("127.0.0.1", 0) as port,
        pytest.raises(BadInputError, match=rf"{port}.*--metrics-port"),
        Exporter("other").serving("127.0.0.1", port),
    ):
        pass


def test_promtool_finds_no_fault(exporter):
    exporter.reported(report(partition=1, **number_status_changes()))
    promtool = shutil.which("promtool") or unavailable("promtool is not installed")
    with exporter.serving("127.0.0.1", 0) as port, urlopen(f"http://127.0.0.1:{port}/metrics") as page:
        text = page.read().decode()
    assert "driftline_accuracy{" in text
    done = subprocess.run([promtool, "check", "metrics"], input=text, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_number_has_its_own_metrics_and_none_about_classes():
    exporter = Exporter("orders")
    exporter.reported(report(**number_status_changes()))
    expected = {
        "rmse": 2,
        "mae": 1.5,
        "baseline_rmse": 5,
        "coverage": 0.79,
        "bias": 0.5,
        "prediction_mean": 31,
    }
    assert {name: values(exporter, name)["0"] for name in expected} == expected
    assert not re.search("accuracy|correct_|class_|kappa|_score_", generate_latest(exporter).decode())


def test_the_manual_lists_every_metric(exporter):
    exporter.reported(report(partition=1, **number_status_changes()))
    manual = (ROOT / "docs" / "operations.md").read_text("utf-8")
    names = [line.split()[2] for line in generate_latest(exporter).decode().splitlines() if "# TYPE" in line]
    assert len(names) == len(re.findall(r"(Metric|_of_numbers)\(\s*\"", inspect.getsource(metrics)))
    assert [name for name in names if f"`{name.removeprefix('driftline_')}" not in manual] == []
