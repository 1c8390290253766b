import os
import re
import signal
import socket
import subprocess

import numpy as np
import pytest

from tests.support import DRIFTLINE, driftline, eventually


@pytest.fixture
def place(tmp_path):
    """Where the demo runs: an empty folder, an empty temporary folder, and no Docker engine."""
    (tmp_path / "tmp").mkdir()
    environment = {"TMPDIR": str(tmp_path / "tmp"), "DOCKER_HOST": f"unix://{tmp_path}/absent"}
    return {"cwd": tmp_path, "env": os.environ | environment}


def assert_nothing_is_left(place, stderr):
    assert list((place["cwd"] / "tmp").iterdir()) == []
    for port in re.findall(r"at 127.0.0.1:(\d+)", stderr):
        with socket.socket() as probe:
            assert probe.connect_ex(("127.0.0.1", int(port))) != 0


def test_the_demo_runs_on_apache_kafka_and_ends_by_itself(broker, place):
    done = driftline("demo", "--limit", 17_000, "--rate", 10_000, **place)

    assert re.search(
        r"Apache Kafka \S+ on the JVM\nRows +17,000 predicted\nLabels +17,000 joined\n", done.stdout
    )
    assert float(re.search(r"Accuracy +([\d.]+)%", done.stdout)[1]) > 70  # guessing gives 50
    assert "drift at label" in done.stderr
    assert re.findall(r"input (\w+): (\w+)", done.stderr) == [("x4", "scale"), ("x4", "recovered")]
    assert "\x1b" not in done.stderr
    assert "17,000 rows" in (place["cwd"] / "driftline-report.html").read_text("utf-8")
    assert_nothing_is_left(place, done.stderr)


@pytest.mark.soak
@pytest.mark.parametrize("seed", range(3))
def test_the_payments_demo_shows_a_new_pattern_being_caught(broker, place, seed):
    printed = driftline("demo", "payments", "--rate", 1e6, "--seed", seed, **place).stdout
    counts = re.findall(r"(\d+) of (\d+)", printed.partition("of that kind flagged, by week:")[2])
    shares = np.divide(*np.array(counts, int).T)
    assert shares[0] < 0.3 and min(shares[3:]) > 0.9


@pytest.mark.soak
def test_without_java_the_built_in_cluster_carries_more_than_it_can_hold(place):
    rows = (
        ",".join([*(f"{(row * column) % 97}.5" for column in range(500)), "ab"[row % 2]])
        for row in range(2_000)
    )
    (place["cwd"] / "wide.csv").write_text("\n".join(rows))  # as Avro, 8 MB against the cluster's 5
    place["env"]["PATH"] = ""
    done = driftline("demo", "wide.csv", "--learner", "sgd", "--rate", 1e6, **place)

    assert "Java 17" in done.stderr
    assert re.search(
        r"built-in cluster.*\nRows +2,000 predicted\nLabels +2,000 joined\nAccuracy", done.stdout
    )


@pytest.mark.parametrize(
    ("number", "after"), [(signal.SIGINT, "recent accuracy"), (signal.SIGTERM, "Starting a broker")]
)
def test_a_signal_leaves_nothing(broker, place, number, after):
    command = [*DRIFTLINE, "demo", "--learner", "sgd", "--rate", "100"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes, **place) as process:
        try:
            stderr = ""
            while after not in stderr and (line := process.stderr.readline()):
                stderr += line
            eventually(lambda: list((place["cwd"] / "tmp").glob("*/*.log")))  # a JVM is running
            os.killpg(process.pid, number)
            stdout, rest = process.communicate(timeout=120)
        finally:
            process.kill()
    assert (process.returncode, stdout.split()[0]) == (0, "Stopped")
    assert "Traceback" not in rest
    assert_nothing_is_left(place, stderr)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["absent.csv"], "absent.csv"),
        (["--set", "colour=red"], "colour"),
        (["--report", "absent/report.html"], "no folder"),
        (["data.csv", "--report", "data.csv"], "overwrite"),
    ],
)
def test_wrong_use_is_refused_before_a_broker_starts(place, arguments, named):
    stderr = driftline("demo", *arguments, status=2, **place).stderr
    assert named in stderr
    assert "broker" not in stderr


@pytest.mark.soak
def test_the_demo_of_a_number_needs_no_source(broker, place):
    done = driftline("demo", "--target", "number", "--limit", 9_000, "--rate", 10_000, **place)
    error, baseline, coverage = re.search(
        r"RMSE +(\S+); baseline: the mean (\S+); (\S+)%", done.stdout
    ).groups()
    assert float(error) < 0.5 * float(baseline) and 75 < float(coverage) < 85
    assert "RMSE" in (place["cwd"] / "driftline-report.html").read_text("utf-8")
